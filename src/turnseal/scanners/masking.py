"""Mask a whole history before a model reads it, and unmask the tool calls that come back."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import structs

from turnseal.messages import Message, ToolCall
from turnseal.scanners.base import Scanner, failing_closed
from turnseal.scanners.matcher import Matcher, Replacement, replaced
from turnseal.scanners.personal import Deanonymize
from turnseal.scanners.vault import Placeholders

_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(?=\s*+(:?))|-?\d[\d.eE+-]*+', re.DOTALL)


def redactors(scanners: Iterable[Scanner]) -> list[Matcher]:
    """The scanners that replace what they find, and so have no need to block it."""
    return [
        scanner
        for scanner in scanners
        if isinstance(scanner, Matcher) and scanner.redact and not isinstance(scanner, Deanonymize)
    ]


def mask_messages(
    scanners: Iterable[Scanner], messages: Sequence[Message], vault: Placeholders
) -> list[Message]:
    """Apply the redacting scanners to every message's text and tool-call arguments."""
    texts = [text for m in messages for text in (m.text, *(call.arguments for call in m.calls))]
    masked = iter(mask_texts([scanner.bound(vault) for scanner in scanners], texts))
    result = []
    for message in messages:
        if (text := next(masked)) != message.text:
            message = message.with_text(text)
        calls = tuple(structs.replace(call, arguments=next(masked)) for call in message.calls)
        result.append(structs.replace(message, calls=calls) if calls else message)
    return result


def mask_texts(scanners: Iterable[Scanner], texts: Sequence[str]) -> list[str]:
    """Mask texts that belong together. One that is valid JSON stays so."""
    layouts = [_Layout(text) for text in texts]
    found: list[list[Replacement]] = [[] for _ in texts]
    for scanner in redactors(scanners):
        with failing_closed(scanner.name):
            more = scanner.replacements([layout.plain for layout in layouts])
        found = [before + new for before, new in zip(found, more, strict=True)]
    return [layout.rewritten(some) for layout, some in zip(layouts, found, strict=True)]


def restore_call(call: ToolCall, vault: Placeholders) -> ToolCall:
    """Put this vault's values back. A value is escaped, so it can't add or end a field."""
    layout = _Layout(call.arguments)
    if not layout.tokens:
        return call
    with failing_closed("Deanonymize"):
        (found,) = Deanonymize(vault).replacements([layout.plain])
    return structs.replace(call, arguments=layout.rewritten(found))


class _Layout:
    """A text as scanners should read it. For JSON that is its decoded keys and values.

    Only the tokens that change are written again, so repeated keys and the spelling of numbers
    reach the gate as the model wrote them.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self.tokens = list(_JSON_TOKEN.finditer(text)) if _is_json(text) else []
        self._values = [_decoded(token) for token in self.tokens]
        lines = [
            value + (": " if token[2] else "\n")
            for token, value in zip(self.tokens, self._values, strict=True)
        ]
        self._starts = [0, *accumulate(map(len, lines))]
        self.plain = "".join(lines) if lines else text

    def rewritten(self, found: Sequence[Replacement]) -> str:
        if not self.tokens:
            return replaced(self._text, found)
        inside = defaultdict(list)
        for start, end, new in found:
            first, last = (bisect_right(self._starts, at) - 1 for at in (start, end - 1))
            for index in range(first, last + 1):
                offset = self._starts[index]
                inside[index].append(Replacement(max(start - offset, 0), end - offset, new))
        values = {index: replaced(self._values[index], some) for index, some in inside.items()}
        return replaced(
            self._text,
            (Replacement(*self.tokens[at].span(), _encoded(new)) for at, new in values.items()),
        )


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _decoded(token: re.Match[str]) -> str:
    if not token[1]:
        return token[0]
    return str(json.loads(token[1])) if "\\" in token[1] else token[1][1:-1]


def _encoded(value: str) -> str:
    # Half a surrogate pair goes back as the escape that it came as.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
