"""Reading the log."""

import contextlib
import functools
from collections.abc import Callable, Iterable

import msgspec

from turnseal.errors import Unavailable
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction
from turnseal.store.database import Row
from turnseal.store.tenants import PROBE_TENANT

# What a search can ask for. The `received` event that starts a turn is found by its subject.
KINDS = (
    *("turn", "flagged", "refused", "failed", "alert"),
    *("call", "withheld", "charge", "scope", "approval", "case"),
    *("memory", "incident", "snapshot"),
    *("freeze", "kill", "grant", "account", "roles", "credential", "keys", "store"),
    *("access", "read", "review", "search", "export", "erasure", "retention"),
)
ROUTINE = ("received", "turn")  # kept for a shorter time
GAP = "(expired)"  # no event: it stands in a chain for those that retention deleted
COLUMNS = "kind, at, tenant, subject, detail, seq, principal, conversation"
# Worded exactly as the partial indexes are, so that the database uses them.
LISTED = "kind != 'received'"
EVERYWHERE = f"tenant != '{PROBE_TENANT}' AND {LISTED}"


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
    return _select(tx, "subject = ? ORDER BY seq", subject) if subject else []


def notable(tx: Transaction, limit: int) -> list[Event]:
    """The latest alerts, and what was stopped or would have been."""
    where = f"{EVERYWHERE} AND kind = ? ORDER BY at DESC, seq DESC LIMIT ?"
    kinds = "flagged", "withheld", "refused", "alert"
    found = [event for kind in kinds for event in _select(tx, where, kind, limit)]
    return sorted(found, key=lambda event: (event.at, event.seq), reverse=True)[:limit]


def of_conversation(tx: Transaction, id: str, limit: int, before: int) -> list[Event]:
    """A conversation's last `limit` events before the `seq` given, oldest first."""
    where = f"conversation = ? AND seq < ? AND {LISTED} ORDER BY seq DESC LIMIT ?"
    return _select(tx, where, id, before, limit)[::-1]


def opened(tx: Transaction, rows: Iterable[Row]) -> list[Event]:
    """Decrypt rows of `COLUMNS`."""
    owner_of = functools.cache(tx.owner_of)
    return [_event(row, owner_of) for row in rows]


def _event(row: Row, owner_of: Callable[[str, str], Owner | None]) -> Event:
    kind, at, tenant, subject, detail, seq, principal, conversation = row
    place = seq, principal, conversation
    # The key is gone, or the principal came back with a new one. `verify` tells if it was altered.
    with contextlib.suppress(Unavailable):
        if owner := owner_of(tenant, principal):
            return Event(kind, at, tenant, subject, owner.decrypt(detail, dict), *place)
    return Event("erased", at, tenant, subject, {"was": kind}, *place)


def _select(tx: Transaction, where: str, *values: object) -> list[Event]:
    rows = tx.all(f"SELECT {COLUMNS} FROM audit_events WHERE {where}", *values)
    return opened(tx, rows)
