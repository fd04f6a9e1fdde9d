"""Each limit, just under and just over, in a process that can't take much memory or time."""

import gzip
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from starlette.responses import Response, StreamingResponse

from tests.chat import assistant, calls, system, user
from tests.server.faults import started
from tests.servers import Provider, chunk, providing
from turnseal import limits
from turnseal.server_settings import ServerSettings

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these caps")
PAGE = Path(__file__).parents[2] / "docs/limits.md"
UNITS = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20, "Ki": 2**10, "Mi": 2**20}
TOOLS = {"note": {"effect": "read"}, "pay": {"effect": "irreversible"}}
HI = b'{"messages":[{"role":"user","content":"Hi"}],"x":%s}'  # 6 values, 1 level


def cap(pid=0, seconds=20):
    resource.prlimit(pid, resource.RLIMIT_DATA, (2**30, 2**30))
    resource.prlimit(pid, resource.RLIMIT_CPU, (seconds, seconds))


def test_the_page_states_every_limit_as_the_code_has_it():
    stated = {}
    for row in PAGE.read_text("utf-8").splitlines():
        name = re.search(r"\| `([\w.]+)` \|", row)
        if name and (amount := re.search(r"\| ([\d,]+) ?(\w*) \|", row)):
            stated[name[1]] = int(amount[1].replace(",", "")) * UNITS[amount[2]]
    for name, value in stated.items():
        if "." in name:
            assert pkgutil.resolve_name(f"turnseal.{name}") == value, name
        elif name.islower():
            assert getattr(ServerSettings(), name) == value, name
    central = {name.upper(): value for name, value in stated.items() if "." not in name}
    assert central == {name: value for name, value in vars(limits).items() if name.isupper()}


