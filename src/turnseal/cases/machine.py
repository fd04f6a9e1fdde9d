"""A case moves only along its machine's table, by compare-and-swap, and each move is audited."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from turnseal import audit
from turnseal.errors import Conflict
from turnseal.store import Owner, Transaction, new_id

Body = TypeVar("Body")


@dataclass(frozen=True, slots=True)
class Case(Generic[Body]):
    id: str
    state: str
    conversation: str
    created_at: float
    expires_at: float | None
    owner: Owner
    body: Body


@dataclass(frozen=True)
class Machine(Generic[Body]):
    kind: str
    body: type[Body]
    start: str
    moves: Mapping[str, Set[str]]
    lapses: Mapping[str, str]  # where a state goes by itself when its time is up
    reported: Set[str] = frozenset()  # states that the application is told about

    @property
    def states(self) -> set[str]:
        return {self.start}.union(*self.moves.values())

    def open(
        self,
        tx: Transaction,
        owner: Owner,
        body: Body,
        *,
        conversation: str,
        digest: bytes,
        lifetime: float,
    ) -> Case[Body]:
        id, expires_at = new_id(self.kind), tx.now + lifetime
        tx.run(
            "INSERT INTO cases (id, tenant, principal, kind, state, conversation, digest,"
            " created_at, expires_at, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(id, owner.tenant, owner.principal, self.kind, self.start, conversation, digest),
            *(tx.now, expires_at, owner.encrypt(body)),
        )
        audit.record(tx, owner, self.kind, id, state=self.start)
        return Case(id, self.start, conversation, tx.now, expires_at, owner, body)

    def get(self, tx: Transaction, id: str) -> Case[Body] | None:
        found = self.select(tx, "id = ?", id) if id.isidentifier() else []
        return found[0] if found else None

    def select(self, tx: Transaction, where: str, *values: object) -> list[Case[Body]]:
        """Cases as they stand now: one whose time is up lapses as it is read."""
        rows = tx.all(
            "SELECT id, state, conversation, created_at, expires_at, tenant, principal, body"
            f" FROM cases WHERE kind = ? AND {where}",
            self.kind,
            *values,
        )
        return [
            self._lapse(tx, Case(*row[:5], owner, owner.decrypt(row[7], self.body)))  # type: ignore[call-arg]
            for row in rows
            if (owner := tx.owner_of(row[5], row[6]))
        ]

    def move(
        self,
        tx: Transaction,
        case: Case[Body],
        to: str,
        *,
        lifetime: float | None = None,
        **detail: Any,
    ) -> Case[Body]:
        if to not in self.moves.get(case.state, ()):
            raise Conflict(f"{case.id} is {case.state}, so it can't become {to}.")
        expires_at = None if lifetime is None else tx.now + lifetime
        tx.lock_tenant(case.owner.tenant)  # before the row, as every other writer does
        swapped = tx.run(
            "UPDATE cases SET state = ?, expires_at = ?, report_at = ? WHERE id = ? AND state = ?",
            *(to, expires_at, tx.now if to in self.reported else None, case.id, case.state),
        )
        if not swapped:
            raise Conflict(f"{case.id} is no longer {case.state}: someone else acted first.")
        audit.record(tx, case.owner, self.kind, case.id, state=to, was=case.state, **detail)
        return replace(case, state=to, expires_at=expires_at)

    def _lapse(self, tx: Transaction, case: Case[Body]) -> Case[Body]:
        if case.expires_at is None or tx.now < case.expires_at:
            return case
        try:
            return self.move(tx, case, self.lapses[case.state])
        except Conflict:
            return self.select(tx, "id = ?", case.id)[0]
