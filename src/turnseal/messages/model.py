"""A message as Turnseal sees it, whatever protocol it came in."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from turnseal.parsing import Json

Role = Literal["system", "user", "assistant", "tool"]
Span = tuple[int, int]
MARKERS = ("cache_control", "prompt_cache_breakpoint")  # clients move these from turn to turn


def markers_in(block: Json) -> Json:
    return {key: block[key] for key in MARKERS if key in block}


def without_markers(block: Json) -> Json:
    return {key: value for key, value in block.items() if key not in MARKERS}


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: str
    extra: Json = {}


class Message(Struct, frozen=True, omit_defaults=True):
    role: Role
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # the call that a tool result answers
    parts: tuple[Json, ...] = ()  # the content as it came, if that was a list
    extra: Json = {}  # fields that Turnseal passes on unread
    layout: tuple[Json, ...] = ()  # an assistant turn's blocks: see layout.py
    format: str = ""  # whose `parts`, `extra` and `layout` these are, if not Chat Completions'

    @property
    def media(self) -> list[Json]:
        return [part for part in self.parts if "text" not in part]

    def with_text(self, text: str) -> "Message":
        """Parts before the change stay as they are, so that a provider's cache of them holds."""
        if not self.parts or self.role == "tool":
            return self.merged(text)
        kept, left = [], text
        for part in self.parts:
            if "text" in part:
                if not left.startswith(part["text"] + "\n") or left[len(part["text"]) :].isspace():
                    break
                left = left[len(part["text"]) + 1 :]
            kept.append(part)
        rest = _merged(self.parts[len(kept) :], left)
        if kept or len(rest) > 1 or len(rest[0]) > 2:
            return structs.replace(self, text=text, parts=(*kept, *rest))
        return structs.replace(self, text=text, parts=())

    def merged(self, text: str) -> "Message":
        """With `text` in one piece."""
        parts = _merged(self.parts, text)
        return structs.replace(self, text=text, parts=() if parts == _merged((), text) else parts)

    def without(self, spans: Sequence[Span], filler: str) -> "Message":
        """Replace sorted, disjoint spans of the text."""
        if not spans:
            return self
        starts = [0, *(end for _, end in spans)]
        ends = [*(start for start, _ in spans), len(self.text)]
        return self.with_text(
            filler.join(self.text[a:b] for a, b in zip(starts, ends, strict=True))
        )


def _merged(parts: Sequence[Json], text: str) -> tuple[Json, ...]:
    marks = {k: part[k] for part in parts if "text" in part for k in MARKERS if k in part}
    return {"type": "text", "text": text} | marks, *(part for part in parts if "text" not in part)


class Edit(Struct, frozen=True, omit_defaults=True):
    """How a message must change before the model reads it. It holds none of the text."""

    drop: bool = False
    withhold: bool = False
    quote: bool = False
    rewrite: bool = False  # a scanner changes the text, and has to be run again
    cuts: tuple[Span, ...] = ()
    strip: tuple[str, ...] = ()  # additions to an assistant turn that the model didn't write
