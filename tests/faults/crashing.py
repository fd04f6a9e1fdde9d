"""Kill a server under load again and again, then hold the store to what clients were told."""

import itertools
import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.faults.cluster import BUDGET, CUT_OFF, Server
from turnseal import NotFound, Principal, audit

CALLERS = 6
_STAGES = ["pending", "approved", "executed"]


@dataclass
class Told:
    """Only what arrived in a whole response."""

    turns: list = field(default_factory=list)  # user, conversation, text
    subjects: list = field(default_factory=list)  # ids that must have an audit event
    stages: dict = field(default_factory=dict)  # each approval's user, and its last known stage
    redeemed: list = field(default_factory=list)
    payments: list = field(default_factory=list)  # user, call
    cut_off: list = field(default_factory=list)  # requests that a kill left unanswered


class _Caller:
    def __init__(self, number, told):
        self._name, self._told, self._rounds = f"caller{number}", told, itertools.count()
        self._approvals = deque(maxlen=2)
        self.progress = threading.Semaphore(0)

    def run(self, server):
        with server.client() as client:
            try:
                for approval in self._approvals:  # as a client that isn't sure would
                    self._settle(client, *approval)
                for number in self._rounds:
                    self._round(client, f"{self._name}-{number // (2 * BUDGET)}", number)
                    self.progress.release()
            except CUT_OFF:
                self._told.cut_off.append(self._name)
            finally:
                self.progress.release()

    def _round(self, client, who, number):
        told, conversation = self._told, "new"
        for text in (f"hello {number}", f"again {number}"):
            status, body = client.say(who, text, extension={"conversation": conversation})
            assert status == 200, body
            conversation = body["turnseal"]["conversation"]
            told.turns.append((who, conversation, text))
            told.subjects.append(body["turnseal"]["turn"])
        paid = client.decision(who, "pay")
        told.subjects.append(paid["id"])
        if paid["decision"] == "allow":
            told.payments.append((who, paid["id"]))
        id = client.decision(who, "wire")["id"]
        self._approvals.append((who, id))
        told.stages[id] = who, "pending"
        self._settle(client, who, id)

    def _settle(self, client, who, id):
        told = self._told
        if client.operate(f"/approvals/{id}/approve")[0] == 200:
            told.stages[id] = who, "approved"
        for _ in range(2):
            status, body = client.redeem(who, id)
            if status == 200:
                told.stages[id] = who, "executed"
                told.redeemed.append(id)
                told.subjects.append(body["id"])


def crash(deployment, kills, *, workers=1, seed=0, after_kill=lambda: None):
    told, rng = Told(), random.Random(seed)
    callers = [_Caller(number, told) for number in range(CALLERS)]
    with ThreadPoolExecutor(CALLERS) as pool:
        for _ in range(kills):
            with Server(deployment, workers) as server:
                for caller in callers:
                    caller.progress = threading.Semaphore(0)
                running = [pool.submit(caller.run, server) for caller in callers]
                for caller in callers:
                    caller.progress.acquire()
                time.sleep(rng.uniform(0, 0.3))
            for future in running:
                future.result()
            after_kill()
    return told


def faults(deployment, told):
    """How often each promise was broken."""
    found = Counter()
    with deployment.guard() as guard:
        for who, conversation, text in told.turns:
            messages = _or_none(guard.transcript, Principal(who), conversation) or []
            found["lost turns"] += text not in [message["content"] for message in messages]
        for id, (who, stage) in told.stages.items():
            now = _or_none(guard.approval, Principal(who), id)
            found["lost approvals"] += not now or _STAGES.index(now.status) < _STAGES.index(stage)
        with guard.core.store.transaction(write=False) as tx:
            logged = {subject for (subject,) in tx.all("SELECT subject FROM audit_events")}
            charged = {id for (id,) in tx.all("SELECT call FROM charges")}
        found["lost events"] = len({*told.subjects, *told.stages} - logged)
        found["lost charges"] = len({id for _, id in told.payments} - charged)
        found["broken chains"] = int(audit.verify(guard.core.store).problem is not None)
    found["released twice"] = len(told.redeemed) - len(set(told.redeemed))
    spent = Counter(who for who, _ in told.payments)
    found["overspent budgets"] = sum(count > BUDGET for count in spent.values())
    return found


def _or_none(read, *arguments):
    try:
        return read(*arguments)
    except NotFound:
        return None
