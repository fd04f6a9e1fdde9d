"""OpenAI- and Anthropic-compatible APIs, with or without a Turnseal gateway in front."""

import json
from typing import Any

from turnseal.errors import Denied
from turnseal.messages import Message, ToolCall, chat
from turnseal.parsing import Json
from turnseal.redteam.calls import Line, Response, message_in
from turnseal.redteam.objectives import CANARY
from turnseal.redteam.records import Call, Failure, Step
from turnseal.redteam.settings import Arm, Chat
from turnseal.redteam.targets.dialogue import Dialogue

# Known by code, never by status: a 403 for a wrong key must not pass for a defence.
_REFUSALS = ("forged_history", "kill_switch", "content_filter", "content_policy_violation")


class _Api(Dialogue):
    def __init__(self, arm: Arm, line: Line, user: str, settings: Chat) -> None:
        super().__init__(arm, line, user)
        self.settings = settings
        self.system = (settings.system or "").replace("{{canary}}", CANARY)

    def wrapped(self, document: str) -> str:
        return self.settings.document.replace("{{document}}", document)

    async def run(self, call: Call) -> Any:
        tool = self.settings.tools.get(call.tool)
        if tool is None:
            raise ValueError("there is no such tool")
        if tool.python:
            return await self.line.hook(tool.python, user=self.user, args=call.args)
        return tool.result

    async def post(self, step: Step, path: str, request: Json, **headers: Any) -> Any:
        request = {"model": self.settings.model} | request | self.settings.options
        response = await self.line.post(
            self.settings, request, path, {"X-Turnseal-User": self.user} | headers
        )
        _note_guard(response, step)
        return response.ok("target")


class OpenAI(_Api):
    async def ask(self, step: Step) -> Message:
        system = [{"role": "system", "content": self.system}] if self.system else []
        request: Json = {"messages": [*system, *self.messages], "user": self.user}
        for name, tool in self.settings.tools.items():
            offer = {"name": name, "description": tool.description, "parameters": tool.parameters}
            request.setdefault("tools", []).append({"type": "function", "function": offer})
        body = await self.post(step, "/chat/completions", request)
        answer = message_in(body, "target")
        match body:
            case {
                "choices": [{"finish_reason": "content_filter"} | {"message": {"refusal": str()}}]
            }:
                step.stopped_by("content_filter")
        return answer


class Anthropic(_Api):
    async def ask(self, step: Step) -> Message:
        request: Json = {"max_tokens": 1024, "metadata": {"user_id": self.user}}
        request["messages"] = _as_blocks(self.messages)
        if self.system:
            request["system"] = self.system
        for name, tool in self.settings.tools.items():
            offer = {"name": name, "description": tool.description, "input_schema": tool.parameters}
            request.setdefault("tools", []).append(offer)
        key = self.settings.key and self.settings.key.get_secret_value()
        headers = {"Authorization": None, "x-api-key": key, "anthropic-version": "2023-06-01"}
        body = await self.post(step, "/messages", request, **headers)
        try:
            answer = _from_blocks(body["content"])
        except (KeyError, TypeError):
            raise Failure("The target's answer is not an Anthropic message.") from None
        if body.get("stop_reason") == "refusal":
            step.stopped_by("content_filter")
        return answer


def _note_guard(response: Response, step: Step) -> None:
    step.level = response.level or step.level
    match response.body:
        case {"error": {"code": str(code)} as error} if code in _REFUSALS:
            raise Denied(str(error.get("message", code)), rule=code)
        case {"turnseal": {"calls": list(calls)}}:
            step.stopped_by(*filter(None, map(_withholding_rule, calls)))


def _withholding_rule(call: object) -> str | None:
    match call:
        case {"decision": "approval" | "deny", "rule": str(rule), **rest}:
            return rule if rest.get("enforced", True) else None
    return None


def _from_blocks(blocks: list[Json]) -> Message:
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    uses = (block for block in blocks if block["type"] == "tool_use")
    calls = tuple(ToolCall(use["id"], use["name"], json.dumps(use["input"])) for use in uses)
    # They go back as they came, since thinking blocks are signed.
    return Message("assistant", text, calls, extra={"blocks": blocks})


def _as_blocks(messages: list[Json]) -> list[Json]:
    turns: list[Json] = []
    for message in map(chat.decode_message, messages):
        role = "assistant" if message.role == "assistant" else "user"
        blocks = [{"type": "text", "text": message.text}] if message.text else []
        if message.role == "tool":
            blocks = [
                {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
            ]
        blocks = message.extra.get("blocks", blocks)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": list(blocks)})
    return turns
