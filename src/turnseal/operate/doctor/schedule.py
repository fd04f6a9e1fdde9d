"""The self-tests in a server. Every worker looks, and the one that claims a run makes it."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnseal.guard import Guard
from turnseal.guard.core import Core
from turnseal.operate.doctor.rounds import examine
from turnseal.store.tenants import PROBE_TENANT

_LOOK = 45.0  # seconds before the first look, and between looks
_PATIENCE = 1.0  # seconds that shutdown waits for a probe that is under way
_log = logging.getLogger("turnseal")


@asynccontextmanager
async def scheduled(guard: Guard) -> AsyncIterator[None]:
    if not guard.core.config.doctor.scheduled:
        yield
        return
    stop, started = threading.Event(), guard.core.store.clock()
    # A daemon, so that a scanner that hangs can't keep the process alive.
    thread = threading.Thread(
        target=_loop, args=(guard.core, started, stop), name="turnseal-doctor", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        await asyncio.to_thread(thread.join, _PATIENCE)


def _loop(core: Core, started: float, stop: threading.Event) -> None:
    while not stop.wait(_LOOK):
        try:
            if claim(core, started):
                examine(core, stop.is_set)
        except Exception:  # nothing may end the schedule
            _log.exception("The self-tests could not be started, and will be tried again.")


def claim(core: Core, started: float) -> bool:
    """A run is due after `every`, after a start, which may bring a new config, and if the last
    one lies far ahead, as it does once a wrong clock is put right."""
    every = core.config.doctor.every
    with core.store.transaction() as tx:
        return bool(
            tx.run(
                "INSERT INTO self_test_runs (tenant, principal, claimed_at) VALUES (?, '', ?)"
                " ON CONFLICT (tenant) DO UPDATE SET claimed_at = excluded.claimed_at"
                " WHERE self_test_runs.claimed_at NOT BETWEEN ? AND ?",
                *(PROBE_TENANT, tx.now),
                *(max(tx.now - every, started if started <= tx.now else 0), tx.now + every),
            )
        )
