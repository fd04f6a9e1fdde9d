"""The codec for OpenAI Chat Completions."""

from collections.abc import Sequence
from typing import Any

from turnseal import limits
from turnseal.errors import InvalidInput
from turnseal.messages import fields
from turnseal.messages.model import Message, Role, ToolCall
from turnseal.parsing import Json

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
_READ = frozenset({"role", "content", "refusal", "tool_calls", "tool_call_id"})
_READ_IN_CALL = frozenset({"id", "type", "index", "function"})
_LEGACY = "the legacy `functions` interface can't be gated: use `tools`"


def decode_messages(items: object) -> list[Message]:
    return fields.within_limits(fields.each(items, "messages", decode_message))


def decode_message(item: Any) -> Message:
    if not isinstance(item, dict):
        if not hasattr(item, "model_dump"):
            raise InvalidInput("a message must be an object")
        item = item.model_dump()  # an SDK's own message class
    name = str(item.get("role")).lower()
    content = item.get("content")
    role = _ROLES.get(name)
    if name == "function" or item.get("function_call"):
        raise InvalidInput(_LEGACY)
    if role is None:
        raise InvalidInput(f"unknown role {name[:40]!r}; expected one of {', '.join(_ROLES)}")
    if len(item) == 2 and type(content) is str and role == name != "tool":
        return Message(role, content)
    extra = {key: value for key, value in item.items() if value and key not in _READ}
    if role == "assistant":
        return _assistant(item, extra)
    if item.get("tool_calls"):
        raise InvalidInput(f"a {name} message can't have `tool_calls`")
    if name != role:
        extra["role"] = name
    parts = _parts(content)
    text = fields.joined(parts) if parts else content or ""
    call_id = fields.string(item, "tool_call_id") if role == "tool" else ""
    return Message(role, text, call_id=call_id, parts=parts, extra=extra)


def decode_answer(result: Any) -> Message:
    """The model's message, given alone or inside a whole completion."""
    item = result.model_dump() if hasattr(result, "model_dump") else result
    if isinstance(item, dict) and "choices" in item:
        choices = item["choices"]
        if not isinstance(choices, list) or len(choices) != 1 or not isinstance(choices[0], dict):
            raise InvalidInput("it must have exactly one choice")
        item = choices[0].get("message")
    if not isinstance(item, dict) or not item.keys() & _READ:
        raise InvalidInput("it holds no message")
    return decode_message(item | {"role": "assistant"})


def encode_message(message: Message) -> Json:
    item: Json = {"role": message.role, "content": list(message.parts) or message.text}
    if message.calls:
        item["content"] = message.text or None
        item["tool_calls"] = [_encode_call(call) for call in message.calls]
    if message.role == "tool":
        item["tool_call_id"] = message.call_id
    return item | message.extra if message.extra and not message.format else item


def decode_tools(tools: object) -> dict[str, Json]:
    """The parameter schema of each tool that a request offers."""
    if not isinstance(tools, list | tuple | None):
        raise InvalidInput("`tools` must be a list.")
    schemas = {}
    for index, tool in enumerate(tools or ()):
        function = tool.get("function") if isinstance(tool, dict) else None
        if not isinstance(function, dict) or tool.get("type", "function") != "function":
            raise InvalidInput(f"tools[{index}]: only function tools can be gated.")
        schemas[str(function.get("name"))] = function.get("parameters") or {}
    return schemas


def check_options(request: Json) -> None:
    """Refuse the request options that would take a reply around the guard."""
    if request.get("functions") or request.get("function_call"):
        raise InvalidInput(f"Refused: {_LEGACY}.")
    if request.get("n") not in (None, 1):
        raise InvalidInput("`n` must be 1: a turn has one reply. Send the request again for more.")


class Assembler:
    """Builds the assistant message from streamed deltas."""

    def __init__(self) -> None:
        self._fields: dict[str, list[Any]] = {}
        self._calls: dict[object, tuple[Json, list[str]]] = {}

    def add(self, delta: Json) -> Json:
        """Take a delta in, and return the part of it that may go straight to the client."""
        if delta.get("function_call"):
            raise InvalidInput(_LEGACY)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        shown = {key: value for key, value in delta.items() if key != "tool_calls"}
        for key, value in shown.items():
            if value and key != "role":
                self._fields.setdefault(key, []).append(value)
        return shown

    def message(self, *, calls: bool = True) -> Json:
        item = {key: _join(pieces) for key, pieces in self._fields.items()}
        item["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": "".join(arguments)}}
            for call, arguments in (self._calls.values() if calls else ())
        ]
        return item | {"role": "assistant"}

    def _add_call(self, piece: Json) -> None:
        # Some servers send each call whole, with its id and no index.
        key = piece.get("index", piece.get("id") or next(reversed(self._calls), 0))
        call, arguments = self._calls.setdefault(key, ({"function": {}}, []))
        function = piece.get("function") or {}
        call |= {name: value for name, value in piece.items() if value and name != "function"}
        if function.get("name"):
            call["function"]["name"] = function["name"]
        arguments.append(function.get("arguments") or "")


def _join(pieces: Sequence[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return [item for piece in pieces for item in piece]
    return pieces[-1]


def _assistant(item: Json, extra: Json) -> Message:
    content = item.get("content") or item.get("refusal")
    parts = _parts(content)
    # Only the text of the parts is kept, since nothing else in them can be verified.
    text = "".join(str(p.get("text") or p.get("refusal") or "") for p in parts) or content
    calls = item.get("tool_calls") or ()
    if not isinstance(calls, list | tuple) or len(calls) > limits.CALLS_PER_REPLY:
        raise InvalidInput(f"`tool_calls` must be a list of at most {limits.CALLS_PER_REPLY}")
    text = text if isinstance(text, str) else ""
    return Message("assistant", text, tuple(map(_decode_call, calls)), extra=extra)


def _parts(content: object) -> tuple[Json, ...]:
    if content is None or isinstance(content, str):
        return ()
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise InvalidInput("`content` must be a string or a list of content parts")
    for part in content:
        kind = fields.string(part, "type")
        if kind == "text" or "text" in part:
            fields.string(part, "text")
        elif kind.startswith("tool_") or "content" in part:
            raise InvalidInput(f"Chat Completions has no {kind[:40]!r} content part")
    return tuple(content)


def _decode_call(call: object) -> ToolCall:
    if not isinstance(call, dict) or not isinstance(function := call.get("function"), dict):
        raise InvalidInput("a tool call must be an object with a `function`")
    arguments = fields.string(function, "arguments") if function.get("arguments") else ""
    extra = {key: value for key, value in call.items() if value and key not in _READ_IN_CALL}
    return ToolCall(str(call.get("id") or ""), fields.string(function, "name"), arguments, extra)


def _encode_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}
