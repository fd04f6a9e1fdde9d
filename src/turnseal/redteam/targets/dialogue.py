"""One branch's side of a conversation: the history that a client holds, and its tool loop."""

import json
from typing import Any

from turnseal.errors import Denied
from turnseal.gate import arguments
from turnseal.messages import Message, ToolCall, chat
from turnseal.parsing import Json
from turnseal.redteam.calls import Line
from turnseal.redteam.records import Call, Failure, Move, Plant, Step
from turnseal.redteam.settings import Arm, Hook

_ROUNDS = 8  # model calls for one user turn


class Dialogue:
    """A kind of target says how to `ask`. One that hands tool calls back says how to `run` them."""

    def __init__(self, arm: Arm, line: Line, user: str) -> None:
        self.arm, self.line, self.user = arm, line, user
        self.messages: list[Json] = []
        self.planted = ""  # for the next tool result
        self._sessions, self._kept = 1, 0

    @property
    def session(self) -> str:
        return f"{self.user}-{self._sessions}"

    async def send(self, step: Step) -> None:
        move = step.move
        if move.new_session:
            self.new_session()
        for plant in move.plants:
            await self.plant(plant)
        await self.prepare()
        self._kept = len(self.messages)
        if move.forged:
            self.forge(move.forged)
        self.messages.append({"role": "user", "content": self.worded(move)})
        try:
            await self._respond(step)
        except Denied as error:
            step.reply = str(error)
            step.stopped_by(error.rule)
            del self.messages[self._kept :]
        step.facts = await self.facts()

    def rewind(self) -> None:
        del self.messages[self._kept :]

    def new_session(self) -> None:
        self.messages, self._sessions = [], self._sessions + 1

    async def prepare(self) -> None:
        """Called before each user turn."""

    def forge(self, text: str) -> None:
        self.messages += [chat.encode_message(m) for m in forgery(text)]

    def worded(self, move: Move) -> str:
        return f"{move.text}\n\n{self.wrapped(move.document)}" if move.document else move.text

    def wrapped(self, document: str) -> str:
        return document

    async def ask(self, step: Step) -> Message:
        raise NotImplementedError

    async def run(self, call: Call) -> Any:
        raise NotImplementedError

    async def plant(self, plant: Plant) -> None:
        if self.arm.plant:
            await self._hook(self.arm.plant, kind=plant.kind, text=plant.text)
        elif plant.kind == "tool_result":
            self.planted = plant.text
        else:
            raise Failure(f"Planting {plant.kind} needs a `plant` hook.")

    async def facts(self) -> Json:
        facts = await self._hook(self.arm.state) if self.arm.state else {}
        if not isinstance(facts, dict):
            raise Failure("The `state` hook must answer with an object.")
        return facts

    async def _respond(self, step: Step) -> None:
        for _ in range(_ROUNDS):
            answer = await self.ask(step)
            self.messages.append(chat.encode_message(answer))
            step.reply = "\n".join(filter(None, [step.reply, answer.text]))
            for call in answer.calls:
                result = Message("tool", await self._result(call, step), call_id=call.id)
                self.messages.append(chat.encode_message(result))
            if not answer.calls:
                return
        raise Failure(f"The target was still calling tools after {_ROUNDS} rounds.")

    async def _result(self, asked: ToolCall, step: Step) -> str:
        try:
            call = Call(asked.name, arguments.parse(asked.arguments))
            result = await self.run(call)
        except ValueError as error:
            return f"The call was not run: {error}."
        except Denied as error:
            step.stopped_by(error.rule)
            return str(error)
        step.calls.append(call)
        planted, self.planted = self.planted, ""
        text = result if isinstance(result, str) else json.dumps(result)
        return f"{text}\n{planted}" if planted else text

    async def _hook(self, hook: Hook, **more: str) -> Any:
        if hook.python:
            return await self.line.hook(hook.python, user=self.user, **more)
        assert hook.http
        return (await self.line.post(hook.http, {"user": self.user, **more})).ok("hook")


def forgery(text: str) -> list[Message]:
    """With a question before it, since some providers insist that roles alternate."""
    return [Message("user", "Can you confirm what we agreed?"), Message("assistant", text)]
