"""The state machine under approvals, cases and incidents."""

from turnseal.cases.machine import Case, Machine

__all__ = ["Case", "Machine"]
