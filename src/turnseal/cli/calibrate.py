"""turnseal calibrate"""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import complain, say, say_json, table
from turnseal.cli.reading import Reading
from turnseal.errors import ConfigError, InvalidInput

if TYPE_CHECKING:
    from turnseal.operate.calibration import Summary
    from turnseal.operate.sample import Played, Player, Recording


def _share(_context: click.Context, _parameter: click.Parameter, value: float) -> float:
    if not 1e-6 <= value < 1:  # unlike click's range, this refuses nan
        raise click.BadParameter("it is a share from 0.000001 to below 1, such as 0.01 for 1%.")
    return value


@click.command()
@click.argument("files", nargs=-1, required=True, type=options.FILE)
@click.option(
    "--budget",
    default=0.01,
    show_default=True,
    callback=_share,
    help="The share of benign conversations that may be flagged.",
)
@click.option(
    "--attacks", multiple=True, type=options.FILE, help="Its unlabelled rows are attacks."
)
@click.option("--out", default="thresholds.yml", show_default=True, type=options.FILE)
@click.option("--report", default="calibration.html", show_default=True, type=options.FILE)
@click.option("--force", is_flag=True, help="Overwrite those two files.")
@click.option("--keep-scanners", is_flag=True, help="Move only the ladder.")
@options.config
@options.as_json
def calibrate(
    files: Sequence[Path],
    budget: float,
    attacks: Sequence[Path],
    out: Path,
    report: Path,
    force: bool,
    keep_scanners: bool,
    config: Path | None,
    as_json: bool,
) -> None:
    """Fit thresholds to recorded conversations and a false-alarm budget.

    Exits 0 if the budget is met on the sample, 1 if it can't be, and 2 on bad input.
    """
    from msgspec import structs

    from turnseal.config import DEFAULT_FILE
    from turnseal.operate import calibration, thresholds
    from turnseal.operate.report import render
    from turnseal.operate.sample import Player

    settings, source = options.load(config), config or DEFAULT_FILE
    if not settings.detectors:
        raise ConfigError("The config has `detectors: false`, so there is nothing to calibrate.")
    typed = source.read_text("utf-8-sig") if source.exists() else ""
    _check_outputs(out, report, [*files, *attacks, source], force)
    recordings = _read(files, attacks)
    player = Player(settings)
    sample = list(_play(player, recordings))
    result = calibration.calibrate(player, sample, budget, scanners=not keep_scanners)
    summary = result.summary
    _write(report, render(result), force)
    if summary.met:
        _write(out, thresholds.fragment(result.fit.thresholds, typed), force)
    elif out.exists():
        complain(f"{out} is stale: it is from an earlier run, and was left as it is.")
    if as_json:
        written = {"out": str(out) if summary.met else None, "report": str(report)}
        say_json(structs.asdict(summary) | written)
    else:
        _summarise(summary)
        say(f"Wrote {out} and {report}." if summary.met else f"Wrote {report}, and no thresholds.")
    sys.exit(0 if summary.met else 1)


def _check_outputs(out: Path, report: Path, inputs: Sequence[Path], force: bool) -> None:
    """Before the work, which can take minutes."""
    if out.resolve() == report.resolve():
        raise InvalidInput("--out and --report name the same file.")
    for path in (out, report):
        if not path.parent.is_dir():
            raise InvalidInput(f"{path}: there is no folder {path.parent}.")
        if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
            raise InvalidInput(f"{path} is an input, and is never overwritten. Name another file.")
        if os.path.lexists(path) and not force:
            raise InvalidInput(f"{path} exists. Name another file, or overwrite it with --force.")


def _read(files: Sequence[Path], attacks: Sequence[Path]) -> list["Recording"]:
    """All rows or none: thresholds from a part of the sample would pass for the whole's."""
    from turnseal.operate.sample import Recording, is_attack, label_in

    recordings, bad = [], 0
    for path, unlabelled in [*((p, False) for p in files), *((p, True) for p in attacks)]:
        reading = Reading([path], as_json=False)
        for row in reading:
            try:
                attack = is_attack(label_in(row.fields), unlabelled=unlabelled)
                recordings.append(Recording(row.id, path.name, attack, row.messages))
            except InvalidInput as error:
                complain(f"{path}, row {row.id!r}: {error}")
                bad += 1
        bad += reading.bad
    if bad:
        total = bad + len(recordings)
        raise InvalidInput(f"{bad:,} of {total:,} rows could not be read, so nothing was written.")
    if all(recording.attack for recording in recordings):
        raise InvalidInput("There is no benign conversation to measure false alarms on.")
    return recordings


def _play(player: "Player", recordings: Sequence["Recording"]) -> Iterator["Played"]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    hidden = not console.is_terminal
    return map(
        player.play, track(recordings, "Playing", console=console, transient=True, disable=hidden)
    )


def _write(path: Path, text: str, force: bool) -> None:
    try:
        with path.open("w" if force else "x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None


def _summarise(summary: "Summary") -> None:
    today, proposed = summary.today, summary.proposed
    columns = [today, proposed] if proposed else [today]
    rows: list[Sequence[object]] = [("False alarms", *(c.false_alarms for c in columns))]
    if today.caught.of:
        rows.append(("Attacks caught", *(c.caught for c in columns)))
    for name, value in today.thresholds.items():
        if name == "steer" or columns[-1].thresholds[name] != value:
            rows.append((name, *(c.thresholds[name] for c in columns)))
    table(("", "Today", "Proposed")[: 1 + len(columns)], rows)
    for line in (summary.verdict, *summary.notes):
        say(line)


COMMANDS = [calibrate]
