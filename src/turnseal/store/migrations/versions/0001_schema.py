"""The first schema. Times are Unix seconds; `principal` is a pseudonym.

Columns named name, state (in conversations), body and detail are encrypted with the
principal's key. The other binary columns are keyed digests.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger as Int
from sqlalchemy import Double as Real
from sqlalchemy import LargeBinary as Bytes
from sqlalchemy import Text

from turnseal.store.migrations.tables import index, table

revision = "0001"
down_revision = None


def upgrade() -> None:
    _identity()
    _history()
    _gate()
    _memory()
    table(
        "audit_events",
        ["chain", "seq"],
        chain=Text,
        seq=Int,
        at=Real,
        kind=Text,
        subject=Text,
        detail=Bytes,
        key_id=Text,
        mac=Bytes,
    )
    index("audit_events", "subject")
    notable = sa.text("kind IN ('flagged', 'withheld', 'refused', 'alert')")
    op.create_index(
        "audit_events_notable",
        "audit_events",
        ["at"],
        sqlite_where=notable,
        postgresql_where=notable,
    )
    table(
        "cases",
        ["id"],
        id=Text,
        kind=Text,
        state=Text,
        conversation=Text,
        digest=Bytes,
        created_at=Real,
        expires_at=Real,
        report_at=Real,
        body=Bytes,
        optional=("expires_at", "report_at"),
    )
    index("cases", "digest", "state")
    index("cases", "kind", "state", "principal")
    index("cases", "principal", "kind", "id")
    index("cases", "expires_at")
    index("cases", "report_at")


def _identity() -> None:
    table("principals", ["tenant", "principal"], secret=Bytes, name=Bytes, created_at=Real)
    table("credentials", ["digest"], digest=Bytes, kind=Text, created_at=Real, body=Bytes)
    table("role_events", ["principal", "role"], role=Text, value=Real)


def _history() -> None:
    table(
        "conversations",
        ["id"],
        id=Text,
        way=Text,
        created_at=Real,
        updated_at=Real,
        turns=Int,
        head=Int,
        floor=Int,
        risk=Real,
        calls=Int,
        state=Bytes,
        optional=("state",),
    )
    index("conversations", "principal", "created_at")
    table(
        "turns",
        ["conversation", "number"],
        conversation=Text,
        number=Int,
        parent=Int,
        created_at=Real,
        waiting=Int,
        request=Bytes,
        asked=Bytes,
        reply=Bytes,
        marks=Bytes,
        body=Bytes,
        optional=("body",),
    )
    index("turns", "request", "reply", "waiting", "created_at")
    index("turns", "asked", "created_at")
    index("turns", "reply", "created_at")
    table("derived", ["principal", "digest"], digest=Bytes, used_at=Real)
    index("derived", "used_at")
    table("accounts", ["principal"], score=Real, claimed=Int, conversation=Text, at=Real)
    table("quotas", ["tenant", "name"], name=Text, period=Int, used=Int)


def _gate() -> None:
    table(
        "controls",
        ["id"],
        id=Text,
        kind=Text,
        tool=Text,
        expires_at=Real,
        body=Bytes,
        optional=("expires_at",),
    )
    index("controls", "principal", "tenant")
    table(
        "calls",
        ["id"],
        id=Text,
        conversation=Text,
        tool=Text,
        created_at=Real,
        digest=Bytes,
        idempotency=Bytes,
        claimed=Int,
        vouches=Int,
        optional=("idempotency",),
    )
    index("calls", "conversation", "digest", "claimed")
    index("calls", "digest", "claimed", "created_at")
    index("calls", "idempotency")
    table("charges", ["meter", "at"], meter=Bytes, at=Int, call=Text, amount=Text, total=Text)
    index("charges", "call")
    table("call_pairs", ["tenant", "first", "second"], first=Text, second=Text, seen=Int)
    table(
        "origin_texts",
        ["conversation", "number"],
        conversation=Text,
        number=Int,
        origin=Text,
        body=Bytes,
    )
    table(
        "origin_index",
        ["conversation", "digest", "number"],
        conversation=Text,
        digest=Bytes,
        number=Int,
    )


def _memory() -> None:
    table(
        "memories",
        ["id"],
        id=Text,
        purpose=Text,
        kind=Text,
        classification=Int,
        slot=Bytes,
        live=Int,
        held=Int,
        indexed=Int,
        created_at=Real,
        expires_at=Real,
        body=Bytes,
    )
    index("memories", "principal", "purpose", "live", "held", "indexed", "created_at", "kind")
    index("memories", "slot", "principal", "live")
    index("memories", "expires_at")
    op.create_index("memories_by_next_expiry", "memories", ["principal", "expires_at"])
    table("memory_words", ["word", "record"], word=Bytes, record=Text)
    index("memory_words", "record")
    table("memory_marks", ["principal", "name"], name=Text, value=Int)
    table("lineage", ["parent", "child"], parent=Text, child=Text, restates=Int)
    index("lineage", "child")
    index("lineage", "principal")
    table(
        "holds",
        ["incident", "record"],
        incident=Text,
        record=Text,
        replacement=Text,
        optional=("replacement",),
    )
    index("holds", "record")
    index("holds", "principal")
    table("placeholders", ["principal", "digest"], digest=Bytes, used_at=Real, body=Bytes)
    index("placeholders", "used_at")
