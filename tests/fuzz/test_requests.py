"""No request makes the server fail, on any route."""

import json
import re
import socket

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.inputs import fuzz, mutated, spliced
from turnseal.identity.credentials import Credential
from turnseal.server import api, memory_api, operator_api

CONFIG = """
detectors: true
tools: {refund: {effect: write, allow: args.amount <= 200, otherwise: approval}}
memory: {model: {name: m}, attributes: {plan: {source: source, purposes: [support]}}}
"""
CALL = {"tool": "refund", "arguments": '{"amount": 900}', "defaults": "{}", "schema": {}}
CALL |= {"connection": None, "idempotency_key": "k", "wire_id": "c", "written": "{}"}
SCOPE = {"purpose": "support", "classification": "internal"}
WHO = {"user": "bo", "tenant": "default"}
BODIES = {  # by the last step of the path; RECORD and the like stand for real ids
    "conversations": {"system": "Help.", "scope": {"refund": {"amount": [5]}}},
    "notes": {"user": "Hi", "document": "A page", "call": "CALL", "result": "ok", "scope": ["a"]},
    **dict.fromkeys(["calls", "hold", "held"], CALL),
    "result": {"text": "ok"},
    "role-events": {"revoked": ["staff"], "version": 1},
    "preferences": SCOPE | {"name": "language", "value": "de", "evidence": "e"},
    "claims": SCOPE | {"text": "Tea", "evidence": "e", "origin": "user", "source": "s"},
    "summaries": SCOPE | {"text": "Tea", "sources": ["RECORD"]},
    "summarise": SCOPE | {"sources": ["RECORD"]},
    "extract": SCOPE | {"said": "Tea", "evidence": "e"},
    "forget": SCOPE | {"id": "RECORD"},
    "recall": SCOPE | {"query": "tea", "tokens": 99, "conversation": "CONVERSATION"},
    "run-tool": SCOPE
    | {"name": "save_case_claim", "arguments": '{"text": "Tea"}', "conversation": "CONVERSATION"},
    "attributes": WHO | {"name": "plan", "value": "gold", "version": 1},
    "cases": {"tool": "refund", "arguments": {"amount": 900}, "conversation": "CONVERSATION"},
    "evidence": {"claims": ["RECORD"]},
    "quarantine": {
        "record": "RECORD",
        "writer": None,
        "source": None,
        "tenant": None,
        "reason": "",
    },
    "import": {"name": "a", "content": "u,t\nbo,Tea", "format": "csv", "tenant": "default"}
    | {"mapping": {"user": "u", "text": "t"}, "purpose": "support"},
    "freeze": {"reason": "r", "tenant": "default"},
    "kill": WHO | {"reason": "r"},
    "grant": WHO | {"tool": "refund", "duration": "1m"},
    "account": WHO | {"clear": True},
    "prompt": {"prompt": "Hi", "scanners_suppress": []},
    "output": {"prompt": "Hi", "output": "Hello", "system_prompt": "Help."},
    "conversation": {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
}
SCANS = [("POST", f"/analyze/{kind}") for kind in ("prompt", "output", "conversation")]
odd_steps = st.sampled_from(["%00", "%ff", "%ed%a0%80", "é", "x" * 3000, "-1", "a'b", "%2e%2e"])


class Walker:
    """Has each kind of credential, and a real id for each kind of path."""

    def __init__(self, client, guard, admin_key):
        self.client, self.keys = client, {"operator": admin_key}
        for kind in ("source", "policy"):
            self.keys[kind] = guard.operator(admin_key).add_credential(Credential(kind, kind))
        routes = [*api.routes(guard), *memory_api.routes(guard), *operator_api.routes(guard)]
        self.routes = SCANS + [(min(route.methods), route.path) for route in routes]
        self.ids = {}

    def start(self, user):
        self.client.headers["X-Turnseal-User"] = user
        for name, path, body in [
            ("CONVERSATION", "/api/conversations", {}),
            ("RECORD", "/api/memory/claims", BODIES["claims"]),
            ("CASE", "/api/cases", BODIES["cases"]),
            ("APPROVAL", "/api/conversations/{id}/calls", CALL),
            ("CALL", "/api/conversations/{id}/calls", CALL | {"arguments": '{"amount": 1}'}),
        ]:
            self.ids[name] = self.send("POST", path, body).raise_for_status().json()["id"]

    def send(self, method, path, body, query=""):
        key = self.keys.get(path.split("/")[2], "test-key")
        path = re.sub(r"(\w+?)s?/\{id\}", lambda m: m[0][:-4] + m[1].upper(), path)
        path, text = path.replace("{call}", "CALL"), json.dumps(body)
        for name, id in self.ids.items():
            path, text = path.replace(name, id), text.replace(name, id)
        return self.client.request(
            method,
            path + query,
            content=text,
            headers={"x-api-key": key} | {"authorization": f"Bearer {key}"},
        )


@pytest.fixture
def walker(serve, admin_key):
    url, guard = serve(CONFIG)
    with httpx.Client(base_url=url) as client:
        walker = Walker(client, guard, admin_key)
        walker.start("ana")
        yield walker


def test_the_samples_are_valid_before_they_are_mutated(walker):
    for method, path in walker.routes:
        response = walker.send(method, path, BODIES.get(path.rpartition("/")[2], {}))
        assert response.status_code != 401 and "is not valid" not in response.text, path


@pytest.mark.every_store
@fuzz(200)
@given(data=st.data())
def test_any_body_path_or_query_gets_a_clear_answer(walker, data):
    method, path = data.draw(st.sampled_from(walker.routes))
    body = data.draw(mutated(BODIES.get(path.rpartition("/")[2], {})))
    query = data.draw(st.sampled_from(["", "", "?status=", "?after="]))
    query += data.draw(odd_steps) if query else ""
    if data.draw(st.booleans()):
        path = path.replace("{call}" if "{call}" in path else "{id}", data.draw(odd_steps))
    response = walker.send(method, path, body, query)
    assert response.status_code < 500 or response.status_code == 502, response.text


BODY = b'{"messages": [{"role": "user", "content": "Hi"}]}'
HEADERS = b"""POST /v1/messages?beta=true HTTP/1.1
Host: localhost
Authorization: Bearer test-key
X-Turnseal-User: ana
X-Turnseal-Tenant: default
X-Turnseal-Chat: chat
Idempotency-Key: k
anthropic-version: 2023-06-01
anthropic-beta: a
""".replace(b"\n", b"\r\n")
NOISE = [
    b"",
    b" ",
    b"\t",
    b"\0",
    b"\x7f",
    b"\xff",
    b"\xc3\xa9",
    b"\r\n",
    b":",
    b"[",
    b"%",
    b".",
    b"/",
]


@fuzz(150)
@given(spliced(HEADERS, NOISE), st.sampled_from([b"/v1/messages", b"/v1/chat/completions"]))
def test_any_headers_get_a_clear_answer(walker, provider, head, path):
    head = head.replace(b"/v1/messages", path).rstrip(b"\r\n")
    with socket.create_connection(("127.0.0.1", walker.client.base_url.port), 30) as connection:
        connection.sendall(head + b"\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY))
        status = int(connection.recv(2**16).split()[1])
    assert status < 500 or status == 502  # the mock provider doesn't speak Anthropic's protocol
