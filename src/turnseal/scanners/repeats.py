"""Find any number of known values in one pass over a text."""

import re
from collections.abc import Iterable, Iterator

_WORD = re.compile(r"[^\W_]+")
_LONGEST = 256  # Longer values have a shape of their own, and would make the search quadratic.
_FEW = 64


class Repeats:
    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        self._types: dict[str, str] = {}
        self._places: dict[str, set[tuple[int, int]]] = {}  # by first word: its offset, the length
        for entity_type, value in values:
            if 2 < len(value) <= _LONGEST and (word := _WORD.search(value)):
                self._types.setdefault(value, entity_type)
                self._places.setdefault(word[0], set()).add((word.start(), len(value)))

    def find(self, text: str) -> Iterator[tuple[str, int, int]]:
        if len(self._types) < _FEW and not any(value in text for value in self._types):
            return
        for word in _WORD.finditer(text):
            for lead, length in self._places.get(word[0], ()):
                start, end = word.start() - lead, word.start() - lead + length
                if (value := text[start:end]) in self._types and not text[end : end + 1].isalnum():
                    yield self._types[value], start, end
