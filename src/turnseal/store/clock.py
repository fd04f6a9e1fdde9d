"""The time that transactions go by. A jump of the system clock is believed only once it lasts."""

import functools
import logging
import sys
import threading
import time
from collections.abc import Callable

from turnseal.errors import Unavailable

SKEW = 30  # seconds by which two healthy clocks may differ
DOUBT = 300  # seconds for which a jump must last
_WARY = 86400
_log = logging.getLogger("turnseal")

# A clock that nobody can set, and that counts the time spent asleep.
if sys.platform == "linux":
    _elapsed = functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    _elapsed = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    _elapsed = time.monotonic


def is_over(since: float, until: float | None, now: float) -> bool:
    """What began in the future is over too: the clock went back, so its age is unknown."""
    return until is not None and not since - SKEW <= now < until


class Clock:
    """Follows `wall`. While a jump is in doubt, it carries on from before the jump."""

    def __init__(self, wall: Callable[[], float], elapsed: Callable[[], float]) -> None:
        self._wall, self._elapsed, self._lock = wall, elapsed, threading.Lock()
        self._epoch = wall() - elapsed()
        self._jump = 0.0
        self._doubted: float | None = None
        self._believed: float | None = None

    @classmethod
    def of(cls, wall: Callable[[], float]) -> "Clock":
        """A clock that the application supplies is taken at its word."""
        return cls(wall, _elapsed) if wall is time.time else _Given(wall, wall)

    def __call__(self) -> float:
        elapsed, wall = self._elapsed(), self._wall()
        if self._doubted is None and abs(wall - elapsed - self._epoch) <= SKEW:
            self._epoch = wall - elapsed
            return wall
        with self._lock:
            return self._weigh(wall, elapsed)

    def check(self) -> None:
        """Before anything is allowed because of what time it is."""
        if self._doubted is not None:
            raise Unavailable(self._warning())

    @property
    def settled(self) -> bool:
        """Whether old data may be deleted by this clock: it hasn't jumped for a day."""
        self()
        calm = self._believed is None or self._elapsed() - self._believed > _WARY
        return calm and self._doubted is None

    def _weigh(self, wall: float, elapsed: float) -> float:
        self._jump = wall - elapsed - self._epoch
        if abs(self._jump) > SKEW:
            if self._doubted is None:
                self._doubted = elapsed
                _log.warning("%s", self._warning())
            if elapsed - self._doubted < DOUBT:
                return self._epoch + elapsed
            self._believed = elapsed
        self._epoch, self._doubted = wall - elapsed, None
        return wall

    def _warning(self) -> str:
        return (
            f"The system clock jumped by {self._jump:+,.0f} seconds. Approvals, grants and budget "
            f"windows can't be used until it returns, or keeps its new time for {DOUBT} seconds."
        )


class _Given(Clock):
    def __call__(self) -> float:
        return self._wall()
