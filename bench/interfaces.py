"""Time each feature through each interface, on inputs of three sizes. See docs/benchmarks.md.

    python -m bench.interfaces [library] [server] [scanners] [commands] [files] [--chars N]

Times are CPU time: the caller's, and the server's where there is one. The text is Python's own
reference manual, cut at random and numbered, so that no cache answers. Linux only.
"""

import argparse
import asyncio
import contextlib
import functools
import inspect
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import httpx

from bench import gateway
from bench.gateway import cpu_seconds, row
from turnseal import Guard, Monitor, Principal, RemoteGuard
from turnseal import scanners as s

WORDS = " ".join(topics.values()).split()
SCALES = (1, 10, 100)
ANA, ADDRESS = Principal("ana"), "ana@shop.example"
SEND = {"effect": "outbound", "origins": {"to": ["user"]}, "free": ["body"]}
NO_LINKS = str.maketrans(".:/@", "    ")  # or the mail would wait for approval
CONFIG = {"tools": {"read": {"effect": "read"}, "send": SEND}}
MEMORY = {"memory": {"enabled": True, "extract": False}}
TURNSEAL = [sys.executable, "-m", "turnseal"]
# A child's peak memory starts at its parent's, so a small process stands between.
METER = """
import resource, subprocess, sys
assert subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL) in (0, 1)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
rng, serial = random.Random(0), itertools.count()


def prose(chars):
    words = []
    while len(words) * 4 < chars:
        start = rng.randrange(len(WORDS))
        words += [str(next(serial)), *WORDS[start : start + 20]]
    return " ".join(words)[:chars]


def turns(text):
    return [{"role": "user", "content": text[at : at + 150]} for at in range(0, len(text), 150)]


def library(folder):
    async def reply(_):
        return "Noted."

    for detectors in (False, True):
        config = CONFIG | {"store": f"sqlite:///{folder}/library.db", "detectors": detectors}
        with Guard(config) as guard:
            name = "Library, detectors" if detectors else "Library"
            chat = functools.partial(guard.chat, ANA, model=lambda _: "Noted.")
            yield name, "`chat`", chat
            yield name, "`achat`", functools.partial(guard.achat, ANA, model=reply)
            yield name, "`chat`, owned", functools.partial(chat, conversation="new")
            yield name, "`chat`, sealed", functools.partial(chat, seal="")
            yield from ((name, *feature) for feature in gate(guard, whole=not detectors))
    with Guard(config | MEMORY | {"detectors": False}) as guard:
        memory = guard.memory(ANA)
        yield "Library", "Save a claim", lambda text: memory.save_case_claim(text, evidence="e")
        yield "Library", "Recall by a query", lambda text: memory.recall(query=text)


def gate(guard, *, whole):
    """The same code runs against a local guard and a remote one."""

    @guard.tool
    def send(to, body):
        return "sent"

    @guard.tool(name="send")
    async def asend(to, body):
        return "sent"

    @guard.tool(ignore="result")
    def read(result):
        return {"page": result}

    with guard.session(ANA) as session:
        session.user_said(f"Write to {ADDRESS}.")
        if whole:
            yield "`@guard.tool`, arguments", lambda text: send(ADDRESS, text.translate(NO_LINKS))
            yield "`@guard.tool`, async", lambda text: asend(ADDRESS, text.translate(NO_LINKS))
            yield "`@guard.tool`, result", read
            yield "`user_said`", session.user_said
        yield "`read_result`", lambda text: session.read_result(session.authorize("read").id, text)


def server(folder, pids):
    Path(folder, "server.yml").write_text(json.dumps(CONFIG | MEMORY))
    with gateway.started([*TURNSEAL, "serve", "--config", "server.yml"], folder) as (port, pid, _):
        url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {gateway.KEY}", "X-Turnseal-User": "ana"}
        pids.append(pid)
        with contextlib.closing(RemoteGuard(url, gateway.KEY)) as remote:
            yield from (("Remote guard", *feature) for feature in gate(remote, whole=True))
        with httpx.Client(base_url=url, headers=headers) as client:

            def post(path, body):
                return lambda text: client.post(path, json=body(text)).raise_for_status()

            for name, path, body in (
                ("HTTP API", "/api/conversations", lambda text: {"system": text}),
                ("HTTP API", "/api/memory/claims", lambda text: {"text": text, "evidence": "e"}),
                ("HTTP API", "/api/memory/recall", lambda text: {"query": text}),
                ("Scan API", "/analyze/prompt", lambda text: {"prompt": text}),
                ("Scan API", "/analyze/conversation", lambda text: {"messages": turns(text)}),
            ):
                yield name, f"`{path}`", post(path, body)
        pids.clear()


def scanners():
    vault = s.Vault()
    each = [
        *(s.PromptInjection(), s.Anonymize(vault), s.Deanonymize(vault), s.Sensitive()),
        *(s.Secrets(), s.BanSubstrings(["open sesame"]), s.BanCompetitors(["Acme"]), s.BanCode()),
        *(s.Regex([r"\bACME-\d+"]), s.InvisibleText(), s.TokenLimit(), s.NoRefusal()),
        s.PromptLeak(system_prompt=" ".join(f"rule{n}" for n in range(200))),
    ]
    for scanner in each:
        yield "Scanners", f"`{scanner.name}`", functools.partial(scanner.scan, "A question?")

    def stream(text):
        output = s.OutputFilter([s.Secrets(), s.Sensitive(redact=True), each[5]])
        for at in range(0, len(text), 4):
            output.feed(text[at : at + 4])
        output.finish()

    def watch(text):
        monitor = Monitor()
        for turn in turns(text):
            monitor.user(turn["content"])

    def converse(text):
        s.scan_conversation(each[:2], turns(text), risk=s.ConversationRisk.from_scanner(each[0]))

    yield "Scanners", "`OutputFilter`, three scanners", stream
    yield "Scanners", "`scan_conversation`", converse
    yield "Library", "`Monitor`", watch


async def cpu_ms(work, text, pids):
    def spent():
        return time.process_time() + sum(map(cpu_seconds, pids))

    start = spent()
    if inspect.isawaitable(result := work(text)):
        await result
    return (spent() - start) * 1000


async def time_features(parts, chars, folder):
    pids = []
    known = {"library": library(folder), "server": server(folder, pids), "scanners": scanners()}
    row("Interface", "Feature", *(f"{chars * scale:,} characters" for scale in SCALES))
    row(*["---"] * 5)
    for part in filter(known.__contains__, parts):
        with contextlib.closing(known[part]) as features:
            for interface, feature, work in features:
                medians = [
                    statistics.median(
                        [await cpu_ms(work, prose(chars * scale), pids) for _ in range(repeats)]
                    )
                    for scale, repeats in zip(SCALES, (60, 20, 5), strict=True)
                ]
                row(
                    interface, feature, *(f"{ms:.2f}" if ms < 10 else f"{ms:.0f}" for ms in medians)
                )


def run(words, folder, **env):
    """CPU seconds, seconds on the clock, and the largest process's megabytes."""
    start = time.perf_counter()
    words = [sys.executable, "-c", METER, *words]
    cpu, kilobytes = subprocess.check_output(words, cwd=folder, env=os.environ | env).split()
    return float(cpu), time.perf_counter() - start, int(kilobytes) / 1024


