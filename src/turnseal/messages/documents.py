"""Retrieved text inside a user or system message."""

import hmac
import itertools
import re
import secrets
from collections.abc import Sequence

from turnseal.messages.model import Message, Span

TAG = "turnseal:document"
_MOST = 256  # marks checked in one message; any more are judged as the user's words too
_KEY = secrets.token_bytes(32)
_SIGNED = re.compile(rf'<{TAG} id="(\d{{1,9}})-([0-9a-f]{{16}})">\n')


def document(text: str) -> str:
    """Mark retrieved text, so that it is treated like a tool result wherever it is pasted."""
    return f'<{TAG} id="{len(text)}-{_signature(text)}">\n{text}\n</{TAG}>'


def document_span(text: str, tags: Sequence[str]) -> Span | None:
    """From the first opening tag to the last closing one, so a document can't close its own."""
    return _span(text, (TAG, *tags))


def _span(text: str, tags: Sequence[str]) -> Span | None:
    if "<" not in text or not tags:
        return None
    names = "|".join(map(re.escape, tags))
    found = list(re.finditer(rf"<(/?)(?:{names})(?=[\s>])>?", text, re.IGNORECASE))
    start = next((tag.start() for tag in found if not tag[1]), None)
    if start is None:
        return None
    return start, found[-1].end() if found[-1][1] else len(text)


def request_in(message: Message, tags: Sequence[str]) -> str:
    """What to judge as the user's request. Anyone can type Turnseal's own tag, so here it hides
    only the text that this process marked."""
    text, spans = message.text, list[Span]()
    for tag in itertools.islice(_SIGNED.finditer(text), _MOST):
        end = tag.end() + int(tag[1])
        closing = f"\n</{TAG}>"
        apart = not spans or tag.start() >= spans[-1][1]
        if apart and text.startswith(closing, end) and _signature(text[tag.end() : end]) == tag[2]:
            spans.append((tag.start(), end + len(closing)))
    rest = message.without(spans, "\n")
    span = _span(rest.text, tags)
    return rest.without([span], "\n").text if span else rest.text


def own_words(message: Message, tags: Sequence[str]) -> str:
    span = document_span(message.text, tags)
    return message.without([span], "\n").text if span else message.text


def _signature(text: str) -> str:
    return hmac.digest(_KEY, text.encode(errors="replace"), "sha256")[:8].hex()
