"""Read a chat history in any common shape, for scanning. Nothing in it is verified."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from turnseal import limits
from turnseal.errors import InvalidInput, TooLarge
from turnseal.parsing import Json

_Kind = Literal["user", "tool", "other"]

_ROLES: dict[str, _Kind] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
    **dict.fromkeys(("assistant", "ai", "model", "system", "developer"), "other"),
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "base64")
_DATA_PARTS = ("tool_result", "document", "search_result")
_STRUCTURE = frozenset({"role", "type", "id", "tool_call_id", "tool_use_id", "signature"})
_UNTOUCHED_PARTS = (*_MEDIA_PARTS, "thinking", "redacted_thinking")


class Transcript(NamedTuple):
    messages: list[Json]
    turns: list[str]  # what the user wrote
    results: list[str]  # tool results and documents, from the latest user turn on


def read(items: Iterable[object]) -> Transcript:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInput("`messages` must be a list.")
    transcript, size = Transcript([], [], []), 0
    for index, item in enumerate(items):
        try:
            size += _add(transcript, _as_dict(item))
        except (InvalidInput, RecursionError) as error:
            raise InvalidInput(f"messages[{index}]: {error}.") from None
        if index >= limits.MESSAGES or size > limits.TEXT_CHARS:
            raise TooLarge(
                f"The limits are {limits.MESSAGES:,} messages and {limits.TEXT_CHARS:,} characters."
            )
    if not transcript.turns:
        raise InvalidInput("The conversation has no user message to scan.")
    return transcript


def with_strings(value: Any, change: Callable[[str], str], *, data: bool = False) -> Any:
    """A copy with each string changed, apart from ids, types, and signed or binary parts."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [with_strings(item, change, data=data) for item in value]
    if not isinstance(value, Mapping) or (not data and value.get("type") in _UNTOUCHED_PARTS):
        return value
    return {
        key: item
        if key in _STRUCTURE and not data
        # Inside a tool's input or result, `id` and `type` are data like any other field.
        else with_strings(item, change, data=data or key == "input" or _is_record(key, item))
        for key, item in value.items()
    }


def _is_record(key: str, item: object) -> bool:
    return key == "content" and isinstance(item, Mapping)


def _as_dict(item: Any) -> Json:
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "model_dump"):
        return dict(item.model_dump(exclude_none=True))
    if hasattr(item, "role") and hasattr(item, "content"):
        return {"role": item.role, "content": item.content}
    raise InvalidInput("a message must be an object with `role` and `content`")


def _add(transcript: Transcript, message: Json) -> int:
    role = str(message.get("role", message.get("type"))).strip().lower()
    if role not in _ROLES:
        raise InvalidInput(f"unknown role {role[:40]!r}; expected one of {', '.join(_ROLES)}")
    if _ROLES[role] != "other" and "content" not in message:
        raise InvalidInput("it has no `content`")
    transcript.messages.append(message)
    pieces = list(_pieces(message.get("content"), _ROLES[role]))
    words = [text for kind, text in pieces if kind == "user"]
    data = [text for kind, text in pieces if kind == "tool"]
    # Anthropic carries tool results in a user message, which is then not a turn.
    if words or (_ROLES[role] == "user" and not data):
        transcript.turns.append("\n".join(words))
        if transcript.turns[-1].strip():
            transcript.results.clear()
    if data:
        transcript.results.append("\n".join(data))
    return sum(len(text) for _, text in pieces)


def _pieces(content: object, kind: _Kind) -> Iterator[tuple[_Kind, str]]:
    if isinstance(content, list | tuple):
        for part in content:
            yield from _pieces(part, kind)
    elif isinstance(content, Mapping):
        yield from _part(content, kind)
    elif content is not None:
        yield kind, str(content)


def _part(part: Mapping[str, Any], kind: _Kind) -> Iterator[tuple[_Kind, str]]:
    name = part.get("type")
    if name in _DATA_PARTS:
        yield "tool", ""
        fields = [value for key, value in part.items() if key not in _STRUCTURE]
        yield from _pieces(fields, "tool")
    elif name in _TEXT_PARTS and part.keys() <= {"type", "text", "cache_control"}:
        yield from _pieces(part.get("text"), kind)
    elif name in _MEDIA_PARTS and part.keys() & {*_MEDIA_PARTS, "source", "data", "file_data"}:
        yield from _pieces([part.get("text"), part.get("content")], kind)
    else:
        yield kind, json.dumps(part, ensure_ascii=False, default=str)
