"""Several SQLite transactions in one commit, which is most of what a transaction costs.

Each is a savepoint, so it is still all or nothing. None counts until the whole group is committed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from turnseal.store import sqlite, waiting


class Group:
    """Stands in for the store's lender, and for its connection."""

    def __init__(self, lender: sqlite.Lender) -> None:
        self.afterwards: list[Callable[[], None]] = []
        self._lender, self._stack = lender, ExitStack()
        self._connection: Any = None
        self._busy = self._synced = self._durable = self._kept = False

    @contextmanager
    def lend(self, *, write: bool, durable: bool) -> Iterator[Self]:
        if self._connection is None:
            self._begin(durable)
        self._check()
        self.execute("SAVEPOINT part")
        self._kept = False
        try:
            yield self
        finally:
            self._release()
        self._durable |= durable

    def commit(self) -> None:
        self._check()
        self._kept = True

    def flush(self) -> None:
        self._durable = True

    def scrub(self) -> None:
        self.afterwards.append(self._lender.scrub)

    def end(self) -> None:
        with self._stack:
            if self._connection is not None:
                self._check()
                self._connection.commit()
        if self._durable and not self._synced:
            self._lender.flush()

    def close(self) -> None:
        self._stack.close()

    def _begin(self, durable: bool) -> None:
        if self._busy:
            raise waiting.Busy
        self._busy = True
        lent = self._lender.lend(write=True, durable=durable, hurried=True)
        self._connection = connection = self._stack.enter_context(lent)
        self.execute, self.executemany = connection.execute, connection.executemany
        self._synced = durable

    def _release(self) -> None:
        if not self._connection.in_transaction:
            return
        try:
            if not self._kept:
                self.execute("ROLLBACK TO part")
            self.execute("RELEASE part")
        except BaseException:
            self._connection.rollback()  # or half of this part would be committed with the rest
            raise

    def _check(self) -> None:
        # After a full disk or an I/O error, SQLite may undo the whole transaction by itself.
        if not self._connection.in_transaction:
            raise waiting.failed("it couldn't write, as when the disk is full")
