"""How verifying, searching, exporting and sweeping the audit log grow with its size.

    python -m bench.audit [--postgres URL] [--sizes 10000 1000000]

It exits with 1 if the log doesn't verify, or an export leaves an event out.
"""

import argparse
import contextlib
import functools
import itertools
import random
import statistics
import time
import timeit
import tracemalloc
from collections import deque

from msgspec import structs

from bench.memory_scale import clock_for, expect, table, timed
from bench.memory_stores import analyse, scratch
from turnseal import audit
from turnseal.audit import Event, Query, chain
from turnseal.audit.redaction import redact, redact_detail
from turnseal.guard import retention
from turnseal.guard.operator import first_operator
from turnseal.identity.credentials import Credential
from turnseal.store import new_id
from turnseal.store.clock import Clock

TENANTS = ["default", *(f"tenant-{number}" for number in range(1, 20))]
QUIET = "quiet"  # a tenant whose few events are the oldest of all
DAYS, USERS, ROUNDS = 30, 500, 31


def fill(store, events):
    """Append this many valid events, spread over the last 30 days. Half are the tenant `default`'s,
    and a tenth of each tenant's are `user-0`'s. Only `audit_events` and `principals` are filled."""
    start, key = store.time() - DAYS * 86400, store.keys.current("audit")
    source = enumerate(itertools.islice(_traffic(random.Random(0)), events))
    owners, heads = {}, {}
    while batch := list(itertools.islice(source, 5000)):
        with store.transaction() as tx:
            links = []
            for number, (tenant, user, kind, subject, detail) in batch:
                if (tenant, user) not in owners:
                    owners[tenant, user] = tx.owner(tenant, f"user:{user}")
                owner, at = owners[tenant, user], start + DAYS * 86400 * number / events
                seq, previous = heads.get(tenant) or chain.head(tx, tenant)
                place = seq + 1, owner.principal, detail["conversation"]
                event = Event(kind, at, tenant, subject, detail, *place)
                links.append(chain.link_of(event, owner, key, previous))
                heads[tenant] = event.seq, links[-1].mac
            tx.many(chain.INSERT, links)


def _traffic(pick):
    for number in itertools.count():
        tenant = QUIET if number < 10 else pick.choice((TENANTS[0], pick.choice(TENANTS[1:])))
        user = f"user-{pick.randrange(USERS) * (pick.random() > 0.1)}"
        here = {"conversation": new_id("conv")}
        for turn in range(1, 11):
            for kind, subject, detail in _turn(pick, turn):
                yield tenant, user, kind, subject, detail | here


def _turn(pick, number):
    id, luck = new_id("turn"), pick.random()
    yield "received", id, {}
    calls = []
    if luck < 0.3:
        outcome = "deny" if luck < 0.03 else "allow"
        call = {"tool": "issue_refund", "decision": outcome, "rule": "allow", "id": new_id("call")}
        calls.append(call | {"reason": "the policy says so"})
        detail = {"call": calls[0], "arguments": {"order": "A-1001", "amount": 20}, "risk": None}
        yield "withheld" if outcome == "deny" else "call", call["id"], detail
    flags = [{"scanner": "PromptInjection", "role": "user", "score": 0.97}] * (luck > 0.97)
    detail = {"number": number, "ms": 1.2, "level": "normal", "score": 0.0, "signals": {}}
    detail |= {"flags": flags, "problems": [], "calls": calls, "enforced": True}
    yield "flagged" if flags else "turn", id, detail


def searches(guard):
    root = guard.operator(first_operator(guard.core.store, "root"))
    three = Credential("operator", "three", TENANTS[0], also=(TENANTS[1], QUIET))
    limited = guard.operator(root.add_credential(three))
    turn = root.audit.search(Query(kind="turn", until="15d")).events[0]
    later = root.audit.search(Query(until="15d")).before
    queries = {
        "All tenants": Query(),
        "All tenants, a page halfway back": Query(before=later),
        "All tenants, one day": Query(since="16d", until="15d"),
        "All tenants, a rare kind": Query(kind="withheld"),
        "All tenants, a kind that never occurs": Query(kind="kill"),
        "All tenants, one user": Query(user="user-0"),
        "The busiest tenant": Query(tenant="default"),
        "The busiest tenant, a rare kind": Query(tenant="default", kind="withheld"),
        "The busiest tenant, one user and kind": Query("default", "call", "user-0"),
        "A tenant long quiet": Query(tenant=QUIET),
        "A tenant long quiet, a common kind": Query(tenant=QUIET, kind="turn"),
        "One conversation": Query(conversation=turn.conversation),
        "One subject": Query(subject=turn.subject, tenant=turn.tenant),
    }
    actions = {name: (root, query) for name, query in queries.items()}
    return root, actions | {"An operator of three tenants": (limited, Query())}


