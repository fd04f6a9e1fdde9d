"""Spread independent rows over processes, and give their results in order, in constant memory."""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from turnseal.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")
Job = Callable[[], Callable[[T], R]]
"""Loads what the work needs, once in each process. It must survive pickling."""

_ALONE = 2.0  # seconds of work before it is worth starting processes
_BATCH_SECONDS, _BATCH_ROWS = 0.05, 200
_work: Callable[[Any], Any]  # in a worker


def in_order(job: Job[T, R], items: Iterable[T], workers: int) -> Iterator[tuple[T, R]]:
    work, rest, started = job(), iter(items), time.monotonic()
    for done, item in enumerate(rest, 1):
        yield item, work(item)
        if workers > 1 and (spent := time.monotonic() - started) > _ALONE:
            size = min(int(done * _BATCH_SECONDS / spent) + 1, _BATCH_ROWS)
            yield from _pooled(job, rest, size, workers)


def _pooled(job: Job[T, R], items: Iterator[T], size: int, workers: int) -> Iterator[tuple[T, R]]:
    # A fork would share this process's connections, and copy locks that its threads hold.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (job,))
    batches = iter(lambda: list(itertools.islice(items, size)), [])
    # The pool's own `map` would read every item first.
    sent = ((batch, pool.submit(_run, batch)) for batch in batches)
    try:
        pending = deque(itertools.islice(sent, 4 * workers))
        while pending:
            batch, results = pending.popleft()
            yield from zip(batch, results.result(), strict=True)
            pending.extend(itertools.islice(sent, 1))
    except BrokenExecutor:
        raise Unavailable("A worker died, perhaps for lack of memory. Try --workers 1.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(job: Job[Any, Any]) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent winds the pool up
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _work = job()


def _end_with_parent() -> None:
    """A pool's workers would wait for ever if their parent were killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(batch: list[Any]) -> list[Any]:
    return [_work(item) for item in batch]
