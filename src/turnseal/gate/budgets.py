"""Budgets, as exact decimals. Each charge stores a running total, so what was spent in a
window is the difference of two rows, however many calls there were."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from turnseal.gate.arithmetic import EXACT
from turnseal.gate.expression import RuleError
from turnseal.gate.policy import Budget
from turnseal.gate.trail import Place
from turnseal.store import Transaction


def cost(budget: Budget, variables: Mapping[str, Any]) -> Decimal:
    if budget.sum is None:
        return Decimal(1)
    value = budget.sum.value(variables)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise RuleError(f"`{budget.sum.source}` is not an amount of zero or more")
    return Decimal(repr(value))


def spent(place: Place, tool: str, budget: Budget) -> Decimal:
    tx = place.tx
    since = 0 if budget.window is None else _micros(tx.now - budget.window)
    meters = {_meter(place, conversation, tool, budget) for conversation in place.conversations}
    return max(EXACT.subtract(_last(tx, m)[1], _last(tx, m, since)[1]) for m in meters)


def charge(place: Place, tool: str, call: str, costs: list[tuple[Budget, Decimal]]) -> None:
    tx, owner = place.tx, place.owner
    # Budgets that differ only in their limit or window share a meter, which is charged once.
    meters = {_meter(place, place.conversation.id, tool, b): amount for b, amount in costs}
    for meter, amount in meters.items():
        at, total = _last(tx, meter)
        tx.run(
            "INSERT INTO charges (tenant, principal, meter, at, call, amount, total)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(owner.tenant, owner.principal, meter, max(_micros(tx.now), at + 1), call),
            *(str(amount), str(EXACT.add(total, amount))),
        )


def release(tx: Transaction, call: str) -> None:
    for meter, at, amount in tx.all("SELECT meter, at, amount FROM charges WHERE call = ?", call):
        tx.run("DELETE FROM charges WHERE meter = ? AND at = ?", meter, at)
        later = tx.all("SELECT total, at FROM charges WHERE meter = ? AND at > ?", meter, at)
        tx.many(
            "UPDATE charges SET total = ? WHERE meter = ? AND at = ?",
            [(str(EXACT.subtract(Decimal(t), Decimal(amount))), meter, at) for t, at in later],
        )


def _last(tx: Transaction, meter: bytes, until: int = 2**62) -> tuple[int, Decimal]:
    at, total = tx.one(
        "SELECT at, total FROM charges WHERE meter = ? AND at <= ? ORDER BY at DESC LIMIT 1",
        meter,
        until,
    ) or (0, 0)
    return at, Decimal(total)


def _meter(place: Place, conversation: str, tool: str, budget: Budget) -> bytes:
    holder = {"session": conversation, "principal": place.owner.principal, "tenant": ""}[budget.per]
    what = budget.name or (tool, budget.sum and "".join(budget.sum.source.split()))
    name = msgspec.json.encode(("meter", holder, what)).decode()
    return bytes.fromhex(place.tx.store.pseudonym(place.owner.tenant, name))


def _micros(seconds: float) -> int:
    return int(seconds * 10**6)
