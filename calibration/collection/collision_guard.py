"""Decides from the tracked poses whether a robot under open-loop commands may keep moving."""

import numpy as np

from messor.core.angles import Floats
from messor.hardware.rig.session import RigSession
from messor.hardware.vision.tracker_thread import MAX_POSE_AGE_S, TrackerThread

_STOPPING_TIME_S = 0.3
# In robot radii, from a robot's centre.
_MIN_WALL_DISTANCE = 1.1
_MIN_ROBOT_DISTANCE = 2.6


class CollisionGuard:
    """Provides predicates for `run_open_loop`. A `speed` is the forward fraction of the top speed.

    A robot may always move away from an obstacle, but never without a recent pose.
    """

    def __init__(self, session: RigSession, tracker_thread: TrackerThread) -> None:
        self._clock = session.clock
        self._tracker_thread = tracker_thread
        self._profile = session.rig.robot
        self._robot_count = len(session.rig.robots)
        self._arena_size_cm = np.array(session.rig.required_arena.size_cm)

    def is_clear_of_walls(self, robot_index: int, speed: float) -> bool:
        """Return whether the robot could still stop short of every wall that it approaches."""
        current_cm, final_cm = (
            np.append(position_cm, self._arena_size_cm - position_cm)
            for position_cm in self._predict_stop(robot_index, speed)
        )
        is_recent = self._tracker_thread.is_recent(robot_index)
        return is_recent and self._has_clearance(current_cm, final_cm, _MIN_WALL_DISTANCE)

    def is_clear_of_walls_and_robots(self, robot_index: int, speed: float) -> bool:
        """Return whether the robot could still stop short of every wall and robot that it approaches."""
        others_cm = np.delete(self._tracker_thread.last_poses[: self._robot_count, :2], robot_index, axis=0)
        current_cm, final_cm = (
            np.hypot(*(others_cm - position_cm).T) for position_cm in self._predict_stop(robot_index, speed)
        )
        is_clear_of_robots = self._has_clearance(current_cm, final_cm, _MIN_ROBOT_DISTANCE)
        return is_clear_of_robots and self.is_clear_of_walls(robot_index, speed)

    def _has_clearance(self, current_cm: Floats, final_cm: Floats, min_radii: float) -> bool:
        """Return whether each distance either does not shrink or stays above `min_radii` robot radii."""
        return bool(((final_cm >= current_cm) | (final_cm > min_radii * self._profile.body.radius_cm)).all())

    def _predict_stop(self, robot_index: int, speed: float) -> tuple[Floats, Floats]:
        """Return the robot's last tracked position, and the position at which it would come to rest."""
        x, y, heading = self._tracker_thread.last_poses[robot_index]
        age_s = self._clock.now() - self._tracker_thread.last_seen_s[robot_index]
        travel_cm = speed * self._profile.top_speed_cm_s * (min(age_s, MAX_POSE_AGE_S) + _STOPPING_TIME_S)
        return np.array([x, y]), np.array([x + travel_cm * np.cos(heading), y + travel_cm * np.sin(heading)])
