"""Bring a store to the current schema when it is opened."""

import threading
from pathlib import Path

import sqlalchemy

from turnseal.errors import Unavailable
from turnseal.store.engine import lock_whole, shown

HEAD = "0001"
VERSION_TABLE = "turnseal_version"
_ALEMBIC = threading.RLock()  # Alembic keeps its context in module globals


def upgrade(engine: sqlalchemy.Engine, *, create: bool) -> None:
    with engine.connect() as connection:
        version = None
        if sqlalchemy.inspect(connection).has_table(VERSION_TABLE):
            version = connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar()
        connection.rollback()
        if version is None and not create:
            raise Unavailable(f"{shown(engine.url)} is not a Turnseal store.")
        if version is not None and version > HEAD:
            raise Unavailable(f"The store has format {version}: it needs a newer Turnseal.")
        if version != HEAD:
            with _ALEMBIC:
                lock_whole(connection)  # later workers then find nothing to do
                migrate(connection)
                connection.commit()
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
            else:
                connection.invalidate()  # it has no time limits


def migrate(connection: sqlalchemy.Connection) -> None:
    """Inside the caller's transaction."""
    # Imported here because it is slow, and most starts don't need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, HEAD)
