"""Reading files of conversations, for the commands that take them."""

import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from turnseal.cli.output import complain, say_json
from turnseal.cli.rows import BadRow, Row, read
from turnseal.errors import InvalidInput

if TYPE_CHECKING:
    from turnseal.cli.workers import Job

R = TypeVar("R")
Item = Row | BadRow | InvalidInput


class Reading:
    """The rows of some files, with a progress bar, and the exit code that they earn."""

    def __init__(self, files: Sequence[Path], as_json: bool) -> None:
        self.rows = self.bad = 0
        self._files, self._as_json = files, as_json
        self._started = time.perf_counter()

    def __iter__(self) -> Iterator[Row]:
        return (row for row, _ in self.played(lambda: lambda _: None))

    def played(self, job: "Job[Row, R]", workers: int = 1) -> Iterator[tuple[Row, R]]:
        """Each good row with its result, in order. Bad rows are reported in their places."""
        from turnseal.cli.workers import in_order

        for row, result in in_order(functools.partial(_good_rows, job), self._all(), workers):
            if isinstance(row, InvalidInput):
                raise row
            if isinstance(row, BadRow):
                self.bad += 1
                complain(row.error)
                if self._as_json:
                    say_json(row)
            else:
                self.rows += 1
                yield row, result

    @property
    def pace(self) -> str:
        seconds = time.perf_counter() - self._started
        return f"in {seconds:.1f} s ({self.rows / seconds:,.0f} a second)"

    def exit(self, found: bool) -> NoReturn:
        if self.bad:
            complain(f"{self.bad:,} of {self.rows + self.bad:,} rows could not be read.")
        sys.exit(2 if self.bad else int(found))

    def _all(self) -> Iterator[Item]:
        """A fault in a file comes as the last item, so that the rows before it still count."""
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console = Console(stderr=True)
        hidden = not console.is_terminal or (self._as_json and sys.stdout.isatty())
        with Progress(
            console=console, transient=True, disable=hidden, redirect_stdout=False
        ) as bar:
            try:
                for path in self._files:
                    with bar.open(path, "rb", description=escape(path.name)) as file:
                        yield from read(file, str(path))
            except OSError as error:
                yield InvalidInput(f"{path}: {error.strerror}")
            except InvalidInput as error:
                yield error


def _good_rows(job: "Job[Row, Any]") -> Callable[[Item], Any]:
    work = job()
    return lambda item: work(item) if isinstance(item, Row) else None
