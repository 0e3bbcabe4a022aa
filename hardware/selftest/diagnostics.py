"""The stages of `rig check`: robots at rest, the overhead camera, and robots in motion."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from messor.core.angles import Floats, wrap_angle
from messor.core.errors import InputError
from messor.hardware.fleet.link_rate import LinkRate, describe_remedy, measure_link_rates
from messor.hardware.fleet.open_loop import create_test_program
from messor.hardware.rig.config import Rig
from messor.hardware.rig.session import RigSession
from messor.hardware.robot import Reading, Robot
from messor.hardware.selftest.floor_check import check_floor, describe_clipped_range
from messor.hardware.selftest.maneuvers import MarkerMonitor
from messor.hardware.selftest.motor_probe import Drivetrain, check_wiring, describe_wiring, probe_motors
from messor.hardware.selftest.results import Finding, Status, create_finding, create_skip
from messor.hardware.selftest.sensor_checks import (
    MAX_IDLE_LEVEL,
    SensorCheck,
    UsedSensors,
    compute_levels,
    describe_dead_sensor,
    get_channel,
    get_pixel_counts,
)
from messor.hardware.selftest.sensor_directions import extract_turns
from messor.hardware.selftest.sensor_tour import Tour, run_tour
from messor.hardware.vision.marker_detector import get_dictionary, normalize_dictionary_name
from messor.hardware.vision.tracker_thread import TrackedFrame, TrackerThread
from messor.sim.teams.arena import Arena

_MIN_MARKER_CELL_PX = 2.5
_READING_COUNT = 5
_MIN_DRIVING_RATE_HZ = 2.8  # a watchdog stops the wheels after 0.4 s
_MIN_FRAME_RATE_FRACTION = 0.8
_RATE_WINDOW_S = 1.5
_MAX_RATE_WINDOW_COUNT = 8
_RATE_TOLERANCE = 0.05


class RobotReport(NamedTuple):
    """The result of checking one robot at rest."""

    findings: list[Finding]
    counts: Floats | None  # (channels,) or None if it could not be read
    can_drive: bool


class MarkerFit(NamedTuple):
    """A robot's marker id, and the angle from its heading to the top of that marker."""

    marker: int
    turn_deg: float


def check_robots(session: RigSession) -> list[RobotReport]:
    """Check each robot's link, battery and control rate. No wheel turns."""
    rig = session.rig
    program = create_test_program(rig.robot)
    if (last_channel := max(program.channels, default=0)) >= rig.driver.channels:
        raise InputError(
            f"The profile uses channel {last_channel}, but the driver {rig.driver.kind} has 0 to "
            f"{rig.driver.channels - 1}. Correct that sensor's channel."
        )

    def read_sensors(_index: int, robot: Robot) -> list[Reading]:
        robot.tether(program.channels)
        return [robot.read() for _ in range(_READING_COUNT)]

    with session.open_connections() as connections:
        outcomes = connections.map_robots(read_sensors)
        rates = measure_link_rates(connections, [program] * len(rig.robots))
    reports = []
    for robot_config, readings, rate in zip(rig.robots, outcomes, rates, strict=True):
        if isinstance(readings, InputError):
            reports.append(
                RobotReport([Finding(robot_config.label, str(readings), Status.FAILED)], None, False)
            )
            continue
        is_low = readings[-1].battery_low
        text = f"answers, with a {'LOW' if is_low else 'good'} battery"
        if battery_v := readings[-1].battery_v:
            text += f" of {battery_v:.2f} V"
        findings = [
            create_finding(robot_config.label, text, not is_low, "Charge it."),
            _check_rate(rig, rate),
        ]
        counts = np.median([reading.channels for reading in readings], axis=0)
        reports.append(RobotReport(findings, counts, not is_low and rate.rate_hz >= _MIN_DRIVING_RATE_HZ))
    return reports


def check_shared_ports(rig: Rig) -> Iterator[Finding]:
    """Yield how many robots each shared radio can serve at the profile's control rate."""
    if transport_class := rig.driver.transport_class:
        period_s = rig.robot.control_period_s
        capacity = transport_class.compute_capacity(period_s)
        for indices in rig.group_by_shared_port():
            text = f"this radio can hold {capacity} robots at {1 / period_s:.3g} Hz, and has {len(indices)}"
            remedy = "Use fewer robots on it, or raise robot.control_period_s and evolve again."
            yield create_finding(rig.robots[indices[0]].port, text, len(indices) <= capacity, remedy)


