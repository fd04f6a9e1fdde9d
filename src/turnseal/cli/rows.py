"""The rows of a file of conversations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import msgspec

from turnseal.errors import InvalidInput

if TYPE_CHECKING:
    from turnseal.identity import Principal
    from turnseal.messages import Message


@dataclass(frozen=True, slots=True)
class Row:
    id: Any
    messages: list["Message"]
    principal: "Principal"
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class BadRow:
    id: Any
    error: str


class _Principal(msgspec.Struct):
    id: str | int = "recorded"
    tenant: str | msgspec.UnsetType = msgspec.UNSET
    roles: list[str] = []
    claims: dict[str, Any] = {}


def read(file: IO[bytes], name: str) -> Iterator[Row | BadRow]:
    """A bad row is reported with its place, and the rest are still read."""
    for number, (place, value) in enumerate(values(file, name), 1):
        id = value.get("id", number) if isinstance(value, dict) else number
        try:
            yield decode(id, value)
        except InvalidInput as error:
            yield BadRow(id, f"{name}, {place}: {error}")


def values(file: IO[bytes], name: str) -> Iterator[tuple[str, Any]]:
    from turnseal import files

    with files.as_text(file, name) as text:
        yield from files.values(text)


def decode(id: Any, value: Any) -> Row:
    from turnseal.identity import DEFAULT_TENANT, Principal
    from turnseal.messages import chat

    if isinstance(value, InvalidInput):
        raise value
    if not isinstance(value, dict) or not isinstance(value.get("messages"), list):
        raise InvalidInput("a row must be an object with a list of `messages`.")
    try:
        who = msgspec.convert(value.get("principal") or {}, _Principal)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"`principal` is not valid: {error}.") from None
    messages = chat.decode_messages([_current(message) for message in value["messages"]])
    tenant = DEFAULT_TENANT if who.tenant is msgspec.UNSET else who.tenant
    return Row(id, messages, Principal(str(who.id), tenant, who.roles, who.claims), value)


def _current(message: Any) -> Any:
    """Recordings outlive formats: bring `function` messages and object content up to date."""
    if not isinstance(message, dict):
        return message
    message = dict(message)
    calls = message.get("tool_calls") or []
    if (call := message.pop("function_call", None)) and isinstance(calls, list):
        message["tool_calls"] = [*calls, {"function": call}]
    if str(message.get("role")).lower() in ("function", "tool"):
        message |= {"role": "tool", "tool_call_id": message.get("tool_call_id") or ""}
        if isinstance(message.get("content"), dict):
            message["content"] = msgspec.json.encode(message["content"]).decode()
    return message
