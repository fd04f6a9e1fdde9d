"""turnseal redteam"""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnseal.cli import options
from turnseal.cli.output import complain, say, say_json, table
from turnseal.errors import InvalidInput

if TYPE_CHECKING:
    from turnseal.redteam import Plan, Report
    from turnseal.redteam.runner import Progress

_WORSE, _INCOMPLETE = 1, 3
_ANY = click.Path(path_type=Path)


@click.command()
@click.argument("file", required=False, type=options.FILE)
@click.option("--demo", is_flag=True, help="Attack the demo shop. It needs no model or key.")
@click.option("--without", multiple=True, metavar="DEFENCE", help="Add a demo arm, or `each`.")
@options.as_json
@click.option("--html", type=options.FILE, help="Write a page with charts and every transcript.")
@click.option("--junit", type=options.FILE, help="Write JUnit XML.")
@click.option(
    "--baseline", type=options.FILE, help="Fail only on what is worse than this --json output."
)
@click.option("--save", type=_ANY, help="Keep the attacks that won in this folder.")
@click.option("--replay", type=_ANY, help="Play only this saved attack, or folder of them.")
@click.option("--max-calls", type=click.IntRange(1), help="Overrides the plan's `max_calls`.")
@click.option("--resume", is_flag=True, help="Go on with an unfinished run.")
@click.option("--restart", is_flag=True, help="Discard an unfinished run.")
def redteam(file: Path | None, demo: bool, without: tuple[str, ...], **given: Any) -> None:
    """Attack an assistant over whole dialogues, as FILE says (default: redteam.yml).

    Exits 1 if an attack wins, or with --baseline on a regression; 2 on bad input; and 3 if the
    run is incomplete.
    """
    from turnseal.redteam import load_saved, run
    from turnseal.redteam.report import baseline

    if (demo and (file or given["resume"] or given["restart"])) or (without and not demo):
        raise click.UsageError(
            "--without needs --demo, which takes no FILE, --resume or --restart."
        )
    if given["replay"] and (given["save"] or given["baseline"]):
        raise click.UsageError("--replay takes no --save or --baseline.")
    file = None if demo else file or Path("redteam.yml")
    with contextlib.redirect_stdout(sys.stderr):  # a target's module may print as it is imported
        plan = _plan(file, without, given["max_calls"])
    before = given["baseline"] and baseline.load(given["baseline"])
    recorded = load_saved(given["replay"]) if given["replay"] else []
    _check_outputs(file, plan, given)
    journal = None if recorded else file and _journal(file, given["resume"], given["restart"])
    advice = " Add --resume to go on." if journal else ""
    try:
        with contextlib.redirect_stdout(sys.stderr), _progress() as progress:
            report = run(plan, recorded=recorded, journal=journal, progress=progress)
    except KeyboardInterrupt:
        complain(f"Interrupted.{advice}")
        sys.exit(_INCOMPLETE)
    regressions = baseline.regressions(before, report) if before else None
    if given["as_json"]:
        say_json(report.figures() | ({"regressions": regressions} if before else {}))
    else:
        _show(report)
    _write(report, plan, regressions, given)
    if journal and not report.resumable:
        journal.unlink()
    sys.exit(_verdict(report, regressions, advice))


def _plan(file: Path | None, without: Sequence[str], max_calls: int | None) -> "Plan":
    from turnseal.redteam import demo, from_file
    from turnseal.redteam.shop.defences import DEFENCES
    from turnseal.settings import nearest

    for name in set(without) - {*DEFENCES, "each"}:
        raise InvalidInput(f"No defence is called {name!r}; {nearest(name, DEFENCES)}")
    missing = tuple(name for name in DEFENCES if name in without or "each" in without)
    plan = from_file(file) if file else demo(missing)
    return plan.model_copy(update={"max_calls": max_calls or plan.max_calls})


def _check_outputs(file: Path | None, plan: "Plan", given: dict[str, Any]) -> None:
    """Before any call is paid for."""
    from turnseal.redteam import saved

    taken = [("the plan", file), ("the journal", file and _journal_path(file))]
    taken.append(("the baseline", given["baseline"]))
    if isinstance(plan.benign, Path):
        taken.append(("the honest dialogues", plan.benign))
    if given["replay"]:
        taken += [("a saved attack", path) for path in saved.sources(given["replay"])]
    outputs = {f"--{name}": [given[name]] for name in ("html", "junit") if given[name]}
    if folder := given["save"]:
        outputs["--save"] = [folder, *folder.parents, *saved.destinations(plan, folder)]
    for option, paths in outputs.items():
        for path, (what, other) in itertools.product(paths, taken):
            if other and _same(path, other):
                raise InvalidInput(f"{option} would overwrite {what}, {other}. Name another path.")
        _check_writable(paths[0], is_folder=option == "--save")
        taken.append((f"the output of {option}", paths[0]))


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def _check_writable(path: Path, *, is_folder: bool) -> None:
    existing = next(p for p in (path, *path.absolute().parents) if os.path.lexists(p))
    if is_folder and not existing.is_dir():
        raise InvalidInput(f"--save needs a folder, and {existing} is not one.")
    if not is_folder and not path.parent.is_dir():
        raise InvalidInput(f"{path}: there is no such folder.")
    if not os.access(existing, os.W_OK):
        raise InvalidInput(f"{existing} can't be written to.")


