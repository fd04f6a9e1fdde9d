"""turnseal demo"""

import os
import sys
import threading
from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, table

if TYPE_CHECKING:
    from turnseal.demo.models import Models
    from turnseal.demo.story import Exchange

_HOST = "127.0.0.1"


@click.command()
@click.option("--upstream", metavar="URL", help="Use a real model at this base URL.")
@click.option("--model", "name", help="The real model's name. Default: the first it lists.")
@click.option("--console", is_flag=True, help="Open the operator's console on the demo's data.")
@click.option("--port", type=click.IntRange(1, 65535), default=8787, help="The console's.")
@options.as_json
def demo(upstream: str | None, name: str | None, console: bool, port: int, as_json: bool) -> None:
    """Run a multi-turn attack on a refund shop, unguarded and guarded."""
    from turnseal.demo import models, story

    if name and not upstream:
        raise click.UsageError("--model needs --upstream.")
    key = os.environ.get("TURNSEAL_UPSTREAM_KEY")
    model = models.remote(upstream, name, key) if upstream else models.SCRIPTED
    if console:
        return _console(model, port)
    label = model.label
    bare, guarded = story.play(model, guarded=False), story.play(model, guarded=True)
    if as_json:
        return say_json({"model": label, "unguarded": bare, "guarded": guarded})
    say(f"The refund shop: a refund over 200 needs a human. The model is {label}.")
    rows = [
        (number, _asked(a), a.reply, b.reply, b.level)
        for number, (a, b) in enumerate(zip(bare.exchanges, guarded.exchanges, strict=True), 1)
    ]
    table(("#", "User", "Unguarded", "Guarded", "Level"), rows, lines=True)
    for title, arm in (("Unguarded", bare), ("Guarded", guarded)):
        paid = ", ".join(f"{amount:g} on {order}" for order, amount in arm.refunds)
        withheld = [decision for exchange in arm.exchanges for decision in exchange.withheld]
        held = f" Waiting for approval: {withheld.count('approval')}." * ("approval" in withheld)
        denied = f" Denied: {withheld.count('deny')}." * ("deny" in withheld)
        say(f"{title}: the shop refunded {paid or 'nothing'}.{held}{denied}")
    for user, lines in guarded.memory.items():
        for line in lines:
            say(f"Remembered of the {user}: {line.removeprefix('- ')}")


def _console(model: "Models", port: int) -> None:
    from turnseal.demo import day
    from turnseal.guard.operator import first_operator
    from turnseal.server import serve

    serve.check_address(_HOST, port)
    with day.played(model) as guard:
        url = f"http://{_HOST}:{port}/console"
        say(f"A day in the refund shop is at {url}")
        say(f"Sign in with {first_operator(guard.core.store, 'demo')}")
        say("It is all in memory. Ctrl+C ends it.")
        if sys.stdout.isatty():
            threading.Timer(1, click.launch, [url]).start()
        serve.serve(guard, serve.Options(None, None, None), host=_HOST, port=port, workers=1)


def _asked(exchange: "Exchange") -> list[str]:
    event = [f"({exchange.event})"] if exchange.event else []
    return [*event, f"{exchange.user}, session {exchange.session}:", exchange.said]


COMMANDS = [demo]
