"""A user's own function, or a scanner object from LLM Guard or gorget, as a scanner."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from turnseal.errors import ConfigError
from turnseal.scanners.base import Scanner, Verdict, fraction

_WINDOWED = {
    "PromptInjection",
    "BanTopics",
    "BanSubstrings",
    "BanCompetitors",
    "BanCode",
    "Toxicity",
}


class Scans(Protocol):
    @property
    def scan(self) -> Callable[..., tuple[str, bool, float]]: ...


Pluggable = Scans | Callable[[str], float | tuple[str, bool, float]]


class Custom(Scanner):
    """A function returns the probability that a text is bad, or (text, valid, score).

    An object has `scan(prompt)` or `scan(prompt, output)`. With `whole`, a streamed reply is
    judged once it is finished, and not sentence by sentence.
    """

    def __init__(
        self,
        check: Pluggable,
        *,
        name: str | None = None,
        threshold: float = 0.5,
        whole: bool = False,
    ) -> None:
        function: Any = getattr(check, "scan", check)
        if not callable(function) or isinstance(check, type):
            raise ConfigError(
                f"{check!r} is not a scanner: pass a function, or an object with scan()"
            )
        self._function = function
        self._name = name or str(getattr(check, "__name__", type(check).__name__))
        self._threshold = fraction(threshold)
        parameters = inspect.signature(function).parameters.values()
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._needs_prompt = sum(p.default is p.empty for p in positional) > 1
        self._takes_prompt = self._needs_prompt or any(p.name == "output" for p in positional)
        self.whole = whole
        self.joiners = (" ",) if self._name in _WINDOWED else ()
        self.reads_tools = self._name == "PromptInjection"

    @property
    def name(self) -> str:
        return self._name

    def judge(self, text: str, prompt: str | None) -> Verdict:
        both = self._needs_prompt if prompt is None else self._takes_prompt
        result = self._function(prompt or "", text) if both else self._function(text)
        if not isinstance(result, tuple):
            return Verdict.of(text, result, self._threshold)
        sanitized, valid, score = result
        if not isinstance(sanitized, str) or valid not in (True, False):
            raise TypeError("expected (text, valid, score)")
        return Verdict(sanitized, bool(valid), float(score))


def adopt(scanners: Iterable[Pluggable]) -> list[Scanner]:
    return [item if isinstance(item, Scanner) else Custom(item) for item in scanners]
