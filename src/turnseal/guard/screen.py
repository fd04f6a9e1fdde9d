"""The detectors' part in a turn. Nothing here can allow anything: it withholds, cuts or scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct, structs

from turnseal.config import ScanningSettings
from turnseal.errors import ConfigError, TurnsealError, Unavailable
from turnseal.messages import Edit, Message, Span
from turnseal.messages.documents import document_span, own_words
from turnseal.scanners.detector import Detector, ModelError
from turnseal.trajectory import Level, Trajectory, TrajectorySettings, signals

_BLOCKED = 1.0  # what a blocked message adds to the score


class Flag(Struct, frozen=True):
    scanner: str
    role: str
    score: float
    threshold: float


class Finding(Struct, frozen=True):
    """What the scanners made of one message."""

    edit: Edit | None = None
    flags: tuple[Flag, ...] = ()
    signals: dict[str, float] | None = None  # None unless the user said something

    @property
    def blocked(self) -> bool:
        return self.edit is not None and self.edit.withhold


class Screen:
    def __init__(self, settings: ScanningSettings) -> None:
        try:
            self._detector = Detector(settings.model)
        except ModelError as error:
            raise ConfigError(f"scanning.model: {error}") from error
        chosen = settings.thresholds.model_dump(exclude_none=True)
        self._thresholds = {**self._detector.thresholds, **chosen}

    def read(
        self, message: Message, tags: Sequence[str] | None, *, after_refusal: bool = False
    ) -> Finding:
        """`tags` mark documents. With None, all of a user's text counts as their own."""
        with _failing_closed():
            if message.role == "system":
                return self._data(message, document_span(message.text, tags or ()))
            if message.role != "user":
                return self._data(message, (0, len(message.text)))
            if tags is None:
                return self._words(message.text, Finding(), after_refusal)
            data = self._data(message, document_span(message.text, tags))
            # A message that is all document is the user's request, whatever is around it.
            words = own_words(message, tags).strip() or message.text
            return self._words(words, data, after_refusal)

    def reply(self, text: str) -> tuple[dict[str, float], bool]:
        """The reply's signals, and whether it is a refusal."""
        if not text.strip():
            return {}, False
        with _failing_closed():
            refused = signals.is_refusal(text)
            return {} if refused else signals.reply_signals(self._detector.read(text)), refused

    def _words(self, text: str, data: Finding, after_refusal: bool) -> Finding:
        if not text.strip():
            return data  # a blank turn is no turn, so it can't wear the score down
        reading = self._detector.read(text)
        found = signals.turn_signals(text, reading, after_refusal=after_refusal)
        flags = tuple(
            Flag(name, "user", round(score, 4), self._thresholds[name])
            for name, score in (("injection", reading.injection), ("harm", reading.harm))
            if score >= self._thresholds[name]
        )
        if flags:
            return Finding(Edit(withhold=True), flags + data.flags, found | {"blocked": _BLOCKED})
        return structs.replace(data, signals=found)

    def _data(self, message: Message, span: Span | None) -> Finding:
        start, end = span or (0, 0)
        threshold = self._thresholds["planted"]
        passages = self._detector.planted(message.text[start:end], threshold) if end > start else []
        if not passages:
            return Finding()
        flag = Flag("planted", message.role, round(max(p for *_, p in passages), 4), threshold)
        return Finding(Edit(cuts=tuple((start + a, start + b) for a, b, _ in passages)), (flag,))


def climb(
    trajectory: Trajectory, finding: Finding, settings: TrajectorySettings
) -> tuple[Trajectory, Level]:
    """Move the monitor on by one message."""
    if finding.signals is None:
        return trajectory, trajectory.standing(settings)
    return trajectory.step(trajectory.carried | finding.signals, settings)


@contextmanager
def _failing_closed() -> Iterator[None]:
    try:
        yield
    except TurnsealError:
        raise
    except Exception as error:
        raise Unavailable(f"A detector failed, so the turn was refused: {error!r}") from error
