import json
import sqlite3
from pathlib import Path

import pytest

from tests.chat import Model, call
from turnseal import Denied

POLICY = "tools: {wipe: {effect: irreversible}}"


@pytest.fixture
def signed_in(run, monkeypatch):
    Path("turnseal.yml").write_text(POLICY)
    key = run("credentials", "add", "root", "--operator", "admin").stdout.strip()
    monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", key)


def test_operator_actions_need_an_operator_credential(run, signed_in, monkeypatch):
    application = run("credentials", "add", "app").stdout.strip()
    for key in ("", "wrong", application):
        monkeypatch.setenv("TURNSEAL_OPERATOR_KEY", key)
        assert run("freeze").exit_code == run("approvals", "list").exit_code == 2
        assert run("credentials", "add", "me", "--operator", "admin").exit_code == 2


def test_approving_from_the_command_line(run, signed_in, make_guard, ana):
    guard = make_guard(POLICY)
    reply = guard.chat(ana, "go", Model(call("wipe", path="/d\u0430ta", note="a \x1b[2J b")))
    id, listing = reply.decisions[0].id, run("approvals", "list").stdout
    assert '"/d\\u0430ta" came from: model' in listing
    assert "\x1b" not in listing
    assert "tools.wipe.allow" in run("explain", reply.id).stdout
    assert id in run("explain").stdout
    run("approvals", "approve", id)
    assert guard.redeem(ana, id).tool == "wipe"


@pytest.mark.parametrize("command", ["freeze", "kill"])
def test_stopping_and_lifting(run, signed_in, make_guard, ana, command):
    session = make_guard(POLICY).session(ana)
    run("grant", "wipe", "--for", "5m")
    id = json.loads(run(command, "--json").stdout)["id"]
    assert id in run("controls").stdout
    with pytest.raises(Denied, match=command):
        session.authorize("wipe")
    run("lift", id)
    assert session.authorize("wipe").decision == "allow"


def test_audit_verify(run, guard, ana, store_url):
    guard.chat(ana, "hi", Model())
    assert run("audit", "verify", "--store", store_url).exit_code == 0
    with sqlite3.connect("turnseal.db") as database:
        database.execute("UPDATE audit_events SET subject = 'x' WHERE seq = 1")
    database.close()
    assert run("audit", "verify", "--store", store_url).exit_code == 1
    assert run("audit", "verify", "--store", "sqlite:///missing.db").exit_code == 2
