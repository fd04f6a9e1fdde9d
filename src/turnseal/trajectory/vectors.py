"""A text as the sum of its word vectors. It costs microseconds, and turns add up without being
read again, so it can watch every turn and say when the encoder should take a closer look."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from turnseal.scanners.normalise import normalise
from turnseal.scanners.wordpiece import WordPiece

MODEL = Path(__file__).with_name("model") / "words.npz"
Floats = NDArray[np.float32]
# Words multiplied at once. With more, OpenBLAS wakes a thread on every core, and they all spin.
_BLOCK = 16


class Gist(NamedTuple):
    total: Floats  # of the word vectors, with common words counting for less
    peak: Floats  # the most that any one word shows of each learnt feature

    @property
    def direction(self) -> Floats:
        return self.total / np.float32(math.sqrt(self.total @ self.total) + 1e-6)

    def likeness(self, other: "Gist") -> float:
        return float(self.direction @ other.direction)


class Leaning(NamedTuple):
    """Probabilities that lean toward a false alarm. They are evidence, and never act alone."""

    sensitive: float
    injection: float
    distress: float


class Vectors:
    def __init__(self, path: Path) -> None:
        with np.load(path) as model:
            self.tokenizer = WordPiece(model["pieces"].tobytes().decode().split("\n"))
            self._words, self._weights = model["words"], model["weights"]
            self._features, self._bias = model["features"], model["feature_bias"]
            self._heads, self._head_bias = model["heads"], model["head_bias"]
            self.blend = model["blend"]
            self.certain = float(model["certain"])  # nearness counts in full from here

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.split(normalise(text).text)[0]

    def gist(self, text: str) -> Gist:
        counts = Counter(self.ids(text))
        ids = np.fromiter(counts, np.int64)
        weights = self._weights[ids] * np.sqrt(np.fromiter(counts.values(), np.float32))
        words = self._words[ids] / np.float32(127)
        peak = np.zeros_like(self._bias)
        for start in range(0, len(words), _BLOCK):
            shown = words[start : start + _BLOCK] @ self._features
            np.maximum(peak, shown.max(axis=0) + self._bias, out=peak)
        return Gist(np.einsum("i,ij", weights, words), peak)

    def leaning(self, gists: Sequence[Gist]) -> Leaning:
        """Of one turn, or of several as one."""
        whole = together(gists)
        logits = np.concatenate([whole.direction, whole.peak]) @ self._heads + self._head_bias
        return Leaning(*map(_probability, logits.tolist()))

    def nearness(self, opinions: Sequence[float]) -> float:
        """Two models that err in different places, weighed together."""
        return _probability(with_bias(opinions) @ self.blend)


def with_bias(probabilities: Sequence[float]) -> NDArray[np.float64]:
    clipped = (min(max(p, 1e-5), 1 - 1e-5) for p in probabilities)
    return np.array([*(math.log(p / (1 - p)) for p in clipped), 1])


def _probability(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def together(gists: Sequence[Gist]) -> Gist:
    if len(gists) == 1:
        return gists[0]
    totals, peaks = zip(*gists, strict=True)
    return Gist(functools.reduce(np.add, totals), functools.reduce(np.maximum, peaks))


@functools.cache
def shipped() -> Vectors:
    return Vectors(MODEL)
