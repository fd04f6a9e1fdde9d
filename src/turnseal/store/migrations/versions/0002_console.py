"""Tables for the console."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger as Int
from sqlalchemy import Double as Real
from sqlalchemy import LargeBinary as Bytes
from sqlalchemy import Text

from turnseal.store.migrations.tables import index, table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "audit_events", sa.Column("conversation", Text, nullable=False, server_default="")
    )
    index("audit_events", "conversation", "seq")
    table(
        "tallies", ["hour", "tenant", "name", "label"], hour=Int, name=Text, label=Text, amount=Real
    )
    table("sessions", ["digest"], digest=Bytes, credential=Bytes, expires_at=Real)
    table(
        "reviews",
        ["conversation"],
        conversation=Text,
        state=Text,
        level=Text,
        risk=Real,
        flags=Int,
        denials=Int,
        held=Int,
        together=Real,
        priority=Real,
        updated_at=Real,
    )
    index("reviews", "state", "priority", "updated_at", "conversation")
    index("reviews", "tenant", "state", "priority", "updated_at", "conversation")
    index("reviews", "updated_at")
    table("labels", ["conversation"], conversation=Text, updated_at=Real, body=Bytes)
    index("labels", "updated_at")
    index("memories", "tenant", "id")
