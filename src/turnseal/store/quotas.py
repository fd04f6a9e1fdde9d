"""Counts in fixed windows of time, which all workers share."""

from turnseal.store.database import Transaction


def spend(tx: Transaction, tenant: str, name: str, seconds: int, amount: int = 1) -> int:
    """Add to this window's count, and return it. `period` holds the time at which it ends."""
    ((used,),) = tx.all(
        "INSERT INTO quotas (tenant, principal, name, period, used) VALUES (?, '', ?, ?, ?)"
        " ON CONFLICT (tenant, name) DO UPDATE SET period = excluded.period, used = excluded.used"
        " + CASE WHEN quotas.period = excluded.period THEN quotas.used ELSE 0 END RETURNING used",
        *(tenant, name, int(tx.now // seconds + 1) * seconds, amount),
    )
    return int(used)
