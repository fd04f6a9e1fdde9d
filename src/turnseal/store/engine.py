"""From a store's URL to its connections."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import sqlalchemy
from sqlalchemy import URL, Engine

from turnseal.errors import ConfigError
from turnseal.store import sqlite, waiting


class Lender(Protocol):
    def lend(self, *, write: bool, durable: bool) -> AbstractContextManager[Any]:
        """A connection for one transaction, which is undone unless it was committed."""

    def flush(self) -> None: ...
    def scrub(self) -> None: ...
    def close(self) -> None: ...


def parse_url(text: str | URL) -> URL:
    try:
        url = sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise ConfigError("The store must be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")
    embedded = url.get_backend_name() == "sqlite"
    return url.set(drivername="sqlite" if embedded else "postgresql+psycopg")


def shown(url: URL) -> str:
    """For messages and the audit log: passwords may be in the query too."""
    bare = url.set(drivername=url.get_backend_name())
    bare = bare.difference_update_query(["password", "sslpassword"])
    return bare.render_as_string(hide_password=True)


def connect(url: URL) -> Engine:
    if url.drivername == "sqlite":
        return sqlite.connect(url)
    try:
        from turnseal.store import postgres
    except ImportError:
        raise ConfigError("PostgreSQL needs Turnseal's `postgres` extra installed.") from None
    return postgres.connect(url)


def lender(engine: Engine) -> Lender:
    if engine.dialect.name == "sqlite":
        return sqlite.Lender(engine)
    from turnseal.store import postgres

    return postgres.Lender(engine)


def lock_whole(connection: sqlalchemy.Connection) -> None:
    """Begin a long, durable transaction, for a migration or a copy. They take turns."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA synchronous=FULL")
        sqlite.insist(connection.connection.driver_connection, "BEGIN IMMEDIATE", waiting.SECONDS)
    else:
        _be_patient(connection)
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(0)")


def take_snapshot(connection: sqlalchemy.Connection) -> None:
    """Begin a transaction that sees one moment, and holds no writer up."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        _be_patient(connection)
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")


def _be_patient(connection: sqlalchemy.Connection) -> None:
    from turnseal.store import postgres

    postgres.be_patient(connection)
