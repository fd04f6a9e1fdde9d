"""One SQL schema, its transactions and its keys."""

from turnseal.store.database import Store, Transaction, new_id
from turnseal.store.owner import Owner

__all__ = ["Owner", "Store", "Transaction", "new_id"]
