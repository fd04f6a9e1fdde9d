"""An assistant turn as a row of blocks: Anthropic's content blocks, or Responses' output items.

A message's `text` and `calls` are what Turnseal checks and changes. Its `layout` says where they
stood among the blocks that Turnseal doesn't read, such as signed reasoning.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from turnseal.messages.model import MARKERS, Message, ToolCall, markers_in
from turnseal.parsing import Json

_CALL_IDS = {"tool_use": "id", "function_call": "call_id"}
_READ = {
    "text": ("text",),
    "input_text": ("text",),
    "output_text": ("text",),
    "refusal": ("refusal",),
    "message": ("role", "content"),
    "tool_use": ("id", "name", "input"),
    "function_call": ("call_id", "name", "arguments"),
}
_STATUSES = ("in_progress", "completed", "incomplete")
# What the provider runs or keeps by itself, and calls that aren't function calls.
UNGATED = re.compile(r"tool|call|mcp|program|container|compaction|reference|configuration")

Keep = Callable[[str, Any], bool]


def kind(block: Json) -> str:
    return block.get("type") or "message"


def is_call(block: Json) -> bool:
    return kind(block) in _CALL_IDS


def is_text(block: Json) -> bool:
    return kind(block) in ("text", "message")


def text_key(part: Json) -> str:
    return "refusal" if part.get("type") == "refusal" else "text"


def text_of(block: Json) -> str:
    content = block["text"] if kind(block) == "text" else block["content"]
    return content if isinstance(content, str) else "".join(p[text_key(p)] for p in content)


def output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def rewritten(block: Json, text: str) -> Json:
    """Without the citations and tokens of its old text."""
    if kind(block) == "text":
        return {"type": "text", "text": text} | markers_in(block)
    return block | {"content": text if isinstance(block["content"], str) else [output_text(text)]}


def arrange(
    message: Message,
    blocks: tuple[Json, ...],
    new_text: Callable[[str], Json],
    with_call: Callable[[Json, ToolCall], Json],
) -> list[Json]:
    """`blocks` with the message's text and calls in their places. Others stay as they are."""
    calls, left, placed = list(message.calls), message.text, []
    for block in blocks:
        if is_call(block):
            id = block.get(_CALL_IDS[kind(block)], "")
            if call := next((call for call in calls if call.id == id), None):
                calls.remove(call)
                placed.append(with_call(block, call))
        elif not is_text(block):
            placed.append(block)
        elif left.startswith(text := text_of(block)):
            placed.append(block)
            left = left[len(text) :]
        elif left:
            placed.append(rewritten(block, left))
            left = ""
    if left:
        end = len(placed)
        while end and is_call(placed[end - 1]):
            end -= 1
        if end and is_text(placed[end - 1]):
            placed[end - 1] = _extended(placed[end - 1], left)
        else:
            placed.insert(end, new_text(left))
    return placed + [with_call({}, call) for call in calls]


def sifted(blocks: tuple[Json, ...], keep: Keep) -> tuple[Json, ...]:
    """Ask `keep` about all that isn't text or a call. Text and calls lose the fields that it
    refuses, and any other block goes whole, since its signature covers it all."""
    kept = []
    for block in blocks:
        if is_text(block) or is_call(block):
            kept.append(_sifted(block, keep))
        elif all([keep(kind(block), ""), *(keep(*field) for field in _unread(block))]):
            kept.append(block)
    return tuple(kept)


def _sifted(block: Json, keep: Keep) -> Json:
    refused = {name for name, value in _unread(block) if not keep(name, value)}
    block = {k: v for k, v in block.items() if f"{kind(block)}.{k}" not in refused}
    if kind(block) == "message" and isinstance(block["content"], list):
        block["content"] = [_sifted(part, keep) for part in block["content"]]
    return block


def _unread(block: Json) -> Iterator[tuple[str, Any]]:
    read = ("type", *MARKERS, *_READ.get(kind(block), ()))
    for key, value in block.items():
        if value and key not in read and not (key == "status" and value in _STATUSES):
            yield f"{kind(block)}.{key}", value


def _extended(block: Json, more: str) -> Json:
    if kind(block) == "text":
        return block | {"text": block["text"] + more}
    if isinstance(content := block["content"], str):
        return block | {"content": content + more}
    *parts, last = content or [output_text("")]
    return block | {"content": [*parts, last | {text_key(last): last[text_key(last)] + more}]}
