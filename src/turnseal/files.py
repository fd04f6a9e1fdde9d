"""Files of rows: JSON Lines or one JSON document, plain or gzipped."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from turnseal import limits
from turnseal.errors import InvalidInput, TooLarge
from turnseal.parsing import check_values, load_json


@contextmanager
def as_text(file: IO[bytes], name: str) -> Iterator[IO[str]]:
    """Any failure to read it, inside the block, becomes an error that names the file."""
    try:
        unzipped: Any = gzip.open(file) if name.lower().endswith(".gz") else file  # noqa: SIM115
        yield io.TextIOWrapper(unzipped, "utf-8-sig")
    except UnicodeError:
        raise InvalidInput(f"{name} is not UTF-8. A gzipped file's name ends in .gz.") from None
    except (OSError, EOFError, zlib.error, InvalidInput) as error:
        raise InvalidInput(f"{name}: {error}") from None


def values(text: IO[str], *, by_line: bool = False) -> Iterator[tuple[str, Any]]:
    """Each top-level value, or the error that stands in for it, with where it is."""
    lines = _lines(text)
    head = list(itertools.islice(lines, 2))
    if not head:
        raise InvalidInput("the file is empty.")
    # In one document, the first line is incomplete and the second doesn't open an object.
    if by_line or (
        len(head) == 2
        and (
            all(line.startswith("{") for _, line in head)
            or not head[0][1].lstrip().startswith(("{", "["))  # a comment, say, which is a bad row
            or not isinstance(_parse(head[0][1]), InvalidInput)
        )
    ):
        yield from ((f"line {n}", _parse(line)) for n, line in itertools.chain(head, lines))
        return
    rest = text.read(limits.DOCUMENT_CHARS + 1)
    if len(rest) > limits.DOCUMENT_CHARS:
        raise TooLarge(f"it is over {limits.DOCUMENT_CHARS:,} characters. Use JSON Lines.")
    document = _load("".join(line for _, line in head) + rest)
    for number, value in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"item {number}", value


def _lines(text: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(limits.DOCUMENT_CHARS + 1), ""), 1):
        if len(line) > limits.DOCUMENT_CHARS:
            raise TooLarge(f"line {number} is over {limits.DOCUMENT_CHARS:,} characters.")
        if line.strip():
            yield number, line.lstrip("\ufeff")  # files that were joined have a mark each


def _load(text: str) -> Any:
    if len(text) >= limits.DOCUMENT_VALUES:
        check_values(text.encode(), limits.DOCUMENT_VALUES)
    return load_json(text)


def _parse(line: str) -> Any:
    try:
        return _load(line)
    except InvalidInput as error:
        return error
