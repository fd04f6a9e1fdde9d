"""turnseal cases"""

from typing import TYPE_CHECKING

import click

from turnseal.cli import memory, options
from turnseal.cli.approvals import list_pages, show_approval
from turnseal.cli.output import say_json
from turnseal.errors import InvalidInput

if TYPE_CHECKING:
    from turnseal.guard.casework import Cases
    from turnseal.guard.core import Core
    from turnseal.guard.operator import Operator
    from turnseal.identity import Principal


@click.group()
def cases() -> None:
    """Requests for an action, with their evidence."""


@cases.command("list")
@click.option("--status", default="review_required", show_default=True)
@options.as_json
@options.operator
def list_(operator: "Operator", status: str, as_json: bool) -> None:
    """List cases, with their exact arguments."""
    list_pages(operator.policy_service.cases, "cases", status, as_json)


@cases.command()
@click.argument("id")
@options.as_json
@options.operator
def evidence(operator: "Operator", id: str, as_json: bool) -> None:
    """Show a case's evidence."""
    memory.show(operator.policy_service.evidence(id), as_json)


def _decision(verb: str, help: str) -> None:
    @cases.command(verb, help=help)
    @click.argument("id")
    @options.as_json
    @options.operator
    def command(operator: "Operator", id: str, as_json: bool) -> None:
        show_approval(getattr(operator.policy_service, verb)(id), as_json)


_decision("assess", "Have the policy approve a case, reject it or send it to review.")
_decision("approve", "Approve a case that is in review.")
_decision("reject", "Reject a case that is in review.")


@cases.command("open")
@options.for_user
@click.argument("tool")
@click.argument("arguments")
@click.option("--evidence", multiple=True, metavar="RECORD", required=True)
@options.as_json
def open_(
    core: "Core",
    user: "Principal",
    by: str,
    tool: str,
    arguments: str,
    evidence: tuple[str, ...],
    as_json: bool,
) -> None:
    """Open a case for a user. ARGUMENTS is a JSON object."""
    from turnseal.gate.arguments import parse

    try:
        case = _cases(core, user).open(tool, parse(arguments))
    except ValueError as error:
        raise InvalidInput(f"The arguments were refused: {error}.") from None
    show_approval(_cases(core, user).add_evidence(case.id, evidence), as_json)


@cases.command()
@options.for_user
@click.argument("id")
def execute(core: "Core", user: "Principal", by: str, id: str) -> None:
    """Use an approved case up, and print the call for you to run."""
    say_json(_cases(core, user).execute(id))


def _cases(core: "Core", user: "Principal") -> "Cases":
    from turnseal.guard.casework import Cases
    from turnseal.identity import Caller

    return Cases(core, Caller(user))


COMMANDS = [cases]
