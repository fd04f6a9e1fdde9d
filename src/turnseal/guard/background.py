"""Work that follows a reply, so that the user needn't wait for it."""

import logging
import threading
from collections.abc import Callable
from concurrent import futures

from turnseal.errors import TurnsealError
from turnseal.identity import Principal

_THREADS, _QUEUE = 16, 256
_log = logging.getLogger("turnseal")


class Background:
    def __init__(self) -> None:
        self._pool = futures.ThreadPoolExecutor(_THREADS, "turnseal-memory")
        self._room = threading.Semaphore(_QUEUE)  # a full queue slows turns, and drops nothing
        self._lock = threading.Lock()
        self._last: dict[tuple[str, str], futures.Future[None]] = {}

    def submit(self, principal: Principal, job: Callable[[], object]) -> None:
        """One principal's jobs run in order, so that a later preference wins."""
        key = principal.tenant, principal.name
        self._room.acquire()
        with self._lock:
            self._last[key] = future = self._pool.submit(_run, self._last.get(key), job)
        future.add_done_callback(lambda _: self._done(key, future))

    def wait(self, principal: Principal, seconds: float | None = None) -> None:
        if future := self._last.get((principal.tenant, principal.name)):
            futures.wait([future], seconds)

    def close(self) -> None:
        self._pool.shutdown()

    def _done(self, key: tuple[str, str], future: futures.Future[None]) -> None:
        self._room.release()
        with self._lock:
            if self._last.get(key) is future:
                del self._last[key]


def _run(before: futures.Future[None] | None, job: Callable[[], object]) -> None:
    if before:
        futures.wait([before])
    try:
        job()
    except Exception as error:  # the application's own model function may raise anything
        cause = error if isinstance(error, TurnsealError) else type(error).__name__
        _log.warning("Nothing was remembered from a turn: %s", cause)
