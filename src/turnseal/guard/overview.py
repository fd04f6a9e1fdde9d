"""What the console counts, from the hourly tallies and never from the log."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from turnseal.audit import tallies
from turnseal.audit.tallies import HOUR
from turnseal.store import Transaction, tenants

_COUNTED = 100  # what waits is counted only this far
_WAITING = ("approval", "pending"), ("case", "review_required")
_WAITS = "cases WHERE kind = ? AND state = ? AND (expires_at IS NULL OR expires_at > ?)"


@dataclass(frozen=True)
class Overview:
    totals: dict[str, Counter[str]]  # by a tally's name and label
    hours: dict[int, dict[str, Counter[str]]]

    def latency(self, share: float) -> float | None:
        """The bound, in milliseconds, under which this share of turns fell."""
        buckets = self.totals["latency"]
        left = buckets.total() * share
        for bound in sorted(buckets, key=float):
            if (left := left - buckets[bound]) <= 0:
                return float(bound)
        return None


def read(tx: Transaction, among: Sequence[str], hours: int) -> Overview:
    last = int(tx.now // HOUR) * HOUR
    first = last - (hours - 1) * HOUR
    found = Overview(
        defaultdict(Counter), {hour: defaultdict(Counter) for hour in range(first, last + 1, HOUR)}
    )
    for hour, name, label, amount in tallies.read(tx, among, first, last):
        for counts in (found.totals, found.hours[hour]):
            counts[name][label] += round(amount)
    return found


def waiting(tx: Transaction, among: Sequence[str]) -> dict[str, int]:
    """How many approvals and cases wait for a person, and how many conversations for review."""
    theirs, values = tenants.among(among)

    def count(rows: str, *given: object) -> int:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 FROM {rows} AND {theirs} LIMIT {_COUNTED}) AS few"
        return int(tx.all(sql, *given, *values)[0][0])

    return {
        "approvals": sum(count(_WAITS, *each, tx.now) for each in _WAITING),
        "review": count("reviews WHERE state = 'open'"),
    }


def inbox(tx: Transaction, among: Sequence[str], after: str, limit: int) -> list[str]:
    """The ids of what waits for a person, oldest first. No argument is decrypted for this."""
    theirs, values = tenants.among(among)
    since = after.partition("_")[2] if after.isidentifier() else ""
    ids = [
        id
        for kind, state in _WAITING
        for (id,) in tx.all(
            f"SELECT id FROM {_WAITS} AND id > ? AND {theirs} ORDER BY id LIMIT ?",
            *(kind, state, tx.now, f"{kind}_{since}", *values, limit),
        )
    ]
    return sorted(ids, key=lambda id: id.partition("_")[2])[:limit]
