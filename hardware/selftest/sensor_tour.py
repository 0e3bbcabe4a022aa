"""Drives each robot to a wall and turns it there, so that every sensor is stimulated."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from messor.core.angles import Floats, wrap_angle
from messor.hardware.fleet.open_loop import DEAD_ZONE_MARGIN, STOP, OpenLoopLog, get_min_reliable_speed
from messor.hardware.selftest.maneuvers import Maneuver, MarkerMonitor
from messor.hardware.selftest.motor_probe import ANTICLOCKWISE, FORWARD, Drivetrain
from messor.hardware.selftest.obstacles import Obstacles, to_unit_vectors
from messor.hardware.selftest.path_planning import PathPlanner, StraightPath
from messor.hardware.vision.tracker_thread import MAX_POSE_AGE_S

# The gap between the wall and the turning robot is the smaller of these two.
_GAP_RADII = 0.6
_GAP_RANGES = 0.3
_GAP_LIMITS = (0.3, 1.45)  # the acceptable gaps, relative to that one
_RETREAT_DISTANCE_RADII = 6.0
_END_ZONE = 0.1  # of the arena's depth, within which the second wall counts as reached
_MAX_STEERING_SPEED = 0.16  # like all speeds without a unit, a fraction of the top speed
_STEERING_GAIN_HZ = 2.0
_LOOKAHEAD_RADII = 2.0
_EXTRA_LATENCY_S = 0.05
_HEADING_TOLERANCE_RAD = 0.25
_TURN_STEP_RAD = 0.25  # per control period, unless the dead zone requires more
_TIMEOUT_CROSSINGS = 2.5
_TIMEOUT_MARGIN_S = 90.0


class Tour(NamedTuple):
    """The recording of all robots' drives to the walls and of their turns there."""

    recording: OpenLoopLog  # a robot without a drivetrain has its marker's pose, or none
    turns_s: list[list[tuple[float, float]]]  # the start and end of each robot's turns on the spot
    drivetrains: list[Drivetrain | None]  # with marker_turn_rad refined on the way


def run_tour(
    monitor: MarkerMonitor, drivetrains: Sequence[Drivetrain | None], goals: list[list[int]]
) -> Tour:
    """Drive all robots that have a drivetrain, compensating for faults in its wiring.

    Each of the `goals` is a stop, given as the indices of the walls that would serve for it.
    """
    navigators: dict[int, _Navigator] = {}
    for drivetrain in drivetrains:
        if drivetrain:
            navigators[drivetrain.marker] = _Navigator(monitor, drivetrain, navigators)
    by_robot = [navigators[drivetrain.marker] if drivetrain else None for drivetrain in drivetrains]
    timeout_s = 3 * max((navigator.timeout_s for navigator in navigators.values()), default=_TIMEOUT_MARGIN_S)
    maneuvers = [
        navigator.drive_tour(goals) if navigator else monitor.wait_until_settled() for navigator in by_robot
    ]
    recording = monitor.run(maneuvers, timeout_s)
    refined = [navigator.refine_drivetrain() if navigator else None for navigator in by_robot]
    poses = recording.poses.copy()
    unassigned_markers = iter(sorted(monitor.poses.keys() - navigators.keys()))
    for robot_index, drivetrain in enumerate(refined):
        marker = drivetrain.marker if drivetrain else next(unassigned_markers, None)
        for frame_poses, frame in zip(poses, monitor.frames, strict=True):
            if marker in frame:
                frame_poses[robot_index] = (
                    drivetrain.to_robot_pose(frame[marker]) if drivetrain else frame[marker]
                )
    turns_s = [navigator.turns_s if navigator else [] for navigator in by_robot]
    return Tour(recording._replace(poses=poses), turns_s, refined)


