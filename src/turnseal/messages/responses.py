"""The codec for OpenAI Responses."""

from collections.abc import Callable
from typing import Any

from turnseal.errors import InvalidInput
from turnseal.messages import fields, layout
from turnseal.messages.model import Message, Role, ToolCall
from turnseal.parsing import Json

FORMAT = "responses"
_ROLES: dict[str, Role] = {"user": "user", "system": "system", "developer": "system"}
_TEXT_PARTS = ("output_text", "refusal", "input_text", "text")
_UNSEEN = "the provider would add history that Turnseal can't verify"
_INSTEAD = "Send the whole history in `input`, or use an owned conversation"
_LATER = "the reply would be fetched later, past the gate"
_REFUSED = {
    "previous_response_id": f"{_UNSEEN}. {_INSTEAD}",
    "conversation": f"{_UNSEEN}. {_INSTEAD}",
    "prompt": "a stored prompt can hold turns and tools that Turnseal can't see. Send them here",
    "context_management": f"{_UNSEEN}. Use `history.compact_after`",
    "background": _LATER,
    "background_options": _LATER,
}


def check_options(request: Json) -> None:
    fields.refuse_options(request, _REFUSED)


def decode_tools(tools: object) -> dict[str, Json]:
    schemas = {}
    for index, tool in enumerate(fields.objects(tools or [], "tools")):
        if (kind := str(tool.get("type"))) != "function":
            raise InvalidInput(
                f"tools[{index}]: {kind[:60]!r} can't be gated. Offer only function tools."
            )
        schemas[str(tool.get("name"))] = tool.get("parameters") or {}
    return schemas


def decode_messages(request: Json) -> list[Message]:
    """Items of the assistant's that follow one another are one turn."""
    messages: list[Message] = []
    turn = _Turn()

    def read(item: Any) -> None:
        if not isinstance(item, dict):
            raise InvalidInput("an item must be an object")
        role = item.get("role")
        if role == "assistant" or (role is None and item.get("type") != "function_call_output"):
            return turn.add(item)
        if turn.items:
            messages.append(turn.take())
        if len(item) == 2 and role == "user" and type(content := item.get("content")) is str:
            return messages.append(Message("user", content))
        return messages.append(_said(item))

    if request.get("instructions"):
        messages.append(Message("system", fields.string(request, "instructions")))
    items = request.get("input")
    fields.each(
        [{"role": "user", "content": items}] if type(items) is str else items, "input", read
    )
    return fields.within_limits([*messages, turn.take()] if turn.items else messages)


def decode_answer(output: object) -> Message:
    turn = _Turn()
    for item in fields.objects(output, "output"):
        turn.add(item)
    return turn.take()


def check_item(item: Json) -> str:
    """The type of one of the assistant's items, if the gate can answer for it."""
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind in ("message", "function_call"):
        return str(kind)
    if type(kind) is not str or "call_id" in item or layout.UNGATED.search(kind) or kind == "text":
        raise InvalidInput(f"a {str(kind)[:60]!r} item can't be gated or verified")
    return kind


def encode_messages(messages: list[Message], *, instructions: bool) -> Json:
    """The request's `input`, and with `instructions`, the first message as those."""
    request: Json = {"input": (items := [])}
    if instructions:
        request["instructions"], messages = messages[0].text, messages[1:]
    for message in messages:
        if not (message.format or message.parts or message.calls or message.role == "tool"):
            items.append({"role": message.role, "content": message.text})
        elif message.role == "assistant":
            items += encode_answer(message, lambda text: {"role": "assistant", "content": text})
        else:
            items.append(_item(message))
    return request


def encode_answer(message: Message, new_text: Callable[[str], Json]) -> list[Json]:
    items = message.layout if message.format == FORMAT else ()
    return layout.arrange(message, items, new_text, _with_call)


class _Turn:
    def __init__(self) -> None:
        self.items: list[Json] = []
        self._texts: list[str] = []
        self._calls: list[ToolCall] = []

    def add(self, item: Json) -> None:
        kind = "message" if item.get("type") == "message" else check_item(item)
        if kind == "message":
            self._add_text(item)
        elif kind == "function_call":
            id, name, arguments = (fields.string(item, k) for k in ("call_id", "name", "arguments"))
            self._calls.append(ToolCall(id, name, arguments))
            fields.check_calls(self._calls)
        self.items.append(item)

    def take(self) -> Message:
        text, calls, items = "".join(self._texts), tuple(self._calls), tuple(self.items)
        self.items, self._texts, self._calls = [], [], []
        return Message("assistant", text, calls, layout=items, format=FORMAT)

    def _add_text(self, item: Json) -> None:
        content = item.get("content")
        if item.get("role") != "assistant" or not isinstance(content, str | list):
            raise InvalidInput("a message needs a `role`, and its `content`")
        if isinstance(content, str):
            return self._texts.append(content)
        for part in content:
            kind = part.get("type") if type(part) is dict else None
            text = kind in _TEXT_PARTS and part.get("refusal" if kind == "refusal" else "text")
            if type(text) is not str:
                raise InvalidInput("the assistant's `content` must be a string or parts of text")
            self._texts.append(text)
        return None


def _said(item: Json) -> Message:
    name, kind, call_id = item.get("role"), item.get("type") or "message", ""
    role: Role | None
    if kind == "function_call_output" and name is None:
        role, key, call_id = "tool", "output", fields.string(item, "call_id")
    elif kind != "message":
        raise InvalidInput(f"a {str(kind)[:60]!r} item can't be gated or verified")
    else:
        role, key = _ROLES.get(str(name)), "content"
    if role is None:
        raise InvalidInput(f"unknown role {str(name)[:40]!r}; expected user or assistant")
    extra = {k: v for k, v in item.items() if v and k not in ("type", "role", "call_id", key)}
    if name == "developer":
        extra["role"] = name
    content, parts = item.get(key), tuple[Json, ...]()
    if not isinstance(content, str):
        parts = tuple(map(_part, fields.objects(content, key)))
        content = fields.joined(parts)
        parts = () if parts == ({"type": "text", "text": content},) else parts
    return Message(role, content, (), call_id, parts, extra, (), FORMAT if parts or extra else "")


def _part(part: Json) -> Json:
    kind = fields.string(part, "type")
    if kind == "input_text" or "text" in part:
        fields.string(part, "text")
    elif "content" in part or "refusal" in part or layout.UNGATED.search(kind):
        raise InvalidInput(f"the content of a {kind[:60]!r} part can't be read")
    return part | {"type": "text"} if kind == "input_text" else part


def _item(message: Message) -> Json:
    parts = [p | {"type": "input_text"} if p["type"] == "text" else p for p in message.parts]
    content, extra = parts or message.text, message.extra if message.format == FORMAT else {}
    if message.role == "tool":
        item = {"type": "function_call_output", "call_id": message.call_id, "output": content}
        return item | extra
    return {"type": "message", "role": message.role, "content": content} | extra


def _with_call(item: Json, call: ToolCall) -> Json:
    made = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
    return item | {"type": "function_call"} | made
