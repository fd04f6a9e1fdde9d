"""Run a list of scanners over one text."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from turnseal import limits
from turnseal.errors import InvalidInput, TooLarge
from turnseal.scanners.base import Scanner, Verdict
from turnseal.scanners.plugins import Pluggable, adopt

Scanned = tuple[str, dict[str, bool], dict[str, float]]


@dataclass
class Results:
    results_valid: dict[str, bool] = field(default_factory=dict)
    results_score: dict[str, float] = field(default_factory=dict)

    @property
    def is_valid(self) -> bool:
        return all(self.results_valid.values())

    def record(self, name: str, verdict: Verdict) -> None:
        self.results_valid[name] = verdict.valid
        self.results_score[name] = verdict.score


def scan_prompt(scanners: Iterable[Pluggable], prompt: str, fail_fast: bool = False) -> Scanned:
    """The sanitised prompt, and each scanner's validity and score. A scanner's error is raised."""
    return _scan(adopt(scanners), prompt, None, fail_fast)


def scan_output(
    scanners: Iterable[Pluggable], prompt: str, output: str, fail_fast: bool = False
) -> Scanned:
    """The same for a reply to `prompt`."""
    return _scan(adopt(scanners), output, _checked(prompt), fail_fast)


def named(scanners: Iterable[Scanner]) -> Iterator[tuple[str, Scanner]]:
    """A second scanner of a class is `Name#2`, so that it can't overwrite the first's result."""
    seen: Counter[str] = Counter()
    for scanner in scanners:
        seen[scanner.name] += 1
        count = seen[scanner.name]
        yield scanner.name if count == 1 else f"{scanner.name}#{count}", scanner


def _scan(scanners: list[Scanner], text: str, prompt: str | None, fail_fast: bool) -> Scanned:
    results = Results()
    for name, scanner in named(scanners if _checked(text).strip() else ()):
        verdict = scanner.scan(text) if prompt is None else scanner.scan(prompt, text)
        results.record(name, verdict)
        text = verdict.text
        if fail_fast and not verdict.valid:
            break
    return text, results.results_valid, results.results_score


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"The text to scan must be a string, not {type(text).__name__}.")
    if len(text) > limits.TEXT_CHARS:
        raise TooLarge(f"The text has more than {limits.TEXT_CHARS:,} characters.")
    return text
