"""Connections to SQLite and PostgreSQL: all that differs between the two when opening."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import sqlalchemy
from sqlalchemy import URL, Engine, QueuePool

from turnseal.errors import ConfigError, Unavailable

WAIT_SECONDS = 10
_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=NORMAL",
    "wal_autocheckpoint=8000",
    "secure_delete=ON",  # or an erased principal's key would linger in free pages
    "cache_size=-16000",
)


def parse_url(text: str) -> URL:
    try:
        url = sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise ConfigError("The store must be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")
    sqlite = url.get_backend_name() == "sqlite"
    return url.set(drivername="sqlite" if sqlite else "postgresql+psycopg")


def sqlite_file(url: URL) -> Path | None:
    on_disk = url.drivername == "sqlite" and url.database not in (None, "", ":memory:")
    return Path(str(url.database)) if on_disk else None


def connect(url: URL) -> Engine:
    pool = {"poolclass": QueuePool, "pool_timeout": WAIT_SECONDS, "pool_reset_on_return": None}
    return _sqlite(url, pool) if url.drivername == "sqlite" else _postgres(url, pool)


class _Pooled:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @contextmanager
    def lend(self) -> Iterator[Any]:
        pooled = self._engine.raw_connection()
        connection: Any = pooled.driver_connection
        try:
            yield connection
        finally:
            if connection.broken:  # the server went away, so the others are stale too
                pooled.invalidate()
                self._engine.dispose()
            pooled.close()

    def close(self) -> None:
        self._engine.dispose()


class _Single:
    """SQLite has one writer, and threads queue for a lock faster than for a pool or the file."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._held, self._lock = engine, engine.raw_connection(), threading.Lock()
        self._connection: Any = self._held.driver_connection

    def lend(self) -> Self:
        return self

    def __enter__(self) -> Any:
        if not self._lock.acquire(timeout=WAIT_SECONDS):
            raise Unavailable(f"The store failed: it was busy for {WAIT_SECONDS} seconds.")
        return self._connection

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def close(self) -> None:
        with self:
            self._held.close()
            self._engine.dispose()


def lender(engine: Engine) -> _Pooled | _Single:
    return _Single(engine) if engine.dialect.name == "sqlite" else _Pooled(engine)


def _sqlite(url: URL, pool: dict[str, Any]) -> Engine:
    if (path := sqlite_file(url)) and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    options = {"isolation_level": None, "check_same_thread": False, "timeout": WAIT_SECONDS}
    engine = sqlalchemy.create_engine(
        url, pool_size=1, max_overflow=0, connect_args=options, **pool
    )

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(url: URL, pool: dict[str, Any]) -> Engine:
    try:
        engine = sqlalchemy.create_engine(
            url, pool_size=10, connect_args={"connect_timeout": WAIT_SECONDS}, **pool
        )
    except ImportError:
        raise ConfigError("PostgreSQL needs Turnseal's `postgres` extra installed.") from None

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'")
        # Advisory locks protect a read only if it sees what the last holder committed.
        connection.execute("SET default_transaction_isolation = 'read committed'")
        connection.commit()

    return engine
