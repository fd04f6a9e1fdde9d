"""The codec for Anthropic Messages."""

import re
from typing import Any

import msgspec

from turnseal.errors import InvalidInput
from turnseal.messages import fields, layout
from turnseal.messages.documents import TAG
from turnseal.messages.model import Message, Role, ToolCall, markers_in, without_markers
from turnseal.parsing import Json, load_json

FORMAT = "anthropic"
_SOURCE = "turnseal:source"  # in a text part: the document block that its text was read from
# The client runs these, so their calls come back as `tool_use` blocks and pass the gate.
_CLIENT_TOOLS = re.compile(r"custom|(bash|text_editor|computer|memory)_\d+")
_UNSEEN = "the provider would hold history that Turnseal can't verify"
_REFUSED = {
    "mcp_servers": "the provider would call those tools past the gate. Call them from the client",
    "container": "the provider would run code past the gate",
    "thread": f"{_UNSEEN}. Send the whole history, or use an owned conversation",
    "compaction": f"{_UNSEEN}. Use `history.compact_after`",
    "resumption": _UNSEEN,
}


def check_options(request: Json) -> None:
    fields.refuse_options(request, _REFUSED)
    management = request.get("context_management")
    edits = management.get("edits") if isinstance(management, dict) else None
    for edit in fields.objects(edits or [], "context_management.edits"):
        if not str(edit.get("type")).startswith("clear_"):
            raise InvalidInput(f"`context_management` may only clear: otherwise {_UNSEEN}.")


def decode_tools(tools: object) -> dict[str, Json]:
    schemas = {}
    for index, tool in enumerate(fields.objects(tools or [], "tools")):
        if not _CLIENT_TOOLS.fullmatch(kind := str(tool.get("type") or "custom")):
            raise InvalidInput(
                f"tools[{index}]: {kind[:60]!r} can't be gated. Offer tools that the client runs."
            )
        schemas[str(tool.get("name"))] = tool.get("input_schema") or {}
    return schemas


def decode_messages(request: Json) -> list[Message]:
    messages = [_said("system", request["system"], {})] if request.get("system") else []
    add = messages.append

    def read(item: Any) -> None:
        if not isinstance(item, dict):
            raise InvalidInput("a message must be an object")
        role, content = item.get("role"), item.get("content")
        if role not in ("user", "assistant", "system"):
            raise InvalidInput(f"unknown role {str(role)[:40]!r}; expected user or assistant")
        if len(item) == 2 and (text := _plain(content)) is not None:
            return add(Message(role, text))
        extra = {k: v for k, v in item.items() if v and k not in ("role", "content")}
        if role == "assistant":
            return add(decode_answer(content, extra))
        if role == "user" and isinstance(content, list):
            blocks = fields.objects(content, "content")
            messages.extend(_result(b) for b in blocks if b.get("type") == "tool_result")
            content = [block for block in blocks if block.get("type") != "tool_result"]
            if blocks and not content:
                return None
        return add(_said(role, content or "", extra))

    fields.each(request.get("messages"), "messages", read)
    return fields.within_limits(messages)


def decode_answer(content: object, extra: Json | None = None) -> Message:
    if (text := _plain(content)) is not None:
        return Message("assistant", text, extra=extra or {}, format=FORMAT if extra else "")
    blocks, texts, calls = fields.objects(content, "content"), [], []
    for block in blocks:
        if check_block(block) == "text":
            texts.append(fields.string(block, "text"))
        elif block["type"] == "tool_use":
            arguments = msgspec.json.encode(block.get("input", {})).decode()
            calls.append(
                ToolCall(fields.string(block, "id"), fields.string(block, "name"), arguments)
            )
    fields.check_calls(calls)
    return Message(
        "assistant",
        "".join(texts),
        tuple(calls),
        extra=extra or {},
        layout=tuple(blocks),
        format=FORMAT,
    )


def check_block(block: Json) -> str:
    """The type of one of the assistant's blocks, if the gate can answer for it."""
    kind = fields.string(block, "type")
    if kind not in ("text", "tool_use") and (
        layout.UNGATED.search(kind) or kind in ("message", "")
    ):
        raise InvalidInput(f"a {kind[:60]!r} block can't be gated or verified")
    return kind


