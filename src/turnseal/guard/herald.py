"""Tell the outside what the audit log has just recorded."""

from turnseal.audit import Event
from turnseal.config import Config
from turnseal.store import Store, Transaction


class Herald:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store

    def watch(self, tx: Transaction, event: Event) -> None:
        """Called inside the transaction that records the event."""
