"""What stays the same about a message after an honest client has stored it and sent it back."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from turnseal.messages import layout
from turnseal.messages.model import Message, ToolCall, without_markers
from turnseal.parsing import Json, load_strict_json

_encode = msgspec.json.Encoder(order="sorted").encode

# Chat front ends put the model's reasoning before its answer, in one of these.
_WRAPPERS = re.compile(
    r"""(?:\s*+(?>
        <(think|thinking|reasoning|thought)>.*?(?:</\1>|\Z)
      | <details\s++type="reasoning".*?(?:</details>|\Z)
      | :::thinking.*?(?::::|\Z)
    ))*""",
    re.DOTALL | re.VERBOSE,
)


def answer(message: Message) -> str:
    """An assistant turn's text, less reasoning wrappers and outer whitespace."""
    return _trim(message.text[len(_wrapper(message)) :])


def is_empty(message: Message) -> bool:
    if message.calls or message.text[:1].isalnum():  # no wrapper starts with a letter
        return False
    return not answer(message)


def calls(message: Message) -> list[tuple[str, str, bytes]]:
    return [(call.id, call.name, _arguments(call)) for call in message.calls]


def value(parsed: Any) -> bytes:
    """Parsed JSON as bytes that don't depend on key order, spacing or 40 against 40.0."""
    return _encode(_whole_numbers(parsed))


def form(message: Message) -> bytes:
    if message.role == "assistant":
        return _encode((message.role, answer(message), calls(message)))
    # Passages are cut by offset, so a result's text has to match to the character.
    media = [*map(without_markers, message.media)]
    return _encode((message.role, message.text, message.call_id, media))


def request(messages: Sequence[Message]) -> bytes:
    """A dialogue word for word, wherever its cache markers are."""
    data = msgspec.json.encode(messages)
    return msgspec.json.encode([*map(unmarked, messages)]) if b"cache_" in data else data


def unmarked(message: Message) -> Message:
    """As the codec would have decoded it with no cache marker."""
    if not message.format and not message.parts:
        return message
    parts = tuple(map(without_markers, message.parts))
    blocks = tuple(map(without_markers, message.layout))
    plain, extra = ({"type": "text", "text": message.text},), without_markers(message.extra)
    if message.format:
        parts, blocks = () if parts == plain else parts, () if blocks == plain else blocks
    format = message.format if parts or blocks or extra else ""
    return msgspec.structs.replace(message, parts=parts, extra=extra, layout=blocks, format=format)


def additions(message: Message) -> Json:
    """The parts of an assistant turn that `form` leaves out, by name."""
    found = {f"field:{name}": content for name, content in message.extra.items()}
    found |= {f"call:{call.id}": call.extra for call in message.calls if call.extra}
    if wrapper := _trim(_wrapper(message)):
        found["wrapper"] = wrapper

    def note(name: str, content: Any) -> bool:
        found[_block_name(name, content)] = True
        return True

    layout.sifted(message.layout, note)
    return found


def strip(message: Message, names: tuple[str, ...]) -> Message:
    return Message(
        message.role,
        answer(message) if "wrapper" in names else message.text,
        tuple(
            ToolCall(call.id, call.name, call.arguments) if f"call:{call.id}" in names else call
            for call in message.calls
        ),
        extra={k: v for k, v in message.extra.items() if f"field:{k}" not in names},
        layout=layout.sifted(message.layout, lambda *field: _block_name(*field) not in names),
        format=message.format,
    )


def _block_name(name: str, content: Any) -> str:
    """Blocks have no names of their own, and clients leave some out, so places won't do."""
    return f"block:{hashlib.sha256(value([name, _without_nulls(content)])).hexdigest()}"


def _without_nulls(parsed: Any) -> Any:
    if isinstance(parsed, dict):
        return {key: _without_nulls(item) for key, item in parsed.items() if item is not None}
    return [*map(_without_nulls, parsed)] if isinstance(parsed, list) else parsed


def _wrapper(message: Message) -> str:
    match = _WRAPPERS.match(message.text)
    return match[0] if match else ""


def _trim(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _arguments(call: ToolCall) -> bytes:
    try:
        return value(load_strict_json(call.arguments.strip() or "{}"))
    except ValueError:
        return call.arguments.encode()


def _whole_numbers(parsed: Any) -> Any:
    if isinstance(parsed, dict):
        return {key: _whole_numbers(item) for key, item in parsed.items()}
    if isinstance(parsed, list):
        return [_whole_numbers(item) for item in parsed]
    return int(parsed) if isinstance(parsed, float) and parsed.is_integer() else parsed
