"""turnseal approvals"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, when
from turnseal.visible import exact

if TYPE_CHECKING:
    from turnseal.gate import Approval
    from turnseal.guard.operator import Operator


@click.group()
def approvals() -> None:
    """Calls that wait for a person."""


@approvals.command("list")
@click.option("--status", default="pending", show_default=True)
@options.as_json
@options.operator
def list_(operator: "Operator", status: str, as_json: bool) -> None:
    """List approvals, with their exact arguments."""
    list_pages(operator.approvals, "approvals", status, as_json)


def list_pages(
    read: Callable[..., "list[Approval]"], what: str, status: str, as_json: bool
) -> None:
    after = ""
    while page := read(status, after=after):
        for approval in page:
            show_approval(approval, as_json)
        after = page[-1].id
    if not after and not as_json:
        say(f"No {what} are {status}.")


@approvals.command()
@click.argument("id")
@options.as_json
@options.operator
def show(operator: "Operator", id: str, as_json: bool) -> None:
    """Show one approval."""
    show_approval(operator.approval(id), as_json)


def _verdict(verb: str, help: str) -> None:
    @approvals.command(verb, help=help)
    @click.argument("id")
    @options.as_json
    @options.operator
    def command(operator: "Operator", id: str, as_json: bool) -> None:
        show_approval(getattr(operator, verb)(id), as_json)


_verdict("approve", "Let the call run once, with exactly these arguments.")
_verdict("reject", "Refuse the call.")
_verdict("skip", "Close the request without running the call or ruling on it.")


def show_approval(approval: "Approval", as_json: bool) -> None:
    if as_json:
        return say_json(approval)
    a = approval
    until = f", until {when(a.expires_at)}" if a.expires_at else ""
    say(f"{a.id}  {a.status}{until}")
    where = f" in {a.environment}" if a.environment else ""
    say(f"  {a.tool}{where}, for {a.user} in tenant {a.tenant}")
    if a.reason:
        say(f"  {'For the user to confirm' if a.rule == 'confirm' else 'Why'}: {a.reason}.")
    for name, value in a.arguments.items():
        say(f"    {exact(name)}: {exact(value)}")
        for part, origins in a.origins.get(name, {}).items():
            say(f"        {exact(part)} came from: {', '.join(origins)}")
    say("")


COMMANDS = [approvals]
