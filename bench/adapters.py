"""Time what each framework adapter adds to a tool call. See docs/frameworks.md.

Run from the repository's root: python -m bench.adapters [--rounds N] [--folder DIR]
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from pydantic_ai.models.function import FunctionModel

from turnseal import Guard, Principal, Session
from turnseal.integrations import langchain as for_langchain
from turnseal.integrations import openai_agents as for_agents
from turnseal.integrations import pydantic_ai as for_pydantic

CALLS = 10  # in one run, each after a model request of its own
SIZES = {"small": 0, "large": 200}  # earlier messages, each with a call in the session's record
ACCOUNT = "NL00BANK0123456789"
PROMPT = f"Pay 40 to {ACCOUNT} for each of my orders."
TOOLS = {
    "lookup_order": {"effect": "read"},
    "pay": {
        "effect": "irreversible",
        "allow": "args.amount > 0 && args.amount <= 200",
        "origins": {"account": ["user"]},
        "budgets": [{"max": 10**6}],
    },
}
KINDS = {
    "read": ("lookup_order", {"order": "77"}),
    "payment": ("pay", {"account": ACCOUNT, "amount": 40}),
}
Run = Callable[[], object]
ids = itertools.count()
script: list[tuple[str, dict[str, Any]]] = []
ran: list[str] = []


def lookup_order(order: str) -> dict[str, str]:
    """Find an order."""
    ran.append(order)
    return {"order": order, "email": "ana@shop.example", "status": "delivered"}


def pay(account: str, amount: float) -> str:
    """Pay an amount."""
    ran.append(account)
    return "paid"


def earlier(size: int) -> list[tuple[str, str]]:
    roles = itertools.cycle(("user", "assistant"))
    return [(next(roles), f"Message {n} is about order {1000 + n}.") for n in range(size)]


class AgentsModel(agents.Model):
    async def get_response(self, *_: Any, **__: Any) -> agents.ModelResponse:
        item: Any = ResponseOutputMessage(
            id="m", content=[], role="assistant", status="completed", type="message"
        )
        if script:
            name, args = script.pop()
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"c{next(ids)}", name=name, arguments=json.dumps(args)
            )
        return agents.ModelResponse([item], agents.Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError


def openai_agents(guarded: bool, size: int) -> Run:
    tools: list[Any] = [agents.function_tool(lookup_order), agents.function_tool(pay)]
    agent = agents.Agent("shop", model=AgentsModel(), tools=tools)
    if guarded:
        for_agents.protect(agent)
    given: Any = [{"role": r, "content": text} for r, text in [*earlier(size), ("user", PROMPT)]]
    return lambda: agents.Runner.run_sync(agent, given, max_turns=CALLS + 1)


def pydantic(guarded: bool, size: int) -> Run:
    async def model(*_: Any) -> pydantic_ai.ModelResponse:
        part = pydantic_ai.ToolCallPart(*script.pop()) if script else pydantic_ai.TextPart("Done.")
        return pydantic_ai.ModelResponse([part], usage=pydantic_ai.RequestUsage(input_tokens=1))

    capabilities = [for_pydantic.Turnseal()] if guarded else []
    agent = pydantic_ai.Agent(
        FunctionModel(model), tools=[lookup_order, pay], capabilities=capabilities
    )
    history = [
        pydantic_ai.ModelRequest.user_text_prompt(text)
        if role == "user"
        else pydantic_ai.ModelResponse([pydantic_ai.TextPart(text)])
        for role, text in earlier(size)
    ]
    return lambda: agent.run_sync(PROMPT, message_history=history)


class LangChainModel(BaseChatModel):
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        made = [script.pop()] if script else []
        calls = [{"name": name, "args": args, "id": f"c{next(ids)}"} for name, args in made]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def langchain(guarded: bool, size: int) -> Run:
    middleware = [for_langchain.Turnseal()] if guarded else []
    agent = create_agent(LangChainModel(), [lookup_order, pay], middleware=middleware)
    kinds = {"user": HumanMessage, "assistant": AIMessage}
    messages = [kinds[role](text) for role, text in [*earlier(size), ("user", PROMPT)]]
    return lambda: agent.invoke({"messages": messages})


def session_of(guard: Guard, size: int) -> Session:
    session = guard.session(Principal(f"user {next(ids)}"))
    for _, text in earlier(size):
        session.user_said(text)
        session.tool_returned(session.authorize("lookup_order", {"order": "1"}).id, text)
    return session


def timed(run: Run, session: Session, kind: str) -> tuple[float, float]:
    """Milliseconds a call, of CPU time and on the clock."""
    script[:], ran[:] = [KINDS[kind]] * CALLS, []
    cpu, clock = time.process_time(), time.perf_counter()
    with session:
        run()
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    assert len(ran) == CALLS, "a call didn't run"
    return cpu * 1000 / CALLS, clock * 1000 / CALLS


def compare(guard: Guard, build: Callable[[bool, int], Run], size: int, rounds: int) -> str:
    bare, guarded, session = build(False, size), build(True, size), session_of(guard, size)
    cells = []
    for kind in KINDS:
        pairs = [(timed(bare, session, kind), timed(guarded, session, kind)) for _ in range(rounds)]
        added = [statistics.median(b[at] - a[at] for a, b in pairs) for at in (0, 1)]
        cells.append(f"{added[0]:.2f} ({added[1]:.2f})")
    alone = statistics.median(without[0] for without, _ in pairs)
    return " | ".join([f"{alone:.2f}", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--folder", help="where to keep the store; the disk's speed matters")
    options = parser.parse_args()
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    agents.set_tracing_disabled(True)
    pydantic_ai.Agent.instrument_all(False)
    asyncio.set_event_loop(asyncio.new_event_loop())
    builders = {"OpenAI Agents": openai_agents, "Pydantic AI": pydantic, "LangChain": langchain}
    print("Milliseconds a call: CPU time, and in brackets the clock's.\n")
    print("| Adapter | Conversation | Framework alone | Added to a read | Added to a payment |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        config = {"store": f"sqlite:///{folder}/turnseal.db", "detectors": False, "tools": TOOLS}
        with Guard(config) as guard:
            for (name, build), (label, size) in itertools.product(builders.items(), SIZES.items()):
                row = compare(guard, build, size, options.rounds)
                print(f"| {name} | {label} | {row} |", flush=True)


if __name__ == "__main__":
    main()
