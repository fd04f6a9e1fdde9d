import logging
import threading

import pytest

from turnseal import ApprovalRequired, Denied, Principal, Unavailable
from turnseal.guard.upkeep import Upkeep
from turnseal.store import Store
from turnseal.store.clock import DOUBT, Clock

POLICY = """
tools:
  pay: {effect: write, budgets: [{max: 2, per: principal, window: 1h}]}
  wire: {effect: irreversible}
  drop: {effect: write, environments: []}
"""
HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
ANA = Principal("ana")


@pytest.fixture
def guard(make_guard):
    guard = make_guard(POLICY)
    guard.upkeep.stop()
    return guard


def allowed(guard, tool, times=1):
    count = 0
    for _ in range(times):
        try:
            count += guard.session(ANA).authorize(tool).released
        except Denied as error:
            assert error.rule in ("budgets", "environments")
    return count


def approved(guard, admin_key):
    with pytest.raises(ApprovalRequired) as waiting:
        guard.session(ANA).authorize("wire")
    return guard.operator(admin_key).approve(waiting.value.id).id


@pytest.mark.every_store
def test_going_back_reopens_no_budget_and_nor_does_coming_forward_again(guard, clock):
    assert allowed(guard, "pay") == 1
    clock.ahead = -2 * DAY
    assert allowed(guard, "pay", 3) == 1
    clock.ahead = 0
    assert allowed(guard, "pay") == 0
    clock.ahead = HOUR + 1
    assert allowed(guard, "pay", 3) == 2


@pytest.mark.every_store
def test_a_budget_spent_in_the_future_lasts_one_window_after_the_return(guard, clock):
    clock.ahead = YEAR
    assert allowed(guard, "pay", 3) == 2
    for clock.ahead, expected in ((0, 0), (HOUR - 60, 0), (HOUR + 1, 2), (2 * HOUR + 60, 2)):
        assert allowed(guard, "pay", 3) == expected


@pytest.mark.every_store
def test_going_back_revives_no_grant_or_approval(guard, admin_key, clock):
    guard.operator(admin_key).grant("drop", "15m")
    id = approved(guard, admin_key)
    assert allowed(guard, "drop")
    clock.ahead = 2 * HOUR
    assert not allowed(guard, "drop")
    assert guard.approval(ANA, id).status == "expired"
    clock.ahead = 0
    assert not allowed(guard, "drop")
    with pytest.raises(Denied, match="expired"):
        guard.redeem(ANA, id)


def test_a_grant_that_ends_unused_is_forgotten_too(guard, admin_key, clock):
    guard.operator(admin_key).grant("drop", "15m")
    guard.operator(admin_key).kill(user="bob")
    clock.ahead = HOUR
    Upkeep(guard.core).settle_approvals()
    clock.ahead = 0
    assert [control.kind for control in guard.operator(admin_key).controls()] == ["kill"]


@pytest.mark.every_store
def test_what_was_given_in_the_future_ends_on_the_return(guard, admin_key, clock):
    clock.ahead = YEAR
    guard.operator(admin_key).grant("drop", "15m")
    id = approved(guard, admin_key)
    clock.ahead = 0
    assert not allowed(guard, "drop")
    with pytest.raises(Denied, match="expired"):
        guard.redeem(ANA, id)
    assert guard.redeem(ANA, approved(guard, admin_key)).tool == "wire"


class Machine:
    """A system clock that can be set, beside one that can't."""

    def __init__(self):
        self.elapsed, self.error = 0.0, 0.0
        self.clock = Clock(lambda: 2e9 + self.elapsed + self.error, lambda: self.elapsed)


@pytest.mark.parametrize("jump", [YEAR, -DAY, 45])
def test_a_jump_releases_nothing_timed_and_leaves_no_trace(guard, admin_key, jump, caplog):
    machine = Machine()
    guard.core.store.time = machine.clock
    guard.operator(admin_key).grant("drop", "15m")
    id = approved(guard, admin_key)
    assert allowed(guard, "pay", 2) == 2
    machine.error = jump
    with caplog.at_level(logging.WARNING):
        for tool in ("pay", "drop"):
            with pytest.raises(Denied, match="system clock jumped"):
                guard.session(ANA).authorize(tool)
    assert len(caplog.records) == 1
    with pytest.raises(Unavailable, match="system clock jumped"):
        guard.redeem(ANA, id)
    assert guard.chat(ANA, "hi", lambda _: "Hello.").message["content"] == "Hello."
    guard.operator(admin_key).kill(user="bob")
    machine.elapsed, machine.error = 60, 0
    assert (allowed(guard, "pay"), allowed(guard, "drop")) == (0, 1)
    assert guard.redeem(ANA, id).tool == "wire"


def test_a_jump_that_lasts_is_believed_but_deletes_nothing_for_a_day():
    machine = Machine()
    machine.error = YEAR
    assert (machine.clock(), machine.clock.settled) == (2e9, False)
    machine.elapsed = DOUBT
    assert (machine.clock(), machine.clock.settled) == (2e9 + YEAR + DOUBT, False)
    machine.clock.check()
    machine.elapsed += DAY + 1
    assert machine.clock.settled


def test_drift_is_no_jump():
    machine = Machine()
    for machine.error in range(0, 200, 10):
        assert machine.clock() == 2e9 + machine.error


@pytest.mark.every_store
def test_an_approval_that_expires_while_it_waits_for_a_lock_is_refused(
    guard, admin_key, clock, store_url
):
    if guard.core.store.embedded:
        pytest.skip("SQLite takes its one lock before it reads the time")
    id, refusals = approved(guard, admin_key), []

    def redeem():
        with pytest.raises(Denied, match="expired") as refused:
            guard.redeem(ANA, id)
        refusals.append(refused)

    other, thread = Store(store_url), threading.Thread(target=redeem)
    with other.transaction() as tx:
        tx.lock_tenant("default")
        thread.start()
        while thread.is_alive() and not tx.one("SELECT 1 FROM pg_locks WHERE NOT granted"):
            pass
        clock.ahead = 2 * HOUR
    thread.join()
    other.close()
    assert refusals
