"""Read a call's arguments in the one way that the tool will read them, or not at all."""

import functools
from collections.abc import Iterator
from typing import Any

import jsonschema_rs
import msgspec

from turnseal import limits
from turnseal.parsing import Json, load_strict_json


def parse(text: str) -> Json:
    """Raises ValueError, with the cause."""
    if len(text) > limits.ARGUMENT_CHARS:
        raise ValueError(f"they are longer than {limits.ARGUMENT_CHARS:,} characters")
    arguments = load_strict_json(text.strip() or "{}")
    if not isinstance(arguments, dict):
        raise ValueError("they are not a JSON object")
    return arguments


def names(text: str) -> list[str]:
    try:
        return list(parse(text))
    except ValueError:
        return []


def check(arguments: Json, schema: Json) -> None:
    error = next(validator(schema).iter_errors(arguments), None)
    if error is not None:
        where = ".".join(map(str, ("args", *error.instance_path)))
        raise ValueError(f"{where}: {error.message}"[:300])


def validator(schema: Json) -> Any:
    return _compile(msgspec.json.encode(schema))


def leaves(value: Any, *, keys: bool = True) -> Iterator[str | int | float]:
    """Every value in an argument. An object's keys can name a recipient too."""
    if isinstance(value, dict):
        value = [*value, *value.values()] if keys else list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, keys=keys)
    elif value is not None and value != "":
        yield value


@functools.lru_cache(512)
def _compile(schema: bytes) -> Any:
    try:
        # Offline, or a `$ref` in a request could make the guard fetch a URL or a file.
        return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask="it")
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"the schema is not usable: {str(error).splitlines()[0]}") from None
