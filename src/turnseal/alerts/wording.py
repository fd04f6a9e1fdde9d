"""A notice as people read it, and the console's page for it."""

import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import quote

from turnseal.alerts.notices import CONTROLS, Notice
from turnseal.alerts.settings import EVENTS
from turnseal.store.tenants import EVERY_TENANT

TEST = "test"
_PAGES = dict.fromkeys(CONTROLS, "/controls") | {
    "approval": "/approvals/{}",
    "case": "/cases/{}",
    "conversation": "/conversations/{}",
    "quarantine": "/memory/incidents/{}",
}
_SHOWN = ("tenant", "user", "tool", "rule", "by", "reason")
# Five notices stay within Telegram's 4,096 characters.
_NAME, _REASONS = 64, 1500
_DOT = "\N{ONE DOT LEADER}"
_FULL_WIDTH = 0xFEE0  # from an ASCII mark to its look-alike
# Every ASCII mark, but for those that no service reads as markup, a mention or a link.
_ACTIVE = re.compile(r"""[!"#$%&*+/<=>?@\[\\\]^`{|}~]|:(?! )|(?<![^\W_])_|_(?![^\W_])""")
_DOMAIN_DOT = re.compile(r"[.\u3002\uff0e\uff61](?=\S)")


def inert(text: str, longest: int) -> str:
    """Text that stays text on any service, whatever its markup.

    Apprise escapes for some services and not for others, and none of its escaping stops a client
    from linking a bare address. So marks are swapped for look-alikes that mean nothing.
    """
    cut = text if len(text) <= longest else text[: longest - 1] + "…"
    line = "".join(map(_printable, cut))
    return _ACTIVE.sub(lambda mark: chr(ord(mark[0]) + _FULL_WIDTH), _DOMAIN_DOT.sub(_DOT, line))


def link(public_url: str | None, notice: Notice | None = None) -> str | None:
    page = _PAGES.get(notice.event.partition(".")[0], "") if notice else ""
    subject = quote(notice.subject, safe="") if notice else ""
    return public_url and f"{public_url.rstrip('/')}/console{page.format(subject)}"


def message(listed: Sequence[Notice], more: int, public_url: str | None) -> tuple[str, str]:
    """A title, which holds only our own words, and a body."""
    first, count = listed[0], len(listed) + more
    title = f"Turnseal: {_heading(first)}" + (f", and {count - 1:,} more" if count > 1 else "")
    parts = [_paragraph(notice, public_url, among=len(listed)) for notice in listed]
    if more:
        parts.append(f"{more:,} more are not listed. {link(public_url) or ''}".strip())
    return title, "\n\n".join(parts)


def _heading(notice: Notice) -> str:
    heading = "A test, which needs no action" if notice.event == TEST else EVENTS[notice.event]
    return heading + " (observe mode)" * (notice.fields.get("enforced") is False)


def _paragraph(notice: Notice, public_url: str | None, *, among: int) -> str:
    fields = notice.fields | {"tenant": notice.tenant}
    lines = [_heading(notice)] * (among > 1)
    for name in _SHOWN:
        longest = _REASONS // among if name == "reason" else _NAME
        if name == "tenant" and notice.tenant == EVERY_TENANT:
            lines.append("Tenant: all")
        elif value := fields.get(name):
            lines.append(f"{name.capitalize()}: “{inert(str(value), longest)}”")
    return "\n".join([*lines, link(public_url, notice) or f"Id: {notice.subject}"])


def _printable(character: str) -> str:
    if unicodedata.category(character) in ("Pi", "Pf"):  # it could close our own quotation
        return "'"
    return character if character.isprintable() else "\N{REPLACEMENT CHARACTER}"