def compare_searches(each, clock):
    """Medians, taking turns between the stores so that noise falls on all alike."""

    def seconds(operator, query):
        # Up to an hour ago, or the pages would soon hold only these searches' own events.
        query = structs.replace(query, until=query.until or "1h")
        return timed(lambda: operator.audit.search(query), clock)

    for name in each[0]:
        rounds = [[seconds(*actions[name]) for actions in each] for _ in range(ROUNDS)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        yield [name, *(f"{median * 1000:,.2f}" for median in medians)]


def peak(action):
    tracemalloc.start()
    action()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{most / 2**20:.1f}"


def whole_log(guard, root):
    store, clock, found = guard.core.store, clock_for(guard), {}

    def verify():
        found["log"] = audit.verify(store)
        expect(not found["log"].problem, found["log"].problem)

    def export(format):
        lines = sum(piece.count("\n") for piece in root.audit.export(Query(), format))
        expect(lines > found["log"].events, "the export is short")

    figures = {
        "Verify, seconds": f"{timed(verify, clock):.2f}",
        "Verify, peak MB allocated": peak(verify),
        "Checkpoint, ms": f"{timed(lambda: audit.checkpoint(store), clock) * 1000:.1f}",
        "Export as JSON Lines, seconds": f"{timed(lambda: export('jsonl'), clock):.2f}",
        "Export as CSV, seconds": f"{timed(lambda: export('csv'), clock):.2f}",
    }
    recent = root.audit.export(Query(tenant="default", kind="call"), "csv")
    figures["Export one tenant's calls, peak MB allocated"] = peak(lambda: deque(recent, 0))
    figures["A sweep with nothing due, ms"] = f"{timed(lambda: _sweep(guard), clock) * 1000:.1f}"
    store.time = Clock.of(lambda: time.time() + 61 * 86400)
    figures["A sweep of one day's turns, seconds"] = f"{timed(lambda: _sweep(guard), clock):.2f}"
    verify()
    expect(found["log"].expired, "the sweep deleted nothing")
    return figures


def _sweep(guard):
    deque(retention.sweep(guard.core), 0)


def redaction():
    """What it adds to an event, and to the first one that has something to look at."""
    events = itertools.islice(_traffic(random.Random(0)), 100)
    details = {kind: detail for _, _, kind, _, detail in events}
    yield [
        "Loading the scanners, once",
        f"{timed(lambda: redact('a@b.co'), time.process_time) * 1e6:,.0f}",
    ]
    for kind in ("turn", "call"):
        run = functools.partial(redact_detail, details[kind])
        best = min(timeit.repeat(run, timer=time.process_time, number=1000))
        yield [f"A `{kind}` event", f"{best * 1000:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="URL", help="a server to make scratch databases on")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    args = parser.parse_args()
    table(["Redaction", "Microseconds"], redaction())
    with contextlib.ExitStack() as stack:
        guards = [stack.enter_context(scratch(args.postgres)) for _ in args.sizes]
        for guard, size in zip(guards, args.sizes, strict=True):
            fill(guard.core.store, size)
            analyse(guard)
        roots, each = zip(*map(searches, guards), strict=True)
        sizes = [f"{size:,}" for size in args.sizes]
        table(["A page, ms", *sizes], compare_searches(each, clock_for(guards[0])))
        figures = list(map(whole_log, guards, roots))
        table(["Events", *sizes], ([name, *(f[name] for f in figures)] for name in figures[0]))


if __name__ == "__main__":
    main()
