"""What has to happen with no request to cause it: timeouts, alerts and retention."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable

from turnseal.alerts import destinations, outbox
from turnseal.alerts.courier import LEASE, Courier
from turnseal.errors import TurnsealError
from turnseal.gate import approvals, controls
from turnseal.guard import retention
from turnseal.guard.core import Core

Job = Callable[[], object]
_TICK = 1.0
_RETRY = 5  # seconds until a job that failed is run again
_FLUSH = 5
_TRIM = 60
_SWEEP = 3600
_GRACE = 2.0  # for a last attempt at what is due, or a short script's alerts would have to wait
_log = logging.getLogger("turnseal")


class Upkeep:
    """Every worker may run one: each job is claimed in the store.

    The sweep and each destination have a thread of their own, since they can be slow.
    """

    def __init__(self, core: Core) -> None:
        self._core, self._store, config = core, core.store, core.config
        self.couriers = [
            Courier(core.store, destination, config.alerts.give_up_after)
            for destination in destinations.configured(
                config.alerts, config.server.public_url, config.approvals.callback
            )
        ]
        self._stopped = threading.Event()
        self._deadline = float("inf")
        quick: dict[Job, float] = {self.settle_approvals: _TICK, core.tallies.flush: _FLUSH}
        quick |= {courier.renew: LEASE / 6 for courier in self.couriers}
        slow = {self.trim_outbox: _TRIM, self.expire: _SWEEP}
        self._threads = [_thread(self._loop, quick), _thread(self._loop, slow)]
        self._senders = [_thread(self._send, c, core.herald.news[c.name]) for c in self.couriers]

    def start(self, owner: object) -> None:
        weakref.finalize(owner, self._stopped.set)
        atexit.register(self.stop)  # or a short script's counts would be lost
        for thread in (*self._threads, *self._senders):
            thread.start()

    def stop(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _GRACE)
        self._stopped.set()
        for courier in self.couriers:
            self._core.herald.news[courier.name].set()
        for thread in self._threads:
            thread.join()
        for thread in self._senders:  # one that is stuck is left behind, as after a crash
            thread.join(max(self._deadline - time.monotonic(), 0))

    def settle_approvals(self) -> None:
        controls.forget_over(self._store)
        with self._store.transaction(write=False) as tx:
            more = approvals.any_due(tx)
        while more and not self._stopped.is_set():
            with self._store.transaction() as tx:
                more = approvals.MACHINE.lapse_due(tx) or approvals.CASES.lapse_due(tx)

    def trim_outbox(self) -> None:
        with self._store.transaction(write=False) as tx:
            names = outbox.names(tx)
        for name in names:
            with self._store.transaction() as tx:
                outbox.trim(tx, name)

    def expire(self) -> None:
        for _ in retention.sweep(self._core):
            if self._stopped.is_set():
                return

    def _loop(self, jobs: dict[Job, float]) -> None:
        due = dict.fromkeys(jobs, 0.0)
        while not self._stopped.wait(_TICK):
            for job, period in jobs.items():
                if time.monotonic() >= due[job]:
                    due[job] = time.monotonic() + (period if _tried(job) else _RETRY)
        if self._core.tallies.flush in jobs:
            _tried(self._core.tallies.flush)
            atexit.unregister(self.stop)

    def _send(self, courier: Courier, news: threading.Event) -> None:
        def drain() -> None:
            while time.monotonic() < self._deadline and courier.deliver():
                pass

        last = False
        while not last:
            news.wait(_TICK)
            news.clear()
            last = self._stopped.is_set()
            if not _tried(drain):
                self._stopped.wait(_RETRY)


def _thread(target: Callable[..., None], *args: object) -> threading.Thread:
    return threading.Thread(target=target, args=args, name="turnseal-upkeep", daemon=True)


def _tried(job: Job) -> bool:
    try:
        job()
    except TurnsealError as error:
        _log.warning("Upkeep will try again: %s", str(error))
    except Exception:  # a thread that died would fail silently from then on
        _log.exception("Upkeep will try again.")
    else:
        return True
    return False