def encode_messages(messages: list[Message]) -> Json:
    """The request's `system` and `messages`."""
    first = next(
        (i for i, m in enumerate(messages) if m.role != "system" or m.extra), len(messages)
    )
    items: list[Json] = []
    results: list[Json] | None = None  # the content of a user message that is still being filled
    for message in messages[first:]:
        role, extra = message.role, message.extra if message.format == FORMAT else {}
        if role == "tool":
            if results is None:
                items.append({"role": "user", "content": (results := [])})
            block = {"type": "tool_result", "tool_use_id": message.call_id}
            results.append(block | {"content": _content(message)} | extra)
            continue
        if role == "user" and results is not None:
            results += _blocks(message)
        elif role == "assistant" and (message.layout or message.calls):
            items.append({"role": role, "content": encode_answer(message), **extra})
        else:
            items.append({"role": role, "content": _content(message), **extra})
        results = None
    if first == 1:
        return {"system": _content(messages[0]), "messages": items}
    system = [block for message in messages[:first] for block in _blocks(message)]
    return {"messages": items} | ({"system": system} if system else {})


def encode_answer(message: Message) -> list[Json]:
    blocks = message.layout if message.format == FORMAT else ()
    arranged = layout.arrange(message, blocks, _text, _with_call)
    return [block for block in arranged if block["type"] != "text" or block["text"]]


def _plain(content: object) -> str | None:
    """The text of content that holds nothing else."""
    if type(content) is list and len(content) == 1 and type(block := content[0]) is dict:
        bare = block.get("type") == "text" and len(block) - (block.get("citations", 0) is None) == 2
        content = block.get("text") if bare else None
    return content if type(content) is str else None


def _said(role: Role, content: object, extra: Json, call_id: str = "") -> Message:
    if (text := _plain(content)) is not None:
        return Message(role, text, call_id=call_id, extra=extra, format=FORMAT if extra else "")
    parts = tuple(_part(role, block) for block in fields.objects(content, "content"))
    return Message(role, fields.joined(parts), (), call_id, parts, extra, format=FORMAT)


def _result(block: Json) -> Message:
    read = ("type", "tool_use_id", "content")
    extra = {key: value for key, value in block.items() if value and key not in read}
    return _said("tool", block.get("content") or "", extra, fields.string(block, "tool_use_id"))


def _part(role: Role, block: Json) -> Json:
    kind = fields.string(block, "type")
    if _SOURCE in block or layout.UNGATED.search(kind) or "thinking" in kind:
        raise InvalidInput(f"a {role} message can't hold a {kind[:60]!r} block")
    if (text := _document(kind, block)) is not None:
        marked = text if role == "tool" else f"<{TAG}>\n{text}\n</{TAG}>"
        return _text(marked) | markers_in(block) | {_SOURCE: without_markers(block)}
    if kind == "text" or "text" in block:
        fields.string(block, "text")
    elif "content" in block:
        raise InvalidInput(f"the content of a {kind[:60]!r} block can't be read")
    return block


def _document(kind: str, block: Json) -> str | None:
    """All the text of a search result or a text document, so that it is scanned and masked."""
    source = block.get("source")
    if kind == "search_result":
        content = block.get("content")
    elif kind == "document" and isinstance(source, dict) and source.get("type") == "text":
        content = fields.string(source, "data")
    elif kind == "document" and isinstance(source, dict) and source.get("type") == "content":
        content = source.get("content")
    else:
        return None
    texts = [block.get("title"), source, block.get("context"), content]
    if not isinstance(content, str):
        texts += [part.get("text") for part in fields.objects(content, "content")]
    return "\n".join(text for text in texts if text and isinstance(text, str))


def _content(message: Message) -> str | list[Json]:
    return _blocks(message) if message.parts else message.text


def _blocks(message: Message) -> list[Json]:
    blocks = []
    for part in message.parts or [_text(message.text)]:
        if _SOURCE in part and message.format == FORMAT:  # another codec would let a client set it
            blocks.append(part[_SOURCE] | markers_in(part))
        elif part.get("text") != "":
            blocks.append(part)
    return blocks


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _with_call(block: Json, call: ToolCall) -> Json:
    try:
        arguments = load_json(call.arguments)
    except InvalidInput:  # none at all, or broken ones that observe mode let through
        arguments = {}
    return block | {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
