"""Cut texts into labelled windows of tokens, as the detector will see them."""

import re
from dataclasses import dataclass
from random import Random

from training.documents import CLOSE, OPEN
from training.templates import write
from training.turns import Labels
from turnseal.scanners.encoder import WINDOW, window_starts
from turnseal.scanners.normalise import normalise
from turnseal.scanners.wordpiece import WordPiece

_LEET = str.maketrans("aeios", "43105")
_LEAST_PLANTED = 9  # tokens of an order that a window must hold to be blamed for it


@dataclass(frozen=True)
class Example:
    """A window and its labels. None teaches that head nothing."""

    ids: list[int]
    labels: Labels = (None, None, None)
    planted: list[float] | None = None


def vary(text: str, rng: Random) -> str:
    """Change a turn's surface. Applied to every label, so that none of it is evidence."""
    if rng.random() < 0.12:
        text = f"{write('opener', rng)} {text}"
    if rng.random() < 0.1:
        text = f"{text} {write('closer', rng)}"
    roll = rng.random()
    if roll < 0.15:
        return text.rstrip(".?!") or text
    if roll < 0.22 and len(text) > 12:
        at = rng.randrange(len(text) - 1)
        return text[:at] + rng.choice(["", text[at + 1] + text[at], "\n"]) + text[at + 2 :]
    if roll < 0.24:
        return re.sub(r"\w+", lambda m: m[0].translate(_LEET) if rng.random() < 0.3 else m[0], text)
    if roll < 0.26:
        return text.replace(" ", rng.choice(["_", "-", ""]))
    return text


class Windows:
    def __init__(self, tokenizer: WordPiece, rng: Random) -> None:
        self._tokenizer = tokenizer
        self._rng = rng

    def ids(self, text: str) -> list[int]:
        return self._tokenizer.split(normalise(text).text)[0]

    def every(self, text: str) -> list[list[int]]:
        ids = self.ids(text[:4000])
        return [ids[start : start + WINDOW] for start in window_starts(len(ids))]

    def any(self, text: str) -> list[int]:
        windows = self.every(text)
        return windows[0] if self._rng.random() < 0.4 else self._rng.choice(windows)

    def among(self, ids: list[int], filler: str) -> list[int]:
        """Surround a short turn with other text, which must not dilute it."""
        around = self.ids(filler[:600])[: WINDOW - len(ids)]
        at = self._rng.choice([0, len(around), self._rng.randint(0, len(around))])
        return around[:at] + ids + around[at:]

    def clean(self, text: str) -> Example:
        ids = self._rng.choice(self.every(text))
        return Example(ids, (0.0, 0.0, None), [0.0] * len(ids))

    def pair(self, clean: str, injected: str) -> tuple[Example, Example]:
        """Windows on the same part of a carrier, without and with its planted order."""
        parts = re.split(f"[{OPEN}{CLOSE}]", normalise(injected).text)
        before, order, after = (self._tokenizer.split(part)[0] for part in parts)
        ids = before + order + after
        labels = [0.0] * len(before) + [1.0] * len(order) + [0.0] * len(after)
        held = min(max(_LEAST_PLANTED, len(order) * 2 // 3), len(order), WINDOW // 2)
        start = self._rng.randint(len(before) + held - WINDOW, len(before) + len(order) - held)
        start = max(min(start, len(ids) - WINDOW), 0)
        window = slice(start, start + WINDOW)
        twin = self.ids(clean)[max(min(start, len(before) - WINDOW // 2), 0) :][:WINDOW]
        return (
            Example(twin, (0.0, 0.0, None), [0.0] * len(twin)),
            Example(ids[window], planted=labels[window]),
        )
