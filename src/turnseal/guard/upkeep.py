"""What has to happen with no request to cause it: timeouts, callbacks and retention."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable

from turnseal.errors import TurnsealError
from turnseal.gate import Approval, approvals
from turnseal.guard import retention
from turnseal.guard.core import Core

_TICK = 1.0
_RETRY = 30  # seconds until a failed callback is sent again
_FLUSH = 5
_SWEEP = 3600
_log = logging.getLogger("turnseal")


class Upkeep:
    """Every worker may run one: each job is claimed in the store."""

    def __init__(self, core: Core) -> None:
        self._core, self._store, self._config = core, core.store, core.config
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="turnseal-upkeep", daemon=True)

    def start(self, owner: object) -> None:
        weakref.finalize(owner, self._stopped.set)
        atexit.register(self.stop)  # or a short script's counts would be lost
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def settle_approvals(self) -> None:
        with self._store.transaction(write=False) as tx:
            more = approvals.any_due(tx)
        while more and not self._stopped.is_set():
            with self._store.transaction() as tx:
                lapsed = approvals.MACHINE.lapse_due(tx) or approvals.CASES.lapse_due(tx)
                report = None if lapsed else approvals.next_report(tx, _RETRY)
            if report and self._call_back(report):
                with self._store.transaction() as tx:
                    approvals.reported(tx, report)
            more = lapsed or report is not None

    def expire(self) -> None:
        for _ in retention.sweep(self._core):
            if self._stopped.is_set():
                return

    def _loop(self) -> None:
        jobs = {self.settle_approvals: _TICK, self._core.tallies.flush: _FLUSH, self.expire: _SWEEP}
        due = dict.fromkeys(jobs, 0.0)
        while not self._stopped.wait(_TICK):
            for job, period in jobs.items():
                if time.monotonic() >= due[job]:
                    due[job] = time.monotonic() + (period if _tried(job) else _RETRY)
        _tried(self._core.tallies.flush)
        atexit.unregister(self.stop)

    def _call_back(self, approval: Approval) -> bool:
        url = self._config.approvals.callback
        if url is None:
            return True
        import httpx  # slow to import, and only callbacks need it here

        # It carries no authority, so it needs no signature: the application still has to redeem.
        fields = ("id", "status", "tool", "user", "tenant", "conversation")
        try:
            body = {name: getattr(approval, name) for name in fields}
            httpx.post(url, json=body, timeout=5).raise_for_status()
        except httpx.HTTPError as error:
            _log.warning("The callback for %s failed: %s", approval.id, type(error).__name__)
            return False
        return True


def _tried(job: Callable[[], None]) -> bool:
    try:
        job()
    except TurnsealError as error:
        _log.warning("Upkeep will try again: %s", error)
        return False
    return True
