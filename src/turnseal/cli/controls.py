"""turnseal freeze, kill, grant, controls, lift and account"""

from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import complain, say, say_json, when

if TYPE_CHECKING:
    from turnseal.gate.controls import Control
    from turnseal.guard.operator import Operator

_reason = click.option("--reason", default="", help="Kept in the audit log.")
_tenant = click.option("--tenant", help="Default: your own; see the manual if you have all.")
_user = click.option("--user", help="Only this user.")


@click.command()
@_reason
@_tenant
@options.as_json
@options.operator
def freeze(operator: "Operator", reason: str, tenant: str | None, as_json: bool) -> None:
    """Deny every tool that isn't `frozen_ok`, until the freeze is lifted."""
    _imposed(operator, operator.freeze(reason, tenant=tenant), as_json)


@click.command()
@_reason
@_tenant
@_user
@options.as_json
@options.operator
def kill(
    operator: "Operator", reason: str, tenant: str | None, user: str | None, as_json: bool
) -> None:
    """Deny every tool, until the kill switch is lifted."""
    _imposed(operator, operator.kill(reason, user=user, tenant=tenant), as_json)


@click.command()
@click.argument("tool")
@click.option("--for", "duration", default="15m", show_default=True, help="At most 24h.")
@_reason
@_tenant
@_user
@options.as_json
@options.operator
def grant(
    operator: "Operator",
    tool: str,
    duration: str,
    reason: str,
    tenant: str | None,
    user: str | None,
    as_json: bool,
) -> None:
    """Give break-glass access to one tool, for a while."""
    _imposed(operator, operator.grant(tool, duration, reason, user=user, tenant=tenant), as_json)


@click.command()
@options.as_json
@options.operator
def controls(operator: "Operator", as_json: bool) -> None:
    """List the freezes, kill switches and grants in force."""
    listing = operator.controls()
    for control in listing:
        _show(control, as_json)
    if not listing and not as_json:
        say("No freeze, kill switch or grant is in force.")


@click.command()
@click.argument("id")
@options.operator
def lift(operator: "Operator", id: str) -> None:
    """End a freeze, kill switch or grant."""
    say(f"Lifted {operator.lift(id).id}.")


@click.command()
@click.argument("user")
@click.option("--tenant", help="Default: the one that knows the user.")
@click.option("--clear", is_flag=True, help="Set it to zero.")
@options.operator
def account(operator: "Operator", user: str, tenant: str | None, clear: bool) -> None:
    """Show or clear the risk that a user carries between conversations."""
    score = operator.account(user, tenant=tenant, clear=clear)
    say(f"The account score of {user} {'was' if clear else 'is'} {score}." + " Cleared." * clear)


def _imposed(operator: "Operator", control: "Control", as_json: bool) -> None:
    _show(control, as_json)
    if operator.misses(control):
        complain("Nobody that this covers has a conversation yet. Check the names.")
    if not operator.core.enforced:
        complain("The config has `mode: observe`, so this is recorded and stops nothing.")


def _show(control: "Control", as_json: bool) -> None:
    if as_json:
        return say_json(control)
    c = control
    whom = "every tenant" if c.tenant == "*" else f"tenant {c.tenant}"
    parts = (
        c.tool,
        f"for {c.user} in {whom}" if c.user else f"for {whom}",
        f"until {when(c.expires_at) if c.expires_at else 'lifted'}",
        f"by {c.by}",
        c.reason,
    )
    say(f"{c.id}  {', '.join(filter(None, parts))}")


COMMANDS = [freeze, kill, grant, controls, lift, account]
