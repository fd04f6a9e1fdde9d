"""Run the ONNX encoder over a text of any length, in overlapping windows."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from turnseal.scanners.wordpiece import WordPiece

WINDOW = 62  # tokens, without the two that open and close each window
STRIDE = 44
SMOOTHING = 4  # A passage needs this many suspect tokens in a row: one odd word is not enough.
# Where windows overlap, a token is judged mostly by the one that sees both sides of it.
_TRUST = np.minimum(np.arange(1, WINDOW + 1), np.arange(WINDOW, 0, -1)).astype(np.float32)


@dataclass(frozen=True)
class Scores:
    """Probabilities for a whole text, and for each of its tokens being planted."""

    injection: float
    harm: float
    toxicity: float
    planted: list[float]
    offsets: list[tuple[int, int]]


def window_starts(length: int) -> Iterator[int]:
    """Where the windows over `length` tokens begin. The last is moved back to be a full one."""
    last = max(length - WINDOW, 0)
    yield from range(0, last, STRIDE)
    yield last


def open_session(path: Path) -> Any:
    """On the caller's thread, so that requests run side by side and none waits for a pool."""
    # ONNX Runtime reports to its maker by default, and reads this as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(
        str(path),
        options,
        providers=["CPUExecutionProvider"],
        # The fused kernel takes five times as long as the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )


class Encoder:
    def __init__(self, folder: Path) -> None:
        self._session = open_session(folder / "model.onnx")
        self._tokenizer = WordPiece((folder / "vocab.txt").read_text("utf-8").splitlines())

    def score(self, text: str) -> Scores:
        pieces, offsets = self._tokenizer.split(text)
        ids = np.array(pieces, dtype=np.int64)
        if not ids.size:
            return Scores(0.0, 0.0, 0.0, [], [])
        intent = np.full(3, -np.inf, dtype=np.float32)
        planted, weights = np.zeros((2, ids.size), dtype=np.float32)
        # One window a call: activations are quantised per call, so batching would let one
        # window change another's score. On one thread it would be no faster.
        for start in window_starts(ids.size):
            window = slice(start, start + WINDOW)
            heads, tokens = self._session.run(["intent", "planted"], {"ids": ids[window]})
            np.maximum(intent, heads, out=intent)
            planted[window] += tokens * _TRUST[: tokens.size]
            weights[window] += _TRUST[: tokens.size]
        injection, harm, toxicity = _probabilities(intent)
        return Scores(
            injection, harm, toxicity, _probabilities(_smooth(planted / weights)), offsets
        )


def _smooth(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give each token the best mean of a run that holds it, but never more than its own score."""
    width = min(SMOOTHING, logits.size)
    means = np.convolve(logits, np.full(width, 1 / width, dtype=np.float32), "valid")
    best = np.full_like(logits, -np.inf)
    for shift in range(width):
        covered = best[shift : shift + means.size]
        np.maximum(covered, means, out=covered)
    return np.minimum(best, logits)


def _probabilities(logits: NDArray[np.float32]) -> list[float]:
    # NaN compares false with every threshold, so it would let everything through.
    if not np.isfinite(logits).all():
        raise ValueError("the detector's model gave a score that is not a number")
    values: list[float] = (0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)).tolist()
    return values
