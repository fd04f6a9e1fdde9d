"""Run the detectors over everything in an MCP message that a model could read."""

from collections.abc import Iterator
from typing import Any

from turnseal import audit, limits
from turnseal.errors import TooLarge
from turnseal.guard.core import Core
from turnseal.guard.screen import Flag
from turnseal.messages import Message
from turnseal.messages.view import shown
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction

_WORD = 24  # a shorter string with no space is a name, an id or the protocol's own


def screened(core: Core, message: Json) -> tuple[Json, list[Flag]]:
    """The message with planted passages removed, keys included. Observe mode only flags them."""
    screen = core.screen
    if screen is None:
        return message, []
    texts = dict.fromkeys(filter(_is_prose, _strings(message, 0)))
    for encoded in binaries(message):
        texts.pop(encoded, None)
    if sum(map(len, texts)) > 2 * limits.TEXT_CHARS:  # a result often comes twice, as text and data
        raise TooLarge(f"It holds more than {limits.TEXT_CHARS:,} characters of text.")
    flags: list[Flag] = []
    edited: dict[str, str] = {}
    for text in texts:
        finding = screen.read(Message("tool", text), ())
        flags += finding.flags
        view = shown(Message("tool", text), finding.edit)
        if view and view.text != text:
            edited[text] = view.text
    return _replaced(message, edited) if edited and core.enforced else message, flags


def record(
    core: Core, tx: Transaction, owner: Owner, subject: str, flags: list[Flag], **where: str
) -> None:
    """In the form of a flagged turn, so that it is listed and explained like one."""
    no_turn: Json = {"level": "normal", "score": 0, "signals": {}, "problems": [], "calls": []}
    detail = no_turn | where
    audit.record(tx, owner, "flagged", subject, flags=flags, enforced=core.enforced, **detail)


def parts(result: Json) -> Iterator[Json]:
    """The content of a tool's, resource's or prompt's result, with embedded resources opened."""
    messages = (message["content"] for message in result.get("messages", ()))
    for part in (*result.get("content", ()), *result.get("contents", ()), *messages):
        yield part["resource"] if part.get("type") == "resource" else part


def binaries(result: Json) -> Iterator[str]:
    for part in parts(result):
        if "text" not in part and isinstance(data := part.get("data", part.get("blob")), str):
            yield data


def _is_prose(text: str) -> bool:
    return len(text) >= _WORD or " " in text or not (text.isascii() and text.isprintable())


def _strings(value: Any, depth: int) -> Iterator[str]:
    if depth > limits.DEPTH:
        raise TooLarge(f"It is nested more than {limits.DEPTH} deep.")
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _strings(item, depth + 1)


def _replaced(value: Any, edited: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {edited.get(key, key): _replaced(item, edited) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, edited) for item in value]
    return edited.get(value, value) if isinstance(value, str) else value
