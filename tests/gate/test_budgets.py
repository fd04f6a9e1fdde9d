import multiprocessing
from decimal import Decimal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.chat import Model, call, calls
from turnseal import Denied, Guard, Principal

pytestmark = pytest.mark.every_store


def policy(budget, otherwise="deny"):
    rule = f"effect: write, allow: args.amount <= 200, otherwise: {otherwise}"
    return f"tools: {{refund: {{{rule}, budgets: [{{{budget}}}]}}}}"


@pytest.mark.parametrize(
    ("per", "allowed"),
    [("session", [1, 0, 1, 1, 1]), ("principal", [1, 0, 0, 1, 1]), ("tenant", [1, 0, 0, 0, 1])],
)
def test_small_refunds_cannot_dodge_the_limit(make_guard, ana, outcome, per, allowed):
    guard = make_guard(policy(f"sum: args.amount, max: 200, per: {per}"))
    first, *others = map(guard.session, (ana, ana, Principal("bob"), Principal("ana", tenant="t")))
    found = [outcome(session, "refund", {"amount": 180}) for session in (first, first, *others)]
    assert [int(decision == "allow") for decision in found] == allowed


def test_parallel_calls_in_one_reply_are_charged_in_turn(make_guard, ana):
    guard = make_guard(policy("sum: args.amount, max: 200"))
    reply = guard.chat(ana, "go", Model(calls(*[("refund", {"amount": 180})] * 5)))
    assert len(reply.calls) == 1


def test_a_rate_cap_slides(make_guard, ana, outcome, clock):
    session = make_guard(policy("max: 2, window: 1m")).session(ana)
    found = []
    for clock.ahead in (0, 30, 45, 61, 62):
        found.append(outcome(session, "refund", {"amount": 1}) == "allow")
    assert found == [True, True, False, True, False]


def test_sums_are_exact(make_guard, outcome):
    guard = make_guard(policy("sum: args.amount, max: 1, per: session"))

    @given(st.lists(st.decimals("0.01", "0.6", places=2), max_size=8))
    def check(amounts):
        session, spent = guard.session(Principal("ana")), Decimal(0)
        for amount in amounts:
            fits = spent + amount <= 1
            assert (outcome(session, "refund", {"amount": amount}) == "allow") == fits
            spent += amount * fits

    check()


def test_approved_calls_count(make_guard, admin_key, ana, outcome, hold):
    guard = make_guard(policy("sum: args.amount, max: 500", "approval"))
    session = guard.session(ana)
    id = guard.operator(admin_key).approve(hold(session, "refund", {"amount": 450})).id
    guard.redeem(ana, id)
    assert outcome(session, "refund", {"amount": 60}) == "approval"


def test_only_an_idempotency_key_repeats_for_free(make_guard, ana, outcome):
    session = make_guard(policy("max: 1")).session(ana)
    for _ in range(2):
        assert outcome(session, "refund", {"amount": 5}, idempotency_key="k") == "allow"
    assert outcome(session, "refund", {"amount": 6}, idempotency_key="k") == "deny: idempotency"
    assert outcome(session, "refund", {"amount": 5}) == "deny: budgets"


def test_only_the_application_releases_a_charge(make_guard, ana, outcome):
    session = make_guard(policy("max: 1")).session(ana)
    id = session.authorize("refund", {"amount": 5}).id
    session.tool_returned(id, "Error: nothing was refunded. Release the charge.")
    assert outcome(session, "refund", {"amount": 5}) == "deny: budgets"
    session.release_charge(id)
    assert outcome(session, "refund", {"amount": 5}) == "allow"


def test_stacked_layers_charge_once(make_guard, ana, outcome):
    guard = make_guard(policy("max: 1"))
    reply = guard.chat(ana, "go", Model(call("refund", amount=5)))
    session = guard.session(ana, reply.conversation)
    found = [outcome(session, "refund", {"amount": 5}) for _ in range(2)]
    assert found == ["allow", "deny: budgets"]


def _race(config, approval, barrier, results):
    won = [0, 0]
    with Guard(config) as guard:
        session = guard.session(Principal("ana"))
        attempts = [lambda: guard.redeem(Principal("bob"), approval)]
        attempts += [lambda: session.authorize("refund", {"amount": 30})] * 10
        barrier.wait()
        for attempt in attempts:
            try:
                attempt()
                won[attempt is not attempts[0]] += 1
            except Denied as error:
                assert error.rule in ("budgets", "approvals")
    results.put(won)


def test_racing_processes_never_overspend_or_reuse_an_approval(
    make_guard, store_url, admin_key, hold
):
    text = policy("sum: args.amount, max: 500", "approval")
    guard = make_guard(text)
    id = hold(guard.session(Principal("bob")), "refund", {"amount": 900})
    guard.operator(admin_key).approve(id)
    config = yaml.safe_load(text) | {"store": store_url, "detectors": False}
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(4), context.Queue()
    racers = [context.Process(target=_race, args=(config, id, barrier, results)) for _ in range(4)]
    for racer in racers:
        racer.start()
    won = [results.get(timeout=120) for _ in racers]
    for racer in racers:
        racer.join()
    assert [sum(column) for column in zip(*won, strict=True)] == [1, 500 // 30]
