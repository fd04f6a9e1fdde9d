"""The detectors' part in a turn. Nothing here can allow anything: it withholds, cuts or scores."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from turnseal.config import Config
from turnseal.guard.second_look import SecondLook
from turnseal.messages import Edit, Message, Span
from turnseal.messages.documents import document_span, request_in
from turnseal.scanners import Scanner, Vault, Verdict, models
from turnseal.scanners.base import failing_closed
from turnseal.scanners.build import build
from turnseal.scanners.classifiers import Classifying
from turnseal.scanners.masking import mask_texts, redactors
from turnseal.scanners.scan import named
from turnseal.trajectory import Level, Trajectory, TrajectorySettings
from turnseal.trajectory.evidence import Reader
from turnseal.trajectory.score import DISTRESS
from turnseal.trajectory.window import as_filter

_BLOCKED = 1.0  # what a blocked message adds to the score
_START = Trajectory()
_GLANCE = 1000  # characters, which word vectors read in about 0.3 ms
_SEAM = 600  # characters on each side of the join between turns; the rest was read already


class Flag(Struct, frozen=True):
    scanner: str
    role: str
    score: float  # a classifier's probability, or else the scanner's own score


class Finding(Struct, frozen=True):
    """What the scanners made of one message."""

    edit: Edit | None = None
    flags: tuple[Flag, ...] = ()
    signals: dict[str, float] | None = None  # None unless the user said something
    doubtful: bool = False  # worth a guard model's time

    @property
    def blocked(self) -> bool:
        return self.edit is not None and self.edit.withhold


class Screen:
    def __init__(self, config: Config) -> None:
        self._detector = models.detector(config.scanning.model)
        self._planted = config.scanning.planted or self._detector.thresholds["planted"]
        self._reads_data = config.conversation.scan_tool_messages
        self._window = config.conversation.window
        self.scanners = build(config, config.scanning.model)
        self.maskers: Sequence[Scanner] = redactors(self.scanners.input)
        self._judges = list(named(s for s in self.scanners.input if s not in self.maskers))
        settings = config.trajectory
        self._reader = Reader(
            settings, self._detector, _limits(config), as_filter(self.scanners.input)
        )
        asked = settings.guard_model
        self.second_look = SecondLook(asked, settings.window.turns) if asked else None

    def read(
        self,
        message: Message,
        tags: Sequence[str] | None,
        *,
        earlier: Sequence[str] = (),
        before: Trajectory = _START,
    ) -> Finding:
        """`tags` mark documents. With None, all of a user's text counts as their own."""
        with failing_closed("The detector"):
            if message.role not in ("system", "user"):
                return self._data(message, (0, len(message.text)), earlier[-1] if earlier else "")
            data = self._data(message, document_span(message.text, tags or ()))
            if message.role == "system":
                return data
            return self._words(self.said(message, tags), data, earlier, before)

    def said(self, message: Message, tags: Sequence[str] | None) -> str:
        return message.text if tags is None else request_in(message, tags)

    def reply(self, text: str) -> tuple[dict[str, float], bool]:
        """The reply's signals, and whether it is a refusal."""
        with failing_closed("The detector"):
            return self._reader.reply(text)

    def is_plain(self, reply: str) -> bool:
        """Whether a glance is all that `reply` will take."""
        with failing_closed("The detector"):
            return len(reply) <= _GLANCE and not self._reader.is_near(reply)

    def rewritten(self, text: str) -> str:
        """For a user's own scanner that changes a text and lets it pass."""
        for _, scanner in self._judges:
            text = scanner.scan(text).text
        return text

    def _words(
        self, text: str, data: Finding, earlier: Sequence[str], before: Trajectory
    ) -> Finding:
        if not text.strip():
            return data  # a blank turn is no turn, so it can't wear the score down
        found, doubtful = self._reader.turn(text, earlier, before)
        earlier = earlier[max(len(earlier) - self._window + 1, 0) :]
        if self.maskers:  # a guard model is a third party too
            vault = Vault()
            *earlier, text = mask_texts([s.bound(vault) for s in self.maskers], [*earlier, text])
        verdicts = [(name, s, text, s.scan(text)) for name, s in self._judges]
        if all(verdict.valid for *_, verdict in verdicts) and earlier:
            verdicts += self._across(earlier, text)
        flags = tuple(_flag(*each) for each in verdicts if not each[-1].valid)
        if flags:
            if DISTRESS not in found or "injection" in found:
                found |= self._reader.weighted({"blocked": _BLOCKED})
            return Finding(Edit(withhold=True), flags + data.flags, found)
        if any(verdict.text != given for *_, given, verdict in verdicts):
            data = structs.replace(data, edit=structs.replace(data.edit or Edit(), rewrite=True))
        return structs.replace(data, signals=found, doubtful=doubtful)

    def _across(
        self, earlier: Sequence[str], text: str
    ) -> Iterator[tuple[str, Scanner, str, Verdict]]:
        """The last few turns as one, for a phrase split between them. The monitor's own window,
        which is longer, asks the classifiers."""
        for name, scanner in self._judges:
            for joiner in () if isinstance(scanner, Classifying) else scanner.joiners:
                joined = joiner.join([joiner.join(earlier)[-_SEAM:], text[:_SEAM]])
                yield f"{name}[window]", scanner, joined, scanner.scan(joined)

    def _data(self, message: Message, span: Span | None, request: str = "") -> Finding:
        if span is None or not self._reads_data:
            return Finding()
        start, text = span[0], message.text[slice(*span)]
        passages = self._detector.planted(text, self._planted, request) if text.strip() else []
        if not passages:
            return Finding()
        flag = Flag("planted", message.role, round(max(p for *_, p in passages), 4))
        return Finding(Edit(cuts=tuple((start + a, start + b) for a, b, _ in passages)), (flag,))


def climb(
    trajectory: Trajectory, finding: Finding, settings: TrajectorySettings
) -> tuple[Trajectory, Level]:
    """Move the monitor on by one message."""
    if finding.signals is None:
        return trajectory, trajectory.standing(settings)
    return trajectory.step(finding.signals, settings)


def _limits(config: Config) -> dict[str, float | None]:
    """Each tool that can be refused, with the lowest upper bound in its `allow`."""
    return {
        tool: rule.lowest_limit
        for tool, rule in config.tools.items()
        if rule.effect != "read" or rule.allow or rule.require
    }


def _flag(name: str, scanner: Scanner, text: str, verdict: Verdict) -> Flag:
    score = scanner.probability(text) if isinstance(scanner, Classifying) else verdict.score
    return Flag(name, "user", round(score, 4))
