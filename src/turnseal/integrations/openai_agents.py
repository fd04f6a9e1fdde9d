"""OpenAI Agents: `protect(agent)`, then run it inside `with session:`."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import json
from collections.abc import Collection
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    GuardrailFunctionOutput,
    Handoff,
    InputGuardrail,
    ItemHelpers,
    ModelBehaviorError,
    RunContextWrapper,
    Tool,
    ToolApprovalItem,
)
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from turnseal.errors import Stopped
from turnseal.guard import runs
from turnseal.guard.runs import Attempt, Withheld
from turnseal.guard.session import ENTERED

A = TypeVar("A", bound=Agent[Any])


def protect(agent: A, *, ungated: Collection[str] = ()) -> A:
    """Guard this agent, its handoffs and the agents that are its tools, in place.

    `ungated` names hosted tools that may stay, although the gate never sees their calls.
    """
    _protect(agent, frozenset([ungated] if isinstance(ungated, str) else ungated), set())
    return agent


def approval_id(interruption: ToolApprovalItem) -> str | None:
    """The approval that a paused call waits for, if Turnseal paused it. Needs `with session:`."""
    for tool in interruption.agent.__dict__.get("_offered", interruption.agent.tools):
        if (gate := _gate_of(tool)) and tool.name == interruption.name:
            with contextlib.suppress(ModelBehaviorError):
                return gate.attempt(None, interruption.arguments or "")[0].held()
    return None


class _Stopped(Stopped, AgentsException):
    """The runner would wrap any other kind of error in one of its own."""


class _Gate:
    """Stands between the runner and one tool."""

    def __init__(self, tool: FunctionTool) -> None:
        self.tool = tool

    async def pauses(self, context: RunContextWrapper[Any], arguments: Any, id: str) -> bool:
        text = json.dumps(arguments)
        with contextlib.suppress(ModelBehaviorError, Withheld):  # `invoke` will say so
            attempt, _ = self.attempt(id, text)
            if await attempt.session.run(attempt.hold):
                return True
        if not callable(self.tool.needs_approval):
            return self.tool.needs_approval
        own = await evaluate_function_tool_approval(self.tool, context, text, id)
        return own.outcome != "invoke"

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        try:
            attempt, prepared = self.attempt(context.tool_call_id, text)
            approved = context.is_tool_approved(self.tool.name, context.tool_call_id)
            await attempt.arelease(resumed=bool(approved))
        except ModelBehaviorError:
            return _notice(context, f"[{self.tool.name} has not run: its arguments are not valid.]")
        except Withheld as withheld:
            return _notice(context, withheld.status)
        except Stopped as error:
            raise _Stopped(str(error), rule=error.rule, id=error.id) from error
        context._function_tool_arguments = prepared  # the very objects that were judged
        result = await self.tool.on_invoke_tool(context, text)
        parts: list[Any] = ItemHelpers._convert_tool_output_as_structured(result) or []
        texts = [part["text"] for part in parts if "text" in part]
        shown = await attempt.aread("\n".join(texts) if parts else _readable(result))
        if shown is None:
            return result
        given = result if isinstance(result, list | tuple) else [result]
        media = [item for item, part in zip(given, parts, strict=False) if "text" not in part]
        return _notice(context, [{"type": "text", "text": shown}, *media] if media else shown)

    def attempt(self, id: str | None, text: str) -> tuple[Attempt, Any]:
        """With a Python function behind the tool, the arguments are parsed as it will get them."""
        name, schema = self.tool.qualified_name, self.tool.params_json_schema
        if self._function is None:
            return Attempt(name, id, text, schema=schema), None
        parse, signature = self._function
        prepared = parse(text, self.tool.name)
        arguments = signature.bind(*prepared.args, **prepared.kwargs).arguments
        return Attempt(name, id, text, arguments), prepared

    @functools.cached_property
    def _function(self) -> tuple[Any, inspect.Signature] | None:
        if not hasattr(self.tool, "__wrapped__"):
            return None
        invoker: Any = self.tool.on_invoke_tool
        parameters = list(inspect.signature(self.tool.__wrapped__).parameters.values())
        if parameters and parameters[0].name not in self.tool.params_json_schema["properties"]:
            del parameters[0]  # the run's context
        return invoker.prepare_arguments("{}", self.tool.name).owner, inspect.Signature(parameters)


def _protect(agent: Agent[Any], ungated: frozenset[str], seen: set[int]) -> None:
    if id(agent) in seen:
        return
    seen.add(id(agent))
    ungated = agent.__dict__["_ungated"] = ungated | agent.__dict__.get("_ungated", frozenset())
    if not hasattr(agent, "_guarded"):
        base: Any = type(agent)
        agent.__class__ = _guarded_class(base)  # so that its clones are guarded too
    if _LISTENER not in agent.input_guardrails:
        agent.input_guardrails = [_LISTENER, *agent.input_guardrails]
    tools = [_gated(tool, ungated, seen) for tool in agent.tools]
    if any(new is not old for new, old in zip(tools, agent.tools, strict=True)):
        agent.tools = tools
    agent.handoffs = [_handed(handoff, ungated, seen) for handoff in agent.handoffs]


@functools.cache
def _guarded_class(base: Any) -> Any:
    async def get_all_tools(agent: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The runner asks before each model request, so this also meets MCP and later tools."""
        if ENTERED.get():  # a saved run can be loaded outside the session
            await runs.aproceed()
        seen: set[int] = set()
        _protect(agent, frozenset(), seen)
        offered = await base.get_all_tools(agent, run_context)
        tools = [_gated(tool, agent.__dict__["_ungated"], seen) for tool in offered]
        agent.__dict__["_offered"] = tools
        return tools

    return type(base.__name__, (base,), {"get_all_tools": get_all_tools, "_guarded": True})


