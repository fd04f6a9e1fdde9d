"""Retrieved text inside a user or system message."""

import re
import secrets
from collections.abc import Sequence

from turnseal.messages.model import Message, Span

TAG = "turnseal:document"
_OPENING = f'<{TAG} id="{secrets.token_hex(8)}">'


def document(text: str) -> str:
    """Mark retrieved text, so that it is treated like a tool result wherever it is pasted."""
    return f"{_OPENING}\n{text}\n</{TAG}>"


def document_span(text: str, tags: Sequence[str]) -> Span | None:
    """From the first opening tag to the last closing one, so a document can't close its own."""
    if "<" not in text:
        return None
    names = "|".join(re.escape(tag) for tag in (TAG, *tags))
    found = list(re.finditer(rf"<(/?)(?:{names})(?=[\s>])>?", text, re.IGNORECASE))
    start = next((tag.start() for tag in found if not tag[1]), None)
    if start is None:
        return None
    return start, found[-1].end() if found[-1][1] else len(text)


def is_marked(text: str, tags: Sequence[str]) -> bool:
    """Whether the application opened the document: with its own tag, or in this process."""
    span = document_span(text, tags)
    opening = text[span[0] : span[0] + len(_OPENING)] if span else ""
    return opening == _OPENING or not opening.lower().startswith(f"<{TAG}")


def own_words(message: Message, tags: Sequence[str]) -> str:
    span = document_span(message.text, tags)
    return message.without([span], "\n").text if span else message.text
