"""The three protocols' requests, replies and streams, through a real gateway."""

import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import JSONResponse, Response

from tests import providers
from tests.chat import assistant, calls, result, system, user
from tests.fuzz.inputs import cut, fuzz, made_of, mutated
from turnseal.errors import InvalidInput
from turnseal.server.protocols.anthropic import AnthropicMessages
from turnseal.server.protocols.chat import ChatCompletions
from turnseal.server.protocols.responses import Responses
from turnseal.server.sse import Splitter

provider = providers.provider
CHAT, ANTHROPIC, RESPONSES = ChatCompletions(), AnthropicMessages(), Responses()
SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
ANSWER = calls(("refund", {"amount": 5}), ("wipe", {}), text="On it.") | {"reasoning": "Hm."}
POLICY = {"tools": {"refund": {"effect": "write", "allow": "args.amount <= 200"}}}
CONFIGS = {
    "controls": POLICY | {"history": {"unknown_turns": "quote"}},
    "scanners": POLICY
    | {"detectors": True, "input_scanners": [{"type": "Anonymize"}]}
    | {"history": {"unknown_turns": "drop"}}
    | {"output_scanners": [{"type": "BanSubstrings", "params": {"substrings": ["sesame"]}}]},
}
COMMON = {"model": "m", "stream": False, "turnseal": {"scope": ["refund"], "replace": False}}
TEXT = {"type": "text", "text": "I am ana@shop.example", "cache_control": {"type": "ephemeral"}}
DOCUMENT = {"type": "document", "title": "t", "source": {"type": "content", "content": [TEXT]}}
REQUESTS = {
    CHAT: {
        "user": "ana",
        "stream_options": {"include_usage": True},
        "tools": [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}],
        "messages": [
            *(system("Help."), user("Hi"), ANSWER, result("ok"), result([TEXT], "call_1")),
            user([TEXT, {"type": "image_url", "image_url": {"url": "data:"}}]),
        ],
    },
    ANTHROPIC: {
        "metadata": {"user_id": "ana"},
        "system": [TEXT],
        "tools": [{"name": "refund", "input_schema": SCHEMA}],
        "context_management": {"edits": [{"type": "clear_thinking"}]},
        "messages": [
            *(user("Hi"), assistant(providers.anthropic_message(ANSWER)["content"])),
            user([{"type": "tool_result", "tool_use_id": "call_0", "content": [DOCUMENT]}]),
            user([TEXT, DOCUMENT]),
        ],
    },
    RESPONSES: {
        "instructions": "Help.",
        "tools": [{"type": "function", "name": "refund", "parameters": SCHEMA}],
        "input": [
            *(user("Hi"), *providers.response(ANSWER)["output"]),
            {"type": "function_call_output", "call_id": "call_0", "output": "ok"},
            user([TEXT | {"type": "input_text"}, {"type": "input_image", "image_url": "data:"}]),
        ],
    },
}
REPLIES = {
    CHAT: {"id": "c", "choices": [{"index": 0, "message": ANSWER, "finish_reason": "tool_calls"}]},
    ANTHROPIC: providers.anthropic_message(ANSWER),
    RESPONSES: providers.response(ANSWER),
}
each_protocol = pytest.mark.parametrize("protocol", REQUESTS, ids=lambda p: type(p).__name__)


def events_in(stream):
    return [json.loads(data) for data in Splitter().feed(stream) if data != b"[DONE]"]


def chat_events():
    pieces = [{"tool_calls": [call | {"index": i}]} for i, call in enumerate(ANSWER["tool_calls"])]
    deltas = [{"role": "assistant", "reasoning": "Hm."}, {"content": "On it."}, *pieces]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    return [*({"id": "c", "choices": [choice]} for choice in choices), {"usage": {"total": 1}}]


STREAMS = {
    CHAT: chat_events(),
    ANTHROPIC: events_in("".join(providers.anthropic_events(REPLIES[ANTHROPIC])).encode()),
    RESPONSES: events_in("".join(providers.response_events(REPLIES[RESPONSES])).encode()),
}


@pytest.fixture(params=CONFIGS)
def post(request, serve, provider):
    url, _ = serve(json.dumps(CONFIGS[request.param]))

    def post(protocol, body, upstream):
        async def answer(_):
            return upstream

        provider.reset()
        provider.script = [answer]
        return client.post(f"/v1{protocol.path}", json=body)

    with httpx.Client(base_url=url, headers={"x-api-key": "test-key"}) as client:
        yield post


