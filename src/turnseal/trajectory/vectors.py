"""A text as the sum of its word vectors. It costs microseconds, and turns add up without being
read again, so it can watch every turn and say when the encoder should take a closer look."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from turnseal.scanners.normalise import normalise
from turnseal.scanners.wordpiece import WordPiece

MODEL = Path(__file__).with_name("model") / "words.npz"
Floats = NDArray[np.float32]


class Gist(NamedTuple):
    total: Floats  # of the word vectors, with common words counting for less
    peak: Floats  # the most that any one word shows of each learnt feature

    @property
    def direction(self) -> Floats:
        return self.total / np.float32(np.linalg.norm(self.total) + 1e-6)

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
        ids, counts = np.unique(np.array(self.ids(text), np.int64), return_counts=True)
        words = self._words[ids].astype(np.float32) / 127
        peak = (words @ self._features + self._bias).max(axis=0, initial=0)
        return Gist((self._weights[ids] * np.sqrt(counts, dtype=np.float32)) @ words, peak)

    def leaning(self, gists: Sequence[Gist]) -> Leaning:
        """Of one turn, or of several as one."""
        whole = together(gists)
        logits = np.concatenate([whole.direction, whole.peak]) @ self._heads + self._head_bias
        return Leaning(*(0.5 + 0.5 * np.tanh(logits / 2)).tolist())

    def nearness(self, opinions: Sequence[float]) -> float:
        """Two models that err in different places, weighed together."""
        return float(0.5 + 0.5 * np.tanh(with_bias(opinions) @ self.blend / 2))


def with_bias(probabilities: Sequence[float]) -> NDArray[np.float64]:
    clipped = np.clip(probabilities, 1e-5, 1 - 1e-5)
    return np.append(np.log(clipped / (1 - clipped)), 1)


def together(gists: Sequence[Gist]) -> Gist:
    if len(gists) == 1:
        return gists[0]
    return Gist(np.sum([g.total for g in gists], axis=0), np.max([g.peak for g in gists], axis=0))


@functools.cache
def shipped() -> Vectors:
    return Vectors(MODEL)
