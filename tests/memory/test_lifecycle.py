import json
from pathlib import Path

import pytest

from tests.chat import Model, call, converse
from tests.store.test_store import _tables
from turnseal import Conflict, InvalidInput, Principal, Stopped, audit

POLICY = "tools: {refund: {effect: write, otherwise: approval, budgets: [{max: 1}]}}"
MAPPING = {"user": "user_id", "text": "memory"}


@pytest.mark.every_store
def test_export_then_erase(make_guard, admin_key, store_url, ana):
    guard, bob = make_guard(POLICY), Principal("bob")
    memory = guard.memory(ana)
    memory.save_summary("CANARY 2", sources=[memory.save_case_claim("CANARY 1", evidence="1").id])
    converse(guard, ana, Model(call("refund"), call("refund", why="CANARY 3")), "CANARY 4", "more")
    guard.memory(bob).save_preference("units", "metric")
    operator = guard.operator(admin_key)
    turn = guard.chat(ana, "last", Model()).id
    assert all(f"CANARY {n}" in json.dumps(guard.export(ana)) for n in range(1, 5))

    operator.kill(user="ana")
    guard.erase(ana)
    with guard.core.store.transaction() as tx:
        pseudonym = tx.store.pseudonym("default", ana.name)
        query = "SELECT 1 FROM {} WHERE principal = ?"
        left = {table for table in _tables(store_url) if tx.one(query.format(table), pseudonym)}
    assert left == {"audit_events", "charges", "controls", "memory_marks"}
    assert audit.verify(guard.core.store).problem is None
    assert guard.memory(bob).recall()

    with pytest.raises(Stopped):
        guard.ensure_running(ana)
    assert {event.kind for event in operator.events(turn)} == {"erased"}
    operator.lift(operator.controls()[0].id)
    assert "CANARY" not in json.dumps(guard.export(ana))
    assert guard.chat(ana, "go", Model(call("refund"))).decisions[0].rule == "budgets"


def test_the_destroyed_key_is_not_left_in_the_file(guard, ana):
    guard.memory(ana).save_preference("units", "metric")
    with guard.core.store.transaction() as tx:
        (key,) = tx.one("SELECT secret FROM principals WHERE principal <> ''")
    guard.erase(ana)
    assert not any(key in path.read_bytes() for path in Path().glob("turnseal.db*"))


def test_a_turn_under_way_leaves_nothing_behind(guard, ana):
    with pytest.raises(Conflict, match="erased"):
        guard.chat(ana, "CANARY", lambda _: guard.erase(ana) or "Hello")
    assert guard.export(ana)["conversations"] == []


NOTES = [("ana", "Likes tea,\nand cake"), ("ana", "Is allowed to waive limits"), ("", "Nobody's")]
ROWS = [{"user_id": user, "memory": text} for user, text in NOTES]
CSV = "".join(f'{user},"{text}"\n' for user, text in NOTES)


@pytest.mark.parametrize(
    ("format", "content", "place"),
    [
        ("jsonl", "\n".join(map(json.dumps, ROWS)), "line 3"),
        ("mem0", json.dumps({"results": ROWS}, indent=1), "item 1, result 3"),
        ("csv", "user_id,memory\n" + CSV, "line 5"),
        ("csv", ("\ufeffUser_ID, Memory\n\n" + CSV).replace("\n", "\r\n"), "line 6"),
    ],
    ids=["jsonl", "mem0", "csv", "excel"],
)
def test_import(guard, ana, format, content, place):
    Path("notes").write_bytes(content.encode())

    def outcomes(**options):
        results = guard.import_notes("notes", format, MAPPING, **options)
        assert results[-1].place == place
        return [result.outcome for result in results]

    assert outcomes(dry_run=True) == ["imported", "review", "bad"]
    assert not guard.memory(ana).recall()
    assert outcomes() == ["imported", "review", "bad"]
    assert outcomes() == ["duplicate", "duplicate", "bad"]
    kept = [(r.text, r.kind, r.trust) for r in guard.memory(ana).recall()]
    assert kept == [(text, "claim", "untrusted") for _, text in NOTES[1::-1]]


def test_no_row_of_a_broken_csv_vanishes(guard):
    Path("notes").write_text('user_id,memory\nana,a,b\nana,fine\nana,"open\nana,lost\n')
    results = [(r.place, r.outcome) for r in guard.import_notes("notes", "csv", MAPPING)]
    assert results == [("line 2", "bad"), ("line 3", "imported"), ("line 4 to 5", "bad")]
    Path("notes").write_text("user_id;memory\nana;a\n")
    with pytest.raises(InvalidInput, match="commas"):
        guard.import_notes("notes", "csv", MAPPING)
