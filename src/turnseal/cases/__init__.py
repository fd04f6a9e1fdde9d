"""The state machine under approvals."""

from turnseal.cases.machine import Case, Machine

__all__ = ["Case", "Machine"]
