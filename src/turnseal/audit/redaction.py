"""Replace personal data and secrets with markers, before a copy is kept."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from turnseal.parsing import Json
from turnseal.scanners import Entity, Secrets, Sensitive
from turnseal.scanners.matcher import replaced

VALUE_BYTES = 2_000  # of one argument
ARGUMENTS_BYTES = 16_000

# What everything that the scanners find has in it. It spares most short texts a full search.
_SUSPECT = re.compile(
    r"@|\S{16}|\d(?:[\W_]{0,2}\d){6}|\d\.\d+\.\d|\w:\w*:|[A-Za-z]{2}\d\d ?\w{4}"
    r"|M[rsx]|Dr|Prof|(?i:name|pass|pwd|secret|token|key)"
)
# A value under such a key is hidden whatever it looks like. Keys are matched in snake case.
_BY_KEY = re.compile(
    r"(?:^|_)(?:(?P<SECRET>pass(?:word|wd|phrase|code)(?:_confirm\w*)?|^pass|pwd|secret|pin|otp"
    r"|token(?!s)|cv[vc]2?|(?:api|access|auth|private|secret)_?key|authorization|cookie|credential)"
    r"|(?P<CREDIT_CARD>(?:credit_?card|card_?number))"
    r"|(?P<US_SSN>ssn|social_security(?:_number)?)"
    r"|(?P<BANK_NUMBER>(?:account|routing)_?number)"
    r"|(?P<PHONE_NUMBER>(?:tele)?phone(?:_?number)?|mobile)"
    r"|(?P<PERSON>(?:first|last|full|given|family|sur|customer)_?name)"
    r"|(?P<ADDRESS>(?:home|shipping|billing|delivery|postal|street)_?address|street)"
    r"|(?P<DATE_OF_BIRTH>dob|birth_?(?:date|day)|date_of_birth))s?$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|[\W_]+")
# In an event, these hold only what the guard itself wrote: ids, numbers and operators' names.
_VERBATIM = frozenset(
    {"by", "read_by", "revoked", "id", "conversation", "principal", "tenant", "also"}
    | {"level", "state", "was", "decision", "rule", "signals", "risk", "flags"}
)
_STRUCTS = frozenset({"call", "calls"})  # the guard's own, with text in some fields
_CARD_NUMBERS = 10**12, 10**19


def redact(value: Any) -> Any:
    """A copy of a string or any JSON value, with markers such as `<EMAIL_ADDRESS>`."""
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, dict):
        return _mapping(value)
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    if isinstance(value, int | float) and _CARD_NUMBERS[0] <= value < _CARD_NUMBERS[1]:
        digits = str(int(value))
        return value if (text := _text(digits)) == digits else text
    return value


def redact_detail(detail: Json) -> Json:
    """The same for an event, which stays attributable."""
    return {
        key: _field(key, value) if value and key not in _VERBATIM else value
        for key, value in detail.items()
    }


def abridged(arguments: Json) -> Json | str:
    """A call's arguments, with its size in place of anything very large."""
    if len(msgspec.json.encode(arguments)) <= VALUE_BYTES:
        return arguments
    kept = {name: _sized(value, VALUE_BYTES) for name, value in arguments.items()}
    if len(msgspec.json.encode(kept)) <= ARGUMENTS_BYTES:
        return kept
    whole: str = _sized(arguments, 0)
    return whole


def _sized(value: Any, limit: int) -> Any:
    size = len(msgspec.json.encode(value))
    return value if size <= limit else f"<{size:,} BYTES>"


def _field(key: str, value: Any) -> Any:
    if key in _STRUCTS and isinstance(value, dict):
        return redact_detail(value)
    if key in _STRUCTS and isinstance(value, list | tuple):
        return [_field(key, item) for item in value]
    if key == "created" and isinstance(value, dict):  # a credential, known by its name
        return redact_detail(value) | {"name": value.get("name")}
    if key == "scope" and isinstance(value, dict) and isinstance(value := abridged(value), dict):
        # Its keys are tools, such as reset_password.
        return {_text(tool): redact(limits) for tool, limits in value.items()}
    return _under(key, value)


def _mapping(value: dict[Any, Any]) -> Json:
    copy: Json = {}
    for place, (key, item) in enumerate(value.items(), 1):
        name = _text(str(key))
        while name in copy:  # two addresses used as keys must not become one
            name += f" {place}"
        copy[name] = _under(str(key), item)
    return copy


def _under(key: str, value: Any) -> Any:
    marker = _marker(key[-64:])
    says_nothing = value is None or value == "" or isinstance(value, bool)
    return marker if marker and not says_nothing else redact(value)


@functools.lru_cache(1024)
def _marker(key: str) -> str | None:
    match = _BY_KEY.search(_WORD_BREAK.sub("_", key).lower())
    return f"<{match.lastgroup}>" if match else None


def _text(text: str) -> str:
    if not _SUSPECT.search(text):
        return text
    return replaced(text, _finder().replacements([text])[0])


class _Finder(Sensitive):
    """Both scanners in one search, so that neither cuts a find of the other's in two."""

    def __init__(self) -> None:
        from turnseal.scanners.entities import ENTITY_TYPES

        # A UUID is how an order or a ticket is found again.
        super().__init__(entity_types=sorted(ENTITY_TYPES - {"UUID"}))
        self._secrets = Secrets()

    def _search(self, text: str) -> Iterator[Entity]:
        yield from self._secrets._search(text)
        yield from super()._search(text)


_finder = functools.cache(_Finder)  # on first use: its patterns take 0.1 s to load
