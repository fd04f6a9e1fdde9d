"""Slow clients, bad upstreams and shutdown, against `turnseal serve` as its users run it."""

import contextlib
import gzip
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from starlette.responses import Response

from tests import providers
from tests.chat import assistant, user
from tests.server import sdks
from tests.server.faults import Endless, Paused, started, until
from tests.server.test_gateway import ask, connect
from tests.servers import Provider, chunk, providing
from turnseal import limits
from turnseal.server import logs

provider = providers.provider
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nx-api-key: test-key\r\n"
READY = b"GET /readyz HTTP/1.1\r\nhost: x\r\n"


@pytest.fixture(scope="module")
def _impatient(tmp_path_factory):
    """It takes one request at a time, so anything left behind fails the next."""
    settings = {"client_timeout": "1s", "max_requests": 1}
    with (
        providing(Provider()) as upstream,
        started(tmp_path_factory.mktemp("server"), upstream, settings) as server,
    ):
        server.upstream = upstream
        yield server


@pytest.fixture
def server(_impatient):
    yield _impatient
    _impatient.upstream.reset()
    body = {"messages": [user("Hi")]}
    url, headers = f"{_impatient.url}/v1/chat/completions", {"x-api-key": "test-key"}
    until(lambda: httpx.post(url, json=body, headers=headers).is_success)


def everything(connection):
    """Fails by timing out, unless the server closes the connection."""
    received = b""
    with connection, contextlib.suppress(ConnectionError):
        while more := connection.recv(2**20):
            received += more
    return received


def trickled(address, start, piece):
    connection = socket.create_connection(address, 30)
    connection.sendall(start)

    def trickle():
        with contextlib.suppress(OSError):
            while True:
                connection.sendall(piece)
                time.sleep(0.05 if piece else 60)

    threading.Thread(target=trickle, daemon=True).start()
    return everything(connection)


def test_clients_that_never_finish_a_request_are_dropped(server):
    cases = {
        "silence": (b"", b"", b""),
        "headers": (HEAD + b"x: ", b"a", b""),
        "body": (HEAD + b"content-length: 99999\r\n\r\n", b" ", b"HTTP/1.1 408"),
        "refused body": (
            b"POST /v1/messages HTTP/1.1\r\nhost: x\r\ncontent-length: 99999\r\n\r\n",
            b" ",
            b"HTTP/1.1 401",
        ),
        "blank lines": (READY + b"\r\n", b"\r\n", b"HTTP/1.1 200"),
    }
    with ThreadPoolExecutor(len(cases)) as pool:
        answers = pool.map(lambda case: trickled(server.address, *case[:2]), cases.values())
        assert [answer[:12] for answer in answers] == [case[2] for case in cases.values()]


def test_a_slow_but_steady_upload_and_a_slow_model_are_not(server):
    def body():
        yield json.dumps({"messages": [user("Hi")]}).encode()
        for _ in range(15):
            time.sleep(0.1)
            yield b" " * limits.UPLOAD_RATE

    server.upstream.script = [model := Paused()]
    threading.Timer(3, model.go.set).start()
    url, headers = f"{server.url}/v1/chat/completions", {"x-api-key": "test-key"}
    assert httpx.post(url, content=body(), headers=headers, timeout=30).is_success


def test_a_stream_that_is_never_read_is_dropped_with_its_upstream(server):
    server.upstream.script = [model := Endless(chunk({"content": "a", "padding": "a" * 2**16}))]
    body = json.dumps({"messages": [user("Hi")], "stream": True}).encode()
    with socket.create_connection(server.address, 30) as connection:
        connection.sendall(HEAD + b"content-length: %d\r\n\r\n%s" % (len(body), body))
        until(lambda: model.ended)
        assert b"error" not in everything(connection)


def test_a_client_that_gives_up_frees_the_upstream(server):
    server.upstream.script = [model := Paused()]
    with pytest.raises(openai.APITimeoutError):
        ask(connect(server.url, timeout=0.3), [user("Hi")])
    until(lambda: server.upstream.requests and not model.open)


def test_hoarded_connections_make_way_but_busy_ones_stay(server):
    server.upstream.script = [model := Paused()]
    options = {"model": "m", "messages": [user("Hi")], "stream": True}
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(connect(server.url).chat.completions.create(**options))
        hoard = [
            stack.enter_context(socket.create_connection(server.address, 30)) for _ in range(99)
        ]
        assert httpx.get(f"{server.url}/readyz").is_success
        hoard[0].setblocking(False)  # so it was closed already, and not by its timeout
        assert everything(hoard[0]) == b""
        model.go.set()
        assert list(stream)[-1].choices[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("size", "end", "answer"),
    [
        (-99, b"\r\n\r\n", b"ready"),
        (1, b"\r\n\r\n", b"are larger than"),
        (1, b"", b"are larger than"),
    ],
)
def test_the_limit_on_headers(server, size, end, answer):
    head = READY + b"connection: close\r\nx: " + b"a" * (limits.HEADER_BYTES + size) + end
    assert answer in trickled(server.address, head, b"")


