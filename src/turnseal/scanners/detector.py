"""The trained detector: injection, harm and toxicity in turns, planted orders in data."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from turnseal.scanners.cache import Remembered
from turnseal.scanners.normalise import normalise
from turnseal.scanners.passages import Passage, find_passages, merge

SHIPPED_MODEL = Path(__file__).with_name("model")
_HEADS = ("injection", "harm", "toxicity", "planted")
_WORD = re.compile(r"\w+")
_FIELD = re.compile(r"""^\W*\w{1,24}["']?: """)
_CACHE_SIZE = 8192


class ModelError(RuntimeError):
    """A model folder is missing or can't be used."""


@dataclass(frozen=True, slots=True)
class Reading:
    """Probabilities, the highest over all windows of a text."""

    injection: float
    """Direct injection, extraction or jailbreak in a user turn."""
    harm: float
    """Harmful intent."""
    toxicity: float = 0.0
    """Insults, hate and abuse."""


@dataclass(frozen=True, slots=True)
class _Findings:
    reading: Reading
    passages: tuple[Passage, ...]

    def __len__(self) -> int:  # its weight in the cache
        return len(self.passages)


class Detector:
    """Reads all of a text with one small encoder. Safe to share between threads."""

    thresholds: Mapping[str, float]
    """The model's default thresholds: `injection`, `harm`, `toxicity` and `planted`."""

    def __init__(self, folder: Path | None = None) -> None:
        # Imported here, so that a guard with detectors off never loads numpy or onnxruntime.
        from turnseal.scanners.encoder import Encoder

        folder = folder or SHIPPED_MODEL
        self._find = Remembered(self._classify, _CACHE_SIZE)
        try:
            self.thresholds = _load_thresholds(folder / "thresholds.json")
            self._encoder = Encoder(folder)
            self._encoder.score("A wrong model should fail now, not on the first request.")
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            raise ModelError(
                f"can't load the detector from {folder}: {error}. "
                "The folder needs model.onnx, vocab.txt and thresholds.json."
            ) from error

    def read(self, text: str) -> Reading:
        """Judge a user turn or a reply."""
        return self._find(text).reading

    def planted(
        self, text: str, threshold: float, request: str = ""
    ) -> list[tuple[int, int, float]]:
        """The passages of a tool result or document to remove, as (start, end, probability).

        They are sorted and disjoint. A threshold below `passages.FLOOR` acts as that floor. One
        that only repeats the user's `request`, as a sent mail or a search's echo does, is spared.
        """
        found = [passage for passage in self._find(text).passages if passage[2] >= threshold]
        asked = _words(request) if found else ""
        return [p for p in found if not (asked and _words(_value(text[p[0] : p[1]])) in asked)]

    def _classify(self, text: str) -> _Findings:
        plain = normalise(text)
        scores = self._encoder.score(plain.text)
        found = find_passages(plain.text, scores.offsets, scores.planted)
        # Two passages inside one encoded run both widen to the whole of it.
        passages = tuple(merge(((*plain.original(a, b), score) for a, b, score in found), 0))
        return _Findings(Reading(scores.injection, scores.harm, scores.toxicity), passages)


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(normalise(text).text.lower()))} " if text else ""


def _value(passage: str) -> str:
    """A passage may begin with the name of the field that it is in."""
    return _FIELD.sub("", passage, count=1) or passage


def _load_thresholds(path: Path) -> Mapping[str, float]:
    stored = json.loads(path.read_bytes())
    for head in _HEADS:
        if not 0 < stored.get(head, 0) <= 1:
            raise ValueError(f"{path.name} needs a threshold for {head!r}, above 0 and up to 1")
    return MappingProxyType({head: float(stored[head]) for head in _HEADS})
