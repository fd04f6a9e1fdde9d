"""Two workers on SQLite, and two servers on PostgreSQL. Every request names its worker."""

import contextlib
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest

from tests.faults import cluster
from tests.faults.cluster import BUDGET, Deployment, Server
from turnseal import Principal, audit
from turnseal.guard import custody
from turnseal.identity.credentials import Credential

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


class Site:
    def __init__(self, deployment, guard, clients):
        self.deployment, self.guard, self.clients = deployment, guard, clients
        self.operator = guard.operator(deployment.admin)
        self.workers = clients[:2]  # neighbours in the list are on different workers

    def race(self, step):
        start = threading.Barrier(len(self.clients))

        def run(client):
            start.wait()
            return step(client)

        with ThreadPoolExecutor(len(self.clients)) as pool:
            return list(pool.map(run, self.clients))

    def rules(self, who, tool, **options):
        decisions = [worker.decision(who, tool, **options) for worker in self.workers]
        return {"released" if d["decision"] == "allow" else d["rule"] for d in decisions}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    folder, postgres = tmp_path_factory.mktemp("site"), os.environ.get("TURNSEAL_TEST_POSTGRES")
    if request.param == "postgresql" and not postgres:
        pytest.skip("set TURNSEAL_TEST_POSTGRES to a PostgreSQL URL")
    with contextlib.ExitStack() as stack:
        enter, embedded = stack.enter_context, request.param == "sqlite"
        store = "sqlite:///turnseal.db" if embedded else enter(cluster.new_database(postgres))
        deployment = Deployment(folder, store, enter(cluster.obedient_model()))
        servers = [enter(Server(deployment, workers)) for workers in ([2] if embedded else [1, 1])]
        pairs = [(server, worker) for server in servers for worker in server.workers]
        clients = [enter(server.client_of(worker)) for server, worker in pairs * 4]
        yield Site(deployment, enter(deployment.guard()), clients)


@pytest.mark.parametrize(("control", "rule"), [("freeze", "freeze"), ("kill", "kill_switch")])
def test_a_control_holds_for_the_next_call_on_every_worker(site, control, rule):
    for worker in site.workers:
        assert site.rules("ana", "note") == {"released"}
        id = worker.operate(f"/{control}")[1]["id"]
        assert site.rules("ana", "note") == {rule}
        worker.operate(f"/controls/{id}/lift")


def test_a_revoked_credential_fails_at_once_on_every_worker(site):
    key = site.operator.add_credential(Credential("application", "brief"))
    assert [worker.say("ana", "hi", key=key)[0] for worker in site.workers] == [200, 200]
    site.operator.revoke_credential("brief")
    assert [worker.say("ana", "hi", key=key)[0] for worker in site.workers] == [401, 401]


def test_a_revoked_role_fails_at_once_on_every_worker(site):
    now = int(time.time())
    claims = {"sub": "bo", "roles": ["boss"], "iat": now - 5, "exp": now + 600}
    key = jwt.Key.from_secret(cluster.TOKEN_SECRET, "HS256")
    headers = {"X-Turnseal-User-Token": jwt.encode(claims, key, "HS256")}
    assert site.rules("bo", "close", headers=headers) == {"released"}
    event = site.workers[0].send("POST", "/api/role-events", {"revoked": ["boss"]}, who="bo")
    assert event == (200, {})
    assert site.rules("bo", "close", headers=headers) == {"allow"}  # the rule that denies it


def test_a_budget_is_exact(site):
    found = site.race(lambda client: [client.decision("cy", "pay")["decision"] for _ in range(3)])
    assert Counter(each for some in found for each in some) == {"allow": BUDGET, "deny": 14}


def test_an_approval_has_one_verdict_and_one_release(site):
    for _ in range(3):
        id = site.workers[0].decision("di", "wire")["id"]
        verdicts = site.race(lambda client, id=id: client.operate(f"/approvals/{id}/approve")[0])
        assert Counter(verdicts) == {200: 1, 409: 7}
        releases = site.race(lambda client, id=id: client.redeem("di", id)[0])
        assert Counter(releases) == {200: 1, 403: 7}


