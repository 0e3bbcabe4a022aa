"""Finds each robot's marker, and how its motors are wired, from four short moves."""

import math
from typing import NamedTuple

import numpy as np

from messor.core.angles import Floats, wrap_angle
from messor.hardware.fleet.open_loop import STOP, get_min_reliable_speed
from messor.hardware.selftest.maneuvers import Maneuver, MarkerMonitor
from messor.hardware.selftest.obstacles import to_unit_vectors
from messor.hardware.selftest.results import Finding, create_finding
from messor.sim.robots.profile import Profile

FORWARD = np.array([1.0, 1.0])
ANTICLOCKWISE = np.array([-1.0, 1.0])
SIDES = ("left", "right")
# Commands and wheel travel in body radii. Each move is followed by its opposite, since one may be blocked.
_MOVES = ((FORWARD, 1.0), (-FORWARD, 1.0), (ANTICLOCKWISE, 0.5), (-ANTICLOCKWISE, 0.5))
_MIN_NORMALIZED_SPEED = 0.55
_REACTION_S = 0.2  # of the camera and the motors
_MIN_TRAVEL_RADII = 0.12
_MAX_MIXING = 0.6  # of rotation in a straight move, or of translation in a turn; a dead motor gives 1
_MAX_OTHER_MARKER_MOTION = 0.7  # of another marker, relative to the robot's own
_ATTEMPT_COUNT = 2
_MAX_MOVE_OVERHEAD_S = 2.0


class Drivetrain(NamedTuple):
    """How a robot's marker responds to commands.

    The camera cannot tell a robot's front from its back, so the `flip_front()` of a result fits equally well.
    """

    marker: int
    marker_turn_rad: float
    marker_offset_cm: float  # ahead of the axle
    wiring: Floats  # (2, 2) signed permutation from the commands to the left and right wheels

    def flip_front(self) -> Drivetrain:
        """Return the drivetrain that moves the marker alike with front and back exchanged."""
        turn_rad = wrap_angle(self.marker_turn_rad + math.pi)
        return Drivetrain(self.marker, turn_rad, -self.marker_offset_cm, -self.wiring[::-1])

    def to_robot_pose(self, marker_pose: Floats) -> Floats:
        """Return the x, y and heading of the middle of the axle."""
        heading = wrap_angle(marker_pose[2] - self.marker_turn_rad)
        return np.append(marker_pose[:2] - self.marker_offset_cm * to_unit_vectors(heading), heading)


class _Motion(NamedTuple):
    """The motion of a marker during one move."""

    displacement_cm: complex  # in the marker's own frame, at its mean heading
    rotation_cm: float  # the travel of each wheel that turns the robot as far

    @property
    def size_cm(self) -> float:
        return abs(self.displacement_cm) + abs(self.rotation_cm)


def probe_motors(monitor: MarkerMonitor) -> list[Drivetrain | str]:
    """Move one robot at a time by about its radius. Returns each one's drivetrain, or why none was found."""
    rig = monitor.session.rig
    robot_count = len(rig.robots)
    speed = max(_MIN_NORMALIZED_SPEED, get_min_reliable_speed(monitor.session))
    radius_s = rig.robot.body.radius_cm / (speed * rig.robot.wheels.max_speed_cm_s)
    results: list[Drivetrain | str] = ["the camera sent too few frames"] * robot_count
    # A blocked robot may be free after the others have moved.
    queue = list(range(robot_count)) * _ATTEMPT_COUNT

    def probe_robot(robot_index: int) -> Maneuver[None]:
        """Wait for this robot's entries in `queue`, and run the moves unless it is identified already."""
        while robot_index in queue:
            while queue[0] != robot_index:
                yield STOP
            if isinstance(results[robot_index], str):
                moves = []
                for commands, travel_radii in _MOVES:
                    moves.append((yield from _run_move(monitor, speed * commands, travel_radii * radius_s)))
                assigned_markers = {result.marker for result in results if isinstance(result, Drivetrain)}
                results[robot_index] = _identify_drivetrain(moves, assigned_markers, rig.robot)
            queue.pop(0)

    timeout_s = len(queue) * len(_MOVES) * (radius_s + _MAX_MOVE_OVERHEAD_S)
    monitor.run([probe_robot(index) for index in range(robot_count)], timeout_s)
    return results


def describe_wiring(wiring: Floats) -> str | None:
    """Return what is wrong with a `Drivetrain.wiring` and how to repair it, or None if it is right."""
    reversed_sides = [side for side, row in zip(SIDES, wiring, strict=True) if row.sum() < 0]
    faults = []
    remedies = []
    if wiring[0, 0] == 0:
        faults.append("the motors are swapped")
        remedies.append("exchange the left and right motor connectors")
    for side in reversed_sides:
        faults.append(f"the {side} motor is reversed")
        remedies.append(f"exchange the two leads of the {side} motor")
    return f"{', and '.join(faults)}. To repair it, {', and '.join(remedies)}." if faults else None


def check_wiring(label: str, wiring: Floats) -> Finding:
    """Return the finding for a `Drivetrain.wiring`."""
    fault = describe_wiring(wiring)
    return create_finding(label, fault or "each motor turns its own wheel the right way", fault is None)


