"""Counts by tenant and hour, so that no chart or metric has to read the log.

They gather in memory and are added to the store every few seconds. A killed worker loses its last
counts, never an event.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from turnseal.store import Store, Transaction, tenants

HOUR = 3600
EVER = 0  # the period that holds running totals


class Tally(NamedTuple):
    hour: int  # when it began
    name: str
    label: str
    amount: float


class Tallies:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._flushing = threading.Lock()
        self._pending = defaultdict[tuple[int, str, str, str], float](float)

    def add(self, tenant: str, name: str, label: str = "", amount: float = 1) -> None:
        """`label` must come from a small set, and never from a user or a model."""
        hour = int(self._store.clock() // HOUR) * HOUR
        with self._lock:
            self._pending[hour, tenant, name, label] += amount

    def flush(self) -> None:
        """When it returns, all that was added before is in the store."""
        with self._flushing:
            self._flush()

    def _flush(self) -> None:
        with self._lock:
            taken, self._pending = self._pending, defaultdict(float)
        if not taken:
            return
        rows = [(hour, *key[1:], n) for key, n in taken.items() for hour in (EVER, key[0])]
        try:
            with self._store.transaction() as tx:
                tx.many(
                    "INSERT INTO tallies (principal, hour, tenant, name, label, amount)"
                    " VALUES ('', ?, ?, ?, ?, ?) ON CONFLICT (hour, tenant, name, label)"
                    " DO UPDATE SET amount = tallies.amount + excluded.amount",
                    sorted(rows),  # in one order, so that two workers can't deadlock
                )
        except BaseException:
            with self._lock:
                for key, amount in taken.items():
                    self._pending[key] += amount
            raise


def read(tx: Transaction, among: Sequence[str], first: float, last: float) -> list[Tally]:
    """The hours that began from `first` to `last`, summed over these tenants."""
    where, values = tenants.among(among)
    rows = tx.all(
        f"SELECT hour, name, label, SUM(amount) FROM tallies WHERE hour BETWEEN ? AND ? AND {where}"
        " GROUP BY hour, name, label ORDER BY hour, name, label",
        *(int(first), int(last), *values),
    )
    return [Tally(*row) for row in rows]
