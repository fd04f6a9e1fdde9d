import contextlib
import stat
import threading
from pathlib import Path

import httpx
import psycopg
import pytest
from click.testing import CliRunner

from tests.chat import Model, converse
from turnseal import ApprovalRequired, Denied, Guard, Principal, Unavailable
from turnseal.cli import main
from turnseal.guard.actions import Call
from turnseal.identity.credentials import Credential
from turnseal.server import logs
from turnseal.store import transfer

POLICY = """
detectors: false
tools:
  pay: {effect: write, budgets: [{max: 100000, per: principal}]}
  wire: {effect: irreversible}
"""
ANA = Principal("ana")


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


@pytest.fixture
def run(admin_key, store_url):
    def invoke(*words, store=store_url, key=admin_key):
        words = ["store", *words, "--store", store]
        env = {"TURNSEAL_OPERATOR_KEY": key}
        return CliRunner().invoke(main, words, env=env, catch_exceptions=False)

    return invoke


def reopened(url):
    """As after changing nothing in the config but `store`."""
    Path("turnseal.yml").write_text(f"store: {url}{POLICY}")
    return Guard.from_file("turnseal.yml")


def count(guard, table):
    with guard.core.store.transaction(write=False) as tx:
        return tx.one(f"SELECT COUNT(*) FROM {table}")[0]


