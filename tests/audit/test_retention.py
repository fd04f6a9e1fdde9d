import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.audit import fill
from tests.chat import Model, call, converse
from turnseal import Denied, Principal, audit
from turnseal.audit import Query, pruning, tallies
from turnseal.errors import ConfigError
from turnseal.store import conversations, quotas
from turnseal.store.tenants import PROBE_TENANT

DAY = 86400


@pytest.fixture
def kinds(sql):
    def of(chain="shop"):
        rows = sql("SELECT kind FROM audit_events WHERE chain = ? ORDER BY seq", chain)
        return [kind for (kind,) in rows if kind != "retention"]

    return of


@pytest.mark.every_store
def test_turns_go_first_and_the_chain_still_verifies(store, write, sweep, kinds, root):
    write("received", "turn", "received", "call", "turn", "received", "turn", "kill", "turn")
    sweep(89)
    assert len(kinds()) == 9
    sweep(91)
    assert kinds() == ["(expired)", "call", "(expired)", "kill", "(expired)"]
    assert (audit.verify(store).problem, audit.verify(store).expired) == (None, 7)
    found = root.audit.search(Query(tenant="shop")).events
    assert [event.kind for event in found] == ["retention", "kill", "call"]
    assert found[0].detail == {"deleted": 7, "audit_days": 400, "turns_days": 90}
    sweep(401)
    write("call")
    assert kinds() == ["(expired)", "search", "call"]
    assert audit.verify(store).problem is None


@pytest.mark.every_store
def test_exactly_what_is_due_goes_whatever_the_order(store, write, sweep, sql, clock, monkeypatch):
    monkeypatch.setattr(pruning, "_PAGE", 7)
    pick, written = random.Random(0), []
    for number in range(120):
        day, kind = number * 4 + pick.choice((0, 0, -30, 900)), pick.choice(("turn", "call"))
        clock.ahead = day * DAY
        write(kind, subject=str(number))
        written.append((str(number), day + (90 if kind == "turn" else 400)))
    for today in (100.5, 450.5, 700.5, 2000.5):
        sweep(today)
        kept = {subject for (subject,) in sql("SELECT subject FROM audit_events")} - {""}
        assert kept == {subject for subject, until in written if until > today}
        assert audit.verify(store).problem is None


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM audit_events WHERE seq = 1",
        "DELETE FROM audit_events WHERE seq = 2",
        "UPDATE audit_events SET kind = 'turn' WHERE seq = 2",
        "UPDATE audit_events SET at = 0 WHERE seq = 2",
    ],
)
def test_a_sweep_does_not_cover_up_tampering(store, write, sweep, sql, kinds, damage):
    write("turn", "call", "turn")
    sql(damage)
    write("turn", tenant="other")
    before = kinds()
    sweep(91)
    assert kinds() == [*before, "alert"]
    assert kinds("other") == ["(expired)"]
    assert audit.verify(store).problem


@pytest.mark.parametrize(
    "damage",
    [
        ["DELETE FROM audit_events WHERE seq = 2"],
        ["DELETE FROM audit_events WHERE seq = 3"],
        ["DELETE FROM audit_events WHERE seq <= 3"],
        ["DELETE FROM audit_events WHERE seq = 5"],
        [
            "UPDATE audit_events SET kind = '(expired)',"
            " detail = (SELECT detail FROM audit_events WHERE seq = 2) WHERE seq = 3",
            "DELETE FROM audit_events WHERE seq = 2",
        ],
    ],
)
def test_a_gap_cannot_be_widened_forged_or_removed(store, write, sweep, sql, damage):
    write("turn", "turn", "call", "turn", "turn", "call")
    sweep(91)
    for statement in damage:
        assert sql(statement)
    assert audit.verify(store).problem


def test_the_doctors_events_last_a_day(write, sweep, kinds):
    write("call", "kill", tenant=PROBE_TENANT)
    sweep(0.9)
    assert kinds(PROBE_TENANT) == ["call", "kill"]
    sweep(1.1)
    assert kinds(PROBE_TENANT) == ["(expired)"]


def test_a_machine_whose_clock_is_far_ahead_deletes_nothing(write, sweep, kinds, monkeypatch):
    real = time.time

    def sweep_with_clock_ahead(days):
        monkeypatch.setattr(time, "time", lambda: real() + days * DAY)
        sweep(0)

    write("call")
    for days in (0, 3650, 3650.5, 1, 3651.2, 2):  # a healthy machine keeps sweeping too
        sweep_with_clock_ahead(days)
    assert (kinds(), kinds("*")) == (["call"], ["alert", "alert"])
    for days in (500, 501.1):  # the store really was idle
        assert kinds() == ["call"]
        sweep_with_clock_ahead(days)
    assert kinds() == ["(expired)"]


@pytest.mark.every_store
def test_only_finished_approvals_go(make_guard, root, sweep, sql, ana, clock):
    guard = make_guard("{tools: {wipe: {effect: irreversible}}, approvals: {timeout: 365d}}")
    guard.upkeep.stop()
    early, late, waiting = (
        guard.chat(ana, f"go {n}", Model(call("wipe", n=n))).decisions[0].id for n in range(3)
    )
    root.reject(early)
    clock.ahead = 80 * DAY
    root.reject(late)
    sweep(91)
    assert {id for (id,) in sql("SELECT id FROM cases")} == {late, waiting}


