"""The tool gate: every call is decided by identity, policy and server-side state."""

from turnseal.gate.approvals import Approval
from turnseal.gate.decision import Decision
from turnseal.gate.gate import Gate
from turnseal.gate.policy import Policy
from turnseal.gate.trail import Place, Trail

__all__ = ["Approval", "Decision", "Gate", "Place", "Policy", "Trail"]
