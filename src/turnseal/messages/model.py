"""A message as Turnseal sees it, whatever protocol it came in."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from turnseal.parsing import Json

Role = Literal["system", "user", "assistant", "tool"]
Span = tuple[int, int]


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

    @property
    def media(self) -> list[Json]:
        return [part for part in self.parts if "text" not in part]

    def with_text(self, text: str) -> "Message":
        media = self.media
        parts = ({"type": "text", "text": text}, *media) if media else ()
        return structs.replace(self, text=text, parts=parts)

    def without(self, spans: Sequence[Span], filler: str) -> "Message":
        """Replace sorted, disjoint spans of the text."""
        if not spans:
            return self
        starts = [0, *(end for _, end in spans)]
        ends = [*(start for start, _ in spans), len(self.text)]
        return self.with_text(
            filler.join(self.text[a:b] for a, b in zip(starts, ends, strict=True))
        )


class Edit(Struct, frozen=True, omit_defaults=True):
    """How a message must change before the model reads it. It holds none of the text."""

    drop: bool = False
    withhold: bool = False
    quote: bool = False
    rewrite: bool = False  # a scanner changes the text, and has to be run again
    cuts: tuple[Span, ...] = ()
    strip: tuple[str, ...] = ()  # additions to an assistant turn that the model didn't write