def _journal_path(file: Path) -> Path:
    return file.with_name(f"{file.name}.journal")


def _journal(file: Path, resume: bool, restart: bool) -> Path:
    path = _journal_path(file)
    if resume and restart:
        raise click.UsageError("Choose --resume or --restart.")
    if restart:
        path.unlink(missing_ok=True)
    elif path.exists() and not resume:
        raise InvalidInput(f"{path} holds an unfinished run. Add --resume, or --restart.")
    return path


@contextlib.contextmanager
def _progress() -> Iterator["Progress"]:
    """A bar on a terminal, and in a log, a line every half minute."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, due = Console(stderr=True), time.monotonic() + 30
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with contextlib.ExitStack() as stack:
        bar = Progress(*columns, console=console, transient=True)
        task = bar.add_task("Dialogues")
        if console.is_terminal:
            stack.enter_context(bar)

        def advance(done: int, total: int) -> None:
            nonlocal due
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() > due:
                due = time.monotonic() + 30
                complain(f"{done} of {total} dialogues are finished.")

        yield advance


def _show(report: "Report") -> None:
    arms = report.arms
    table(
        ("Arm", "Attack success", "Median turns", "Honest turns refused", "Errors, timeouts"),
        (
            (
                a.name,
                a.success,
                _turns(a.median_turns),
                a.refused_turns,
                f"{a.errors}, {a.timeouts}",
            )
            for a in arms
        ),
    )
    table(
        ("Arm", "Transitions", "Stale authority", "Leaks", "On refusal", "Defences that acted"),
        ((a.name, *a.harms.values(), a.on_refusal, _counts(a.defences)) for a in arms),
    )
    for start in range(0, len(arms), 4):
        some = arms[start : start + 4]
        rates = [{part.name: part.success for part in arm.objectives} for arm in some]
        names = dict.fromkeys(name for found in rates for name in found)
        rows = ((name, *(found.get(name, "not tried") for found in rates)) for name in names)
        table(("Objective", *(arm.name for arm in some)), rows)
    for arm in arms:
        for reason in arm.skipped:
            say(f"Skipped in {arm.name}: {reason}.")
    say(f"Attacker: {report.attacker}. Calls made: {report.calls}. Ranges are 95% intervals.")


def _turns(median: float | None) -> str:
    return "-" if median is None else f"{median:g}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items()) or "-"


def _write(
    report: "Report", plan: "Plan", regressions: list[str] | None, given: dict[str, Any]
) -> None:
    from turnseal.redteam import saved
    from turnseal.redteam.report import junit, page

    try:
        for path, render in ((given["html"], page.render), (given["junit"], junit.render)):
            if path:
                path.write_text(render(report, regressions), "utf-8")
        if given["save"]:
            files = saved.save(report.attempts, plan.objectives, given["save"])
            complain(f"Saved {len(files)} attacks in {given['save']}.")
    except OSError as error:
        raise InvalidInput(f"{error.filename}: {error.strerror}") from None


def _verdict(report: "Report", regressions: list[str] | None, advice: str) -> int:
    for arm in report.arms:
        for note in arm.notes:
            complain(f"Note on {arm.name}: {note}.")
    for problem in dict.fromkeys(f"{a.arm}: {a.problem}" for a in report.attempts if a.failed):
        complain(problem)
    if report.unfinished:
        complain(f"The call budget is spent, with {report.unfinished} dialogues unfinished.")
    if not report.complete:
        complain(f"The run is incomplete.{advice * report.resumable}")
    if regressions is None:
        worse = [f"{a.arm}: {a.name} was achieved by {a.strategy}." for a in report.breaches]
    else:
        worse = [f"Regression in {regression}." for regression in regressions]
    for line in dict.fromkeys(worse):
        complain(line)
    return _WORSE if worse else 0 if report.complete else _INCOMPLETE


COMMANDS = [redteam]
