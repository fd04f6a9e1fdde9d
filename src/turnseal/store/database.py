"""Transactions. SQLAlchemy pools the connections and Alembic migrates the schema, but
statements go straight to the driver: SQLAlchemy Core would cost more than the rest of a turn."""

import functools
import itertools
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy

from turnseal.errors import Conflict, Unavailable
from turnseal.store import engine, migrations, sqlite, waiting
from turnseal.store.clock import Clock
from turnseal.store.group import Group
from turnseal.store.keys import Keyring
from turnseal.store.owner import Owner, key_id, new_secret, unwrap, wrap

Row = tuple[Any, ...]
_SECRET = "SELECT secret FROM principals WHERE tenant = ? AND principal = ?"


def new_id(prefix: str) -> str:
    # Time first keeps inserts at the end of each index.
    return f"{prefix}_{time.time_ns() // 10**6:011x}{secrets.token_hex(8)}"


class Store:
    def __init__(
        self,
        url: str | sqlalchemy.URL,
        key_file: Path | None = None,
        *,
        create: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.url = parsed = engine.parse_url(url)
        path = sqlite.file_of(parsed)
        self.embedded = parsed.drivername == "sqlite"
        self.clock = clock
        self.time = Clock.of(clock)  # the same, less the jumps that are in doubt
        self.watchers: list[Callable[[Transaction, Any], None]] = []  # of audit events
        self._grouped = threading.local()
        self._pid, self._inherited = os.getpid(), list[object]()
        if key_file is None and (path or not self.embedded):
            key_file = Path(f"{path or 'turnseal'}.keys")
        try:
            if path and not create and not path.exists():
                raise Unavailable(f"There is no store at {path}. Name one with --store.")
            self._engine = engine.connect(parsed)
            self._failures = (self._engine.dialect.loaded_dbapi.Error, sqlalchemy.exc.TimeoutError)
            migrations.upgrade(self._engine, create=create)
            self._lender = engine.lender(self._engine)
            try:
                self._open_keys(key_file and key_file.absolute())
            except Unavailable:
                self.close()
                raise
        except (OSError, sqlite3.Error, sqlalchemy.exc.SQLAlchemyError) as error:
            cause = getattr(error, "orig", error)
            raise Unavailable(f"Can't open the store {engine.shown(parsed)}: {cause}") from error

    @contextmanager
    def transaction(
        self, *, write: bool = True, durable: bool = False, keep: bool = True
    ) -> Iterator["Transaction"]:
        """All or nothing. `durable` also waits for the disk, so a power cut can't undo it."""
        try:
            lender = self._own_lender()
            with lender.lend(write=write, durable=durable) as connection:
                tx = Transaction(self, connection)
                yield tx
                if keep:
                    tx.commit()
            if keep and tx.precious and not durable:
                lender.flush()
        except self._failures as error:
            raise waiting.failed(error) from error
        if keep and isinstance(lender, Group):
            lender.afterwards.append(functools.partial(copy_context().run, _run, tx.afterwards))
        elif keep:
            _run(tx.afterwards)

    @contextmanager
    def together(self) -> Iterator[None]:
        """This thread's transactions in one commit, on SQLite. Act on none of them before the end.

        The first raises `Busy` in place of waiting, and so do the rest.
        """
        lender = self._own_lender()
        assert isinstance(lender, sqlite.Lender)
        self._grouped.lender = group = Group(lender)
        try:
            yield
            group.end()
        except self._failures as error:
            raise waiting.failed(error) from error
        finally:
            del self._grouped.lender
            group.close()
        _run(group.afterwards)

    def check(self) -> None:
        """Raise unless the store and its keys can be used."""
        with self.transaction(write=False) as tx:
            self.keys.current("wrap")
            tx.owner_of("", "")
            for (notice,) in tx.all("SELECT notice FROM moved"):
                raise Unavailable(notice)

    def pseudonym(self, tenant: str, name: str) -> str:
        return self._root.digest(b"pseudonym", msgspec.json.encode((tenant, name))).hex()

    def rewrap(self) -> None:
        """Put every principal's keys under the newest wrapping key."""
        select = "SELECT tenant, principal, secret FROM principals WHERE (tenant, principal)"
        with self.transaction(durable=True) as tx:
            tx.lock("keys")  # from here on, no principal is made under an older one
            if self.keys.is_staged(tx.wrapping_key()):  # another machine rotated to it
                self.keys.rotate()
            self._rewrap(tx, rows := tx.all(f"{select} = ('', '')"))
        while rows:
            with self.transaction(durable=True) as tx:
                page = f"{select} > (?, ?) ORDER BY tenant, principal LIMIT 500"
                self._rewrap(tx, rows := tx.all(page, *rows[-1][:2]))

    def scrub(self) -> None:
        """After an erasure, drop the copies of the key in memory and in SQLite's log."""
        self.unlock.cache_clear()
        try:
            self._own_lender().scrub()
        except self._failures as error:
            raise waiting.failed(error) from error

    def close(self) -> None:
        if os.getpid() == self._pid:  # or the connections are those of a fork's parent
            self._lender.close()

    def _rewrap(self, tx: "Transaction", rows: list[Row]) -> None:
        key = self.keys.current("wrap").id
        tx.many(
            "UPDATE principals SET secret = ? WHERE tenant = ? AND principal = ? AND secret = ?",
            [
                (wrap(self.keys, key, unwrap(self.keys, row[2])), *row)
                for row in rows
                if key_id(row[2]) != key
            ],
        )

    def _own_lender(self) -> engine.Lender:
        if os.getpid() != self._pid:  # a forked child must not share its parent's connections
            self._engine.dispose(close=False)
            self._inherited.append(self._lender)  # closing it would drop the parent's locks
            self._lender, self._pid = engine.lender(self._engine), os.getpid()
        return getattr(self._grouped, "lender", self._lender)

    def _open_keys(self, key_file: Path | None) -> None:
        with self.transaction(write=False) as tx:
            used = tx.one(_SECRET, "", "") is not None
        # New keys over a used store would hide all its data, so they are made only once.
        self.keys = keys = Keyring(key_file, create=not used)
        self.unlock = functools.lru_cache(4096)(
            lambda tenant, principal, wrapped: Owner(tenant, principal, unwrap(keys, wrapped))
        )
        with self.transaction(write=not used, durable=not used) as tx:
            self._root = tx.owner("")


class Transaction:
    """Portable SQL with `?` placeholders. `now` moves on only after waiting for a lock."""

    __slots__ = (
        "_connection",
        "_locks",
        "_ticks",
        "_unerased",
        "afterwards",
        "now",
        "precious",
        "store",
    )

    def __init__(self, store: Store, connection: Any) -> None:
        self.store = store
        self.now = store.time()
        self.afterwards: list[Callable[[], None]] = []  # run once it commits; they must not fail
        self.precious = False  # set by a write that must be durable, whoever began the transaction
        self._connection = connection
        self._locks: dict[str, bool] = {}  # and whether each is only shared
        self._unerased: Owner | None = None
        self._ticks = 0

    def run(self, sql: str, *values: object) -> int:
        return int(self._connection.execute(sql, values).rowcount)

    def one(self, sql: str, *values: object) -> Row | None:
        row: Row | None = self._connection.execute(sql, values).fetchone()
        return row

    def all(self, sql: str, *values: object) -> list[Row]:
        rows: list[Row] = self._connection.execute(sql, values).fetchall()
        return rows

    def each(self, sql: str, items: Iterable[str] | Iterable[bytes], *values: object) -> list[Row]:
        """For a statement whose last parameter is the list `(...)`, of any length."""
        rows, rest = [], iter(sorted(items))  # in index order, which keeps large lists linear
        while some := list(itertools.islice(rest, 500)):
            rows += self.all(sql.replace("...", ", ".join("?" * len(some))), *values, *some)
        return rows

    def tick(self) -> float:
        """A time a little later at each call, to keep the order of rows written together."""
        self._ticks += 1
        return self.now + self._ticks * 1e-6

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, list(rows))

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Hold `name` until the end. The order is principal, conversation, tenant."""
        held = self._locks.get(name) in (False, shared)
        if not self.store.embedded and not held:  # SQLite has a single writer
            self._connection.lock(name, shared=shared)
            self.now = max(self.now, self.store.time())  # something may have expired meanwhile
            self._locks[name] = shared

    def lock_tenant(self, tenant: str) -> None:
        self.lock(f"tenant:{tenant}")

    def lock_principal(self, principal: str, *, erasing: bool = False) -> None:
        """Keep an erasure and the principal's other transactions apart. An erasure locks first."""
        if not self.store.embedded and not any(n.startswith("tenant:") for n in self._locks):
            self.lock(f"principal:{principal}", shared=not erasing)

    def owner(self, tenant: str, name: str = "") -> Owner:
        """A principal's keys, made on first use. With no name, the tenant's own."""
        principal = self.store.pseudonym(tenant, name) if name else ""
        if name:
            self.lock_principal(principal)
        if found := self.owner_of(tenant, principal):
            return found
        secret = new_secret()
        if not name:  # whoever holds the tenant's lock may want this row too
            self.lock_tenant(tenant)
        self.lock("keys", shared=True)
        self.run(
            "INSERT INTO principals (tenant, principal, secret, name, created_at)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            tenant,
            principal,
            wrap(self.store.keys, self.wrapping_key(), secret),
            Owner(tenant, principal, secret).encrypt(name),
            self.now,
        )
        return self.owner(tenant, name)  # a racing worker's row may have won

    def owner_of(self, tenant: str, principal: str) -> Owner | None:
        row = self.one(_SECRET, tenant, principal)
        return self.store.unlock(tenant, principal, row[0]) if row else None

    def wrapping_key(self) -> str:
        """The store names it, so that a machine with an older key file wraps with no other."""
        row = self.one(_SECRET, "", "")
        return key_id(row[0]) if row else self.store.keys.current("wrap").id

    def check_not_erased(self, owner: Owner) -> None:
        """Rows written under a destroyed key could never be read, or erased again. The check
        waits for the commit, so that the tenant isn't locked for the whole transaction."""
        self._unerased = owner

    def commit(self) -> None:
        if owner := self._unerased:
            self.lock_tenant(owner.tenant)
            now = self.owner_of(owner.tenant, owner.principal)
            if now is not owner and (not now or now.digest(b"", b"") != owner.digest(b"", b"")):
                raise Conflict("This user was erased while the turn was under way.")
        self._connection.commit()

    def user_of(self, owner: Owner) -> str:
        """As people know them: a user's id, or `key:NAME` for a key that named none."""
        return self.name_of(owner).removeprefix("user:")

    def name_of(self, owner: Owner) -> str:
        who = owner.tenant, owner.principal
        row = self.one(
            "SELECT secret, name FROM principals WHERE tenant = ? AND principal = ?", *who
        )
        return self.store.unlock(*who, row[0]).decrypt(row[1], str) if row else "(erased)"


def _run(steps: Iterable[Callable[[], None]]) -> None:
    for step in steps:
        step()
