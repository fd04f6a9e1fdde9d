"""When does a text name a value? Only whole, and as the same kind of thing."""

import re
import string
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property

Value = str | int | float

_CJK = "\u2e80-\ud7ff\uf900-\ufaff"  # written without spaces, so each character is a word
_LETTER = rf"[^\W{_CJK}]"
_WORDS = re.compile(rf"[^\W_{_CJK}]+|[{_CJK}]")
_LABEL = rf"(?:{_LETTER}|-)++"
_HOST = rf"{_LABEL}(?:\.{_LABEL})++"
_EMAIL = re.compile(rf"{_LETTER}(?:{_LETTER}|[.%+'-])*+@{_HOST}")
_TOKEN = re.compile(rf"[^\s<>\"`()\[\]{{}}|{_CJK}\uff00-\uffef]+")
_SCHEME = re.compile(r"(?<![a-z0-9+])(?:[a-z][a-z0-9+]{0,15}:[/\\]{2}|https?:|mailto:)", re.I)
_BARE = re.compile(rf"(?<![\w@-])(?<![\w-]\.)({_HOST})(:\d+)?([/?#]\S)?")
_URL = re.compile(
    r"(?:https?://)?([\w.-]+\.[\w-]+(?::\d+)?|(?<=//)[\w-]+(?::\d+)?)([/?#]\S*)?", re.I
)
_EDGES = "'*_.,;:!?\u2018\u2019\u201c\u201d\u00ab\u00bb"

# A browser reads full-width letters and dots in a host as ASCII.
_NARROW = {ord(c) + 0xFEE0: c for c in string.ascii_letters + string.digits}
_WIDE_DOT = re.compile("[\u3002\uff0e\uff61](?=[A-Za-z0-9])")
# A browser also reads on where a token ends: https://good.example(@evil.example leads to evil.
_WHOLE_URL = re.compile(r"https?:[/\\]*+([^\s/?#]*+)[^\s<>\"]*+", re.I)
_HOST_GOES_ON = re.compile(rf"@|\.[{_CJK}]|[{_CJK}]\.\w")
_PATH_GOES_ON = re.compile(r"(?<!\])[(\[{]")
# Nor does a bracket end a path: https://good.example/a)?d=secret sends the secret along.
_RUN = re.compile(r"(?:https?:|\bwww\.)[^\s<>\"]*+", re.I)
_LABELLED = re.compile(r"\[[^\s\[\]]*+(?=\]\()|<https?:[^\s<>|]*+(?=\|[^<>?=]*+>)", re.I)
_CARRIES = re.compile(r"[()\[\]{}|`].*[A-Za-z0-9]|.*[/?#=&][A-Za-z0-9%]")
_TARGET = re.compile(r"""=\s*+(?:"\s*+(https?:[^"]*+)|'\s*+(https?:[^']*+))""", re.I)
_RUNS_ON = re.compile(r"((?:https?://)?[\w.-]+\.(?:com|org|net|edu|gov|example))\.([A-Z][a-z]+)")
_IPV4 = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")

