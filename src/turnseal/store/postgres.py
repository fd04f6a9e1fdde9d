"""PostgreSQL: pooled connections that never wait for ever, and as few round trips as may be."""

import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Engine

from turnseal.errors import Unavailable
from turnseal.store import clock, waiting

_SETTINGS = """
SELECT extract(epoch FROM clock_timestamp())::float8,
  set_config('lock_timeout', %(wait)s, false),
  -- A frozen or cut-off worker must not keep a tenant's lock.
  set_config('idle_in_transaction_session_timeout', %(idle)s, false),
  -- Advisory locks protect a read only if it sees what the last holder committed.
  set_config('default_transaction_isolation', 'read committed', false),
  set_config('synchronous_commit', CASE current_setting('synchronous_commit')
    WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)
"""


class _Connection(psycopg.Connection[Any]):
    """libpq has no limit of its own for a server that takes a query and never answers."""

    patient = False

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        limit = None if self.patient else 1.5 * waiting.SECONDS  # a lock's wait ends first
        started = time.monotonic()
        try:
            return super().wait(gen, interval, timeout or limit)
        except psycopg.OperationalError:
            if limit is None or time.monotonic() - started < limit:
                raise
            self.close()
            raise psycopg.OperationalError(f"PostgreSQL gave no answer in {limit:g} s") from None


def connect(url: URL) -> Engine:
    engine = sqlalchemy.create_engine(
        url,
        pool_size=16,
        max_overflow=0,  # those would be opened and closed again and again under load
        pool_timeout=waiting.SECONDS,
        pool_reset_on_return=None,
        pool_recycle=clock.DOUBT - 60,  # so that a jump is checked before it is believed
    )

    @sqlalchemy.event.listens_for(engine, "do_connect")
    def open_one(_: object, __: object, args: Any, options: dict[str, Any]) -> _Connection:
        timeout: dict[str, Any] = {"connect_timeout": max(2, int(waiting.SECONDS))}
        connection = _Connection.connect(*args, **(timeout | options))
        try:
            _configure(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    return engine


def be_patient(connection: sqlalchemy.Connection) -> None:
    """For migrations and copies, which take as long as they take. Don't reuse the connection."""
    driver: Any = connection.connection.driver_connection
    driver.patient = True
    connection.exec_driver_sql("SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0")
    connection.commit()


def _configure(connection: _Connection) -> None:
    before, wait = time.time(), int(waiting.SECONDS * 1000)
    theirs = connection.execute(_SETTINGS, {"wait": str(wait), "idle": str(3 * wait)}).fetchall()
    connection.commit()
    if not before - clock.SKEW <= theirs[0][0] <= time.time() + clock.SKEW:
        raise Unavailable(
            f"This machine's clock is {before - theirs[0][0]:+,.0f} seconds from PostgreSQL's. "
            "They must agree, or approvals and budgets would end at different times."
        )


class Link:
    """One transaction's connection. It begins at the first write or lock: under `read committed`,
    the reads before that see the same inside a transaction as outside."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._used = engine, False
        self._owed: list[str] = []  # locks, to be taken before the next statement
        self._check_out()

    def execute(self, sql: str, values: Sequence[object]) -> Any:
        if self._owed or not sql.startswith("SELECT"):
            self._begin()
        return self._send(sql.replace("?", "%s"), values)

    def executemany(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            self.execute(sql, rows[0])
        elif rows:
            self.cursor().executemany(sql.replace("?", "%s"), rows)

    def cursor(self) -> Any:
        self._begin()
        return self._driver.cursor()

    def lock(self, name: str, *, shared: bool) -> None:
        key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1
        self._owed.append(f"SELECT pg_advisory_xact_lock{'_shared' * shared}({key})")
        if not shared:  # a shared one travels with the next lock, if that comes first
            self._begin()

    def commit(self) -> None:
        self._driver.commit()

    @property
    def lost(self) -> bool:
        return bool(self._driver.closed)

    def give_back(self) -> None:
        if not self._pooled.is_valid:  # given back already, and no other could be had
            return
        try:
            self._driver.rollback()
        except psycopg.Error:  # the server undoes what a lost connection began
            self._driver.close()
        finally:
            if self.lost or not self._idle:
                self._pooled.invalidate()
                self._engine.dispose()  # the others are likely to be stale too
            self._pooled.close()

    @property
    def _idle(self) -> bool:
        return bool(self._driver.pgconn.transaction_status == TransactionStatus.IDLE)

    def _check_out(self) -> None:
        self._pooled = self._engine.raw_connection()
        driver: Any = self._pooled.driver_connection
        if not driver.autocommit:
            driver.autocommit = True
        self._driver = driver

    def _begin(self) -> None:
        statements, self._owed = ["BEGIN"] * self._idle + self._owed, []
        if statements:
            self._send("; ".join(statements), prepare=False)

    def _send(self, sql: str, values: object = None, prepare: bool | None = None) -> Any:
        first, self._used = not self._used, True
        try:
            return self._driver.execute(sql, values, prepare=prepare)
        except psycopg.OperationalError:
            # The first statement writes nothing, so after a restart it is safe to send again.
            if not (first and self._driver.broken):
                raise
        self.give_back()
        self._check_out()
        return self._driver.execute(sql, values, prepare=prepare)


class Lender:
    """Once the server is lost, one request at a time looks for it, and the rest fail at once."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._probe = engine, threading.Lock()
        self._outage: object = None

    @contextmanager
    def lend(self, *, write: bool, durable: bool) -> Iterator[Link]:
        link = self._link()
        try:
            yield link
        except psycopg.OperationalError as error:
            if link.lost:
                self._outage = str(error)
            raise
        finally:
            link.give_back()

    def flush(self) -> None:
        """Every commit has waited for the disk."""

    def scrub(self) -> None:
        """Old versions of rows stay until the server vacuums them."""

    def close(self) -> None:
        self._engine.dispose()

    def _link(self) -> Link:
        probing = (outage := self._outage) is not None
        if probing and not self._probe.acquire(timeout=0.1):
            raise waiting.failed(outage)
        try:
            link, self._outage = Link(self._engine), None
        except psycopg.OperationalError as error:
            self._outage = str(error)
            raise
        finally:
            if probing:
                self._probe.release()
        return link
