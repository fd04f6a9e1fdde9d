"""The gateway beside LiteLLM's proxy and a bare pass-through, to one local mock model.

    python bench/gateway.py --litellm PATH/TO/bin/litellm
    python bench/gateway.py --protocols

One worker each, 16 callers, and text that is never repeated. With LiteLLM, it exits with 1 if a
target is missed. Linux only: it reads /proc.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import aiohttp
import uvicorn
import uvloop
from aiohttp import web
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

CALLERS, KEY = 16, "sk-bench-0123456789abcdef0123456789"
BARE, LITELLM = "Bare pass-through", "LiteLLM"
CONTROLS, DETECTORS = "Turnseal, controls only", "Turnseal, detectors on"
TEXT = (
    "the my a our parcel order kettle receipt lamp size colour arrived ships returns today monday "
    "when will can you please check for with and blue small new second address store thanks"
)
WORDS = TEXT.split()  # each is one token
OFFLINE = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS"]
rng = random.Random(os.getpid())


def text(tokens=16):
    return " ".join(rng.choices(WORDS, k=tokens - 1)) + "?"


def mock(port):
    async def chat(request):
        body = await request.json()
        base = {"id": "c", "created": 1, "model": "m"}
        message = {"role": "assistant", "content": text()}
        if not body.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            usage = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}
            return web.json_response(base | {"choices": choices, "usage": usage})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for delta, finish in ((message, None), ({}, "stop")):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            await response.write(f"data: {json.dumps(base | {'choices': choices})}\n\n".encode())
            await asyncio.sleep(0.005)
        await response.write(b"data: [DONE]\n\n")
        return response

    async def messages(request):
        await request.read()
        message = {"id": "m", "type": "message", "role": "assistant", "stop_reason": "end_turn"}
        usage = {"input_tokens": 9, "output_tokens": 9}
        content = [{"type": "text", "text": text()}]
        return web.json_response(message | {"content": content, "usage": usage})

    async def responses(request):
        await request.read()
        item = {"id": f"msg_{rng.getrandbits(96):x}", "type": "message", "role": "assistant"}
        content = [{"type": "output_text", "text": text(), "annotations": []}]
        output = [item | {"status": "completed", "content": content}]
        usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
        response = {"id": "r", "object": "response", "status": "completed"}
        return web.json_response(response | {"output": output, "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/messages", messages)
    app.router.add_post("/v1/responses", responses)
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, host="127.0.0.1", port=port, print=None, loop=uvloop.new_event_loop())


def bare(port, upstream):
    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with aiohttp.ClientSession() as session:
            yield {"session": session}

    async def chat(request):
        url, body = f"{upstream}/chat/completions", await request.body()
        response = await request.state.session.post(url, data=body)
        return StreamingResponse(response.content.iter_any(), media_type=response.content_type)

    routes = [Route("/v1/chat/completions", chat, methods=["POST"])]
    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), port=port, log_level="error")


def cpu_seconds(pid):
    clock = (~pid << 3) | 2  # what clock_getcpuclockid gives
    return time.clock_gettime(clock)


class Load(NamedTuple):
    rate: float  # requests a second
    cpu: float  # the server's milliseconds for each

    def __str__(self):
        return f"{self.rate:,.0f} ({self.cpu:.2f} ms)"


class Figures(NamedTuple):
    short: Load
    long: Load
    wordy: Load
    token: float  # milliseconds to the first
    megabytes: float
    ready: float = 0  # seconds


class Target:
    def __init__(self, session, port, pid):
        self.session, self.pid = session, pid
        self.url = f"http://127.0.0.1:{port}/v1/chat/completions"

    def post(self, messages, user, **options):
        body = {"model": "m", "messages": messages, "user": user} | options
        return self.session.post(self.url, json=body)

    async def turn(self, messages, user, tokens=16):
        messages.append({"role": "user", "content": text(tokens)})
        async with self.post(messages, user) as response:
            choice = (await response.json())["choices"][0]
        messages.append({"role": "assistant", "content": choice["message"]["content"]})
        return choice["finish_reason"] == "stop"

    async def load(self, histories, turns, tokens=16):
        pending, answered = iter(enumerate(histories)), []

        async def caller():
            for number, messages in pending:
                for _ in range(turns):
                    answered.append(await self.turn(messages, f"user{number % 64}", tokens))

        start, cpu = time.perf_counter(), self.cpu()
        await asyncio.gather(*(caller() for _ in range(CALLERS)))
        seconds, count = time.perf_counter() - start, len(answered)
        assert sum(answered) > 0.98 * count, "turns that skip the model would flatter the figure"
        return Load(count / seconds, (self.cpu() - cpu) * 1000 / count)

    async def first_token(self):
        times = []
        for _ in range(200):
            start, messages = time.perf_counter(), [{"role": "user", "content": text()}]
            async with self.post(messages, "streamer", stream=True) as response:
                while b"?" not in (line := await response.content.readline()):
                    assert line, "the stream ended with no text"
                times.append(time.perf_counter() - start)
                await response.read()
        return statistics.median(times) * 1000

    def cpu(self):
        return cpu_seconds(self.pid)

    def megabytes(self):
        """The most that has been resident."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def fresh(count):
    return [[{"role": "system", "content": "You are a shop's assistant."}] for _ in range(count)]


