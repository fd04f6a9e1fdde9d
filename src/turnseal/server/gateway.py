"""A request to a model, in any protocol: decode, take one guarded turn, encode."""

import asyncio
import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from starlette.requests import Request
from starlette.responses import Response

from turnseal import limits
from turnseal.errors import Denied, ForgedHistory, InvalidInput, TurnsealError, UpstreamError
from turnseal.gate import scope
from turnseal.guard import Guard, Reply, intake
from turnseal.guard.turn import Turn
from turnseal.identity import Caller
from turnseal.messages import Message, fields
from turnseal.parsing import Json, load_json
from turnseal.server import replies, wire
from turnseal.server.admission import ClientGone, Ticket
from turnseal.server.protocols.base import Protocol
from turnseal.server.stream import Stream
from turnseal.server.upstream import Upstream

_BRIEF = 0.5  # seconds; watching a client costs too much for requests that take less
_SETTLING = (0.02, 0.1, 0.4, 1.0)


class _Extension(msgspec.Struct, forbid_unknown_fields=True):
    conversation: str | None = None
    seal: str | None = None
    replace: bool = False
    scope: Any = None
    purpose: str | None = None


@dataclass(slots=True)
class _Exchange:
    protocol: Protocol
    http: Request
    body: Json
    request: intake.Request
    turn: Turn
    ticket: Ticket


class Gateway:
    def __init__(self, guard: Guard, upstream: Upstream) -> None:
        self._guard, self._upstream = guard, upstream
        self._streaming = Counter[tuple[str, str]]()  # open streams, by principal

    async def create(self, protocol: Protocol, http: Request) -> Response:
        exchange = await self._receive(protocol, http)
        body, turn, caller = exchange.body, exchange.turn, exchange.request.caller
        if turn.reply:
            return _own(exchange, turn.reply)
        ticket = exchange.ticket
        try:
            async with ticket.stoppable():
                sent = await self._send(exchange, protocol.path)
                if body.get("stream"):
                    parts = ticket, self._upstream, protocol, body
                    return Stream(*parts, sent, turn, caller, self._streaming)
                content = await self._upstream.read(sent)
            read = functools.partial(_answer, protocol, content)
            large = len(content) > limits.SMALL_BYTES
            response, answer = await ticket.record(read) if large else read()
            # An SDK that timed out asks again, and must not pay for a call that it never got.
            if answer.calls and await http.is_disconnected():
                raise ClientGone
        except TurnsealError as error:
            await ticket.record(functools.partial(turn.abort, str(error)), quick=True)
            raise
        quick = not large and turn.ends_quickly(answer)
        reply = await ticket.record(functools.partial(turn.finish, answer), quick=quick)
        return _whole(exchange, response, reply)

    async def count_tokens(self, protocol: Protocol, http: Request) -> Response:
        """Count the prompt that the model would get, and leave the turn unfinished."""
        exchange = await self._receive(protocol, http)
        turn = exchange.turn
        headers = replies.headers(turn.id, turn.conversation, turn.level)
        if turn.reply:  # the model would get nothing
            return wire.json({"input_tokens": 0}, headers=headers)
        async with exchange.ticket.stoppable():
            sent = await self._send(exchange, f"{protocol.path}/count_tokens")
            return Response(await self._upstream.read(sent), 200, headers, "application/json")

    async def _receive(self, protocol: Protocol, http: Request) -> _Exchange:
        guard, ticket = self._guard, Ticket.of(http)
        identity = await wire.identify(guard, http)
        data = await wire.read(http)
        ticket.watch_client(after=_BRIEF)
        body = await wire.load(http, data)
        caller = await wire.caller(guard, http, identity, protocol.user(body))
        settings = guard.core.config.server
        utility = caller.utility or body.get("model") in settings.utility_models
        decode = functools.partial(_decode, protocol, http, caller, body, utility=utility)
        request = await ticket.begin(decode) if ticket.large else decode()
        request.chat = wire.header(http, "x-turnseal-chat", settings.headers.chat)
        turn = await self._begin(request, ticket)
        return _Exchange(protocol, http, body, request, turn, ticket)

    async def _begin(self, request: intake.Request, ticket: Ticket) -> Turn:
        principal = request.caller.principal
        # A client that stops a reply can be back before its part of that reply is recorded.
        for pause in _SETTLING:
            streams = self._streaming[principal.tenant, principal.name]
            try:
                return await self._open(request, ticket)
            except ForgedHistory:
                if not streams:
                    raise
            await asyncio.sleep(pause)
        return await self._open(request, ticket)

    async def _open(self, request: intake.Request, ticket: Ticket) -> Turn:
        core, admitted = self._guard.core, None
        if core.screen and core.is_quick and not ticket.large:  # only the scanning needs a thread
            admitted = await ticket.begin(
                functools.partial(intake.admit, core, request), quick=True
            )
        begin = functools.partial(Turn, core, request, admitted)
        return await ticket.begin(begin, quick=not core.screen)

    async def _send(self, exchange: _Exchange, path: str) -> aiohttp.ClientResponse:
        protocol = exchange.protocol
        body = protocol.encode(exchange.body, exchange.request.messages, exchange.turn.messages)
        if exchange.http.scope["query_string"] == b"beta=true":  # Anthropic's beta client
            path += "?beta=true"
        data = msgspec.json.encode(body)
        return await self._upstream.send(protocol, exchange.http.headers, path, data)


