"""turnseal quarantine"""

from typing import TYPE_CHECKING, Any

import click

from turnseal.cli import options
from turnseal.cli.memory import show
from turnseal.cli.output import say, say_json

if TYPE_CHECKING:
    from turnseal.guard.operator import Operator
    from turnseal.guard.repair import Incident


@click.group()
def quarantine() -> None:
    """Take poisoned memory out of use, and repair what came from it."""


@quarantine.command()
@click.argument("record", required=False)
@click.option("--writer")
@click.option("--source")
@click.option("--tenant", help="Needed only if it is in several.")
@click.option("--reason", default="")
@click.option("--preview", is_flag=True, help="Report, and change nothing.")
@options.as_json
@options.operator
def add(operator: "Operator", as_json: bool, **what: Any) -> None:
    """Quarantine a record, a writer or a source, with all that derives from it."""
    _show(operator.memory.quarantine(**what), as_json)


@quarantine.command("list")
@options.as_json
@options.operator
def list_(operator: "Operator", as_json: bool) -> None:
    """List the incidents in force."""
    for incident in operator.memory.incidents():
        _show(incident, as_json)


@quarantine.command()
@click.argument("incident")
@options.as_json
@options.operator
def snapshot(operator: "Operator", incident: str, as_json: bool) -> None:
    """Read the held records. It takes an admin, and is audited."""
    show(operator.memory.snapshot(incident), as_json)


@quarantine.command()
@click.argument("incident")
@options.as_json
@options.operator
def repair(operator: "Operator", incident: str, as_json: bool) -> None:
    """Write the held summaries again, from their clean sources."""
    show(operator.memory.repair(incident), as_json)


@quarantine.command()
@click.argument("incident")
@options.operator
def release(operator: "Operator", incident: str) -> None:
    """Undo a quarantine."""
    operator.memory.release(incident)
    say(f"Released {incident}.")


def _show(incident: "Incident", as_json: bool) -> None:
    if as_json:
        return say_json(incident)
    i = incident
    say(f"{i.id or 'Preview'}  {i.by} {i.name}, tenant {i.tenant}. {i.reason}".strip())
    say(f"  Records: {len(i.records):,}. Conversations shown any: {len(i.conversations):,}.")
    for each in i.reconfirm:
        say(f"  Ask {each.user} again for `{each.name}` ({each.purpose}).")


COMMANDS = [quarantine]
