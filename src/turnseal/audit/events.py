"""Reading the log."""

import contextlib

import msgspec

from turnseal.errors import Unavailable
from turnseal.parsing import Json
from turnseal.store import Transaction
from turnseal.store.database import Row


class Event(msgspec.Struct, frozen=True):
    kind: str
    at: float
    tenant: str
    subject: str
    detail: Json
    seq: int
    principal: str  # a pseudonym, or "" for the tenant's own events
    conversation: str


def about(tx: Transaction, subject: str) -> list[Event]:
    """The events of one turn, call, approval or control, oldest first."""
    return _select(tx, "subject = ? ORDER BY seq", subject)


def notable(tx: Transaction, limit: int) -> list[Event]:
    """The latest alerts, and what was stopped or would have been."""
    # Worded exactly as the partial index is, so that the database uses it.
    where = "kind IN ('flagged', 'withheld', 'refused', 'alert') ORDER BY at DESC LIMIT ?"
    return _select(tx, where, limit)


def of_conversation(tx: Transaction, id: str, limit: int, before: int) -> list[Event]:
    """A conversation's last `limit` events before the `seq` given, oldest first."""
    where = "conversation = ? AND seq < ? AND kind != 'received' ORDER BY seq DESC LIMIT ?"
    return _select(tx, where, id, before, limit)[::-1]


def _select(tx: Transaction, where: str, *values: object) -> list[Event]:
    columns = "kind, at, tenant, subject, detail, seq, principal, conversation"
    rows = tx.all(f"SELECT {columns} FROM audit_events WHERE {where}", *values)
    return [_event(tx, row) for row in rows]


def _event(tx: Transaction, row: Row) -> Event:
    kind, at, tenant, subject, detail, seq, principal, conversation = row
    place = seq, principal, conversation
    # The key is gone, or the principal came back with a new one. `verify` tells if it was altered.
    with contextlib.suppress(Unavailable):
        if owner := tx.owner_of(tenant, principal):
            return Event(kind, at, tenant, subject, owner.decrypt(detail, dict), *place)
    return Event("erased", at, tenant, subject, {}, *place)
