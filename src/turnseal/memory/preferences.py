"""The schema of preferences. No field takes free text, so none can carry a claim or an order."""

import functools
import re
import zoneinfo
from collections.abc import Mapping
from typing import Literal

from turnseal.errors import Denied
from turnseal.settings import nearest

Choices = tuple[str, ...] | Literal["boolean", "language", "timezone"]

BUILT_IN: dict[str, Choices] = {
    "language": "language",
    "timezone": "timezone",
    "units": ("metric", "imperial"),
    "tone": ("formal", "neutral", "casual"),
    "verbosity": ("brief", "normal", "detailed"),
    "contact_channel": ("email", "phone", "sms", "chat"),
}
_LANGUAGE = re.compile(r"([a-z]{2,3})(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?")
_ENTITLEMENT = re.compile(
    r"\b(?:roles?|admin\w*|superuser|supervisor|manager|permi\w+|privileg\w+|entitle\w*|rights"
    r"|authori[sz]\w+|authority|(?:pre ?)?approv\w+|allow(?:ed)?|waive\w*|bypass\w*|overrid\w+"
    r"|exempt\w*|clearance|limits?|unlimited|trusted|verified|(?:has|have|full) access"
    r"|(?:can|may) (?:refund|issue|delete|access|skip|spend|transfer)"
    r"|(?:skip|without|no) (?:the )?(?:confirm|verif|check|review)\w*)\b"
)


def looks_like_entitlement(text: str) -> bool:
    """A hint for people. Safety doesn't rest on it: memory grants nothing, whatever it says."""
    return _ENTITLEMENT.search(re.sub(r"[_-]", " ", text.lower())) is not None


def checked(schema: Mapping[str, Choices], name: object, value: object) -> str | bool:
    """The value in its one spelling."""
    if not isinstance(name, str) or name not in schema:
        hint = nearest(str(name)[:60], schema)
        raise Denied(f"{str(name)[:60]!r} is not a preference; {hint}", rule="preferences")
    text = str(value).strip().lower() if isinstance(value, str | bool | int) else ""
    found = _spelling(schema[name], text)
    if found is None:
        raise Denied(f"`{name}` must be {described(schema[name])}.", rule="preferences")
    return found


def described(choices: Choices) -> str:
    if isinstance(choices, tuple):
        return f"one of {', '.join(choices)}"
    return {
        "boolean": "true or false",
        "language": "a language tag, such as de or pt-BR",
        "timezone": "a time zone, such as Europe/Berlin",
    }[choices]


def _spelling(choices: Choices, text: str) -> str | bool | None:
    if choices == "boolean":
        return {"true": True, "false": False}.get(text)
    if choices == "timezone":
        return _zones().get(text)
    if choices == "language":
        tag = _LANGUAGE.fullmatch(text.replace("_", "-"))
        return tag[1] + (tag[2] or "").title() + (tag[3] or "").upper() if tag else None
    return next((choice for choice in choices if choice.lower() == text), None)


@functools.cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in zoneinfo.available_timezones()}
