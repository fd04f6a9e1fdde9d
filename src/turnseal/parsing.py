"""JSON and YAML from outside, parsed within the limits and with no room for two readings."""

import json
import math
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import yaml

from turnseal import limits
from turnseal.errors import InvalidInput, TooLarge

Json = dict[str, Any]
T = TypeVar("T")

_BLOCK = 2**16
_TOO_DEEP = f"it is nested more than {limits.DEPTH} levels deep"


def load_json(data: bytes | str) -> Any:
    """Parse a document that Turnseal re-encodes, so a repeated key can't mislead anyone."""
    try:
        value = msgspec.json.decode(data)
    except RecursionError:
        raise InvalidInput(f"Refused the JSON: {_TOO_DEEP}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"Not valid JSON: {_cause(data, error)}.") from None
    if _too_deep(value):
        raise InvalidInput(f"Refused the JSON: {_TOO_DEEP}.")
    return value


def check_values(data: bytes, most: int) -> None:
    """Count JSON's values without making them, which could take gigabytes and seconds."""
    if len(data) < most or _openings(data) < most:
        return
    plain = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    count, quoted = 1, 0
    for start in range(0, len(plain), _BLOCK):
        pieces = plain[start : start + _BLOCK].split(b'"')
        count += _openings(b"".join(pieces[quoted::2]))
        quoted = (quoted + len(pieces) - 1) % 2
    if count > most:
        raise TooLarge(f"The JSON holds more than {most:,} values.")


def _openings(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def load_strict_json(text: str) -> Any:
    """Parse text that another parser will read too. Raises ValueError where they might differ."""
    try:
        value = _STRICT.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if _too_deep(value):
        raise ValueError(_TOO_DEEP)
    msgspec.json.encode(value)  # half a surrogate pair raises here
    return value


def check_encodable(value: T) -> T:
    """Python objects can hold what JSON can't, such as half a surrogate pair."""
    try:
        msgspec.json.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"A message can't be written as JSON: {error}") from None
    return value


def unique_keys(pairs: Iterable[tuple[Any, Any]]) -> Json:
    found: Json = {}
    folded: set[str] = set()
    for key, value in pairs:
        # Some decoders, Go's among them, read "Amount" and "amount" as one field.
        name = str(key).casefold()
        if name in folded:
            raise ValueError(f"the key {str(key)[:60]!r} is repeated")
        folded.add(name)
        found[str(key)] = value
    return found


def compose_yaml(text: str, *, aliases: int) -> yaml.Node | None:
    """Parse YAML to nodes. Depth is checked first, because the composer recurses."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases -= isinstance(event, yaml.AliasEvent)
        if depth > limits.DEPTH or aliases < 0:
            problem = _TOO_DEEP if aliases >= 0 else "it has too many aliases"
            raise ValueError(problem)
    node: yaml.Node | None = yaml.compose(text, yaml.CSafeLoader)
    return node


def _cause(data: bytes | str, error: Exception) -> str:
    """msgspec reports half a surrogate pair, as from a cut emoji, as if the input were short."""
    try:
        json.dumps(json.loads(data[: 2**20]), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return "a string holds half of a surrogate pair"
    except (ValueError, RecursionError):
        pass
    return str(error)


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:30]} is not a finite number")
    return number


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.DEPTH):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


_STRICT = json.JSONDecoder(
    object_pairs_hook=unique_keys, parse_float=_finite, parse_constant=_finite
)
