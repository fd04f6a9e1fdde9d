"""Reading files of conversations, for the commands that take them."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from turnseal.cli.output import complain, say_json
from turnseal.errors import InvalidInput

if TYPE_CHECKING:
    from turnseal.cli.rows import BadRow, Row


class Reading:
    """The rows of some files, with a progress bar, and the exit code that they earn."""

    def __init__(self, files: Sequence[Path], as_json: bool) -> None:
        self.rows = self.bad = 0
        self._files, self._as_json = files, as_json
        self._started = time.perf_counter()

    def __iter__(self) -> Iterator["Row"]:
        from turnseal.cli import rows

        for row in self._all():
            if isinstance(row, rows.Row):
                self.rows += 1
                yield row
                continue
            self.bad += 1
            complain(row.error)
            if self._as_json:
                say_json(row)

    @property
    def pace(self) -> str:
        seconds = time.perf_counter() - self._started
        return f"in {seconds:.1f} s ({self.rows / seconds:,.0f} a second)"

    def exit(self, found: bool) -> NoReturn:
        if self.bad:
            complain(f"{self.bad:,} of {self.rows + self.bad:,} rows could not be read.")
        sys.exit(2 if self.bad else int(found))

    def _all(self) -> Iterator["Row | BadRow"]:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        from turnseal.cli import rows

        console = Console(stderr=True)
        hidden = not console.is_terminal or (self._as_json and sys.stdout.isatty())
        with Progress(
            console=console, transient=True, disable=hidden, redirect_stdout=False
        ) as bar:
            for path in self._files:
                try:
                    file = bar.open(path, "rb", description=escape(path.name))
                except OSError as error:
                    raise InvalidInput(f"{path}: {error.strerror}") from None
                with file:
                    yield from rows.read(file, str(path))
