"""What the migrations share. Every table has the columns `tenant` and `principal`."""

from typing import Any

import sqlalchemy as sa
from alembic import op


def table(table: str, key: list[str], /, optional: tuple[str, ...] = (), **columns: Any) -> None:
    kinds = {"tenant": sa.Text, "principal": sa.Text} | columns
    op.create_table(
        table,
        *(sa.Column(name, kind, nullable=name in optional) for name, kind in kinds.items()),
        sa.PrimaryKeyConstraint(*key),
    )


def index(table: str, *columns: str, where: str = "") -> None:
    name, only = f"{table}_by_{columns[0]}", sa.text(where) if where else None
    op.create_index(name, table, list(columns), sqlite_where=only, postgresql_where=only)
