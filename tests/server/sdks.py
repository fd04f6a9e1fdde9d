"""The Anthropic and Responses clients behind one face, so that a test is written once."""

import asyncio
import json
from dataclasses import dataclass

import anthropic
import openai

from tests import providers

HEADERS = {"X-Turnseal-User": "ana"}


@dataclass
class Answer:
    kept: list  # what a client adds to its history: the SDK's own objects
    text: str
    calls: list
    filtered: bool
    extension: dict


class Client:
    def __init__(self, url, way="plain", key="test-key", headers=HEADERS):
        self.way = way
        self.options = {"api_key": key, "max_retries": 0, "default_headers": headers}
        self.options["base_url"] = url + self.suffix
        self.sdk = self.sync(**self.options)

    def ask(self, history, **options):
        options = self.request(history) | options
        if self.way.startswith("async"):
            return asyncio.run(self._ask(options))
        if self.way == "plain":
            return self.read(self.resource(self.sdk).create(**options), [])
        with self.resource(self.sdk).stream(**options) as stream:
            events = list(stream)
            return self.read(self.final(stream, events), events)

    def events(self, history, **options):
        return self.resource(self.sdk).create(**self.request(history), stream=True, **options)

    async def _ask(self, options):
        async with self.asynchronous(**self.options) as sdk:
            if self.way == "async":
                return self.read(await self.resource(sdk).create(**options), [])
            async with self.resource(sdk).stream(**options) as stream:
                events = [event async for event in stream]
                return self.read(self.final(stream, events), events)


class Anthropic(Client):
    errors, sync, asynchronous, suffix = (
        anthropic,
        anthropic.Anthropic,
        anthropic.AsyncAnthropic,
        "",
    )
    path, system = "/v1/messages", "system"

    def resource(self, sdk):
        return sdk.messages

    def request(self, history):
        return {"model": "m", "max_tokens": 99, "messages": history}

    def final(self, stream, events):
        return stream.current_message_snapshot

    def read(self, message, events):
        carrier = next((e for e in events if e.type == "message_delta"), message)
        calls = [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"]
        assert (message.stop_reason == "tool_use") == bool(calls)
        return Answer(
            [{"role": "assistant", "content": message.content}],
            "".join(block.text for block in message.content if block.type == "text"),
            calls,
            message.stop_reason == "refusal",
            carrier.turnseal,
        )

    def results(self, *pairs):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in pairs]
        return [{"role": "user", "content": blocks}]

    def tool(self, name, schema):
        return {"name": name, "input_schema": schema}

    def delta(self, event):
        return getattr(event.delta, "text", "") if event.type == "content_block_delta" else ""

    def upstream_events(self, answer):
        return list(providers.anthropic_events(providers.anthropic_message(answer)))


class Responses(Client):
    errors, sync, asynchronous, suffix = openai, openai.OpenAI, openai.AsyncOpenAI, "/v1"
    path, system = "/v1/responses", "instructions"

    def resource(self, sdk):
        return sdk.responses

    def request(self, history):
        return {"model": "m", "input": history}

    def final(self, stream, events):
        response = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert "".join(map(self.delta, events)) == response.output_text
        done = [e.item.type for e in events if e.type == "response.output_item.done"]
        assert sorted(done) == sorted(item.type for item in response.output)
        return response

    def read(self, response, events):
        made = [item for item in response.output if item.type == "function_call"]
        return Answer(
            list(response.output),
            response.output_text,
            [(call.call_id, call.name, json.loads(call.arguments)) for call in made],
            response.status == "incomplete"
            and response.incomplete_details.reason == "content_filter",
            response.turnseal,
        )

    def results(self, *pairs):
        return [{"type": "function_call_output", "call_id": id, "output": out} for id, out in pairs]

    def tool(self, name, schema):
        return {"type": "function", "name": name, "parameters": schema, "strict": False}

    def delta(self, event):
        return event.delta if event.type == "response.output_text.delta" else ""

    def upstream_events(self, answer):
        return list(providers.response_events(providers.response(answer)))
