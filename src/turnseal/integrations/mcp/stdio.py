"""Serve one client, on standard input and output."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from typing import Any

from mcp.server.stdio import stdio_server

from turnseal import limits
from turnseal.errors import TooLarge
from turnseal.integrations.mcp.proxy import Proxy


class _Pipes:
    """What the SDK needs of two files. Its own take three hops between threads for each call,
    and can't be interrupted while they wait for a line."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls) -> "_Pipes":
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limits.BODY_BYTES)
        source, sink = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
        os.dup2(2, 1)  # a stray print, as from a source of facts, must not reach the client
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
        flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        transport, _ = await loop.connect_write_pipe(lambda: flow, sink)
        return cls(reader, asyncio.StreamWriter(transport, flow, None, loop))

    async def __aiter__(self) -> AsyncIterator[str]:
        try:
            async for line in self._reader:
                yield line.decode(errors="replace")
        except ValueError:
            raise TooLarge(f"A message is larger than {limits.BODY_BYTES:,} bytes.") from None

    async def write(self, text: str) -> None:
        if not self._writer.is_closing():
            self._writer.write(text.encode())

    async def flush(self) -> None:
        try:
            await self._writer.drain()
        except ConnectionError:  # the client has gone, so its input ends too
            self._writer.close()


async def serve(proxy: Proxy) -> None:
    pipes: Any = await _Pipes.open() if _is_pipe(0) and _is_pipe(1) else None
    async with proxy.running():
        try:
            async with stdio_server(pipes, pipes) as (read, write):
                await proxy.server.run(read, write, proxy.server.create_initialization_options())
        except* TooLarge as group:
            raise group.exceptions[0] from None


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return os.name == "posix" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
