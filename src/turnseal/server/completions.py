"""POST /v1/chat/completions: decode, take one guarded turn, encode."""

import asyncio
import functools
from collections import Counter
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from turnseal.errors import Denied, ForgedHistory, InvalidInput, TurnsealError, UpstreamError
from turnseal.gate import scope
from turnseal.guard import Guard, intake
from turnseal.guard.turn import Turn
from turnseal.identity import Caller
from turnseal.messages import Message, chat
from turnseal.parsing import Json, load_json
from turnseal.server import replies, wire
from turnseal.server.stream import Stream
from turnseal.server.upstream import Upstream

_SMALL = 64 * 1024  # bytes of request that are handled without leaving the event loop
_SETTLING = (0.02, 0.1, 0.4, 1.0)
# Other options can put text in the prompt, as `chat_template` and `prediction` do.
_END_USER_OPTIONS = frozenset(
    {"model", "messages", "stream", "stream_options", "temperature", "top_p", "stop", "seed", "n"}
    | {"max_tokens", "max_completion_tokens", "presence_penalty", "frequency_penalty"}
    | {"user", "safety_identifier", "reasoning_effort"}
)


class _Extension(msgspec.Struct, forbid_unknown_fields=True):
    conversation: str | None = None
    seal: str | None = None
    replace: bool = False
    scope: Any = None
    purpose: str | None = None


class Completions:
    def __init__(self, guard: Guard, upstream: Upstream) -> None:
        self._guard, self._upstream = guard, upstream
        self._streaming = Counter[tuple[str, str]]()  # open streams, by principal

    async def create(self, request: Request) -> Response:
        guard = self._guard
        identity = await wire.identify(guard, request)
        data = await wire.read(request)
        small = len(data) < _SMALL
        body = wire.parse(data) if small else await asyncio.to_thread(wire.parse, data)
        named = body.get("safety_identifier") or body.get("user")
        caller = await wire.caller(guard, request, identity, named)
        turn = await self._begin(_decode(request, caller, body), small)
        if turn.reply:
            return replies.own(turn.reply, body, caller)
        try:
            outgoing = msgspec.json.encode(body | {"messages": turn.prompt})
            response = await self._upstream.send("/chat/completions", outgoing)
            if body.get("stream"):
                return Stream(guard, self._upstream, response, turn, caller, self._streaming)
            completion, answer = _answer(await self._upstream.read(response))
            # An SDK that timed out asks again, and must not pay for a call that it never got.
            if answer.calls and await request.is_disconnected():
                raise UpstreamError("The client went away.")
        except TurnsealError as error:
            await guard.core.run(functools.partial(turn.abort, str(error)), small=small)
            raise
        reply = await guard.core.run(functools.partial(turn.finish, answer), small=small)
        return replies.whole(reply, completion, caller, rewritten=turn.outlet is not None)

    async def _begin(self, request: intake.Request, small: bool) -> Turn:
        core, principal = self._guard.core, request.caller.principal
        begin = functools.partial(Turn, core, request)
        # A client that stops a reply can be back before its part of that reply is recorded.
        for pause in _SETTLING:
            streams = self._streaming[principal.tenant, principal.name]
            try:
                return await core.run(begin, small=small)
            except ForgedHistory:
                if not streams:
                    raise
            await asyncio.sleep(pause)
        return await core.run(begin, small=small)


def _decode(request: Request, caller: Caller, body: Json) -> intake.Request:
    extension = wire.convert(body.pop("turnseal", None) or {}, _Extension, "`turnseal`")
    chat.check_options(body)
    for name in body.keys() - _END_USER_OPTIONS if caller.kind == "end_user" else ():
        raise Denied(f"An end-user token can't set `{name[:60]}`.", rule="caller")
    return intake.Request(
        caller,
        chat.decode_messages(body.get("messages")),
        extension.conversation,
        extension.seal,
        chat.decode_tools(body.get("tools")),
        scope.parse(extension.scope),
        replace=extension.replace,
        retry=request.headers.get("x-stainless-retry-count", "0") != "0",
        idempotency_key=request.headers.get("idempotency-key"),
        purpose=extension.purpose,
        model=body["model"] if isinstance(body.get("model"), str) else None,
    )


def _answer(content: bytes) -> tuple[Json, Message]:
    try:
        completion = load_json(content)
        if not isinstance(completion, dict) or "choices" not in completion:
            raise InvalidInput("it has no `choices`")
        return completion, chat.decode_answer(completion)
    except InvalidInput as error:
        raise UpstreamError(f"The upstream's reply can't be used: {error}") from None
