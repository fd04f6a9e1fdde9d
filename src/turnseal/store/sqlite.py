"""SQLite: one connection for each process, and one writer among them all."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Engine, QueuePool

from turnseal.store import waiting

_PRAGMAS = (
    "synchronous=NORMAL",
    "fullfsync=ON",  # macOS's ordinary sync stops at the drive's cache
    "wal_autocheckpoint=8000",
    "journal_size_limit=67108864",  # or the log would stay as large as a backup let it grow
    "secure_delete=ON",  # or an erased principal's key would linger in free pages
    "cache_size=-8000",
    "temp_store=MEMORY",  # or each savepoint of a group would open a file
)
_BRIEF = 0.02  # seconds to wait for a lock that was stuck the last time


def file_of(url: URL) -> Path | None:
    on_disk = url.drivername == "sqlite" and url.database not in (None, "", ":memory:")
    return Path(str(url.database)) if on_disk else None


def connect(url: URL) -> Engine:
    if (path := file_of(url)) and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    options = {"isolation_level": None, "check_same_thread": False, "timeout": waiting.SECONDS}
    engine = sqlalchemy.create_engine(
        url, poolclass=QueuePool, pool_size=1, max_overflow=0, connect_args=options
    )

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        insist(connection, "PRAGMA journal_mode=WAL", waiting.SECONDS)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


class Lender:
    """Threads queue for a lock faster than for a pool or the file."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._held, self._lock = engine, engine.raw_connection(), threading.Lock()
        self._connection: Any = self._held.driver_connection
        self._stuck = False

    @contextmanager
    def lend(self, *, write: bool, durable: bool, hurried: bool = False) -> Iterator[Any]:
        """One who is `hurried` waits only a moment, and then gets `Busy`."""
        connection = self._take(hurried)
        try:
            if durable:
                connection.execute("PRAGMA synchronous=FULL")
            if hurried:
                insist(connection, "BEGIN IMMEDIATE", waiting.MOMENT, waiting.Busy)
                self._stuck = False
            elif write:
                self._begin()
            else:
                connection.execute("BEGIN")
            yield connection
        finally:
            try:
                connection.rollback()
                if durable:
                    connection.execute("PRAGMA synchronous=NORMAL")
            finally:
                self._lock.release()

    def flush(self) -> None:
        """Put all that was committed on the disk. Syncing one commit syncs the log before it."""
        with self.lend(write=True, durable=True) as connection:
            connection.execute("PRAGMA user_version=0")  # a commit that writes nothing isn't synced
            connection.commit()

    def scrub(self) -> None:
        connection = self._take()
        try:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._held.close()
            self._engine.dispose()

    def _take(self, hurried: bool = False) -> Any:
        if not self._lock.acquire(timeout=waiting.MOMENT if hurried else waiting.SECONDS):
            failure = waiting.Busy if hurried else waiting.failed
            raise failure(f"it was busy for {waiting.SECONDS} seconds")
        return self._connection

    def _begin(self) -> None:
        # Only the first request waits a stuck lock out. The rest would only pile up behind it.
        patience, self._stuck = _BRIEF if self._stuck else waiting.SECONDS, True
        insist(self._connection, "BEGIN IMMEDIATE", patience)
        self._stuck = False


def insist(
    connection: Any, sql: str, seconds: float, failure: Callable[[str], Exception] = waiting.failed
) -> None:
    """SQLite's own wait sleeps up to 100 ms between tries, for a lock held a thousandth as long."""
    started = time.monotonic()
    connection.execute("PRAGMA busy_timeout=0")
    try:
        while True:
            try:
                connection.execute(sql)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            waited = time.monotonic() - started
            if waited > seconds:
                raise failure("another process keeps it locked")
            time.sleep(min(5e-5 + waited / 20, 0.005))
    finally:
        connection.execute(f"PRAGMA busy_timeout={waiting.SECONDS * 1000:.0f}")
