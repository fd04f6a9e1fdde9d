"""OpenAI Responses."""

import time
from dataclasses import dataclass, field

from turnseal.errors import InvalidInput
from turnseal.guard import Reply
from turnseal.messages import Message, fields, layout, responses
from turnseal.parsing import Json
from turnseal.server.protocols.base import Events, Protocol, Rewrite, failed, outgoing

_DELTAS = {"response.output_text.delta": "output_text", "response.refusal.delta": "refusal"}
# Written when the message closes, since text may yet be added to it.
_CLOSING = ("response.output_text.done", "response.refusal.done", "response.content_part.done")


@dataclass(slots=True)
class _Part:
    fields: Json
    index: int
    shown: list[str] = field(default_factory=list)
    received: int = 0  # characters


@dataclass(slots=True)
class _Item:
    fields: Json
    index: int | None = None  # for the client, once it has been told of the item
    parts: dict[int, _Part] = field(default_factory=dict)  # of a message
    finished: bool = False  # by the upstream
    closed: bool = False  # for the client

    def whole(self) -> Json:
        if self.fields["type"] != "message":
            return self.fields
        parts = self.parts.values()
        content = [p.fields | {layout.text_key(p.fields): "".join(p.shown)} for p in parts]
        return self.fields | {"content": content}


class _Items(Events):
    """From the first tool call on, every item waits: reasoning must keep its place."""

    def __init__(self, blank: Json, rewrite: Rewrite | None, *, scanned: bool) -> None:
        super().__init__(blank, rewrite, scanned=scanned)
        self._items: dict[int, _Item] = {}
        self._sent: list[_Item] = []
        self._response: Json = {}
        self._number = 0
        self._holding = False

    def take(self, event: Json) -> None:
        match kind := event.get("type"):
            case "error" | None:
                failed(event.get("error") or event)
            case "response.failed":
                failed(event["response"].get("error"))
            case "response.created" | "response.queued" | "response.in_progress":
                self._lifecycle(event)
            case "response.completed" | "response.incomplete":
                self._complete(event["response"])
            case "response.output_item.added":
                self._begin(event["output_index"], event["item"])
            case "response.output_item.done":
                self._finish(event["output_index"], event["item"])
            case _ if "output_index" in event:
                self._grow(self._items[event["output_index"]], event)
            case _ if self._response and (kind == "keepalive" or not self._rewrite):
                self._emit(event)

    def message(self, *, calls: bool) -> Message:
        items = [item.whole() for item in self._items.values()]
        if calls and any(layout.is_call(i.fields) and not i.finished for i in self._items.values()):
            raise InvalidInput("a tool call was never finished")
        return responses.decode_answer([i for i in items if calls or not layout.is_call(i)])

    def ending(self, reply: Reply, extension: Json) -> None:
        self._open(self._blank)
        final = _output(reply.recorded, reply)
        for item, whole in zip(self._sent, final, strict=False):
            self._close(item, whole)
        for whole in final[len(self._sent) :]:
            self._close(self._show(_Item(whole)), whole)
        response = _finished(self._response, final, reply, self._blank) | {"turnseal": extension}
        self._emit({"type": f"response.{response['status']}", "response": response})

    def failure(self, problem: Json) -> None:
        # The flat fields are the protocol's. The SDK raises only on the nested ones.
        flat = {key: problem["error"][key] for key in ("code", "message", "param")}
        self._emit({"type": "error"} | flat | problem)

    def _lifecycle(self, event: Json) -> None:
        self._response = event["response"] | {"instructions": self._blank["instructions"]}
        self._response.pop("output_text", None)
        self._emit(event | {"response": self._response | {"output": []}})

    def _open(self, response: Json) -> None:
        if not self._response:
            started = response | {"status": "in_progress"}
            self._lifecycle({"type": "response.created", "response": started})

    def _complete(self, response: Json) -> None:
        self._open(response)
        for index, item in enumerate(response.get("output") or ()):
            # Some servers send items only here.
            known = self._items.get(index)
            if not known or (not known.finished and known.fields["type"] == item["type"]):
                self._finish(index, item)
            elif item["type"] == known.fields["type"] == "reasoning":  # or its signature only here
                known.fields = item | {key: value for key, value in known.fields.items() if value}
        self._response, self.complete = response | {"id": self._response.get("id")}, True

    def _begin(self, index: int, start: Json) -> None:
        if index in self._items:
            raise InvalidInput("an item starts twice")
        self._open(self._blank)
        kind = responses.check_item(start)
        self._holding |= kind == "function_call"
        self._items[index] = item = _Item(start | {"type": kind})
        if not self._holding:
            for earlier in self._sent[-1:]:
                if earlier.finished:
                    self._close(earlier, earlier.whole())
            self._show(item)

    def _finish(self, index: int, whole: Json) -> None:
        if index not in self._items:
            self._begin(index, whole)
        item = self._items[index]
        if item.finished or responses.check_item(whole) != item.fields["type"]:
            raise InvalidInput("an item ends twice, or as something else")
        if item.fields["type"] == "message":
            for at, given in enumerate(whole["content"]):
                part = self._part(item, at, given)
                if more := fields.string(given, layout.text_key(given))[part.received :]:
                    self._text(item, part, more, {})
                if not self._rewrite and given["type"] == part.fields["type"]:
                    part.fields = given
        same = {"id": item.fields["id"]} if item.index is not None and "id" in item.fields else {}
        item.fields, item.finished = whole | {"type": item.fields["type"]} | same, True
        if item.index is not None and item.fields["type"] != "message":
            self._close(item, item.fields)

    def _grow(self, item: _Item, event: Json) -> None:
        kind = event["type"]
        if item.finished:
            return
        if item.fields["type"] != "message":
            if item.index is not None:
                self._emit(event | {"output_index": item.index})
        elif kind == "response.content_part.added":
            self._part(item, event["content_index"], event["part"])
        elif kind in _DELTAS:
            part = self._part(item, event.get("content_index", 0), {"type": _DELTAS[kind]})
            self._text(item, part, fields.string(event, "delta"), {} if self._rewrite else event)
        elif kind not in _CLOSING and item.index is not None and not self._rewrite:
            self._emit(event | {"output_index": item.index})

    def _part(self, item: _Item, at: int, given: Json) -> _Part:
        if at not in item.parts:
            refusal = given["type"] == "refusal"
            empty = {"type": "refusal", "refusal": ""} if refusal else layout.output_text("")
            item.parts[at] = part = _Part(empty, len(item.parts))
            self._about(item, part, {"type": "response.content_part.added", "part": empty})
        return item.parts[at]

    def _text(self, item: _Item, part: _Part, text: str, event: Json) -> None:
        part.received += len(text)
        self._add(item, part, self._rewrite(text) if self._rewrite else text, event)

    def _add(self, item: _Item, part: _Part, text: str, event: Json) -> None:
        if text:
            part.shown.append(text)
            delta = {"type": f"response.{part.fields['type']}.delta", "delta": text}
            self._about(item, part, {"logprobs": []} | event | delta)

    def _show(self, item: _Item) -> _Item:
        item.index = len(self._sent)
        self._sent.append(item)
        empty: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
        start = item.fields
        if start["type"] in empty:
            start = start | empty[start["type"]] | {"status": "in_progress"}
        self._emit(
            {"type": "response.output_item.added", "output_index": item.index, "item": start}
        )
        return item

    def _close(self, item: _Item, whole: Json) -> None:
        if item.closed:
            return
        item.closed, place = True, {"output_index": item.index}
        if whole["type"] == "message":
            self._close_parts(item, whole["content"])
        elif whole["type"] == "function_call":
            about, arguments = place | {"item_id": whole.get("id")}, whole["arguments"]
            kind = "response.function_call_arguments"
            self._emit(about | {"type": f"{kind}.delta", "delta": arguments})
            self._emit(about | {"type": f"{kind}.done", "arguments": arguments})
        self._emit(place | {"type": "response.output_item.done", "item": whole})

    def _close_parts(self, item: _Item, content: list[Json]) -> None:
        known = list(item.parts.values())
        for at, whole in enumerate(content):
            part = known[at] if at < len(known) else self._part(item, -1 - at, whole)
            key, kind = layout.text_key(whole), f"response.{part.fields['type']}.done"
            self._add(item, part, whole[key][sum(map(len, part.shown)) :], {})
            logprobs = whole.get("logprobs") or []
            self._about(item, part, {"type": kind, key: whole[key], "logprobs": logprobs})
            self._about(item, part, {"type": "response.content_part.done", "part": whole})

    def _about(self, item: _Item, part: _Part, event: Json) -> None:
        if item.index is not None:
            place = {"output_index": item.index, "content_index": part.index}
            self._emit(event | place | {"item_id": item.fields.get("id")})

    def _emit(self, event: Json) -> None:
        self._write(event | {"sequence_number": self._number}, event["type"])
        self._number += 1


