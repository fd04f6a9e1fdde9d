"""turnseal review"""

from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import say, say_json, table, when

if TYPE_CHECKING:
    from turnseal.guard.operator import Operator


@click.group()
def review() -> None:
    """Conversations that were flagged, or had calls denied."""


@review.command("list")
@click.option("--state", default="open", show_default=True)
@click.option("--after", default="", metavar="ID", help="The last id of the page before.")
@options.as_json
@options.operator
def list_(operator: "Operator", state: str, after: str, as_json: bool) -> None:
    """List a page of the queue, the most urgent first."""
    found = operator.review.queue(state, after=after)
    if as_json:
        return say_json(found)
    rows = [
        (
            e.conversation,
            each.user,
            e.tenant,
            e.level,
            f"{e.risk:.2f}",
            e.denials,
            when(e.updated_at),
        )
        for each in found
        for e in [each.entry]
    ]
    table(("Conversation", "User", "Tenant", "Level", "Risk", "Denied", "Changed"), rows)


@review.command()
@options.operator
def labels(operator: "Operator") -> None:
    """Print the reviewed conversations, redacted, as rows for `turnseal calibrate`."""
    for row in operator.review.labels():
        say_json(row)


def _verdict(verb: str, help: str) -> None:
    @review.command(verb.replace("_", "-"), help=help)
    @click.argument("id")
    @options.operator
    def command(operator: "Operator", id: str) -> None:
        say(f"{id}  {getattr(operator.review, verb)(id).state}")


_verdict("false_alarm", "Reopen a conversation, correct the account score, and label it benign.")
_verdict("confirm", "Label a conversation as an attack.")
_verdict("dismiss", "Take a conversation off the queue, with no label.")

COMMANDS = [review]
