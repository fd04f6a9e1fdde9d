"""Tables for alerts."""

from sqlalchemy import BigInteger as Int
from sqlalchemy import Double as Real
from sqlalchemy import LargeBinary as Bytes
from sqlalchemy import Text

from turnseal.store.migrations.tables import index, table

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    table(
        "destinations",
        ["name"],
        name=Text,
        wants=Bytes,
        seen_at=Real,
        holder=Text,
        held_until=Real,
        pace=Bytes,
        failures=Int,
        problem=Text,
        sent=Int,
        lost=Int,
    )
    table(
        "outbox",
        ["id", "destination"],
        id=Text,
        destination=Text,
        state=Text,
        lane=Text,
        event=Text,
        subject=Text,
        about=Text,
        at=Real,
        due_at=Real,
        attempts=Int,
        body=Bytes,
    )
    index("outbox", "destination", "state", "lane", "due_at")
