"""turnseal audit and turnseal explain"""

import sys
from pathlib import Path

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, when
from turnseal.errors import NotFound

_LISTED = 30


@click.group()
def audit() -> None:
    """The hash-chained log of decisions."""


@audit.command()
@options.config
@options.store
def verify(config: Path | None, store: str | None) -> None:
    """Check the log. Exits 0 if it is intact, and 1 if it was altered."""
    from turnseal.audit import verify

    result = verify(options.open_store(options.load(config, store)))
    if result.problem:
        say(f"ALTERED: {result.problem}.")
        sys.exit(1)
    say(f"Intact: {result.events:,} events in {result.chains:,} chains.")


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
