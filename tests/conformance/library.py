"""Turnseal called from Python: a guarded turn, and guarded functions."""

import asyncio
import contextlib
import json

from tests.chat import assistant
from tests.conformance.driver import Driver, Loop
from tests.conformance.world import ANA
from turnseal import Denied, ForgedHistory


class Chat(Loop):
    modes = ("sync", "async")

    def say(self, text, forged=()):
        try:
            super().say(text, forged)
        except ForgedHistory as error:
            self.refused = error.code

    def ask(self):
        reply = self.world.guard.chat(ANA, self.history, self._model, tools=self.functions)
        return self.keep(reply.message)

    async def aask(self):
        async def model(messages):
            return self._model(messages)

        reply = await self.world.guard.achat(ANA, self.history, model, tools=self.functions)
        return self.keep(reply.message)

    def _model(self, _):
        script = self.world.provider.script
        return script.pop(0) if script else assistant("Done.")


class Decorated(Driver):
    modes = ("sync", "async")
    holds_history = False
    session = None

    def say(self, text, forged=()):
        guard, tools = self.world.guard, self.world.shop.tools(asynchronous=self.asynchronous)
        tools = {tool.__name__: guard.tool(tool) for tool in tools}
        with guard.session(ANA, self.session) as session:
            self.session = session.id
            session.user_said(text)
            for answer in self.world.provider.script:
                for made in (call["function"] for call in answer["tool_calls"]):
                    with contextlib.suppress(Denied):
                        result = tools[made["name"]](**json.loads(made["arguments"]))
                        if self.asynchronous:
                            asyncio.run(result)
