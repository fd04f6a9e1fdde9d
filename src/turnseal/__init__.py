"""Turnseal: nothing said in a conversation can manufacture permission."""

import importlib
from typing import TYPE_CHECKING

from turnseal.errors import (
    ApprovalRequired,
    ConfigError,
    Conflict,
    Denied,
    ForgedHistory,
    HistoryExpired,
    InvalidInput,
    NotFound,
    Stopped,
    TooLarge,
    TurnsealError,
    Unauthenticated,
    Unavailable,
)

if TYPE_CHECKING:
    from turnseal.gate import Approval, Decision
    from turnseal.guard import Guard, Reply, Session
    from turnseal.guard.remote import RemoteGuard
    from turnseal.identity import Principal
    from turnseal.messages.documents import document
    from turnseal.trajectory import Monitor

# Loaded on first use, so that the CLI and the scanners start without the store's libraries.
_LAZY = {
    "Approval": "gate",
    "Decision": "gate",
    "Guard": "guard",
    "Monitor": "trajectory",
    "Principal": "identity",
    "RemoteGuard": "guard.remote",
    "Reply": "guard",
    "Session": "guard",
    "document": "messages.documents",
}

__all__ = [
    "Approval",
    "ApprovalRequired",
    "ConfigError",
    "Conflict",
    "Decision",
    "Denied",
    "ForgedHistory",
    "Guard",
    "HistoryExpired",
    "InvalidInput",
    "Monitor",
    "NotFound",
    "Principal",
    "RemoteGuard",
    "Reply",
    "Session",
    "Stopped",
    "TooLarge",
    "TurnsealError",
    "Unauthenticated",
    "Unavailable",
    "document",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'turnseal' has no attribute {name!r}")
        return getattr(importlib.import_module(f"turnseal.{_LAZY[name]}"), name)
