"""Drives a rig's robots through the open-loop patterns whose recordings the fits need.

A move is a left and a right wheel speed, as fractions of the top speed, and a duration in seconds.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from messor.calibration.collection import start_poses
from messor.calibration.collection.collision_guard import CollisionGuard
from messor.calibration.data.motor_logs import Log
from messor.calibration.fits.token_friction import RUN_RADII, WINDOW_RADII, Pushes
from messor.core.angles import Floats
from messor.hardware.fleet.open_loop import (
    OpenLoopLog,
    build_command_sequence,
    get_min_reliable_speed,
    run_open_loop,
)
from messor.hardware.rig.session import RigSession
from messor.hardware.vision.tracker_thread import TrackerThread
from messor.sim.robots.profile import Profile

_PAUSE = (0, 0, 0.4)
_GROUND_READING_PAUSE = (0, 0, 1)
_MOTOR_MOVE_RADII = 2.2  # the travel of a wheel at top speed during one move
_DEAD_ZONE_LEVEL_COUNT = 12
_DEAD_ZONE_MOVE_S = 0.4
# The distances from the start at which robots rotate, as fractions of the infrared sensors' range.
_WALL_DISTANCES = (0.0, 0.1, 0.22, 0.36, 0.55)
_TOKEN_DISTANCES = _WALL_DISTANCES[:3]
_REVOLUTION_COUNT = 1.1  # in each direction

type Move = tuple[float, float, float]
# Blocks until the bodies are at poses from `start_poses`. The text is the instruction for the user.
type PlaceBodies = Callable[[Floats, str], None]


class CollectionProcedures:
    """The procedures for one rig. They observe the robots only through their links and the camera."""

    def __init__(self, session: RigSession, tracker_thread: TrackerThread, place_bodies: PlaceBodies) -> None:
        self._session = session
        self._tracker_thread = tracker_thread
        self._place_bodies = place_bodies
        self._rig = session.rig
        self._robot_count = len(session.rig.robots)
        self._guard = CollisionGuard(session, tracker_thread)

    def collect_motor_logs(self) -> tuple[list[Log], float]:
        """Return a motor log for each robot, and the median exchange time in seconds of the slowest link."""
        profile = self._rig.robot
        self._place_bodies(
            start_poses.place_apart(self._rig),
            "Stand the robots apart, clear of the walls, and take the tokens out.",
        )
        recording = self._drive_all(self._build_motor_moves(), self._guard.is_clear_of_walls_and_robots)
        logs = []
        for index, (robot, robot_log) in enumerate(zip(self._rig.robots, recording.robots, strict=True)):
            edges_s = np.append(robot_log.time_s, robot_log.time_s[-1] + profile.control_period_s)
            speeds_cm_s = robot_log.normalized_speeds * profile.wheels.max_speed_cm_s
            logs.append(Log(robot.label, edges_s, speeds_cm_s, *recording.get_track(index)))
        return logs, max(robot_log.exchange_s for robot_log in recording.robots)

    def collect_rotations(self) -> list[OpenLoopLog]:
        """Return recordings of the robots rotating at several distances from the walls.

        A recording with tokens follows if the rig has any. For robots with ground sensors, the last two are
        of the robots at rest along the home wall and the far wall.
        """
        rig = self._rig
        instruction = "Stand each robot with its back almost touching a wall, and take the tokens out."
        self._place_bodies(start_poses.place_backs_to_walls(rig), instruction)
        recordings = [self._record_rotations(_WALL_DISTANCES)]
        if rig.token_names:
            instruction = "Stand the robots apart, each with a token almost touching its back."
            self._place_bodies(start_poses.place_backs_to_tokens(rig), instruction)
            recordings.append(self._record_rotations(_TOKEN_DISTANCES))
        if rig.robot.ground:
            for wall in ("home", "far"):
                instruction = f"Stand the robots along the {wall} wall."
                self._place_bodies(start_poses.place_along_wall(rig, is_far_wall=wall == "far"), instruction)
                recordings.append(self._drive_all([_GROUND_READING_PAUSE], self._guard.is_clear_of_walls))
        return recordings

    def collect_pushes(self, required_counts: dict[str, int], calibrated_profile: Profile) -> Pushes:
        """Push each kind of token, with the wheel trims of `calibrated_profile`, and return the speeds.

        `required_counts` has the number of robots that each kind needs. That many push it twice, and one
        fewer push it once. A token that needs one robot is pushed by two instead of by none.
        """
        rig = self._rig.model_copy(update={"robot": calibrated_profile})
        trims = np.array([rig.get_corrections(robot).trims for robot in rig.robots])
        trims = trims / max(1, trims.max())
        rows = []
        for name, required_count in required_counts.items():
            other_count = required_count - 1 if required_count > 1 else 2
            for pusher_count in (other_count, required_count, required_count):
                if pusher_count <= self._robot_count:
                    rows.append((name, pusher_count, *self._measure_push(name, pusher_count, trims), 0))
        return Pushes(*(np.array([row[column] for row in rows]) for column in range(len(Pushes._fields))))

    def _build_motor_moves(self) -> list[Move]:
        """Return lines, arcs and slow rotations. Each is then reversed, so a robot stays near its start."""
        profile = self._rig.robot
        slow = get_min_reliable_speed(self._session)
        medium = (1 + slow) / 2
        duration_s = _MOTOR_MOVE_RADII * profile.body.radius_cm / profile.wheels.max_speed_cm_s
        speeds = [(1, 1), (-1, 1), (slow, 1), (medium, medium), (1, 0), (1, slow), (medium, -medium), (0, 1)]
        gain_moves = [
            (sign * left, sign * right, duration_s) for left, right in speeds for sign in (1, -1, 0)
        ]
        dead_zone_moves = [
            (sign * level, -sign * level, _DEAD_ZONE_MOVE_S)
            for level in np.linspace(0, slow, _DEAD_ZONE_LEVEL_COUNT + 1)[1:]
            for sign in (1, -1)
        ]
        return [_PAUSE, *gain_moves, *dead_zone_moves, *gain_moves, *gain_moves]

    def _measure_push(self, token_name: str, pusher_count: int, trims: Floats) -> tuple[float, float]:
        """Return the top speeds in cm/s of the pushing robots and of the token. `trims` is (robots, 2)."""
        token_index = self._rig.token_names.index(token_name)
        radius_cm = self._rig.robot.body.radius_cm
        max_speed_cm_s = self._rig.robot.wheels.max_speed_cm_s
        self._place_bodies(
            start_poses.place_for_push(self._rig, token_index, pusher_count),
            f"Aim {pusher_count} of the robots at one {token_name} token, from a robot's length away.",
        )
        push = (1, 1, RUN_RADII * radius_cm / max_speed_cm_s)
        commands = build_command_sequence(self._session, _PAUSE, push, _PAUSE) * trims[:, None]
        commands[pusher_count:] = 0
        recording = run_open_loop(
            self._session, self._tracker_thread, commands, self._guard.is_clear_of_walls
        )
        window_s = WINDOW_RADII * radius_cm / max_speed_cm_s
        free_cm_s = np.mean([_measure_top_speed(recording, index, window_s) for index in range(pusher_count)])
        if not free_cm_s > 0:  # the robots were not detected, or did not move
            return max_speed_cm_s, math.nan
        return float(free_cm_s), _measure_top_speed(recording, self._robot_count + token_index, window_s)

    def _record_rotations(self, distances: Sequence[float]) -> OpenLoopLog:
        """Drive forward to each of `distances`, in sensor ranges, and rotate there in both directions."""
        profile = self._rig.robot
        speed = get_min_reliable_speed(self._session)
        speed_cm_s = speed * profile.wheels.max_speed_cm_s
        range_cm = max((sensor.range_cm for sensor in profile.infrared.values()), default=0)
        rotation_s = _REVOLUTION_COUNT * math.pi * profile.wheels.base_cm / speed_cm_s
        moves: list[Move] = []
        for step in np.diff(distances, prepend=0):
            advance = (speed, speed, step * range_cm / speed_cm_s)
            moves += [advance, _PAUSE, (-speed, speed, rotation_s), (speed, -speed, rotation_s), _PAUSE]
        return self._drive_all(moves, self._guard.is_clear_of_walls)

    def _drive_all(self, moves: Sequence[Move], is_safe: Callable[[int, float], bool]) -> OpenLoopLog:
        """Drive every robot through the same `moves`, and return the recording."""
        commands = np.array([build_command_sequence(self._session, *moves)] * self._robot_count)
        return run_open_loop(self._session, self._tracker_thread, commands, is_safe)


def _measure_top_speed(recording: OpenLoopLog, body_index: int, window_s: float) -> float:
    """Return a body's highest mean speed in cm/s over `window_s`, or NaN if it was not detected."""
    starts = recording.interpolate_poses(body_index, recording.time_s)
    displacements = recording.interpolate_poses(body_index, recording.time_s + window_s) - starts
    return float(np.fmax.reduce(np.hypot(displacements[:, 0], displacements[:, 1]))) / window_s
