"""A streamed reply. Text goes out as it comes; tool calls wait until the turn is recorded."""

import asyncio
import functools
from collections import Counter
from contextlib import suppress

import aiohttp
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnseal.errors import InvalidInput, TurnsealError, UpstreamError
from turnseal.guard import Guard
from turnseal.guard.turn import Turn
from turnseal.identity import Caller
from turnseal.messages import Message
from turnseal.parsing import Json, load_json
from turnseal.server import replies
from turnseal.server.protocols.base import Protocol
from turnseal.server.upstream import Upstream

_MALFORMED = (InvalidInput, AttributeError, TypeError, LookupError, ValueError)


class Stream(Response):
    media_type = "text/event-stream"

    def __init__(
        self,
        guard: Guard,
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
        self._run = functools.partial(guard.core.run, small=True)
        self._upstream, self._response, self._open = upstream, response, open_streams
        self._turn, self._caller = turn, caller
        self._problem, outlet = protocol.problem, turn.outlet
        self._events = protocol.events(
            protocol.blank(turn.id, body),
            outlet.feed if outlet else None,
            scanned=bool(outlet and outlet.scans),
        )
        self._over = False
        fields = replies.headers(turn.id, turn.conversation, turn.level) | replies.STREAM_HEADERS
        self.init_headers(fields)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal = self._caller.principal.tenant, self._caller.principal.name
        self._open[principal] += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": await self._play(receive, send)})
        finally:
            self._open[principal] -= 1
            if not self._open[principal]:
                del self._open[principal]
            self._response.close()

    async def _play(self, receive: Receive, send: Send) -> bytes:
        """Relay the stream, and return its end."""
        gone = asyncio.ensure_future(_disconnect(receive))
        relay = asyncio.ensure_future(self._relay(send))
        try:
            await asyncio.wait([relay, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            left = gone.done()
            relay.cancel()
            gone.cancel()
        try:
            if left:
                with suppress(asyncio.CancelledError):
                    await relay
                raise UpstreamError("The client went away.")
            answer = relay.result()
        except TurnsealError as error:
            await self._run(functools.partial(self._interrupt, str(error), left))
            return self._failure(error)
        try:
            reply = await self._run(functools.partial(self._turn.finish, answer))
        except TurnsealError as error:
            return self._failure(error)
        self._events.ending(reply, replies.extension(reply, self._caller))
        return self._events.flush()

    async def _relay(self, send: Send) -> Message:
        outlet = self._turn.outlet
        if outlet:  # it may be waiting for a guard model, and until then not even reasoning goes
            await asyncio.to_thread(outlet.feed, "")
        async for batch in self._upstream.events(self._response):
            try:
                if outlet:  # scanners must not stall the other streams
                    await asyncio.to_thread(self._take, batch)
                else:
                    self._take(batch)
            finally:  # what came before a failure still goes out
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
            return self._events.message(calls=calls)
        except _MALFORMED as error:
            raise UpstreamError(f"The upstream's reply can't be used: {error}.") from None

    def _failure(self, error: TurnsealError) -> bytes:
        self._events.failure(self._problem(error))
        return self._events.flush()

    def _interrupt(self, cause: str, by_client: bool) -> None:
        try:
            shown = self._message(calls=False)
        except UpstreamError:
            shown = Message("assistant")
        self._turn.interrupt(shown, cause, by_client=by_client)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
