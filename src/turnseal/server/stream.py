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
from turnseal.guard.outlet import Outlet
from turnseal.guard.turn import Turn
from turnseal.identity import Caller
from turnseal.messages import Message, chat
from turnseal.parsing import Json, load_json
from turnseal.server import replies, wire
from turnseal.server.upstream import Upstream

_IDENTITY = ("id", "object", "created", "model", "system_fingerprint")
_MALFORMED = (InvalidInput, AttributeError, TypeError, KeyError, ValueError)


class _Chunks:
    """Sorts the upstream's chunks into what may go out now and what must wait."""

    def __init__(self, outlet: Outlet | None) -> None:
        self._outlet = outlet
        self.base: Json = {}
        self.reason: str | None = None
        self.done = False
        self.held: list[Json] = []
        self._started = False
        self._assembler = chat.Assembler()

    def take(self, batch: list[bytes], shown: list[bytes]) -> None:
        """Adds to `shown`, so that what came before a failure still goes out."""
        try:
            for data in batch:
                self.done |= data == b"[DONE]"
                if not self.done:
                    shown.append(self._sort(load_json(data)))
        except _MALFORMED as error:
            raise UpstreamError(f"The upstream's stream can't be read: {error}") from None

    def message(self, *, calls: bool) -> Message:
        try:
            return chat.decode_message(self._assembler.message(calls=calls))
        except _MALFORMED as error:
            raise UpstreamError(f"The upstream's reply can't be used: {error}.") from None

    def _sort(self, chunk: Json) -> bytes:
        if error := chunk.get("error"):
            said = error.get("message") if isinstance(error, dict) else error
            raise UpstreamError(f"The upstream failed mid-stream: {str(said)[:500]}")
        if not chunk.get("choices"):
            self.held.append(chunk)  # usage, which clients expect last
            return b""
        (choice,) = chunk["choices"]
        self.base = self.base or {name: chunk[name] for name in _IDENTITY if name in chunk}
        self.reason = choice.get("finish_reason") or self.reason
        delta = self._assembler.add(choice.get("delta") or {})
        if outlet := self._outlet:
            text = outlet.feed(delta.pop("content", None) or delta.pop("refusal", None) or "")
            delta = ({} if outlet.scans else delta) | {"content": text}
            self.done, choice["logprobs"] = outlet.flag is not None, None
        if not self._started:
            self._started, delta["role"] = True, "assistant"
        if not any(delta.values()):
            if chunk.get("usage"):
                self.held = [self.base | {"choices": [], "usage": chunk["usage"]}]
            return b""
        shown = {"index": 0, "delta": delta, "finish_reason": None}
        if choice.get("logprobs"):
            shown["logprobs"] = choice["logprobs"]
        return replies.event(chunk | {"choices": [shown]})


class Stream(Response):
    media_type = "text/event-stream"

    def __init__(
        self,
        guard: Guard,
        upstream: Upstream,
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
        self._chunks = _Chunks(turn.outlet)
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
        chunks, gone = self._chunks, asyncio.ensure_future(_disconnect(receive))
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
            return replies.event(wire.problem(error))
        try:
            reply = await self._run(functools.partial(self._turn.finish, answer))
        except TurnsealError as error:
            return replies.event(wire.problem(error))
        return replies.ending(reply, chunks.base, chunks.reason, chunks.held, self._caller)

    async def _relay(self, send: Send) -> Message:
        chunks = self._chunks
        async for batch in self._upstream.events(self._response):
            shown: list[bytes] = []
            try:
                if self._turn.outlet:  # scanners must not stall the other streams
                    await asyncio.to_thread(chunks.take, batch, shown)
                else:
                    chunks.take(batch, shown)
            finally:
                if body := b"".join(shown):
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            if self._turn.outlet and self._turn.outlet.flag:
                return chunks.message(calls=False)
        # Some servers send no [DONE], and some no reason, but a stream with neither was cut.
        if not (chunks.done or chunks.reason):
            raise UpstreamError("The upstream's stream ended before the reply did.")
        return chunks.message(calls=True)

    def _interrupt(self, cause: str, by_client: bool) -> None:
        try:
            shown = self._chunks.message(calls=False)
        except UpstreamError:
            shown = Message("assistant")
        self._turn.interrupt(shown, cause, by_client=by_client)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