@pytest.mark.every_store
@pytest.mark.parametrize(("window", "left"), [("", 1), (", window: 300d", 4)])
def test_sweeping_charges_frees_no_budget(make_guard, sweep, sql, ana, window, left):
    guard = make_guard(f"tools: {{pay: {{effect: write, budgets: [{{max: 4{window}}}]}}}}")
    guard.upkeep.stop()
    for _ in range(4):
        guard.session(ana).authorize("pay")
    sweep(200, guard)
    assert sql("SELECT COUNT(*) FROM charges") == [(left,)]
    with pytest.raises(Denied, match="budgets"):
        guard.session(ana).authorize("pay")


def _add_console_rows(tx, who, id):
    owner = who.owner(tx)
    row = owner.tenant, owner.principal, id, tx.now
    columns = "tenant, principal, conversation, updated_at"
    tx.run(
        f"INSERT INTO labels ({columns}, body) VALUES (?, ?, ?, ?, ?)",
        *(*row, owner.encrypt({"label": id})),
    )
    tx.run(
        f"INSERT INTO reviews ({columns}, state, level, risk, flags, denials, held, together,"
        " priority) VALUES (?, ?, ?, ?, 'open', 'steer', 0, 0, 0, 0, 0, 0)",
        *row,
    )


@pytest.mark.every_store
def test_each_table_has_its_period(make_guard, store, admin_key, sweep, sql, ana):
    guard = make_guard("{tools: {wipe: {effect: write}}, retention: {reviews: 10d, tallies: 20d}}")
    guard.upkeep.stop()
    guard.operator(admin_key).grant("wipe")
    guard.operator(admin_key).freeze()
    with store.transaction() as tx:
        for number in range(501):
            _add_console_rows(tx, ana, f"conv_{number}")
        quotas.spend(tx, "shop", "rate", 60)
        tx.run(
            "INSERT INTO sessions (tenant, principal, digest, credential, expires_at)"
            " VALUES ('', '', ?, ?, ?)",
            *(b"a", b"b", tx.now + 3600),
        )
    guard.core.tallies.add("shop", "turns")
    guard.core.tallies.flush()

    def counts(day):
        sweep(day, guard)
        tables = "sessions", "quotas", "controls", "reviews", "tallies", "labels"
        return [sql(f"SELECT COUNT(*) FROM {table}")[0][0] for table in tables]

    assert counts(0) == [1, 1, 2, 501, 2, 501]
    assert counts(2) == [0, 0, 1, 501, 2, 501]
    assert counts(11) == [0, 0, 1, 0, 2, 501]
    assert counts(401) == [0, 0, 1, 0, 1, 0]
    assert sql("SELECT hour FROM tallies") == [(tallies.EVER,)]


@pytest.mark.every_store
def test_every_page_of_conversations_is_swept(guard, sweep, sql, ana, clock, monkeypatch):
    monkeypatch.setattr(conversations, "_LOOKED_AT", 4)
    monkeypatch.setattr(conversations, "_DELETED", 2)
    days = [0, 100, 100, 100, 100, 100, 0, 0, 0, 100, 0]
    for day in days:
        clock.ahead = day * DAY
        guard.chat(ana, "hi", Model(), conversation="new")
    sweep(101)
    assert sql("SELECT COUNT(state), COUNT(*) FROM conversations") == [(6, 11)]
    sweep(185)
    assert sql("SELECT COUNT(state), COUNT(*) FROM conversations") == [(6, 6)]


def test_erasure_and_export_reach_the_consoles_rows(guard, store, sql, ana):
    with store.transaction() as tx:
        _add_console_rows(tx, ana, "conv_ana")
        _add_console_rows(tx, Principal("bob"), "conv_bob")
    assert [row["label"] for row in guard.export(ana)["labels"]] == [{"label": "conv_ana"}]
    guard.erase(ana)
    for table in ("labels", "reviews"):
        assert sql(f"SELECT conversation FROM {table}") == [("conv_bob",)]
    assert audit.verify(store).problem is None


def test_minutes_are_not_taken_for_months(make_guard):
    with pytest.raises(ConfigError, match="not months"):
        make_guard("retention: {audit: 12m}")


@pytest.mark.every_store
def test_lineage_goes_with_its_last_descendant(make_guard, sweep, sql, ana):
    guard = make_guard("memory: {enabled: true, extract: false}")
    guard.upkeep.stop()
    memory = guard.memory(ana)
    claim = memory.save_case_claim("I like tea", evidence="turn")
    memory.save_summary("Likes tea", sources=[claim.id])
    guard.chat(ana, "tea?", Model(), conversation="new")
    sweep(91)
    assert not sql("SELECT 1 FROM memories")
    assert sql("SELECT 1 FROM lineage WHERE child = ?", claim.id)
    sweep(181)
    assert not sql("SELECT 1 FROM lineage")


@pytest.mark.every_store
def test_workers_sweep_and_write_at_once(make_guard, store, sweep, ana, clock, monkeypatch):
    monkeypatch.setattr(pruning, "_PAGE", 50)
    fill(store, 1000)
    workers = [make_guard() for _ in range(3)]
    clock.ahead = 100 * DAY
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(sweep, 100, worker) for worker in workers[:2]]
        jobs.append(pool.submit(converse, workers[2], ana, Model(), *"abcdefgh"))
        for job in jobs:
            job.result()
    sweep(100)
    result = audit.verify(store)
    with store.transaction() as tx:
        assert tx.one("SELECT COUNT(*) FROM audit_events WHERE kind IN ('turn', 'alert')") == (8,)
    assert (result.problem, result.expired > 800) == (None, True)
