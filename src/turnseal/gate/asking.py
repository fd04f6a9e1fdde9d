"""Did the user use one of a rule's `asked` words?"""

import re
from collections.abc import Iterable

# Chinese, Japanese, Korean, Thai, Lao, Burmese and Khmer have no word boundary to look for.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff"
_LETTER = re.compile(rf"[^\W_{_UNSPACED}]")


def pattern(phrases: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(_phrase, phrases)), re.IGNORECASE)


def _phrase(phrase: str) -> str:
    words = phrase.split()
    if not words or not all(re.fullmatch(r"[^*]+\*?", word) for word in words):
        raise ValueError(f"{phrase!r} is not a word, or a stem such as `reserv*`")
    before = f"(?<!{_LETTER.pattern})" if _LETTER.match(words[0]) else ""
    after = f"(?!{_LETTER.pattern})" if _LETTER.match(words[-1][-1]) else ""
    return before + r"\s+".join(map(_forms, words)) + after


def _forms(word: str) -> str:
    """A stem with any ending, or a word with those of regular English."""
    if word.endswith("*"):
        return rf"{re.escape(word[:-1])}(?:{_LETTER.pattern})*+"
    stem, last = re.escape(word[:-1]), word[-1].lower()
    if not (word.isascii() and last.isalpha()):
        return re.escape(word)
    if last == "e":
        return f"{stem}(?:e[sd]?|e?ing)"
    if re.search("[^aeiou]y$", word, re.IGNORECASE):
        return f"{stem}(?:y|ying|ie[sd])"
    return f"{stem}{last}(?:e?s|{last}?(?:ed|ing))?"
