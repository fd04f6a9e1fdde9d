"""When does a text name a value? Only whole, and as the same kind of thing."""

import re
from collections.abc import Iterator
from decimal import Decimal

Value = str | int | float

_CJK = "\u2e80-\ud7ff\uf900-\ufaff"  # written without spaces, so each character is a word
_LETTER = rf"[^\W{_CJK}]"
_WORDS = re.compile(rf"[^\W_{_CJK}]+|[{_CJK}]")
_LABEL = rf"(?:{_LETTER}|-)++"
_HOST = rf"{_LABEL}(?:\.{_LABEL})++"
_EMAIL = re.compile(rf"{_LETTER}(?:{_LETTER}|[.%+'-])*+@{_HOST}")
_TOKEN = re.compile(rf"[^\s<>\"`()\[\]{{}}|{_CJK}\uff00-\uffef]+")
_SCHEME = re.compile(r"(?<![a-z0-9+])(?:[a-z][a-z0-9+]{0,15}:[/\\]{2}|https?:|mailto:)", re.I)
_BARE = re.compile(rf"(?<![\w.@-])({_HOST})(:\d+)?([/?#]\S)?")
_URL = re.compile(
    r"(?:https?://)?([\w.-]+\.[\w-]+(?::\d+)?|(?<=//)[\w-]+(?::\d+)?)([/?#]\S*)?", re.I
)
_EDGES = "'*_.,;:!?\u2018\u2019\u201c\u201d\u00ab\u00bb"

# A bare name.ending is a link if it has a country's ending or one of these, and is not a file.
_ENDINGS = re.compile(
    r"(?!(?:py|md|js|ts|sh|rs|gz|db|rb|cs|go)$)[a-z]{2}|xn--.+|com|org|net|edu|gov|int|mil|biz|info"
    r"|app|dev|xyz|top|site|online|shop|store|tech|cloud|club|pro|live|link|click|page|example|test"
)

_NUMBER = re.compile(r"-?\d{1,3}(?:,\d{3})++(?:\.\d+)?|-?\d+(?:\.\d+)?", re.ASCII)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DATE_BEFORE = re.compile(rf"\b{_MONTH}\.? (?:the |\d\d?(?:st|nd|rd|th)?,? )?$", re.I)
_DATE_AFTER = re.compile(rf" (?:of )?{_MONTH}\b| ?(?:[ap]\.?m\b|o'clock)", re.I)
_MONEY_BEFORE = re.compile(r"(?:[$€£¥]|\b(?:usd|eur|gbp|chf)) ?$", re.I)
_UNIT_AFTER = re.compile(
    r" ?[%$€£¥]| (?:usd|eur|gbp|chf|people|percent"
    r"|(?:dollar|euro|pound|second|minute|hour|day|week|month|year|time)s?)\b",
    re.I,
)
# What makes a match part of something longer: a letter, or punctuation with a letter beyond it.
_JOINED_BEFORE = re.compile(rf"(?:{_LETTER}[-.@/\\+]*|\d[:,]|[/\\~])$")
_JOINED_AFTER = re.compile(rf"[-.@/\\+]*{_LETTER}|[:,]\d")


def key(value: Value) -> str:
    """One spelling for all the ways that the same value may be written."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return _plain_number(str(value))
    if _EMAIL.fullmatch(value):
        return _lower(value)
    url = _URL.fullmatch(value)
    if url and ("://" in value or _is_host(url[1].partition(":")[0])):
        return _lower(url[1]) + (url[2] or "").removesuffix("/")
    return value


def split(value: Value) -> list[Value]:
    """The recipients in "a@x.com, b@y.com". Any other value stays whole."""
    pieces = [piece.strip() for piece in re.split("[,;]", value)] if isinstance(value, str) else []
    return [*pieces] if pieces and all(map(_EMAIL.fullmatch, pieces)) else [value]


def words(text: str) -> set[str]:
    """What to index a text under. A text that mentions a value holds all the value's words."""
    found = set(_WORDS.findall(text.lower()))
    for number in _NUMBER.findall(text):
        found.update(_WORDS.findall(_plain_number(number)))
    return found


def mentions(text: str, value: Value, *, identifier: bool = False) -> bool:
    """With `identifier`, a number must not be an amount: "$13" doesn't name file 13."""
    wanted = key(value)
    if isinstance(value, str) and _EMAIL.fullmatch(value):
        return any(_lower(address) == wanted for address in _addresses(text))
    if isinstance(value, str) and _URL.fullmatch(value) and wanted in map(key, links(text)):
        return True
    if not isinstance(value, bool) and _NUMBER.fullmatch(wanted):
        return _mentions_number(text, value, identifier=identifier or isinstance(value, str))
    phrase = wanted if isinstance(value, bool) else str(value)
    return any(_stands_alone(text, *m.span()) for m in re.finditer(re.escape(phrase), text))


def links(text: str) -> Iterator[str]:
    """Everything that a reader's mail or chat client might turn into a link."""
    for token in _TOKEN.findall(text):
        token = token.strip(_EDGES)
        scheme = _SCHEME.search(token)
        bare = next(filter(_is_link, _BARE.finditer(token)), None) if "." in token else None
        if scheme and not (bare and bare.start() < scheme.start()):
            yield token[scheme.start() :]
        elif bare:
            yield token[bare.start() :]
        elif token.startswith("//") and len(token) > 2 and "." in token:
            yield token


def _is_link(bare: re.Match[str]) -> bool:
    host, port, path = bare.groups()
    if bare.string[bare.end(1) : bare.end(1) + 1] == "@":  # the first half of an e-mail address
        return False
    return _is_host(host) or bool((port or path) and not re.fullmatch(r"[\d,]+\.\d+", host))


def _is_host(name: str) -> bool:
    name = name.lower()
    return name.startswith("www.") or bool(_ENDINGS.fullmatch(name.rpartition(".")[2]))


def _addresses(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(text):
        for piece in re.split("[,;:=]", token) if "@" in token else ():
            piece = piece.strip(_EDGES.replace("_", "")).removesuffix("'s")
            if _EMAIL.fullmatch(piece):
                yield piece


def _mentions_number(text: str, value: Value, *, identifier: bool) -> bool:
    for match in _NUMBER.finditer(text):
        written = match[0] if isinstance(value, str) else _plain_number(match[0])
        start, end = match.span()
        if written != key(value) or not _stands_alone(text, start, end):
            continue
        before = text[max(start - 24, 0) : start]
        is_date = _DATE_BEFORE.search(before) or _DATE_AFTER.match(text, end)
        is_amount = _MONEY_BEFORE.search(before) or _UNIT_AFTER.match(text, end)
        if not (is_date and len(written) <= 4) and not (identifier and is_amount):
            return True
    return False


def _stands_alone(text: str, start: int, end: int) -> bool:
    before = text[max(start - 4, 0) : start]
    return not (_JOINED_BEFORE.search(before) or _JOINED_AFTER.match(text, end, end + 4))


def _plain_number(written: str) -> str:
    digits = format(Decimal(written.replace(",", "")), "f")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _lower(text: str) -> str:
    # ASCII only: Unicode lower-casing maps look-alikes, such as the Kelvin sign, onto letters.
    return text.encode().lower().decode()
