"""A power cut keeps what was committed up to the last commit that waited for the disk."""

import pytest

from tests.chat import Model, call
from turnseal import Principal
from turnseal.guard.actions import Call

POLICY = """
tools:
  pay: {effect: write}
  wire: {effect: irreversible}
  ask: {effect: write, confirm: true}
  metered: {effect: read, budgets: [{max: 9, per: principal}]}
  private: {effect: read, allow: "false", otherwise: approval}
  trap: {effect: read, kill_if: "true"}
  look: {effect: read}
"""
ANA = Principal("ana")


class Disk:
    """Follows the statements that SQLite runs."""

    def __init__(self, guard):
        self.unsynced, self.syncs, self._full, self._wrote = False, 0, False, False
        with guard.core.store.transaction() as tx:
            tx._connection.set_trace_callback(self._saw)

    def _saw(self, sql):
        if sql.startswith("PRAGMA synchronous"):
            self._full = sql.endswith("FULL")
        elif sql.startswith(("INSERT", "UPDATE", "DELETE", "PRAGMA user_version")):
            self._wrote = True
        elif sql in ("COMMIT", "ROLLBACK"):
            if self._wrote and sql == "COMMIT":
                self.unsynced, self.syncs = not self._full, self.syncs + self._full
            self._wrote = False


@pytest.fixture
def guard(make_guard):
    guard = make_guard(POLICY)
    guard.upkeep.stop()
    return guard


@pytest.mark.parametrize("tool", ["pay", "wire", "metered", "private", "trap"])
def test_every_way_through_the_gate_waits_for_the_disk(guard, tool):
    disk = Disk(guard)
    guard.chat(ANA, "go", Model(call(tool)))
    assert (disk.unsynced, disk.syncs) == (False, 1)
    guard.session(Principal("bob")).decide(Call(tool))
    assert (disk.unsynced, disk.syncs) == (False, 2)


def test_every_step_of_an_approval_or_case_waits_for_the_disk(guard, admin_key):
    session, operator, cases = guard.session(ANA), guard.operator(admin_key), guard.cases(ANA)
    claim = guard.memory(ANA).save_case_claim("It broke", evidence="turn-1").id
    disk = Disk(guard)

    def synced(step, *arguments, **options):
        disk.unsynced = True
        result = step(*arguments, **options)
        assert not disk.unsynced, step
        return result

    id = synced(session.hold, Call("wire")).id
    synced(operator.approve, id)
    synced(session.release_charge, synced(guard.redeem, ANA, id).id)
    synced(guard.confirm, ANA, synced(session.hold, Call("ask")).id)
    synced(operator.approve, synced(session.hold, Call("private")).id)
    assert synced(session.decide, Call("private")).released
    id = synced(cases.open, "wire", {}).id
    synced(cases.add_evidence, id, [claim])
    synced(operator.policy_service.assess, id)
    synced(operator.policy_service.approve, id)
    synced(cases.execute, id)
    synced(guard.roles_changed, ANA, revoked=["boss"])
    synced(operator.lift, synced(operator.freeze).id)
    synced(guard.erase, ANA)


def test_talk_and_free_reads_do_not_wait(guard):
    disk = Disk(guard)
    guard.chat(ANA, "hi", Model())
    guard.chat(ANA, "look", Model(call("look")))
    assert (disk.unsynced, disk.syncs) == (True, 0)


@pytest.mark.every_store
def test_postgresql_commits_synchronously_whatever_its_default(make_guard, guard):
    if guard.core.store.embedded:
        pytest.skip("only PostgreSQL has such a default")
    for default, used in (("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")):
        with guard.core.store.transaction() as tx:
            name = guard.core.store.url.database
            tx.run(f"ALTER DATABASE {name} SET synchronous_commit = {default}")
        with make_guard().core.store.transaction() as tx:
            assert tx.one("SHOW synchronous_commit") == (used,)
