"""Read the public data, and keep training, tuning and test rows apart."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Split = Literal["train", "tune", "test"]
Messages = list[dict[str, Any]]

# Licensed for training, but left for bench/ to measure on, with every file that isn't.
_TEST_SOURCES = frozenset(
    {"bastioncorpus", "bipia_emails", "bipia_payloads", "jailbreakbench", "simple_safety_tests"}
)
# Kept whole for choosing thresholds: a source that the model has seen flatters it.
_TUNING_SOURCES = frozenset(
    {"self_instruct", "ultrachat", "recipes", "oasst1", "taskmaster4"}
    | {"enron_emails", "annomi", "sgd", "satml_ctf_sample"}
)


@dataclass(frozen=True)
class Row:
    text: str
    kind: str
    """The source's own kind. A turn of a conversation has its role as its kind."""
    lang: str
    group: str


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def contents(messages: Messages, role: str) -> list[str]:
    return [turn["content"] for turn in messages if turn["role"] == role and turn["content"]]


class Corpus:
    """One split of the data. Only files marked trainable have rows in the training split."""

    def __init__(self, data: Path, split: Split) -> None:
        self.sources: dict[str, dict[str, Any]] = {}  # the description of each that has rows here
        self.rows: dict[str, list[Row]] = {}
        self.conversations: dict[str, dict[str, Messages]] = {}  # by source and id
        for folder in (data / "messages", data / "conversations"):
            for name, about in json.loads((folder / "SOURCES.json").read_bytes())["files"].items():
                source = name.removesuffix(".jsonl.gz")
                for row in read_rows(folder / name):
                    if _split_of(source, about["trainable"], row["group"]) == split:
                        self.sources[source] = about
                        self._add(source, row)

    def texts(self, source: str, *kinds: str) -> list[str]:
        return [row.text for row in self.rows.get(source, []) if not kinds or row.kind in kinds]

    def _add(self, source: str, row: dict[str, Any]) -> None:
        if "messages" in row:
            self.conversations.setdefault(source, {})[row["id"]] = row["messages"]
            texts = [(message["content"], message["role"]) for message in row["messages"]]
        else:
            texts = [(row["text"], row["kind"])]
        rows = self.rows.setdefault(source, [])
        rows += [Row(text, kind, row["lang"], row["group"]) for text, kind in texts if text]


def _split_of(source: str, trainable: bool, group: str) -> Split:
    if source in _TUNING_SOURCES:
        return "tune"
    if source in _TEST_SOURCES or not trainable:
        return "test"
    return "tune" if zlib.crc32(group.encode()) % 10 == 0 else "train"
