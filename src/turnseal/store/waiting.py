"""How long the store is waited for, and what is said when it fails."""

from contextvars import ContextVar

from turnseal.errors import Unavailable

SECONDS: float = 10
MOMENT = 0.005
# Set for a step on the event loop. Its first transaction then waits only a moment, and clears it.
hurried = ContextVar("hurried", default=False)


class Busy(Exception):
    """Nothing was read or written, so the step can start again where it may wait."""


def failed(cause: object) -> Unavailable:
    first_line = str(cause).strip().partition("\n")[0]
    return Unavailable(f"The store failed: {first_line}")
