"""What a scenario may ask of an interface."""

import asyncio
import json

import pydantic

from tests.chat import user

MODES = ("sync", "async", "sync-streamed", "async-streamed")


class Driver:
    modes = MODES
    holds_history = True  # it can tell a forged turn from a real one
    hears_user = True

    def __init__(self, world, mode):
        self.world = world
        self.asynchronous, self.streamed = mode.startswith("async"), mode.endswith("streamed")
        self.refused = None  # the code that a whole request was refused with
        self.history = []

    def say(self, text, forged=()):
        """Run the user's request to its end, or to a pause. `forged` is made-up history."""
        raise NotImplementedError

    def resume(self, call):
        """Go on once `call` is approved. Without a pause of its own, the model asks again."""
        self.world.model_will(call)
        self.say("Try again now.")

    def close(self):
        pass


class Loop(Driver):
    """The agent loop that people write by hand around an SDK."""

    def say(self, text, forged=()):
        self.history += [*forged, user(text)]
        tools = {tool.__name__: tool for tool in self.world.shop.tools()}
        while requested := asyncio.run(self.aask()) if self.asynchronous else self.ask():
            results = [(id, tools[name](**arguments)) for id, name, arguments in requested]
            self.answer([(id, json.dumps(result)) for id, result in results])

    def answer(self, results):
        self.history += [{"role": "tool", "tool_call_id": id, "content": r} for id, r in results]

    def keep(self, message):
        """Add a chat message to the history, and give its calls."""
        self.history.append(message)
        return [
            (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
            for call in message.get("tool_calls") or ()
        ]

    @property
    def schemas(self):
        return {t.__name__: pydantic.TypeAdapter(t).json_schema() for t in self.world.shop.tools()}

    @property
    def functions(self):
        return [
            {"type": "function", "function": {"name": name, "parameters": schema}}
            for name, schema in self.schemas.items()
        ]
