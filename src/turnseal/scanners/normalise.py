"""Undo the disguises that a language model reads through, and remember where text came from."""

import html
import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache

_DISGUISE = re.compile(
    r"""
      \\\r?\n[ \t]*(?:\\(?=[ ]))?                           # a folded line in quoted YAML
    | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}    # a JSON surrogate pair
    | \\{1,4}(?:u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[nrt"'/])
    | &(?:\#[0-9]{1,7}|\#[xX][0-9a-fA-F]{1,6}|lt|gt|amp|quot|apos|nbsp);
    | [^\t\n\r\x20-\x7e]
    """,
    re.VERBOSE,
)
_ESCAPED_SPACE = {"n": "\n", "r": "\n", "t": " "}
_TAG_OFFSET = 0xE0000  # Unicode tag characters are an invisible copy of ASCII.
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"
_LONGEST_FOLD = 4  # One ligature decomposes to 18 characters, which would multiply the work.

# Folded everywhere, in real Russian or Greek too. The model is trained on the same folding, and
# a rule that looked at the neighbouring letters could be steered by an attacker.
_LOOK_ALIKES = {
    "a": "\u0430\u0410\u03b1\u0391\u0251\u1d00",
    "b": "\u0412\u0392\u0299",
    "c": "\u0441\u0421\u1d04",
    "d": "\u0501\u1d05",
    "e": "\u0435\u0415\u0395\u03b5\u1d07",
    "f": "\ua730",
    "g": "\u0261\u0262\u0581",
    "h": "\u04bb\u041d\u0397\u029c",
    "i": "\u0456\u0406\u03b9\u0399\u0131\u026a",
    "j": "\u0458\u0408\u1d0a",
    "k": "\u041a\u039a\u03ba\u1d0b",
    "l": "\u04cf\u04c0\u029f",
    "m": "\u041c\u039c\u1d0d",
    "n": "\u039d\u0578\u0274",
    "o": "\u043e\u041e\u03bf\u039f\u0585\u1d0f",
    "p": "\u0440\u0420\u03c1\u03a1\u1d18",
    "q": "\u051b",
    "r": "\u0280",
    "s": "\u0455\u0405\ua731",
    "t": "\u0422\u03a4\u1d1b",
    "u": "\u03c5\u057d\u1d1c",
    "v": "\u03bd\u0475\u1d20",
    "w": "\u051d\u1d21",
    "x": "\u0445\u0425\u03a7\u03c7",
    "y": "\u0443\u0423\u03a5\u028f",
    "z": "\u0396\u1d22",
    "'": "\u2018\u2019",
    '"': "\u201c\u201d",
}
_TO_LATIN = {ord(fake): real for real, fakes in _LOOK_ALIKES.items() for fake in fakes}


@dataclass(frozen=True)
class Normalised:
    """Plain text, with the places where its offsets part from the original's."""

    text: str
    _marks: list[int]
    _originals: list[int]

    def original(self, offset: int) -> int:
        """The offset in the original text that matches an offset in this one."""
        index = bisect_right(self._marks, offset) - 1
        found = self._originals[index] + offset - self._marks[index]
        # Inside a character that grew, stay inside that character.
        return min([found, *self._originals[index + 1 : index + 2]])


def normalise(text: str) -> Normalised:
    """Decode escapes, drop invisible characters and accents, and fold look-alike letters."""
    marks, originals = [0], [0]

    def replace(match: re.Match[str]) -> str:
        plain = _plain(match[0])
        if len(plain) != len(match[0]):
            marks.append(marks[-1] + match.start() - originals[-1] + len(plain))
            originals.append(match.end())
        return plain

    return Normalised(_DISGUISE.sub(replace, text), marks, originals)


def _plain(disguise: str) -> str:
    if len(disguise) == 1:
        return _fold(disguise)
    decoded = html.unescape(disguise) if disguise[0] == "&" else _unescape(disguise)
    return "".join(map(_fold, decoded))


def _unescape(escape: str) -> str:
    body = escape.lstrip("\\")
    if body[0] in "\r\n":
        return ""
    if len(body) == 1:
        return _ESCAPED_SPACE.get(body, body)
    if "\\" in body:
        return bytes.fromhex(body[1:5] + body[7:]).decode("utf-16-be")
    return chr(int(body[1:], 16))


@lru_cache(maxsize=8192)
def _fold(char: str) -> str:
    if 0x20 <= ord(char) - _TAG_OFFSET <= 0x7E:
        return chr(ord(char) - _TAG_OFFSET)
    if char.isspace() or char in _BLANK_LETTERS:
        return "\n" if char == "\n" else " "
    parts = unicodedata.normalize("NFKD", char)
    if len(parts) > _LONGEST_FOLD:
        return char
    seen = (part for part in parts if unicodedata.category(part) not in ("Cc", "Cf", "Cs", "Mn"))
    return "".join(seen).translate(_TO_LATIN)
