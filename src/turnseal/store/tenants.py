"""Names of tenants that mean something to Turnseal, and how a query keeps to some tenants."""

from collections.abc import Sequence

EVERY_TENANT = "*"
PROBE_TENANT = "(self-test)"  # the doctor's, which no queue, count or notice includes


def among(tenants: Sequence[str]) -> tuple[str, Sequence[str]]:
    """A condition on the column `tenant`, and its values."""
    if EVERY_TENANT in tenants:
        return "tenant != ?", (PROBE_TENANT,)
    return f"tenant IN ({', '.join('?' * len(tenants))})", tenants
