"""A client's connection. uvicorn alone would wait for ever, on headers of any size."""

import asyncio
import logging
import sys
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from turnseal import limits
from turnseal.guard.core import Core
from turnseal.server.admission import Admission, Ticket

_LOOKS = 4  # at each connection, in `server.client_timeout`
_OTHER_FILES = 192  # listeners, the store, models, second servers and operators
_log = logging.getLogger("turnseal")


def capacity(wanted: int) -> tuple[int, int]:
    """The requests and connections that fit. A request has a socket on each side, and leaves room
    for one idle connection."""
    files = 3 * wanted + _OTHER_FILES
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = files if hard == resource.RLIM_INFINITY else min(files, hard)
        if soft != resource.RLIM_INFINITY and soft < files:
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    if (fitting := max((files - _OTHER_FILES) // 3, 1)) < wanted:
        _log.warning("Taking only %d requests at once: the open-file limit is %d.", fitting, files)
    return fitting, 2 * fitting + _OTHER_FILES // 6


class Door:
    """What one worker's connections share."""

    def __init__(self, core: Core) -> None:
        max_requests, self._most = capacity(core.config.server.max_requests)
        self.admission = Admission(core, max_requests)
        self.connections: dict[Connection, None] = {}  # oldest first

    def enter(self, connection: "Connection") -> None:
        """When full, an idle connection makes way, so that hoarding them shuts nobody out."""
        self.connections[connection] = None
        if len(self.connections) > self._most:
            leaving = next(other for other in self.connections if other.dispensable)
            del self.connections[leaving]
            leaving.transport.abort()


class Connection(HttpToolsProtocol):
    _head = 0  # bytes received since the last request's headers or body

    @property
    def idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    @property
    def dispensable(self) -> bool:
        """Idle, or a stranger who is still sending, as anyone may to the console's sign-in."""
        return self.idle or (self.cycle.more_body and not Ticket.is_counted(self.cycle.scope))

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._door: Door = self.app_state["door"]
        self._look_again(None, 0)
        self._door.enter(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._look.cancel()
        self._door.connections.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head += len(data)
        super().data_received(data)
        if len(self.pipeline) > limits.PIPELINED:
            self.transport.abort()
        elif self._head > limits.HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("")

    def on_headers_complete(self) -> None:
        self._head = len(self.url) + sum([len(name) + len(value) for name, value in self.headers])
        if self._head > limits.HEADER_BYTES:
            raise ValueError  # the parser stops, and uvicorn answers 400
        self._head = 0
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        if self._head > limits.HEADER_BYTES:
            msg = f"The request's headers are larger than {limits.HEADER_BYTES:,} bytes."
        super().send_400_response(msg)

    def on_body(self, body: bytes) -> None:
        self._head = 0
        super().on_body(body)

    def shutdown(self) -> None:
        self._door.admission.drain()
        super().shutdown()

    def _look_again(self, before: object, times: int) -> None:
        seconds = self._door.admission.settings.client_timeout / _LOOKS
        self._look: asyncio.TimerHandle = self.loop.call_later(seconds, self._check, before, times)

    def _check(self, before: object, times: int) -> None:
        """Drop a client that owes the same thing each time: to read, or to finish its request."""
        unread = self.transport.get_write_buffer_size()
        unfinished = self.idle and self.timeout_keep_alive_task is None
        owed = (self.cycle, unread) if unread or unfinished else None
        times = times + 1 if owed and owed == before else 0
        if times == _LOOKS:
            self.transport.abort()
        else:
            self._look_again(owed, times)
