import asyncio
import contextlib

import pytest

from tests.store.test_durable import Disk
from turnseal import Denied, Principal, Unavailable, audit
from turnseal.guard.actions import Call

POLICY = "tools: {pay: {effect: write, budgets: [{max: 3}]}, look: {effect: read}}"


@pytest.fixture
def guard(make_guard):
    guard = make_guard(POLICY)
    guard.upkeep.stop()
    return guard


def at_once(guard, *steps):
    async def run():
        runs = (guard.core.run(step, small=True) for step in steps)
        return await asyncio.gather(*runs, return_exceptions=True)

    return asyncio.run(run())


def writing(guard, subject, then=lambda tx: None):
    def step():
        with guard.core.store.transaction() as tx:
            audit.record(tx, tx.owner("default"), "alert", subject, reason="a test")
            then(tx)
        return subject

    return step


def kept(guard):
    assert audit.verify(guard.core.store).problem is None
    with guard.core.store.transaction() as tx:
        return [subject for (subject,) in tx.all("SELECT subject FROM audit_events ORDER BY seq")]


def test_steps_share_a_commit_and_fail_alone(guard):
    def refuse(tx):
        raise Denied("No.")

    statements = []
    guard.core.store._lender._connection.set_trace_callback(statements.append)
    first, refused, last = at_once(
        guard, writing(guard, "a"), writing(guard, "b", refuse), writing(guard, "c")
    )
    assert statements.count("COMMIT") == 1 and isinstance(refused, Denied)
    assert kept(guard) == [first, last] == ["a", "c"]


def test_when_the_transaction_is_lost_no_step_succeeds(guard):
    told = []

    def lose(tx):  # as SQLite may on a full disk
        tx.afterwards.append(lambda: told.append("b"))
        tx.run("ROLLBACK")

    first = writing(guard, "a", lambda tx: tx.afterwards.append(lambda: told.append("a")))
    outcomes = at_once(guard, first, writing(guard, "b", lose), writing(guard, "c"))
    assert all(isinstance(outcome, Unavailable) for outcome in outcomes)
    assert kept(guard) == told == []
    assert at_once(guard, writing(guard, "d")) == kept(guard) == ["d"]


@pytest.mark.parametrize("first", ["look", "pay"])
def test_payments_in_a_group_are_exact_and_reach_the_disk(guard, first):
    sessions, disk = [guard.session(Principal("ana")) for _ in range(40)], Disk(guard)
    tools = [first, *["pay"] * 39]
    steps = [lambda s=s, t=t: s.decide(Call(t)) for s, t in zip(sessions, tools, strict=True)]
    paid = [d for d in at_once(guard, *steps) if d.tool == "pay" and d.decision == "allow"]
    assert len(paid) == 3 and not disk.unsynced and disk.syncs <= 2


def test_a_cancelled_step_does_not_run(guard):
    async def run():
        dropped = asyncio.ensure_future(guard.core.run(writing(guard, "a"), small=True))
        await asyncio.sleep(0)
        dropped.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await dropped
        await guard.core.run(writing(guard, "b"), small=True)

    asyncio.run(run())
    assert kept(guard) == ["b"]