def check_sensors_at_rest(label: str, sensors: UsedSensors, counts: Floats) -> Iterator[Finding]:
    """Yield what one reading of (channels,) `counts` shows about a robot that stands clear on the floor."""
    if levels := {name: compute_levels(sensor, counts) for name, sensor in sensors.infrared.items()}:
        text = "infrared at rest: " + ", ".join(f"{name} {level:.0%}" for name, level in levels.items())
        settings = [f"sensors.{name}.zero_count" for name, level in levels.items() if level > MAX_IDLE_LEVEL]
        yield create_finding(label, text, not settings, f"Stand it clear, or set {', '.join(settings)}.")
    for name, sensor in sensors.ground.items():
        if counts[get_channel(sensor)] == 0:
            text = describe_dead_sensor("ground", name, sensor) + " The robot must stand on the floor."
            yield Finding(label, text, Status.FAILED)
        elif fault := describe_clipped_range(name, sensor, counts[None]):
            yield Finding(label, fault, Status.FAILED)
        else:
            level = float(compute_levels(sensor, counts))
            text = f"{name} reads {level:.0%} where it stands"
            yield create_finding(label, text, level < 1, "The floor is clipped there. Make it darker.")
    if sensors.camera and not get_pixel_counts(sensors.camera, counts).any():
        text = "the camera is dead: all pixels read 0. Check its connector and camera.channel."
        yield Finding(label, text, Status.FAILED)


def check_camera(session: RigSession, tracker_thread: TrackerThread) -> Iterator[Finding]:
    """Check the overhead camera's size and rate, the markers' size and the number of tokens."""
    rig = session.rig
    camera_config = rig.required_camera
    tracker_thread.wait_until_ready(tracker_thread.get_corner_error)
    rate_hz = measure_frame_rate(session, tracker_thread)
    tracker_thread.wait_until_ready(tracker_thread.get_corner_error)
    tracked_frame = cast("TrackedFrame", tracker_thread.latest)
    height_px, width_px = tracked_frame.frame.image.shape[:2]
    yield create_finding(
        "camera",
        f"{width_px} by {height_px} pixels, "
        f"of the {camera_config.width_px} by {camera_config.height_px} asked for",
        (width_px, height_px) == (camera_config.width_px, camera_config.height_px),
        "Correct camera.width_px and camera.height_px.",
    )
    yield create_finding(
        "camera",
        f"{rate_hz:.1f} frames a second are tracked, of the {camera_config.rate_hz:g} asked for",
        rate_hz >= _MIN_FRAME_RATE_FRACTION * camera_config.rate_hz,
        "Add light, or lower camera.rate_hz or the picture's size.",
    )
    dictionary = get_dictionary(normalize_dictionary_name(rig.markers.dictionary))
    min_side_px = _MIN_MARKER_CELL_PX * (dictionary.markerSize + 2)  # the border is one cell wide
    side_px = min((detection.side_px for detection in tracker_thread.tracker.detections), default=0)
    text = f"the smallest marker has {side_px:.0f} pixels a side, and needs {min_side_px:.0f}"
    yield create_finding("camera", text, side_px >= min_side_px, "Lower the camera, or use more pixels.")
    is_visible = np.isfinite(tracked_frame.poses[len(rig.robots) :, 0])
    for name, kind in rig.tokens.items():
        count = is_visible[np.array(rig.token_names) == name].sum() + tracker_thread.tracker.surplus[name]
        text = f"{count} of {kind.count} {name} ones are seen"
        yield create_finding("tokens", text, count == kind.count, f"Check them, and tokens.{name}.count.")


def measure_frame_rate(session: RigSession, tracker_thread: TrackerThread) -> float:
    """Return the sustained rate of tracked frames in Hz.

    A stream that was just opened delivers its buffered frames in a burst. So the measurement is repeated
    until two consecutive windows agree.
    """
    frame_times_s: list[float] = []
    tracker_thread.set_listener(lambda tracked_frame: frame_times_s.append(tracked_frame.frame.time_s))
    rate_hz = math.inf
    for _ in range(_MAX_RATE_WINDOW_COUNT):
        first_index = len(frame_times_s)
        session.clock.sleep(_RATE_WINDOW_S)
        window_s = frame_times_s[max(first_index - 1, 0) :]
        previous_rate_hz = rate_hz
        rate_hz = (len(window_s) - 1) / (window_s[-1] - window_s[0]) if len(window_s) > 1 else 0.0
        if math.isclose(rate_hz, previous_rate_hz, rel_tol=_RATE_TOLERANCE):
            break
    tracker_thread.set_listener(None)
    return rate_hz


