"""Real HTTP servers on loopback, and a provider whose answers a test scripts."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import threading
import time

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route


class _Server(uvicorn.Server):
    async def main_loop(self):
        while not self.should_exit:  # uvicorn's own loop would add 0.1 s to every test
            await asyncio.sleep(0.005)


@contextlib.contextmanager
def running(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.002)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def providing(provider):
    with running(provider.app) as url:
        provider.url = f"{url}/v1"
        yield provider


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    body = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return f"data: {json.dumps(body | {'choices': [choice]})}\n\n"


class Provider:
    """Answers with the next item of `script`: a message, or an async function of the request."""

    def __init__(self):
        self.app = Starlette(
            routes=[
                Route("/v1/chat/completions", self._chat, methods=["POST"]),
                Route("/v1/{rest:path}", self._other, methods=["GET", "POST"]),
            ]
        )
        self.reset()

    def reset(self):
        self.script, self.requests, self.headers = [], [], []

    @property
    def prompt(self):
        return self.requests[-1]["messages"]

    async def _other(self, request):
        self.headers.append(request.headers)
        if request.path_params["rest"] == "embeddings":
            return JSONResponse({"data": [{"index": 0, "embedding": [0.5, 0.25]}], "model": "e"})
        return JSONResponse({"object": "list", "data": [{"id": "m", "object": "model"}]})

    async def _chat(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        default = {"role": "assistant", "content": f"This is answer {len(self.requests)}."}
        answer = self.script.pop(0) if self.script else default
        if callable(answer):
            return await answer(request)
        finish = "tool_calls" if answer.get("tool_calls") else "stop"
        if body.get("stream"):
            return StreamingResponse(_stream(answer, finish), media_type="text/event-stream")
        choice = {"index": 0, "message": answer, "finish_reason": finish}
        return JSONResponse({"id": "c1", "object": "chat.completion", "choices": [choice]})


async def _stream(answer, finish):
    yield chunk({"role": "assistant", "content": ""})
    text = answer.get("content") or ""
    for start in range(0, len(text), 5):
        yield chunk({"content": text[start : start + 5]})
    for index, call in enumerate(answer.get("tool_calls", ())):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield chunk({"tool_calls": [call | {"index": index, "function": {"name": name}}]})
        for piece in (arguments[:7], arguments[7:]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, finish)
    yield 'data: {"id": "c1", "choices": [], "usage": {"total_tokens": 7}}\n\n'
    yield "data: [DONE]\n\n"


@contextlib.contextmanager
def command(words, port, env=None):
    """Run `turnseal serve` as its users do, and give the process once it is ready."""
    process = subprocess.Popen(
        [sys.executable, "-m", "turnseal", *words, "--port", str(port)],
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        deadline = time.monotonic() + 90
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.HTTPError):
                httpx.get(f"http://127.0.0.1:{port}/readyz").raise_for_status()
                break
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.wait(30)
        process.stdout.close()
