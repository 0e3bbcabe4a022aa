"""Checks that a robot's ground sensors cover the floor's shades from the home wall to the far wall."""

from collections.abc import Iterator

import numpy as np

from messor.core.angles import Floats
from messor.hardware.selftest.results import Finding, Status, create_skip
from messor.hardware.selftest.sensor_checks import (
    MIN_RESPONSE,
    compute_levels,
    describe_dead_sensor,
    get_channel,
)
from messor.sim.robots.components import Ground

RANGE_TOLERANCE = 0.02  # of the range of counts, by which a reading may exceed it
# These are fractions of the arena's depth.
_MAX_UNVISITED = 0.25  # at each end
_MIN_VISITED = 0.25
_MAX_PLATEAU = 0.08
_PLATEAU_LEVELS = 0.01  # of the observed range of readings
_MIN_CORRELATION = 0.5


def check_floor(
    label: str, sensors: dict[str, Ground], counts: Floats, poses: Floats, depth_cm: float
) -> Iterator[Finding]:
    """Yield the findings for (samples, channels) `counts` that a robot read at (samples, 3) `poses`."""
    faults = []
    is_covered = True
    for name, sensor in sensors.items():
        y_cm = poses[:, 1] + sensor.x_cm * np.sin(poses[:, 2]) + sensor.y_cm * np.cos(poses[:, 2])
        depths = y_cm / depth_cm
        is_covered &= bool(depths.min() <= _MAX_UNVISITED and depths.max() >= 1 - _MAX_UNVISITED)
        if np.ptp(depths) >= _MIN_VISITED and (fault := _find_fault(name, sensor, counts, depths)):
            faults.append(fault)
    for fault in faults:
        yield Finding(label, fault, Status.FAILED)
    if not is_covered:
        yield create_skip(
            label, "the floor's whole range was", "it did not reach both ends. Clear the arena."
        )
    elif not faults:
        yield Finding(label, "the ground sensors cover the floor from white to dark", Status.PASSED)


def describe_clipped_range(name: str, sensor: Ground, counts: Floats) -> str | None:
    """Return the finding's text if (samples, channels) `counts` exceed the sensor's range."""
    levels = compute_levels(sensor, counts)
    readings = counts[:, get_channel(sensor)]
    if levels.max() > 1 + RANGE_TOLERANCE:
        fault = f"reads {readings.max():.0f}, above its full_count of {sensor.full_count}"
        setting = "full_count"
    elif levels.min() < -RANGE_TOLERANCE:
        fault = f"reads {readings.min():.0f}, below its zero_count of {sensor.zero}"
        setting = "zero_count"
    else:
        return None
    return f"the floor is clipped: {name} {fault}. Set sensors.{name}.{setting} with `messor calibrate ir`."


def _find_fault(name: str, sensor: Ground, counts: Floats, depths: Floats) -> str | None:
    """Return what is wrong with a sensor that read `counts` at `depths` from 0 (home) to 1."""
    levels = compute_levels(sensor, counts)
    correlation = np.corrcoef(levels, depths)[0, 1] if np.ptp(levels) >= MIN_RESPONSE else 0.0
    if correlation > _MIN_CORRELATION:
        return f"{name} reads the floor as darkest at home. Turn the floor, or correct markers.corners."
    if correlation > -_MIN_CORRELATION and levels.min() < 1:
        return (
            describe_dead_sensor("ground", name, sensor)
            + " The floor must be shaded as `rig plan` prints it."
        )
    for end, shade, extreme in (("home", "darker", levels.max()), ("far", "lighter", levels.min())):
        plateau = np.ptp(depths[np.abs(levels - extreme) <= _PLATEAU_LEVELS * np.ptp(levels)])
        if plateau > _MAX_PLATEAU:
            return (
                f"the floor is clipped: {name} saturates over {plateau:.0%} of the depth at the {end} wall. "
                f"Make that end of the floor {shade}, then set sensors.{name}.zero_count and full_count "
                "with `messor calibrate ir`."
            )
    return describe_clipped_range(name, sensor, counts)
