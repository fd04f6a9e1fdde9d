"""turnseal scan and turnseal replay"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from turnseal.cli import options
from turnseal.cli.output import complain, say, say_json, table
from turnseal.cli.reading import Reading

_LISTED = 20  # rows in a readable summary
_files = click.argument(
    "files", nargs=-1, required=True, type=click.Path(dir_okay=False, path_type=Path)
)


@click.command()
@_files
@options.config
@options.as_json
def scan(files: Sequence[Path], config: Path | None, as_json: bool) -> None:
    """Play conversations through the scanners and the monitor.

    Exits 0 if nothing is flagged, 1 if something is, and 2 on bad input.
    """
    from msgspec import structs

    from turnseal.guard import recorded
    from turnseal.guard.screen import Screen

    settings = options.load(config)
    screen = Screen(settings) if settings.detectors else None
    if screen is None:
        complain("The config has `detectors: false`, so nothing can be flagged.")
    reading, causes, listed, flagged = Reading(files, as_json), Counter[str](), [], 0
    for row in reading:
        result = recorded.scan(screen, settings, row.messages)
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
@options.as_json
def replay(files: Sequence[Path], config: Path | None, as_json: bool) -> None:
    """Show what the gate would have decided on recorded tool calls.

    Exits 0 if every call is allowed, 1 if any is stopped, and 2 on bad input.
    """
    from turnseal.guard.recorded import Rehearsal

    rehearsal = Rehearsal(options.load(config))
    reading, causes, calls = Reading(files, as_json), Counter[str](), 0
    listed: list[Sequence[object]] = []
    for row in reading:
        decisions = rehearsal.replay(row.principal, row.messages)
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


def _summarise(
    headings: Sequence[str], listed: Sequence[Sequence[object]], total: int, causes: Counter[str]
) -> None:
    if listed:
        table(headings, listed)
        if total > len(listed):
            say(f"  and {total - len(listed):,} more: --json lists them all.")
        table(("Cause", "Count"), causes.most_common())


COMMANDS = [scan, replay]
