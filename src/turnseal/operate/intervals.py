"""Rates with their 95% Wilson intervals."""

import math
from collections.abc import Iterable
from typing import Self

from msgspec import Struct

Z95 = 1.959964


class Rate(Struct, frozen=True):
    """Nothing measured is None, and never zero."""

    count: int
    of: int
    rate: float | None
    low: float
    high: float

    @classmethod
    def among(cls, happened: Iterable[bool]) -> Self:
        seen = list(happened)
        return cls.counted(sum(seen), len(seen))

    @classmethod
    def counted(cls, count: int, n: int) -> Self:
        if not n:
            return cls(0, 0, None, 0, 1)
        middle = (count + Z95**2 / 2) / (n + Z95**2)
        half = Z95 * math.sqrt(count * (n - count) / n + Z95**2 / 4) / (n + Z95**2)
        low, high = middle - half if count else 0.0, middle + half if count < n else 1.0
        return cls(count, n, count / n, low, high)

    def __str__(self) -> str:
        if self.rate is None:
            return "not measured"
        return f"{self.rate:.1%} ({self.count}/{self.of}; {self.low:.1%} to {self.high:.1%})"


def trials_needed(bound: float) -> int:
    """The fewest trials whose interval can end at or below `bound`: those with no event at all."""
    return math.ceil(Z95**2 * (1 - bound) / bound)
