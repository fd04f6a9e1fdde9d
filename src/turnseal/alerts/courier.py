"""Sends one destination's outbox. Every worker has one, and a lease lets one send at a time."""

import logging
import secrets
import threading
from dataclasses import dataclass

import msgspec

from turnseal.alerts import outbox
from turnseal.alerts.destinations import Destination, attempt
from turnseal.alerts.notices import LANES, Lane, Notice
from turnseal.store import Store, Transaction

LEASE = 60  # how long a crashed sender holds a destination up
_LISTED = 5  # notices that one message gives in full
_log = logging.getLogger("turnseal.alerts")


@dataclass
class _Batch:
    ids: list[str]
    listed: list[Notice]
    lane: Lane
    problem: str = ""


class Courier:
    def __init__(self, store: Store, destination: Destination, give_up_after: float) -> None:
        self._store, self._to, self._give_up_after = store, destination, give_up_after
        self.name = destination.name
        self._me = secrets.token_hex(8)
        self._busy = threading.Lock()
        self._tried: _Batch | None = None  # kept until the store has the result
        with store.transaction() as tx:
            outbox.register(tx, self.name, destination.wants, replace=True)

    def deliver(self) -> bool:
        """Make one attempt, if one is due."""
        with self._busy:
            if self._tried is None:
                if (batch := self._claim()) is None:
                    return False
                batch.problem = attempt(self._to, batch.listed, len(batch.ids) - len(batch.listed))
                self._tried = batch
            with self._store.transaction() as tx:
                self._settle(tx, self._tried)
            self._tried = None
            return True

    def renew(self) -> None:
        """Say that the destination is still configured, and that a slow send is not a crash."""
        with self._store.transaction() as tx:
            outbox.register(tx, self.name, self._to.wants, replace=False)
            sql = "UPDATE destinations SET held_until = ? WHERE name = ? AND holder = ?"
            tx.run(sql, tx.now + LEASE, self.name, self._me)

    def _claim(self) -> _Batch | None:
        with self._store.transaction(write=False) as tx:
            if self._next_lane(tx) is None:
                return None
        with self._store.transaction() as tx:
            outbox.lock(tx, self.name)
            while lane := self._next_lane(tx):
                if self._to.pace:
                    outbox.forget_decided(tx, self.name, lane)
                most = outbox.MOST if self._to.pace and lane != "urgent" else 1
                ids = outbox.due(tx, self.name, lane, most)
                if listed := outbox.read(tx, self.name, ids[:_LISTED]):
                    sql = "UPDATE destinations SET holder = ?, held_until = ? WHERE name = ?"
                    tx.run(sql, self._me, tx.now + LEASE, self.name)
                    return _Batch(ids, listed, lane)
        return None

    def _next_lane(self, tx: Transaction) -> Lane | None:
        """The urgent one, and then the others in turn, as far as their pace allows."""
        sql = "SELECT pace FROM destinations WHERE name = ? AND (held_until <= ? OR holder = ?)"
        if (row := tx.one(sql, self.name, tx.now, self._me)) is None:
            return None
        paid_until = msgspec.json.decode(row[0], type=dict[str, float])
        pace = self._to.pace
        credit = (pace.burst - 1) * pace.every if pace else float("inf")
        for lane in sorted(LANES, key=lambda lane: paid_until.get(lane, 0)):
            if paid_until.get(lane, 0) <= tx.now + credit and outbox.due(tx, self.name, lane, 1):
                return lane
        return None

    def _settle(self, tx: Transaction, batch: _Batch) -> None:
        outbox.lock(tx, self.name)
        row = tx.one("SELECT pace, failures FROM destinations WHERE name = ?", self.name)
        paid_until, failures = (msgspec.json.decode(row[0]), row[1]) if row else ({}, 0)
        # A dead destination is left alone for a while, however many rows wait for it.
        rest = outbox.backoff(1, failures, LEASE) if batch.problem else 0
        if batch.lane != "urgent":  # failed or not, the lane has had its turn
            cost = self._to.pace.every if self._to.pace and not batch.problem else 0
            paid_until[batch.lane] = max(paid_until.get(batch.lane, 0), tx.now) + cost
        tx.run(
            "UPDATE destinations SET holder = '', held_until = ?, pace = ?, failures = ?,"
            " problem = ?, sent = sent + ? WHERE name = ? AND holder = ?",
            *(rest and tx.now + rest, msgspec.json.encode(paid_until)),
            *((failures + 1, batch.problem, 0) if batch.problem else (0, "", len(batch.ids))),
            *(self.name, self._me),
        )
        if batch.problem:
            _log.warning("Sending to %s failed: %s.", self.name, batch.problem)
            outbox.postpone(tx, self.name, batch.ids, give_up_after=self._give_up_after)
        else:
            outbox.remove(tx, self.name, batch.ids)