class _Navigator:
    """Moves one robot along straight paths, each of which the other `navigators` keep clear of."""

    def __init__(
        self, monitor: MarkerMonitor, drivetrain: Drivetrain, navigators: dict[int, _Navigator]
    ) -> None:
        self._monitor = monitor
        self._drivetrain = drivetrain
        self._navigators = navigators
        self._profile = profile = monitor.session.rig.robot
        self._radius_cm = profile.body.radius_cm
        ranges_cm = [sensor.range_cm for sensor in profile.infrared.values()]
        self._gap_cm = min(_GAP_RADII * self._radius_cm, _GAP_RANGES * min(ranges_cm, default=math.inf))
        wheels = profile.wheels
        max_turn_rate = 2 * wheels.max_speed_cm_s / wheels.base_cm
        min_speed = wheels.dead_zone_cm_s / wheels.max_speed_cm_s + DEAD_ZONE_MARGIN
        sampling_speed = _TURN_STEP_RAD / profile.control_period_s / max_turn_rate
        self._turn_speed = min(get_min_reliable_speed(monitor.session), max(min_speed, sampling_speed))
        self._turn_rate = self._turn_speed * max_turn_rate
        self._drive_speed = min(self._turn_speed, 1 - 2 * _MAX_STEERING_SPEED) + _MAX_STEERING_SPEED
        self._speed_cm_s = self._drive_speed * profile.wheels.max_speed_cm_s
        self._planner = PathPlanner(self._radius_cm, self._gap_cm, np.random.default_rng(drivetrain.marker))
        self._travel_cm = 0j  # the sum of all driving, in the robot's assumed frame
        self.timeout_s = _TIMEOUT_CROSSINGS * monitor.size_cm.max() / self._speed_cm_s + _TIMEOUT_MARGIN_S
        self.target_cm: Floats | None = None
        self.is_blocked = False
        self.has_finished = False
        self.turns_s: list[tuple[float, float]] = []

    def get_pose(self) -> Floats:
        return self._drivetrain.to_robot_pose(self._monitor.poses[self._drivetrain.marker])

    def refine_drivetrain(self) -> Drivetrain:
        """Return the drivetrain with the marker's turn measured over all driving, if that was long enough."""
        if abs(self._travel_cm) < self._radius_cm:
            return self._drivetrain
        turn_rad = wrap_angle(self._drivetrain.marker_turn_rad - float(np.angle(self._travel_cm)))
        return self._drivetrain._replace(marker_turn_rad=turn_rad)

    def drive_tour(self, goals: list[list[int]]) -> Maneuver[None]:
        """Visit the walls. The robot stands still whenever its marker is hidden."""
        for wheel_speeds in self._run_wall_stops(goals):
            is_visible = self._monitor.get_age_s(self._drivetrain.marker) <= MAX_POSE_AGE_S
            yield self._drivetrain.wiring.T @ wheel_speeds if is_visible else STOP

    def _run_wall_stops(self, goals: list[list[int]]) -> Maneuver[None]:
        """Drive to each of the `goals`, nearest first, and turn there. Then make room for other robots."""
        depth_cm = self._monitor.size_cm[1]
        distances_cm = self._get_obstacles().compute_distances(self.get_pose()[:2])
        max_gap_cm = _GAP_LIMITS[1] * self._gap_cm
        for walls in sorted(goals, key=lambda walls: distances_cm[walls].min()):
            if (yield from self._drive_to_wall(walls, max_gap_cm)) and (yield from self._rotate_both_ways()):
                max_gap_cm += _END_ZONE * depth_cm
        self.has_finished = True
        yield from self._run_retreats()

    def _drive_to_wall(self, walls: list[int], max_gap_cm: float) -> Maneuver[bool]:
        """Drive until the robot can turn freely near one of `walls`. Returns False if it stalls or drifts."""
        deadline_s = self._monitor.get_time_s() + self.timeout_s
        while self._monitor.get_time_s() < deadline_s:
            obstacles = self._get_obstacles(includes_paths=True)
            gaps_cm = obstacles.compute_distances(self.get_pose()[:2]) - self._radius_cm
            if gaps_cm[walls].min() <= max_gap_cm and gaps_cm.min() >= _GAP_LIMITS[0] * self._gap_cm:
                self.is_blocked = False
                return True
            path = self._planner.plan_path(self.get_pose(), obstacles, walls)
            self.is_blocked = path is None or path.is_detour
            yield from self._drive_path(path)
        return False

    def _run_retreats(self) -> Maneuver[None]:
        """Retreat from any blocked robot nearby, until all have finished."""
        while others := [other for other in self._navigators.values() if not other.has_finished]:
            pose = self.get_pose()
            blocked_cm = [
                other.get_pose()[:2]
                for other in others
                if other.is_blocked
                and math.dist(other.get_pose()[:2], pose[:2]) < _RETREAT_DISTANCE_RADII * self._radius_cm
            ]
            path = None
            if blocked_cm:
                path = self._planner.plan_retreat(
                    pose, self._get_obstacles(includes_paths=True), blocked_cm[0]
                )
            yield from self._drive_path(path)

    def _drive_path(self, path: StraightPath | None) -> Maneuver[None]:
        """Reserve `path`, drive it and come to rest. Without a path, only wait."""
        if path:
            self.target_cm = path.target_cm
            yield from self._rotate_toward(path.target_cm, path.sign)
            yield from self._drive_to(path.target_cm, path.sign)
        yield from self._monitor.wait_until_settled()
        self.target_cm = None

    def _rotate_toward(self, target_cm: Floats, sign: int) -> Maneuver[None]:
        """Turn by dead reckoning, and correct twice if necessary."""
        for _ in range(3):
            error_rad = self._compute_heading_error(target_cm, sign)
            if abs(error_rad) < _HEADING_TOLERANCE_RAD:
                return
            end_s = self._monitor.get_time_s() + abs(error_rad) / self._turn_rate
            yield math.copysign(self._turn_speed, error_rad) * ANTICLOCKWISE
            while self._monitor.get_time_s() + self._profile.control_period_s / 2 < end_s:
                yield math.copysign(self._turn_speed, error_rad) * ANTICLOCKWISE
            yield from self._monitor.wait_until_settled()

    def _drive_to(self, target_cm: Floats, sign: int) -> Maneuver[None]:
        """Follow the line to `target_cm`, and stop early for an obstacle."""
        profile = self._profile
        previous_pose = self.get_pose()
        length_cm = float(np.linalg.norm(target_cm - previous_pose[:2]))
        direction = (target_cm - previous_pose[:2]) / max(length_cm, 1e-9)
        start_s = self._monitor.get_time_s()
        while (elapsed_s := self._monitor.get_time_s() - start_s) < 2 * length_cm / self._speed_cm_s + 1:
            pose = self.get_pose()
            mean_heading = pose[2] - wrap_angle(pose[2] - previous_pose[2]) / 2
            self._travel_cm += sign * complex(*(pose - previous_pose)[:2]) * np.exp(-1j * mean_heading)
            previous_pose = pose
            # The robot ends up this far beyond its last seen position if it gets one more command.
            latency_s = self._monitor.get_age_s(self._drivetrain.marker) + profile.command_delay_s
            latency_s += profile.wheels.lag_s + _EXTRA_LATENCY_S
            pending_cm = self._speed_cm_s * (min(elapsed_s, latency_s) + profile.control_period_s / 2)
            remaining_cm = (target_cm - pose[:2]) @ direction
            step_cm = sign * pending_cm * to_unit_vectors(pose[2])
            if (elapsed_s and remaining_cm < pending_cm) or self._get_obstacles().is_collision_ahead(
                pose[:2], step_cm, self._radius_cm
            ):
                return
            aim_cm = target_cm + (_LOOKAHEAD_RADII * self._radius_cm - remaining_cm) * direction
            turn_rate = _STEERING_GAIN_HZ * self._compute_heading_error(aim_cm, sign)
            steering = np.clip(
                turn_rate / self._turn_rate * self._turn_speed, -_MAX_STEERING_SPEED, _MAX_STEERING_SPEED
            )
            yield sign * self._drive_speed * FORWARD + steering * ANTICLOCKWISE

    def _rotate_both_ways(self) -> Maneuver[bool]:
        """Turn once in each direction, which cancels all latencies. Returns False if it stalls or drifts."""
        monitor = self._monitor
        start_s = monitor.get_time_s()
        start_cm = self.get_pose()[:2]
        for sign in (1, -1):
            deadline_s = monitor.get_time_s() + 3 * math.tau / self._turn_rate
            heading = self.get_pose()[2]
            rotation_rad = 0.0
            while sign * rotation_rad < math.tau:
                if (
                    monitor.get_time_s() > deadline_s
                    or math.dist(self.get_pose()[:2], start_cm) > self._radius_cm
                ):
                    return False
                yield sign * self._turn_speed * ANTICLOCKWISE
                rotation_rad += wrap_angle(self.get_pose()[2] - heading)
                heading = self.get_pose()[2]
        self.turns_s.append((start_s - monitor.origin_s, monitor.get_time_s() - monitor.origin_s))
        yield from monitor.wait_until_settled()
        return True

    def _compute_heading_error(self, target_cm: Floats, sign: int) -> float:
        """Return the rotation in radians that points the front (`sign` 1) or the back (-1) at `target_cm`."""
        pose = self.get_pose()
        x_cm, y_cm = sign * (target_cm - pose[:2])
        return wrap_angle(math.atan2(y_cm, x_cm) - float(pose[2]))

    def _get_obstacles(self, includes_paths: bool = False) -> Obstacles:
        """Return this robot's obstacles, optionally with the paths that other robots have reserved."""
        paths_cm = []
        for marker, marker_pose in self._monitor.poses.items():
            other = self._navigators.get(marker)
            if other is not self:
                start_cm = (other.get_pose() if other else marker_pose)[:2]
                end_cm = other.target_cm if other and includes_paths else None
                paths_cm.append([start_cm, start_cm if end_cm is None else end_cm])
        return self._monitor.get_obstacles(paths_cm)
