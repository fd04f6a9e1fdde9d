"""A mock upstream that speaks Chat Completions, Anthropic Messages and OpenAI Responses.

Script it like `Provider`, with chat-format assistant messages. One with `reasoning` gets a signed
thinking block or reasoning item, and one with `blocks` is sent as exactly those. Import the
`provider` fixture from here, and `serve` puts its gateway in front of this upstream.
"""

import json

import pytest
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.servers import Provider, running


class Providers(Provider):
    def __init__(self):
        super().__init__()
        self.app.router.routes[:0] = [
            Route("/v1/messages", self._messages, methods=["POST"]),
            Route("/v1/messages/count_tokens", self._count, methods=["POST"]),
            Route("/v1/responses", self._responses, methods=["POST"]),
        ]

    @property
    def prompt(self):
        """The last request's `messages` or `input`, as they came."""
        return self.requests[-1].get("messages") or self.requests[-1]["input"]

    async def _note(self, request):
        self.requests.append(await request.json())
        self.headers.append(request.headers)
        return self.requests[-1]

    async def _count(self, request):
        await self._note(request)
        return JSONResponse({"input_tokens": len(await request.body())})

    async def _messages(self, request):
        return await self._answer(request, anthropic_message, anthropic_events)

    async def _responses(self, request):
        return await self._answer(request, response, response_events)

    async def _answer(self, request, build, events):
        body = await self._note(request)
        default = {"role": "assistant", "content": f"This is answer {len(self.requests)}."}
        answer = self.script.pop(0) if self.script else default
        if callable(answer):
            return await answer(request)
        whole = build(answer, len(self.requests))
        if "instructions" in body:
            whole["instructions"] = body["instructions"]
        if body.get("stream"):
            return StreamingResponse(_each(events(whole)), media_type="text/event-stream")
        return JSONResponse(whole)


@pytest.fixture
def provider():
    providers = Providers()
    with running(providers.app) as url:
        providers.url = f"{url}/v1"
        yield providers


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type} | fields)}\n\n"


async def _each(events):
    for text in events:
        yield text


def _pieces(text, size=5):
    return [text[start : start + size] for start in range(0, len(text), size)]


def anthropic_message(answer, number=1):
    blocks = []
    if thought := answer.get("reasoning"):
        blocks.append({"type": "thinking", "thinking": thought, "signature": f"signed-{number}"})
    if answer.get("content"):
        blocks.append({"type": "text", "text": answer["content"]})
    for call in answer.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    blocks = answer.get("blocks", blocks)
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": blocks,
        "stop_reason": "tool_use" if any(b["type"] == "tool_use" for b in blocks) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 3, "output_tokens": 4},
    }


def anthropic_events(message):
    yield event("message_start", message=message | {"content": [], "stop_reason": None})
    yield event("ping")
    for index, block in enumerate(message["content"]):
        start, deltas = block, []
        if block["type"] == "text":
            start = {"type": "text", "text": ""}
            deltas = [
                {"type": "citations_delta", "citation": c} for c in block.get("citations", ())
            ]
            deltas += [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif block["type"] == "tool_use":
            start, pieces = block | {"input": {}}, _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield event("content_block_start", index=index, content_block=start)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": 4})
    yield event("message_stop")


def response(answer, number=1):
    items = []
    if thought := answer.get("reasoning"):
        summary = [{"type": "summary_text", "text": thought}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        items.append(item | {"encrypted_content": f"signed-{number}"})
    if answer.get("content"):
        content = [{"type": "output_text", "text": answer["content"], "annotations": []}]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        items.append(item | {"status": "completed", "content": content})
    for index, call in enumerate(answer.get("tool_calls", ())):
        item = {"type": "function_call", "id": f"fc_{number}_{index}", "call_id": call["id"]}
        items.append(item | call["function"] | {"status": "completed"})
    usage = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": answer.get("blocks", items),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage,
    }


def response_events(whole):
    for number, (kind, fields) in enumerate(_response_events(whole)):
        yield event(f"response.{kind}", sequence_number=number, **fields)


def _response_events(whole):
    started = whole | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": started}
    yield "in_progress", {"response": started}
    empty = {
        "message": {"content": [], "status": "in_progress"},
        "function_call": {"arguments": "", "status": "in_progress"},
        "reasoning": {"summary": [], "encrypted_content": None},
    }
    for index, item in enumerate(whole["output"]):
        start = item | empty.get(item["type"], {})
        yield "output_item.added", {"output_index": index, "item": start}
        for kind, fields in _item_events(item):
            yield kind, fields | {"output_index": index, "item_id": item["id"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}


def _item_events(item):
    if item["type"] == "function_call":
        for piece in _pieces(item["arguments"]):
            yield "function_call_arguments.delta", {"delta": piece}
        yield "function_call_arguments.done", {"arguments": item["arguments"]}
    for index, part in enumerate(item.get("summary", ())):
        at = {"summary_index": index}
        yield "reasoning_summary_part.added", at | {"part": part | {"text": ""}}
        yield "reasoning_summary_text.delta", at | {"delta": part["text"]}
        yield "reasoning_summary_text.done", at | {"text": part["text"]}
        yield "reasoning_summary_part.done", at | {"part": part}
    for index, part in enumerate(item["content"] if item["type"] == "message" else ()):
        at = {"content_index": index}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        for piece in _pieces(part["text"]):
            yield "output_text.delta", at | {"delta": piece, "logprobs": []}
        yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
