"""The MCP server that the client sees."""

import asyncio
import importlib.metadata
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from turnseal.errors import ConfigError, TurnsealError
from turnseal.guard import Guard
from turnseal.guard.core import Who, as_caller
from turnseal.identity import Principal
from turnseal.integrations.mcp import upstream
from turnseal.integrations.mcp.catalog import Catalog
from turnseal.integrations.mcp.conversations import Sender
from turnseal.integrations.mcp.exchange import META, Exchange, Target
from turnseal.integrations.mcp.library import Library
from turnseal.integrations.mcp.pins import Pins
from turnseal.integrations.mcp.questions import Context, Line, Questions
from turnseal.parsing import Json

SENDER = "turnseal.sender"  # in an HTTP request's scope, once it is authenticated
READ, GET = "resources/read", "prompts/get"  # the policy's names for them, as if they were tools
_UNCACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_SESSIONS = 10_000


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


class Proxy:
    """`async with proxy.running():` connects to the servers, and `proxy.server` is for the SDK.

    `who` and `conversation` are for a client that doesn't come over HTTP. Commands run in
    `folder`, and the pins lie there.
    """

    def __init__(
        self,
        guard: Guard,
        who: Who | None = None,
        *,
        conversation: str | None = None,
        folder: str | Path = ".",
    ) -> None:
        self.guard = guard
        settings, folder = guard.core.config.mcp, Path(folder).absolute()
        self._local = Sender(as_caller(who or Principal("mcp", named=False)), conversation)
        self._upstreams = upstream.configured(settings, folder)
        pins = Pins(folder / settings.pins)
        self._catalog = Catalog(guard.core, self._upstreams, pins, self._announce)
        self._library = Library(guard.core, self._upstreams)
        self._questions = Questions(settings.timeout)
        self._bus = InMemorySubscriptionBus()
        self._sessions: dict[str | None, ServerSession] = {}
        self.server = self._new_server()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with upstream.closing(self._upstreams):
            failures = await self._catalog.start()
            if problems := [*map(str, failures), *self._catalog.clashes()]:
                raise ConfigError("\n".join(problems))
            self.server.instructions = self._catalog.instructions()
            watcher = asyncio.create_task(self._catalog.watch())
            try:
                yield
            finally:
                watcher.cancel()
                self._catalog.close()
                self._questions.close()

    def _new_server(self) -> Server[Any]:
        server = _Server(
            "turnseal",
            version=importlib.metadata.version("turnseal"),
            on_subscriptions_listen=ListenHandler(self._bus),
            get_tool_input_schema=self._input_schema,
        )
        add, page = server.add_request_handler, types.PaginatedRequestParams
        add("tools/list", page, self._list_tools)
        add("tools/call", types.CallToolRequestParams, self._call_tool)
        if self._catalog.is_listed(READ):
            add("resources/list", page, partial(self._list, "resources", "resources"))
            templates = partial(self._list, "resource_templates", "resourceTemplates")
            add("resources/templates/list", page, templates)
            add(READ, types.ReadResourceRequestParams, self._read_resource)
        if self._catalog.is_listed(GET):
            add("prompts/list", page, partial(self._list, "prompts", "prompts"))
            add(GET, types.GetPromptRequestParams, self._get_prompt)
        return server

    async def _list_tools(self, context: Context, _: object) -> Json:
        await self._catalog.freshen()
        tools = self._catalog.tools()
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._remember(context)
            tools = list(map(_for_older_client, tools))
        return _UNCACHED | {"tools": tools}

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Json:
        name, arguments = params.name, params.arguments or {}

        async def find() -> Target:
            entry = await self._catalog.find(name)
            own = types.CallToolRequestParams(name=entry.definition["name"], arguments=arguments)
            return Target(entry.upstream, types.CallToolRequest(params=own), entry.definition)

        if name in (READ, GET):  # their rules are not for a server's tool of that name
            raise MCPError(types.INVALID_PARAMS, f"{name} is not a tool.")
        result = await self._relay(context, name, arguments, find)
        older = context.protocol_version not in MODERN_PROTOCOL_VERSIONS
        if older and not isinstance(result.get("structuredContent"), dict):
            result.pop("structuredContent", None)
        return {"resultType": "complete"} | result

    async def _list(self, kind: str, key: str, context: Context, _: object) -> Json:
        try:
            return _UNCACHED | {key: await self._library.listing(kind)}
        except TurnsealError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from error

    async def _read_resource(
        self, context: Context, asked: types.ReadResourceRequestParams
    ) -> Json:
        async def find() -> Target:
            own = types.ReadResourceRequestParams(uri=asked.uri)
            server = await self._library.with_resource(asked.uri)
            return Target(server, types.ReadResourceRequest(params=own), {})

        return _uncached(await self._relay(context, READ, {"uri": asked.uri}, find))

    async def _get_prompt(self, context: Context, asked: types.GetPromptRequestParams) -> Json:
        async def find() -> Target:
            server = await self._library.with_prompt(asked.name)
            name = asked.name.removeprefix(server.prefix)
            own = types.GetPromptRequestParams(name=name, arguments=asked.arguments)
            return Target(server, types.GetPromptRequest(params=own), {})

        arguments = {"name": asked.name, "arguments": asked.arguments or {}}
        return {"resultType": "complete"} | await self._relay(context, GET, arguments, find)

    async def _relay(
        self, context: Context, tool: str, arguments: Json, find: Callable[[], Awaitable[Target]]
    ) -> Json:
        async def work(line: Line) -> Json:
            exchange = Exchange(self.guard, sender, tool, arguments)
            try:
                if self.guard.core.enforced and tool not in self.guard.core.config.tools:
                    await exchange.authorize({})  # the same denial, whether or not it exists
                return await exchange.run(await find(), line)
            except TurnsealError as error:
                return _refusal(context, error, exchange)

        try:
            sender = self._sender(context)
            return await self._questions.serve(context, (sender.key, tool, arguments), work)
        except TurnsealError as error:
            return _refusal(context, error, Exchange(self.guard, self._local, tool, arguments))

    def _sender(self, context: Context) -> Sender:
        sender: Sender = context.request.scope[SENDER] if context.request else self._local
        label = ((context.params or {}).get("_meta") or {}).get(f"{META}conversation")
        return Sender(sender.caller, label) if label and not sender.label else sender

    def _input_schema(self, name: str) -> Json | None:
        return next((entry.shown.get("inputSchema") for entry in self._catalog.offers(name)), None)

    def _remember(self, context: Context) -> None:
        """Older clients can't subscribe. Each that holds a list is told once that it is stale."""
        id = context.request.headers.get("mcp-session-id") if context.request else None
        self._sessions[id] = context.session
        if len(self._sessions) > _SESSIONS:
            del self._sessions[next(iter(self._sessions))]

    async def _announce(self) -> None:
        self.server.instructions = self._catalog.instructions()
        await self._bus.publish(ToolsListChanged())
        sessions, self._sessions = self._sessions.values(), {}
        sends = (asyncio.wait_for(session.send_tool_list_changed(), 1) for session in sessions)
        await asyncio.gather(*sends, return_exceptions=True)


def _refusal(context: Context, error: TurnsealError, exchange: Exchange) -> Json:
    """For a tool this is a result, so that the model reads it. Other methods have only errors."""
    text, status = exchange.refusal(error)
    if context.method != "tools/call":
        code = types.INVALID_PARAMS if error.status < 500 else types.INTERNAL_ERROR
        raise MCPError(code, text, status)
    return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": status}


def _uncached(result: Json) -> Json:
    """A copy in the client's cache would be read again without the gate."""
    return result if result.get("resultType") == "input_required" else result | _UNCACHED


def _for_older_client(tool: Json) -> Json:
    """Before 2026-07-28, structured content could only be an object."""
    if tool.get("outputSchema", {}).get("type", "") == "object":
        return tool
    return {key: value for key, value in tool.items() if key != "outputSchema"}
