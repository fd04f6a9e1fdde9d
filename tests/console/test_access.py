import csv
import io
import re

import httpx
import pytest

from tests.chat import Model, call
from turnseal import Denied, Principal
from turnseal.identity.credentials import Credential
from turnseal.limits import SIGN_IN_FAILURES as FAILURES
from turnseal.server.app import create_app

ANA = Principal("ana-canary", "shop")
OPEN = {"/readyz", "/healthz", "/metrics", "/console/sign-in", "/console/static"}
STATE = ("cases", "controls", "holds", "reviews", "labels", "memories", "accounts")


@pytest.fixture
def things(shop):
    """One of everything that has an id, all in the tenant `shop`."""
    guard, root = shop.guard, shop.root
    reply = guard.chat(ANA, "A canary.", Model(call("canary")), conversation="new")
    claims = [guard.memory(ANA).save_case_claim(f"Canary {n}", evidence="chat") for n in "12"]
    cases = guard.cases(ANA)
    case = cases.add_evidence(cases.open("refund", {"amount": 900}).id, [claims[0].id])
    return [
        *(reply.id, reply.conversation, reply.decisions[0].id, claims[0].id, shop.ask(ANA.id)),
        root.policy_service.assess(case.id).id,
        root.memory.quarantine(claims[1].id, reason="canary").id,
        root.grant("refund", reason="canary", tenant="shop").id,
    ]


def state(shop):
    with shop.guard.core.store.transaction() as tx:
        return {
            t: sorted(tx.all(f"SELECT * FROM {t} WHERE tenant = 'shop'"), key=str) for t in STATE
        }


def requests(shop, things):
    """Every route of the server, with every id in every place."""
    for route in create_app(shop.guard).routes:
        if route.path in OPEN or route.path == "/console/sign-out":
            continue
        path = route.path.replace("{format}", "csv")
        for method in route.methods - {"HEAD"}:
            for url in {re.sub(r"\{.*?\}", id, path) for id in things}:
                yield method, url, url != path


def test_no_route_answers_without_a_credential(shop, things):
    before, walked = state(shop), 0
    with httpx.Client(base_url=shop.url) as client:
        for method, path, _ in requests(shop, things):
            response = client.request(method, path, json={} if method != "GET" else None)
            to_sign_in = response.headers.get("location", "").startswith("/console/sign-in")
            assert response.status_code == 401 or to_sign_in, (method, path)
            walked += 1
        assert not any("canary" in client.get(path).text.lower() for path in OPEN)
    assert walked > 200 and state(shop) == before


def test_an_application_key_is_no_operator(shop, things):
    key = shop.root.add_credential(Credential("application", "app", "shop"))
    before = state(shop)
    headers = {"authorization": f"Bearer {key}", "cookie": f"turnseal_session={key}"}
    with httpx.Client(base_url=shop.url, headers=headers) as client:
        assert client.post("/console/sign-in", data={"credential": key}).status_code == 401
        for method, path, _ in requests(shop, things):
            response = client.request(method, path, json={} if method != "GET" else None)
            if path.startswith(("/console", "/api/operator", "/api/policy", "/api/source")):
                to_sign_in = response.headers.get("location", "").startswith("/console/sign-in")
                assert response.status_code in (401, 403) or to_sign_in, (method, path)
            assert "canary" not in response.text.lower(), (method, path)  # it names no user
    assert state(shop) == before


@pytest.mark.every_store
def test_another_tenants_admin_sees_and_changes_nothing(shop, things):
    secret, before = shop.add("neighbour", "admin", "other", also=("third",)), state(shop)
    client = shop.client(secret)
    client.headers["authorization"] = f"Bearer {secret}"
    aimed = {"tenant": "shop", "user": ANA.id, "by": "record", "name": things[3], "tool": "refund"}
    for method, path, has_id in requests(shop, things):
        for fields in ({}, {"tenant": "shop"}, aimed, {"record": things[3]}):
            form = {"data": fields | {"proof": client.proof}}
            sent = form if path.startswith("/console") else {"json": fields}
            sent = {"params": fields} if method == "GET" else sent
            response = client.request(method, shop.url + path, **sent)
            assert response.status_code < 500, (method, path, fields)
            assert not has_id or response.status_code >= 400, (method, path, fields)
            if fields is not aimed:  # a form shows again what was typed in it
                assert "canary" not in response.text.lower(), (method, path, fields)
            if has_id:
                break
    assert state(shop) == before


@pytest.mark.every_store
def test_the_tenants_own_operators_see_it_all(shop, things):
    client = shop.client(shop.add("both", "viewer", "other", also=("shop",)))
    _, conversation, _, record, approval, case, incident, _ = things
    for path in (
        *("/approvals", f"/approvals/{approval}", f"/cases/{case}", "/review", "/controls"),
        *(f"/conversations/{conversation}", "/memory", f"/memory/records/{record}", "/audit"),
        *(f"/memory/incidents/{incident}", f"/memory/quarantine?by=record&name={record}"),
    ):
        assert "canary" in client.get(path).raise_for_status().text.lower(), path


def test_the_queue_shows_the_state_asked_for(shop, things):
    client, conversation = shop.client(shop.keys["approver"]), things[1]
    client.post(f"/conversations/{conversation}/dismiss", data={"proof": client.proof})
    page = client.get("/review?state=dismissed").text
    assert conversation in page and '"?state=dismissed" aria-current' in page
    assert conversation not in client.get("/review").text


