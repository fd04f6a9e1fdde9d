"""How long the console's pages take, by the size of the audit log.

python -m bench.console [--postgres URL] [--sizes 10000 1000000]
"""

import argparse
import contextlib
import statistics
import time

import httpx

from bench.audit import TENANTS, fill
from bench.memory_scale import table, timed
from bench.memory_stores import analyse, scratch
from tests.chat import Model, call
from tests.servers import running
from turnseal import Guard, Principal
from turnseal.audit.tallies import HOUR
from turnseal.guard import queue
from turnseal.guard.operator import first_operator
from turnseal.identity.credentials import Credential
from turnseal.server.app import create_app

ROUNDS = 21
ANA = Principal("ana")


def derive(store):
    """The queue and the tallies that such a log would have left, which grow with it."""
    with store.transaction() as tx:
        for n, place in enumerate(
            tx.all(
                "SELECT DISTINCT conversation, tenant, principal FROM audit_events"
                " WHERE kind IN ('flagged', 'withheld')"
            )
        ):
            queue.save(tx, queue.Entry(*place, risk=n % 280 / 100, together=n % 7))
        tx.run(
            "INSERT INTO tallies (principal, hour, tenant, name, label, amount)"
            f" SELECT '', CAST(at / {HOUR} AS BIGINT) * {HOUR}, tenant, 'turns', 'normal', COUNT(*)"
            " FROM audit_events WHERE kind = 'turn' GROUP BY 2, 3"
        )


def pages(guard):
    """The same recent traffic in each store: 20 turns, 10 approvals and 60 records."""
    conversation, memory = "new", guard.memory(ANA)
    for n in range(20):
        model = Model(call("refund", amount=n) if n % 2 else "Certainly.")
        conversation = guard.chat(ANA, f"Turn {n}", model, conversation=conversation).conversation
    claims = [memory.save_case_claim(f"Claim {n}", evidence="chat").id for n in range(59)]
    summary = memory.save_summary("A summary", sources=claims[:5]).id
    return {
        "Overview": "",
        "Approvals": "/approvals",
        "The inbox's poll": "/pulse",
        "Review queue": "/review",
        "Conversation": f"/conversations/{conversation}",
        "Memory": "/memory",
        "Lineage": f"/memory/records/{summary}",
        "Controls": "/controls",
        "Audit": "/audit?until=1h",
        "Audit, denied calls": "/audit?kind=withheld&until=1h",
    }


def console(stack, postgres, size):
    """For each page, a function that fetches it as an operator of all tenants, or of one."""
    filler = stack.enter_context(scratch(postgres))
    fill(filler.core.store, size)
    derive(filler.core.store)
    analyse(filler)
    config = {name: getattr(filler.core.config, name) for name in ("store", "key_file")}
    config |= {"tools": {"refund": {"effect": "irreversible"}}, "doctor": {"scheduled": False}}
    guard = stack.enter_context(Guard(config | {"detectors": False}))
    guard.upkeep.stop()
    url, paths = stack.enter_context(running(create_app(guard))), pages(guard)
    root = first_operator(guard.core.store, "root")
    one = guard.operator(root).add_credential(Credential("operator", "one", TENANTS[0]))
    found = {}
    for reach, secret in (("all tenants", root), ("one tenant", one)):
        client = stack.enter_context(httpx.Client())
        client.post(f"{url}/console/sign-in", data={"credential": secret})
        for name, path in paths.items():
            page = f"{url}/console{path}"
            found[f"{name}, {reach}"] = lambda c=client, p=page: c.get(p).raise_for_status()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--postgres")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        each = [console(stack, options.postgres, size) for size in options.sizes]

        def row(name):
            rounds = [[timed(get[name], time.perf_counter) for get in each] for _ in range(ROUNDS)]
            return [
                name,
                *(f"{statistics.median(t) * 1000:.1f}" for t in zip(*rounds, strict=True)),
            ]

        table(["Milliseconds, by events", *(f"{n:,}" for n in options.sizes)], map(row, each[0]))


if __name__ == "__main__":
    main()
