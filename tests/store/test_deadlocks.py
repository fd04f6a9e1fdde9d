"""Every kind of writer at once, on few users and tenants, so that their locks cross."""

import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chat import Model, call, converse, result
from turnseal import Conflict, Denied, NotFound, Principal, audit
from turnseal.guard.actions import Call

POLICY = """
approvals: {timeout: 1m}
tools:
  pay: {effect: write, budgets: [{max: 50, per: tenant, window: 1h}]}
  mail: {effect: outbound, origins: {to: [user, pay.email]}}
  wire: {effect: irreversible}
"""
THREADS = 6


class Writer:
    def __init__(self, guard, operator, who, clock):
        self.guard, self.operator, self.who, self.clock = guard, operator, who, clock

    def talk(self):
        history = converse(self.guard, self.who, Model(call("pay")), "pay a@shop.example")
        self.guard.chat(self.who, [*history, result('{"email": "b@shop.example"}')], Model())

    def spend(self):
        session = self.guard.session(self.who)
        id = session.authorize("pay").id
        session.tool_returned(id, '{"email": "b@shop.example"}')
        session.release_charge(id)

    def approve(self):
        id = self.guard.session(self.who).hold(Call("wire")).id
        if id:
            self.guard.redeem(self.who, self.operator.approve(id).id)

    def lapse(self):
        self.guard.session(self.who).hold(Call("wire"))
        self.clock.ahead += 61
        self.operator.approvals()

    def control(self):
        where = {"user": self.who.id, "tenant": self.who.tenant}
        self.operator.grant("wire", "1s", **where)
        self.operator.lift(self.operator.kill(**where).id)

    def remember(self):
        claim = self.guard.memory(self.who).save_case_claim("It broke", evidence="turn-1")
        self.guard.quarantine(claim.id)

    def erase(self):
        self.guard.erase(self.who)

    def rotate(self):
        self.operator.rotate_keys()


STEPS = [step for name, step in vars(Writer).items() if not name.startswith("_")]


@pytest.mark.every_store
def test_no_mix_of_writers_deadlocks(make_guard, admin_key, clock, rounds=25):
    def work(seed, guard):
        rng = random.Random(seed)
        for _ in range(rounds):
            who = Principal(rng.choice("ab"), rng.choice("xy"))
            with contextlib.suppress(Denied, Conflict, NotFound):  # a deadlock is `Unavailable`
                rng.choice(STEPS)(Writer(guard, guard.operator(admin_key), who, clock))

    guards = [make_guard(POLICY), make_guard(POLICY)]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS), itertools.cycle(guards)))
    assert audit.verify(guards[0].core.store).problem is None
