import ast
import json
import random
from pathlib import Path

import pytest

import turnseal
from tests.chat import Model, call
from turnseal import Principal, audit
from turnseal.audit import Event, Query, redaction
from turnseal.audit.redaction import redact
from turnseal.guard.explain import summary
from turnseal.identity.credentials import Credential
from turnseal.memory.writing import Provenance

PRIVATE = {
    "ana@example.com": "<EMAIL_ADDRESS>",
    "4111 1111 1111 1111": "<CREDIT_CARD>",
    "GB82 WEST 1234 5698 7654 32": "<IBAN_CODE>",
    "+44 20 7946 0958": "<PHONE_NUMBER>",
    "(415) 555-2671": "<PHONE_NUMBER>",
    "536-22-1234": "<US_SSN>",
    "8.8.4.4": "<IP_ADDRESS>",
    "2001:db8::1": "<IP_ADDRESS>",
    "AKIA" + "IOSFODNN7EXAMPLE": "<SECRET>",
    "ghp_" + "a1" * 18: "<SECRET>",
}


@pytest.mark.parametrize("value", PRIVATE)
def test_personal_data_and_secrets_become_markers(value):
    marker = PRIVATE[value]
    assert redact({value: [f"see {value}, please"]}) == {marker: [f"see {marker}, please"]}


def test_numbers_and_telling_keys():
    hidden = {"card": 4111111111111111, "newPassword": "tea", "X-API-Key": ["a"], "pin": 1234}
    assert redact({"user": hidden})["user"] == dict.fromkeys(hidden, "<SECRET>") | {
        "card": "<CREDIT_CARD>"
    }
    assert redact({"phone": 4155552671}) == {"phone": "<PHONE_NUMBER>"}
    assert len(redact({"ana@example.com": 1, "bob@example.com": 2})) == 2


def test_what_an_investigator_needs_stays():
    kept = {
        "amount": 1999.5,
        "at": 1772375400000,
        "max_tokens": 50,
        "shipping": "express",
        "reset_password": True,
        "ids": ["A-1001", "conv_4111111111111111aaaaaaaaaaa"],
        "ticket": "123e4567-e89b-12d3-a456-426614174000",
    }
    assert redact(kept) == kept


def test_the_shortcut_skips_nothing_that_the_scanners_would_find():
    words = [*PRIVATE, "Mr", "Dr.", "Li", "my name", "is", "pwd", "=", "a#bcde", "tel", "55", "5"]
    words += ["0", "020", "x", "bearer", "ssn", "::"]
    words += ["hunter2", "My name is Ana", "-----BEGIN PRIVATE KEY-----", "NO93 8601 1117 947"]
    pick, found = random.Random(0), 0
    for _ in range(4000):
        parts = (word[: pick.choice((4, 9, 99))] for word in pick.sample(words, pick.randint(1, 4)))
        text = pick.choice((" ", "", ": ", "-")).join(parts)
        if redaction._finder().find(text):
            found += 1
            assert redact(text) != text
    assert found > 500


def test_nothing_private_is_stored_or_shown_to_watchers(make_guard, root, ana):
    guard, seen = make_guard("tools: {refund: {effect: write}}"), []
    guard.core.store.watchers.append(lambda _, event: seen.append(event))
    key = root.add_credential(Credential("operator", "kim@example.org", "*", "admin"))
    arguments = {"amount": 20, "to": "ana@example.com", "by": "ana@example.com", "file": "x" * 9000}
    id = guard.chat(ana, "go", Model(call("refund", **arguments))).decisions[0].id
    guard.session(ana).limit({"refund": {"to": ["ana@example.com"]}, "reset_password": {}})
    guard.operator(key).kill("ana@example.com asked")

    stored = root.audit.search(Query()).events
    assert "ana@example.com" not in json.dumps([event.detail for event in (*stored, *seen)])
    details = {event.kind: event.detail for event in reversed(stored)}
    assert details["call"]["call"]["id"] == id
    assert details["call"]["arguments"] == {
        "amount": 20,
        "to": "<EMAIL_ADDRESS>",
        "by": "<EMAIL_ADDRESS>",
        "file": "<9,002 BYTES>",
    }
    assert details["scope"]["scope"]["reset_password"] == {}
    assert details["kill"]["by"] == details["credential"]["created"]["name"] == "kim@example.org"


def test_very_many_arguments_become_their_size():
    assert redaction.abridged({str(n): 0 for n in range(10_000, 15_000)}) == "<50,001 BYTES>"


def test_every_change_to_memory_is_recorded(guard, root, sweep, ana):
    memory = guard.memory(ana)
    old = memory.save_preference("units", "metric")
    memory.save_preference("units", "imperial")
    claim, other = (memory.save_case_claim(text, evidence="turn") for text in ("one", "two"))
    derived = memory.save_summary("one, two", sources=[claim.id, other.id])
    incident = root.memory.quarantine(claim.id, reason="planted").id
    (repaired,) = root.memory.repair(incident)
    memory.forget(other.id)
    root.memory.release(incident)
    sweep(91)

    def story(id):
        return [e.detail.get("state") or e.detail.get("action", "written") for e in root.events(id)]

    assert story(old.id) == ["written", "replaced"]
    assert story(claim.id) == ["written", "expired"]
    assert story(derived.id)[:2] == story(repaired.id) == ["written", "forgotten"]
    assert story(incident) == ["spreading", "contained", "repair", "released"]
    wanted = {"by": "root", "reason": "planted", "record": claim.id}
    assert wanted.items() <= root.events(incident)[1].detail.items()


def test_every_kind_that_the_source_records_can_be_searched_for():
    recorded = set()
    for path in Path(turnseal.__file__).parent.rglob("*.py"):
        text = path.read_text("utf-8")
        for node in ast.walk(ast.parse(text)) if "audit.record(" in text else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "audit.record":
                recorded |= {a.value for a in node.args[2:3] if isinstance(a, ast.Constant)}
    assert "failed" in recorded
    assert recorded - {"received"} <= set(audit.KINDS)


@pytest.mark.parametrize(
    ("kind", "detail", "line"),
    [
        ("read", {"by": "kim", "what": "transcript"}, "kim read the transcript."),
        (
            "review",
            {"state": "false_alarm", "by": "kim"},
            "The review was marked false alarm by kim.",
        ),
        ("freeze", {"state": "on", "reason": "a\n{b}"}, "A freeze was put on (reason a {b})."),
        ("approval", {"amended": True, "conversation": "c"}, "Approval (amended true)."),
        ("unheard_of", {}, "Unheard of."),
    ],
)
def test_a_summary_is_one_line(kind, detail, line):
    assert summary(Event(kind, 0, "shop", "", detail, 1, "", "")) == line


def test_a_write_is_filed_only_under_its_users_own_conversation(guard, store, root, ana):
    own, other = (guard.session(who).id for who in (ana, Principal("bob")))
    with store.transaction() as tx:
        for source in (own, other):
            writer = guard.memory(ana).writer(tx, Provenance("crm", "source", "", source))
            writer.attribute("tier", "gold")
            writer.attribute("tier", None)
    filed = root.audit.search(Query(conversation=own)).events
    assert [event.detail.get("state") for event in filed] == ["withdrawn", None]
    assert not root.audit.search(Query(conversation=other)).events
