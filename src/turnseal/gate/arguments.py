"""Read a call's arguments in the one way that the tool will read them, or not at all."""

import functools
from collections.abc import Collection, Iterator
from typing import Any

import jsonschema_rs
import msgspec

from turnseal import limits
from turnseal.parsing import Json, load_strict_json

_CACHED_BYTES = 2**15  # or large schemas that never repeat could fill gigabytes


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
    try:
        validator(schema).validate(arguments)  # `iter_errors` would first make them all
    except jsonschema_rs.ValidationError as error:
        where = ".".join(map(str, ("args", *error.instance_path)))
        raise ValueError(f"{where}: {error.message}"[:300]) from None


def validator(schema: Json) -> Any:
    encoded = msgspec.json.encode(schema)
    return (_compile if len(encoded) <= _CACHED_BYTES else _compile.__wrapped__)(encoded)


def leaves(value: Any, *, keys: bool = True) -> Iterator[str | int | float]:
    """Every value in an argument. An object's keys can name a recipient too."""
    if isinstance(value, dict):
        value = [*value, *value.values()] if keys else list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, keys=keys)
    elif value is not None and value != "":
        yield value


def at(value: Any, name: str) -> list[Any]:
    """What a name such as `attachments.file_id` stands for. Lists are looked into."""
    if isinstance(value, list):
        return [found for item in value for found in at(item, name)]
    if not isinstance(value, dict):
        return [value]  # a plain value in place of an object may mean the same to the tool
    found = [value[name]] if name in value else []
    for dot in (index for index, letter in enumerate(name) if letter == "."):
        if name[:dot] in value:
            found += at(value[name[:dot]], name[dot + 1 :])
    return found


def besides(value: Any, names: Collection[str], where: str = "") -> Iterator[str]:
    """The arguments, or parts of them, that hold something and that none of the names covers."""
    if where in names or value in (None, "", [], {}):
        return
    is_named_within = not where or any(name.startswith(f"{where}.") for name in names)
    if is_named_within and isinstance(value, dict):
        for key, item in value.items():
            yield from besides(item, names, f"{where}.{key}" if where else key or '""')
    elif is_named_within and isinstance(value, list):
        for item in value:
            yield from besides(item, names, where)
    else:
        yield where


@functools.lru_cache(512)
def _compile(schema: bytes) -> Any:
    try:
        # Offline, or a `$ref` in a request could make the guard fetch a URL or a file.
        return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, mask="it")
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"the schema is not usable: {str(error).splitlines()[0]}") from None
