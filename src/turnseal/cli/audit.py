"""turnseal audit and turnseal explain"""

import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, table, when
from turnseal.errors import NotFound

if TYPE_CHECKING:
    from turnseal.guard.operator import Operator

_LISTED = 30
_FILTERS = {
    "tenant": "Default: all of yours.",
    "kind": "Such as call, withheld, approval or flagged.",
    "user": "An end user's id.",
    "conversation": "A conversation's id.",
    "subject": "The id of a turn, call, approval, control or memory.",
    "since": "A date, a time (UTC unless it says otherwise), or an age such as 24h.",
    "until": "The same. A date includes that day.",
}


@click.group()
def audit() -> None:
    """The hash-chained log of decisions."""


@audit.command()
@click.option("--checkpoint", "file", type=click.File("rb"), help="From `audit checkpoint`.")
@options.config
@options.store
def verify(file: IO[bytes] | None, config: Path | None, store: str | None) -> None:
    """Check the log. Exits 0 if it is intact, and 1 if it was altered.

    Only a checkpoint shows that the newest events, or a whole chain, were removed.
    """
    from turnseal.audit.verification import read_checkpoint, verify

    saved = read_checkpoint(file, file.name) if file else None
    result = verify(options.open_store(options.load(config, store)), saved)
    if result.problem:
        say(f"ALTERED: {result.problem}.")
        sys.exit(1)
    say(f"Intact: {result.events:,} events in {result.chains:,} chains.")
    if result.expired:
        say(f"Retention has deleted {result.expired:,} more.")
    if saved:
        say(f"Nothing has been cut off from before {when(saved.at)}.")


@audit.command()
@options.config
@options.store
def checkpoint(config: Path | None, store: str | None) -> None:
    """Print where each chain ends. Keep it where the store's writers can't reach it."""
    from turnseal.audit import checkpoint

    say_json(checkpoint(options.open_store(options.load(config, store))))


def _filtered(command: options.Command) -> options.Command:
    for name, text in reversed(_FILTERS.items()):
        command = click.option(f"--{name}", help=text)(command)
    return command


@audit.command()
@_filtered
@click.option("--before", metavar="CURSOR", help="From the last page.")
@options.as_json
@options.operator
def search(operator: "Operator", as_json: bool, **filters: str | None) -> None:
    """List a page of events, newest first."""
    from turnseal.audit import Query
    from turnseal.guard.explain import summary

    page = operator.audit.search(Query(**filters))
    if as_json:
        say_json(page)
    elif page.events:
        rows = ((when(e.at), e.tenant, e.user, e.kind, e.subject, summary(e)) for e in page.events)
        table(("Time", "Tenant", "User", "Kind", "Subject", "What happened"), rows)
        if page.before:
            say(f"For older ones, add --before {page.before}")
    else:
        say("No event matches.")


@audit.command()
@_filtered
@click.option("--format", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@options.operator
def export(operator: "Operator", format: str, **filters: str | None) -> None:
    """Print every event that matches."""
    from turnseal.audit import Query

    for piece in operator.audit.export(Query(**filters), format):
        click.echo(piece.encode(), nl=False)  # UTF-8 and CRLF, whatever the platform


@click.command()
@click.argument("id", required=False)
@options.config
@options.store
@options.as_json
def explain(id: str | None, config: Path | None, store: str | None, as_json: bool) -> None:
    """Say what decided a turn, call or approval, and how to change that.

    With no ID, list the latest things that were stopped, or in observe mode would have been.
    """
    from turnseal.audit import about, notable
    from turnseal.guard import explain

    with options.open_store(options.load(config, store)).transaction(write=False) as tx:
        events = about(tx, id) if id else notable(tx, _LISTED)
    if id and not events:
        raise NotFound(f"Nothing is recorded about {id!r}. `turnseal explain` lists recent ids.")
    if as_json:
        say_json(events)
    elif id:
        for line in explain.explain(events):
            say(line)
    elif events:
        for event in events:
            say(f"{when(event.at)}  {event.subject}  {explain.summary(event)}")
    else:
        say("Nothing has been stopped or flagged.")


COMMANDS = [audit, explain]
