"""Alembic runs this file, on the connection that `upgrade` hands it."""

from alembic import context

from turnseal.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
