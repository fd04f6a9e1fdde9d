"""Tables for the self-tests."""

from sqlalchemy import BigInteger as Int
from sqlalchemy import Double as Real
from sqlalchemy import Text

from turnseal.store.migrations.tables import table

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    table(
        "self_tests", ["name"], name=Text, place=Int, status=Text, detail=Text, at=Real, alerted=Int
    )
    table("self_test_runs", ["tenant"], claimed_at=Real)