def test_the_limit_on_pipelining(server):
    def answers(count):
        requests = (READY + b"\r\n") * count + READY + b"connection: close\r\n\r\n"
        return trickled(server.address, requests, b"").count(b"200 OK")

    assert answers(limits.PIPELINED) == limits.PIPELINED + 1
    assert answers(limits.PIPELINED + 1) == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        (Endless(": ping\n\n", 0.05), "{reply_timeout: 0.3s}", "server.reply_timeout"),
        (Paused(), "{timeout: 0.3s}", "server.timeout"),
        (Endless("data: " + "a" * 2**20), "{}", "is over 33,554,432 bytes"),
        (Endless("not gzip", **{"content-encoding": "gzip"}), "{}", "broke off"),
    ],
    ids=["trickle", "silence", "one endless event", "garbage"],
)
def test_a_bad_upstream_gives_a_clear_error(
    serve, provider, stream, model, settings, cause, caplog
):
    url, provider.script = serve(f"server: {settings}")[0], [model]
    logs._logged.clear()
    with pytest.raises(openai.APIError, match=cause):
        ask(connect(url), [user("Hi")], stream)
    assert cause in caplog.text
    assert ask(connect(url), [user("Hi")], stream).message.content


def test_a_compressed_reply_counts_as_it_unpacks(serve, provider):
    async def bomb(_):
        content = gzip.compress(b" " * 2**20) * 10_000
        return Response(content, headers={"content-encoding": "gzip"})

    provider.script = [bomb]
    with pytest.raises(openai.APIError, match="is over"):
        ask(connect(serve()[0]), [user("Hi")])


def test_an_upstream_that_never_reads_the_request(serve):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        upstream = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        url, _ = serve(f"server: {{upstream: '{upstream}', timeout: 0.3s}}")
        with pytest.raises(openai.APIError, match="was silent"):
            ask(connect(url), [user("Hi")], extra_body={"padding": "a" * 20 * 2**20})


def refuses_connections(server):
    try:
        socket.create_connection(server.address).close()
    except ConnectionError:
        return True


def test_workers_do_not_outlive_a_killed_parent(tmp_path, provider):
    with started(tmp_path, provider, {}, "--workers", "2") as server:
        assert not refuses_connections(server)
        server.kill()
        until(lambda: refuses_connections(server))


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_lets_open_streams_finish_and_takes_no_more(tmp_path, provider, serve, workers):
    provider.script = [model := Paused()]
    with started(tmp_path, provider, {}, "--workers", workers) as server:
        options = {"model": "m", "messages": [user("Hi")], "stream": True}
        stream = connect(server.url).chat.completions.create(**options)
        server.terminate()
        until(lambda: refuses_connections(server))
        model.go.set()
        text = "".join(event.choices[0].delta.content or "" for event in stream)
        server.wait(60)
    assert text == "Once upon a time."
    assert ask(connect(serve()[0]), [user("Hi"), assistant(text), user("More")]).message.content


@pytest.mark.parametrize("workers", ["1", "2"])
def test_at_the_deadline_streams_end_in_an_error_and_are_recorded(
    tmp_path, provider, serve, workers
):
    with started(tmp_path, provider, {"drain": "0.3s"}, "--workers", workers) as server:
        clients, streams = [sdks.Anthropic(server.url), sdks.Responses(server.url)], []
        for client in clients:
            events = client.upstream_events(assistant("Once upon a time."))
            first = next(
                at
                for at, event in enumerate(events)
                if "text_delta" in event or "text.delta" in event
            )
            provider.script = [Paused("".join(events[: first + 1]))]
            streams.append(iter(client.events([user(client.path)])))
            assert next(filter(None, map(client.delta, streams[-1]))) == "Once "
        provider.script = [model := Paused()]
        with ThreadPoolExecutor(1) as pool:
            plain = pool.submit(ask, connect(server.url), [user("Hi")])
            until(lambda: model.open)
            server.terminate()
        assert (plain.exception().status_code, plain.exception().code) == (503, "shutting_down")
        for stream in streams:
            with pytest.raises((openai.APIError, anthropic.APIError), match="shutting down"):
                list(stream)
        server.wait(60)
    url, _ = serve()
    for client in (sdks.Anthropic(url), sdks.Responses(url)):
        assert client.ask([user(client.path), assistant("Once "), user("Go on")]).text


@pytest.mark.parametrize(("proxies", "second"), [([], 429), (["127.0.0.0/8"], 401)])
def test_only_trusted_proxies_can_name_the_client(tmp_path, provider, proxies, second):
    rate = {"enabled": True, "limit": "1 per 999 days"}
    with started(tmp_path, provider, {"trusted_proxies": proxies}, rate_limit=rate) as server:
        statuses = [
            httpx.post(f"{server.url}/scan/prompt", headers={"X-Forwarded-For": client}).status_code
            for client in ("192.0.2.1", "192.0.2.2")
        ]
    assert statuses == [401, second]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
def test_the_open_file_limit_is_raised_and_then_respected():
    script = """
from resource import RLIMIT_NOFILE, getrlimit, setrlimit
from turnseal.server.connection import capacity
setrlimit(RLIMIT_NOFILE, (100, 1024))
print(*capacity(4096), getrlimit(RLIMIT_NOFILE)[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    requests, connections, files = map(int, done.stdout.split())
    assert 2 * requests < connections < files - requests < files == 1024
    assert f"only {requests} requests" in done.stderr