async def measure(port, pid, size):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as session:
        target, long = Target(session, port, pid), fresh(max(CALLERS, size // 40))
        await target.load(long, 40)  # also the warm-up
        return Figures(
            await target.load(fresh(size), 1),
            await target.load(long, 20),  # from 82 messages to 120
            await target.load(fresh(size // 4), 1, tokens=256),
            await target.first_token(),
            target.megabytes(),
        )


# Each protocol's path, its field for the history, and what a client keeps of a response.
PROTOCOLS = {
    "Chat Completions": ("chat/completions", "messages", lambda r: [r["choices"][0]["message"]]),
    "Anthropic Messages": (
        "messages",
        "messages",
        lambda r: [{"role": "assistant", "content": r["content"]}],
    ),
    "Responses": ("responses", "input", lambda r: r["output"]),
}


async def one_turn(session, ports, pid, protocol, history):
    """The milliseconds that the gateway adds to a direct request, and its CPU milliseconds."""
    (path, field, kept), times = PROTOCOLS[protocol], []
    history.append({"role": "user", "content": text()})
    data, cpu = json.dumps({"model": "m", field: history}), cpu_seconds(pid)
    for port in ports:
        start = time.perf_counter()
        async with session.post(f"http://127.0.0.1:{port}/v1/{path}", data=data) as response:
            content = await response.read()
        times.append(time.perf_counter() - start)
        assert response.status == 200, content
    history += kept(json.loads(content))
    return (times[1] - times[0]) * 1000, (cpu_seconds(pid) - cpu) * 1000


async def by_protocol(ports, pid, rounds=20):
    """One caller, taking the protocols in turn, so that noise falls on all alike."""
    found = {(name, size): [] for name in PROTOCOLS for size in ("small", "large")}
    headers = {"Authorization": f"Bearer {KEY}", "X-Turnseal-User": "ana"}
    async with aiohttp.ClientSession(headers=headers) as session:
        for _ in range(rounds):
            histories = {name: [] for name in PROTOCOLS}
            for turn in range(60):
                for name in rng.sample(list(PROTOCOLS), len(PROTOCOLS)):
                    large = await one_turn(session, ports, pid, name, histories[name])
                    if turn >= 40:  # from 81 messages to 119
                        found[name, "large"].append(large)
                        found[name, "small"].append(await one_turn(session, ports, pid, name, []))
    return {key: [*map(statistics.median, zip(*v, strict=True))] for key, v in found.items()}


def compare_protocols(folder):
    me = [sys.executable, str(Path(__file__).absolute())]
    print("| Detectors | Protocol | 1 message: added | CPU | 100 messages: added | CPU |")
    print("|---|---|---|---|---|---|")
    with started([*me, "--role", "mock"], folder) as (direct, _, _):
        serve = [sys.executable, "-m", "turnseal", "serve"]
        serve += ["--upstream", f"http://127.0.0.1:{direct}/v1"]
        for detectors, rounds in (("off", 20), ("on", 6)):
            Path(folder, "turnseal.yml").write_text(f"detectors: {detectors}")
            with started(serve, folder) as (port, pid, _):
                found = uvloop.run(by_protocol((direct, port), pid, rounds))
            for name in PROTOCOLS:
                cells = [
                    f"{ms:.2f} ms ({ms / base - 1:+.0%})"
                    for size in ("small", "large")
                    for ms, base in zip(
                        found[name, size], found["Chat Completions", size], strict=True
                    )
                ]
                print(f"| {detectors} | {name} | {' | '.join(cells)} |", flush=True)


def is_ready(port):
    """A server with no /readyz is ready once it says so with a 404."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status < 500
        except OSError:
            return False


@contextlib.contextmanager
def started(words, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in [*OFFLINE, "POLICY_TEMPLATES"]}
    env |= {"LITELLM_TELEMETRY_DISABLED": "true", "LITELLM_MASTER_KEY": KEY}
    env |= {"TURNSEAL_API_KEY": KEY}
    start, words = time.perf_counter(), [*words, "--port", str(port)]
    with subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                assert process.poll() is None, f"{words} ended before it was ready"
                time.sleep(0.02)
            yield port, process.pid, time.perf_counter() - start
        finally:
            process.terminate()


def compare(litellm, folder):
    me = [sys.executable, str(Path(__file__).absolute())]
    with started([*me, "--role", "mock"], folder) as (port, pid, _):
        upstream = f"http://127.0.0.1:{port}/v1"
        model = {"model": "openai/m", "api_base": upstream, "api_key": "none"}
        models = {"model_list": [{"model_name": "m", "litellm_params": model}]}
        policy = "tools: {refund: {effect: write, allow: args.amount <= 200}}\n"
        Path(folder, "litellm.yml").write_text(json.dumps(models))
        Path(folder, "controls.yml").write_text(policy + "detectors: false")
        Path(folder, "default.yml").write_text(policy)
        serve = [sys.executable, "-m", "turnseal", "serve", "--upstream", upstream, "--config"]
        servers = {
            BARE: ([*me, "--role", "bare", "--upstream", upstream], 6000),
            CONTROLS: ([*serve, "controls.yml"], 6000),
            DETECTORS: ([*serve, "default.yml"], 4000),  # enough to fill every cache
        }
        if litellm:
            servers[LITELLM] = [litellm, "--config", "litellm.yml", "--host", "127.0.0.1"], 1000
        direct, found = uvloop.run(measure(port, pid, 640)).token, {}
        row(
            "", "16 tokens", "100 messages", "256 tokens", "Added to first token", "Memory", "Ready"
        )
        row(*["---"] * 7)
        for name, (words, size) in servers.items():
            with started(words, folder) as (port, pid, ready):
                f = uvloop.run(measure(port, pid, size))
            found[name] = f = f._replace(token=f.token - direct, ready=ready)
            row(name, *f[:3], f"{f.token:.1f} ms", f"{f.megabytes:.0f} MB", f"{ready:.1f} s")
    return found


def judge(found):
    """Print each target's result, and return whether all are met."""
    floor, controls, detectors, peer = (found[n] for n in (BARE, CONTROLS, DETECTORS, LITELLM))
    met = []

    def report(name, target, result, passes, distance):
        met.append(passes)
        row(name, target, result, {True: "met", False: "**missed**", None: ""}[passes], distance)

    print()
    row("Against LiteLLM", "Target", "Result", "", "Against the pass-through")
    row(*["---"] * 5)
    for name, ours, load, least in (
        ("controls only, short conversations", controls, "short", 10),
        ("controls only, 100 messages", controls, "long", 5),
        ("default detectors, 16 tokens", detectors, "short", 2),
        ("default detectors, 256 tokens", detectors, "wordy", None),
    ):
        ratio, share = (getattr(ours, load).rate / getattr(f, load).rate for f in (peer, floor))
        target, passes = (f">= {least}x", ratio >= least) if least else ("none", None)
        report(f"Requests a second, {name}", target, f"{ratio:.1f}x", passes, f"{share:.2f}x")
    ratio, later = controls.token / peer.token, f"{controls.token - floor.token:+.1f} ms"
    report(
        "Added to the first token, controls only", "<= 0.25x", f"{ratio:.2f}x", ratio <= 0.25, later
    )
    for name, field, limit, unit in (
        ("Memory with detectors", "megabytes", 250, "MB"),
        ("Time to ready, with detectors", "ready", 2, "s"),
    ):
        ours, least = getattr(detectors, field), getattr(floor, field)
        report(
            name, f"< {limit} {unit}", f"{ours:.3g} {unit}", ours < limit, f"{ours / least:.1f}x"
        )
    return False not in met


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", help="the litellm command, from its own environment")
    parser.add_argument("--protocols", action="store_true", help="compare the three protocols")
    for hidden in ("--role", "--port", "--upstream"):
        parser.add_argument(hidden, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.role == "mock":
        mock(int(args.port))
    elif args.role == "bare":
        bare(int(args.port), args.upstream)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            if args.protocols:
                compare_protocols(scratch)
            elif LITELLM in (figures := compare(args.litellm, scratch)):
                sys.exit(not judge(figures))
