import pytest

from tests.chat import Model
from turnseal import Denied, InvalidInput, NotFound, Principal
from turnseal.memory import incidents

pytestmark = pytest.mark.every_store


@pytest.fixture
def poisoned(memory):
    """A bad claim, a clean one, a summary of both, and a summary of that."""
    bad = memory.save_case_claim("POISON", evidence="1", origin="document", source="evil.example")
    clean = memory.save_case_claim("Likes tea", evidence="2")
    both = memory.save_summary("POISON, and tea", sources=[bad.id, clean.id])
    return bad, clean, both, memory.save_summary("POISON again", sources=[both.id])


def test_preview_quarantine_repair_and_release(guard, memory, admin_key, poisoned):
    bad, clean, *summaries = poisoned
    held, before = sorted(record.id for record in (bad, *summaries)), memory.recall()
    assert guard.quarantine(bad.id, preview=True).records == held
    assert memory.recall() == before

    incident = guard.quarantine(bad.id)
    assert (incident.records, memory.recall()) == (held, [clean])
    with pytest.raises(NotFound):
        memory.save_summary("once more", sources=[bad.id])
    rewritten = guard.repair(incident.id)
    assert [(s.trust, s.text) for s in rewritten] == [("user", "user: Likes tea")] * 2
    assert guard.repair(incident.id) == []

    operator = guard.operator(admin_key).memory
    assert operator.snapshot(incident.id) == [bad, *summaries]
    operator.release(incident.id)
    assert memory.recall() == before


def test_a_source_is_held_for_every_user_and_can_write_no_more(guard, memory, poisoned):
    bob = guard.memory(Principal("bob"))
    bob.save_case_claim("POISON", evidence="3", source="evil.example")
    assert len(guard.quarantine(source="evil.example").records) == 4
    assert not bob.recall()
    with pytest.raises(Denied, match="quarantine"):
        bob.save_case_claim("More", evidence="4", source="evil.example")


def test_a_writer_in_several_tenants_needs_one_named(guard, memory, poisoned):
    other = guard.memory(Principal("ana", tenant="t"))
    other.save_preference("units", "metric")
    with pytest.raises(InvalidInput, match="several tenants"):
        guard.quarantine(writer="application")
    guard.quarantine(writer="application", tenant="default")
    assert (len(memory.recall()), len(other.recall())) == (0, 1)


def test_only_influenced_preferences_need_reconfirming(guard, memory, admin_key, ana, poisoned):
    memory.save_preference("units", "metric")
    here = guard.chat(ana, "hi", Model()).conversation
    memory.run_tool("save_preference", {"name": "tone", "value": "formal"}, conversation=here)
    memory.recall(conversation=here)
    memory.run_tool("save_preference", {"name": "language", "value": "fr"}, conversation=here)
    incident = guard.quarantine(poisoned[0].id)
    assert [(each.user, each.name) for each in incident.reconfirm] == [("ana", "language")]
    memory.save_preference("language", "de")
    assert guard.operator(admin_key).memory.incident(incident.id).reconfirm == []


def test_a_record_held_twice_needs_both_releases(guard, memory, admin_key, poisoned):
    bad, clean, both, _ = poisoned
    first, _ = guard.quarantine(bad.id), guard.quarantine(clean.id)
    guard.operator(admin_key).memory.release(first.id)
    assert memory.recall() == [bad]
    assert both not in memory.recall()


def test_a_crash_midway_leaves_nothing_recallable(make_guard, guard, ana, poisoned, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(incidents, "_count", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        guard.quarantine(poisoned[0].id)
    assert make_guard().memory(ana, "support").recall() == [poisoned[1]]


def test_the_snapshot_is_restricted_and_outlasts_retention(
    guard, admin_key, credential, poisoned, clock
):
    id = guard.quarantine(poisoned[0].id).id
    approver = guard.operator(credential("operator", "pat", rights="approver")).memory
    stranger = guard.operator(credential("operator", "tom", rights="admin", tenant="t")).memory
    for action in ("snapshot", "release"):
        with pytest.raises(Denied):
            getattr(approver, action)(id)
        with pytest.raises(NotFound):
            getattr(stranger, action)(id)
    with pytest.raises(NotFound):
        stranger.quarantine(poisoned[1].id)
    clock.ahead = 400 * 86400
    guard.upkeep.expire()
    assert len(guard.operator(admin_key).memory.snapshot(id)) == 3
