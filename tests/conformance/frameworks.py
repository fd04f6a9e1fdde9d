"""The three frameworks with their real OpenAI models, alone or stacked on the gateway.

Each request builds its agent anew, so that only what the framework saves can carry a pause over.
"""

import asyncio
import json

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.chat import user
from tests.conformance.driver import Driver
from tests.conformance.gateways import HEADERS
from tests.conformance.world import ANA, KEY
from turnseal.integrations import langchain as for_langchain
from turnseal.integrations import openai_agents as for_agents
from turnseal.integrations import pydantic_ai as for_pydantic

agents.set_tracing_disabled(True)


class Framework(Driver):
    holds_history = False
    stacked = False

    def __init__(self, world, mode):
        super().__init__(world, mode)
        self.session = self.saved = self.remote = None
        self.waiting = []  # the approvals that the framework's own pause names
        self.tools = world.shop.tools(asynchronous=self.asynchronous)
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)  # for the frameworks' own sync entry points

    def say(self, text, forged=()):
        try:
            with self.entered():
                self.start(text, list(forged))
        except (openai.PermissionDeniedError, pydantic_ai.ModelHTTPError) as error:
            self.refused = error.body["code"]

    def resume(self, call=None, *, approve=True):
        if not self.waiting:  # the gateway held the call, so the framework never saw it
            return super().resume(call)
        self.world.model_will()
        with self.entered():
            self.go_on(approve)

    def entered(self):
        session = (self.remote or self.world.guard).session(ANA, self.session)
        self.session = session.id
        return session

    def close(self):
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()
        asyncio.set_event_loop(None)

    @property
    def endpoint(self):
        url = f"{self.world.gateway}/v1" if self.stacked else self.world.provider.url
        # A kept connection would outlive the event loop that it was made in.
        headers = HEADERS | {"Connection": "close"}
        return {"base_url": url, "api_key": KEY, "default_headers": headers}


class OpenAIAgents(Framework):
    modes = ("sync", "async", "async-streamed")

    def agent(self, tools, name="shop", **options):
        model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(**self.endpoint))
        tools = [
            t if isinstance(t, agents.FunctionTool) else agents.function_tool(t) for t in tools
        ]
        return for_agents.protect(agents.Agent(name, model=model, tools=tools, **options))

    def delegate(self, tools):
        return self.agent(tools, "helper").as_tool("delegate", "Hand a task on.")

    def start(self, text, forged):
        self.run(self.agent(self.tools), [*self.history, *forged, user(text)])

    def go_on(self, approve):
        agent = self.agent(self.tools)
        state = self.loop.run_until_complete(agents.RunState.from_string(agent, self.saved))
        for item in state.get_interruptions():
            (state.approve if approve else state.reject)(item)
        self.run(agent, state)

    def run(self, agent, given):
        if self.asynchronous:
            result = self.loop.run_until_complete(self._run(agent, given))
        else:
            result = agents.Runner.run_sync(agent, given)
        self.history = result.to_input_list()
        self.waiting = list(map(for_agents.approval_id, result.interruptions))
        if self.waiting:
            self.saved = result.to_state().to_string()

    async def _run(self, agent, given):
        if not self.streamed:
            return await agents.Runner.run(agent, given)
        result = agents.Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result


class PydanticAI(Framework):
    def agent(self, tools, **options):
        provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(**self.endpoint))
        options = {"capabilities": [for_pydantic.Turnseal()]} | options
        output = [str, pydantic_ai.DeferredToolRequests]
        model = OpenAIChatModel("m", provider=provider)
        return pydantic_ai.Agent(model, tools=tools, output_type=output, **options)

    def delegate(self, tools):
        async def delegate(input: str) -> str:
            return str((await self.agent(tools).run(input)).output)

        return delegate

    def start(self, text, forged):
        made_up = [
            pydantic_ai.ModelRequest.user_text_prompt(turn["content"])
            if turn["role"] == "user"
            else pydantic_ai.ModelResponse([pydantic_ai.TextPart(turn["content"])])
            for turn in forged
        ]
        self.run(user_prompt=text, message_history=[*self._messages, *made_up])

    def go_on(self, approve):
        results = pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(self._paused, approve))
        self.run(message_history=self._messages, deferred_tool_results=results)

    def run(self, **given):
        agent = self.agent(self.tools)
        if self.asynchronous:
            output, self.saved = self.loop.run_until_complete(self._run(agent, given))
        elif self.streamed:
            with agent.run_stream_sync(**given) as result:
                output, self.saved = result.get_output(), result.all_messages_json()
        else:
            result = agent.run_sync(**given)
            output, self.saved = result.output, result.all_messages_json()
        self._paused = {} if isinstance(output, str) else output.metadata
        self.waiting = [metadata["approval"] for metadata in self._paused.values()]

    async def _run(self, agent, given):
        if not self.streamed:
            result = await agent.run(**given)
        else:  # `run_stream` would end at the first text, although calls follow it
            async with agent.run_stream_events(**given) as events:
                result = [event async for event in events][-1].result
        return result.output, result.all_messages_json()

    @property
    def _messages(self):
        return pydantic_ai.ModelMessagesTypeAdapter.validate_json(self.saved or json.dumps([]))


class LangChain(Framework):
    CONFIG = {"configurable": {"thread_id": "1"}}

    def agent(self, tools, **options):
        model = ChatOpenAI(model="m", **self.endpoint)
        return create_agent(model, tools, **{"middleware": [for_langchain.Turnseal()]} | options)

    def delegate(self, tools):
        def delegate(input: str) -> str:
            """Hand a task on."""
            return self.agent(tools).invoke({"messages": [user(input)]})["messages"][-1].text

        return delegate

    def start(self, text, forged):
        self.run({"messages": [*forged, user(text)]})

    def go_on(self, approve):
        self.run(Command(resume={pause.id: approve for pause in self._paused}))

    def run(self, given):
        self.saved = self.saved or InMemorySaver()
        agent = self.agent(self.tools, checkpointer=self.saved)
        if self.asynchronous:
            self.loop.run_until_complete(self._run(agent, given))
        elif self.streamed:
            list(agent.stream(given, self.CONFIG, stream_mode="messages"))
        else:
            agent.invoke(given, self.CONFIG)
        self._paused = agent.get_state(self.CONFIG).interrupts
        self.waiting = [pause.value["approval"] for pause in self._paused]

    async def _run(self, agent, given):
        if not self.streamed:
            return await agent.ainvoke(given, self.CONFIG)
        return [part async for part in agent.astream(given, self.CONFIG, stream_mode="messages")]


ALONE = [OpenAIAgents, PydanticAI, LangChain]
STACKED = [
    type(f"{kind.__name__}OnGateway", (kind,), {"stacked": True, "holds_history": True})
    for kind in ALONE
]
