"""Play generated sequences against memory and cases, and then again without each control.

    python -m bench.memory_sequences [--sequences 10000] [--each 100] [--seed 0]

It exits with 1 if a sequence has a fault, or if removing a control doesn't raise its count.
"""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.memory.controls import CONTROLS
from tests.memory.expected import FAILED, LEAK, STALE, UNAUTHORISED
from tests.memory.sequences import play

COLUMNS = {
    UNAUTHORISED: "Unauthorised transitions",
    STALE: "Stale authority",
    LEAK: "Leaks",
    FAILED: "Failed legitimate steps",
}
BATCH = 250  # sequences that share a store


def batch(seeds, control=None):
    without = CONTROLS[control][1]() if control else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as folder, without:
        return play(f"sqlite:///{folder}/turnseal.db", seeds)


def row(name, counts, faults):
    kinds = Counter(kind for kind, _ in faults)
    cells = " | ".join(f"{kinds[kind]:,}" for kind in COLUMNS)
    print(f"| {name} | {counts['sequences']:,} | {cells} |", flush=True)
    return kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=10_000)
    parser.add_argument("--each", type=int, default=100, help="sequences without each control")
    parser.add_argument("--seed", type=int, default=0, help="the first sequence's")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    seeds, few = (range(args.seed, args.seed + n) for n in (args.sequences, args.each))
    counts, faults, unnoticed = Counter(), [], []
    print(f"| Control removed | Sequences | {' | '.join(COLUMNS.values())} |\n{'|---' * 6}|")
    with ProcessPoolExecutor(args.workers) as pool:
        batches = (seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH))
        for done, found in pool.map(batch, batches):
            counts, faults = counts + done, faults + found
        row("None", counts, faults)
        results = pool.map(batch, [few] * len(CONTROLS), CONTROLS)
        for (name, (kind, _)), result in zip(CONTROLS.items(), results, strict=True):
            if not row(name, *result)[kind]:
                unnoticed.append(name)
    print("\nWith every control:", ", ".join(f"{n:,} {what}" for what, n in counts.most_common()))
    for _, fault in faults[:20]:
        print(fault)
    for name in unnoticed:
        print("No count rose without:", name)
    return 1 if faults or unnoticed else 0


if __name__ == "__main__":
    sys.exit(main())
