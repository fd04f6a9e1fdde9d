"""Memory with provenance. The gate never reads it, so nothing stored here can allow anything."""

from turnseal.memory.records import Record
from turnseal.memory.settings import MemorySettings

__all__ = ["MemorySettings", "Record"]
