"""Budgets, as exact decimals. Each charge stores a running total, so what was spent in a
window is the difference of two rows, however many calls there were."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from turnseal.gate.arithmetic import EXACT
from turnseal.gate.expression import RuleError
from turnseal.gate.policy import Budget
from turnseal.gate.trail import Place
from turnseal.store import Transaction
from turnseal.store.clock import SKEW


class _Reading(NamedTuple):
    """A meter at one of its charges. Times are in microseconds."""

    at: int
    total: Decimal
    ahead: int  # of the clock, since the clock went back


def cost(budget: Budget, variables: Mapping[str, Any]) -> Decimal:
    if budget.sum is None:
        return Decimal(1)
    value = budget.sum.value(variables)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise RuleError(f"`{budget.sum.source}` is not an amount of zero or more")
    return Decimal(repr(value))


def spent(place: Place, tool: str, budget: Budget) -> Decimal:
    meters = {_meter(place, conversation, tool, budget) for conversation in place.conversations}
    return max(_within(place, meter, budget.window) for meter in meters)


def charge(place: Place, tool: str, call: str, costs: list[tuple[Budget, Decimal]]) -> None:
    tx, owner = place.tx, place.owner
    # Budgets that differ only in their limit or window share a meter, which is charged once.
    meters = {_meter(place, place.conversation.id, tool, b): amount for b, amount in costs}
    for meter, amount in meters.items():
        last = _last(tx, meter)
        now, ahead = _meter_time(tx, last)
        tx.precious = True
        tx.run(
            "INSERT INTO charges (tenant, principal, meter, at, call, amount, total, ahead)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(owner.tenant, owner.principal, meter, max(now, last.at + 1), call),
            *(str(amount), str(EXACT.add(last.total, amount)), ahead),
        )


def release(tx: Transaction, call: str) -> None:
    for meter, at, amount in tx.all("SELECT meter, at, amount FROM charges WHERE call = ?", call):
        tx.run("DELETE FROM charges WHERE meter = ? AND at = ?", meter, at)
        later = tx.all("SELECT total, at FROM charges WHERE meter = ? AND at > ?", meter, at)
        tx.many(
            "UPDATE charges SET total = ? WHERE meter = ? AND at = ?",
            [(str(EXACT.subtract(Decimal(t), Decimal(amount))), meter, at) for t, at in later],
        )


def _within(place: Place, meter: bytes, window: float | None) -> Decimal:
    tx = place.tx
    last = _last(tx, meter)
    if window is None:
        return last.total
    tx.store.time.check()
    now, ahead = _meter_time(tx, last)
    if ahead and ahead != last.ahead:  # noted now, or a full budget would stay full
        tx.lock_tenant(place.owner.tenant)
        tx.run("UPDATE charges SET ahead = ? WHERE meter = ? AND at = ?", ahead, meter, last.at)
    since = now - _micros(window)
    before = _last(tx, meter, since) if since < last.at else last
    return EXACT.subtract(last.total, before.total)


def _meter_time(tx: Transaction, last: _Reading) -> tuple[int, int]:
    """A meter's time never goes back. When the clock does, the meter carries on from its last
    charge, so that windows still pass and none opens early. Also gives its lead on the clock."""
    now, earliest = _micros(tx.now), last.at - _micros(SKEW)
    if now >= earliest:
        return now, 0
    ahead = last.ahead if now + last.ahead >= earliest else last.at - now
    return now + ahead, ahead


def _last(tx: Transaction, meter: bytes, until: int = 2**62) -> _Reading:
    at, total, ahead = tx.one(
        "SELECT at, total, ahead FROM charges WHERE meter = ? AND at <= ? ORDER BY at DESC LIMIT 1",
        meter,
        until,
    ) or (0, 0, 0)
    return _Reading(at, Decimal(total), ahead)


def _meter(place: Place, conversation: str, tool: str, budget: Budget) -> bytes:
    holder = {"session": conversation, "principal": place.owner.principal, "tenant": ""}[budget.per]
    what = budget.name or (tool, budget.sum and "".join(budget.sum.source.split()))
    name = msgspec.json.encode(("meter", holder, what)).decode()
    return bytes.fromhex(place.tx.store.pseudonym(place.owner.tenant, name))


def _micros(seconds: float) -> int:
    return int(seconds * 10**6)
