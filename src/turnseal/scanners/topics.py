"""Topics that the user names, found by meaning with a sentence-embedding model."""

from collections.abc import Iterator, Sequence

from turnseal.scanners import models
from turnseal.scanners.base import Scanner, Verdict, fraction, strings
from turnseal.scanners.cache import Remembered
from turnseal.scanners.sentences import sentences

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_SHORTEST = 24  # characters; shorter sentences are read with the next


class BanTopics(Scanner):
    """A text is as close to a topic as its closest sentence is."""

    joiners = (" ",)

    def __init__(
        self,
        topics: Sequence[str],
        *,
        threshold: float | None = None,
        model: models.Source | None = None,
        use_onnx: bool = True,
    ) -> None:
        from turnseal.scanners.meaning import Topics

        names = strings(topics, "topics")
        self._threshold = None if threshold is None else fraction(threshold)
        self._closeness = Remembered(Topics(models.transformer(model or DEFAULT_MODEL), names))

    def judge(self, text: str, prompt: str | None) -> Verdict:
        usual = 0.6 if prompt is None else 0.75
        threshold = usual if self._threshold is None else self._threshold
        return Verdict.of(text, max(map(self._closeness, _passages(text)), default=0), threshold)


def _passages(text: str) -> Iterator[str]:
    held = ""
    for sentence in sentences(text):
        held = f"{held} {sentence}".lstrip()
        if len(held) >= _SHORTEST:
            yield held
            held = ""
    if held:
        yield held
