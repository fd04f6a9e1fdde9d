"""The store goes away, hangs or fills up. Nothing is let through, and nobody has to restart."""

import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest
import sqlalchemy

from tests.chat import Model, call, converse
from tests.faults.cluster import BUDGET, TOOLS, Deployment, Server, new_database, obedient_model
from turnseal import Guard, Principal, Unavailable, audit
from turnseal.store import Store, waiting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses prlimit and runuser")
ANA = Principal("ana")


class Postgres:
    """A server of these tests' own, on a socket in its own folder."""

    def __init__(self, programs, folder):
        self._programs, self.folder = programs, folder
        self.url = f"postgresql://turnseal@/postgres?host={folder}"
        if os.getuid() == 0:
            shutil.chown(folder, "postgres")
        self._run("initdb", "-U", "turnseal", "-A", "trust", "-E", "UTF8", "--no-sync")

    def start(self):
        options = f"-k {self.folder} -c listen_addresses= -c fsync=off -c synchronous_commit=off"
        self._run("pg_ctl", "-l", f"{self.folder}/log", "-w", "-o", options, "start")

    def crash(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def _run(self, program, *words):
        user = "postgres" if os.getuid() == 0 else None
        command = [self._programs / program, "-D", f"{self.folder}/data", *words]
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def postgres():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (installed and os.environ.get("TURNSEAL_TEST_POSTGRES")):
        pytest.skip("set TURNSEAL_TEST_POSTGRES, and install PostgreSQL's server programs")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(installed[-1].parent, folder)
        server.start()
        yield server
        server.crash()


@pytest.fixture
def database(postgres):
    with new_database(postgres.url) as url:
        yield url


class Relay:
    """Between a guard and the tests' own server. While it is shut, it passes nothing on."""

    def __init__(self, folder, postgres):
        self.open, self._target = threading.Event(), f"{postgres.folder}/.s.PGSQL.5432"
        self.open.set()
        self._listener = socket.create_server(f"{folder}/.s.PGSQL.5432", family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.open.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(self._target)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                self.open.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def guard_of(url):
    guard = Guard({"store": url, "detectors": False, "tools": TOOLS})
    guard.upkeep.stop()
    return guard


def paid(client, times):
    return sum(client.decision("ana", "pay")["decision"] == "allow" for _ in range(times))


def assert_closed(client, cause):
    status, body = client.say("ana", "pay")
    assert status == 503 and cause in body["error"]["message"], body


def test_a_database_crash_fails_closed_loses_nothing_and_heals(postgres, database, tmp_path):
    with obedient_model() as upstream:
        deployment = Deployment(tmp_path, database, upstream)
        with Server(deployment) as server, server.client() as client:
            assert paid(client, 3) == 3
            postgres.crash()
            try:
                assert_closed(client, "The store failed")
                assert client.send("GET", "/readyz")[0] == 503
            finally:
                postgres.start()
            assert paid(client, 3) == 3
            postgres.crash()  # with no request in between, none fails
            postgres.start()
            assert paid(client, BUDGET) == BUDGET - 6
    with deployment.guard() as guard:
        assert audit.verify(guard.core.store).problem is None


def test_a_database_that_hangs_is_given_up_on_and_found_again(postgres, database, monkeypatch):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Relay(folder, postgres)) as relay,
        guard_of(str(sqlalchemy.make_url(database).set(query={"host": folder}))) as guard,
    ):
        history = converse(guard, ANA, Model(), "one")
        relay.open.clear()
        with monkeypatch.context() as patch:
            patch.setattr(waiting, "SECONDS", 0.2)
            with pytest.raises(Unavailable, match="gave no answer"):
                guard.chat(ANA, "pay", Model(call("pay")))
        with ThreadPoolExecutor(2) as pool:  # one looks for the server, and the other doesn't wait
            attempts = [pool.submit(guard.core.store.check) for _ in range(2)]
            refused = next(as_completed(attempts))
            relay.open.set()
        assert "gave no answer" in str(refused.exception())
        assert [attempt.exception() for attempt in attempts].count(None) == 1
        assert len(converse(guard, ANA, Model(), "two", history=history)) == 4


def test_a_frozen_worker_loses_its_tenants_lock(database, monkeypatch):
    with guard_of(database) as guard:
        with monkeypatch.context() as patch:
            patch.setattr(waiting, "SECONDS", 0.2)
            frozen = Store(database)
        with pytest.raises(Unavailable), frozen.transaction() as tx:
            tx.lock_tenant("default")
            history = converse(guard, ANA, Model(), "one")
        frozen.close()
        assert len(history) == 2


def test_a_machine_whose_clock_is_wrong_stays_off_postgresql(database, monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    with pytest.raises(Unavailable, match=r"clock is \+3,600 seconds from PostgreSQL's"):
        Store(database)


def test_a_disk_that_takes_no_more_fails_closed_and_heals(tmp_path, store_url):
    import resource

    with obedient_model() as upstream:
        deployment = Deployment(tmp_path, store_url, upstream)
        with Server(deployment) as server, server.client() as client:
            assert paid(client, 3) == 3
            pid, limit = server.process.pid, resource.RLIMIT_FSIZE
            usual = resource.prlimit(pid, limit)
            resource.prlimit(pid, limit, (os.stat("turnseal.db-wal").st_size + 100, usual[1]))
            for _ in range(3):
                assert_closed(client, "disk")
            resource.prlimit(pid, limit, usual)
            assert paid(client, BUDGET) == BUDGET - 3
    with deployment.guard() as guard:
        assert audit.verify(guard.core.store).problem is None


def test_a_store_that_fills_while_the_model_answers_releases_nothing(store_url):
    def limit(pages):
        with guard.core.store.transaction() as tx:
            tx.run(f"PRAGMA max_page_count = {pages}")

    def model(_):
        limit(1)  # no fewer than it has
        return call("pay") | {"content": "long " * 10_000}

    with guard_of(store_url) as guard:
        with pytest.raises(Unavailable, match="disk is full"):
            guard.chat(ANA, "pay", model)
        limit(10**6)
        replies = [guard.chat(ANA, "pay", Model(call("pay"))) for _ in range(BUDGET + 1)]
        assert sum(reply.decisions[0].released for reply in replies) == BUDGET


def test_a_file_that_stays_locked_is_waited_for_once(store_url, monkeypatch):
    with guard_of(store_url) as guard, contextlib.closing(sqlite3.connect("turnseal.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for waiting_seconds in (0.05, 10**5):  # the second would outlast the test
            monkeypatch.setattr(waiting, "SECONDS", waiting_seconds)
            with pytest.raises(Unavailable, match="keeps it locked"):
                guard.chat(ANA, "hi", Model())
        other.rollback()
        assert len(converse(guard, ANA, Model(), "hi")) == 2
