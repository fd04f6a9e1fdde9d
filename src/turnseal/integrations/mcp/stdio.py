"""Serve one client, on standard input and output."""

from mcp.server.stdio import stdio_server

from turnseal.integrations.mcp.proxy import Proxy


async def serve(proxy: Proxy) -> None:
    async with proxy.running(), stdio_server() as (read, write):
        await proxy.server.run(read, write, proxy.server.create_initialization_options())
