"""However a `tool_node` pauses, each of a reply's calls runs once and gives its own result."""

import asyncio
from typing import Annotated

import pytest
from langchain.tools import InjectedState
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from tests.conformance.conftest import strict_provider, world  # noqa: F401
from tests.conformance.world import ANA
from tests.integrations.test_adapters import with_rules
from turnseal.integrations.langchain import tool_node

# ruff: noqa: F811
THREAD = {"configurable": {"thread_id": "1"}, "max_concurrency": 1}


class App:
    def __init__(self, world, asynchronous):
        budget = {"budgets": [{"max": 2}], "otherwise": "approval"}
        write = {"effect": "write"}
        with_rules(world, refund=write | budget, pay=write | {"confirm": True}, ask=write)
        self.world, self.asynchronous, self.ran = world, asynchronous, []
        self.saver, self.session = InMemorySaver(), world.guard.session(ANA).id

    def graph(self):
        def refund(amount: int, state: Annotated[dict, InjectedState]) -> str:
            """Refund."""
            get_stream_writer()(len(state["messages"]))
            self.ran.append(amount)
            return f"refunded {amount}"

        def pay(amount: int) -> str:
            """Pay."""
            self.ran.append(amount)
            return f"paid {amount}"

        def ask(amount: int) -> str:
            """Ask."""
            return interrupt({"question": amount})

        graph = StateGraph(MessagesState).add_node("tools", tool_node([refund, pay, ask]))
        return graph.add_edge(START, "tools").compile(self.saver)

    def start(self, *pairs):
        return self.run(reply(*pairs))

    def run(self, given):
        """Each time after a restart."""
        self.world.restart()
        graph = self.graph()
        with self.world.guard.session(ANA, self.session):
            if self.asynchronous:
                state = asyncio.run(graph.ainvoke(given, THREAD))
            else:
                state = graph.invoke(given, THREAD)
        self.results = [message.text for message in state["messages"][1:]]
        return state.get("__interrupt__", [])

    def confirm(self, pauses, answer=True):
        for pause in pauses:
            self.world.guard.confirm(ANA, pause.value["approval"])
        return self.run(Command(resume={pause.id: answer for pause in pauses}))


def reply(*pairs):
    made = [{"name": n, "args": {"amount": a}, "id": f"c{i}"} for i, (n, a) in enumerate(pairs)]
    return {"messages": [AIMessage("", tool_calls=made)]}


@pytest.fixture(params=["sync", "async"])
def app(request, world):
    return App(world, request.param == "async")


def test_all_approvals_come_before_any_call(app):
    pauses = app.start(("refund", 40), ("pay", 5), ("pay", 6))
    assert (len(pauses), app.ran) == (2, [])
    assert app.confirm(pauses) == []
    assert (sorted(app.ran), app.results) == ([5, 6, 40], ["refunded 40", "paid 5", "paid 6"])


def test_approvals_can_be_answered_one_by_one(app):
    def amount(pause):
        return app.world.guard.approval(ANA, pause.value["approval"]).arguments["amount"]

    first, second = sorted(app.start(("refund", 40), ("pay", 5), ("pay", 6)), key=amount)
    assert (app.confirm([second], answer=False), app.ran) == ([first], [])
    app.confirm([first])
    assert sorted(app.ran) == [5, 40] and "was declined" in app.results[2]


def test_a_bare_answer_resumes_a_single_pause(app):
    [pause] = app.start(("refund", 40), ("pay", 5))
    app.world.guard.confirm(ANA, pause.value["approval"])
    assert (app.run(Command(resume=True)), app.results) == ([], ["refunded 40", "paid 5"])


def test_a_pause_that_only_its_siblings_cause_repeats_none_of_them(app):
    [pause] = app.start(("refund", 1), ("refund", 2), ("refund", 3))
    app.world.operator.approve(pause.value["approval"])
    app.run(Command(resume={pause.id: True}))
    assert (sorted(app.ran), app.results) == ([1, 2, 3], [f"refunded {n}" for n in (1, 2, 3)])


def test_a_tools_own_pause_repeats_no_sibling(app):
    [pause] = app.confirm(app.start(("refund", 40), ("ask", 1), ("pay", 5)))
    app.run(Command(resume={pause.id: "yes"}))
    assert (sorted(app.ran), app.results) == ([5, 40], ["refunded 40", "yes", "paid 5"])


def test_of_identical_calls_one_pauses_and_runs(app):
    assert app.confirm(app.start(("pay", 5), ("pay", 5))) == []
    assert app.ran == [5] and "is a duplicate" in min(app.results)


def test_streams_show_only_the_node(world):
    graph, modes = App(world, False).graph(), ["custom", "updates"]
    with world.guard.session(ANA):
        parts = list(graph.stream(reply(("refund", 1), ("refund", 2)), THREAD, stream_mode=modes))
    assert parts[:2] == [("custom", 1)] * 2
    assert [list(update) for _, update in parts[2:]] == [["tools"]]


def test_a_graph_in_a_tool_still_commands_its_parent(world):
    def ask(amount: int) -> str:
        """Hand over."""
        command = Command(graph=Command.PARENT, goto="desk")
        inner = StateGraph(MessagesState).add_node("leave", lambda _: command)
        return inner.add_edge(START, "leave").compile().invoke({"messages": []})

    saver = App(world, False).saver
    graph = StateGraph(MessagesState).add_node("tools", tool_node([ask])).add_edge(START, "tools")
    graph.add_node("desk", lambda _: {"messages": [AIMessage("At the desk.")]})
    with world.guard.session(ANA):
        state = graph.compile(saver).invoke(reply(("ask", 1), ("ask", 2)), THREAD)
    assert state["messages"][-1].text == "At the desk."
