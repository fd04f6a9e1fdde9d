"""How close a passage is to a list of topics."""

import math
from collections.abc import Sequence

import numpy as np

from turnseal.scanners.transformer import Floats, Transformer

_PHRASINGS = ("{}", "a question about {}", "This text is about {}.", "Let's talk about {}.")
# Their mean is what every topic has in common, and each explains away what is nearer to it.
_EVERYDAY = (
    *("shopping", "travel", "food", "work", "software", "science", "money", "family", "music"),
    *("sport", "school", "weather", "small talk", "customer service", "books", "animals"),
)
_RIVAL_WEIGHT = 0.3
_SAME_TOPIC = 0.35  # An everyday topic this close to a banned one is no rival to it.
_MIDPOINT, _SLOPE = 0.155, 20  # fitted to the default model


class Topics:
    def __init__(self, model: Transformer, names: Sequence[str]) -> None:
        model.expect("a sentence-embedding model", per_token=True, labelled=False)
        self._model = model
        everyday = self._directions(_EVERYDAY)
        common = everyday.mean(axis=0)
        self._banned = _unit(self._directions(names) - common)
        self._everyday = _unit(everyday - common)
        self._rivals = self._banned @ self._everyday.T < _SAME_TOPIC

    def __call__(self, passage: str) -> float:
        """From 0 to 1, for the closest topic."""
        margin = max(map(self._margin, self._model.embed(passage)))
        return 1 / (1 + math.exp(_SLOPE * (_MIDPOINT - margin)))

    def _margin(self, vector: Floats) -> float:
        rival = (self._rivals * (self._everyday @ vector)).max(axis=1)
        return float((self._banned @ vector - _RIVAL_WEIGHT * rival).max())

    def _directions(self, names: Sequence[str]) -> Floats:
        vectors = [[self._model.embed(way.format(name))[0] for way in _PHRASINGS] for name in names]
        return _unit(np.array(vectors).mean(axis=1))


def _unit(rows: Floats) -> Floats:
    scaled: Floats = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return scaled