def check_motion(monitor: MarkerMonitor) -> tuple[list[Finding], dict[int, MarkerFit]]:
    """Drive the robots to check their motors and sensors. Also returns the markers found, by robot index."""
    rig = monitor.session.rig
    sensors = UsedSensors.from_profile(rig.robot)
    results = probe_motors(monitor)
    drivetrains = [None if isinstance(result, str) else result for result in results]
    tour = run_tour(monitor, drivetrains, _select_goals(sensors, rig.required_arena))
    findings = []
    fits = {}
    for index, (robot_config, result) in enumerate(zip(rig.robots, results, strict=True)):
        if isinstance(result, str):
            findings.append(Finding(robot_config.label, result, Status.FAILED))
            findings.append(create_skip(robot_config.label, "its sensors were", "it cannot be steered."))
            continue
        drivetrain, robot_findings = _check_robot(rig, tour, index)
        fits[index] = MarkerFit(drivetrain.marker, round(math.degrees(drivetrain.marker_turn_rad), 1))
        text = f"marker {drivetrain.marker}, turned by {fits[index].turn_deg:.0f} degrees"
        findings += [Finding(robot_config.label, text, Status.PASSED), *robot_findings]
    return findings, fits


def _select_goals(sensors: UsedSensors, arena: Arena) -> list[list[int]]:
    """Return the stops of a tour that stimulates all `sensors`. Each lists the walls that would serve."""
    normals_y = arena.geometry.walls[:, 1]  # they point inward
    home_wall = int(normals_y.argmax())
    if sensors.ground and arena.has_gradient_floor:
        return [[home_wall], [int(normals_y.argmin())]]
    if sensors.camera and arena.home_wall_index is not None:
        return [[home_wall]]
    return [list(range(len(normals_y)))]


def _check_rate(rig: Rig, rate: LinkRate) -> Finding:
    """Return the finding on whether a link holds the control rate."""
    if rate.error:
        return Finding(rate.robot, rate.error, Status.FAILED)
    if rate.is_sufficient:
        return Finding(rate.robot, f"the link holds {rate.required_hz:.3g} Hz", Status.PASSED)
    text = f"the link is too slow: {rate.rate_hz:.1f} Hz, where the profile needs {rate.required_hz:.3g}"
    return create_finding(rate.robot, text, False, describe_remedy(rate, rig.robot.camera is not None))


def _check_robot(rig: Rig, tour: Tour, robot_index: int) -> tuple[Drivetrain, list[Finding]]:
    """Return a robot's drivetrain, with its true front if the sensors show that, and all its findings."""
    robot_config = rig.robots[robot_index]
    sensors = UsedSensors.from_profile(rig.get_robot_profile(robot_config))
    turns = extract_turns(tour, robot_index)
    analysis = SensorCheck(rig, robot_config.label, sensors, turns) if turns else None
    front_score = analysis.compute_front_score() if analysis else None
    drivetrain = cast("Drivetrain", tour.drivetrains[robot_index])
    robot_log = tour.recording.robots[robot_index]
    poses = tour.recording.interpolate_poses(robot_index, robot_log.time_s)
    if front_score is not None and front_score < 0:
        drivetrain = drivetrain.flip_front()
        poses[:, 2] = wrap_angle(poses[:, 2] + math.pi)
        turns = [turn._replace(poses=turn.poses + np.array([0, 0, math.pi])) for turn in turns]
        analysis = SensorCheck(rig, robot_config.label, sensors, turns)
    findings = [check_wiring(robot_config.label, drivetrain.wiring)]
    if front_score is None:
        alternative = describe_wiring(drivetrain.flip_front().wiring)
        reason = f"no infrared sensor showed it. If the robot drove with its back first, {alternative}"
        findings.append(create_skip(robot_config.label, "which end is its front was", reason))
    if analysis is None:
        reason = "it could not turn beside a wall. Clear the arena, and keep its marker in view."
        return drivetrain, [*findings, create_skip(robot_config.label, "its sensors were", reason)]
    findings += [*analysis.check_infrared(), *analysis.check_camera()]
    if sensors.ground and not rig.required_arena.has_gradient_floor:
        reason = "that needs the floor's gradient, and the rig has arena.floor or arena.patches."
        findings.append(create_skip(robot_config.label, "its ground sensors were", reason))
    elif sensors.ground:
        is_seen = np.isfinite(poses[:, 0])
        findings += check_floor(
            robot_config.label,
            sensors.ground,
            robot_log.channels[is_seen],
            poses[is_seen],
            rig.required_arena.size_cm[1],
        )
        findings += analysis.check_ground_directions()
    return drivetrain, findings
