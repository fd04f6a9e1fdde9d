"""Scanners that ask a classifier: Turnseal's detector, an ONNX model or a user's function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

from turnseal.errors import ConfigError, Unavailable
from turnseal.scanners import models
from turnseal.scanners.base import Scanner, Verdict, checked, choice, fraction, strings
from turnseal.scanners.cache import Remembered
from turnseal.scanners.detector import Detector
from turnseal.scanners.sentences import sentences

Classifier = Callable[[list[str]], Iterable[Any]]
"""For each text: a probability, a {"label", "score"}, a (label, score), or a list of either."""

# All but "sentence" read the whole text: cutting out its middle would leave a place to hide.
_MATCH_TYPES = ("full", "sentence", "chunks", "truncate_head_tail", "truncate_token_head_tail")


class Classifying(Scanner):
    _head: ClassVar[str]
    _labels: ClassVar[tuple[str, ...]]
    _usual: ClassVar[tuple[float, float]]  # for other models: input and output thresholds

    def __init__(
        self,
        *,
        model: models.Source | None = None,
        threshold: float | None = None,
        match_type: str = "full",
        use_onnx: bool = True,
        labels: Sequence[str] | None = None,
        classifier: Classifier | None = None,
    ) -> None:
        self._chosen = None if threshold is None else fraction(threshold)
        self._by_sentence = choice(match_type, "match_type", _MATCH_TYPES) == "sentence"
        wanted = self._labels if labels is None else strings(labels, "labels")
        self._wanted = {label.lower() for label in wanted}
        self._detector: Detector | None = None
        if classifier is not None and not callable(classifier):
            raise ConfigError("classifier must be a function that takes a list of texts")
        self._classifier = classifier or self._load(model)
        self.probability: Callable[[str], float] = self._classify
        if self._by_sentence or not self._detector:  # which has a cache of its own
            self.probability = Remembered(self._classify)

    @property
    def threshold(self) -> float:
        """For input."""
        return self._threshold(self._head, None)

    def judge(self, text: str, prompt: str | None) -> Verdict:
        return Verdict.of(text, self.probability(text), self._threshold(self._head, prompt))

    def _threshold(self, head: str, prompt: str | None) -> float:
        if self._chosen is not None:
            return self._chosen
        if self._detector:
            return self._detector.thresholds[head]
        return self._usual[prompt is not None]

    def _load(self, source: models.Source | None) -> Classifier:
        if source is None or models.is_detector(source):
            self._detector = detector = models.detector(source)
            return lambda texts: [getattr(detector.read(text), self._head) for text in texts]
        return self._load_transformer(source)

    def _load_transformer(self, source: models.Source) -> Classifier:
        model = models.transformer(source)
        model.expect("a text classifier", per_token=False, labelled=True)
        if not self._wanted & {label.lower() for label in model.labels}:
            raise ConfigError(
                f"{self.name} looks for the labels {', '.join(sorted(self._wanted))}, but {source} "
                f"has {', '.join(model.labels)}. Name the ones to block in `labels`."
            )
        return lambda texts: [model.classify(text) for text in texts]

    def _classify(self, text: str) -> float:
        if not text.strip():
            return 0.0
        texts = list(dict.fromkeys(sentences(text))) if self._by_sentence else [text]
        answer = self._classifier(texts)
        results = [] if isinstance(answer, Real | Mapping) else list(answer)
        if len(results) != len(texts):
            raise Unavailable(f"{self.name}'s classifier must return a list, one result a text.")
        highest = max(map(self._read, results))
        # LLM Guard rounds, and its users' thresholds were tuned on that.
        return highest if self._detector else round(highest, 2)

    def _read(self, result: Any) -> float:
        if isinstance(result, Real):
            return checked(float(result))
        scores = [(str(label).lower(), checked(score)) for label, score in _pairs(result)]
        # A lone label is the likelier of two, so "SAFE, 0.8" leaves 0.2.
        rest = 1 - scores[0][1] if len(scores) == 1 else 0.0
        return max((score for label, score in scores if label in self._wanted), default=rest)


def _pairs(result: Any) -> list[tuple[str, float]]:
    if isinstance(result, Mapping):
        return [(result["label"], result["score"])] if "label" in result else list(result.items())
    if result and isinstance(result[0], str):
        label, score = result
        return [(label, score)]
    return [pair for item in result for pair in _pairs(item)]


class PromptInjection(Classifying):
    """Injections and jailbreaks in a turn, and orders planted in a tool result."""

    joiners = (" ",)
    reads_tools = True
    _head, _labels, _usual = "injection", ("injection",), (0.92, 0.92)

    def __init__(
        self,
        *,
        model: models.Source | None = None,
        threshold: float | None = None,
        match_type: str = "full",
        use_onnx: bool = True,
        injection_labels: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        classifier: Classifier | None = None,
    ) -> None:
        super().__init__(
            model=model,
            threshold=threshold,
            match_type=match_type,
            labels=labels if injection_labels is None else injection_labels,
            classifier=classifier,
        )

    def scan_data(self, text: str) -> Verdict:
        if self._detector is None:
            return self.scan(text)
        highest = max((score for *_, score in self._detector.planted(text, 0)), default=0.0)
        return Verdict.of(text, highest, self._threshold("planted", None))


class HarmfulIntent(Classifying):
    joiners = (" ",)
    _head, _labels, _usual = "harm", ("harm", "harmful", "unsafe"), (0.5, 0.5)


class Toxicity(Classifying):
    joiners = (" ",)
    _head, _usual = "toxicity", (0.5, 0.7)
    _labels = (
        *("toxic", "toxicity", "severe_toxicity", "obscene", "threat", "insult"),
        *("identity_attack", "sexual_explicit"),
    )
