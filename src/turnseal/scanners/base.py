"""What every scanner is, and how it reports."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from turnseal.errors import ConfigError, TurnsealError, Unavailable
from turnseal.scanners.vault import Placeholders
from turnseal.settings import nearest


class Verdict(NamedTuple):
    text: str
    valid: bool
    score: float  # from -1 (clean) through 0 (at the threshold) to 1

    @classmethod
    def of(cls, text: str, probability: float, threshold: float) -> "Verdict":
        excess = checked(probability) - threshold
        scale = 1 - threshold if excess > 0 else threshold
        return cls(text, excess <= 0, round(excess / scale, 1) + 0.0 if excess else 0.0)

    @classmethod
    def certain(cls, text: str, valid: bool) -> "Verdict":
        return cls(text, valid, -1.0 if valid else 1.0)


class Scanner(ABC):
    """One class serves input, `scan(prompt)`, and output, `scan(prompt, output)`."""

    joiners: tuple[str, ...] = ()
    """Each way to join recent user turns for this scanner. With none, it reads no window."""
    reads_tools = False
    """Whether it reads tool results by default."""
    whole = False
    """Whether it can only judge a finished reply, and so not a stream's sentences."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def scan(self, prompt: str, output: str | None = None) -> Verdict:
        text = prompt if output is None else output
        with failing_closed(self.name):
            return self.judge(text, None if output is None else prompt)

    def scan_data(self, text: str) -> Verdict:
        """Judge a tool result or a document."""
        return self.scan(text)

    @abstractmethod
    def judge(self, text: str, prompt: str | None) -> Verdict:
        """`prompt` is None for input. For output, it is what `text` answers."""

    def bound(self, vault: Placeholders | None, system_prompt: str | None = None) -> "Scanner":
        """This scanner for one caller. Models and caches stay shared."""
        return self


@contextmanager
def failing_closed(name: str) -> Iterator[None]:
    try:
        yield
    except TurnsealError:
        raise
    except Exception as error:
        # Only the error's type is told, because its message may quote the text.
        problem = f"{name} failed with {type(error).__name__}, so the text was not let through."
        raise Unavailable(problem) from error


def checked(probability: float) -> float:
    """NaN compares false with every threshold, so it would let everything through."""
    if not 0 <= probability <= 1:
        raise Unavailable(f"A scanner gave {probability!r}, not a probability from 0 to 1.")
    return float(probability)


def fraction(value: float, name: str = "threshold") -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}")
    return value


def choice(value: object, name: str, known: Collection[str]) -> str:
    """One of `known`, given as a string or as a member of LLM Guard's enums."""
    word = str(getattr(value, "value", value))
    if word not in known:
        raise ConfigError(f"{name} can't be {word!r}; {nearest(word, known)}")
    return word


def strings(values: Iterable[str], name: str) -> list[str]:
    """A lone string would be read letter by letter, and an empty one would match everything."""
    items = [] if isinstance(values, str) else list(values)
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise ConfigError(f"{name} must be a list of one or more strings, none of them blank")
    return items