def _gated(tool: Tool, ungated: frozenset[str], seen: set[int]) -> Tool:
    if not isinstance(tool, FunctionTool):
        if tool.name not in ungated:
            raise runs.ungatable(tool.name)
        return tool
    if _gate_of(tool):
        return tool
    if tool._agent_instance is not None:
        _protect(tool._agent_instance, ungated, seen)
    gate, gated = _Gate(tool), copy.copy(tool)  # another agent may share the tool
    gated.on_invoke_tool, gated.needs_approval = gate.invoke, gate.pauses
    return gated


def _gate_of(tool: Tool) -> _Gate | None:
    gate = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return gate if isinstance(gate, _Gate) else None


def _handed(handoff: Any, ungated: frozenset[str], seen: set[int]) -> Any:
    if not isinstance(handoff, Handoff):
        _protect(handoff, ungated, seen)
        return handoff
    if getattr(handoff.on_invoke_handoff, "func", None) is _hand_over:
        return handoff
    if handoff._agent_ref and isinstance(target := handoff._agent_ref(), Agent):
        _protect(target, ungated, seen)  # now, since a saved run may resume there
    invoke = functools.partial(_hand_over, handoff, ungated)
    guarded = dataclasses.replace(handoff, on_invoke_handoff=invoke)
    guarded._agent_ref = handoff._agent_ref
    return guarded


async def _hand_over(handoff: Handoff[Any, Any], ungated: frozenset[str], *given: Any) -> Any:
    """A handoff may choose its agent as it runs."""
    return protect(await handoff.on_invoke_handoff(*given), ungated=ungated)


async def _listen(context: RunContextWrapper[Any], _: Any, given: Any) -> GuardrailFunctionOutput:
    await runs.ahear("" if isinstance(context, ToolContext) else _prompt(given))
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


_LISTENER: InputGuardrail[Any] = InputGuardrail(_listen, "turnseal", run_in_parallel=False)


def _prompt(given: str | list[Any]) -> str:
    """The last item, if it is the user's. All before it is history."""
    if isinstance(given, str):
        return given
    content = given[-1].get("content", "") if given and given[-1].get("role") == "user" else ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


def _readable(result: Any) -> Any:
    """The runner shows the model `str(result)`, which only for data is the same as its JSON."""
    is_data = isinstance(result, dict | list | tuple) or dataclasses.is_dataclass(result)
    return result if is_data or hasattr(result, "model_dump") else str(result)


def _notice(context: ToolContext[Any], text: Any) -> Any:
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)  # exempt from the tool's output schema
    return text
