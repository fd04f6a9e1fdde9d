"""What the last run found, and the alerts for what changed since the one before."""

import logging
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from turnseal import audit
from turnseal.store import Transaction, new_id
from turnseal.store.tenants import EVERY_TENANT, PROBE_TENANT

Status = Literal["passed", "failed", "skipped"]
_alerts = logging.getLogger("turnseal.alerts")


class Result(Struct, frozen=True):
    name: str
    status: Status
    detail: str
    at: float


def latest(tx: Transaction) -> list[Result]:
    rows = tx.all("SELECT name, status, detail, at FROM self_tests ORDER BY place")
    return [Result(*row) for row in rows]


def record(tx: Transaction, results: Sequence[Result]) -> None:
    """A failure is announced once. Only a pass ends it, since a skipped probe shows nothing."""
    tx.lock("self-tests")
    known = {name for (name,) in tx.all("SELECT name FROM self_tests WHERE alerted = 1")}
    broken = [r for r in results if r.status == "failed" and r.name not in known]
    mended = [r.name for r in results if r.status == "passed" and r.name in known]
    alerted = known.union(r.name for r in broken).difference(mended)
    tx.run("DELETE FROM self_tests")
    tx.many(
        "INSERT INTO self_tests (tenant, principal, name, place, status, detail, at, alerted)"
        " VALUES (?, '', ?, ?, ?, ?, ?, ?)",
        [
            (PROBE_TENANT, r.name, place, r.status, r.detail, r.at, int(r.name in alerted))
            for place, r in enumerate(results)
        ],
    )
    if broken:
        _alert(tx, " ".join(f"The self-test {r.name} failed: {r.detail}" for r in broken))
    if mended:
        _alert(tx, f"Recovered, and passing again: {', '.join(mended)}.")


def _alert(tx: Transaction, reason: str) -> None:
    _alerts.warning("%s", reason)
    owner = tx.owner(EVERY_TENANT)
    audit.record(tx, owner, "alert", new_id("doctor"), reason=reason, source="doctor")