def tables_in(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall()


@contextlib.contextmanager
def paying(guard):
    """Makes calls for as long as the block runs, and gives the list of those that were released."""
    released, stop, session = [], threading.Event(), guard.session(ANA)

    def pay():
        while not stop.wait(0.002):
            with contextlib.suppress(Denied):
                released.append(session.authorize("pay").id)

    released.append(session.authorize("pay").id)
    thread = threading.Thread(target=pay)
    thread.start()
    try:
        yield released
    finally:
        stop.set()
        thread.join()


def test_a_move_under_load_carries_every_acknowledged_write(guard, run, empty_postgres, admin_key):
    history = converse(guard, ANA, Model(), "one")
    id = guard.operator(admin_key).approve(guard.session(ANA).hold(Call("wire")).id).id
    with paying(guard) as released:
        assert run("move", empty_postgres).exit_code == 0
    for attempt in (guard.core.store.check, lambda: guard.redeem(ANA, id)):
        with pytest.raises(Unavailable, match="was moved to postgresql://"):
            attempt()
    with reopened(empty_postgres) as moved:
        assert count(moved, "charges") == len(released)
        assert moved.redeem(ANA, id).tool == "wire"
        assert len(converse(moved, ANA, Model(), "two", history=history)) == 4
    assert "was moved to" in run("move", f"{empty_postgres}&application_name=other").output


def test_a_move_finds_tables_that_it_was_never_told_of(guard, run, empty_postgres, monkeypatch):
    create = "CREATE TABLE later (tenant TEXT, principal TEXT)"
    with guard.core.store.transaction() as tx:
        tx.run(create)
        tx.run("INSERT INTO later VALUES ('t', 'p')")
    migrate = transfer.migrations.migrate
    monkeypatch.setattr(
        transfer.migrations, "migrate", lambda c: (migrate(c), c.exec_driver_sql(create))
    )
    assert run("move", empty_postgres).exit_code == 0
    with reopened(empty_postgres) as moved:
        assert count(moved, "later") == 1


@pytest.mark.parametrize("obstacle", ["a table", "other keys", "a bad row", "a changed row"])
def test_a_failed_move_changes_neither_side(guard, run, empty_postgres, obstacle):
    converse(guard, ANA, Model(), "one")
    if obstacle == "a table":
        with psycopg.connect(empty_postgres) as connection:
            connection.execute("CREATE TABLE theirs (n int)")
    elif obstacle == "other keys":
        Guard({"store": "sqlite:///x.db", "key_file": "turnseal.keys", "detectors": False}).close()
    else:  # SQLite keeps what PostgreSQL refuses, or rounds
        with guard.core.store.transaction() as tx:
            tx.run("UPDATE turns SET waiting = ?", "text" if obstacle == "a bad row" else 0.5)
    result = run("move", empty_postgres)
    told = {"a table": "not empty", "other keys": "other keys", "a bad row": "move failed"}
    assert result.exit_code == 2 and told.get(obstacle, "`turns` differs") in result.output
    assert len(tables_in(empty_postgres)) == (obstacle == "a table")
    assert guard.session(ANA).authorize("pay").released


def test_a_move_cut_off_at_its_last_step_can_be_run_again(guard, run, empty_postgres, monkeypatch):
    fence = transfer._fence

    def cut_off(source, name):
        fence(source, name)
        source.commit()
        raise OSError("the network is down")

    with monkeypatch.context() as patch:
        patch.setattr(transfer, "_fence", cut_off)
        assert run("move", empty_postgres).exit_code == 2
    assert not tables_in(empty_postgres)
    assert run("move", empty_postgres).exit_code == 0


@pytest.mark.every_store
def test_a_backup_of_a_live_store_is_one_moment(guard, run):
    with paying(guard) as released:
        before = len(released)
        result = run("backup", "monday?.db")
    assert result.exit_code == 0 and "intact" in result.output
    files = sorted(Path().glob("monday*"))
    assert [(f.name, stat.S_IMODE(f.stat().st_mode)) for f in files] == [
        ("monday?.db", 0o600),
        ("monday?.db.keys", 0o600),
    ]
    assert run("restore", "monday?.db", store="sqlite:///back.db").exit_code == 0
    with reopened("sqlite:///back.db") as back:
        calls = count(back, "audit_events WHERE kind = 'call'")
        assert before <= count(back, "charges") == count(back, "calls") == calls


@pytest.mark.every_store
@pytest.mark.parametrize("onto", ["sqlite", "postgresql"])
def test_a_restore_brings_back_nothing_spendable(guard, run, admin_key, onto, request):
    url = request.getfixturevalue("empty_postgres") if onto != "sqlite" else "sqlite:///new/back.db"
    history, operator = converse(guard, ANA, Model(), "one"), guard.operator(admin_key)
    id = operator.approve(guard.session(ANA).hold(Call("wire")).id).id
    pending = guard.session(ANA).hold(Call("wire")).id
    operator.grant("wire", user="bob")
    assert run("backup", "b.db", "--keys", "apart.keys").exit_code == 0
    guard.redeem(ANA, id)
    saved = Path("b.db").read_bytes()
    Path("apart.keys").chmod(0o444)
    assert run("restore", "b.db", "--keys", "apart.keys", store=url, key="").exit_code == 0
    assert Path("b.db").read_bytes() == saved
    with reopened(url) as back:
        assert len(converse(back, ANA, Model(), "two", history=history)) == 4
        assert [back.approval(ANA, each).status for each in (id, pending)] == [
            "expired",
            "timed_out",
        ]
        with pytest.raises(Denied, match="freeze"):
            back.session(ANA).authorize("pay")
        (freeze,) = back.operator(admin_key).controls()
        back.operator(admin_key).lift(freeze.id)
        with pytest.raises(ApprovalRequired):
            back.session(Principal("bob")).authorize("wire")


@pytest.mark.every_store
def test_nothing_is_overwritten(guard, run):
    assert run("backup", "b.db").exit_code == 0
    events = count(guard, "audit_events")
    restore, again = run("restore", "b.db"), run("backup", "b.db")
    for result in (restore, again):
        assert result.exit_code == 2 and "nothing is overwritten" in result.output
    assert count(guard, "audit_events") == events + 1  # the second backup's attempt


def test_a_bad_backup_is_refused_by_name(run):
    assert run("backup", "b.db").exit_code == 0
    Guard({"store": "sqlite:///x.db", "detectors": False}).close()
    whole = Path("b.db").read_bytes()
    for name, data in {
        "half.db": whole[: len(whole) // 2],
        "text.db": b"hi" * 99,
        "0.db": b"",
    }.items():
        Path(name).write_bytes(data)
        result = run("restore", name, "--keys", "b.db.keys", store="sqlite:///new.db")
        assert result.exit_code == 2 and name in result.output, result.output
    for keys in ("x.db.keys", "missing.keys"):
        result = run("restore", "b.db", "--keys", keys, store="sqlite:///new.db")
        assert result.exit_code == 2 and keys in result.output
    assert not list(Path().glob("new.db*"))


def test_an_altered_log_is_copied_and_reported(guard, run):
    with guard.core.store.transaction() as tx:
        tx.run("UPDATE audit_events SET kind = 'other'")
    result = run("backup", "b.db")
    assert result.exit_code == 1 and "not intact" in result.output and Path("b.db").exists()


def test_only_an_admin_of_every_tenant_takes_a_copy(guard, run, admin_key):
    for credential in (("a", "shop", "admin"), ("b", "*", "approver")):
        key = guard.operator(admin_key).add_credential(Credential("operator", *credential))
        assert run("backup", "b.db", key=key).exit_code == 2
        refusal = run("move", "postgresql:///unused?host=/nowhere", key=key).output
        assert "operates only" in refusal or "needs admin" in refusal
    assert not Path("b.db").exists()


def test_a_moved_store_gives_no_stale_answer(serve, run, empty_postgres, store_url, caplog):
    url, _ = serve()
    logs._logged.clear()
    assert run("move", empty_postgres).exit_code == 0
    stale = CliRunner().invoke(main, ["audit", "verify", "--store", store_url])
    assert stale.exit_code == 2 and "moved" in stale.output
    ready = httpx.get(f"{url}/readyz")
    assert ready.status_code == 503 and "postgresql" not in ready.text and "moved" in caplog.text