def write_rows(path, count):
    with path.open("w") as file:
        for _ in range(count):
            arguments = json.dumps({"to": ADDRESS, "body": prose(40)})
            calls = [{"id": "1", "function": {"name": "send", "arguments": arguments}}]
            asked = {"role": "user", "content": f"Tell {ADDRESS}: {prose(40)}"}
            answer = {"role": "assistant", "content": prose(40), "tool_calls": calls}
            print(json.dumps({"messages": [asked, answer]}), file=file)


def time_commands(folder):
    write_rows(Path(folder, "one.jsonl"), 1)
    add = [*TURNSEAL, "credentials", "add", "olga", "--operator", "admin"]
    key = subprocess.check_output(add, cwd=folder, text=True).strip()
    commands = {"import turnseal": [sys.executable, "-c", "import turnseal"]}
    for words in ("--help", "check", "scan one.jsonl", "replay one.jsonl", "approvals list"):
        commands[f"turnseal {words}"] = [*TURNSEAL, *words.split()]
    commands["turnseal audit verify"] = [*TURNSEAL, "audit", "verify"]
    row("Command", "CPU seconds")
    row("---", "---")
    for name, words in commands.items():
        least = min(run(words, folder, TURNSEAL_OPERATOR_KEY=key)[0] for _ in range(3))
        row(f"`{name}`", f"{least:.2f}")
    with gateway.started([*TURNSEAL, "serve"], folder) as (_, pid, _):
        row("`turnseal serve`, until ready", f"{cpu_seconds(pid):.2f}")


def time_files(folder):
    row("Command", "Conversations", "CPU seconds", "On the clock", "Largest process, MB")
    row(*["---"] * 5)
    for count in (10_000, 100_000):
        write_rows(Path(folder, "rows.jsonl"), count)
        for command in ("scan", "replay"):
            figures = run([*TURNSEAL, command, "rows.jsonl", "--json"], folder)
            row(f"`{command}`", f"{count:,}", *(f"{figure:.0f}" for figure in figures))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.interfaces", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["library", "server", "scanners", "commands"])
    parser.add_argument("--chars", type=int, default=150, help="the smallest input's length")
    args = parser.parse_args()
    if unknown := {*args.parts} - {"library", "server", "scanners", "commands", "files"}:
        parser.error(f"there is no part called {unknown.pop()}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "turnseal.yml").write_text(json.dumps(CONFIG))
        if {*args.parts} - {"commands", "files"}:
            asyncio.run(time_features(args.parts, args.chars, folder))
        if "commands" in args.parts:
            time_commands(folder)
        if "files" in args.parts:
            time_files(folder)


if __name__ == "__main__":
    main()
