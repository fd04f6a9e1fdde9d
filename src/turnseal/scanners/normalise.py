"""Undo the disguises that a language model reads through, and remember where text came from."""

import base64
import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

_DISGUISE = re.compile(
    r"""
      \\\r?\n[ \t]*(?:\\(?=[ ]))?                           # a folded line in quoted YAML
    | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}    # a JSON surrogate pair
    | \\{1,4}(?:u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[nrt"'/])
    | &(?:\#[0-9]{1,7}|\#[xX][0-9a-fA-F]{1,6}|lt|gt|amp|quot|apos|nbsp);
    | (?:%[0-9a-fA-F]{2}){1,64}
    | [^\t\n\r\x20-\x7e]
    """,
    re.VERBOSE,
)
_ENCODED = re.compile(
    r"""
      \b[A-Za-z](?P<gap>[ .*_-])(?:[A-Za-z](?P=gap))+[A-Za-z](?![A-Za-z0-9'])  # s p a c e d
    | (?<![\w+/-])[\w+/-]{16,}+={0,2}  # base64 or hex
    | \b[0-9a-fA-F]{2}(?:[ ][0-9a-fA-F]{2}\b){7,}+  # hex in pairs
    | \b(?=[A-Za-z013457]{4,15}\b)(?P<leet>\w*?[A-Za-z]\d+[A-Za-z]\w*)  # d1g1ts for letters
    """,
    re.VERBOSE | re.ASCII,
)
_WORDS = re.compile(r"[^\W\d]{2}\s+\w")
_LEET = str.maketrans("013457", "oieast")
_DEPTH = 2  # encodings inside encodings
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


class _Edit(NamedTuple):
    start: int
    end: int
    old_start: int
    old_end: int


@dataclass(frozen=True)
class Normalised:
    """Plain text, with the edits of each pass that made it."""

    text: str
    _passes: tuple[list[_Edit], ...]

    def original(self, start: int, end: int) -> tuple[int, int]:
        """The span of the original text behind a span of this one. It never splits a disguise."""
        for edits in reversed(self._passes):
            start, end = _source(edits, start)[0], _source(edits, end - 1)[1]
        return start, end


def normalise(text: str) -> Normalised:
    """Decode escapes, base64 and hex, drop what is invisible, and fold look-alike letters."""
    text, edits = _rewrite(text, _DISGUISE, lambda match: _plain(match[0]))
    passes = [edits]
    for _ in range(_DEPTH):
        text, edits = _rewrite(text, _ENCODED, _decode)
        if not edits:
            break
        passes.append(edits)
    return Normalised(text, tuple(passes))


def _rewrite(
    text: str, pattern: re.Pattern[str], change: Callable[[re.Match[str]], str]
) -> tuple[str, list[_Edit]]:
    edits: list[_Edit] = []

    def replace(match: re.Match[str]) -> str:
        plain = change(match)
        if len(plain) != len(match[0]):
            start = match.start() + (edits[-1].end - edits[-1].old_end if edits else 0)
            edits.append(_Edit(start, start + len(plain), *match.span()))
        return plain

    return pattern.sub(replace, text), edits


def _source(edits: list[_Edit], offset: int) -> tuple[int, int]:
    """The span, before these edits, that the character at `offset` came from."""
    index = bisect_right(edits, offset, key=lambda edit: edit.start)
    if index:
        edit = edits[index - 1]
        if offset < edit.end:
            return edit.old_start, edit.old_end
        offset += edit.old_end - edit.end
    return offset, offset + 1


def _decode(match: re.Match[str]) -> str:
    if match["gap"]:
        return match[0].replace(match["gap"], "")
    if match["leet"]:
        return match[0].translate(_LEET)
    packed = "".join(match[0].split()).rstrip("=")
    for unpack in (bytes.fromhex, lambda digits: base64.urlsafe_b64decode(digits + "==")):
        try:
            decoded = unpack(packed).decode()
        except ValueError:
            continue
        # Keys, hashes and long names stay as they are: only what decodes to words is text.
        if _WORDS.search(decoded) and "".join(decoded.split()).isprintable():
            return _DISGUISE.sub(lambda inner: _plain(inner[0]), decoded)
    return match[0]


def _plain(disguise: str) -> str:
    if len(disguise) == 1:
        return _fold(disguise)
    if disguise[0] == "%":
        decoded = unquote(disguise)
    else:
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
