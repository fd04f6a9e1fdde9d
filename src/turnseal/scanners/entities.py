"""Personal data that has a shape. Checksums and numbering plans keep false alarms out."""

import ipaddress
from collections.abc import Callable, Iterator
from typing import NamedTuple

import phonenumbers
import regex
from stdnum import bitcoin, iban, luhn
from stdnum.us import ssn

from turnseal.scanners.matcher import Entity

# Where numbers written with a leading 0, and no country code, are looked up.
_TRUNK_REGIONS = ("GB", "FR", "DE", "IN", "AU", "NL")
_BEFORE = r"(?<![0-9A-Za-z]|[0-9][.,/-])"
_AFTER = r"(?![0-9A-Za-z]|[.,/-][0-9]{3})"
_LABEL_END = r"(?:[ _](?:number|no\.?|is|me|us|at|on)){0,3}[\s:=#\"']{1,6}\K"
_NAME_PART = r"\p{Lu}[\p{Ll}'\u2019]?[\p{L}]{0,24}\p{Ll}(?:-\p{Lu}\p{Ll}{1,24})?\b"
_NAME = rf"{_NAME_PART}(?: (?:(?:van|von|der|de|da|del|bin|al) ){{0,2}}{_NAME_PART}){{0,2}}"


class _Shape(NamedTuple):
    entity_type: str
    pattern: str
    check: Callable[[str], object] = bool


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))


def _is_card(text: str) -> bool:
    return luhn.is_valid(_digits(text))


def _is_address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)


def _is_phone(text: str) -> bool:
    international = text.startswith("+")
    check = phonenumbers.is_possible_number if international else phonenumbers.is_valid_number
    try:
        regions = (None,) if international else _TRUNK_REGIONS
        return any(check(phonenumbers.parse(text, region)) for region in regions)
    except phonenumbers.NumberParseException:
        return False


# Every repeat is bounded or anchored by a look-behind, so that time stays linear.
_SHAPES = (
    _Shape(
        "EMAIL_ADDRESS",
        r"(?<![[\w--\p{Han}].%+-])[[\w--\p{Han}].%+-]++(?:'[\w.%+-]{1,64}+)?@"
        r"(?:[\w-]{1,63}+\.){1,8}(?!(?:png|jpe?g|svg|webp|gif)\b)[\p{L}--\p{Han}]{2,24}",
    ),
    _Shape(
        "CREDIT_CARD",
        rf"{_BEFORE}(?:[2-6]\d{{3}}([ .-]?)\d{{4}}\1\d{{4}}\1\d{{4}}|[3-6]\d{{18}}|4\d{{12}}"
        rf"|3\d{{3}}([ -]?)\d{{6}}\2\d{{4,5}}){_AFTER}",
        _is_card,
    ),
    _Shape(
        "IBAN_CODE",
        rf"{_BEFORE}(?i:[A-Z]{{2}}\d\d(?: ?[A-Z\d]{{4}}){{2,7}}(?: ?[A-Z\d]{{1,3}})?){_AFTER}",
        lambda text: iban.is_valid(text, check_country=False),
    ),
    _Shape("US_SSN", rf"{_BEFORE}\d{{3}}-\d\d-\d{{4}}{_AFTER}", ssn.is_valid),
    _Shape("US_SSN", rf"\b(?i:(?:ssn|social security){_LABEL_END})\d{{3}}[ -]?\d\d[ -]?\d{{4}}\b"),
    _Shape(
        "US_BANK_NUMBER",
        rf"\b(?i:(?:bank account|checking account|routing){_LABEL_END})\d{{8,17}}\b",
    ),
    _Shape(
        "IP_ADDRESS",
        rf"{_BEFORE}(?=\d)(?<!(?i:version|release|section|build):? |==)"
        r"\d{1,3}(?:\.\d{1,3}){3}(?![0-9A-Za-z]|\.\d)",
        _is_address,
    ),
    _Shape(
        "IP_ADDRESS",
        r"(?<![\w:])(?i:[23f][\da-f]{3}(?::[\da-f]{0,4}){1,6}:[\da-f]{1,4})(?!\w|:[\w:])",
        _is_address,
    ),
    _Shape("UUID", r"\b(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})\b"),
    _Shape("CRYPTO", r"\b(?:[13][1-9A-Za-z]{25,34}|bc1[\da-z]{25,60})\b", bitcoin.is_valid),
    _Shape("CRYPTO", r"\b0x[\da-fA-F]{40}\b"),
    _Shape("PHONE_NUMBER", rf"{_BEFORE}\+[1-9](?:[ .()-]{{0,2}}\d){{7,16}}(?!\d)", _is_phone),
    _Shape(
        "PHONE_NUMBER",
        rf"{_BEFORE}(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{{3}}[ .-]?|[2-9]\d\d([.-])\d{{3}}\1)"
        rf"\d{{4}}{_AFTER}",
    ),
    _Shape(
        "PHONE_NUMBER",
        rf"{_BEFORE}(?<!\d )(?:\(0[1-9]\d{{0,3}}\) ?|0[1-9]\d{{0,3}} )\d(?: ?\d){{6,9}}{_AFTER}",
        _is_phone,
    ),
    _Shape(
        "PHONE_NUMBER",
        rf"\b(?i:(?:(?:tele|cell)?phone|tel\.?|mobile|cell|fax|whatsapp|call|my number)"
        rf"{_LABEL_END})(?!\d{{4}}-\d\d-\d\d)\(?\d(?:[ .()-]{{0,2}}\d){{6,14}}{_AFTER}",
    ),
    # Without a model, a name is known only by how it is introduced.
    _Shape(
        "PERSON",
        r"\b(?:(?i:my (?:full |first |last )?name is|(?:full|first|last|customer)[ _]?name:)"
        rf"|(?:Mrs?|Ms|Mx|Dr|Prof)\.?) \K{_NAME}",
    ),
)
_COMPILED = [(shape, regex.compile(shape.pattern, regex.V1)) for shape in _SHAPES]
# These are often followed by another number or word, which the pattern takes in too.
_TRIMMED = {"IBAN_CODE": 15, "PHONE_NUMBER": 10}

ENTITY_TYPES = frozenset(shape.entity_type for shape in _SHAPES)


def find_entities(text: str, wanted: frozenset[str]) -> Iterator[Entity]:
    for shape, pattern in _COMPILED:
        if shape.entity_type not in wanted:
            continue
        # A card may begin inside a failed match, as when a year stands before it.
        overlapped = shape.entity_type in ("CREDIT_CARD", "IBAN_CODE")
        for match in pattern.finditer(text, overlapped=overlapped, concurrent=True):
            if value := _valid_start(match[0], shape):
                yield Entity(shape.entity_type, match.start(), match.start() + len(value))


def _valid_start(value: str, shape: _Shape) -> str:
    while not shape.check(value):
        value = value.rpartition(" ")[0]
        if len(value) < _TRIMMED.get(shape.entity_type, len(value) + 1):
            return ""
    return value
