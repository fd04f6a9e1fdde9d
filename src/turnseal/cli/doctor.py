"""turnseal doctor"""

import logging
import sys
from collections import Counter
from pathlib import Path

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, table


@click.command()
@options.config
@options.store
@options.as_json
def doctor(config: Path | None, store: str | None, as_json: bool) -> None:
    """Send harmless probes through the live config and store. Exits 1 if one fails."""
    from turnseal.guard.core import Core
    from turnseal.operate.doctor import examine

    settings = options.load(config, store)
    core = Core(settings, options.open_store(settings, create=True))
    core.screen  # noqa: B018  A scanner that can't be built is bad input, not a failed probe.
    logging.getLogger("turnseal.alerts").setLevel(logging.ERROR)  # they are printed below
    results = examine(core)
    failed = [result.name for result in results if result.status == "failed"]
    if as_json:
        say_json({"ok": not failed, "results": results})
    else:
        rows = [(r.name, "FAILED" if r.name in failed else r.status, r.detail) for r in results]
        table(("Probe", "Result", "Detail"), rows)
        counts = Counter(result.status for result in results)
        ending = f"{len(failed)} FAILED: {', '.join(failed)}" if failed else "none failed"
        say(f"{counts['passed']} passed, {counts['skipped']} skipped, {ending}.")
    sys.exit(1 if failed else 0)


COMMANDS = [doctor]
