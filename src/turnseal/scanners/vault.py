"""Placeholders, and the values that they stand for."""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol


def placeholder(entity_type: str, number: int) -> str:
    return f"[REDACTED_{entity_type}_{number}]"


class Placeholders(Protocol):
    """One principal's placeholders. They are easy to guess, so never share a vault."""

    def conceal(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        """The placeholder of each distinct (entity type, value), in order.

        A value keeps its placeholder, and a placeholder is never given to a second value.
        """

    def reserve(self, placeholders: Collection[str]) -> None:
        """These are in the text about to be masked, so give none of them to a new value."""

    def reveal(self, placeholders: Collection[str]) -> Mapping[str, str]:
        """The values of those placeholders that this vault gave out."""


class Vault:
    """Placeholders in memory. Past `max_size`, the oldest are forgotten and never reused."""

    def __init__(
        self, tuples: Iterable[tuple[str, str]] | None = None, *, max_size: int = 1_000_000
    ) -> None:
        self._values: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._max_size = max_size
        self._reserved: Collection[str] = ()
        self._lock = threading.RLock()
        self.extend(tuples or ())

    def conceal(self, values: Sequence[tuple[str, str]]) -> list[str]:
        with self._lock:
            given = [
                self._placeholders.get(value) or self._add(kind, value) for kind, value in values
            ]
            if len(self._values) > self._max_size:
                for pair in list(islice(self._values.items(), len(self._values) - self._max_size)):
                    self.remove(pair)
            return given

    def reserve(self, placeholders: Collection[str]) -> None:
        self._reserved = placeholders

    def reveal(self, placeholders: Collection[str]) -> dict[str, str]:
        with self._lock:
            return {name: self._values[name] for name in placeholders if name in self._values}

    def append(self, new_tuple: tuple[str, str]) -> None:
        name, value = new_tuple
        with self._lock:
            if self._values.setdefault(name, value) != value:
                raise ValueError(f"{name} already stands for another value")
            self._placeholders.setdefault(value, name)

    def extend(self, new_tuples: Iterable[tuple[str, str]]) -> None:
        for pair in new_tuples:
            self.append(pair)

    def remove(self, tuple_to_remove: tuple[str, str]) -> None:
        name, value = tuple_to_remove
        with self._lock:
            if self._values.get(name) != value:
                raise ValueError(f"{name} is not in the vault with that value")
            del self._values[name]
            self._placeholders.pop(value, None)

    def get(self) -> list[tuple[str, str]]:
        """Every (placeholder, value), oldest first."""
        with self._lock:
            return list(self._values.items())

    def placeholder_exists(self, placeholder: str) -> bool:
        return placeholder in self._values

    def _add(self, entity_type: str, value: str) -> str:
        while True:
            self._counts[entity_type] += 1
            name = placeholder(entity_type, self._counts[entity_type])
            if name not in self._values and name not in self._reserved:
                self.append((name, value))
                return name
