"""Room and threads, shared so that no tenant or user can take them all."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from turnseal.errors import Overloaded, RateLimited

T = TypeVar("T")
Holder = tuple[str, ...]  # the worker (), a tenant (tenant,) or a user (tenant, user)

# A holder may have this many times what is still free: alone, a tenant gets 4/5 and a user half.
_TIMES_FREE = {1: 4, 2: 1}
_MEMORY = 20  # steps, over which a queue averages their time


def refusal(holder: Holder, what: str, retry_after: int = 1) -> RateLimited:
    who = ("The server", "This tenant", "This user")[len(holder)]
    kind = RateLimited if len(holder) == 2 else Overloaded
    return kind(f"{who} has too {what}. Nothing was done: try again shortly.", retry_after)


class Pool:
    """So many requests, or bytes."""

    def __init__(self, size: int, what: str) -> None:
        self._free, self._what = size, what
        self._held = Counter[Holder]()

    def add(self, holders: Sequence[Holder], amount: int) -> None:
        """Take `amount`, or give it back if it is negative."""
        for holder in holders:
            if not holder:
                self._free -= amount
            elif held := self._held[holder] + amount:
                self._held[holder] = held
            else:
                del self._held[holder]

    def check(self, holders: Sequence[Holder], own: int) -> None:
        """Refuse the request that has `own`, if its holders had their share without it."""
        for holder in reversed(holders):
            if holder:
                others = self._held[holder] - own
                full = others and others >= _TIMES_FREE[len(holder)] * (self._free + own)
            else:
                full = self._free < 0
            if full:
                raise refusal(holder, self._what)


class _Queue:
    def __init__(self, places: int) -> None:
        self.places, self._size = asyncio.Semaphore(places), places
        self.members = 0
        self.waiting = OrderedDict[object, float]()  # since when
        self._seconds = 0.0  # for which a place is held

    def expected_wait(self) -> float:
        oldest = time.monotonic() - next(iter(self.waiting.values())) if self.waiting else 0
        return max(oldest, len(self.waiting) * self._seconds / self._size)

    def leave(self, since: float) -> None:
        self._seconds += (time.monotonic() - since - self._seconds) / _MEMORY
        self.places.release()


class Lane:
    """Steps that run a few at a time. A step queues behind its user's, then its tenant's, then
    everyone's, so a flood mostly waits for itself.

    With `patience`, no step waits longer, and one that would wait half as long is refused at once.
    """

    def __init__(self, threads: int, patience: float | None = None) -> None:
        self.threads, self._patience = threads, patience
        self._places = (threads, threads * 3 // 4 or 1, threads * 3 // 8 or 1)
        self._queues: dict[Holder, _Queue] = {}

    async def run(self, holders: Sequence[Holder], step: Callable[[], Awaitable[T]]) -> T:
        joined: list[tuple[Holder, _Queue]] = []
        entered: list[tuple[_Queue, float]] = []
        started = time.monotonic()
        try:
            for holder in reversed(holders):
                joined.append((holder, queue := self._join(holder)))
                if queue.places.locked():
                    await self._wait(holder, queue, started)
                else:
                    await queue.places.acquire()
                entered.append((queue, time.monotonic()))
            return await step()
        finally:
            for queue, since in entered:
                queue.leave(since)
            for holder, queue in joined:
                queue.members -= 1
                if holder and not queue.members:
                    del self._queues[holder]

    def _join(self, holder: Holder) -> _Queue:
        if (queue := self._queues.get(holder)) is None:
            queue = self._queues[holder] = _Queue(self._places[len(holder)])
        queue.members += 1
        return queue

    async def _wait(self, holder: Holder, queue: _Queue, started: float) -> None:
        me, patience = object(), self._patience
        try:
            if patience and queue.expected_wait() > patience / 2:
                raise TimeoutError
            queue.waiting[me] = now = time.monotonic()
            async with asyncio.timeout(patience and started + patience - now):
                await queue.places.acquire()
        except TimeoutError:
            raise refusal(holder, "much work waiting", 1 + int((patience or 0) / 8)) from None
        finally:
            queue.waiting.pop(me, None)
