"""turnseal mcp"""

import importlib.util
import os
import signal
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json
from turnseal.errors import ConfigError, NotFound

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from turnseal.config import Config
    from turnseal.integrations.mcp import Proxy
    from turnseal.integrations.mcp.pins import Change, Definitions, Pins

T = TypeVar("T")


@click.group(invoke_without_command=True)
@options.config
@options.store
@click.option("--port", type=click.IntRange(1, 65535), help="Serve HTTP instead of stdio.")
@click.option("--host", help="With --port. Default: 127.0.0.1.")
@click.option("--user", help="On stdio, the end user.")
@click.option("--tenant", help="On stdio, the user's tenant.")
@click.option("--conversation", help="On stdio, a conversation's id, or a name for one.")
def mcp(
    config: Path | None, store: str | None, port: int | None, host: str | None, **local: Any
) -> None:
    """Guard the MCP servers that the config names."""
    if importlib.util.find_spec("mcp") is None:
        raise ConfigError('The MCP proxy needs its extra: pip install "turnseal[mcp]"')
    if click.get_current_context().invoked_subcommand:
        return
    if any(local.values()) if port else host:
        raise click.UsageError("--host goes with --port. Over HTTP, headers name the user.")
    from turnseal.guard import Guard
    from turnseal.identity import DEFAULT_TENANT, Principal
    from turnseal.integrations.mcp import Proxy, stdio

    settings, folder = _load(config, store)
    user, tenant = local["user"], local["tenant"] or DEFAULT_TENANT
    who = Principal(user or "mcp", tenant, named=user is not None)
    with Guard(settings, api_key=os.environ.get("TURNSEAL_API_KEY")) as guard:
        proxy = Proxy(guard, who, conversation=local["conversation"], folder=folder)
        if settings.mode == "observe":
            click.echo("Observe mode: decisions are recorded, and NOTHING IS STOPPED.", err=True)
        signal.signal(signal.SIGTERM, _wind_down)
        _run(_serve_http(proxy, host or "127.0.0.1", port) if port else stdio.serve(proxy))


@mcp.command()
@options.config
@click.argument("server", nargs=-1)
def tools(config: Path | None, server: Sequence[str]) -> None:
    """Print the servers' tools as JSON, for `turnseal init -`.

    With SERVER, a URL or `-- COMMAND...`, no config is needed.
    """
    from turnseal.config import from_dict
    from turnseal.integrations.mcp.upstream import INSTRUCTIONS

    if server:
        is_url = server[0].startswith(("http://", "https://"))
        given = {"url": server[0]} if is_url else {"command": server}
        settings, folder = from_dict({"mcp": {"servers": {"server": given}}}, "SERVER"), Path()
    else:
        settings, folder = _load(config)
    found = [
        definition | {"name": settings.mcp.servers[name].prefix + own}
        for name, offered in _run(_definitions(settings, folder)).items()
        for own, definition in offered.items()
        if own != INSTRUCTIONS
    ]
    say_json({"tools": found})


@mcp.command()
@options.config
def changes(config: Path | None) -> None:
    """Show the definitions that differ from their pins. Exits 1 if there are any."""
    found = _changes(config)[1]
    for change in found:
        _show(change)
    if found:
        raise SystemExit(1)
    say("Every definition is as it was pinned.")


@mcp.command()
@options.config
@click.argument("names", nargs=-1)
@click.option("--yes", is_flag=True, help="Don't ask.")
def accept(config: Path | None, names: Sequence[str], yes: bool) -> None:
    """Review new and changed definitions, and pin them. A name is SERVER or SERVER/TOOL."""
    pins, found = _changes(config)
    known = [(change, {change.server, f"{change.server}/{change.name}"}) for change in found]
    for name in set(names).difference(*(its for _, its in known)):
        raise NotFound(f"Nothing called {name!r} has changed. A name is SERVER or SERVER/TOOL.")
    for change in (change for change, its in known if not names or its & set(names)):
        _show(change)
        if yes or click.confirm("Accept it?"):
            pins.accept(change)
            say("Accepted.")
    if not found:
        say("Every definition is as it was pinned.")


def http_app(proxy: "Proxy") -> "Starlette":
    """The proxy, with the gateway's own way of admitting callers."""
    from starlette.middleware import Middleware
    from starlette.requests import Request

    from turnseal.identity import Caller
    from turnseal.integrations.mcp import http
    from turnseal.server import telemetry, wire
    from turnseal.server.connection import Door

    async def authenticate(request: Request) -> Caller:
        return await wire.caller(proxy.guard, request, await wire.identify(proxy.guard, request))

    door = Door(proxy.guard.core)
    around = [Middleware(door.admission.middleware), *telemetry.middleware(proxy.guard)]
    return http.create_app(proxy, authenticate, around, {"door": door})


async def _serve_http(proxy: "Proxy", host: str, port: int) -> None:
    import uvicorn

    from turnseal.server.serve import check_address, first_key, listening

    check_address(host, port)
    async with proxy.running():
        if key := first_key(proxy.guard):
            click.echo(f"Application key, shown only this once: {key}")
        click.echo(f"Starting on http://{host}:{port}/mcp")
        # A client's subscription never ends by itself, so shutdown waits only briefly.
        config = listening(http_app(proxy), proxy.guard.core.config.server, host, port, 1, grace=5)
        await uvicorn.Server(config).serve()


def _wind_down(*_: object) -> None:
    """As one Ctrl-C does, so that the servers are stopped too. A second would cut that short."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.raise_signal(signal.SIGINT)


def _run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    from uvicorn.loops.auto import auto_loop_factory

    try:
        with asyncio.Runner(loop_factory=auto_loop_factory(use_subprocess=True)) as runner:
            return runner.run(work)
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _load(file: Path | None, store: str | None = None) -> tuple["Config", Path]:
    context = click.get_current_context()
    file = file or (context.parent.params.get("config") if context.parent else None)
    return options.load(file, store), file.parent if file else Path()


async def _definitions(settings: "Config", folder: Path) -> dict[str, "Definitions"]:
    from turnseal.integrations.mcp import upstream

    servers = upstream.configured(settings.mcp, folder)
    async with upstream.closing(servers):
        return {server.name: await server.definitions() for server in servers}


def _changes(file: Path | None) -> tuple["Pins", list["Change"]]:
    from turnseal.integrations.mcp.pins import Pins

    settings, folder = _load(file)
    pins = Pins(folder / settings.mcp.pins)
    offered = _run(_definitions(settings, folder)).items()
    return pins, [change for server, its in offered for change in pins.changes(server, its)]


def _show(change: "Change") -> None:
    for line in (f"{change.server}/{change.name} {change.kind}:", *change.diff()):
        say(line)


COMMANDS = [mcp]