class Capped:
    def __init__(self, client, upstream):
        self.post, self.upstream = client.post, upstream

    def chat(self, body=HI % b"0", answer=None, name="ana"):
        self.upstream.reset()

        async def respond(_):
            return answer or Response(json.dumps({"choices": [{"message": assistant("Hi")}]}))

        self.upstream.script = [respond]
        data = body if isinstance(body, bytes) else json.dumps(body)
        return self.post("/v1/chat/completions", content=data, headers={"x-turnseal-user": name})

    def reply(self, message, size=0, **options):
        content = json.dumps({"choices": [{"message": message}]}).ljust(size)
        return self.chat(answer=Response(content), **options)

    def stream(self, size):
        end, line = chunk({"content": "Hi"}, "stop"), ":".ljust(2**20 - 1) + "\n"
        whole, rest = divmod(size - len(end), len(line))
        pieces = [line] * whole + [line[-rest:], end]
        return self.chat({"messages": [user("Hi")], "stream": True}, StreamingResponse(pieces))

    def arguments(self, size):
        lists = ("[]," * (size // 3 - 9)).ljust(size - 10)
        return self.reply(calls(("note", f'{{"a": [{lists}1]}}')))

    def approvals(self, count):
        for start in range(0, count, 125):
            made = (("pay", {"n": n}) for n in range(start, min(start + 125, count)))
            response = self.reply(calls(*made), name=f"payer{count}")
        return response

    def claim(self, size):
        return self.remember("claims", text="a " * (size // 2) + "a" * (size % 2), evidence="e")

    def summary(self, size):
        return self.remember("summaries", text="a" * size, sources=[self.claim(2).json()["id"]])

    def remember(self, kind, **body):
        return self.post(f"/api/memory/{kind}", json=body, headers={"x-turnseal-user": "ana"})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        providing(Provider()) as upstream,
        started(tmp_path_factory.mktemp("capped"), upstream, {}, tools=TOOLS) as process,
        httpx.Client(
            base_url=process.url, headers={"x-api-key": "test-key"}, timeout=120
        ) as client,
    ):
        cap(process.pid, 60)
        yield Capped(client, upstream)


REQUESTS = {
    "body": (limits.BODY_BYTES, lambda s, n: s.chat((HI % b"0").ljust(n))),
    "values": (limits.VALUES, lambda s, n: s.chat(HI % (b"[%s0]" % (b'"a,",' * (n - 7))))),
    "depth": (limits.DEPTH, lambda s, n: s.chat(HI % (b"[" * (n - 1) + b"]" * (n - 1)))),
    "text": (limits.TEXT_CHARS, lambda s, n: s.chat({"messages": [user(("1 a." * n)[:n])]})),
    "messages": (
        limits.MESSAGES,
        lambda s, n: s.chat({"messages": [system("a"), *(user(str(i)) for i in range(n - 1))]}),
    ),
    "name": (limits.NAME_CHARS, lambda s, n: s.chat(name="a" * n)),
    "reply": (limits.BODY_BYTES, lambda s, n: s.reply(assistant("Hi"), n)),
    "reply's text": (limits.TEXT_CHARS, lambda s, n: s.reply(assistant("a" * n))),
    "calls": (limits.CALLS_PER_REPLY, lambda s, n: s.reply(calls(*[("note", {})] * n))),
    "stream": (limits.STREAM_BYTES, Capped.stream),
    "arguments": (limits.ARGUMENT_CHARS, Capped.arguments),
    "claim": (limits.CLAIM_CHARS, Capped.claim),
    "summary": (limits.SUMMARY_CHARS, Capped.summary),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_limits_on_requests_and_replies(server, name):
    limit, send = REQUESTS[name]
    under = send(server, limit)
    assert under.is_success, under.text
    assert not re.search('"error"|"deny"', under.text[-1000:])
    assert re.search(rf'"(message|reason)":"[^"]*\b{limit:,}\b', send(server, limit + 1).text)


def test_the_limit_on_pending_approvals(server):
    for extra, decision in enumerate(["approval", "deny"]):
        response = server.approvals(limits.PENDING_APPROVALS + extra)
        assert response.json()["turnseal"]["calls"][-1]["decision"] == decision


WORST = {
    "nesting": lambda: b"[" * 900_000,
    "tiny lists": lambda: b"[%s0]" % (b"[]," * 10_000_000),
    "tiny strings": lambda: b"[%s0]" % (b'"",' * 10_000_000),
    "digits": lambda: b"9" * 30_000_000,
    "exponent": lambda: b"1e999999999",
}


@pytest.mark.parametrize("name", WORST)
def test_the_worst_shapes_are_refused(server, name):
    assert server.chat(HI % WORST[name]()).status_code in (400, 413)


def test_a_compressed_request_is_not_unpacked(server):
    content, headers = gzip.compress(HI % b"0"), {"content-encoding": "gzip"}
    assert server.post("/v1/chat/completions", content=content, headers=headers).status_code == 400


def replay(config="{}", rows=HI % b"0", name="rows.jsonl"):
    Path("turnseal.yml").write_text(config)
    Path(name).write_bytes(rows)
    words = [sys.executable, "-m", "turnseal", "replay", name, "--workers", "1"]
    return subprocess.run(words, capture_output=True, text=True, preexec_fn=cap)


def _params(value):  # 5 nodes and 4 levels around the value
    return f"input_scanners: [{{type: Regex, params: {{x: {value}}}}}]"


def _nodes(count):
    aliases, rest = divmod(count - 6, 1000)
    return _params(f"[&a [{'0,' * 999}], {'*a,' * (aliases - 1)} {'0,' * rest}]")


def _gzipped(size):
    whole, rest = divmod(size, 2**20)
    first = gzip.compress((HI % b"0").ljust(2**20 + rest))
    return replay(rows=first + gzip.compress(b" " * 2**20) * (whole - 1), name="rows.gz")


FILES = {
    "config": (limits.CONFIG_BYTES, lambda n: replay("{}".ljust(n)), "larger than"),
    "depth": (limits.DEPTH, lambda n: replay(_params("[" * (n - 4) + "]" * (n - 4))), "nested"),
    "aliases": (limits.CONFIG_ALIASES, lambda n: replay(_params(f"[&a 0{', *a' * n}]")), "aliases"),
    "nodes": (limits.CONFIG_NODES, lambda n: replay(_nodes(n)), "expand"),
    "line": (limits.DOCUMENT_CHARS, _gzipped, "characters"),
    "values": (
        limits.DOCUMENT_VALUES,
        lambda n: replay(rows=HI % (b"[%s0]" % (b"0," * (n - 7)))),
        "values",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_limits_on_files(name):
    limit, run, cause = FILES[name]
    under, over = run(limit), run(limit + 1)
    assert under.returncode == 0, under.stderr
    assert (over.returncode, cause in over.stderr) == (2, True), over.stderr


def test_the_gate_reads_the_worst_results_and_arguments():
    script = """
from turnseal.gate import arguments, results
from turnseal.limits import LITERAL_CHARS
for start, item, end in [("[", "(),", "]"), ("", "- a\\n", "- a")]:
    for size in (LITERAL_CHARS, LITERAL_CHARS + 1):
        middle = (item * (size // len(item) - 1)).ljust(size - len(start + end) - 1) + "\\n"
        print(results.parse(start + middle + end) is not None)
many = {"items": {"enum": [f"choice {n}" for n in range(999)]}}
arguments.check({"a": [0] * 500_000}, {"properties": {"a": many}})
"""
    words = [sys.executable, "-c", script]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=cap)
    assert done.stdout.split() == ["True", "False"] * 2
    assert "ValueError: args.a.0" in done.stderr


def test_bombs_are_refused():
    levels = (f"&a{n + 1} [{f'*a{n},' * 9}]" for n in range(30))
    assert "expand" in replay(_params(f"[&a0 0, {', '.join(levels)}]")).stderr
    rule = {"effect": "write", "allow": "true || " * 5000 + "true"}
    assert "too long" in replay(json.dumps({"tools": {"a": rule}})).stderr
    assert "characters" in _gzipped(20 * 2**30).stderr
