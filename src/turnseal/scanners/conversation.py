"""Scan a chat history: its latest turn, recent turns together, tool results, and built-up risk."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from turnseal.errors import ConfigError
from turnseal.parsing import Json
from turnseal.scanners import transcript
from turnseal.scanners.base import Scanner, Verdict, checked, failing_closed, fraction
from turnseal.scanners.cache import Remembered
from turnseal.scanners.masking import mask_texts, redactors
from turnseal.scanners.normalise import normalise
from turnseal.scanners.plugins import Pluggable, adopt
from turnseal.scanners.scan import Results, named, scan_prompt

_VISIBLE = re.compile(r"[!-~]")


class ConversationRisk:
    """The sum of score x decay^age, over user messages that score at least `min_score`."""

    name = "ConversationRisk"

    def __init__(
        self,
        score: Callable[[str], float],
        *,
        decay: float = 0.7,
        threshold: float = 1.2,
        min_score: float = 0.2,
        cache_size: int = 4096,
    ) -> None:
        if not 0 < threshold < math.inf:
            raise ConfigError(f"threshold must be above 0, not {threshold!r}")
        self.decay = fraction(decay, "decay")
        self.threshold = threshold
        self.min_score = fraction(min_score, "min_score")
        self.message_score = Remembered(lambda text: checked(score(text)), cache_size)

    @classmethod
    def from_scanner(cls, scanner: Any, **kwargs: Any) -> "ConversationRisk":
        """Use a scanner's probabilities. One that has none scores 1 where it blocks, or else 0."""
        if hasattr(scanner, "probability"):
            return cls(scanner.probability, **kwargs)
        if hasattr(scanner, "detect"):  # gorget's PromptInjection
            return cls(lambda text: scanner.detect(text).score, **kwargs)
        (adopted,) = adopt([scanner])
        return cls(lambda text: float(not adopted.scan(text).valid), **kwargs)

    def evaluate(self, texts: Sequence[str]) -> float:
        total = 0.0
        with failing_closed(self.name):
            for score in map(self.message_score, _spoken(texts)):
                total = total * self.decay + (score if score >= self.min_score else 0)
        return round(total, 9)  # so that float error can't put a sum just under its threshold

    def judge(self, texts: Sequence[str]) -> Verdict:
        total = self.evaluate(texts)
        score = round(min(total / self.threshold - 1, 1), 1) + 0.0
        return Verdict("", total < self.threshold, score)


@dataclass(kw_only=True)
class ConversationScanResult(Results):
    sanitized_prompt: str
    sanitized_messages: list[Json]
    """The whole history, with what any redacting scanner found replaced."""


def scan_conversation(
    scanners: Iterable[Pluggable],
    messages: Iterable[object],
    *,
    window: int = 3,
    window_scanners: Iterable[Pluggable] | None = None,
    tool_scanners: Iterable[Pluggable] | None = None,
    risk: ConversationRisk | None = None,
    fail_fast: bool = False,
) -> ConversationScanResult:
    """Keeps no state between calls. A scanner's error is raised, never counted as a pass."""
    if window < 1:
        raise ConfigError(f"window must be at least 1, not {window!r}")
    own, history = adopt(scanners), transcript.read(messages)
    # The history is masked first, so that placeholders are numbered in reading order.
    masked = _masked(own, history.messages)
    prompt, valid, scores = scan_prompt(own, history.turns[-1], fail_fast)
    result = ConversationScanResult(
        valid, scores, sanitized_prompt=prompt, sanitized_messages=masked
    )
    checks = _further_checks(
        history,
        window,
        [s for s in own if s.joiners] if window_scanners is None else adopt(window_scanners),
        [s for s in own if s.reads_tools] if tool_scanners is None else adopt(tool_scanners),
        risk,
    )
    while (result.is_valid or not fail_fast) and (check := next(checks, None)):
        result.record(*check)
    return result


def _further_checks(
    history: transcript.Transcript,
    window: int,
    window_scanners: list[Scanner],
    tool_scanners: list[Scanner],
    risk: ConversationRisk | None,
) -> Iterator[tuple[str, Verdict]]:
    recent = _spoken(history.turns)[-window:]
    # After a blank turn, the one before it is what the model will answer.
    if len(recent) > 1 or (recent and not _spoken(history.turns[-1:])):
        for name, scanner in named(window_scanners):
            joined = [joiner.join(recent) for joiner in scanner.joiners or (" ",)]
            yield f"{name}[window]", _worst(map(scanner.scan, joined))
    if results := _spoken(history.results):
        for name, scanner in named(tool_scanners):
            with failing_closed(name):
                verdict = _worst(map(scanner.scan_data, results))
            yield f"{name}[tool]", verdict
    if risk:
        yield risk.name, risk.judge(history.turns)


def _spoken(texts: Iterable[str]) -> list[str]:
    """Blank turns don't count, or they could push earlier ones out of sight."""
    return [text for text in texts if _VISIBLE.search(text) or normalise(text).text.strip()]


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (not verdict.valid, verdict.score))


def _masked(scanners: list[Scanner], messages: list[Json]) -> list[Json]:
    if not redactors(scanners):
        return messages
    texts: dict[str, str] = {}
    transcript.with_strings(messages, lambda text: texts.setdefault(text, text))
    masked = dict(zip(texts, mask_texts(scanners, list(texts)), strict=True))
    return list(transcript.with_strings(messages, masked.__getitem__))
