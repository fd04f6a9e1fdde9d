"""turnseal store"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnseal.cli import options
from turnseal.cli.output import complain, say

if TYPE_CHECKING:
    from turnseal.guard.custody import Copied
    from turnseal.guard.operator import Operator

_keys = click.option("--keys", type=options.FILE, help="The backup's key file. Default: FILE.keys.")


@click.group("store")
def group() -> None:
    """Move, back up and restore the store."""


@group.command()
@click.argument("target", metavar="URL")
@options.config
@options.store
def move(target: str, config: Path | None, store: str | None) -> None:
    """Move from SQLite to an empty PostgreSQL database. The old store then refuses all writes."""
    from turnseal.guard import custody

    access = options.sign_in(options.load(config, store), moved_ok=True).access  # to finish a move
    key_file = options.load(config, target).key_file or Path()
    copied = custody.move(access, target, key_file)
    _report("Moved", copied, "Set `store` to the new URL, and restart every server.")


@group.command()
@click.argument("file", type=options.FILE)
@_keys
@options.operator
def backup(operator: "Operator", file: Path, keys: Path | None) -> None:
    """Copy the store and its keys to new files, while it is in use."""
    from turnseal.guard import custody

    copied = custody.back_up(operator.access, file, keys)
    _report("Backed up", copied, "Whoever has both files can read everything: keep them apart.")


@group.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_keys
@options.config
@options.store
def restore(file: Path, keys: Path | None, config: Path | None, store: str | None) -> None:
    """Fill a new, empty store from a backup. It starts frozen, with no open approval or grant."""
    from turnseal.guard import custody

    settings = options.load(config, store)
    _report(
        "Restored",
        custody.restore(file, keys, settings.store, settings.key_file),
        "Every tenant is frozen. Repeat the revocations, controls and erasures made since the "
        "backup, then lift the freeze: `turnseal controls` gives its id.",
    )


def _report(done: str, copied: "Copied", advice: str) -> None:
    say(f"{done} {copied.rows:,} rows. The keys are in {copied.key_file}.")
    say(advice)
    if copied.log.problem:
        complain(f"The copy is exact, but its audit log is not intact: {copied.log.problem}.")
        click.get_current_context().exit(1)
    say(f"The audit log is intact: {copied.log.events:,} events.")


COMMANDS = [group]
