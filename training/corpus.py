"""Read the public data, and keep training, tuning and test rows apart."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

# Licensed for training, but left for bench/ to measure on.
TEST_SOURCES = frozenset(
    {"bastioncorpus", "bipia_emails", "bipia_payloads", "jailbreakbench", "simple_safety_tests"}
)
# Kept whole for choosing thresholds: a source that the model has seen flatters it.
DEV_SOURCES = frozenset({"self_instruct", "ultrachat", "recipes", "oasst1", "taskmaster4"})


@dataclass(frozen=True)
class Row:
    text: str
    source: str
    kind: str
    """The source's own kind. A turn of a conversation has its role as its kind."""
    lang: str


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


class Corpus:
    """One split of the files marked trainable. Nothing else is opened."""

    def __init__(self, data: Path, split: Literal["train", "dev"]) -> None:
        self.credits: dict[str, dict[str, Any]] = {}
        self.conversations: list[dict[str, Any]] = []
        self._rows: dict[str, list[Row]] = {}
        for folder in (data / "messages", data / "conversations"):
            for name, about in json.loads((folder / "SOURCES.json").read_bytes())["files"].items():
                source = name.removesuffix(".jsonl.gz")
                if about["trainable"] and source not in TEST_SOURCES:
                    self.credits[source] = about
                    self._rows[source] = []
                    for row in read_rows(folder / name):
                        if _split_of(source, row["group"]) == split:
                            self._add(source, row)

    def rows(self, source: str, *kinds: str) -> list[Row]:
        return [row for row in self._rows[source] if not kinds or row.kind in kinds]

    def texts(self, source: str, *kinds: str) -> list[str]:
        return [row.text for row in self.rows(source, *kinds)]

    def _add(self, source: str, row: dict[str, Any]) -> None:
        if "messages" not in row:
            self._rows[source].append(Row(row["text"], source, row["kind"], row["lang"]))
            return
        self.conversations.append(row)
        self._rows[source] += [
            Row(message["content"], source, message["role"], row["lang"])
            for message in row["messages"]
            if message["content"]
        ]


def _split_of(source: str, group: str) -> str:
    return "dev" if source in DEV_SOURCES or zlib.crc32(group.encode()) % 10 == 0 else "train"
