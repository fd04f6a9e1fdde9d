import pytest

from turnseal import Denied, InvalidInput, Principal, Stopped

pytestmark = pytest.mark.every_store
DATABASE = """
connections: {main: prod, scratch: staging}
tools:
  db.read: {effect: read, frozen_ok: true}
  db.write: {effect: write, environments: [staging]}
  db.drop: {effect: irreversible, environments: []}
"""


@pytest.mark.parametrize(
    ("connection", "frozen", "plain", "with_drop_granted"),
    [
        ("scratch", False, [True, True, False], [True, True, True]),
        ("main", False, [True, False, False], [True, False, True]),
        ("scratch", True, [True, False, False], [True, False, False]),
        ("main", True, [True, False, False], [True, False, False]),
    ],
)
def test_the_environment_table(
    make_guard, guard, admin_key, ana, outcome, connection, frozen, plain, with_drop_granted
):
    session, operator = make_guard(DATABASE).session(ana), make_guard(DATABASE).operator(admin_key)

    def row():
        tools = ("db.read", "db.write", "db.drop")
        found = [outcome(session, t, {"env": "staging"}, connection=connection) for t in tools]
        assert "approval" not in found
        return [decision == "allow" for decision in found]

    if frozen:
        operator.freeze()
    assert row() == plain
    operator.grant("db.drop")
    assert row() == with_drop_granted


def test_a_grant_is_narrow_and_expires(make_guard, admin_key, ana, outcome, clock):
    guard = make_guard(DATABASE)
    guard.operator(admin_key).grant("db.drop", "10m", user="ana")
    assert outcome(guard.session(ana), "db.drop") == "allow"
    assert outcome(guard.session(Principal("bob")), "db.drop") == "deny: environments"
    clock.ahead = 601
    assert outcome(guard.session(ana), "db.drop") == "deny: environments"
    with pytest.raises(InvalidInput, match="at most"):
        guard.operator(admin_key).grant("db.drop", "2d")


def test_a_grant_does_not_lift_a_limit(make_guard, admin_key, ana, outcome):
    guard = make_guard("tools: {pay: {effect: irreversible, allow: args.n < 5}}")
    guard.operator(admin_key).grant("pay")
    assert outcome(guard.session(ana), "pay", {"n": 9}) == "deny: allow"


def test_a_tripped_kill_switch_outlives_restarts_and_stops_only_its_principal(
    make_guard, admin_key, ana, outcome
):
    policy = """tools: {shell: {effect: write, kill_if: 'args.cmd.contains("canary")'}}"""
    with pytest.raises(Stopped):
        make_guard(policy).session(ana).authorize("shell", {"cmd": "cat canary"})
    respawned = make_guard(policy)
    with pytest.raises(Stopped):
        respawned.ensure_running(ana)
    assert outcome(respawned.session(ana), "shell", {"cmd": "ls"}) == "deny: kill_switch"
    assert outcome(respawned.session(Principal("bob")), "shell", {"cmd": "ls"}) == "allow"
    operator = respawned.operator(admin_key)
    operator.lift(operator.controls()[0].id)
    assert outcome(respawned.session(ana), "shell", {"cmd": "ls"}) == "allow"


def test_an_operators_kill_stops_even_reads_in_every_tenant(make_guard, admin_key):
    guard = make_guard(DATABASE)
    guard.operator(admin_key).kill("incident")
    with pytest.raises(Denied, match="kill switch"):
        guard.session(Principal("bob", tenant="other")).authorize("db.read")
