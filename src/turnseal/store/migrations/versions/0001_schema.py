"""The first schema. Times are Unix seconds; `principal` is a pseudonym.

Columns named name, state (in conversations), body and detail are encrypted with the
principal's key. The other binary columns are keyed digests.
"""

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
    _audit()
    _cases()
    _console()
    _alerts()
    _upkeep()


def _audit() -> None:
    table(
        "audit_events",
        ["chain", "seq"],
        chain=Text,
        seq=Int,
        at=Real,
        kind=Text,
        subject=Text,
        conversation=Text,
        detail=Bytes,
        key_id=Text,
        mac=Bytes,
    )
    index("audit_events", "subject")
    index("audit_events", "chain", "kind", "at", "seq")
    # Each index costs every turn a page, so few hold the `received` event that starts one.
    # turnseal.audit.search words its conditions as these are, or the database wouldn't use them.
    listed = "kind != 'received'"
    index("audit_events", "kind", "at", "seq", where=f"tenant != '(self-test)' AND {listed}")
    index("audit_events", "principal", "kind", "at", "seq", where=f"principal != '' AND {listed}")
    index("audit_events", "conversation", "seq", where=listed)
    table(
        "tallies", ["hour", "tenant", "name", "label"], hour=Int, name=Text, label=Text, amount=Real
    )


def _cases() -> None:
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
        since=Real,
        body=Bytes,
        optional=("expires_at",),
    )
    index("cases", "digest", "state")
    index("cases", "kind", "state", "principal")
    index("cases", "principal", "kind", "id")
    index("cases", "expires_at")
    index("cases", "created_at")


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
        since=Real,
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
    table(
        "charges",
        ["meter", "at"],
        meter=Bytes,
        at=Int,
        call=Text,
        amount=Text,
        total=Text,
        ahead=Int,
    )
    index("charges", "call")
    index("charges", "at")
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
    index("memories", "tenant", "id")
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


def _console() -> None:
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
    index("reviews", "principal")
    index("labels", "principal")


def _alerts() -> None:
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


def _upkeep() -> None:
    table(
        "self_tests", ["name"], name=Text, place=Int, status=Text, detail=Text, at=Real, alerted=Int
    )
    table("self_test_runs", ["tenant"], claimed_at=Real)
    table("sweeps", ["name"], name=Text, at=Real)
    table("moved", ["target"], target=Text, notice=Text)
