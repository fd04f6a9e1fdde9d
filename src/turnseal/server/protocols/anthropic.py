"""Anthropic Messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import structs

from turnseal.errors import InvalidInput, Overloaded, TurnsealError
from turnseal.guard import Reply
from turnseal.messages import Message, anthropic, fields
from turnseal.parsing import Json
from turnseal.server import wire
from turnseal.server.protocols.base import Events, Protocol, Rewrite, failed, outgoing

_VERSION = "2023-06-01"
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    429: "rate_limit_error",
    504: "timeout_error",
}


@dataclass(slots=True)
class _Block:
    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)  # of each field that grows
    index: int | None = None  # for the client, once it has been told of the block

    def whole(self) -> Json:
        grown = {k: (self.start.get(k) or "") + "".join(v) for k, v in self.pieces.items()}
        return self.start | grown


class _Blocks(Events):
    """From the first tool call on, every block waits: signed thinking must keep its place."""

    def __init__(self, blank: Json, rewrite: Rewrite | None, *, scanned: bool) -> None:
        super().__init__(blank, rewrite, scanned=scanned)
        self._blocks: dict[int, _Block] = {}
        self._sent = 0
        self._open: _Block | None = None  # text stays open, for what is added at the end
        self._started = self._holding = False
        self._last: Json = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 0}}

    def take(self, event: Json) -> None:
        match event["type"]:
            case "error":
                failed(event.get("error"))
            case "message_start":
                self._start(event)
            case "content_block_start":
                self._begin(event["index"], event["content_block"])
            case "content_block_delta":
                self._grow(self._blocks[event["index"]], event["delta"])
            case "content_block_stop":
                block = self._blocks[event["index"]]
                if block is self._open and block.start["type"] != "text":
                    self._close()
            case "message_delta":
                self._last |= event
                self.complete |= bool(event["delta"].get("stop_reason"))
            case "message_stop":
                self.complete = True
            case kind if kind == "ping" or not self._rewrite:
                self._emit(event)

    def message(self, *, calls: bool) -> Message:
        blocks, arguments = [], []
        for block in self._blocks.values():
            whole = block.whole()
            if whole["type"] == "tool_use" and calls:
                arguments.append(whole.pop("partial_json", ""))
            elif whole["type"] == "tool_use" or (whole["type"] == "text" and not whole["text"]):
                continue
            blocks.append(whole)
        answer = anthropic.decode_answer(blocks)
        made = zip(answer.calls, arguments, strict=True)
        return structs.replace(
            answer, calls=tuple(structs.replace(c, arguments=a or c.arguments) for c, a in made)
        )

    def ending(self, reply: Reply, extension: Json) -> None:
        self._start({"type": "message_start", "message": self._blank})
        final = anthropic.encode_answer(reply.recorded)
        if self._open and self._open.start["type"] == "text":
            shown = len(self._open.whole()["text"])
            if more := final[self._sent - 1]["text"][shown:]:
                self._delta({"type": "text_delta", "text": more})
        arguments = {call.id: call.arguments for call in reply.calls}
        for block in final[self._sent :]:
            if block["type"] == "text":
                self._show(_Block(block | {"text": ""}))
                self._delta({"type": "text_delta", "text": block["text"]})
            elif block["type"] == "tool_use":
                self._show(_Block(block | {"input": {}}))
                self._delta({"type": "input_json_delta", "partial_json": arguments[block["id"]]})
            else:
                self._show(_Block(block))
        self._close()
        delta = self._last["delta"] | _stop(reply, self._last["delta"])
        self._emit(self._last | {"delta": delta, "turnseal": extension})
        self._emit({"type": "message_stop"})

    def failure(self, problem: Json) -> None:
        self._emit(problem)

    def _start(self, event: Json) -> None:
        if not self._started:
            self._started = True
            self._emit(event | {"message": event["message"] | {"content": []}})
            for index, block in enumerate(event["message"].get("content") or ()):
                self._begin(-1 - index, block)

    def _begin(self, index: int, start: Json) -> None:
        if index in self._blocks or not self._started:
            raise InvalidInput("a block starts twice, or before the message")
        kind = anthropic.check_block(start)
        self._holding |= kind == "tool_use"
        if kind == "text":  # shown once it has some: an empty block can't be sent back
            bare = {"type": "text"} if self._rewrite else start
            self._blocks[index] = _Block(bare | {"text": ""})
            self._grow(self._blocks[index], {"type": "text_delta", "text": start.get("text") or ""})
            return
        self._blocks[index] = _Block(start)
        if not self._holding:
            self._show(self._blocks[index])

    def _grow(self, block: _Block, delta: Json) -> None:
        if block is not next(reversed(self._blocks.values())) and block.start["type"] != "tool_use":
            raise InvalidInput("a block grows after the next has begun")
        if block.start["type"] != "text":
            for key, piece in delta.items():
                if key == "signature":
                    block.start = block.start | {key: piece}
                elif key != "type" and isinstance(piece, str):
                    block.pieces.setdefault(key, []).append(piece)
        elif delta["type"] == "text_delta":
            text = fields.string(delta, "text")
            if self._rewrite:
                delta = {"type": "text_delta", "text": (text := self._rewrite(text))}
            if not text:
                return
            if block.index is None and not self._holding:
                self._show(block)
            block.pieces.setdefault("text", []).append(text)
        elif self._rewrite:
            return
        elif delta["type"] == "citations_delta":
            block.start["citations"] = [*(block.start.get("citations") or ()), delta["citation"]]
        if block is self._open:
            self._delta(delta)

    def _show(self, block: _Block) -> None:
        self._close()
        block.index, self._open, self._sent = self._sent, block, self._sent + 1
        self._emit(
            {"type": "content_block_start", "index": block.index, "content_block": block.start}
        )

    def _delta(self, delta: Json) -> None:
        self._emit({"type": "content_block_delta", "index": self._sent - 1, "delta": delta})

    def _close(self) -> None:
        if self._open:
            self._open = None
            self._emit({"type": "content_block_stop", "index": self._sent - 1})

    def _emit(self, event: Json) -> None:
        self._write(event, event["type"])


class AnthropicMessages(Protocol):
    path = "/messages"
    events = _Blocks
    end_user_options = frozenset(
        {"model", "messages", "stream", "max_tokens", "temperature", "top_p", "top_k"}
        | {"stop_sequences", "metadata", "thinking", "cache_control"}
    )

    def user(self, body: Json) -> object:
        metadata = body.get("metadata")
        return metadata.get("user_id") if isinstance(metadata, dict) else None

    def headers(self, given: Mapping[str, str], key: str | None) -> dict[str, str]:
        headers = {"anthropic-version": given.get("anthropic-version", _VERSION)}
        if betas := [value for name, value in given.items() if name == "anthropic-beta"]:
            headers["anthropic-beta"] = ",".join(betas)
        return headers | ({"x-api-key": key} if key else {})

    def problem(self, error: TurnsealError) -> Json:
        other = "api_error" if error.status >= 500 else "invalid_request_error"
        other = "overloaded_error" if isinstance(error, Overloaded) else other
        detail = wire.problem(error)["error"] | {"type": _ERRORS.get(error.status, other)}
        del detail["param"]
        return {"type": "error", "error": detail}

    def decode(self, body: Json) -> tuple[list[Message], dict[str, Json]]:
        anthropic.check_options(body)
        return anthropic.decode_messages(body), anthropic.decode_tools(body.get("tools"))

    def encode(self, body: Json, sent: list[Message], messages: list[Message]) -> Json:
        return body if messages == sent else body | anthropic.encode_messages(messages)

    def answer(self, response: Json) -> Message:
        return anthropic.decode_answer(fields.objects(response.get("content"), "content"))

    def blank(self, turn: str, body: Json) -> Json:
        return {
            "id": turn,
            "type": "message",
            "role": "assistant",
            "model": body.get("model"),
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def whole(self, response: Json, reply: Reply, body: Json, *, rewritten: bool) -> Json:
        content = anthropic.encode_answer(outgoing(reply, rewritten=rewritten))
        return response | {"content": content} | _stop(reply, response)


def _stop(reply: Reply, given: Json) -> Json:
    reason = given.get("stop_reason")
    if reply.filtered:
        return {"stop_reason": "refusal", "stop_sequence": None}
    if reply.calls:
        return {"stop_reason": reason or "tool_use"}
    return {"stop_reason": "end_turn" if reason in (None, "tool_use") else reason}
