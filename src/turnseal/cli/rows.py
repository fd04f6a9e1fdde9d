"""Files of conversations: JSON Lines, plain or gzipped, or one JSON document."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from turnseal import limits
from turnseal.errors import InvalidInput, TooLarge
from turnseal.identity import DEFAULT_TENANT, Principal
from turnseal.messages import Message, chat
from turnseal.parsing import Json, load_json


@dataclass(frozen=True, slots=True)
class Row:
    id: Any
    messages: list[Message]
    principal: Principal
    fields: Json


@dataclass(frozen=True, slots=True)
class BadRow:
    id: Any
    error: str


class _Principal(msgspec.Struct):
    id: str | int = "recorded"
    tenant: str = DEFAULT_TENANT
    roles: list[str] = []
    claims: Json = {}


def read(file: IO[bytes], name: str) -> Iterator[Row | BadRow]:
    """A bad row is reported with its place, and the rest are still read."""
    for number, (place, value) in enumerate(values(file, name), 1):
        id = value.get("id", number) if isinstance(value, dict) else number
        try:
            yield decode(id, value)
        except InvalidInput as error:
            yield BadRow(id, f"{name}, {place}: {error}")


def values(file: IO[bytes], name: str) -> Iterator[tuple[str, Any]]:
    """Each top-level value, or the error that stands in for it, with where it is."""
    try:
        unzipped: Any = gzip.open(file) if name.lower().endswith(".gz") else file  # noqa: SIM115
        yield from _values(io.TextIOWrapper(unzipped, "utf-8-sig"))
    except UnicodeError:
        raise InvalidInput(
            f"{name} is not UTF-8 text. A gzipped file's name ends in .gz."
        ) from None
    except (OSError, EOFError, zlib.error, InvalidInput) as error:
        raise InvalidInput(f"{name}: {error}") from None


def _values(text: IO[str]) -> Iterator[tuple[str, Any]]:
    lines = _lines(text)
    head = list(itertools.islice(lines, 2))
    if not head:
        raise InvalidInput("the file is empty.")
    # In one document, the first line is incomplete and the second doesn't open an object.
    if len(head) == 2 and (
        all(line.startswith("{") for _, line in head)
        or not isinstance(_parse(head[0][1]), InvalidInput)
    ):
        yield from ((f"line {n}", _parse(line)) for n, line in itertools.chain(head, lines))
        return
    rest = text.read(limits.DOCUMENT_CHARS + 1)
    if len(rest) > limits.DOCUMENT_CHARS:
        raise TooLarge(f"it is over {limits.DOCUMENT_CHARS:,} characters. Use JSON Lines.")
    document = load_json("".join(line for _, line in head) + rest)
    for number, value in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"item {number}", value


def _lines(text: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(limits.DOCUMENT_CHARS + 1), ""), 1):
        if len(line) > limits.DOCUMENT_CHARS:
            raise TooLarge(f"line {number} is over {limits.DOCUMENT_CHARS:,} characters.")
        if line.strip():
            yield number, line.lstrip("\ufeff")  # files that were joined have a mark each


def _parse(line: str) -> Any:
    try:
        return load_json(line)
    except InvalidInput as error:
        return error


def decode(id: Any, value: Any) -> Row:
    if isinstance(value, InvalidInput):
        raise value
    if not isinstance(value, dict) or not isinstance(value.get("messages"), list):
        raise InvalidInput("a row must be an object with a list of `messages`.")
    try:
        who = msgspec.convert(value.get("principal") or {}, _Principal)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"`principal` is not valid: {error}.") from None
    messages = chat.decode_messages([_current(message) for message in value["messages"]])
    return Row(id, messages, Principal(str(who.id), who.tenant, who.roles, who.claims), value)


def _current(message: Any) -> Any:
    """Recordings outlive formats: bring `function` messages and object content up to date."""
    if not isinstance(message, dict):
        return message
    message = dict(message)
    if call := message.pop("function_call", None):
        message["tool_calls"] = [*(message.get("tool_calls") or ()), {"function": call}]
    if str(message.get("role")).lower() in ("function", "tool"):
        message |= {"role": "tool", "tool_call_id": message.get("tool_call_id") or ""}
        if isinstance(message.get("content"), dict):
            message["content"] = msgspec.json.encode(message["content"]).decode()
    return message
