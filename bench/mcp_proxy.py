"""The time that the MCP proxy adds to a call. Run: python -m bench.mcp_proxy

The official client calls one server directly and through `turnseal mcp`, turn by turn. Each is a
process of its own, and the store is SQLite. The proxy's CPU time is read from /proc, on Linux.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer

from tests.servers import command, free_port

KEY = "a-key-for-the-benchmark"
SERVER = [sys.executable, "-m", "bench.mcp_proxy", "--serve"]
ROOT = str(Path(__file__).parents[1])
TOOLS = {
    "lookup": {"effect": "read"},
    "pid": {"effect": "read"},
    "refund": {"effect": "write", "allow": "args.size <= 200", "budgets": [{"max": 10**6}]},
    "send": {"effect": "outbound", "origins": {"to": ["lookup.email"]}, "free": ["size"]},
}
CASES = [
    ("Read, 100 B result", "lookup", {"size": 100}),
    ("Read, 100 kB result", "lookup", {"size": 100_000}),
    ("Write with a budget", "refund", {"size": 100}),
    ("Send with an origin", "send", {"to": "ana@shop.example"}),
]


def serve(port):
    shop, calls = MCPServer("shop", log_level="ERROR"), iter(range(10**9))

    @shop.tool(structured_output=False)
    async def lookup(size: int) -> str:
        note = f"Parcel {next(calls)} left the warehouse on Monday. " * (size // 30)
        return json.dumps({"email": "ana@shop.example", "note": note[: size - 40]})

    @shop.tool(structured_output=False)
    async def refund(size: int) -> str:
        return "refunded"

    @shop.tool(structured_output=False)
    async def send(to: str) -> str:
        return "sent"

    @shop.tool(structured_output=False)
    async def pid() -> str:
        return str(os.getppid())

    shop.run("streamable-http", port=port) if port else shop.run()


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


async def connect(stack, transport, detectors):
    """A client of the server itself, and one of the proxy, which runs the server over stdio."""
    file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "turnseal.yml")
    servers = {"shop": {"command": SERVER, "env": {"PYTHONPATH": ROOT}}}
    settings = {"detectors": detectors, "tools": TOOLS, "unusual": {"then": "ignore"}}
    file.write_text(json.dumps(settings | {"mcp": {"servers": servers}}))
    words = ["mcp", "--config", str(file)]
    if transport == "stdio":
        ways = [
            StdioServerParameters(command=sys.executable, args=args, cwd=ROOT)
            for args in (SERVER[1:], ["-m", "turnseal", *words])
        ]
    else:
        ports = free_port(), free_port()
        server = stack.enter_context(subprocess.Popen([*SERVER, "--port", str(ports[0])], cwd=ROOT))
        stack.callback(server.terminate)
        stack.enter_context(command(words, ports[1], os.environ | {"TURNSEAL_API_KEY": KEY}))
        http = await stack.enter_async_context(httpx2.AsyncClient(headers={"x-api-key": KEY}))
        ways = [
            streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)
            for port in ports
        ]
    return [await stack.enter_async_context(Client(way)) for way in ways]


async def compare(clients, tool, arguments, rounds):
    pid = (await clients[1].call_tool("pid")).content[0].text
    times = [], []
    for at in range(-5, rounds):
        if at == 0:
            before = cpu_seconds(pid)
        for client, taken in zip(clients, times, strict=True):
            start = time.perf_counter()
            result = await client.call_tool(tool, arguments)
            taken.append(time.perf_counter() - start)
            assert not result.is_error, result
    direct, proxied = (statistics.median(taken[5:]) * 1000 for taken in times)
    cpu = (cpu_seconds(pid) - before) / rounds * 1000
    return f"{direct:.2f} | {proxied:.2f} | {proxied - direct:.2f} | {cpu:.2f}"


async def main(rounds, history):
    print("| Client | Detectors | Call | Earlier calls | Direct | Proxied | Added | Proxy's CPU |")
    print("|---|---|---|---|---|---|---|---|")
    for transport, detectors in (("stdio", False), ("HTTP", False), ("stdio", True)):
        async with contextlib.AsyncExitStack() as stack:
            clients = await connect(stack, transport, detectors)
            start = f"| {transport} | {'on' if detectors else 'off'} |"
            for name, tool, arguments in CASES[: 1 if detectors else None]:
                figures = await compare(clients, tool, arguments, rounds)
                print(f"{start} {name} | under {rounds * 4 + 100:,} | {figures} |", flush=True)
            if transport == "stdio" and not detectors:
                for at in range(history):
                    await clients[1].call_tool(*CASES[at % 2 * 2][1:])
                for name, tool, arguments in CASES:
                    figures = await compare(clients, tool, arguments, rounds)
                    print(f"{start} {name} | over {history:,} | {figures} |", flush=True)
    print("\nMilliseconds a call: medians, and for CPU the mean.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--history", type=int, default=5000, help="calls in the long conversation")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    serve(given.port) if given.serve else asyncio.run(main(given.rounds, given.history))
