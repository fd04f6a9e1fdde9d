import contextlib
import shutil
import sqlite3
import sys

import pytest

from tests.faults import crashing
from tests.faults.cluster import Deployment, obedient_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def deployment(tmp_path, store_url):
    with obedient_model() as upstream:
        yield Deployment(tmp_path, store_url, upstream)


@pytest.mark.every_store
def test_a_kill_loses_nothing_acknowledged_and_releases_nothing_twice(deployment):
    told = crashing.crash(deployment, 2)
    assert told.turns and told.payments and told.redeemed
    assert not +crashing.faults(deployment, told)


def test_the_check_notices_a_store_that_forgets(deployment, tmp_path):
    shutil.copy("turnseal.db", "before.db")

    def forget():
        shutil.copy("before.db", "turnseal.db")
        for suffix in ("wal", "shm"):
            (tmp_path / f"turnseal.db-{suffix}").unlink()

    found = +crashing.faults(deployment, crashing.crash(deployment, 1, after_kill=forget))
    assert set(found) >= {"lost turns", "lost approvals", "lost events", "lost charges"}


def test_the_check_notices_a_second_release(deployment):
    def unspend():
        with contextlib.closing(sqlite3.connect("turnseal.db")) as store, store:
            store.execute("UPDATE cases SET state = 'approved' WHERE state = 'executed'")

    told = crashing.crash(deployment, 2, after_kill=unspend)
    assert crashing.faults(deployment, told)["released twice"]
