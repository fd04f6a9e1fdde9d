"""Where a conversation is going: signals, their running score, and the ladder of levels."""

from turnseal.trajectory.score import Trajectory
from turnseal.trajectory.settings import LEVELS, Level, TrajectorySettings
from turnseal.trajectory.watch import Monitor

__all__ = ["LEVELS", "Level", "Monitor", "Trajectory", "TrajectorySettings"]
