"""What outlasts a jump of the clock, and the mark of a store that was moved."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger as Int
from sqlalchemy import Double as Real
from sqlalchemy import Text

from turnseal.store.migrations.tables import table

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("controls", "cases"):
        op.add_column(name, sa.Column("since", Real, nullable=False, server_default="0"))
    op.add_column("charges", sa.Column("ahead", Int, nullable=False, server_default="0"))
    table("moved", ["target"], target=Text, notice=Text)
