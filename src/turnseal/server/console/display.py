"""The templates, and how they show values."""

import functools
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from turnseal import visible
from turnseal.guard import access, explain

if TYPE_CHECKING:
    import jinja2

LONG = 600  # characters, past which an argument scrolls
# Layout, and the joiners that Persian, Indic scripts and emoji need.
_KEPT = "\n\r\t\u00a0\u3000\u200c\u200d"


def render(name: str, values: dict[str, Any]) -> str:
    return _templates().get_template(f"{name}.html").render(values)


@functools.cache
def _templates() -> "jinja2.Environment":
    from turnseal.operate.pages import templates  # most workers never draw a page

    found = templates(Path(__file__).with_name("templates"))
    found.finalize = lambda value: visible.plain(value, _KEPT) if type(value) is str else value
    found.filters |= {
        "exact": visible.exact,
        "summary": explain.summary,
        "ticks": _ticks,
        "span": _span,
        "stamp": lambda at, form="%Y-%m-%d %H:%M:%S UTC": time.strftime(form, time.gmtime(at)),
        "words": lambda name: name.replace("_", " "),
        "count": lambda number: f"{number:,}",
    }
    found.globals |= {"may": access.may, "is_own": access.is_own, "long": LONG}
    return found


def _ticks(text: str) -> Markup:
    """Set what is between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(visible.plain(text, _KEPT)))))


def _span(seconds: float) -> str:
    minutes = max(int(seconds), 0) // 60
    if minutes >= 2880:
        return f"{minutes // 1440} days"
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if minutes else f"{max(int(seconds), 0)} s"
