"""turnseal alerts"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, table, when
from turnseal.errors import ConfigError, NotFound

if TYPE_CHECKING:
    from turnseal.guard.operator import Operator


@click.group()
def alerts() -> None:
    """Webhooks and notices."""


@alerts.command()
@options.config
def test(config: Path | None) -> None:
    """Send a harmless message to each destination. Exits 1 if any fails."""
    from turnseal.alerts import destinations, wording
    from turnseal.alerts.notices import Notice
    from turnseal.store import new_id
    from turnseal.store.tenants import EVERY_TENANT

    settings = options.load(config)
    public_url = settings.server.public_url
    if not (found := destinations.configured(settings.alerts, public_url)):
        raise ConfigError("The config has no `alerts.webhooks` or `alerts.notices`.")
    if not public_url:
        say("Set `server.public_url` for links to the console.")
    failed = False
    for destination in found:
        notice = Notice(new_id("msg"), wording.TEST, time.time(), EVERY_TENANT, new_id("test"), {})
        problem = destinations.attempt(destination, [notice])
        say(f"{destination.name}: {f'failed: {problem}' if problem else 'sent'}")
        failed |= bool(problem)
    click.get_current_context().exit(int(failed))


@alerts.command()
@options.as_json
@options.operator
def status(operator: "Operator", as_json: bool) -> None:
    """Show what is pending or has failed, for each destination."""
    from turnseal.alerts import outbox
    from turnseal.guard.access import require
    from turnseal.store.tenants import EVERY_TENANT

    with operator.access.acting("viewer") as (tx, me):
        require(me, EVERY_TENANT)
        standings = outbox.standings(tx)
    if as_json:
        say_json(standings)
    elif not standings:
        say("No guard with a destination has started on this store.")
    else:
        table(
            ["Destination", "Pending", "Since", "Failed", "Sent", "Lost", "Problem", "Last seen"],
            (
                [
                    *(s.name, s.pending, when(s.oldest) if s.oldest else "", s.failed),
                    *(s.sent, s.lost, s.problem, when(s.seen_at)),
                ]
                for s in standings
            ),
        )


@alerts.command()
@click.argument("destination")
@options.operator
def retry(operator: "Operator", destination: str) -> None:
    """Have the server send a destination's pending and failed messages now."""
    from turnseal import audit
    from turnseal.alerts import outbox
    from turnseal.guard.access import require
    from turnseal.store.tenants import EVERY_TENANT

    with operator.access.acting("admin") as (tx, me):
        require(me, EVERY_TENANT)
        if destination not in outbox.names(tx):
            raise NotFound(
                f"There is no destination {destination!r}. See `turnseal alerts status`."
            )
        count = outbox.retry(tx, destination)
        action = f"alerts retry {destination}"
        audit.record(tx, tx.owner(EVERY_TENANT), "access", "", action=action, by=me.name)
    say(f"{count} will be sent again.")


COMMANDS = [alerts]
