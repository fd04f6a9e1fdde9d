"""Reading the log."""

import contextlib

import msgspec

from turnseal.errors import Unavailable
from turnseal.parsing import Json
from turnseal.store import Transaction


class Event(msgspec.Struct, frozen=True):
    kind: str
    at: float
    tenant: str
    subject: str
    detail: Json


def about(tx: Transaction, subject: str) -> list[Event]:
    """The events of one turn, call, approval or control, oldest first."""
    return _select(tx, "subject = ? ORDER BY seq", subject)


def notable(tx: Transaction, limit: int) -> list[Event]:
    """The latest alerts, and what was stopped or would have been."""
    # Worded exactly as the partial index is, so that the database uses it.
    where = "kind IN ('flagged', 'withheld', 'refused', 'alert') ORDER BY at DESC LIMIT ?"
    return _select(tx, where, limit)


def _select(tx: Transaction, where: str, *values: object) -> list[Event]:
    rows = tx.all(
        f"SELECT kind, at, tenant, subject, principal, detail FROM audit_events WHERE {where}",
        *values,
    )
    return [_event(tx, *row) for row in rows]


def _event(
    tx: Transaction, kind: str, at: float, tenant: str, subject: str, principal: str, detail: bytes
) -> Event:
    # The key is gone, or the principal came back with a new one. `verify` tells if it was altered.
    with contextlib.suppress(Unavailable):
        if owner := tx.owner_of(tenant, principal):
            return Event(kind, at, tenant, subject, owner.decrypt(detail, dict))
    return Event("erased", at, tenant, subject, {})
