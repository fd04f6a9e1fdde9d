"""A real server process, models that take their time, and a way to wait for what follows."""

import asyncio
import contextlib
import json
import os
import threading
import time

from starlette.responses import JSONResponse, StreamingResponse

from tests.chat import assistant
from tests.servers import chunk, command, free_port


@contextlib.contextmanager
def started(folder, upstream, server, *words, **config):
    file, port = folder / "turnseal.yml", free_port()
    file.write_text(json.dumps({"detectors": False, "server": server} | config))
    words = ["serve", "--config", str(file), "--upstream", upstream.url, *words]
    with command(words, port, os.environ | {"TURNSEAL_API_KEY": "test-key"}) as process:
        process.url, process.address = f"http://127.0.0.1:{port}", ("127.0.0.1", port)
        yield process


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class Paused:
    """Sends `first`, and the rest only on `go`. It counts the requests that are still there."""

    def __init__(self, first=None, rest=None):
        self._first = first or chunk({"content": "Once upon"})
        self._rest = rest or chunk({"content": " a time."}, "stop")
        self.go, self.open = threading.Event(), 0

    async def __call__(self, request):
        if (await request.json()).get("stream"):
            return StreamingResponse(self._stream(request), media_type="text/event-stream")
        await self._wait(request)
        return JSONResponse({"choices": [{"message": assistant("Once upon a time.")}]})

    async def _stream(self, request):
        yield self._first
        await self._wait(request)
        yield self._rest

    async def _wait(self, request):
        self.open += 1
        try:
            while not self.go.is_set() and not await request.is_disconnected():
                await asyncio.sleep(0.01)
        finally:
            self.open -= 1


class Endless:
    def __init__(self, piece, pause=0, **headers):
        self._piece, self._pause, self._headers = piece, pause, headers
        self.ended = False

    async def __call__(self, _):
        return StreamingResponse(self._stream(), headers=self._headers)

    async def _stream(self):
        try:
            while True:
                yield self._piece
                await asyncio.sleep(self._pause)
        finally:
            self.ended = True
