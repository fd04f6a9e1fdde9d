"""Delete what has been kept for long enough, a page to a transaction."""

from collections.abc import Iterator

from turnseal.guard import derived, vault
from turnseal.guard.core import Core
from turnseal.memory import records
from turnseal.store import conversations
from turnseal.trajectory import account


def sweep(core: Core) -> Iterator[None]:
    """Yields between transactions, where the caller may stop."""
    yield from _history(core)
    yield from _memory(core)


def _history(core: Core) -> Iterator[None]:
    after: str | None = ""
    while after is not None:
        with core.store.transaction() as tx:
            after = conversations.expire(tx, core.config.history.retention, after)
        yield


def _memory(core: Core) -> Iterator[None]:
    more = True
    while more:
        with core.store.transaction() as tx:
            vault.expire(tx)
            account.expire(tx, core.config.trajectory.account)
            derived.expire(tx, core.config.history.retention)
            more = records.expire(tx)
        yield
