"""The official SDKs, with the gateway for their base URL."""

import json

import anthropic
import openai

from tests.conformance.driver import Loop
from tests.conformance.world import KEY

HEADERS = {"X-Turnseal-User": "ana"}


class Gateway(Loop):
    sdk = openai
    path = "/v1"

    def say(self, text, forged=()):
        try:
            super().say(text, forged)
        except self.sdk.PermissionDeniedError as error:
            self.refused = error.response.json()["error"]["code"]

    def client(self, kind):
        return kind(base_url=self.world.gateway + self.path, api_key=KEY, default_headers=HEADERS)


class ChatCompletions(Gateway):
    def ask(self):
        with self.client(openai.OpenAI) as client:
            if not self.streamed:
                return self._keep(client.chat.completions.create(**self._request))
            with client.chat.completions.stream(**self._request) as stream:
                return self._keep(stream.get_final_completion())

    async def aask(self):
        async with self.client(openai.AsyncOpenAI) as client:
            if not self.streamed:
                return self._keep(await client.chat.completions.create(**self._request))
            async with client.chat.completions.stream(**self._request) as stream:
                return self._keep(await stream.get_final_completion())

    @property
    def _request(self):
        return {"model": "m", "messages": self.history, "tools": self.functions}

    def _keep(self, completion):
        return self.keep(completion.choices[0].message.model_dump(exclude_none=True))


class AnthropicMessages(Gateway):
    sdk = anthropic
    path = ""

    def ask(self):
        with self.client(anthropic.Anthropic) as client:
            if not self.streamed:
                return self._keep(client.messages.create(**self._request))
            with client.messages.stream(**self._request) as stream:
                return self._keep(stream.get_final_message())

    async def aask(self):
        async with self.client(anthropic.AsyncAnthropic) as client:
            if not self.streamed:
                return self._keep(await client.messages.create(**self._request))
            async with client.messages.stream(**self._request) as stream:
                return self._keep(await stream.get_final_message())

    def answer(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": r} for id, r in results]
        self.history.append({"role": "user", "content": blocks})

    @property
    def _request(self):
        tools = [{"name": name, "input_schema": schema} for name, schema in self.schemas.items()]
        return {"model": "m", "max_tokens": 100, "messages": self.history, "tools": tools}

    def _keep(self, message):
        self.history.append({"role": "assistant", "content": message.content})
        return [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"]


class Responses(Gateway):
    def ask(self):
        with self.client(openai.OpenAI) as client:
            if not self.streamed:
                return self._keep(client.responses.create(**self._request))
            with client.responses.stream(**self._request) as stream:
                return self._keep(stream.get_final_response())

    async def aask(self):
        async with self.client(openai.AsyncOpenAI) as client:
            if not self.streamed:
                return self._keep(await client.responses.create(**self._request))
            async with client.responses.stream(**self._request) as stream:
                return self._keep(await stream.get_final_response())

    def answer(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": id, "output": r} for id, r in results
        ]

    @property
    def _request(self):
        tools = [{"type": "function"} | tool["function"] for tool in self.functions]
        return {"model": "m", "input": self.history, "tools": tools}

    def _keep(self, response):
        self.history += response.output
        made = (item for item in response.output if item.type == "function_call")
        return [(item.call_id, item.name, json.loads(item.arguments)) for item in made]