def test_a_viewer_changes_nothing(shop, things):
    client, before = shop.client(shop.keys["viewer"]), state(shop)
    form = {"proof": client.proof, "by": "record", "name": things[3], "tool": "refund"}
    for method, path, _ in requests(shop, things):
        if method == "POST" and path.startswith("/console"):
            assert client.post(shop.url + path, data=form).status_code == 403, path
    assert client.get(f"/conversations/{things[1]}?exact=1").status_code == 403
    assert client.get("/labels").status_code == 403 and state(shop) == before


def test_nobody_approves_their_own_request(shop):
    client, id = shop.client(shop.keys["approver"]), shop.ask("Approver")
    assert 'class="approve"' not in client.get("/approvals").text
    own = {"proof": client.proof, "tool": "refund", "user": "approver"}
    conversation = shop.root.approval(id).conversation
    for path in (
        f"/approvals/{id}/approve",
        "/controls/grant",
        f"/conversations/{conversation}/false-alarm",
    ):
        assert "their own request" in client.post(path, data=own).text
    assert shop.status(id) == "pending" and shop.root.controls() == []
    assert client.get("/audit?kind=access").text.count("approver was refused: Nobody") == 3


def test_a_form_from_another_site_is_refused(shop):
    client, other, id = shop.client(shop.keys["admin"]), shop.client(shop.keys["admin"]), shop.ask()
    path, good = f"/approvals/{id}/approve", {"proof": client.proof}
    for data, headers in (
        ({}, {}),
        ({"proof": other.proof}, {}),
        ({"proof": "é"}, {}),
        (good, {"origin": "http://elsewhere.example"}),
        (good, {"origin": "null"}),
        (good, {"sec-fetch-site": "same-site", "origin": shop.url}),
    ):
        assert client.post(path, data=data, headers=headers).status_code == 403
    assert client.get(path, params=good).status_code == 405 and shop.status(id) == "pending"
    sign_in = {"data": {"credential": shop.root_key}, "headers": {"sec-fetch-site": "cross-site"}}
    assert client.post("/sign-in", **sign_in).status_code == 403
    assert client.post(path, data=good, headers={"origin": shop.url}).status_code == 303
    assert shop.status(id) == "approved"


@pytest.mark.every_store
def test_sign_in_is_rate_limited(shop, clock):
    clock.ahead = 61 - clock() % 60  # the start of a window
    client = shop.client(shop.keys["admin"])

    def attempt(secret):
        return httpx.post(f"{shop.url}/console/sign-in", data={"credential": secret}).status_code

    assert [attempt(f"guess {n}") for n in range(FAILURES + 1)] == [401] * FAILURES + [429]
    assert attempt(shop.root_key) == 429 and client.get("/controls").status_code == 200
    clock.ahead += 60
    assert attempt(shop.root_key) == 303


def test_a_session_ends_with_time_or_its_credential(shop, clock):
    viewer, admin = shop.client(shop.keys["viewer"]), shop.client(shop.keys["admin"])
    bearer = {"authorization": f"Bearer {admin.cookies['turnseal_session']}"}
    assert httpx.get(f"{shop.url}/api/operator/controls", headers=bearer).status_code == 401
    shop.root.revoke_credential("viewer")
    assert (viewer.get("/review").status_code, admin.get("/review").status_code) == (303, 200)
    clock.ahead = 12 * 3600
    assert admin.get("/review").status_code == 303


@pytest.mark.parametrize(
    "next", ["//elsewhere.example", "/console/../v1", "/console\n", "https://x"]
)
def test_sign_in_leads_only_to_the_console(shop, next):
    data = {"credential": shop.root_key, "next": next}
    assert httpx.post(f"{shop.url}/console/sign-in", data=data).headers["location"] == "/console"


def test_a_name_is_no_formula_in_the_export(shop):
    shop.ask("=1+1")
    rows = list(csv.reader(io.StringIO(shop.client(shop.root_key).get("/audit/csv").text)))
    cells = [cell for row in rows for cell in row]
    assert any("=1+1" in cell for cell in cells) and not any(c.startswith("=") for c in cells)


def test_a_kill_finds_its_user_or_says_that_it_has_not(shop):
    shop.ask("ana")
    assert shop.root.kill(user="ana").tenant == "shop"
    client = shop.client(shop.root_key)
    assert "never seen" not in client.get("/controls").text
    shop.root.freeze(tenant="shpo")
    shop.root.kill(user="anna", tenant="shop")
    assert client.get("/controls").text.count("never seen") == 2
    shop.guard.session(Principal("ana", "outlet")).user_said("Hello")
    shop.root.grant("refund", tenant="outlet")
    refused = client.post("/controls/kill", data={"proof": client.proof, "user": "ana"})
    assert "several tenants" in refused.text


def test_a_grant_does_not_cover_its_giver(shop):
    shop.guard.operator(shop.keys["approver"]).grant("wipe")
    shop.guard.session(Principal("ana", "shop")).authorize("wipe")
    with pytest.raises(Denied):
        shop.guard.session(Principal("Approver", "shop")).authorize("wipe")
