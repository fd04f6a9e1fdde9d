"""The first schema. Times are Unix seconds; `principal` is a pseudonym.

Columns named name, state (in conversations), body and detail are encrypted with the
principal's key. The other binary columns are keyed digests.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger as Int
from sqlalchemy import Double as Real
from sqlalchemy import LargeBinary as Bytes
from sqlalchemy import Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _identity()
    _history()
    _gate()
    _memory()
    _table(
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
    _index("audit_events", "subject")
    notable = sa.text("kind IN ('flagged', 'withheld', 'refused', 'alert')")
    op.create_index(
        "audit_events_notable",
        "audit_events",
        ["at"],
        sqlite_where=notable,
        postgresql_where=notable,
    )
    _table(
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
    _index("cases", "digest", "state")
    _index("cases", "kind", "state", "principal")
    _index("cases", "principal", "kind", "id")
    _index("cases", "expires_at")
    _index("cases", "report_at")


def _identity() -> None:
    _table("principals", ["tenant", "principal"], secret=Bytes, name=Bytes, created_at=Real)
    _table("credentials", ["digest"], digest=Bytes, kind=Text, created_at=Real, body=Bytes)
    _table("role_events", ["principal", "role"], role=Text, value=Real)


def _history() -> None:
    _table(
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
    _index("conversations", "principal", "created_at")
    _table(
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
    _index("turns", "request", "reply", "waiting", "created_at")
    _index("turns", "asked", "created_at")
    _index("turns", "reply", "created_at")
    _table("derived", ["principal", "digest"], digest=Bytes, used_at=Real)
    _index("derived", "used_at")
    _table("accounts", ["principal"], score=Real, claimed=Int, conversation=Text, at=Real)
    _table("quotas", ["tenant", "name"], name=Text, period=Int, used=Int)


def _gate() -> None:
    _table(
        "controls",
        ["id"],
        id=Text,
        kind=Text,
        tool=Text,
        expires_at=Real,
        body=Bytes,
        optional=("expires_at",),
    )
    _index("controls", "principal", "tenant")
    _table(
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
    _index("calls", "conversation", "digest", "claimed")
    _index("calls", "digest", "claimed", "created_at")
    _index("calls", "idempotency")
    _table("charges", ["meter", "at"], meter=Bytes, at=Int, call=Text, amount=Text, total=Text)
    _index("charges", "call")
    _table("call_pairs", ["tenant", "first", "second"], first=Text, second=Text, seen=Int)
    _table(
        "origin_texts",
        ["conversation", "number"],
        conversation=Text,
        number=Int,
        origin=Text,
        body=Bytes,
    )
    _table(
        "origin_index",
        ["conversation", "digest", "number"],
        conversation=Text,
        digest=Bytes,
        number=Int,
    )


def _memory() -> None:
    _table(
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
    _index("memories", "principal", "purpose", "live", "held", "indexed", "created_at", "kind")
    _index("memories", "slot", "principal", "live")
    _index("memories", "expires_at")
    op.create_index("memories_by_next_expiry", "memories", ["principal", "expires_at"])
    _table("memory_words", ["word", "record"], word=Bytes, record=Text)
    _index("memory_words", "record")
    _table("memory_marks", ["principal", "name"], name=Text, value=Int)
    _table("lineage", ["parent", "child"], parent=Text, child=Text, restates=Int)
    _index("lineage", "child")
    _index("lineage", "principal")
    _table(
        "holds",
        ["incident", "record"],
        incident=Text,
        record=Text,
        replacement=Text,
        optional=("replacement",),
    )
    _index("holds", "record")
    _index("holds", "principal")
    _table("placeholders", ["principal", "digest"], digest=Bytes, used_at=Real, body=Bytes)
    _index("placeholders", "used_at")


def _table(table: str, key: list[str], /, optional: tuple[str, ...] = (), **columns: Any) -> None:
    kinds = {"tenant": Text, "principal": Text} | columns
    op.create_table(
        table,
        *(sa.Column(name, kind, nullable=name in optional) for name, kind in kinds.items()),
        sa.PrimaryKeyConstraint(*key),
    )


def _index(table: str, *columns: str) -> None:
    op.create_index(f"{table}_by_{columns[0]}", table, list(columns))
