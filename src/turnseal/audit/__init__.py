"""The hash-chained log of everything Turnseal decided."""

from turnseal.audit.chain import record
from turnseal.audit.events import KINDS, Event, about, notable, of_conversation
from turnseal.audit.query import Query
from turnseal.audit.search import Entry, Page
from turnseal.audit.verification import Checkpoint, Verification, checkpoint, verify

__all__ = [
    "KINDS",
    "Checkpoint",
    "Entry",
    "Event",
    "Page",
    "Query",
    "Verification",
    "about",
    "checkpoint",
    "notable",
    "of_conversation",
    "record",
    "verify",
]
