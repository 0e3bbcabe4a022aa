"""Checks motors and sensors with a person's help, for a rig without an overhead camera."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from messor.core.angles import Floats
from messor.hardware.fleet.open_loop import (
    build_command_sequence,
    create_test_program,
    get_min_reliable_speed,
    run_open_loop,
)
from messor.hardware.rig.session import RigSession
from messor.hardware.robot import Robot
from messor.hardware.selftest.motor_probe import SIDES, check_wiring
from messor.hardware.selftest.results import Finding, Status
from messor.hardware.selftest.sensor_checks import (
    UsedSensors,
    compute_levels,
    describe_dead_sensor,
    describe_exchanged_sensors,
    describe_mirrored_camera,
    get_pixel_counts,
)
from messor.sim.robots.components import Camera, Ground, Infrared

# Shows a prompt, and returns one of the choices. Without choices it waits for a confirmation.
type Prompt = Callable[[str, Sequence[str]], str]

_WHEEL_ANSWERS = {"lf": (1, 0), "lb": (-1, 0), "rf": (0, 1), "rb": (0, -1), "none": (0, 0)}
_WHEEL_TEST_S = 1.0
_READING_COUNT = 5
_MIN_CHANGE = 0.15  # of a sensor's range of counts, or of the camera's white_count


def check_with_guidance(session: RigSession, robot_index: int, prompt: Prompt) -> Iterator[Finding]:
    """Check one robot. Its wheels turn only after the user has confirmed holding it off the ground."""
    robot_config = session.rig.robots[robot_index]
    label = robot_config.label
    profile = session.rig.get_robot_profile(robot_config)
    sensors = UsedSensors.from_profile(profile)
    yield _check_motors(session, robot_index, prompt)
    with session.open_connections() as connections, connections.connect(robot_config) as robot:
        robot.tether(create_test_program(profile).channels)

        def read_after(instruction: str) -> Floats:
            prompt(f"{label}: {instruction}", ())
            return _read_counts(robot)

        baseline = read_after("stand it on white paper, clear of everything, facing a bright wall")
        yield from _check_group(label, "infrared", sensors.infrared, baseline, read_after)
        yield from _check_group(label, "ground", sensors.ground, baseline, read_after)
        if sensors.camera:
            covered = read_after(
                "hold a black card 5 cm ahead of it, over the left half of its camera's view"
            )
            yield _check_camera(label, sensors.camera, baseline - covered)


def _check_motors(session: RigSession, robot_index: int, prompt: Prompt) -> Finding:
    """Pulse each motor output, ask which wheel turned in which direction, and return the finding."""
    label = session.rig.robots[robot_index].label
    wiring = np.zeros((2, 2))
    for side_index, side in enumerate(SIDES):
        prompt(f"{label}: hold it off the ground and watch its wheels", ())
        pulse = build_command_sequence(
            session, (get_min_reliable_speed(session), get_min_reliable_speed(session), _WHEEL_TEST_S)
        )
        speeds = np.zeros((len(session.rig.robots), *pulse.shape))
        speeds[robot_index, :, side_index] = pulse[:, side_index]
        run_open_loop(session, None, speeds)
        question = f"{label}: did its left or right wheel turn, and would that drive it forward or backward?"
        wiring[:, side_index] = _WHEEL_ANSWERS[prompt(question, list(_WHEEL_ANSWERS))]
        if not wiring[:, side_index].any():
            return Finding(
                label, f"the {side} motor output has no effect. Check its connector.", Status.FAILED
            )
    if not wiring.any(axis=1).all():
        return Finding(label, "both motor outputs turn the same wheel. Check the connectors.", Status.FAILED)
    return check_wiring(label, wiring)


def _read_counts(robot: Robot) -> Floats:
    """Return the (channels,) median of several readings."""
    return np.median([robot.read().channels for _ in range(_READING_COUNT)], axis=0)


def _check_group(
    label: str,
    group: str,
    sensors: dict[str, Infrared] | dict[str, Ground],
    baseline: Floats,
    read_after: Callable[[str], Floats],
) -> Iterator[Finding]:
    """Have each sensor covered in turn, and yield whether its own channel changes most."""
    true_names = {}
    dead_names = []
    for name, sensor in sensors.items():
        position = f"{sensor.x_cm:g} cm ahead of the axle and {sensor.y_cm:g} cm to the left"
        action = "hold a finger just before" if group == "infrared" else "put black paper under"
        counts = read_after(f"{action} only the sensor {name} ({position})")
        changes = {
            other_name: abs(float(compute_levels(other, counts) - compute_levels(other, baseline)))
            for other_name, other in sensors.items()
        }
        responding_name = max(changes, key=changes.__getitem__)
        if changes[responding_name] < _MIN_CHANGE:
            dead_names.append(name)
            yield Finding(label, describe_dead_sensor(group, name, sensor), Status.FAILED)
        elif responding_name != name:
            true_names[responding_name] = name
    if true_names:
        yield Finding(label, describe_exchanged_sensors(group, sensors, true_names), Status.FAILED)
    elif sensors and not dead_names:
        yield Finding(
            label, f"the {group} sensors {', '.join(sensors)} respond on their channels", Status.PASSED
        )


def _check_camera(label: str, camera: Camera, darkening: Floats) -> Finding:
    """Return the finding for the (channels,) drop in counts when the left half of the view is covered."""
    left, right = get_pixel_counts(camera, darkening).reshape(2, -1).mean(axis=1)
    if abs(left - right) < _MIN_CHANGE * (camera.white_count or 0):
        text = "the camera is dead: neither half sees the card alone. Check its connector and camera.channel."
        return Finding(label, text, Status.FAILED)
    if right > left:
        return Finding(label, describe_mirrored_camera(camera), Status.FAILED)
    return Finding(label, "the camera's pixels run from left to right", Status.PASSED)
