"""One server behind the proxy. A lost connection is made again when it is next needed."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import exceptions
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, TypeAdapter, ValidationError

from turnseal import limits
from turnseal.errors import ConfigError, TurnsealError, UpstreamError, UpstreamTimeout
from turnseal.mcp_settings import McpServer, McpSettings
from turnseal.parsing import Json

Ask = Callable[[Json], Awaitable[Json]]
Progress = Callable[[float, float | None, str | None], Awaitable[None]]
Request = types.CallToolRequest | types.ReadResourceRequest | types.GetPromptRequest

CANCELLED: Json = {"action": "cancel"}
INSTRUCTIONS = "(instructions)"  # pinned beside the tools, under a name that none of them may have
_AS_SENT: TypeAdapter[Any] = TypeAdapter(Any)  # the SDK has checked it against the protocol
_log = logging.getLogger("turnseal.mcp")


@dataclass(eq=False)
class Waiter:
    """A request in flight, and the way back to its client."""

    who: Hashable
    ask: Ask
    progress: Progress
    asking: bool = False
    stopped: TurnsealError | None = None


class Upstream:
    def __init__(self, name: str, settings: McpServer, folder: Path, timeout: float) -> None:
        self.name = name
        self.prefix = settings.prefix
        self.stale = True  # its definitions may have changed since they were last read
        self.on_change: Callable[[], None] = lambda: None
        self._settings, self._folder, self._timeout = settings, folder, timeout
        self._client: asyncio.Future[Client] | None = None
        self._closing = asyncio.Event()
        self._holders: set[asyncio.Task[None]] = set()
        self._waiters: list[Waiter] = []

    async def definitions(self) -> dict[str, Json]:
        """Its tools, by the names that it gives them, and its instructions."""
        client = await self._connected()
        self.stale = False  # first, so that a change announced meanwhile isn't lost
        try:
            tools = await self.listing("tools")
        except BaseException:
            self.stale = True
            raise
        found = {tool["name"]: tool for tool in tools if tool["name"] != INSTRUCTIONS}
        return found | (
            {INSTRUCTIONS: {"text": client.instructions}} if client.instructions else {}
        )

    async def listing(self, kind: str) -> list[Json]:
        """Every page of its `tools`, `prompts`, `resources` or `resource_templates`."""
        client = await self._connected()
        if not getattr(client.server_capabilities, kind.replace("_template", "")):
            return []
        items: list[Json] = []
        cursor = None
        for _ in range(limits.MCP_PAGES):
            try:
                with self._failures():
                    page = await getattr(client, f"list_{kind}")(cursor=cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    return []
                message = f"The server `{self.name}` failed to list its {kind} ({error.code})."
                raise UpstreamError(message) from error
            items += map(as_json, getattr(page, kind))
            if not (cursor := page.next_cursor):
                return items
        raise UpstreamError(
            f"The server `{self.name}` has over {limits.MCP_PAGES:,} pages of {kind}."
        )

    async def send(self, request: Request, waiter: Waiter) -> Json:
        """The final result, after any questions. The server's own error is an `MCPError`."""
        self._waiters.append(waiter)
        try:
            for _ in range(limits.MCP_QUESTIONS):
                result = await self._round(request, waiter)
                if result.get("resultType") != "input_required":
                    return result
                request = await self._answered(request, result, waiter)
            raise UpstreamError(
                f"The server `{self.name}` asked for input {limits.MCP_QUESTIONS} times."
            )
        finally:
            self._waiters.remove(waiter)
            if waiter.stopped:
                raise waiter.stopped

    async def close(self) -> None:
        starting = self._client is not None and not self._client.done()
        self._drop()
        for holder in self._holders if starting else ():
            holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _round(self, request: Request, waiter: Waiter) -> Json:
        session = (await self._connected()).session
        with self._failures():
            return dict(
                await session.send_request(request, _AS_SENT, progress_callback=waiter.progress)  # type: ignore[arg-type]
            )

    async def _answered(self, request: Request, result: Json, waiter: Waiter) -> Request:
        answers = {}
        for key, wanted in (result.get("inputRequests") or {}).items():
            if wanted["method"] != "elicitation/create":
                raise UpstreamError(f"The server `{self.name}` needs sampling or roots.")
            answers[key] = types.ElicitResult.model_validate(await waiter.ask(wanted["params"]))
        if not answers:
            await asyncio.sleep(0.25)  # it only wants to be called again
        update = {"input_responses": answers or None, "request_state": result.get("requestState")}
        return request.model_copy(update={"params": request.params.model_copy(update=update)})

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        """Before 2026-07-28, a question doesn't say which call it belongs to."""
        if len({waiter.who for waiter in self._waiters}) != 1:
            return types.ElicitResult(action="cancel")  # it might reach the wrong user
        waiter = min(self._waiters, key=lambda waiter: waiter.asking)
        waiter.asking = True
        try:
            return types.ElicitResult.model_validate(await waiter.ask(as_json(params)))
        except TurnsealError as error:
            waiter.stopped = error
            return types.ErrorData(code=types.INVALID_REQUEST, message="The call was stopped.")
        finally:
            waiter.asking = False

    @contextmanager
    def _failures(self) -> Iterator[None]:
        used = self._client
        try:
            yield
        except exceptions.RequestTimeoutError:
            message = f"The server `{self.name}` didn't answer in {self._timeout:g} seconds."
            raise UpstreamTimeout(message) from None
        except (exceptions.ConnectionClosedError, exceptions.SessionNotFoundError):
            if self._client is used:
                self._drop()
            raise UpstreamError(f"The connection to the server `{self.name}` was lost.") from None
        except ValidationError:
            raise UpstreamError(f"The server `{self.name}` broke the protocol.") from None

    async def _connected(self) -> Client:
        if self._client is None:
            self._client = asyncio.get_running_loop().create_future()
            self._closing = asyncio.Event()
            holder = asyncio.create_task(self._hold(self._client, self._closing))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._client)

    async def _hold(self, ready: asyncio.Future[Client], closing: asyncio.Event) -> None:
        """The SDK's client must be opened and closed by one task, and fails by cancelling it."""
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(await self._new_client(stack))
                listener = asyncio.create_task(self._listen(client))
                stack.callback(listener.cancel)
                ready.set_result(client)
                await closing.wait()
        except Exception as error:
            message = f"The server `{self.name}` can't be reached: {_cause(error)}"
            if ready.done():
                _log.warning("%s", message)
            else:
                ready.set_exception(UpstreamError(message))
        finally:
            if self._client is ready:
                self._drop()

    async def _new_client(self, stack: AsyncExitStack) -> Client:
        settings = self._settings
        if settings.url:
            headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
            http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None))
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                settings.url, http_client=http, max_sse_event_size=limits.BODY_BYTES
            )
        else:
            # The SDK adds only PATH, HOME and the like, so no secret of ours is inherited.
            env = {name: value.get_secret_value() for name, value in settings.env.items()}
            program, *args = settings.command
            process = StdioServerParameters(command=program, args=args, env=env, cwd=self._folder)
            transport = stdio_client(process, sys.__stderr__ or sys.stderr)
        return Client(
            transport,
            read_timeout_seconds=self._timeout,
            elicitation_callback=self._elicit,
            message_handler=self._notified,
            cache=None,
        )

    async def _listen(self, client: Client) -> None:
        tools = client.server_capabilities.tools
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            with suppress(Exception):  # the regular refresh still notices
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._changed()

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed()

    def _changed(self) -> None:
        self.stale = True
        self.on_change()

    def _drop(self) -> None:
        self._client, self.stale = None, True
        self._closing.set()


def configured(settings: McpSettings, folder: Path) -> list[Upstream]:
    if not settings.servers:
        raise ConfigError("Name a server under `mcp.servers` in the config.")
    return [Upstream(name, s, folder, settings.timeout) for name, s in settings.servers.items()]


@asynccontextmanager
async def closing(upstreams: Iterable[Upstream]) -> AsyncIterator[None]:
    try:
        yield
    finally:
        closed = asyncio.gather(*(upstream.close() for upstream in upstreams))
        try:
            await asyncio.shield(closed)
        finally:
            await closed  # a signal that arrives now must not leave a server running


def as_json(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # What a server says is for no model to read unscanned.
    if isinstance(error, MCPError) and type(error) is MCPError:
        return f"it refused the connection ({error.code}). Check its address and credentials."
    return str(error) if isinstance(error, OSError | MCPError) else type(error).__name__
