"""How memory's times grow with the store, with one user's records, and with a lineage.

    python -m bench.memory_scale [store] [user] [lineage] [crash] [--postgres URL] [--shrink 10]

It exits with 1 if a query scans a large table, or a held record can be recalled.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import random
import re
import statistics
import time
from unittest.mock import patch

from bench.memory_stores import ANA, claims, family, open_guard, scratch, sentence
from turnseal import Principal
from turnseal.guard.operator import first_operator
from turnseal.store import Transaction

ROUNDS = 41
_SCAN = re.compile(r"(?:SCAN|Seq Scan on) (?:memories|memory_words|lineage)\b")


def table(heading, rows):
    print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def operations(guard):
    """The reads come first, since the writes add records."""
    memory, pick = guard.memory(ANA), random.Random(1)
    units = itertools.cycle(("metric", "imperial"))
    return {
        "Recall, with a query and 500 tokens": lambda: memory.recall(sentence(pick), tokens=500),
        "Recall everything": memory.recall,
        "Cache key": memory.cache_key,
        "Guarded turn": lambda: guard.chat(ANA, sentence(pick), lambda _: "OK", conversation="new"),
        "Change a preference": lambda: memory.save_preference("units", next(units)),
        "Save a claim": lambda: memory.save_case_claim(sentence(pick), evidence="turn"),
    }


def clock_for(guard):
    """CPU time is steadier, but would leave out PostgreSQL's share."""
    return time.process_time if guard.core.store.embedded else time.perf_counter


def timed(action, clock=time.perf_counter):
    start = clock()
    action()
    return clock() - start


def side_by_side(title, guards):
    """Medians, taking turns between the stores so that noise falls on all alike."""
    each, clock = list(map(operations, guards.values())), clock_for(guards[max(guards)])

    def row(name):
        rounds = []
        while len(rounds) < ROUNDS and (len(rounds) < 3 or sum(map(sum, rounds)) < 3):
            rounds.append([timed(actions[name], clock) for actions in each])
        medians = map(statistics.median, zip(*rounds, strict=True))
        return [name, *(f"{median * 1000:,.2f}" for median in medians)]

    table([f"Milliseconds, by {title}", *(f"{size:,}" for size in guards)], map(row, each[0]))
    check_plans(guards[max(guards)])


def check_plans(guard):
    """Ask the database how it runs each statement of those operations, and of a quarantine."""
    statements = {}

    def noting(method):
        def noted(tx, sql, *values):
            statements[re.sub(r"\?(, \?)+", "?", sql)] = sql, values
            return method(tx, sql, *values)

        return noted

    methods = {name: noting(getattr(Transaction, name)) for name in ("run", "one", "all")}
    with patch.multiple(Transaction, **methods):
        results = [action() for name, action in operations(guard).items() if "every" not in name]
        guard.quarantine(results[-1].id)
    explain = "EXPLAIN QUERY PLAN" if guard.core.store.embedded else "EXPLAIN"
    with guard.core.store.transaction() as tx:
        for sql, values in statements.values():
            if _SCAN.search(plan := str(tx.all(f"{explain} {sql}", *values))):
                raise SystemExit(f"{sql}\nscans a table: {plan}")
    print(f"\nNone of {len(statements)} statements scans the records, their words or the lineage.")


def by_store(postgres, shrink):
    with contextlib.ExitStack() as stack:
        sizes = 1000, 1_000_000 // shrink
        guards = {size: stack.enter_context(scratch(postgres)) for size in sizes}
        for size, guard in guards.items():
            claims(guard, [ANA, *(Principal(f"user{n}") for n in range(1, size // 50))], 50)
        side_by_side("records in the store", guards)


def by_user(postgres, shrink):
    with contextlib.ExitStack() as stack:
        sizes = sorted({10, 100, 1000, 10_000, 100_000 // shrink})
        guards = {size: stack.enter_context(scratch(postgres)) for size in sizes}
        for size, guard in guards.items():
            claims(guard, [ANA], size)
        side_by_side("the user's own records", guards)


def lineage_times(postgres, shape, size):
    with scratch(postgres) as guard:
        bad, clean = family(guard, shape, size)
        admin = guard.operator(first_operator(guard.core.store, "root")).memory
        memory, made, clock = guard.memory(ANA), [], clock_for(guard)
        times = [timed(lambda: made.append(guard.quarantine(bad).id), clock)]
        expect([record.id for record in memory.recall()] == [clean], "a held record was recalled")
        times.append(timed(lambda: guard.repair(made[0]), clock))
        found = memory.recall()
        expect(len(found) == size and not any("Poison" in r.text for r in found), "a bad repair")
        times.append(timed(lambda: admin.release(made[0]), clock))
        expect(len(memory.recall()) == size + 1, "a release didn't restore the records")
    return times


def by_lineage(postgres, shrink):
    sizes = 10_000 // shrink, 100_000 // shrink

    def rows():
        for shape in ("chain", "fan", "tangle"):
            times = (lineage_times(postgres, shape, size) for size in sizes)
            for name, few, many in zip(("Quarantine", "Repair", "Release"), *times, strict=True):
                yield [f"{name}, {shape}", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"]

    table(["Seconds, by records in the lineage", *(f"{n:,}" for n in sizes), "Ratio"], rows())


def _quarantine(url, key_file, id):
    open_guard(url, key_file).quarantine(id)


def is_spreading(guard):
    with guard.core.store.transaction(write=False) as tx:
        return bool(tx.one("SELECT 1 FROM cases WHERE kind = 'incident' AND state = 'spreading'"))


def killed(guard, id, delay):
    """SIGKILL a process `delay` seconds into its quarantine. Was that before it finished?"""
    where = guard.core.config.store, guard.core.config.key_file
    child = multiprocessing.get_context("spawn").Process(target=_quarantine, args=(*where, id))
    child.start()
    while child.is_alive() and not is_spreading(guard):
        time.sleep(0.002)
    time.sleep(delay)
    child.kill()
    child.join()
    return is_spreading(guard)


def crashes(postgres, shrink):
    size = 100_000 // shrink
    with scratch(postgres) as guard:
        bad, clean = family(guard, "tangle", size)
        admin = guard.operator(first_operator(guard.core.store, "root")).memory
        whole = timed(lambda: guard.quarantine(bad))

        def row(share):
            admin.release(admin.incidents()[0].id)
            expect(len(guard.memory(ANA).recall()) == size + 1, "the lineage isn't in use")
            midway = killed(guard, bad, whole * share)
            with open_guard(guard.core.config.store, guard.core.config.key_file) as restarted:
                held = [r for r in restarted.memory(ANA).recall() if r.id != clean]
            expect(not held, f"{len(held)} held records were recalled after a crash")
            return [f"{share:.0%}", "yes" if midway else "no", str(len(held))]

        heading = ["Killed after", "Unfinished", f"Recallable, of {size:,}"]
        table(heading, map(row, (0, 0.2, 0.4, 0.6)))


def expect(holds, otherwise):
    if not holds:
        raise SystemExit(f"Failed: {otherwise}.")


def main():
    parts = {"store": by_store, "user": by_user, "lineage": by_lineage, "crash": crashes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--postgres", metavar="URL", help="a server to make scratch databases on")
    parser.add_argument("--shrink", type=int, default=1, choices=(1, 10, 100))
    args = parser.parse_args()
    for name in set(args.parts) - parts.keys():
        parser.error(f"there is no part {name!r}")
    for name in args.parts or parts:
        parts[name](args.postgres, args.shrink)


if __name__ == "__main__":
    main()