def _decode(
    protocol: Protocol, http: Request, caller: Caller, body: Json, *, utility: bool
) -> intake.Request:
    extension = wire.convert(body.pop("turnseal", None) or {}, _Extension, "`turnseal`")
    if not isinstance(body.get("stream"), bool | None):
        raise InvalidInput("`stream` must be true or false.")
    for name in body.keys() - protocol.end_user_options if caller.kind == "end_user" else ():
        raise Denied(f"An end-user token can't set `{name[:60]}`.", rule="caller")
    for name in protocol.tool_options if utility else ():
        body.pop(name, None)
    messages, schemas = protocol.decode(body)
    return intake.Request(
        caller,
        messages,
        extension.conversation,
        extension.seal,
        schemas,
        scope.parse(extension.scope),
        replace=extension.replace,
        retry=http.headers.get("x-stainless-retry-count", "0") != "0",
        idempotency_key=http.headers.get("idempotency-key"),
        utility=utility,
        purpose=extension.purpose,
        model=body["model"] if isinstance(body.get("model"), str) else None,
    )


def _answer(protocol: Protocol, content: bytes) -> tuple[Json, Message]:
    try:
        response = load_json(content)
        if not isinstance(response, dict):
            raise InvalidInput("it is not an object")
        return response, fields.within_limits([protocol.answer(response)])[0]
    except InvalidInput as error:
        raise UpstreamError(f"The upstream's reply can't be used: {error}") from None


def _whole(exchange: _Exchange, response: Json, reply: Reply) -> Response:
    rewritten = exchange.turn.outlet is not None
    response = exchange.protocol.whole(response, reply, exchange.body, rewritten=rewritten)
    response["turnseal"] = replies.extension(reply, exchange.request.caller)
    return wire.json(response, headers=replies.headers(reply.id, reply.conversation, reply.level))


def _own(exchange: _Exchange, reply: Reply) -> Response:
    """An answer that Turnseal gave without the model."""
    blank = exchange.protocol.blank(reply.id, exchange.body)
    if not exchange.body.get("stream"):
        return _whole(exchange, blank, reply)
    events = exchange.protocol.events(blank, None, scanned=False)
    events.ending(reply, replies.extension(reply, exchange.request.caller))
    headers = replies.headers(reply.id, reply.conversation, reply.level) | replies.STREAM_HEADERS
    return Response(events.flush(), headers=headers, media_type="text/event-stream")
