"""Events as JSON Lines and as CSV. Neither can hold anything that a terminal or a spreadsheet
would act on."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from turnseal.audit.events import Event
from turnseal.audit.search import Entry

MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}
_HEADINGS = (
    "time",
    "tenant",
    "seq",
    "kind",
    "user",
    "conversation",
    "subject",
    "summary",
    "detail",
)
# In many countries a spreadsheet also starts a new cell at a semicolon, quoted or not.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*+[-=+@\uff0d\uff1d\uff0b\uff20])""")


def as_jsonl(pages: Iterable[Sequence[Entry]]) -> Iterator[str]:
    for page in pages:
        yield "".join(f"{json.dumps(entry)}\n" for entry in msgspec.to_builtins(page))


def as_csv(pages: Iterable[Sequence[Entry]], summary: Callable[[Event], str]) -> Iterator[str]:
    yield _lines([_HEADINGS])
    for page in pages:
        yield _lines(_row(entry, summary(entry)) for entry in page)


def _row(entry: Entry, summary: str) -> list[str]:
    time = datetime.fromtimestamp(entry.at, UTC).isoformat(timespec="milliseconds")
    texts = entry.kind, entry.user, entry.conversation, entry.subject, summary
    detail = json.dumps(entry.detail).replace(";", r"\u003b")  # it still parses to the same
    return [time, _cell(entry.tenant), str(entry.seq), *map(_cell, texts), detail]


def _cell(text: str) -> str:
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return _FORMULA.sub(r"\1'", text)


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