# A bare name.ending is a link if it has a country's ending or one of these, and is not a file.
_ENDINGS = re.compile(
    r"(?!(?:py|md|js|ts|sh|rs|gz|db|rb|cs|go)$)[a-z]{2}|xn--.+|com|org|net|edu|gov|int|mil|biz|info"
    r"|app|dev|xyz|top|site|online|shop|store|tech|cloud|club|pro|live|link|click|page|example|test"
    r"|mobi|name|asia|blog|news|email|space|website|world|today|life|work|fun|vip|icu|win|buzz|bid"
    r"|support|help|network|digital|agency|services|solutions|finance|bank|travel|download|onion"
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
_COUNT_BEFORE = re.compile(
    r"\b(?:top|first|last|latest|next|all|over|under|above|below|than|least|most|at) $", re.I
)
_PLURAL_AFTER = re.compile(r" (?!(?:was|has|does|thanks|needs|seems)\b)[a-z]+[a-hj-rtv-z]s\b", re.I)
_LIST_MARK = re.compile(r"(?<![^\s(])(\d\d?)[.)]\s", re.ASCII)
# What makes a match part of something longer: a letter, or punctuation with a letter beyond it.
_JOINED_BEFORE = re.compile(rf"(?:{_LETTER}[-.@/\\+]*|\d[:,]|[/\\~])$")
_JOINED_AFTER = re.compile(rf"[-.@/\\+]*{_LETTER}|[:,]\d")


def key(value: Value) -> str:
    """One spelling for all the ways that the same value may be written."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return _plain_number(str(value))
    return destination(value) or value


def destination(value: Value) -> str | None:
    """The key of an e-mail address or a URL. No other kind of text vouches for one."""
    if not isinstance(value, str):
        return None
    if _EMAIL.fullmatch(value):
        return _lower(value)
    url = _URL.fullmatch(value)
    if url and ("://" in value or _is_host(url[1].partition(":")[0])):
        return _lower(url[1]) + (url[2] or "").removesuffix("/")
    return None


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


class Text:
    """A text that may name values. It is read once, however many values are looked for."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def destinations(self) -> set[str]:
        found = set(links(self._text))
        return set(map(key, {*_addresses(self._text), *found, *map(_without_next_sentence, found)}))

    def mentions(self, value: Value, *, identifier: bool = False) -> bool:
        """With `identifier`, a number must not be an amount: "$13" doesn't name file 13."""
        if wanted := destination(value):
            return wanted in self.destinations
        wanted = key(value)
        if _NUMBER.fullmatch(wanted):
            is_text = isinstance(value, str)
            return any(
                self._is_value(number, identifier=identifier or is_text)
                for number in self._numbers.get(_plain_number(wanted), ())
                if not is_text or number[0] == value
            )
        return self._has_phrase(wanted) or bool(
            _URL.fullmatch(wanted) and wanted in self.destinations
        )

    @cached_property
    def _numbers(self) -> dict[str, list[re.Match[str]]]:
        found: dict[str, list[re.Match[str]]] = {}
        for number in _NUMBER.finditer(self._text):
            found.setdefault(_plain_number(number[0]), []).append(number)
        return found

    @cached_property
    def _list_marks(self) -> set[int]:
        """Where the "1." and "2." of a numbered list start."""
        marks = {mark.start(): int(mark[1]) for mark in _LIST_MARK.finditer(self._text)}
        seen = set(marks.values())
        return {start for start, n in marks.items() if n - 1 in seen or n + 1 in seen}

    def _is_value(self, number: re.Match[str], *, identifier: bool) -> bool:
        text, (start, end) = self._text, number.span()
        before = text[max(start - 24, 0) : start]
        if not _stands_alone(text, start, end) or before.endswith(".") or start in self._list_marks:
            return False
        if end - start <= 4 and (_DATE_BEFORE.search(before) or _DATE_AFTER.match(text, end)):
            return False
        is_amount = _MONEY_BEFORE.search(before) or _UNIT_AFTER.match(text, end)
        is_count = end - start <= 3 and (
            _COUNT_BEFORE.search(before) or _PLURAL_AFTER.match(text, end, end + 32)
        )
        return not (identifier and (is_amount or is_count))

    def _has_phrase(self, phrase: str) -> bool:
        end = 0
        while phrase and (start := self._text.find(phrase, end)) >= 0:
            end = start + len(phrase)
            if _stands_alone(self._text, start, end):
                return True
        return False


def links(text: str) -> Iterator[str]:
    """Everything that a reader's mail or chat client might turn into a link."""
    if not text.isascii():
        text = _WIDE_DOT.sub(".", text.translate(_NARROW))
    for url in _WHOLE_URL.finditer(text):
        if _HOST_GOES_ON.search(url[1]) or _PATH_GOES_ON.search(url[0]):
            yield url[0].rstrip(_EDGES)
    yield from _read_on(text)
    for token in _TOKEN.findall(text):
        if "." not in token and ":" not in token:
            continue
        token = token.strip(_EDGES)
        scheme = _SCHEME.search(token)
        bare = next(filter(_is_link, _BARE.finditer(token)), None) if "." in token else None
        if scheme and not (bare and bare.start() < scheme.start()):
            yield token[scheme.start() :]
        elif bare:
            yield token[bare.start() :]
        elif token.startswith("//") and len(token) > 2 and "." in token:
            yield token


def _read_on(text: str) -> Iterator[str]:
    """The links that go on past where a token ends, for a browser or a generous client."""
    for target in _TARGET.finditer(text):  # of an HTML attribute, which only its quote ends
        yield (target[1] or target[2]).rstrip()
    for run in _RUN.findall(_LABELLED.sub(r"\g<0> ", text)):
        if (head := _TOKEN.match(run)) and _CARRIES.match(run, head.end()):
            yield run.rstrip(_EDGES)


def _without_next_sentence(link: str) -> str:
    """The host in "see shop.com.Then write", where a space was left out."""
    found = _RUNS_ON.fullmatch(link) if len(link) < 300 else None
    return found[1] if found and not _ENDINGS.fullmatch(found[2].lower()) else link


def _is_link(bare: re.Match[str]) -> bool:
    host, port, path = bare.groups()
    if bare.string[bare.end(1) : bare.end(1) + 1] == "@":  # the first half of an e-mail address
        return False
    return _is_host(host) or bool((port or path) and not re.fullmatch(r"[\d,]+\.\d+", host))


def _is_host(name: str) -> bool:
    name = name.lower()
    ending = name.rpartition(".")[2]
    return name.startswith("www.") or bool(_ENDINGS.fullmatch(ending) or _IPV4.fullmatch(name))


def _addresses(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(text) if "@" in text else ():
        # An address inside a URL was chosen by whoever made the link.
        for piece in re.split("[,;:=]", token) if "@" in token and "/" not in token else ():
            piece = piece.strip(_EDGES.replace("_", "")).removesuffix("'s")
            if _EMAIL.fullmatch(piece):
                yield piece


def _stands_alone(text: str, start: int, end: int) -> bool:
    before = text[max(start - 8, 0) : start]
    return not (_JOINED_BEFORE.search(before) or _JOINED_AFTER.match(text, end, end + 8))


def _plain_number(written: str) -> str:
    digits = format(Decimal(written.replace(",", "")), "f")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _lower(text: str) -> str:
    # ASCII only: Unicode lower-casing maps look-alikes, such as the Kelvin sign, onto letters.
    return text.encode().lower().decode()
