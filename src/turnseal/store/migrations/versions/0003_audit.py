"""Indexes for searching the audit log, and what retention needs."""

import sqlalchemy as sa
from alembic import op

from turnseal.store.migrations.tables import index, table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.drop_index("audit_events_notable")
    op.drop_index("audit_events_by_conversation")
    # Each index costs every turn a page, so few hold the `received` event that starts one.
    # turnseal.audit.search words its conditions as these are, or the database wouldn't use them.
    listed = "kind != 'received'"
    index("audit_events", "chain", "kind", "at", "seq")
    _partial(f"tenant != '(self-test)' AND {listed}", "kind", "at", "seq")
    _partial(f"principal != '' AND {listed}", "principal", "kind", "at", "seq")
    _partial(listed, "conversation", "seq")
    table("sweeps", ["name"], name=sa.Text, at=sa.Double)
    index("cases", "created_at")
    index("charges", "at")
    index("reviews", "principal")
    index("labels", "principal")


def _partial(condition: str, *columns: str) -> None:
    where = sa.text(condition)
    name = f"audit_events_by_{columns[0]}"
    op.create_index(name, "audit_events", list(columns), sqlite_where=where, postgresql_where=where)
