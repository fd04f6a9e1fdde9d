"""The scan API's placeholders, kept in the store so that any worker can restore them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from turnseal.identity import Principal
from turnseal.scanners.vault import placeholder
from turnseal.store import Owner, Store, Transaction

_KEPT = 86400  # seconds after its last use


class StoredVault:
    """One request's view of a principal's placeholders.

    Users whom a key doesn't name share its vault. For them, a placeholder is restored only in the
    answer to the prompt that it was made for.
    """

    def __init__(self, store: Store, principal: Principal) -> None:
        self._store, self._principal = store, principal
        self._issued: set[str] = set()
        self._typed: Collection[str] = ()
        self._prompt = ""

    def conceal(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        names = []
        with self._rows() as rows:
            for kind, value in values:
                count, name = rows.get("count", kind) or 0, rows.get("name", value)
                while name is None or (name in self._typed and not rows.get("value", name)):
                    name = placeholder(kind, count := count + 1)
                # Written together, so that a number is never reused while its value is kept.
                rows.put({("count", kind): count, ("name", value): name, ("value", name): value})
                names.append(name)
        self._issued.update(names)
        return names

    def reserve(self, placeholders: Collection[str]) -> None:
        self._typed = placeholders

    def reveal(self, placeholders: Collection[str]) -> Mapping[str, str]:
        with self._rows() as rows:
            if not self._principal.named:
                placeholders = set(placeholders) & set(rows.get("prompt", self._prompt) or ())
            found = {name: rows.get("value", name) for name in placeholders}
        return {name: value for name, value in found.items() if value is not None}

    def scanned(self, prompts: Collection[str]) -> None:
        """Tie this request's placeholders to its prompt. If two requests come to the same prompt,
        in either order, one of them guessed, and neither gets anything restored."""
        if not self._principal.named and (self._issued or any("REDACTED" in p for p in prompts)):
            with self._rows() as rows:
                issued = sorted(self._issued)
                for prompt in prompts:
                    alone = rows.get("prompt", prompt) in (None, issued)
                    rows.put({("prompt", prompt): issued if alone else []})

    def answering(self, prompt: str) -> None:
        self._prompt = prompt

    @contextmanager
    def _rows(self) -> Iterator["_Rows"]:
        with self._store.transaction() as tx:
            owner = self._principal.owner(tx)
            tx.lock(f"vault:{owner.principal}")
            yield _Rows(tx, owner)


class _Rows:
    def __init__(self, tx: Transaction, owner: Owner) -> None:
        self._tx, self._owner = tx, owner

    def get(self, kind: str, key: str) -> Any:
        row = self._tx.one(
            "SELECT body FROM placeholders WHERE principal = ? AND digest = ? AND used_at > ?",
            *(self._owner.principal, self._digest(kind, key), self._tx.now - _KEPT),
        )
        return self._owner.decrypt(row[0], object) if row else None

    def put(self, entries: Mapping[tuple[str, str], object]) -> None:
        tx, owner = self._tx, self._owner
        tx.many(
            "INSERT INTO placeholders (tenant, principal, digest, used_at, body)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT (principal, digest)"
            " DO UPDATE SET used_at = excluded.used_at, body = excluded.body",
            [
                (owner.tenant, owner.principal, self._digest(*key), tx.now, owner.encrypt(value))
                for key, value in entries.items()
            ],
        )

    def _digest(self, kind: str, key: str) -> bytes:
        return self._owner.digest(b"vault", f"{kind}\0{key}".encode())


def expire(tx: Transaction) -> None:
    tx.run("DELETE FROM placeholders WHERE used_at <= ?", tx.now - _KEPT)
