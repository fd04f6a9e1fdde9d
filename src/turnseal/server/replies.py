"""A turn's reply, as a Chat Completions response or as the end of a stream."""

import time

import msgspec
from starlette.responses import Response

from turnseal.guard import Reply
from turnseal.identity import Caller
from turnseal.parsing import Json
from turnseal.server import wire

DONE = b"data: [DONE]\n\n"
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def headers(turn: str, conversation: str, level: str) -> dict[str, str]:
    return {
        "X-Turnseal-Level": level,
        "X-Turnseal-Turn": turn,
        "X-Turnseal-Conversation": conversation,
    }


def whole(reply: Reply, completion: Json, caller: Caller, *, rewritten: bool = False) -> Response:
    (choice,) = completion["choices"]
    if rewritten:  # nothing of the original may remain, not even its tokens
        choice |= {"message": reply.message, "logprobs": None}
    elif reply.decisions or reply.rest:
        choice["message"].pop("tool_calls", None)
        choice["message"] |= reply.message
    choice["finish_reason"] = _finish_reason(reply, choice.get("finish_reason"))
    completion["turnseal"] = _extension(reply, caller)
    return wire.json(completion, headers=headers(reply.id, reply.conversation, reply.level))


def own(reply: Reply, request: Json, caller: Caller) -> Response:
    """An answer that Turnseal gave without the model."""
    base = {"id": reply.id, "created": int(time.time()), "model": request.get("model")}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    if not request.get("stream"):
        choices = [{"index": 0, "message": reply.message}]
        completion = base | {"object": "chat.completion", "choices": choices, "usage": usage}
        return whole(reply, completion, caller)
    base["object"] = "chat.completion.chunk"
    options = request.get("stream_options")
    wanted = isinstance(options, dict) and options.get("include_usage")
    last = [base | {"choices": [], "usage": usage}] if wanted else []
    content = _delta(base, {"role": "assistant"}) + ending(reply, base, None, last, caller)
    fields = headers(reply.id, reply.conversation, reply.level) | STREAM_HEADERS
    return Response(content, headers=fields, media_type="text/event-stream")


def ending(reply: Reply, base: Json, reason: str | None, last: list[Json], caller: Caller) -> bytes:
    """What a stream held back until the turn was recorded."""
    events = [_delta(base, {"content": reply.rest})] if reply.rest else []
    for index, call in enumerate(reply.message.get("tool_calls", ())):
        events.append(_delta(base, {"tool_calls": [{"index": index, **call}]}))
    choice = {"index": 0, "delta": {}, "finish_reason": _finish_reason(reply, reason)}
    events.append(event(base | {"choices": [choice], "turnseal": _extension(reply, caller)}))
    return b"".join([*events, *map(event, last), DONE])


def event(data: Json) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


def _delta(base: Json, delta: Json) -> bytes:
    return event(base | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})


def _finish_reason(reply: Reply, reason: str | None) -> str:
    if reply.filtered:
        return "content_filter"
    if reply.calls:
        return reason or "tool_calls"
    return "stop" if reason in (None, "tool_calls") else str(reason)


def _extension(reply: Reply, caller: Caller) -> Json:
    hidden = caller.kind == "end_user"  # the reason quotes the policy
    calls = [msgspec.structs.replace(d, reason="") if hidden else d for d in reply.decisions]
    fields = {"turn": reply.id, "conversation": reply.conversation, "level": reply.level}
    return (
        fields
        | {"calls": calls, "cases": reply.cases}
        | ({"seal": reply.seal} if reply.seal else {})
    )
