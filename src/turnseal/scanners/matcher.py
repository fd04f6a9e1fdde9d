"""Scanners that can point at what they found, and so can replace it."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from turnseal.scanners.base import Scanner, Verdict
from turnseal.scanners.cache import Remembered
from turnseal.scanners.repeats import Repeats


class Entity(NamedTuple):
    entity_type: str
    start: int
    end: int
    score: float = 1.0


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


class Matcher(Scanner):
    def __init__(self, *, redact: bool, repeats: bool = False) -> None:
        """With `repeats`, a value known by its setting ("my name is") is also found alone."""
        self.redact = redact
        self._repeats = repeats
        self.find = Remembered(lambda text: disjoint(self._search(text)))

    def judge(self, text: str, prompt: str | None) -> Verdict:
        (found,) = self.replacements([text])
        return Verdict.certain(replaced(text, found) if self.redact else text, not found)

    def replacements(self, texts: Sequence[str]) -> list[list[Replacement]]:
        """Sorted, disjoint replacements for each of several texts that belong together."""
        found = [(text, self.find(text)) for text in texts]
        values = _values(found)
        if not values:
            return [[] for _ in texts]
        if self._repeats:
            known = Repeats(values)
            found = [
                (text, disjoint([*some, *(Entity(*again) for again in known.find(text))]))
                for text, some in found
            ]
            values = _values(found)
        stand_ins = dict(zip(values, self._stand_ins(values), strict=True))
        return [
            [Replacement(a, b, stand_ins[kind, text[a:b]]) for kind, a, b, _ in some]
            for text, some in found
        ]

    def unfinished(self, text: str) -> int:
        """Where a match begins that more text could complete or lengthen, or else the end."""
        return len(text)

    @abstractmethod
    def _search(self, text: str) -> Iterable[Entity]:
        """Everything found, in any order. Finds may overlap."""

    def _stand_ins(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        """What to write for each (entity type, value)."""
        return ["[REDACTED]"] * len(values)


def _values(found: Iterable[tuple[str, Sequence[Entity]]]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((kind, text[a:b]) for text, some in found for kind, a, b, _ in some))


def disjoint(entities: Iterable[Entity]) -> tuple[Entity, ...]:
    """Join what overlaps, so that no part of either is left showing."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda found: (found.start, -found.end)):
        if kept and entity.start < kept[-1].end:
            kept[-1] = kept[-1]._replace(end=max(kept[-1].end, entity.end))
        elif entity.end > entity.start:
            kept.append(entity)
    return tuple(kept)


def replaced(text: str, replacements: Iterable[Replacement]) -> str:
    """Where replacements overlap, the first covers both."""
    pieces, done = [], 0
    for start, end, new in sorted(replacements, key=lambda found: (found.start, -found.end)):
        if start >= done:
            pieces += [text[done:start], new]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def patience(text: str) -> float:
    """Seconds that a user's pattern may take, since it may backtrack without end."""
    return 1 + len(text) / 200_000


def open_match(pattern: regex.Pattern[str], text: str) -> int:
    """The start of the match, whole or partial, that runs up to the end of the text."""
    matches = pattern.finditer(text, partial=True, timeout=patience(text))
    return next((match.start() for match in matches if match.end() == len(text)), len(text))