def _run_move(monitor: MarkerMonitor, speeds: Floats, duration_s: float) -> Maneuver[dict[int, _Motion]]:
    """Drive for `duration_s` or until a collision is near. Returns the motion of each marker."""
    profile = monitor.session.rig.robot
    start_poses = monitor.poses
    stopping_s = profile.control_period_s + profile.command_delay_s + _REACTION_S
    stopping_cm = stopping_s * abs(speeds[0]) * profile.wheels.max_speed_cm_s
    end_s = monitor.get_time_s() + duration_s
    while monitor.get_time_s() < end_s and not _is_collision_near(monitor, start_poses, stopping_cm):
        yield speeds
    stopped_s = monitor.get_time_s()
    yield from monitor.wait_until_settled()
    return {
        marker: _compute_motion(start_pose, monitor.poses[marker], profile)
        for marker, start_pose in start_poses.items()
        if monitor.get_age_s(marker) < monitor.get_time_s() - stopped_s
    }


def _is_collision_near(monitor: MarkerMonitor, start_poses: dict[int, Floats], stopping_cm: float) -> bool:
    """Return whether any marker that has begun to travel is within `stopping_cm` of an obstacle."""
    profile = monitor.session.rig.robot
    radius_cm = profile.body.radius_cm
    for marker, start_pose in start_poses.items():
        pose = monitor.poses[marker]
        motion = _compute_motion(start_pose, pose, profile)
        distance_cm = abs(motion.displacement_cm)
        if distance_cm > max(_MIN_TRAVEL_RADII * radius_cm, abs(motion.rotation_cm) / _MAX_MIXING):
            others = [[other[:2]] * 2 for key, other in monitor.poses.items() if key != marker]
            step_cm = (pose - start_pose)[:2] * stopping_cm / distance_cm
            if monitor.get_obstacles(others).is_collision_ahead(pose[:2], step_cm, radius_cm):
                return True
    return False


def _compute_motion(start_pose: Floats, end_pose: Floats, profile: Profile) -> _Motion:
    """Return the motion of a marker from `start_pose` to `end_pose`."""
    rotation_rad = wrap_angle(float(end_pose[2] - start_pose[2]))
    # The chord of an arc points along the mean heading.
    displacement_cm = complex(*(end_pose - start_pose)[:2]) * np.exp(-1j * (start_pose[2] + rotation_rad / 2))
    return _Motion(displacement_cm, rotation_rad * profile.wheels.base_cm / 2)


def _identify_drivetrain(
    moves: list[dict[int, _Motion]], assigned_markers: set[int], profile: Profile
) -> Drivetrain | str:
    """Return the drivetrain that explains the motions during `_MOVES`, or why there is none."""
    markers = [
        marker for marker in moves[0].keys() - assigned_markers if all(marker in move for move in moves)
    ]
    totals_cm = {marker: sum(move[marker].size_cm for move in moves) for marker in markers}
    markers.sort(key=totals_cm.__getitem__, reverse=True)
    min_travel_cm = _MIN_TRAVEL_RADII * profile.body.radius_cm
    if not markers or totals_cm[markers[0]] < 2 * min_travel_cm:
        return "no marker moved. Check that it stands free and in view, and that its motors are connected."
    if len(markers) > 1 and totals_cm[markers[1]] > _MAX_OTHER_MARKER_MOTION * totals_cm[markers[0]]:
        return "several markers moved. Stand the robots apart."
    forward, backward, anticlockwise, clockwise = (move[markers[0]] for move in moves)
    motions = [_select_larger_motion(forward, backward), _select_larger_motion(anticlockwise, clockwise)]
    offset_cm = profile.body.top_circle.x_cm
    if min(motion.size_cm for motion in motions) < min_travel_cm:
        return "it is blocked. Stand it clear of the walls and of other bodies."
    for straight_index in (0, 1):
        straight = motions[straight_index]
        turn = motions[1 - straight_index]
        if abs(straight.rotation_cm) > _MAX_MIXING * abs(straight.displacement_cm):
            continue
        turn_rad = -float(np.angle(straight.displacement_cm))
        # A marker ahead of the axle also moves sideways in a turn, so only the forward part counts.
        drift_cm = turn.displacement_cm * np.exp(1j * turn_rad)
        if abs(drift_cm.real) >= _MAX_MIXING * abs(turn.rotation_cm):
            continue
        measured_offset_cm = drift_cm.imag / turn.rotation_cm * profile.wheels.base_cm / 2
        offset_cm = min((0.0, offset_cm, -offset_cm), key=lambda option: abs(option - measured_offset_cm))
        commands = np.column_stack([FORWARD, ANTICLOCKWISE][:: 1 - 2 * straight_index])
        wheels = np.column_stack([FORWARD, np.sign(turn.rotation_cm) * ANTICLOCKWISE])
        return Drivetrain(markers[0], turn_rad, offset_cm, np.rint(wheels @ np.linalg.inv(commands)))
    # The two commands differ only in the left motor's sign.
    dead_side = SIDES[0] if motions[0].rotation_cm * motions[1].rotation_cm > 0 else SIDES[1]
    return (
        f"it pivots about one wheel, so the {dead_side} motor output has no effect. "
        "Check that motor's connector, and that the robot stands free."
    )


def _select_larger_motion(motion: _Motion, opposite: _Motion) -> _Motion:
    """Return the larger of two opposite motions, with the sign of the first."""
    if motion.size_cm >= opposite.size_cm:
        return motion
    return _Motion(-opposite.displacement_cm, -opposite.rotation_cm)
