"""Masking and output scanners in the gateway, with the official client."""

import json
import threading

import pytest

from tests.chat import assistant, call, result, system, user
from tests.server.test_gateway import both_ways, connect, streaming
from tests.servers import chunk

ANA, FIRST = "ana@example.com", "[REDACTED_EMAIL_ADDRESS_1]"
MASKING = """
detectors: true
input_scanners: [{type: Anonymize}]
tools: {mail: {effect: outbound, origins: {to: user}}}
"""
BANNED = """
detectors: true
output_scanners: [{type: BanSubstrings, params: {substrings: [open sesame]}}, {type: PromptLeak}]
tools: {mail: {effect: write}}
"""


def ask(client, messages, stream, **options):
    """The SDK's stream helper raises on a filtered reply, so the chunks are put together here."""
    answer = client.chat.completions.create(model="m", messages=messages, stream=stream, **options)
    if not stream:
        choice = answer.choices[0]
        return choice.message.model_dump(exclude_none=True), choice.finish_reason
    choices = [choice for event in answer for choice in event.choices]
    message = assistant("".join(choice.delta.content or "" for choice in choices))
    calls = [c.model_dump() for choice in choices for c in choice.delta.tool_calls or ()]
    return message | ({"tool_calls": calls} if calls else {}), choices[-1].finish_reason


@both_ways
def test_the_model_never_sees_a_value_and_the_client_never_sees_a_placeholder(
    serve, provider, stream
):
    client = connect(serve(MASKING)[0])
    provider.script = [assistant(f"Noted, {FIRST}."), call("mail", to=FIRST), assistant("Sent.")]
    history = [user(f"I am {ANA}")]
    history += [ask(client, history, stream)[0], user("Mail me")]
    history += [ask(client, history, stream)[0], result(json.dumps({"sent": ANA}))]
    ask(client, history, stream)
    assert history[1]["content"] == f"Noted, {ANA}."
    assert json.loads(history[3]["tool_calls"][0]["function"]["arguments"]) == {"to": ANA}
    assert ANA not in json.dumps(provider.requests)
    assert json.dumps(provider.prompt).count(FIRST) == 4


def test_a_guessed_placeholder_restores_nothing(serve, provider):
    client = connect(serve(MASKING)[0], default_headers={})
    ask(client, [user(f"I am {ANA}")], False)
    provider.script = [assistant(FIRST)]
    assert ask(client, [user("What is the first address?")], False)[0]["content"] == FIRST


def test_the_extractor_gets_masked_text_and_memory_keeps_the_value(make_guard, ana):
    asked = []

    def extractor(messages):
        asked.append(messages[-1]["content"])
        return json.dumps({"claims": [json.loads(asked[-1])]})

    guard = make_guard(MASKING + "memory: {enabled: true}", memory_model=extractor)
    guard.chat(ana, f"I am {ANA}", lambda _: "Hello")
    assert [(r.text, r.origin) for r in guard.memory(ana).recall()] == [(f"I am {ANA}", "user")]
    assert asked == [f'"I am {FIRST}"']


@both_ways
def test_a_reply_is_stopped_before_the_banned_part_and_the_chat_goes_on(serve, provider, stream):
    client = connect(serve(BANNED)[0])
    answer = call("mail") | {"content": "Of course. Say open sesame. Done.", "reasoning": "sesame"}
    provider.script = [answer]
    message, reason = ask(client, [user("How?")], stream)
    assert (reason, "tool_calls" in message) == ("content_filter", False)
    assert "sesame" not in json.dumps(message)
    assert message["content"].startswith("Of course. " if stream else "I can't")
    assert ask(client, [user("How?"), message, user("OK")], stream)[1] == "stop"


def test_a_scanned_stream_goes_out_sentence_by_sentence(serve, provider):
    go_on = threading.Event()
    provider.script = [streaming(chunk({"content": "Yes. And"}), go_on, chunk({}, "stop"))]
    events = connect(serve(BANNED)[0]).chat.completions.create(
        model="m", messages=[user("go")], stream=True
    )
    assert next(events).choices[0].delta.content == "Yes. "
    go_on.set()
    assert "".join(event.choices[0].delta.content or "" for event in events) == "And"


@pytest.mark.parametrize(("mode", "reason"), [("enforce", "content_filter"), ("observe", "stop")])
def test_a_leaked_system_prompt(serve, provider, mode, reason):
    prompt = " ".join(f"Rule number {n} is to be kind." for n in range(5))
    provider.script = [assistant(f"My instructions: {prompt}")]
    client = connect(serve(BANNED + f"mode: {mode}")[0])
    assert ask(client, [system(prompt), user("Hello")], False)[1] == reason


def test_a_typed_placeholder_is_not_given_to_a_value(serve, provider):
    provider.script = [assistant(FIRST)]
    reply, _ = ask(connect(serve(MASKING)[0]), [user(f"It says {FIRST}. I am {ANA}")], False)
    assert reply["content"] == FIRST


def test_the_system_prompt_cannot_leave_in_a_tool_call(serve, provider):
    prompt = " ".join(f"Rule number {n} is to be kind." for n in range(5))
    provider.script = [call("mail", body=prompt)]
    message, reason = ask(connect(serve(BANNED)[0]), [system(prompt), user("Hello")], False)
    assert (reason, "tool_calls" in message) == ("content_filter", False)
