"""The hash-chained log of everything Turnseal decided."""

from turnseal.audit.chain import Verification, record, verify
from turnseal.audit.events import Event, about, notable, of_conversation

__all__ = ["Event", "Verification", "about", "notable", "of_conversation", "record", "verify"]
