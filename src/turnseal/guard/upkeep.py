"""What has to happen with no request to cause it: timeouts, callbacks and retention."""

import logging
import threading
import time
import weakref

from turnseal.config import Config
from turnseal.errors import TurnsealError
from turnseal.gate import Approval, approvals
from turnseal.guard import derived, vault
from turnseal.memory import records
from turnseal.store import Store, conversations
from turnseal.trajectory import account

_TICK = 1.0
_RETRY = 30  # seconds until a failed callback is sent again
_SWEEP = 3600
_log = logging.getLogger("turnseal")


class Upkeep:
    """Every worker may run one: each job is claimed in the store."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="turnseal-upkeep", daemon=True)

    def start(self, owner: object) -> None:
        weakref.finalize(owner, self._stopped.set)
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

    def expire_history(self) -> None:
        after: str | None = ""
        while after is not None and not self._stopped.is_set():
            with self._store.transaction() as tx:
                after = conversations.expire(tx, self._config.history.retention, after)

    def expire_memory(self) -> None:
        more = True
        while more and not self._stopped.is_set():
            with self._store.transaction() as tx:
                vault.expire(tx)
                account.expire(tx, self._config.trajectory.account)
                derived.expire(tx, self._config.history.retention)
                more = records.expire(tx)

    def _loop(self) -> None:
        swept = -float("inf")
        while not self._stopped.wait(_TICK):
            try:
                self.settle_approvals()
                if time.monotonic() - swept > _SWEEP:
                    self.expire_history()
                    self.expire_memory()
                    swept = time.monotonic()
            except TurnsealError as error:
                _log.warning("Upkeep will try again: %s", error)
                self._stopped.wait(_RETRY)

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
