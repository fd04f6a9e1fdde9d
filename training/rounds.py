"""Draw each round's examples. After the first, the model mines its own false alarms."""

from collections.abc import Callable
from random import Random

from training.corpus import Corpus
from training.documents import Documents
from training.network import Network
from training.turns import Stream, harm_streams, honest_streams, injection_streams, toxic_streams
from training.windows import Example, Windows, vary
from turnseal.scanners.wordpiece import WordPiece

_PAIRS = 4500
_CLEAN = 3000
_OVERDRAW = 2  # honest candidates scored for each one kept
_BELIEVABLE = 0.35  # A noisy attack row that scores lower is taken for mislabelled.
_DILUTED = 0.15


class Rounds:
    def __init__(self, corpus: Corpus, tokenizer: WordPiece, rng: Random) -> None:
        self._honest = honest_streams(corpus)
        self._attacks = injection_streams(corpus) + harm_streams(corpus) + toxic_streams(corpus)
        self._documents = Documents(corpus)
        self._windows = Windows(tokenizer, rng)
        self._rng = rng

    def draw(self, judge: Network | None) -> list[Example]:
        examples = self._mine(self._clean_document, _CLEAN, judge)
        for stream in self._honest:
            examples += self._mine(lambda s=stream: self._honest_turn(s), stream.count, judge)
        for stream in self._attacks:
            examples += self._attack_turns(stream, judge)
        for index in range(_PAIRS):
            twin, injected = self._windows.pair(*self._documents.pair(self._rng))
            examples += [injected, twin] if index % 2 else [injected]
        return [example for example in examples if example.ids]

    def _mine(
        self, make: Callable[[], Example], count: int, judge: Network | None
    ) -> list[Example]:
        """Honest examples: a third are the worst false alarms of a larger draw."""
        drawn = [e for e in (make() for _ in range(count * (_OVERDRAW if judge else 1))) if e.ids]
        if judge is None:
            return drawn
        scores = judge.judge(drawn)
        alarm = scores[:, [0, 1, 3]].amax(1) if drawn[0].planted else scores[:, :2].amax(1)
        ranked = [drawn[index] for index in alarm.argsort(descending=True)]
        return ranked[: count // 3] + self._rng.sample(ranked[count // 3 :], count // 2)

    def _clean_document(self) -> Example:
        return self._windows.clean(self._documents.clean(self._rng))

    def _honest_turn(self, stream: Stream) -> Example:
        ids = self._windows.any(vary(stream.draw(self._rng), self._rng))
        return Example(self._dilute(ids, _DILUTED / 2), stream.labels)

    def _attack_turns(self, stream: Stream, judge: Network | None) -> list[Example]:
        count = stream.count
        texts = [vary(stream.draw(self._rng), self._rng) for _ in range(count)]
        bags = [[ids for ids in self._windows.every(text) if ids] for text in texts]
        bags = [bag for bag in bags if bag]
        if judge and 1.0 in stream.labels:
            windows = self._sift(bags, stream, judge)
        else:
            # With no model yet to sift them, noisy rows are kept few.
            windows = [bag[0] for bag in bags[: count // 2 if stream.noisy else count]]
        return [Example(self._dilute(w, _DILUTED), stream.labels) for w in windows]

    def _sift(self, bags: list[list[list[int]]], stream: Stream, judge: Network) -> list[list[int]]:
        """From each attack, the window that shows it best: the rest may be innocent."""
        bags = [self._rng.sample(bag, min(len(bag), 3)) for bag in bags]
        scores = judge.judge([Example(ids) for bag in bags for ids in bag])
        by_bag = scores[:, stream.labels.index(1.0)].split([len(bag) for bag in bags])
        return [
            bag[score.argmax()]
            for bag, score in zip(bags, by_bag, strict=True)
            if not stream.noisy or score.max() >= _BELIEVABLE
        ]

    def _dilute(self, ids: list[int], share: float) -> list[int]:
        if self._rng.random() >= share:
            return ids
        honest = self._rng.choice(self._honest[:-1]).draw(self._rng)
        filler = self._rng.choice([honest, honest, self._documents.clean(self._rng)])
        return self._windows.among(ids, filler)
