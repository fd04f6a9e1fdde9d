"""Pydantic AI: give an agent the `Turnseal()` capability, then run it inside `with session:`."""

import dataclasses
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

import pydantic
from pydantic_ai import (
    ApprovalRequired,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.capabilities.abstract import WrapToolExecuteHandler
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import TextContent
from pydantic_ai.models import ModelRequestContext

from turnseal.guard import runs
from turnseal.guard.runs import Attempt, Withheld
from turnseal.parsing import Json

# Only the innermost `before` hook has the final arguments, and only `wrap` has every outcome.
_RELEASED: ContextVar[list[Attempt]] = ContextVar("turnseal_released")


@dataclasses.dataclass(kw_only=True)
class Turnseal(AbstractCapability[Any]):
    """`ungated` names native and external tools that may stay, though the gate never sees them."""

    ungated: Collection[str] = ()
    id: str | None = "turnseal"

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await runs.ahear("\n".join(_split(ctx.prompt)[0]))

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offered = request_context.model_request_parameters
        names = [tool.kind for tool in offered.native_tools]
        names += [tool.name for tool in offered.function_tools if tool.kind == "external"]
        for name in names:
            if name not in ([self.ungated] if isinstance(self.ungated, str) else self.ungated):
                raise runs.ungatable(name)
        await runs.aproceed()
        return request_context

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Json
    ) -> Json:
        written, schema = call.args_as_dict(), tool_def.parameters_json_schema
        real = _flattened(args, written, schema)
        unchecked = schema if real == written else None
        attempt = Attempt(call.tool_name, call.tool_call_id, written, real, unchecked)
        try:
            await attempt.arelease(resumed=ctx.tool_call_approved)
        except Withheld as withheld:
            if withheld.approval:
                raise ApprovalRequired({"approval": withheld.approval}) from None
            raise ToolFailed(withheld.status) from None
        _RELEASED.get().append(attempt)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        released: list[Attempt] = []
        token = _RELEASED.set(released)
        try:
            result = await handler(args)
        except (ToolRetryError, ToolFailedError) as error:  # the model reads these too
            part = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
            if released and (shown := await released[-1].aread(part.content)) is not None:
                part.content = shown
            raise
        finally:
            _RELEASED.reset(token)
        return await _read(released[-1], result) if released else result


async def _read(attempt: Attempt, result: Any) -> Any:
    whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
    part = ToolReturnPart(attempt.tool, whole.return_value)
    text = whole.return_value if isinstance(whole.return_value, str) else part.model_response_str()
    texts, media = _split(whole.content)
    changes: Json = {}
    if (shown := await attempt.aread(text)) is not None:
        changes["return_value"] = [shown, *part.files] if part.files else shown
    if texts and (shown := await attempt.aread("\n".join(texts))) is not None:
        changes["content"] = [shown, *media]
    return dataclasses.replace(whole, **changes) if changes else result


def _split(content: Any) -> tuple[list[str], list[Any]]:
    """The texts of user content, and the rest."""
    given = [content] if isinstance(content, str) else content or ()
    items = [item.content if isinstance(item, TextContent) else item for item in given]
    return [i for i in items if isinstance(i, str)], [i for i in items if not isinstance(i, str)]


def _flattened(args: Json, written: Json, schema: Json) -> Json:
    """The fields of a tool's only parameter, if that is a model, are the tool's own arguments."""
    if len(args) != 1:
        return args
    [(name, value)] = args.items()
    declared = schema.get("properties", {})
    if isinstance(value, pydantic.BaseModel):
        fields = dict(value)
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        is_whole = isinstance(value, dict) and name not in written and name not in declared
        return value if is_whole else args
    return fields if name in fields or name not in declared else args