class Responses(Protocol):
    path = "/responses"
    events = _Items
    end_user_options = frozenset(
        {"model", "input", "stream", "stream_options", "temperature", "top_p", "max_output_tokens"}
        | {"user", "safety_identifier", "reasoning", "store", "include"}
    )

    def decode(self, body: Json) -> tuple[list[Message], dict[str, Json]]:
        responses.check_options(body)
        return responses.decode_messages(body), responses.decode_tools(body.get("tools"))

    def encode(self, body: Json, sent: list[Message], messages: list[Message]) -> Json:
        if messages == sent:
            return body
        instructions = bool(body.get("instructions"))
        return body | responses.encode_messages(messages, instructions=instructions)

    def answer(self, response: Json) -> Message:
        if response.get("status") not in (None, "completed", "incomplete"):
            failed(response.get("error") or response["status"], "to answer")
        return responses.decode_answer(response.get("output"))

    def blank(self, turn: str, body: Json) -> Json:
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        details = {
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return {
            "id": turn,
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model"),
            "instructions": body.get("instructions"),
            "output": [],
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            "usage": usage | details,
        }

    def whole(self, response: Json, reply: Reply, body: Json, *, rewritten: bool) -> Json:
        output = _output(outgoing(reply, rewritten=rewritten), reply)
        return _finished(response, output, reply, body)


def _output(message: Message, reply: Reply) -> list[Json]:
    def own(text: str) -> Json:
        item = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant"}
        return item | {"status": "completed", "content": [layout.output_text(text)]}

    output = responses.encode_answer(message, own)
    return [
        item | {"status": "incomplete"} if item.get("status") == "in_progress" else item
        for item in output
    ]


def _finished(response: Json, output: list[Json], reply: Reply, request: Json) -> Json:
    # The provider repeats its instructions, which may hold a prompt that this caller never saw.
    response = response | {"output": output, "instructions": request.get("instructions")}
    if "output_text" in response:
        response["output_text"] = reply.text
    if reply.filtered:
        response |= {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    elif response.get("status") != "incomplete":
        response["status"] = "completed"
    return response
