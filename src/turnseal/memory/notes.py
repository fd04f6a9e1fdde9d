"""Free-text notes from another memory system, read by an explicit mapping of their fields."""

import csv
from collections.abc import Iterator, Mapping
from typing import IO, Any, Literal, get_args

from msgspec import Struct

from turnseal import files
from turnseal.errors import InvalidInput
from turnseal.settings import nearest

Format = Literal["jsonl", "csv", "mem0"]
_FIELDS = ("user", "text", "id", "purpose")


class Note(Struct, frozen=True):
    user: str
    text: str
    id: str = ""
    purpose: str = ""


def read(
    text: IO[str], format: Format, mapping: Mapping[str, str]
) -> Iterator[tuple[str, Note | InvalidInput]]:
    """Every row, or the error that stands in for it, with where it is."""
    if format not in get_args(Format):
        raise InvalidInput(f"Unknown format; {nearest(format, get_args(Format))}")
    for name in mapping.keys() - set(_FIELDS):
        raise InvalidInput(f"The mapping has no field {name!r}; {nearest(name, _FIELDS)}")
    if not {"user", "text"} <= mapping.keys():
        raise InvalidInput("The mapping must say which fields hold `user` and `text`.")
    rows = _csv(text, mapping) if format == "csv" else _json(text, format)
    for place, row in rows:
        try:
            yield place, Note(**{name: _field(row, name, path) for name, path in mapping.items()})
        except InvalidInput as error:
            yield place, error


def _json(text: IO[str], format: Format) -> Iterator[tuple[str, Any]]:
    by_line = format == "jsonl"
    for place, value in files.values(text, by_line=by_line):
        page = value if format == "mem0" and isinstance(value, dict) else {}
        inner = page.get("results", page.get("memories"))
        if isinstance(inner, list):
            yield from ((f"{place}, result {n}", row) for n, row in enumerate(inner, 1))
        else:
            yield place, value


def _csv(text: IO[str], mapping: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    reader, header = csv.reader(text, strict=True), None
    while True:
        first = reader.line_num + 1
        row: list[str] | InvalidInput
        try:
            row = next(reader)
        except StopIteration:
            break
        except csv.Error as error:
            row = InvalidInput(f"not valid CSV: {error}.")
        place = f"line {first}" + f" to {reader.line_num}" * (reader.line_num > first)
        if isinstance(row, InvalidInput):
            yield place, row
        elif not any(cell.strip() for cell in row):
            continue
        elif header is None:
            header = _header(row, mapping)
        elif len(row) != len(header):
            yield place, InvalidInput(f"it has {len(row)} fields, and the header {len(header)}.")
        else:
            yield place, dict(zip(header, row, strict=True))
    if header is None:
        raise InvalidInput("the file has no header row.")


def _header(row: list[str], mapping: Mapping[str, str]) -> list[str]:
    names = [cell.strip().casefold() for cell in row]
    for column in mapping.values():
        if names.count(column.casefold()) != 1:
            raise InvalidInput(
                f"the header needs one column {column!r}, with commas between columns. "
                f"It has: {', '.join(map(repr, row))[:300]}."
            )
    return names


def _field(row: Any, name: str, path: str) -> str:
    if isinstance(row, InvalidInput):
        raise row
    value = _child(row, path)
    if value is None:
        value = row
        for step in path.split("."):
            value = _child(value, step)
    if value in (None, "") and name not in ("user", "text"):
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise InvalidInput(f"`{path}` is missing, blank or not text.")
    return str(value).replace("\r\n", "\n").strip()


def _child(row: Any, key: str) -> Any:
    fields = row.items() if isinstance(row, dict) else ()
    found = [value for name, value in fields if name.casefold() == key.casefold()]
    if len(found) > 1:
        raise InvalidInput(f"it has `{key}` more than once.")
    return found[0] if found else None
