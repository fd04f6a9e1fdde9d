"""What a worker takes on, and how each request gives it back.

A request counts only once its key or token is known, so strangers can't use up the room. Operators
never count, and have threads left over, so the kill switch is in reach under any load.
"""

import asyncio
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from turnseal import limits
from turnseal.errors import ShuttingDown, TurnsealError
from turnseal.guard.core import Core
from turnseal.identity import Principal
from turnseal.server.shares import Holder, Lane, Pool

T = TypeVar("T")
_TICKET = "turnseal.ticket"
_SPARE_THREADS = 16


class ClientGone(TurnsealError):
    code = "client_gone"
    status = 400

    def __init__(self) -> None:
        super().__init__("The client went away.")


class Admission:
    def __init__(self, core: Core, max_requests: int) -> None:
        self.core = core
        self.settings = settings = core.config.server
        self.requests = Pool(max_requests, "many requests under way")
        self.buffered = Pool(settings.max_buffered_mib * 2**20, "many large requests under way")
        threads, patience = settings.threads, settings.queue_wait
        self.screening = Lane(threads // 2, patience)
        self.small = Lane(threads, patience)
        # Long scans that outnumber the cores finish no sooner, and starve the event loop.
        self.large = Lane(min(threads * 3 // 4, max(os.cpu_count() or 0, 3)), patience)
        # What the model has answered is never refused.
        self.relaying = Lane(threads)
        self.recording = Lane(threads)
        self.tickets: set[Ticket] = set()
        self._deadline: asyncio.TimerHandle | None = None

    def start(self) -> None:
        lanes = self.screening, self.small, self.large, self.relaying, self.recording
        threads = ThreadPoolExecutor(sum(lane.threads for lane in lanes) + _SPARE_THREADS)
        asyncio.get_running_loop().set_default_executor(threads)

    def drain(self) -> None:
        """Let open requests run until the deadline."""
        loop = asyncio.get_running_loop()
        self._deadline = self._deadline or loop.call_later(self.settings.drain, self._stop_all)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def ticketed(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await app(scope, receive, send)
            scope[_TICKET] = ticket = Ticket(self, receive)
            self.tickets.add(ticket)
            try:
                await app(scope, receive, send)
            finally:
                self.tickets.remove(ticket)
                ticket.close()

        return ticketed

    def _stop_all(self) -> None:
        waited = f"waited {self.settings.drain:g} s (`server.drain`)"
        for ticket in self.tickets:
            ticket.stop(ShuttingDown(f"The server is shutting down, and has {waited}. Try again."))


class Ticket:
    """One request's hold on the worker."""

    def __init__(self, admission: Admission, receive: Receive) -> None:
        self.admission, self._receive = admission, receive
        self._holders: list[Holder] = [()]
        self._counted = False
        self._buffered = 0
        self._stopped: TurnsealError | None = None
        self._timer: asyncio.Timeout | None = None
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @staticmethod
    def of(request: Request) -> "Ticket":
        ticket: Ticket = request.scope[_TICKET]
        return ticket

    @staticmethod
    def is_counted(scope: Mapping[str, Any]) -> bool:
        return _TICKET in scope and scope[_TICKET]._counted

    @property
    def large(self) -> bool:
        return self._buffered > 0

    def admit(self, tenant: str, principal: Principal | None = None) -> None:
        """Count the request against its tenant, and against its user once they are known."""
        requests, buffered = self.admission.requests, self.admission.buffered
        known = [(), (tenant,)]
        if principal and principal.named:  # otherwise it stands for many people
            known.append((tenant, principal.id))
        if not (new := known[len(self._holders) :]):
            return
        self._holders += new
        requests.add(new if self._counted else self._holders, 1)
        self._counted = True
        if self._buffered:
            buffered.add(new, self._buffered)
            buffered.check(new, self._buffered)
        requests.check(self._holders, 1)

    def buffer(self, size: int) -> None:
        """Its body has grown to `size` bytes."""
        if size > max(limits.SMALL_BYTES, self._buffered):
            self.admission.buffered.add(self._holders, size - self._buffered)
            self._buffered = size
            self.admission.buffered.check(self._holders, size)

    async def screen(self, step: Callable[[], T], *, quick: bool = False) -> T:
        """Run a check of who is calling."""
        return await self.run(self.admission.screening, step, quick=quick)

    async def begin(self, step: Callable[[], T], *, quick: bool = False) -> T:
        """Run new work, unless too much is waiting."""
        lane = self.admission.large if self.large else self.admission.small
        return await self.run(lane, functools.partial(self._unless_stopped, step), quick=quick)

    async def record(self, step: Callable[[], T], *, quick: bool = False) -> T:
        """Run a step that follows the model's answer."""
        return await self.run(self.admission.recording, step, quick=quick)

    async def run(self, lane: Lane, step: Callable[[], T], *, quick: bool = False) -> T:
        """A `quick` step calls no detector, and may run on the event loop: see `Core.run`."""

        def queued(step: Callable[[], T]) -> Awaitable[T]:
            return lane.run(self._holders, lambda: asyncio.to_thread(step))

        small = quick and not self.large
        return await self.admission.core.run(step, small=small, scans=False, in_thread=queued)

    @asynccontextmanager
    async def stoppable(self) -> AsyncIterator[None]:
        """A wait that `stop` ends, by raising its error."""
        if self._stopped:
            raise self._stopped
        try:
            async with asyncio.timeout(None) as self._timer:
                yield
        except TimeoutError as error:
            raise self._stopped or error from None
        finally:
            self._timer = None

    def stop(self, error: TurnsealError) -> None:
        if not self._stopped:
            self._stopped = error
            if self._timer:
                self._timer.reschedule(0)

    def watch_client(self, after: float = 0) -> None:
        """Stop if the client leaves. Call it once the body is read."""
        if self._watcher:
            self._watcher.cancel()
        loop = asyncio.get_running_loop()
        if after:
            self._watcher = loop.call_later(after, self.watch_client)
        else:
            self._watcher = loop.create_task(self._until_gone())

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        if self._counted:
            self.admission.requests.add(self._holders, -1)
        if self._buffered:
            self.admission.buffered.add(self._holders, -self._buffered)
        self._watcher = self._stopped = None

    def _unless_stopped(self, step: Callable[[], T]) -> T:
        if self._stopped:
            raise self._stopped
        return step()

    async def _until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.stop(ClientGone())
