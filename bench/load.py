"""The gateway under load, in front of a local mock model. Linux only: it reads /proc.

python bench/load.py streams     # 1,000 at once
python bench/load.py gaps        # between tokens, while other work goes on
python bench/load.py overload    # how soon a request is refused, and an operator answered
python bench/load.py memory [--turns 1000000] [--detectors]
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from gateway import KEY, cpu_seconds, started, text

POLICY = {"tools": {"refund": {"effect": "write", "allow": "args.amount <= 200"}}}
numbers = itertools.count()


def mock(port):
    """A request says how many tokens it wants, how far apart, and whether a tool is called."""

    def event(delta, finish=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return f"data: {json.dumps({'id': 'c', 'choices': choices})}\n\n".encode()

    async def chat(request):
        data = await request.read()
        body = json.loads(data) if len(data) < 2**16 else {}  # or the mock would stall the streams
        if not body.get("stream"):
            message = {"role": "assistant", "content": f"{text()} {next(numbers)}"}
            if body.get("call"):
                function = {"name": "refund", "arguments": '{"amount": 5}'}
                message["tool_calls"] = [{"id": "call_1", "function": function}]
            return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for _ in range(body.get("tokens", 1)):
                await response.write(event({"content": f"{text(2)} "}))
                await asyncio.sleep(body.get("pause", 0))
            await response.write(event({}, "stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", chat)
    options = {"print": None, "backlog": 4096, "shutdown_timeout": 1, "access_log": None}
    web.run_app(app, host="127.0.0.1", port=port, loop=uvloop.new_event_loop(), **options)


class Server:
    def __init__(self, session, port, pid, folder):
        self.session, self.pid, self.folder = session, pid, Path(folder)
        self.url = f"http://127.0.0.1:{port}"

    def post(self, said=None, **options):
        """A user and a text that were never seen before."""
        number = next(numbers)
        messages = [{"role": "user", "content": said or f"{text()} Order {number}."}]
        body = {"model": "m", "user": f"user{number}", "messages": messages} | options
        return self.session.post(f"{self.url}/v1/chat/completions", json=body)

    async def turn(self, said=None, **options):
        start = time.perf_counter()
        async with self.post(said, **options) as response:
            await response.read()
        return response.status, time.perf_counter() - start

    async def stream(self, tokens, pause, times):
        """Note when each token came, and say whether the reply ended as it should."""
        async with self.post(stream=True, tokens=tokens, pause=pause) as response:
            line = b""
            async for chunk in response.content.iter_any():
                times.append(time.perf_counter())
                line = line[-20:] + chunk
        return line.endswith(b"[DONE]\n\n")

    def megabytes(self, field="VmRSS"):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def operator_key(self):
        words = ["credentials", "add", "olga", "--operator", "admin"]
        command = [sys.executable, "-m", "turnseal", *words]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()


@contextlib.asynccontextmanager
async def serving(upstream, **config):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "turnseal.yml").write_text(json.dumps(POLICY | config))
        words = [sys.executable, "-m", "turnseal", "serve", "--upstream", upstream]
        with started(words, folder) as (port, pid, _):
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers={"Authorization": f"Bearer {KEY}"},
                timeout=aiohttp.ClientTimeout(),
            ) as session:
                yield Server(session, port, pid, folder)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def spread(seconds):
    """The median, the 99th percentile and the worst, in milliseconds."""
    ordered = sorted(seconds)
    at = (len(ordered) // 2, len(ordered) * 99 // 100, -1)
    return " / ".join(f"{ordered[i] * 1000:,.0f}" for i in at) if ordered else "none"


def gaps_in(series, after=0.0):
    return [b - a for times in series for a, b in itertools.pairwise(times[:-1]) if b > after]


async def streams(upstream, count=1000):
    row("Detectors", "Open at once", "Whole", "Gaps, for 500 ms", "CPU", "Peak memory")
    for detectors in (False, True):
        async with serving(upstream, detectors=detectors) as server:
            series, cpu = [[] for _ in range(count)], cpu_seconds(server.pid)
            whole = await asyncio.gather(*(server.stream(60, 0.5, times) for times in series))
            last_start = max(times[0] for times in series)
            row(
                detectors,
                sum(times[-1] > last_start for times in series),
                sum(whole),
                spread(gaps_in(series)),
                f"{cpu_seconds(server.pid) - cpu:.1f} s",
                f"{server.megabytes('VmHWM'):.0f} MB",
            )


async def _nothing(_):
    await asyncio.sleep(4)


async def _short_turns(server):
    await _callers(16, 1500, lambda _: server.turn())


async def _large_texts(server):
    await asyncio.gather(*(server.turn(text(50_000)) for _ in range(4)))


async def _many_values(server):
    await asyncio.gather(*(server.turn(metadata=[[n] for n in range(499_000)]) for _ in range(2)))


async def _locked_store(server):
    other = sqlite3.connect(server.folder / "turnseal.db", isolation_level=None)
    with contextlib.closing(other):
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(3, other.rollback)
        assert (await server.turn())[0] == 200


async def _quarantine(server):
    headers = {"Authorization": f"Bearer {server.operator_key()}"}

    async def operate(action, **body):
        url = f"{server.url}/api/operator/{action}"
        async with server.session.post(url, json=body, headers=headers) as response:
            assert response.ok, await response.text()

    notes = "".join(f"user{n % 100},{text(3)} {n}\n" for n in range(10_000))
    how = {"format": "csv", "mapping": {"user": "u", "text": "t"}, "tenant": "default"}
    await operate("import", name="old.csv", content=f"u,t\n{notes}", **how)
    print(time.perf_counter())
    running = asyncio.create_task(operate("quarantine", source="old.csv", tenant="default"))
    while not running.done():
        await server.turn()
    await running


WORK = {
    "Nothing": _nothing,
    "Short turns from 16 callers": _short_turns,
    "Four texts of 50,000 words": _large_texts,
    "Two bodies of a million values": _many_values,
    "Another process locks the store for 3 s": _locked_store,
    "A quarantine of 10,000 records": _quarantine,
}


async def gaps(upstream):
    """50 streams, with a token every 50 ms. The work is sent by a process of its own."""
    row("Detectors", "Meanwhile", "Gaps, for 50 ms", "The work took")
    for detectors in (False, True):
        async with serving(upstream, detectors=detectors) as server:
            series = [[] for _ in range(50)]
            running = [asyncio.create_task(server.stream(10**6, 0.05, t)) for t in series]
            for name in WORK:
                await asyncio.sleep(1)
                words = [name, server.url.rpartition(":")[2], server.folder]
                worker = await asyncio.create_subprocess_exec(
                    sys.executable, __file__, "work", *words, stdout=subprocess.PIPE
                )
                start = float((await worker.communicate())[0].split()[-1])
                assert worker.returncode == 0
                took = time.perf_counter() - start
                row(detectors, name, spread(gaps_in(series, start)), f"{took:.1f} s")
            for task in running:
                assert task.cancel(), "a stream ended early"
            await asyncio.wait(running)


async def work(name, port, folder):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as session:
        print(time.perf_counter())
        await WORK[name](Server(session, port, None, folder))


async def overload(upstream, seconds=30, rate=300):
    """Long messages for the detectors, arriving several times faster than they can be read."""
    async with serving(upstream) as server:
        operator = {"Authorization": f"Bearer {server.operator_key()}"}

        async def operate():
            start, url = time.perf_counter(), f"{server.url}/api/operator/controls"
            async with server.session.get(url, headers=operator) as response:
                return f"Operator, {response.status}", time.perf_counter() - start

        sent, start = [], time.perf_counter()
        for number in range(seconds * rate):
            await asyncio.sleep(start + number / rate - time.perf_counter())
            job = server.turn(text(250)) if number % 100 else operate()
            sent.append(asyncio.create_task(job))
        answers = await asyncio.gather(*sent)
        row("Answer", "Count", "Milliseconds")
        for status, count in Counter(status for status, _ in answers).items():
            row(status, count, spread(took for s, took in answers if s == status))
        row("Afterwards", (await server.turn())[0], f"peak {server.megabytes('VmHWM'):.0f} MB")


async def memory(upstream, turns, detectors):
    """A fifth of the turns are streamed, and a tenth call a tool."""
    async with serving(upstream, detectors=detectors) as server:

        async def turn(number):
            status, _ = await server.turn(stream=number % 5 == 0, call=number % 10 == 1)
            assert status == 200, status

        row("Turns", "Resident", "CPU for each", "Store")
        for part in range(1, 21):
            cpu = cpu_seconds(server.pid)
            await _callers(16, turns // 20, turn)
            row(
                f"{turns // 20 * part:,}",
                f"{server.megabytes():.1f} MB",
                f"{(cpu_seconds(server.pid) - cpu) * 20_000 / turns:.2f} ms",
                f"{(server.folder / 'turnseal.db').stat().st_size / 2**20:,.0f} MB",
            )


async def _callers(count, turns, turn):
    pending = iter(range(turns))

    async def caller():
        for number in pending:
            await turn(number)

    await asyncio.gather(*(caller() for _ in range(count)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["streams", "gaps", "overload", "memory", "mock", "work"])
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--turns", type=int, default=1_000_000)
    parser.add_argument("--detectors", action="store_true")
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    if args.what == "mock":
        return mock(args.port)
    if args.what == "work":
        return uvloop.run(work(*args.words))
    with started([sys.executable, str(Path(__file__).absolute()), "mock"], ".") as (port, _, _):
        measure = {"streams": streams, "gaps": gaps, "overload": overload, "memory": memory}
        options = (args.turns, args.detectors) if args.what == "memory" else ()
        uvloop.run(measure[args.what](f"http://127.0.0.1:{port}/v1", *options))


if __name__ == "__main__":
    main()
