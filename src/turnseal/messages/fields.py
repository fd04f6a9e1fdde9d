"""Checks that every codec makes of what it reads."""

from collections.abc import Callable, Sequence
from typing import Any

from turnseal import limits
from turnseal.errors import InvalidInput, TooLarge
from turnseal.messages.model import Message
from turnseal.parsing import Json


def string(item: Json, key: str) -> str:
    value = item.get(key)
    if not isinstance(value, str):
        raise InvalidInput(f"`{key}` must be a string")
    return value


def objects(value: object, name: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidInput(f"`{name}` must be a list of objects")
    return value


def each(items: object, name: str, read: Callable[[Any], Message | None]) -> list[Message]:
    """Read a request's list, saying where in it any fault lies."""
    if not isinstance(items, list | tuple):
        raise InvalidInput(f"`{name}` must be a list.")
    _check_count(items)
    found: list[Message | None] = []
    try:
        for item in items:
            found.append(read(item))
    except InvalidInput as error:
        raise InvalidInput(f"{name}[{len(found)}]: {error}.") from None
    return [message for message in found if message is not None]


def within_limits(messages: list[Message]) -> list[Message]:
    _check_count(messages)
    if sum([len(message.text) for message in messages]) > limits.TEXT_CHARS:
        raise TooLarge(f"The messages hold more than {limits.TEXT_CHARS:,} characters of text.")
    return messages


def check_calls(calls: Sequence[object]) -> None:
    if len(calls) > limits.CALLS_PER_REPLY:
        raise InvalidInput(f"a reply may hold at most {limits.CALLS_PER_REPLY} tool calls")


def joined(parts: Sequence[Json]) -> str:
    return "\n".join(part["text"] for part in parts if "text" in part)


def refuse_options(request: Json, reasons: dict[str, str]) -> None:
    for name in request.keys() & reasons.keys():
        if request[name]:
            raise InvalidInput(f"`{name}` is refused: {reasons[name]}.")


def _check_count(messages: Sequence[object]) -> None:
    if len(messages) > limits.MESSAGES:
        raise TooLarge(f"There are {len(messages):,} messages; the limit is {limits.MESSAGES:,}.")
