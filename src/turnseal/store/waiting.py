"""How long the store is waited for, and what is said when it fails."""

from turnseal.errors import Unavailable

SECONDS: float = 10


def failed(cause: object) -> Unavailable:
    first_line = str(cause).strip().partition("\n")[0]
    return Unavailable(f"The store failed: {first_line}")
