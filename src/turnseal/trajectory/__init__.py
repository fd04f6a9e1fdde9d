"""Where a conversation is going: signals, their running score, and the ladder of levels."""

from turnseal.trajectory.monitor import LEVELS, Level, Trajectory, TrajectorySettings

__all__ = ["LEVELS", "Level", "Trajectory", "TrajectorySettings"]
