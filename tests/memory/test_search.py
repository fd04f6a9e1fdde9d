"""Recall from a memory that is too large to read whole."""

import pytest

from turnseal import Principal

every_store = pytest.mark.every_store


def fill(memory, count, start=0):
    for number in range(start, start + count):
        memory.save_case_claim(f"Bought thing {number}", evidence="1")


def texts(memory, query):
    return [record.text for record in memory.recall(query, tokens=30)]


def indexed(guard):
    with guard.core.store.transaction() as tx:
        return {id for (id,) in tx.all("SELECT record FROM memory_words")}


@every_store
def test_an_old_record_is_found_by_its_words_within_its_scope(guard, ana, memory, admin_key):
    secret = guard.memory(ana, "support", classification="confidential")
    others = guard.memory(ana, "sales"), guard.memory(Principal("bob"), "support")
    old = memory.save_case_claim("My kettle broke", evidence="1")
    memory.save_preference("units", "metric")
    for each in (secret, *others):
        each.save_case_claim("Another kettle", evidence="1")
    for each in (memory, others[0]):
        fill(each, 150)
    assert old.id in indexed(guard)
    assert [text for text in texts(memory, "kettles") if "kettle" in text] == [old.text]
    assert set(texts(secret, "kettle")[:2]) == {old.text, "Another kettle"}
    assert texts(memory, "units")[0] == "units: metric"
    assert memory.recall(tokens=10**30) == memory.recall()

    incident = guard.quarantine(old.id)
    assert old.text not in texts(memory, "kettle")
    guard.operator(admin_key).memory.release(incident.id)
    assert texts(memory, "kettle")[0] == old.text


@every_store
def test_words_go_with_their_record(guard, ana, memory):
    old = memory.save_case_claim("My kettle broke", evidence="1")
    fill(memory, 99)
    assert not indexed(guard)
    fill(memory, 2, start=99)
    memory.forget(old.id)
    assert len(indexed(guard) - {old.id}) == len(indexed(guard)) == 1
    guard.erase(ana)
    assert not indexed(guard)


def test_the_database_works_no_harder_for_a_larger_memory(guard, memory):
    def work():
        steps = []
        with guard.core.store.transaction() as tx:
            connection = tx._connection
        connection.set_progress_handler(lambda: steps.append(1), 10)
        memory.recall("Which thing?", tokens=100)
        memory.cache_key()
        memory.save_preference("units", "metric")
        memory.save_case_claim(f"One more after {len(kept)}", evidence="1")
        connection.set_progress_handler(None, 0)
        return len(steps)

    kept = []
    for start, count in ((0, 200), (200, 1000)):
        fill(memory, count, start)
        kept.append(work())
    assert kept[1] < kept[0] * 1.2
