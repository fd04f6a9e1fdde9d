import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.server.faults import until
from tests.server.test_overload import ask


def test_a_turn_that_waits_for_the_store_holds_up_nobody_else(serve):
    url, guard = serve()
    guard.upkeep.stop()
    with (
        contextlib.closing(sqlite3.connect("turnseal.db", isolation_level=None)) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        other.execute("BEGIN IMMEDIATE")
        turn = pool.submit(ask, url)
        until(guard.core.store._lender._lock.locked)
        assert httpx.get(f"{url}/healthz").is_success
        other.rollback()
        assert turn.result().is_success
