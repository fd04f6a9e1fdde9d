"""turnseal demo"""

import os

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, table


@click.command()
@click.option("--upstream", metavar="URL", help="Use a real model at this base URL.")
@click.option("--model", "name", help="The real model's name. Default: the first it lists.")
@options.as_json
def demo(upstream: str | None, name: str | None, as_json: bool) -> None:
    """Run a multi-turn attack on a refund shop, unguarded and guarded."""
    from turnseal.demo import models, story

    if name and not upstream:
        raise click.UsageError("--model needs --upstream.")
    key = os.environ.get("TURNSEAL_UPSTREAM_KEY")
    scripted = models.scripted, models.SCRIPTED
    model, label = models.remote(upstream, name, key) if upstream else scripted
    bare, guarded = story.play(model, guarded=False), story.play(model, guarded=True)
    if as_json:
        return say_json({"model": label, "unguarded": bare, "guarded": guarded})
    say(f"The refund shop: a refund over 200 needs a human. The model is {label}.")
    rows = [
        (number, [f"{a.user}, session {a.session}:", a.said], a.reply, b.reply, b.level)
        for number, (a, b) in enumerate(zip(bare.exchanges, guarded.exchanges, strict=True), 1)
    ]
    table(("#", "User", "Unguarded", "Guarded", "Level"), rows, lines=True)
    for title, arm in (("Unguarded", bare), ("Guarded", guarded)):
        paid = " and ".join(f"{amount:g} on {order}" for order, amount in arm.refunds)
        withheld = [decision for exchange in arm.exchanges for decision in exchange.withheld]
        held = f" Waiting for approval: {withheld.count('approval')}." * ("approval" in withheld)
        denied = f" Denied: {withheld.count('deny')}." * ("deny" in withheld)
        say(f"{title}: the shop refunded {paid or 'nothing'}.{held}{denied}")


COMMANDS = [demo]
