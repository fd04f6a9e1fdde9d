"""Turns a second by store and workers, and what one turn costs PostgreSQL.

    python -m bench.workers [--postgres URL] [--turns 4000]

Controls only, 16 callers, and conversations of four turns. The URL is a server on this machine
to make databases on. Linux only: it reads /proc.
"""

import argparse
import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import aiohttp
import psycopg
import uvloop

from bench import gateway
from bench.gateway import CALLERS, cpu_seconds, text
from tests.chat import Model, call, converse, user
from tests.faults.cluster import Deployment, Server, new_database
from turnseal import Principal
from turnseal.guard import custody
from turnseal.identity.credentials import Credential
from turnseal.store import Transaction

ROUND = 4  # turns in a conversation


async def load(ports, keys, turns):
    """Each conversation's turns go to the servers in rotation. Gives each turn's seconds."""
    pending, times = iter(range(turns // ROUND)), []

    async def caller(session, key):
        for number in pending:
            messages = []
            for port in itertools.islice(itertools.cycle(ports), ROUND):
                messages.append(user(text()))
                body, start = {"messages": messages, "user": f"u{number % 64}"}, time.perf_counter()
                url = f"http://127.0.0.1:{port}/v1/chat/completions"
                async with session.post(url, json=body, headers={"x-api-key": key}) as response:
                    assert response.status == 200, await response.text()
                    messages.append((await response.json())["choices"][0]["message"])
                times.append(time.perf_counter() - start)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(caller(session, keys[n % len(keys)]) for n in range(CALLERS)))
    return times


def database_state(guard):
    """The CPU seconds of each of the store's backends, its bytes on disk, and its log's end."""
    with guard.core.store.transaction(write=False) as tx:
        if guard.core.store.embedded:
            return {}, tx.one("PRAGMA page_count")[0] * tx.one("PRAGMA page_size")[0], 0
        pids = tx.all(
            "SELECT pid FROM pg_stat_activity"
            " WHERE datname = current_database() AND backend_type = 'client backend'"
        )
        size, log = tx.one(
            "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"
        )
    return {pid: cpu_seconds(pid) for (pid,) in pids}, size, float(log)


def throughput(deployment, layout, tenants, turns):
    with contextlib.ExitStack() as stack:
        guard = stack.enter_context(deployment.guard())
        add = guard.operator(deployment.admin).add_credential
        keys = [add(Credential("application", f"k{n}", f"t{n}")) for n in range(tenants)]
        servers = [stack.enter_context(Server(deployment, workers)) for workers in layout]
        ports, pids = [s.port for s in servers], [pid for s in servers for pid in s.workers]
        uvloop.run(load(ports, keys, 1000))
        (backends, size, log), cpu = database_state(guard), sum(map(cpu_seconds, pids))
        start = time.perf_counter()
        times = uvloop.run(load(ports, keys, turns))
        seconds, cpu = time.perf_counter() - start, sum(map(cpu_seconds, pids)) - cpu
        after, new_size, new_log = database_state(guard)
    assert backends.keys() <= after.keys(), "a connection closed, and its CPU time went with it"
    theirs = sum(used - backends.get(pid, 0) for pid, used in after.items())
    return [
        f"{turns / seconds:,.0f}",
        f"{statistics.quantiles(times, n=100)[98] * 1000:.0f} ms",
        *(f"{used / turns * 1000:.2f} ms" for used in (cpu, theirs)),
        *(f"{grown / turns:,.0f}" for grown in (new_size - size, new_log - log)),
    ]


@contextlib.contextmanager
def watched():
    """Counts waits for the server, and the time from taking a tenant's lock to the commit."""
    seen = {"trips": 0, "locked": 0, "seconds": 0.0, "since": None}
    wait, lock, commit = psycopg.Connection.wait, Transaction.lock_tenant, psycopg.Connection.commit

    def waiting(connection, generator, *args, **options):
        before = connection.pgconn.transaction_status  # with none open, ending it sends nothing
        result = wait(connection, generator, *args, **options)
        if before or generator.__name__ not in ("_commit_gen", "_rollback_gen"):
            seen["trips"] += 1
            seen["locked"] += seen["since"] is not None
        return result

    def locking(tx, tenant):
        lock(tx, tenant)
        seen["since"] = seen["since"] or time.perf_counter()

    def committing(connection):
        commit(connection)
        seen["seconds"] += time.perf_counter() - (seen["since"] or time.perf_counter())
        seen["since"] = None

    with (
        mock.patch.multiple(psycopg.Connection, wait=waiting, commit=committing),
        mock.patch.object(Transaction, "lock_tenant", locking),
    ):
        yield seen


def round_trips(deployment):
    print("\n| Turn | Round trips | Under the tenant's lock | Lock held |\n|---|---|---|---|")
    with deployment.guard() as guard:
        guard.upkeep.stop()
        found = {"First": [], "Later": [], "With a budgeted call": []}
        for number in range(300):
            who, history = Principal(f"u{number}"), []
            converse(guard, who, Model(), text())
            for samples, answer in zip(found.values(), (text(), text(), call("pay")), strict=True):
                with watched() as seen:
                    guard.authenticate(deployment.key)
                    history = converse(guard, who, Model(answer), text(), history=history)
                samples.append((seen["trips"], seen["locked"], seen["seconds"] * 1000))
    for name, samples in found.items():
        trips, locked, ms = map(statistics.median, zip(*samples, strict=True))
        print(f"| {name} | {trips:.0f} | {locked:.0f} | {ms:.2f} ms |")


def copying(deployment, postgres):
    with deployment.guard() as guard, new_database(postgres) as url:
        guard.upkeep.stop()
        access, folder = guard.operator(deployment.admin).access, deployment.config.parent
        for name, step in {
            "Backup": lambda: custody.back_up(access, folder / "backup.db"),
            "Move": lambda: custody.move(access, url, folder / "moved.keys"),
        }.items():
            start, rows = time.perf_counter(), step().rows
            print(f"{name}: {rows:,} rows, {rows / (time.perf_counter() - start):,.0f} a second")


@contextlib.contextmanager
def deployed(upstream, postgres):
    store = new_database(postgres) if postgres else contextlib.nullcontext("sqlite:///turnseal.db")
    with tempfile.TemporaryDirectory() as folder, store as url:
        yield Deployment(folder, url, upstream)


def main(postgres, turns):
    runs = [("SQLite", None, [workers], 1) for workers in (1, 2, 4)]
    runs += [("PostgreSQL", postgres, [1] * n, t) for n in (1, 2) for t in (1, 16) if postgres]
    role = [sys.executable, gateway.__file__, "--role", "mock"]
    print("| Store | Workers | Tenants | Turns a second | 99th percentile | Workers' CPU", end="")
    print(" | PostgreSQL's CPU | Bytes kept | Bytes of log |\n" + "|---" * 9 + "|")
    with gateway.started(role, Path()) as (port, _, _):
        upstream = f"http://127.0.0.1:{port}"
        for name, server, layout, tenants in runs:
            with deployed(upstream, server) as deployment:
                cells = [
                    name,
                    sum(layout),
                    tenants,
                    *throughput(deployment, layout, tenants, turns),
                ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if postgres:
            with deployed(upstream, postgres) as deployment:
                round_trips(deployment)
            with deployed(upstream, None) as deployment:
                throughput(deployment, [1], 1, 5 * turns)
                copying(deployment, postgres)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--turns", type=int, default=4000)
    main(**vars(parser.parse_args()))
