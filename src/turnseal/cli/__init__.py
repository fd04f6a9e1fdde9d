"""The `turnseal` command. Each command imports what it needs when it runs, to start quickly."""

import importlib
import os
import pkgutil
from typing import Any

import click

from turnseal.cli.output import complain
from turnseal.errors import TurnsealError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TurnsealError as error:
            complain(str(error))
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="turnseal")
def main() -> None:
    """A guard for LLM assistants: nothing said in a conversation can manufacture permission."""
    # Nothing here multiplies large matrices, and numpy would start a busy thread on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    for _command in getattr(importlib.import_module(_module.name), "COMMANDS", ()):
        main.add_command(_command)
