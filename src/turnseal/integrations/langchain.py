"""LangChain and LangGraph: add the `Turnseal()` middleware, or use `tool_node` in your own graph.
Then run it inside `with session:`."""

import functools
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any

import pydantic
import pydantic.v1
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from turnseal.guard import runs
from turnseal.guard.runs import Attempt, Withheld
from turnseal.guard.session import forget_pauses
from turnseal.integrations.langgraph_steps import Answer, SteppedNode

_LOCAL = ("function", "custom", "object")  # kinds of tool that the model only asks for


class Turnseal(AgentMiddleware[Any, Any, Any]):
    """Put it last, so that no other middleware changes a call after it was judged.

    `ungated` names provider tools that may stay, although the gate never sees their calls.
    """

    def __init__(self, *, ungated: Collection[str] = ()) -> None:
        self._ungated = {ungated} if isinstance(ungated, str) else set(ungated)

    def before_agent(self, state: Any, runtime: Any) -> None:
        runs.hear(_prompt(state))

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        await runs.ahear(_prompt(state))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        self._check(request)
        runs.proceed()
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        self._check(request)
        await runs.aproceed()
        return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        try:
            attempt = _attempt(request)
            self._release(attempt)
        except Withheld as withheld:
            return _notice(request, withheld)
        result = handler(request)
        for message in _answers(request, result):
            _show(message, attempt.read(_text(message)))
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        try:
            attempt = _attempt(request)
            await attempt.session.run(functools.partial(self._release, attempt))
        except Withheld as withheld:
            return _notice(request, withheld)
        result = await handler(request)
        for message in _answers(request, result):
            _show(message, await attempt.aread(_text(message)))
        return result

    def _release(self, attempt: Attempt) -> None:
        approval = _awaited(attempt)
        if approval is None:
            try:
                return attempt.release()
            except Withheld as withheld:
                if not (approval := withheld.approval):
                    raise
        _pause(attempt, approval)
        return attempt.release(resumed=True)

    def _check(self, request: ModelRequest[Any]) -> None:
        for tool in request.tools:
            if isinstance(tool, dict) and (name := _hosted(tool)) and name not in self._ungated:
                raise runs.ungatable(name)


class _Asked(Turnseal):
    """For a call that `_ask` has seen. One that didn't pause then may still have to."""

    def __init__(self, answer: Answer) -> None:
        super().__init__()
        self._answer = answer

    def _release(self, attempt: Attempt) -> None:
        if isinstance(self._answer, str):
            raise Withheld(self._answer)
        return attempt.release(resumed=True) if self._answer else super()._release(attempt)


def tool_node(tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
    """A `ToolNode` whose calls are gated. Tell the session the user's words yourself."""
    return SteppedNode(tools, _ask, _Asked, **options)


def _ask(request: ToolCallRequest) -> Answer:
    """Pause if the call needs an approval. Nothing is released or charged."""
    try:
        attempt = _attempt(request)
        if approval := _awaited(attempt) or attempt.hold():
            _pause(attempt, approval)
    except Withheld as withheld:
        return withheld.status
    return approval is not None


def _awaited(attempt: Attempt) -> str | None:
    # A resumed node starts again. It must take its answer even if it no longer needs one, or
    # an `interrupt()` in the tool itself would be given it.
    return attempt.held() if _is_resuming() else None


def _pause(attempt: Attempt, approval: str) -> None:
    answer = interrupt({"approval": approval, "tool": attempt.tool})
    forget_pauses()
    if answer is False:
        raise Withheld(f"[{attempt.tool} was declined and has not run. Reference: {approval}]")


def _is_resuming() -> bool:
    pad = get_config()["configurable"].get("__pregel_scratchpad")
    return pad is not None and (bool(pad.resume) or pad.get_null_resume(False) is not None)


def _attempt(request: ToolCallRequest) -> Attempt:
    """With the arguments parsed as the tool will parse them, less those that the graph injects."""
    call, tool = request.tool_call, request.tool
    name, id, written = tool.name if tool else call["name"], call["id"], call["args"]
    if tool is None or isinstance(tool.args_schema, dict):
        return Attempt(name, id, written, schema=tool.args_schema if tool else None)  # type: ignore[arg-type]
    if tool.args_schema is None:
        return Attempt(name, id, written, schema={"properties": tool.args})
    shown: Any = tool.tool_call_schema
    hidden = (get_fields(tool.args_schema).keys() - get_fields(shown).keys()) | set(
        tool._injected_args_keys
    )
    whole = _injector()._inject_tool_args(call, request.runtime, tool) if hidden else call
    try:
        parsed: Any = tool._parse_input(dict(whole["args"]), id)
    except (pydantic.ValidationError, pydantic.v1.ValidationError) as error:
        faults = [e for e in error.errors() if not hidden.intersection(e["loc"][:1])]
        causes = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in faults)
        raise Withheld(f"[{name} has not run: its arguments are not valid. {causes}]") from None
    return Attempt(name, id, written, {k: v for k, v in parsed.items() if k not in hidden})


@functools.cache
def _injector() -> ToolNode:
    return ToolNode([])


def _hosted(tool: dict[str, Any]) -> str | None:
    if "type" in tool:
        return None if tool["type"] in _LOCAL else str(tool.get("name") or tool["type"])
    # Gemini's are written {"google_search": {}}.
    is_local = tool.keys() & {"name", "title", "function_declarations", "toolSpec", "cachePoint"}
    return None if is_local else next(iter(tool), None)


def _prompt(state: Any) -> str:
    """The last message, if it is the user's. In a subgraph, another node may have written it."""
    last = state["messages"][-1] if state["messages"] else None
    nested = "|" in get_config()["configurable"].get("checkpoint_ns", "")
    if nested or not isinstance(last, HumanMessage) or "lc_source" in last.additional_kwargs:
        return ""  # `lc_source` marks what middleware wrote, such as a summary
    return str(last.text)


def _notice(request: ToolCallRequest, withheld: Withheld) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(withheld.status, tool_call_id=call["id"], name=call["name"], status="error")


def _answers(request: ToolCallRequest, result: Any) -> Iterator[ToolMessage]:
    """The messages that answer the call, wherever in a `Command` they are."""
    if isinstance(result, ToolMessage):
        if result.tool_call_id == request.tool_call["id"]:
            yield result
    elif isinstance(result, Command):
        update = result.update
        yield from _answers(request, list(update.values()) if isinstance(update, dict) else update)
    elif isinstance(result, list | tuple):
        for item in result:
            yield from _answers(request, item)


def _text(message: ToolMessage) -> Any:
    if isinstance(message.content, str):
        return message.content
    blocks = [block for block in message.content if not _is_media(block)]
    texts = [b.get("text") if isinstance(b, dict) else b for b in blocks]
    return "\n".join(map(str, texts)) if all(isinstance(t, str) for t in texts) else blocks


def _show(message: ToolMessage, text: str | None) -> None:
    if text is not None:
        media: list[Any] = list(filter(_is_media, message.content))
        message.content = [{"type": "text", "text": text}, *media] if media else text


def _is_media(block: Any) -> bool:
    kinds = ("image", "image_url", "audio", "video", "file")
    return isinstance(block, dict) and block.get("type") in kinds
