"""Scanners for the words and patterns that a user lists."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import regex

from turnseal.errors import ConfigError
from turnseal.scanners import models
from turnseal.scanners.base import Verdict, choice, fraction, strings
from turnseal.scanners.matcher import Entity, Matcher, open_match, patience

# Chinese, Japanese and Thai are written without spaces, so their letters make no word edge.
_WORD = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
_EDGE = rf"(?:(?<!{_WORD})|(?!{_WORD}))"
_SHARED_STEPS = 4


def phrase_pattern(
    phrases: Iterable[str], *, words: bool, case_sensitive: bool
) -> regex.Pattern[str]:
    """Matches across any white space, and through invisible characters between letters."""
    steps = [
        [
            (r"\p{Cf}*+" if at else "") + (r"\s{1,64}" if step.isspace() else regex.escape(step))
            for at, step in enumerate(regex.findall(r"\s+|.", phrase))
        ]
        for phrase in phrases
    ]
    edge = _EDGE if words else ""
    flags = regex.V1 if case_sensitive else regex.V1 | regex.IGNORECASE
    return regex.compile(f"{edge}{_branches(steps, 0)}{edge}", flags, cache_pattern=False)


def _branches(phrases: list[list[str]], depth: int) -> str:
    """Phrases share their first steps, so that a long list costs little more than a short one."""
    if len(phrases) == 1 or depth == _SHARED_STEPS:
        options = ["".join(steps[depth:]) for steps in sorted(phrases, key=len, reverse=True)]
    else:
        by_step = defaultdict(list)
        for steps in phrases:
            by_step[steps[depth] if depth < len(steps) else ""].append(steps)
        options = [
            step and step + _branches(group, depth + 1)
            for step, group in sorted(by_step.items(), reverse=True)
        ]
    return f"(?:{'|'.join(options)})"


class BanSubstrings(Matcher):
    joiners: tuple[str, ...] = (" ", "")

    def __init__(
        self,
        substrings: Sequence[str],
        *,
        match_type: str = "str",
        case_sensitive: bool = False,
        redact: bool = False,
        contains_all: bool = False,
    ) -> None:
        super().__init__(redact=redact)
        phrases = strings(substrings, "substrings")
        words = choice(match_type, "match_type", ("str", "word")) == "word"
        self.whole = contains_all
        self._patterns = [
            phrase_pattern(group, words=words, case_sensitive=case_sensitive)
            for group in ([[phrase] for phrase in phrases] if contains_all else [phrases])
        ]

    def unfinished(self, text: str) -> int:
        return min(open_match(pattern, text) for pattern in self._patterns)

    def _search(self, text: str) -> Iterable[Entity]:
        found = [
            [Entity("PHRASE", *match.span()) for match in pattern.finditer(text, concurrent=True)]
            for pattern in self._patterns
        ]
        return [entity for group in found for entity in group] if all(found) else []


class BanCompetitors(BanSubstrings):
    """Whole names. With a named-entity `model`, only where the name is an organisation's."""

    joiners = (" ",)

    def __init__(
        self,
        competitors: Sequence[str],
        *,
        threshold: float = 0.5,
        redact: bool = True,
        model: models.Source | None = None,
        use_onnx: bool = True,
        case_sensitive: bool = False,
    ) -> None:
        names = strings(competitors, "competitors")
        super().__init__(names, match_type="word", case_sensitive=case_sensitive, redact=redact)
        self._threshold = fraction(threshold)
        self._tagger = None if model is None else models.tagger(model)

    def _search(self, text: str) -> Iterable[Entity]:
        found = list(super()._search(text))
        if self._tagger is None or not found:
            return found
        named = {
            at
            for kind, start, end, score in self._tagger(text)
            if kind == "ORGANIZATION" and score >= self._threshold
            for at in range(start, end)
        }
        return [entity for entity in found if entity.start in named]


class Regex(Matcher):
    """Patterns that must not match or, with `is_blocked=False`, of which one must."""

    def __init__(
        self,
        patterns: Sequence[str],
        *,
        is_blocked: bool = True,
        match_type: str = "all",
        redact: bool = True,
    ) -> None:
        super().__init__(redact=redact and is_blocked)
        self._blocked = is_blocked
        self._full = choice(match_type, "match_type", ("all", "search", "fullmatch")) == "fullmatch"
        self.whole = self._full or not is_blocked
        self._patterns = [user_pattern(pattern) for pattern in strings(patterns, "patterns")]

    def judge(self, text: str, prompt: str | None) -> Verdict:
        if self._blocked:
            return super().judge(text, prompt)
        return Verdict.certain(text, any(self._search(text)))

    def unfinished(self, text: str) -> int:
        return min(open_match(pattern, text) for pattern in self._patterns)

    def _search(self, text: str) -> Iterator[Entity]:
        for pattern in self._patterns:
            matches = (
                [pattern.fullmatch(text, concurrent=True, timeout=patience(text))]
                if self._full
                else pattern.finditer(text, concurrent=True, timeout=patience(text))
            )
            yield from (Entity("PATTERN", *match.span()) for match in matches if match)


def user_pattern(source: str) -> regex.Pattern[str]:
    try:
        return regex.compile(source)
    except regex.error as error:
        raise ConfigError(f"{source!r} is not a regular expression: {error}") from None
