"""A streamed reply. Text goes out as it comes; tool calls wait until the turn is recorded."""

import functools
import threading
from collections import Counter
from contextlib import aclosing

import aiohttp
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnseal import limits
from turnseal.errors import InvalidInput, TurnsealError, UpstreamError
from turnseal.guard.turn import Turn
from turnseal.identity import Caller
from turnseal.messages import Message, fields
from turnseal.parsing import Json, load_json
from turnseal.server import replies
from turnseal.server.admission import ClientGone, Ticket
from turnseal.server.logs import note_fault
from turnseal.server.protocols.base import Protocol
from turnseal.server.upstream import Upstream

_MALFORMED = (InvalidInput, AttributeError, TypeError, LookupError, ValueError)


class Stream(Response):
    media_type = "text/event-stream"

    def __init__(
        self,
        ticket: Ticket,
        upstream: Upstream,
        protocol: Protocol,
        body: Json,
        response: aiohttp.ClientResponse,
        turn: Turn,
        caller: Caller,
        open_streams: Counter[tuple[str, str]],
    ) -> None:
        if response.content_type == "application/json":
            response.close()
            raise UpstreamError("The upstream answered a request for a stream with plain JSON.")
        self._ticket = ticket
        self._upstream, self._response, self._open = upstream, response, open_streams
        self._turn, self._caller = turn, caller
        self._problem, outlet = protocol.problem, turn.outlet
        self._events = protocol.events(
            protocol.blank(turn.id, body),
            outlet.feed if outlet else None,
            scanned=bool(outlet and outlet.scans),
        )
        self._over = False
        self._taking = threading.Lock()  # a thread goes on after its waiter is stopped
        headers = replies.headers(turn.id, turn.conversation, turn.level) | replies.STREAM_HEADERS
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal = self._caller.principal.tenant, self._caller.principal.name
        self._open[principal] += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": await self._play(send)})
        finally:
            self._open[principal] -= 1
            if not self._open[principal]:
                del self._open[principal]
            self._response.close()

    async def _play(self, send: Send) -> bytes:
        """Relay the stream, and return its end."""
        ticket = self._ticket
        ticket.watch_client()
        try:
            async with ticket.stoppable():
                answer = await self._relay(send)
        except TurnsealError as error:
            self._response.close()
            await ticket.record(functools.partial(self._interrupt, error))
            return self._failure(error)
        try:
            size = len(answer.text) + sum(len(call.arguments) for call in answer.calls)
            quick = size <= limits.SMALL_BYTES and self._turn.ends_quickly(answer)
            reply = await ticket.record(functools.partial(self._turn.finish, answer), quick=quick)
        except TurnsealError as error:
            return self._failure(error)
        self._events.ending(reply, replies.extension(reply, self._caller))
        return self._events.flush()

    async def _relay(self, send: Send) -> Message:
        outlet = self._turn.outlet
        scan = functools.partial(self._ticket.run, self._ticket.admission.relaying)
        if outlet:  # it may be waiting for a guard model, and until then not even reasoning goes
            await self._ticket.record(functools.partial(self._take, []))
        async with aclosing(self._upstream.events(self._response)) as batches:
            async for batch in batches:
                if outlet:  # scanners must not stall the other streams
                    await scan(functools.partial(self._take, batch))
                else:
                    self._take(batch)
                if body := self._events.flush():
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                if outlet and outlet.flag:
                    return self._message(calls=False)
        if not self._events.complete:
            raise UpstreamError("The upstream's stream ended before the reply did.")
        return self._message(calls=True)

    def _take(self, batch: list[bytes]) -> None:
        outlet = self._turn.outlet
        try:
            with self._taking:
                if outlet and not outlet.streamed:
                    outlet.feed("")
                for data in batch:
                    if self._over or (outlet and outlet.flag):
                        return
                    if data == b"[DONE]":
                        self._over = True
                        self._events.done()
                    else:
                        self._events.take(load_json(data))
        except _MALFORMED as error:
            raise UpstreamError(f"The upstream's stream can't be read: {error}") from None

    def _message(self, *, calls: bool) -> Message:
        try:
            return fields.within_limits([self._events.message(calls=calls)])[0]
        except _MALFORMED as error:
            raise UpstreamError(f"The upstream's reply can't be used: {error}.") from None

    def _failure(self, error: TurnsealError) -> bytes:
        note_fault(error)
        self._events.failure(self._problem(error))
        return self._events.flush()

    def _interrupt(self, cause: TurnsealError) -> None:
        with self._taking:
            self._over = True
        try:
            shown = self._message(calls=False)
        except UpstreamError:
            shown = Message("assistant")
        self._turn.interrupt(shown, str(cause), by_client=isinstance(cause, ClientGone))
