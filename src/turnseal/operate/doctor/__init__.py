"""Self-tests: harmless probes through the live configuration."""

from turnseal.operate.doctor.results import Result, latest
from turnseal.operate.doctor.rounds import examine, run
from turnseal.operate.doctor.schedule import scheduled

__all__ = ["Result", "examine", "latest", "run", "scheduled"]
