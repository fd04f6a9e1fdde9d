from turnseal.trajectory import Trajectory, TrajectorySettings

__all__ = ["Trajectory", "TrajectorySettings"]
