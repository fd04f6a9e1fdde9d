"""How long the store is waited for, and what is said when it fails."""

from turnseal.errors import Unavailable

SECONDS: float = 10
MOMENT = 0.005  # on the event loop, where a wait stops every stream


class Busy(Exception):
    """Nothing was read or written, so the step can start again where it may wait."""


def failed(cause: object) -> Unavailable:
    first_line = str(cause).strip().partition("\n")[0]
    return Unavailable(f"The store failed: {first_line}")
