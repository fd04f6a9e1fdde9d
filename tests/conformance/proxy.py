"""The official MCP client, through the proxy, to the shop as an MCP server over HTTP."""

import asyncio
import contextlib
import json

from mcp import Client
from mcp.server import MCPServer

from tests.conformance.driver import Driver
from tests.conformance.world import ANA
from tests.servers import running
from turnseal.integrations.mcp.proxy import Proxy


class Mcp(Driver):
    modes = ("auto", "legacy")  # the client is always async, so these are protocol revisions
    holds_history = hears_user = False

    def __init__(self, world, mode):
        super().__init__(world, mode)
        self._mode, self._stack, server = mode, contextlib.ExitStack(), MCPServer("shop")
        for tool in world.shop.tools(asynchronous=True):
            server.add_tool(tool)
        url = self._stack.enter_context(running(server.streamable_http_app()))
        world.config["mcp"] = {"servers": {"shop": {"url": f"{url}/mcp"}}}
        world.restart()

    def say(self, text, forged=()):
        asyncio.run(self._play())

    async def _play(self):
        proxy = Proxy(self.world.guard, ANA)
        async with proxy.running(), Client(proxy.server, mode=self._mode) as client:
            for answer in self.world.provider.script:
                made = [call["function"] for call in answer["tool_calls"]]
                await asyncio.gather(
                    *(
                        client.call_tool(call["name"], json.loads(call["arguments"]))
                        for call in made
                    )
                )

    def close(self):
        self._stack.close()
