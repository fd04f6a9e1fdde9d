"""Kill a loaded server with SIGKILL again and again, and count what was lost or released twice.

    python -m bench.crashes [--kills 100] [--workers 1] [--postgres URL] [--forget]

`--forget` deletes SQLite's log after every kill, to show that the check can fail. It exits with 1
if there is a fault. Linux only.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from tests.faults import cluster, crashing


def main(args):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = "sqlite:///turnseal.db"
        if args.postgres:
            store = stack.enter_context(cluster.new_database(args.postgres))
        deployment = cluster.Deployment(
            folder, store, stack.enter_context(cluster.obedient_model())
        )

        def after_kill():
            if args.forget:
                (folder / "turnseal.db-wal").unlink()

        told = crashing.crash(deployment, args.kills, workers=args.workers, after_kill=after_kill)
        found = crashing.faults(deployment, told)
    print(
        f"{args.kills} kills cut {len(told.cut_off):,} callers off. Acknowledged: "
        f"{len(told.turns):,} turns, {len(told.stages):,} approvals, {len(told.redeemed):,} "
        f"redeemed, {len(told.payments):,} charges."
    )
    for name, count in found.items():
        print(f"{name}: {count}")
    return bool(+found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    stores = parser.add_mutually_exclusive_group()
    stores.add_argument("--postgres", metavar="URL", help="a server to make a database on")
    stores.add_argument("--forget", action="store_true")
    sys.exit(main(parser.parse_args()))
