"""The one decision core. The library, the gateway, the CLI and the demo all call it."""

from turnseal.guard.guard import Guard
from turnseal.guard.reply import Reply
from turnseal.guard.session import Session

__all__ = ["Guard", "Reply", "Session"]
