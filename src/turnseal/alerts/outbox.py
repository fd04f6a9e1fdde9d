"""What is still to be sent, written in the transaction of the event that it tells of.

The store knows each destination's name and filters, never its URL, so that a process without the
config can queue for it.
"""

import contextlib
import logging
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from turnseal import audit
from turnseal.alerts import notices
from turnseal.alerts.notices import Lane, Notice
from turnseal.alerts.settings import WAITING
from turnseal.errors import Unavailable
from turnseal.store import Transaction, new_id
from turnseal.store.tenants import EVERY_TENANT

MOST = 10_000  # rows for one destination, lane and tenant
KEPT = 7 * 86400  # a row, and a destination that no running config names
_DUE = "destination = ? AND state = 'pending' AND lane = ? AND due_at <= ?"
_log = logging.getLogger("turnseal.alerts")


class Wants(Struct, frozen=True):
    events: tuple[str, ...]
    tenants: tuple[str, ...]

    def matches(self, name: str, event: audit.Event) -> bool:
        everyones = event.tenant == EVERY_TENANT and event.kind in notices.CONTROLS
        theirs = EVERY_TENANT in self.tenants or event.tenant in self.tenants
        return name in self.events and (theirs or everyones)


class Standing(Struct, frozen=True):
    name: str
    pending: int
    failed: int  # given up on, and still there to retry
    oldest: float | None  # of the pending
    sent: int
    lost: int  # ever given up on or dropped
    problem: str  # with the last attempt
    seen_at: float


def register(tx: Transaction, name: str, wants: Wants, *, replace: bool) -> None:
    tx.run(
        "INSERT INTO destinations (tenant, principal, name, wants, seen_at, holder, held_until,"
        " pace, failures, problem, sent, lost) VALUES ('', '', ?, ?, ?, '', 0, ?, 0, '', 0, 0)"
        " ON CONFLICT (name) DO UPDATE SET seen_at = excluded.seen_at"
        + ", wants = excluded.wants"
        * replace,
        *(name, msgspec.json.encode(wants), tx.now, b"{}"),
    )


def post(tx: Transaction, event: audit.Event) -> list[str]:
    """Queue the event for the destinations that want it, and name them."""
    if (name := notices.event_name(event)) is None:
        return []
    takers = [
        destination
        for destination, wants in tx.all("SELECT name, wants FROM destinations")
        if msgspec.json.decode(wants, type=Wants).matches(name, event)
        and destination != event.detail.get("destination")  # news of its own failure
    ]
    # Erasure takes a user's rows. News of a control outlasts it, as the control does, but unnamed.
    keeper = "" if event.kind in notices.CONTROLS else event.principal
    owner = tx.owner_of(event.tenant, keeper) if takers else None
    if owner is None or (notice := notices.describe(tx, event, name)) is None:
        return []
    row = event.tenant, keeper, event.principal, notice.id, notices.lane_of(event, name), name
    rest = notice.subject, notice.at, tx.now, owner.encrypt(notice.fields)
    tx.many(
        "INSERT INTO outbox (destination, tenant, principal, about, id, lane, event, subject, at,"
        " due_at, body, state, attempts) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending', 0)",
        [(destination, *row, *rest) for destination in takers],
    )
    return takers


def lock(tx: Transaction, destination: str) -> None:
    tx.lock(f"outbox:{destination}")


def due(tx: Transaction, destination: str, lane: Lane, most: int) -> list[str]:
    sql = f"SELECT id FROM outbox WHERE {_DUE} ORDER BY due_at LIMIT ?"
    return [id for (id,) in tx.all(sql, destination, lane, tx.now, most)]


def read(tx: Transaction, destination: str, ids: Sequence[str]) -> list[Notice]:
    rows = tx.each(
        "SELECT id, event, at, tenant, subject, principal, about, body FROM outbox"
        " WHERE destination = ? AND id IN (...) ORDER BY id",
        ids,
        destination,
    )
    found = []
    for id, event, at, tenant, subject, principal, about, body in rows:
        keeper, user = tx.owner_of(tenant, principal), about and tx.owner_of(tenant, about)
        fields = {"user": tx.user_of(user)} if user else {}
        with contextlib.suppress(Unavailable):  # a damaged row must not block those behind it
            fields |= keeper.decrypt(body, dict) if keeper else {}
        found.append(Notice(id, event, at, tenant, subject, {**fields}))
    return found


