"""Bring a store to the current schema when it is opened."""

import threading
from pathlib import Path

import sqlalchemy

from turnseal.errors import Unavailable

HEAD = "0006"
VERSION_TABLE = "turnseal_version"
_ALEMBIC = threading.Lock()  # Alembic keeps its context in module globals


def upgrade(engine: sqlalchemy.Engine, *, create: bool) -> None:
    with engine.connect() as connection:
        version = None
        if sqlalchemy.inspect(connection).has_table(VERSION_TABLE):
            version = connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar()
        connection.rollback()
        if version is None and not create:
            raise Unavailable(f"{engine.url} is not a Turnseal store.")
        if version is not None and version > HEAD:
            raise Unavailable(f"The store has format {version}: it needs a newer Turnseal.")
        if version != HEAD:
            _migrate(connection)


def _migrate(connection: sqlalchemy.Connection) -> None:
    # Imported here because it is slow, and most starts don't need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    sqlite = connection.dialect.name == "sqlite"
    with _ALEMBIC, connection.begin():
        # Workers that start together take turns, and the later ones find nothing to do.
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if sqlite else "SELECT pg_advisory_xact_lock(0)"
        )
        command.upgrade(config, HEAD)
