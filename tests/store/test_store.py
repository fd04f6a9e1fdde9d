import json
import multiprocessing
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy

from tests.chat import Model, call, converse
from turnseal import Principal, Unavailable, audit
from turnseal.store import Store, engine

pytestmark = pytest.mark.every_store


def _tables(url):
    connection = engine.connect(engine.parse_url(url))
    inspector = sqlalchemy.inspect(connection)
    names = set(inspector.get_table_names()) - {"turnseal_version"}
    tables = {name: [column["name"] for column in inspector.get_columns(name)] for name in names}
    connection.dispose()
    return tables


def test_every_row_has_a_tenant_and_a_principal(guard, store_url):
    tables = _tables(store_url)
    assert tables
    assert all({"tenant", "principal"} <= set(columns) for columns in tables.values())


def test_no_text_or_name_is_stored_in_the_clear(make_guard, store_url):
    guard = make_guard("tools: {mail: {effect: outbound, origins: {to: user}}}")
    model = Model("CANARY reply", call("mail", to="CANARY@x.example"))
    converse(guard, Principal("CANARY-user"), model, "CANARY one", "CANARY two")
    with guard.core.store.transaction() as tx:
        dump = {table: tx.all(f"SELECT * FROM {table}") for table in _tables(store_url)}
    assert all(dump[table] for table in ("turns", "cases", "origin_texts", "audit_events"))
    assert "canary" not in repr(dump).lower()


def test_one_principals_key_does_not_open_anothers_text(guard, ana):
    with guard.core.store.transaction() as tx:
        blob = ana.owner(tx).encrypt("secret")
        with pytest.raises(Unavailable):
            Principal("bob").owner(tx).decrypt(blob, str)


def test_the_key_file_is_private_and_is_never_silently_replaced(guard, store_url):
    path = guard.core.store.keys.path
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    path.chmod(0o644)
    with pytest.raises(Unavailable, match="chmod 600"):
        Store(store_url)
    path.rename(Path("elsewhere"))
    with pytest.raises(Unavailable, match="restore it"):
        Store(store_url)


def test_data_and_the_log_outlive_rotation_on_every_worker(make_guard, guard, admin_key, ana):
    other_worker = make_guard()
    history = converse(guard, ana, Model(), "one")
    guard.operator(admin_key).rotate_keys()
    guard.operator(admin_key).rotate_keys(retire=True)
    for worker in (other_worker, make_guard()):
        assert len(converse(worker, ana, Model(), "two", history=history)) == 4
        assert audit.verify(worker.core.store).problem is None


def test_workers_that_start_together_agree_on_keys(store_url):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(Store, [store_url] * 4))
    assert len({store.pseudonym("t", "ana") for store in stores}) == 1
    for store in stores:
        store.close()


def test_a_newer_format_is_refused(guard, store_url):
    with guard.core.store.transaction() as tx:
        tx.run("UPDATE turnseal_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer Turnseal"):
        Store(store_url)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE audit_events SET kind = 'other' WHERE seq = 2",
        "UPDATE audit_events SET at = at + 1 WHERE seq = 4",
        "UPDATE audit_events SET detail = mac WHERE seq = 1",
        "DELETE FROM audit_events WHERE seq = 2",
        "DELETE FROM audit_events WHERE seq = 1",
        "UPDATE audit_events SET seq = 5 WHERE seq = 3",
    ],
)
def test_an_altered_log_is_noticed(guard, ana, damage):
    converse(guard, ana, Model(), "one", "two")
    assert audit.verify(guard.core.store) == audit.Verification(4, 1, None)
    with guard.core.store.transaction() as tx:
        tx.run(damage)
    assert audit.verify(guard.core.store).problem


def test_the_chain_stays_whole_under_races(make_guard):
    workers = [make_guard() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda g: converse(g, Principal(str(id(g))), Model(), *"abcde"), workers))
    assert audit.verify(workers[0].core.store) == audit.Verification(40, 1, None)


def test_a_store_that_cannot_be_written_refuses_the_turn(guard, ana):
    model = Model()
    with guard.core.store.transaction() as tx:
        tx.run("DROP TABLE audit_events")
    with pytest.raises(Unavailable, match="store failed"):
        guard.chat(ana, "hi", model)
    assert not model.prompts


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_gets_connections_of_its_own(guard, ana):
    guard.upkeep.stop()
    child = multiprocessing.get_context("fork").Process(target=guard.chat, args=(ana, "a", Model()))
    child.start()
    child.join(30)
    guard.chat(ana, "b", Model())
    assert (child.exitcode, audit.verify(guard.core.store).events) == (0, 4)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_that_closes_leaves_its_parents_connections_alone(store_url):
    store, context = Store(store_url), multiprocessing.get_context("fork")
    begun = context.Event()
    child = context.Process(target=lambda: begun.wait(30) and store.close())
    child.start()
    with store.transaction() as tx:
        tx.owner("acme")
        begun.set()
        child.join(30)
    with store.transaction(write=False) as tx:
        assert tx.owner_of("acme", "")
    store.close()
    assert child.exitcode == 0


@pytest.mark.parametrize("purpose", ["wrap", "seal", "audit"])
@pytest.mark.parametrize("secret", ["", "c2hvcnQ="])
def test_a_key_that_was_cut_short_is_refused(store_url, purpose, secret):
    store = Store(store_url)
    store.close()
    file = json.loads(store.keys.path.read_text())
    file["keys"][purpose][0]["secret"] = secret
    store.keys.path.write_text(json.dumps(file))
    with pytest.raises(Unavailable, match=r"key file .* 32 bytes"):
        Store(store_url)


def test_a_key_file_in_another_encoding_says_so(store_url):
    store = Store(store_url)
    store.close()
    store.keys.path.write_text(store.keys.path.read_text(), "utf-16")
    with pytest.raises(Unavailable, match="not UTF-8"):
        Store(store_url)


@pytest.mark.parametrize(
    "rest", [":hunter2@db/x", "@db/x?password=hunter2", "@db/x?sslpassword=hunter2"]
)
def test_a_url_is_shown_without_its_passwords(rest):
    assert "hunter2" not in engine.shown(engine.parse_url(f"postgresql://me{rest}"))
