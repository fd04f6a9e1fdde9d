"""Transactions. SQLAlchemy pools the connections and Alembic migrates the schema, but
statements go straight to the driver: SQLAlchemy Core would cost more than the rest of a turn."""

import functools
import itertools
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy

from turnseal.errors import Conflict, Unavailable
from turnseal.store import engine, migrations
from turnseal.store.keys import Keyring
from turnseal.store.owner import Owner, new_secret, unwrap, wrap

Row = tuple[Any, ...]
_SECRET = "SELECT secret FROM principals WHERE tenant = ? AND principal = ?"


def new_id(prefix: str) -> str:
    # Time first keeps inserts at the end of each index.
    return f"{prefix}_{time.time_ns() // 10**6:011x}{secrets.token_hex(8)}"


class Store:
    def __init__(
        self,
        url: str,
        key_file: Path | None = None,
        *,
        create: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        parsed = engine.parse_url(url)
        path = engine.sqlite_file(parsed)
        self.embedded = parsed.drivername == "sqlite"
        self.clock = clock
        self.watchers: list[Callable[[Transaction, Any], None]] = []  # of audit events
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
            self._open_keys(key_file and key_file.absolute())
        except (OSError, sqlalchemy.exc.SQLAlchemyError) as error:
            cause = getattr(error, "orig", error)
            raise Unavailable(f"Can't open the store {parsed}: {cause}") from error

    @contextmanager
    def transaction(
        self, *, write: bool = True, durable: bool = False, keep: bool = True
    ) -> Iterator["Transaction"]:
        """All or nothing. `durable` also waits for the disk, so a power cut can't undo it."""
        try:
            with self._connection() as connection:
                if self.embedded and durable:
                    connection.execute("PRAGMA synchronous=FULL")
                try:
                    if self.embedded:
                        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    tx = Transaction(self, connection)
                    yield tx
                    if keep:
                        connection.commit()
                finally:
                    connection.rollback()
                    if self.embedded and durable:
                        connection.execute("PRAGMA synchronous=NORMAL")
        except self._failures as error:
            raise _unavailable(error) from error
        for step in tx.afterwards if keep else ():
            step()

    def check(self) -> None:
        with self.transaction(write=False) as tx:
            tx.one(_SECRET, "", "")

    def pseudonym(self, tenant: str, name: str) -> str:
        return self._root.digest(b"pseudonym", msgspec.json.encode((tenant, name))).hex()

    def rewrap(self) -> None:
        """Put every principal's keys under the newest wrapping key."""
        after = ("", "")
        while True:
            with self.transaction(durable=True) as tx:
                rows = tx.all(
                    "SELECT tenant, principal, secret FROM principals"
                    " WHERE (tenant, principal) >= (?, ?) ORDER BY tenant, principal LIMIT 500",
                    *after,
                )
                tx.many(
                    "UPDATE principals SET secret = ? WHERE tenant = ? AND principal = ?",
                    [(wrap(self.keys, unwrap(self.keys, row[2])), *row[:2]) for row in rows],
                )
            if len(rows) < 500:
                return
            after = rows[-1][:2]

    def scrub(self) -> None:
        """After an erasure, drop the copies of the key in memory and in SQLite's log."""
        self.unlock.cache_clear()
        if self.embedded:
            with self._connection() as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._lender.close()

    def _connection(self) -> AbstractContextManager[Any]:
        if os.getpid() != self._pid:  # a forked child must not share its parent's connections
            self._engine.dispose(close=False)
            self._inherited.append(self._lender)  # closing it would drop the parent's locks
            self._lender, self._pid = engine.lender(self._engine), os.getpid()
        return self._lender.lend()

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
    """Portable SQL with `?` placeholders, at one instant `now`."""

    __slots__ = ("_connection", "_locks", "_ticks", "afterwards", "now", "store")

    def __init__(self, store: Store, connection: Any) -> None:
        self.store = store
        self.now = store.clock()
        self.afterwards: list[Callable[[], None]] = []  # run once it commits; they must not fail
        self._connection = connection
        self._locks: set[str] = set()
        self._ticks = 0

    def run(self, sql: str, *values: object) -> int:
        return int(self._connection.execute(self._sql(sql), values).rowcount)

    def one(self, sql: str, *values: object) -> Row | None:
        row: Row | None = self._connection.execute(self._sql(sql), values).fetchone()
        return row

    def all(self, sql: str, *values: object) -> list[Row]:
        rows: list[Row] = self._connection.execute(self._sql(sql), values).fetchall()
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
        self._connection.cursor().executemany(self._sql(sql), rows)

    def lock(self, name: str) -> None:
        """Hold `name` until the end. Lock a conversation before its tenant, never after."""
        if not self.store.embedded and name not in self._locks:  # SQLite has a single writer
            self.run("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", name)
            self._locks.add(name)

    def lock_tenant(self, tenant: str) -> None:
        self.lock(f"tenant:{tenant}")

    def owner(self, tenant: str, name: str = "") -> Owner:
        """A principal's keys, made on first use. With no name, the tenant's own."""
        principal = self.store.pseudonym(tenant, name) if name else ""
        if found := self.owner_of(tenant, principal):
            return found
        secret = new_secret()
        self.run(
            "INSERT INTO principals (tenant, principal, secret, name, created_at)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            tenant,
            principal,
            wrap(self.store.keys, secret),
            Owner(tenant, principal, secret).encrypt(name),
            self.now,
        )
        return self.owner(tenant, name)  # a racing worker's row may have won

    def owner_of(self, tenant: str, principal: str) -> Owner | None:
        row = self.one(_SECRET, tenant, principal)
        return self.store.unlock(tenant, principal, row[0]) if row else None

    def check_not_erased(self, owner: Owner) -> None:
        """Rows written under a destroyed key could never be read, or erased again."""
        self.lock_tenant(owner.tenant)
        now = self.owner_of(owner.tenant, owner.principal)
        if now is not owner and (not now or now.digest(b"", b"") != owner.digest(b"", b"")):
            raise Conflict("This user was erased while the turn was under way.")

    def name_of(self, owner: Owner) -> str:
        rows = self.all(
            "SELECT name FROM principals WHERE tenant = ? AND principal = ?",
            owner.tenant,
            owner.principal,
        )
        return owner.decrypt(rows[0][0], str)

    def _sql(self, sql: str) -> str:
        return sql if self.store.embedded else sql.replace("?", "%s")


def _unavailable(error: BaseException) -> Unavailable:
    return Unavailable(f"The store failed: {str(error).strip().splitlines()[0]}")
