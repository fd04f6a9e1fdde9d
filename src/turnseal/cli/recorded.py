"""turnseal scan and turnseal replay"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from turnseal.cli import options
from turnseal.cli.output import complain, say, say_json, table
from turnseal.cli.reading import Reading
from turnseal.cli.rows import Row

if TYPE_CHECKING:
    from turnseal.gate import Decision
    from turnseal.guard.recorded import Scan

_LISTED = 20  # rows in a readable summary
_files = click.argument("files", nargs=-1, required=True, type=options.FILE)
_workers = click.option(
    "--workers",
    type=click.IntRange(1, 60),
    default=min(os.cpu_count() or 1, 8),
    help="Processes for a long run. Default: one a core, up to 8.",
)


@click.command()
@_files
@options.config
@_workers
@options.as_json
def scan(files: Sequence[Path], config: Path | None, workers: int, as_json: bool) -> None:
    """Play conversations through the scanners and the monitor.

    Exits 0 if nothing is flagged, 1 if something is, and 2 on bad input.
    """
    reading, causes, listed, flagged = Reading(files, as_json), Counter[str](), [], 0
    for row, result in reading.played(partial(_scanner, config), _usable(workers, config)):
        flagged += result.flagged
        if as_json:
            say_json({"id": row.id} | structs.asdict(result))
        elif result.flagged:
            causes.update({finding.scanner for finding in result.findings})
            causes.update([f"level {result.level}"] * (result.level != "normal"))
            if flagged <= _LISTED:
                found = [f"messages[{f.message}]: {f.scanner} {f.score}" for f in result.findings]
                listed.append((row.id, result.level, found))
    if not as_json:
        _summarise(("Conversation", "Level", "Findings"), listed, flagged, causes)
        share = flagged / max(reading.rows, 1)
        say(f"{flagged:,} of {reading.rows:,} conversations flagged ({share:.1%}), {reading.pace}.")
    reading.exit(bool(flagged))


@click.command()
@_files
@options.config
@_workers
@options.as_json
def replay(files: Sequence[Path], config: Path | None, workers: int, as_json: bool) -> None:
    """Show what the gate would have decided on recorded tool calls.

    Exits 0 if every call is allowed, 1 if any is stopped, and 2 on bad input.
    """
    reading, causes, calls = Reading(files, as_json), Counter[str](), 0
    listed: list[Sequence[object]] = []
    for row, decisions in reading.played(partial(_replayer, config), _usable(workers, config)):
        calls += len(decisions)
        for d in (decision for decision in decisions if not decision.released):
            causes[f"{d.tool}: {d.decision} by `{d.rule}`"] += 1
            if len(listed) < _LISTED:
                listed.append((row.id, d.tool, d.decision, d.reason))
        if as_json:
            fields = ("tool", "decision", "rule", "reason")
            shown = [{name: getattr(d, name) for name in fields} for d in decisions]
            say_json({"id": row.id, "calls": shown})
    if not as_json:
        _summarise(("Conversation", "Tool", "Decision", "Reason"), listed, causes.total(), causes)
        say(f"{causes.total():,} of {calls:,} calls stopped, {reading.rows:,} runs {reading.pace}.")
    reading.exit(bool(causes))


def _scanner(config: Path | None) -> Callable[[Row], "Scan"]:
    from multiprocessing import parent_process

    from turnseal.guard import recorded
    from turnseal.guard.screen import Screen

    settings = options.load(config)
    screen = Screen(settings) if settings.detectors else None
    if screen is None and not parent_process():
        complain("The config has `detectors: false`, so nothing can be flagged.")
    return lambda row: recorded.scan(screen, settings, row.messages)


def _replayer(config: Path | None) -> Callable[[Row], list["Decision"]]:
    from turnseal.guard.recorded import Rehearsal

    rehearsal = Rehearsal(options.load(config))
    return lambda row: rehearsal.replay(row.principal, row.messages)


def _usable(workers: int, config: Path | None) -> int:
    """Each worker reads the config for itself, which it can't do from a pipe or a descriptor."""
    passing = config and (not config.is_file() or str(config).startswith(("/dev/", "/proc/")))
    return 1 if passing else workers


def _summarise(
    headings: Sequence[str], listed: Sequence[Sequence[object]], total: int, causes: Counter[str]
) -> None:
    if listed:
        table(headings, listed)
        if total > len(listed):
            say(f"  and {total - len(listed):,} more: --json lists them all.")
        table(("Cause", "Count"), causes.most_common())


COMMANDS = [scan, replay]
