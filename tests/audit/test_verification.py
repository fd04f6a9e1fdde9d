import json
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec import structs

from bench.audit import fill
from turnseal import audit
from turnseal.audit import chain, verification
from turnseal.cli import main
from turnseal.errors import InvalidInput

EDITS = {
    "chain": "'other'",
    "seq": "seq + 10",
    "tenant": "'other'",
    "principal": "''",
    "at": "at + 0.001",
    "kind": "'(expired)'",
    "subject": "'other'",
    "conversation": "'other'",
    "key_id": "'other'",
    "detail": "mac",
    "mac": "detail",
}


@pytest.mark.every_store
def test_an_edit_to_any_column_is_found(store, write, sql):
    write("call", "call", "call")
    with store.transaction() as tx:
        assert len(tx.one("SELECT * FROM audit_events")) == len(EDITS)
        _, links = chain.read(tx, "shop", 0, 10)
    for seq in (1, 2, 3):
        for column, value in EDITS.items():
            assert audit.verify(store) == audit.Verification(3, 1, None)
            sql(f"UPDATE audit_events SET {column} = {value} WHERE seq = {seq}")
            assert audit.verify(store).problem, (column, seq)
            with store.transaction() as tx:
                tx.run("DELETE FROM audit_events")
                tx.many(chain.INSERT, links)


@pytest.mark.parametrize(
    "damage",
    [
        ["DELETE FROM audit_events WHERE seq = 1"],
        ["DELETE FROM audit_events WHERE seq = 3"],
        [
            "DELETE FROM audit_events WHERE seq = 3",
            "UPDATE audit_events SET seq = 3 WHERE seq = 4",
        ],
        [
            "UPDATE audit_events SET seq = -seq WHERE seq IN (2, 3)",
            "UPDATE audit_events SET seq = 5 + seq WHERE seq < 0",
        ],
        ["UPDATE audit_events SET seq = 0 WHERE seq = 4"],
        ["UPDATE audit_events SET seq = 'last' WHERE seq = 4"],
        ["UPDATE audit_events SET chain = '' WHERE seq = 4"],
        ["UPDATE audit_events SET subject = X'69b71d' WHERE seq = 2"],  # in base64, 'abcd'
        ["UPDATE audit_events SET mac = 'text' WHERE seq = 4"],
    ],
)
def test_removing_reordering_and_retyping_are_found(store, write, sql, damage, monkeypatch):
    monkeypatch.setattr(verification, "_PAGE", 2)
    write(*["call"] * 4, subject="abcd")
    assert audit.verify(store) == audit.Verification(4, 1, None)
    for statement in damage:
        sql(statement)
    assert audit.verify(store).problem


@pytest.mark.every_store
def test_a_checkpoint_shows_a_cut_even_after_the_chain_grows_again(store, write, sql):
    write("call", "turn", "turn")
    saved = audit.checkpoint(store)
    write("turn")
    assert audit.verify(store, saved).problem is None
    sql("DELETE FROM audit_events WHERE seq >= 3")
    assert audit.verify(store).problem is None
    assert "ends at event 2" in audit.verify(store, saved).problem
    write("turn", "turn")
    assert "grown again" in audit.verify(store, saved).problem


def test_a_checkpoint_shows_a_chain_that_was_removed(store, write, sql):
    write("call")
    write("call", tenant="other")
    saved = audit.checkpoint(store)
    sql("DELETE FROM audit_events WHERE chain = 'other'")
    assert "'other' is in the checkpoint" in audit.verify(store, saved).problem
    edited = structs.replace(saved, chains={"shop": saved.chains["shop"]})
    assert "checkpoint was edited" in audit.verify(store, edited).problem


def test_a_checkpoint_outlasts_routine_events_and_keys(store, root, write, sweep, clock):
    write("call", "turn")
    saved = audit.checkpoint(store)
    write("turn")
    root.rotate_keys()
    sweep(91)
    assert audit.verify(store, saved).problem is None


def test_retention_cannot_make_a_cut_pass_a_checkpoint(store, write, sql, sweep):
    write("turn", "call")
    saved = audit.checkpoint(store)
    sql("DELETE FROM audit_events WHERE seq = 2")
    write("turn", "turn")
    sweep(91)
    with pytest.raises(InvalidInput, match="too old to vouch"):
        audit.verify(store, saved)


def test_a_sweep_during_verification_raises_no_false_alarm(store, write, sweep, monkeypatch):
    write(*["turn"] * 5, "call", "turn", "call")
    check, days = chain.check, [91]

    def check_then_sweep(*arguments):
        check(*arguments)
        if days:
            sweep(days.pop())

    monkeypatch.setattr(verification, "_PAGE", 3)
    monkeypatch.setattr(chain, "check", check_then_sweep)
    result = audit.verify(store)
    assert (result.problem, bool(result.expired)) == (None, True)


def test_memory_does_not_grow_with_the_log(store):
    def peak(more):
        fill(store, more)
        tracemalloc.start()
        try:
            assert audit.verify(store).problem is None
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(3000)
    assert peak(12_000) < 1.3 * small


def test_the_commands(store, write, sql, store_url):
    def run(*words):
        return CliRunner().invoke(main, ["audit", *words, "--store", store_url])

    write("call", "call")
    saved = json.dumps(json.loads(run("checkpoint").stdout), indent=2, sort_keys=True)
    Path("saved.json").write_text(f"\n{saved}\n\n", "utf-8-sig", newline="\r\n")
    Path("half.json").write_text(saved[:100])
    assert run("verify", "--checkpoint", "saved.json").exit_code == 0
    sql("DELETE FROM audit_events WHERE seq = 2")
    assert run("verify").exit_code == 0
    assert run("verify", "--checkpoint", "saved.json").exit_code == 1
    for bad in ("half.json", "missing.json"):
        result = run("verify", "--checkpoint", bad)
        assert (result.exit_code, bad in result.stderr) == (2, True)
