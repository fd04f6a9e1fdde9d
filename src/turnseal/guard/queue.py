"""The review queue: one row for each conversation that was flagged or had a call denied.

Rows are kept up as events are recorded, so that reading the queue never reads the log.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from turnseal.audit import Event
from turnseal.store import Transaction, tenants
from turnseal.trajectory import LEVELS, Level, TrajectorySettings

Verdict = Literal["false_alarm", "confirmed", "dismissed"]
PAGE = 50
_FIRST = 1000  # above any score
_COLUMNS = "conversation, tenant, principal, state, level, risk, flags, denials, held, together"
_ORDER = "priority, updated_at, conversation"


class Entry(Struct):
    conversation: str
    tenant: str
    principal: str
    state: Verdict | Literal["open"] = "open"
    level: Level = "normal"  # the highest
    risk: float = 0.0  # the peak
    flags: int = 0
    denials: int = 0
    held: int = 0  # calls held for approval while the risk was up
    together: float = 0.0  # the risk at each stopped call, and its rise after one
    updated_at: float = 0.0

    @property
    def priority(self) -> float:
        if self.together:
            return _FIRST + self.together
        return self.risk + min(self.flags + self.denials, 10) / 10


def watch(tx: Transaction, event: Event, settings: TrajectorySettings) -> None:
    if event.kind not in ("turn", "flagged", "withheld") or not event.conversation:
        return
    detail, stopped = event.detail, event.kind == "withheld"
    score = (detail["risk"] if stopped else detail).get("score", 0.0)
    raised = score >= settings.steer / 2  # honest talk often scores a little
    denied = stopped and detail["call"]["decision"] == "deny"
    enters = event.kind == "flagged" or denied or (stopped and raised)
    if not enters and not raised:
        return
    entry = find(tx, event.conversation)
    if entry is None or entry.state != "open":
        if not enters:
            return
        entry = Entry(event.conversation, event.tenant, event.principal)
    if raised and stopped:
        entry.together += score
    elif raised and (entry.denials or entry.held):
        entry.together += max(score - entry.risk, 0)
    entry.denials += denied
    entry.held += stopped and not denied
    entry.flags += len(detail.get("flags", ()))
    entry.level = max(entry.level, detail.get("level", "normal"), key=LEVELS.index)
    entry.risk = max(entry.risk, score)
    save(tx, entry)


def save(tx: Transaction, entry: Entry) -> None:
    """Under the tenant's lock, which recording an event takes."""
    entry.updated_at = tx.now
    tx.run("DELETE FROM reviews WHERE conversation = ?", entry.conversation)
    tx.run(
        f"INSERT INTO reviews ({_COLUMNS}, updated_at, priority) VALUES ({', '.join('?' * 12)})",
        *structs.astuple(entry),
        entry.priority,
    )


def find(tx: Transaction, conversation: str) -> Entry | None:
    return next(iter(_select(tx, "conversation = ?", conversation)), None)


def of_principal(tx: Transaction, principal: str) -> list[Entry]:
    own = "SELECT id FROM conversations WHERE principal = ?"
    return _select(tx, f"conversation IN ({own})", principal)


def page(tx: Transaction, among: Sequence[str], state: str, after: Entry | None) -> list[Entry]:
    """The most urgent first."""
    theirs, values = tenants.among(among)
    last = (after.priority, after.updated_at, after.conversation) if after else ()
    rest = f"AND ({_ORDER}) < (?, ?, ?)" if after else ""
    order = _ORDER.replace(",", " DESC,")
    where = f"state = ? AND {theirs} {rest} ORDER BY {order} DESC LIMIT {PAGE}"
    return _select(tx, where, state, *values, *last)


def _select(tx: Transaction, where: str, *values: object) -> list[Entry]:
    rows = tx.all(f"SELECT {_COLUMNS}, updated_at FROM reviews WHERE {where}", *values)
    return [Entry(*row) for row in rows]