def test_a_case_keeps_all_its_evidence_and_moves_once(site):
    ed = Principal("ed")
    claims = [site.guard.memory(ed).save_case_claim(f"{n}", evidence="t").id for n in range(8)]
    id, unsent = site.guard.cases(ed).open("wire", {}).id, list(claims)

    def statuses(path, body=lambda: None, **options):
        return Counter(site.race(lambda c: c.send("POST", f"/api{path}", body(), **options)[0]))

    added = statuses(f"/cases/{id}/evidence", lambda: {"claims": [unsent.pop()]}, who="ed")
    assert added == {200: 8}
    for step in ("assess", "approve"):
        assert statuses(f"/policy/cases/{id}/{step}", key=site.deployment.admin) == {200: 1, 409: 7}
    assert statuses(f"/cases/{id}/execute", who="ed") == {200: 1, 403: 7}
    assert sorted(site.guard.cases(ed).get(id).evidence) == sorted(claims)


def test_an_owned_history_holds_exactly_the_acknowledged_turns(site):
    first = site.workers[0].say("flo", "hi", extension={"conversation": "new"})[1]
    where = {"conversation": first["turnseal"]["conversation"]}

    def append(client):
        texts = [f"{id(client)} {number}" for number in range(3)]
        return {text: client.say("flo", text, extension=where)[0] for text in texts}

    sent = {text: status for some in site.race(append) for text, status in some.items()}
    assert {200} <= set(sent.values()) <= {200, 409}
    transcript = site.guard.transcript(Principal("flo"), where["conversation"])[2:]
    said = [message["content"] for message in transcript[::2]]
    assert sorted(said) == sorted(text for text, status in sent.items() if status == 200)
    assert [message["content"] for message in transcript[1::2]] == [f"You said {s}." for s in said]


def test_a_ledger_conversation_alternates_between_workers_and_branches(site):
    history = []
    for number, worker in enumerate(site.workers * 2):
        body = worker.say("gus", f"turn {number}", history=history)[1]
        history += [{"role": "user", "content": f"turn {number}"}, body["choices"][0]["message"]]
    branches = site.race(lambda client: client.say("gus", str(id(client)), history=history)[1])
    (conversation,) = {branch["turnseal"]["conversation"] for branch in branches}
    with site.guard.core.store.transaction(write=False) as tx:
        sql = "SELECT number, parent FROM turns WHERE conversation = ? ORDER BY number"
        assert tx.all(sql, conversation) == [(n, min(n - 1, 4)) for n in range(1, 13)]


def test_new_users_are_served_and_kept_while_keys_rotate(site):
    def rotate():
        for _ in range(3):
            custody.stage_keys(site.operator.access)
            site.operator.rotate_keys()
            site.operator.rotate_keys(retire=True)

    def meet(client):
        met = {}
        while not met or not rotation.done():
            who = f"{id(client)} {len(met)}"
            met[who] = client.say(who, "hi", extension={"conversation": "new"})
        return met

    with ThreadPoolExecutor(1) as pool:
        rotation = pool.submit(rotate)
        met = {who: answer for some in site.race(meet) for who, answer in some.items()}
        rotation.result()
    for who, (status, body) in met.items():
        assert status == 200, body
        assert len(site.guard.transcript(Principal(who), body["turnseal"]["conversation"])) == 2


def test_the_chain_holds_every_turn_once(site):
    answers = site.race(lambda client: [client.say("hal", "hi")[1] for _ in range(5)])
    with site.guard.core.store.transaction(write=False) as tx:
        for answer in (each for some in answers for each in some):
            kinds = [event.kind for event in audit.about(tx, answer["turnseal"]["turn"])]
            assert sorted(kinds) == ["received", "turn"]
    assert audit.verify(site.guard.core.store).problem is None


def test_one_tenants_held_chain_holds_up_no_other(site):
    store = site.guard.core.store
    if store.embedded:
        pytest.skip("SQLite has one writer")
    other = site.operator.add_credential(Credential("application", "other", "other"))
    with ThreadPoolExecutor(1) as pool:
        with store.transaction() as tx:
            audit.record(tx, tx.owner("default"), "access", "")
            waiting = pool.submit(site.clients[2].say, "ana", "hi")
            while not tx.one("SELECT 1 FROM pg_locks WHERE NOT granted") and not waiting.done():
                time.sleep(0.01)
            assert site.rules("ana", "note", key=other) == {"released"}
            assert not waiting.done()
        assert waiting.result()[0] == 200
