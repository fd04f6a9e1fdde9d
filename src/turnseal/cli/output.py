"""The terminal. Text from a conversation can't move the cursor, restyle or hide anything."""

import json
import time
from collections.abc import Iterable, Sequence

import click
import msgspec

from turnseal.visible import plain


def say(text: str) -> None:
    click.echo(plain(text))


def complain(message: str) -> None:
    for line in message.splitlines():
        click.echo(f"turnseal: {plain(line)}", err=True)


def say_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, lines: bool = False
) -> None:
    """A cell that is a list takes a line for each item. Long cells wrap, and are never cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, overflow="fold") for heading in headings)
    grid = Table(*columns, box=box.HORIZONTALS if lines else box.SIMPLE_HEAD, show_lines=lines)
    for row in rows:
        cells = (cell if isinstance(cell, list) else [cell] for cell in row)
        grid.add_row(*(Text("\n".join(map(plain, cell))) for cell in cells))
    console = Console()
    (console if console.is_terminal else Console(width=140)).print(grid)


def when(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)) if seconds else "never"