def hello(protocol, **options):
    return {"input" if protocol is RESPONSES else "messages": [user("Hi")]} | options


def released(protocol, events):
    """The tools that a client would find in the stream."""
    if protocol is CHAT:
        deltas = [choice["delta"] for event in events for choice in event.get("choices") or ()]
        return {call["function"]["name"] for d in deltas for call in d.get("tool_calls", ())}
    kinds = ("content_block_start", "response.output_item.added", "response.output_item.done")
    blocks = [e.get("content_block") or e["item"] for e in events if e["type"] in kinds]
    return {b["name"] for b in blocks if b["type"] in ("tool_use", "function_call")}


@each_protocol
@fuzz(40)
@given(data=st.data())
def test_any_request_is_answered_or_refused(post, protocol, data):
    body = data.draw(mutated(COMMON | REQUESTS[protocol]))
    response = post(protocol, body, JSONResponse(REPLIES[protocol]))
    assert response.status_code in (200, 400, 403, 502), response.text


@each_protocol
@fuzz(40)
@given(data=st.data())
def test_any_reply_is_gated_or_refused(post, protocol, data):
    response = post(protocol, hello(protocol), JSONResponse(data.draw(mutated(REPLIES[protocol]))))
    assert response.status_code in (200, 502), response.text
    if response.status_code == 200:
        assert {call.name for call in protocol.answer(response.json()).calls} <= {"refund"}


@each_protocol
@fuzz(40)
@given(data=st.data())
def test_any_stream_is_gated_or_ends_in_an_error(post, protocol, data):
    sent = "".join(f"data: {json.dumps(e)}\n\n" for e in data.draw(mutated(STREAMS[protocol])))
    response = post(protocol, hello(protocol, stream=True), Response(sent))
    events = events_in(response.content)
    if b'"turnseal":{' in response.content:
        assert released(protocol, events) <= {"refund"}
    else:
        assert events[-1]["error"]["code"] == "upstream_error"
        assert not released(protocol, events)


@each_protocol
def test_the_samples_work_before_they_are_mutated(post, protocol):
    response = post(protocol, COMMON | REQUESTS[protocol], JSONResponse(REPLIES[protocol]))
    assert [call.name for call in protocol.answer(response.json()).calls] == ["refund"]
    sent = "".join(f"data: {json.dumps(event)}\n\n" for event in STREAMS[protocol])
    response = post(protocol, hello(protocol, stream=True), Response(sent))
    assert released(protocol, events_in(response.content)) == {"refund"}


@each_protocol
@fuzz(150)
@given(data=st.data())
def test_the_model_is_sent_the_text_and_calls_that_were_read(protocol, data):
    def gist(body):
        said = (message for message in protocol.decode(body)[0] if message.text.strip())
        return [(m.role, m.text.split(), m.call_id, m.calls) for m in said]  # blank blocks go

    body = data.draw(mutated(REQUESTS[protocol]))
    try:
        messages, _ = protocol.decode(body)
    except InvalidInput:
        return
    assert gist(protocol.encode(body, [], messages)) == gist(body)


def test_repeated_and_empty_call_ids_survive_encoding():
    made = {"type": "function_call", "call_id": "", "name": "refund", "arguments": "{}"}
    items = [
        made,
        made | {"name": "wipe"},
        {"type": "function_call_output", "call_id": "", "output": "ok"},
    ]
    assert RESPONSES.encode({}, [], RESPONSES.decode({"input": items})[0])["input"] == items


@fuzz(200)
@given(
    st.lists(st.lists(st.from_regex(rb"[a-z{:]{1,4}", fullmatch=True), min_size=1, max_size=2)),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.lists(st.integers(0)),
)
def test_events_survive_any_line_ending_and_any_cuts(events, end, mark, places):
    lines = [[*(b"data: " + line for line in event), b": ping", b"id: 1", b""] for event in events]
    stream, splitter = mark + b"".join(line + end for each in lines for line in each), Splitter()
    found = [event for chunk in cut(stream, places) for event in splitter.feed(chunk)]
    assert found == [b"\n".join(event) for event in events]


@fuzz(200)
@given(made_of(b"data:", b"\r", b"\n", b" ", b"x", b"\xef\xbb\xbf", b"\x0b", most=30))
def test_cuts_never_change_what_is_read(stream):
    splitter = Splitter()
    by_byte = [event for chunk in cut(stream, range(len(stream))) for event in splitter.feed(chunk)]
    assert by_byte == Splitter().feed(stream)
