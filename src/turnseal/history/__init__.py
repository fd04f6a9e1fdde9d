"""History that clients can't write: owned, sealed, or checked against the ledger."""

from turnseal.history.settings import HistorySettings
from turnseal.history.turns import History

__all__ = ["History", "HistorySettings"]