def forget_decided(tx: Transaction, destination: str, lane: Lane) -> None:
    """Nobody should be called to an approval or a review that is already over."""
    tx.run(
        f"DELETE FROM outbox WHERE {_DUE} AND event IN (?, ?) AND NOT EXISTS (SELECT 1 FROM cases"
        " WHERE cases.id = outbox.subject AND cases.state IN ('pending', 'review_required'))",
        *(destination, lane, tx.now, *WAITING),
    )


def remove(tx: Transaction, destination: str, ids: Sequence[str]) -> None:
    tx.many("DELETE FROM outbox WHERE id = ? AND destination = ?", [(i, destination) for i in ids])


def postpone(
    tx: Transaction, destination: str, ids: Sequence[str], *, give_up_after: float
) -> None:
    """After a failed attempt. The wait doubles from 5 seconds to 10 minutes."""
    rows = tx.each(
        "SELECT id, at, attempts FROM outbox WHERE destination = ? AND id IN (...)",
        ids,
        destination,
    )
    changes = [
        ("failed" if tx.now - at >= give_up_after else "pending", tx.now + backoff(5, n, 600), id)
        for id, at, n in rows
    ]
    tx.many(
        "UPDATE outbox SET state = ?, due_at = ?, attempts = attempts + 1"
        " WHERE id = ? AND destination = ?",
        [(*change, destination) for change in changes],
    )
    _lost(tx, destination, sum(state == "failed" for state, *_ in changes), "it kept failing")


def backoff(first: float, failures: int, longest: float) -> float:
    return min(first * 2.0 ** min(failures, 20), longest)


def retry(tx: Transaction, destination: str) -> int:
    """Try everything again now, with what was given up on."""
    lock(tx, destination)
    tx.run("UPDATE destinations SET held_until = 0 WHERE name = ? AND holder = ''", destination)
    sql = "UPDATE outbox SET state = 'pending', due_at = ? WHERE destination = ?"
    return tx.run(sql, tx.now, destination)


def names(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.all("SELECT name FROM destinations ORDER BY name")]


def trim(tx: Transaction, destination: str) -> None:
    """Keep the table bounded, whether or not anything is sending."""
    lock(tx, destination)
    if tx.run(
        "DELETE FROM destinations WHERE name = ? AND seen_at < ?", destination, tx.now - KEPT
    ):
        tx.run("DELETE FROM outbox WHERE destination = ?", destination)
    sql = "DELETE FROM outbox WHERE destination = ? AND at < ? RETURNING state"
    gone = tx.all(sql, destination, tx.now - KEPT)
    sql = "SELECT lane, tenant, COUNT(*) FROM outbox WHERE destination = ? GROUP BY lane, tenant"
    for lane, tenant, count in tx.all(f"{sql} HAVING COUNT(*) > ?", destination, MOST):
        gone += tx.all(
            "DELETE FROM outbox WHERE destination = ? AND id IN (SELECT id FROM outbox"
            " WHERE destination = ? AND lane = ? AND tenant = ? ORDER BY at LIMIT ?)"
            " RETURNING state",
            *(destination, destination, lane, tenant, count - MOST),
        )
    _lost(tx, destination, gone.count(("pending",)), "its queue was too long or too old")


def standings(tx: Transaction) -> list[Standing]:
    sql = "SELECT destination, state, COUNT(*), MIN(at) FROM outbox GROUP BY destination, state"
    queued = {(name, state): (count, oldest) for name, state, count, oldest in tx.all(sql)}
    found = []
    for name, *rest in tx.all(
        "SELECT name, sent, lost, problem, seen_at FROM destinations ORDER BY name"
    ):
        pending, oldest = queued.get((name, "pending"), (0, None))
        failed, _ = queued.get((name, "failed"), (0, None))
        found.append(Standing(name, pending, failed, oldest, *rest))
    return found


def _lost(tx: Transaction, destination: str, count: int, why: str) -> None:
    """An alert of its own, for the console and the other destinations."""
    if count:
        tx.run("UPDATE destinations SET lost = lost + ? WHERE name = ?", count, destination)
        reason = f"Gave up on {count} for the destination {destination}, since {why}"
        detail = {"reason": reason, "source": "outbox", "destination": destination}
        audit.record(tx, tx.owner(EVERY_TENANT), "alert", new_id("alert"), **detail)
        tx.afterwards.append(lambda: _log.error("%s.", reason))
