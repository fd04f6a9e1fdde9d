"""Replies that give away the system prompt."""

import codecs
import copy
import secrets
from typing import Self

import regex

from turnseal.errors import ConfigError, InvalidInput
from turnseal.scanners.base import Scanner, Verdict
from turnseal.scanners.normalise import normalise
from turnseal.scanners.vault import Placeholders

_WORD = regex.compile(r"\p{Han}|[^\W_\p{Han}]+")
_FEWEST = 6  # A shorter run of words is repeated by chance.


def canary() -> str:
    """A random marker to put in a system prompt. No honest reply holds it."""
    return secrets.token_hex(10)


class PromptLeak(Scanner):
    """Blocks a text that holds half the canary, or `words` words in a row from the system prompt.

    Case, punctuation, spacing, look-alike letters, reversal, ROT13, base64 and hex hide neither.
    """

    def __init__(
        self, system_prompt: str | None = None, *, canary: str | None = None, words: int = 16
    ) -> None:
        self._canary = "".join(_words(canary or ""))
        if canary is not None and len(self._canary) < 8:
            raise ConfigError("canary needs at least 8 letters or digits; canary() makes one")
        if words < _FEWEST:
            raise ConfigError(f"words must be at least {_FEWEST}, not {words!r}")
        half = max(len(self._canary) // 2, 8)
        forms = map("".join, _disguises([self._canary]))
        self._pieces = {
            form[at : at + half] for form in forms for at in range(len(form) - half + 1)
        }
        self._length = words
        self._runs: set[tuple[str, ...]] | None = None
        if system_prompt is not None:
            self._protect(system_prompt)

    def bound(self, vault: Placeholders | None, system_prompt: str | None = None) -> Self:
        """Without a system prompt of its own, it protects the caller's."""
        own = copy.copy(self)
        if self._runs is None and system_prompt is not None:
            own._protect(system_prompt)
        return own

    def judge(self, text: str, prompt: str | None) -> Verdict:
        if self._runs is None and not self._canary:
            raise InvalidInput(
                "PromptLeak has nothing to look for: give a system_prompt or canary."
            )
        words = _words(text)
        letters = "".join(words)
        sang = any(piece in letters for piece in self._pieces)
        quoted = self._runs and not self._runs.isdisjoint(_runs(words, self._length))
        return Verdict.certain(text, not sang and not quoted)

    def _protect(self, system_prompt: str) -> None:
        words = _words(system_prompt)
        self._length = max(min(self._length, len(words)), _FEWEST)
        self._runs = {run for form in _disguises(words) for run in _runs(form, self._length)}


def _words(text: str) -> list[str]:
    return _WORD.findall(normalise(text).text.casefold())


def _disguises(words: list[str]) -> list[list[str]]:
    backwards = [word[::-1] for word in reversed(words)]
    return [words, backwards, [codecs.encode(word, "rot13") for word in words]]


def _runs(words: list[str], length: int) -> "zip[tuple[str, ...]]":
    return zip(*(words[at:] for at in range(length)), strict=False)
