"""Quick steps from async code. They run on the event loop, and those that meet share a commit."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from turnseal.store import Store

T = TypeVar("T")
_MOST = 32  # in one pass of the loop, so that streams go on


class _Waiting(NamedTuple):
    step: Callable[[], Any]
    context: contextvars.Context
    future: "asyncio.Future[Any]"


class Batch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[asyncio.AbstractEventLoop, list[_Waiting]] = {}

    def run(self, step: Callable[[], T]) -> "asyncio.Future[T]":
        """Its result comes only after the commit. `Busy` means that it did nothing."""
        loop = asyncio.get_running_loop()
        if (waiting := self._waiting.get(loop)) is None:
            waiting = self._waiting[loop] = []
            loop.call_soon(self._work, loop)
        waiting.append(_Waiting(step, contextvars.copy_context(), future := loop.create_future()))
        return future

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting = self._waiting.pop(loop)
        if rest := waiting[_MOST:]:
            self._waiting[loop] = rest
            loop.call_soon(self._work, loop)
        due = [each for each in waiting[:_MOST] if not each.future.cancelled()]
        try:
            with self._store.together():
                outcomes = list(map(_outcome, due))
        except Exception as error:
            outcomes = [(each.future.set_exception, error) for each in due]
        for settle, value in outcomes:
            settle(value)


def _outcome(each: _Waiting) -> tuple[Callable[[Any], None], Any]:
    try:
        return each.future.set_result, each.context.run(each.step)
    except Exception as error:
        return each.future.set_exception, error
