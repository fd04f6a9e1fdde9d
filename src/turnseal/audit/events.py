"""Reading the log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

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


def opened(tx: Transaction, rows: Sequence[Row]) -> Iterator[tuple[Event, str]]:
    """Decrypt rows of `COLUMNS`. Each event comes with its principal's name."""
    owners = _owners(tx, rows)
    for kind, at, tenant, subject, blob, seq, principal, conversation in rows:
        try:
            owner, name = owners[tenant, principal]
            detail = owner.decrypt(blob, dict)
        except (KeyError, Unavailable):
            # The key is gone, or its principal came back with a new one. Or `verify` will tell.
            kind, detail, name = "erased", {"was": kind}, ""
        yield Event(kind, at, tenant, subject, detail, seq, principal, conversation), name


def _owners(tx: Transaction, rows: Sequence[Row]) -> dict[tuple[str, str], tuple[Owner, str]]:
    """A query for each tenant, where `owner_of` would make one for each principal."""
    wanted, owners = defaultdict[str, set[str]](set), {}
    for _, _, tenant, *_, principal, _ in rows:
        wanted[tenant].add(principal)
    sql = "SELECT principal, secret, name FROM principals WHERE tenant = ? AND principal IN (...)"
    for tenant, principals in wanted.items():
        for principal, secret, name in tx.each(sql, principals, tenant):
            owner = tx.store.unlock(tenant, principal, secret)
            owners[tenant, principal] = owner, owner.decrypt(name, str)
    return owners


def _select(tx: Transaction, where: str, *values: object) -> list[Event]:
    rows = tx.all(f"SELECT {COLUMNS} FROM audit_events WHERE {where}", *values)
    return [event for event, _ in opened(tx, rows)]
