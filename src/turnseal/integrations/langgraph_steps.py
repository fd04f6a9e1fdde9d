"""A `ToolNode` that can pause in the middle of a reply's calls, and repeat none of them.

LangGraph resumes a node from its start, and keeps only the results of tasks that finished. So each
call is a task of a small subgraph, in which all of them are asked about before any of them runs.
"""

import contextvars
import copy
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.errors import ParentCommand
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Send

from turnseal.guard.session import current

Answer = bool | str  # whether the call paused and was resumed, or else why it won't run


class _Progress(TypedDict, total=False):
    """Each entry is a call's place in the reply, and what became of it."""

    answers: Annotated[list[tuple[int, Answer]], operator.add]
    outputs: Annotated[list[tuple[int, Any]], operator.add]


class SteppedNode(ToolNode):
    """`ask` may pause for a call. `gate` gives the middleware that runs it, from the answer."""

    def __init__(
        self,
        tools: Sequence[Any],
        ask: Callable[[ToolCallRequest], Answer],
        gate: Callable[[Answer], AgentMiddleware[Any, Any, Any]],
        **options: Any,
    ) -> None:
        plain = gate(False)
        super().__init__(
            tools,
            wrap_tool_call=plain.wrap_tool_call,
            awrap_tool_call=plain.awrap_tool_call,
            **options,
        )
        self._ask, self._gate = ask, gate

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        reply = _Reply(self, input, config, runtime)
        if not reply.could_repeat:
            return super()._func(input, config, runtime)
        return reply.result(reply.graph().invoke({"answers": []}, config))

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        reply = _Reply(self, input, config, runtime)
        if not reply.could_repeat:
            return await super()._afunc(input, config, runtime)
        return reply.result(await reply.graph().ainvoke({"answers": []}, config))


class _Reply:
    def __init__(
        self, node: SteppedNode, input: Any, config: RunnableConfig, runtime: Runtime
    ) -> None:
        self._node, self._input, self._config = node, input, config
        context = contextvars.copy_context()  # so that what a tool streams comes from the node
        self._runtime = runtime.override(
            stream_writer=lambda chunk: context.copy().run(runtime.stream_writer, chunk)
        )
        self._calls, self._kind = node._parse_input(input)
        saver = config.get("configurable", {}).get("__pregel_checkpointer")
        self.could_repeat = len(self._calls) > 1 and saver is not None

    def graph(self) -> Any:
        graph: Any = StateGraph(_Progress)
        graph.add_node("ask", RunnableLambda(self._ask, self._aask))
        graph.add_node("answered", lambda _: None)
        graph.add_node("run", RunnableLambda(self._run, self._arun))
        places = range(len(self._calls))
        graph.add_conditional_edges(START, lambda _: [Send("ask", at) for at in places])
        graph.add_edge("ask", "answered")
        graph.add_conditional_edges("answered", lambda s: [Send("run", a) for a in s["answers"]])
        return graph.compile()

    def result(self, progress: _Progress) -> Any:
        outputs = [output for _, output in sorted(progress["outputs"], key=lambda pair: pair[0])]
        return self._node._combine_tool_outputs(outputs, self._kind)

    def _ask(self, at: int, config: RunnableConfig) -> _Progress:
        call, runtime = self._calls[at], self._tool_runtime(at, config)
        tool = self._node.tools_by_name.get(call["name"])
        request = ToolCallRequest(call, tool, runtime.state, runtime)
        return {"answers": [(at, self._node._ask(request))]}

    async def _aask(self, at: int, config: RunnableConfig) -> _Progress:
        return await current("The agent").run(lambda: self._ask(at, config))

    def _run(self, given: tuple[int, Answer], config: RunnableConfig) -> _Progress:
        at, node = given[0], self._gated(given[1])
        try:
            output = node._run_one(self._calls[at], self._kind, self._tool_runtime(at, config))
        except ParentCommand as error:
            output = _for_the_node(error)
        return {"outputs": [(at, output)]}

    async def _arun(self, given: tuple[int, Answer], config: RunnableConfig) -> _Progress:
        at, node = given[0], self._gated(given[1])
        runtime = self._tool_runtime(at, config)
        try:
            output = await node._arun_one(self._calls[at], self._kind, runtime)
        except ParentCommand as error:
            output = _for_the_node(error)
        return {"outputs": [(at, output)]}

    def _gated(self, answer: Answer) -> ToolNode:
        node, gate = copy.copy(self._node), self._node._gate(answer)
        node._wrap_tool_call, node._awrap_tool_call = gate.wrap_tool_call, gate.awrap_tool_call
        return node

    def _tool_runtime(self, at: int, config: RunnableConfig) -> ToolRuntime[Any, Any]:
        """The task's config keeps pauses apart. All else is the node's, as a tool expects."""
        node, outer, id = self._node, self._runtime, self._calls[at]["id"]
        metadata = {**self._config.get("metadata", {}), "lc_tool_call_id": id}
        configurable = {**config["configurable"], "__pregel_runtime": outer}
        return ToolRuntime(
            state=node._extract_state(self._input, self._config),
            tool_call_id=id,
            config={**config, "metadata": metadata, "configurable": configurable},
            context=outer.context,
            store=outer.store,
            stream_writer=outer.stream_writer,
            tools=list(node.tools_by_name.values()),
            execution_info=outer.execution_info,
            server_info=outer.server_info,
        )


def _for_the_node(error: ParentCommand) -> Any:
    """A graph inside a tool addressed its parent, by which it meant the application's graph."""
    return dataclasses.replace(error.args[0], graph=None)
