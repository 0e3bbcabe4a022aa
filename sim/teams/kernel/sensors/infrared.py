"""Infrared proximity sensors, each of which reports the strongest echo of any body or wall in its cone.

An echo is the product of the sensor's distance curve and its angular lobe, and for a body also of the ratio
of its radius to the distance of its centre. The lobe is linear in the cosine of the angle from the sensor's
axis: 1 on the axis, and 0 at the half angle. The distance curve is a polynomial, or piecewise linear if the
profile tabulates a `response`. Only an obstacle occludes a body. Gain, noise and saturation are applied last.

This module has the sensors' constants and their signals. `infrared_echoes` computes the echoes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import INPUT_ONE
from messor.core.simd.buffers import IndexBuffer, LaneBuffer, mark_as_scratch
from messor.core.simd.geometry import clamp
from messor.core.simd.jit import jit_function
from messor.core.simd.lookup import TABLE_READ_SIZE
from messor.core.simd.vector import fma, to_float, to_int
from messor.sim.robots.components import Infrared
from messor.sim.robots.infrared_curve import MAX_RESPONSE_POINTS
from messor.sim.teams.kernel.noise import NOISE_SCALE, advance_rng
from messor.sim.teams.kernel.physics.neighbour_list import RADIUS, ROBOT_RADIUS, compute_entry_capacity
from messor.sim.teams.kernel.sensors.infrared_geometry import (
    compute_lobe_scale,
    round_portably,
    to_unit_vector,
)
from messor.sim.teams.kernel.sensors.readings import ErrorStream, sample_trial_errors
from messor.sim.teams.kernel.state import RNG_INCREMENT, RNG_STATE, Signals, get_signal_indices
from messor.sim.teams.task import TeamTask

# Rows of one sensor in `constants`. X, Y and RANGE are in cm, and OFFSET is in counts.
# CURVE_PARAMETER is the c of `_compute_polynomial`, or a tabulated curve's segments per cm.
X, Y, LOBE_OFFSET, RANGE, CURVE_PARAMETER, OFFSET, CONSTANT_ROWS = range(7)
# Rows of one sensor in `noise`. NOISE_FLOOR is in counts.
NOISE, NOISE_FLOOR, NOISE_ROWS = range(3)
# Rows of one sensor of one robot in `trial_parameters`. The axis is scaled so that the lobe peaks at 1.
AXIS_X, AXIS_Y, GAIN, PARAMETER_ROWS = range(4)
# A sensor has two rows of this length in `tables`: the intercepts and the slopes of its curve's segments.
TABLE_ROW_SIZE = MAX_RESPONSE_POINTS

# Avoids a division by zero for a purely quadratic curve.
_MIN_STEEPNESS = 1e-6
# Keeps a surface at a distance of 0 within the last segment of a table.
_SEGMENT_SCALE = 1 - 1e-6


class InfraredState(NamedTuple):
    """The constants of one robot's sensors, and the parameters and echoes of all robots."""

    sensor_count: int  # per robot
    signal_indices: IndexBuffer  # (sensors,)
    radius_row: IndexBuffer  # (sensors,) RADIUS, or ROBOT_RADIUS for a sensor that detects no tokens
    constants: LaneBuffer  # (sensors * CONSTANT_ROWS,)
    trial_parameters: LaneBuffer  # (robots * sensors * PARAMETER_ROWS,)
    noise: LaneBuffer  # (sensors * NOISE_ROWS,) drawn for each trial
    echoes: LaneBuffer  # (robots * sensors,)
    entry_capacity: int  # odd, so that the sensors' lists fall into different sets of the CPU's cache
    item_echoes: LaneBuffer  # (sensors * entry_capacity,) for each sensor, a dense list like the neighbours'
    has_tables: bool  # whether any sensor has a `response`
    segment_counts: IndexBuffer  # (sensors,) 0 for the polynomial curve
    tables: IndexBuffer  # (sensors * 2 * TABLE_ROW_SIZE,) floats


def create_infrared_state(task: TeamTask) -> InfraredState:
    """Compute the constants of the infrared sensors of `task`, and allocate their buffers."""
    sensors = list(task.robot.infrared.values())
    total_sensor_count = task.team.size * len(sensors)
    entry_capacity = compute_entry_capacity(task) | 1
    constants = [
        (
            sensor.x_cm,
            sensor.y_cm,
            1 - compute_lobe_scale(sensor),
            sensor.range_cm,
            _compute_curve_parameter(sensor),
            sensor.offset * INPUT_ONE + 0.5,  # the half makes truncation round to the nearest count
        )
        for sensor in sensors
    ]
    segment_counts = [len(sensor.response or ()) for sensor in sensors]
    radius_rows = [RADIUS if sensor.sees_tokens else ROBOT_RADIUS for sensor in sensors]
    return InfraredState(
        sensor_count=len(sensors),
        signal_indices=IndexBuffer.from_constants(get_signal_indices(task.robot, task.robot.infrared)),
        radius_row=IndexBuffer.from_constants(radius_rows),
        constants=LaneBuffer.from_constants(constants),
        trial_parameters=LaneBuffer(total_sensor_count * PARAMETER_ROWS),
        noise=LaneBuffer(len(sensors) * NOISE_ROWS),
        echoes=mark_as_scratch(LaneBuffer(total_sensor_count)),
        entry_capacity=entry_capacity,
        item_echoes=mark_as_scratch(LaneBuffer(len(sensors) * entry_capacity)),
        has_tables=any(segment_counts),
        segment_counts=IndexBuffer.from_constants(segment_counts),
        tables=_create_tables(sensors),
    )


def _compute_curve_parameter(sensor: Infrared) -> float:
    """Return the sensor's CURVE_PARAMETER."""
    if sensor.response:
        return _SEGMENT_SCALE * len(sensor.response) / sensor.range_cm
    return _compute_polynomial(sensor)[1]


def _create_tables(sensors: list[Infrared]) -> IndexBuffer:
    """Return `InfraredState.tables`. Its lines are functions of the remaining range in cm."""
    lines = np.zeros((len(sensors), 2, TABLE_ROW_SIZE))
    for index, sensor in enumerate(sensors):
        if sensor.response:
            values = np.array([0.0, *reversed(sensor.response)])
            knots = np.linspace(0, sensor.range_cm, len(values))
            slopes = np.diff(values) / np.diff(knots)
            lines[index, :, : len(slopes)] = values[:-1] - slopes * knots[:-1], slopes
    tables = IndexBuffer(lines.size + TABLE_READ_SIZE, np.float32)
    tables.array[: lines.size] = lines.ravel()
    tables.is_constant = True
    return tables


def _compute_polynomial(sensor: Infrared) -> tuple[float, float]:
    """Return (scale, c) of the distance curve scale * u^2 * (u^2 + c), where u is the remaining range in cm.

    The scale is folded into the gain, which saves two multiplications per echo.
    """
    steepness = max(sensor.steepness, _MIN_STEEPNESS)
    range_squared = sensor.range_cm * sensor.range_cm
    return steepness / (range_squared * range_squared), (1 - steepness) / steepness * range_squared


def sample_infrared_parameters(task: TeamTask, uniform_samples: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return (trials, robots * sensors * PARAMETER_ROWS) values of `InfraredState.trial_parameters`.

    `uniform_samples` is (trials, robots, sensors, 2) in [-1, 1), for the errors of bearing and of gain.
    """
    parameters = np.empty((*uniform_samples.shape[:3], PARAMETER_ROWS), np.float32)
    variations = task.robot.get_team_variations(task.team.size)
    for index, (name, sensor) in enumerate(task.robot.infrared.items()):
        # The tangent of half the angle gives its sine and cosine without CPU-dependent trigonometry.
        max_half_tangent = round_portably(math.tan(math.radians(sensor.bearing_spread_deg) / 2))
        half_tangent = uniform_samples[:, :, index, 0] * max_half_tangent
        scale = compute_lobe_scale(sensor) / (1 + half_tangent * half_tangent)
        cos = (1 - half_tangent * half_tangent) * scale
        sin = 2 * half_tangent * scale
        axis_x, axis_y = to_unit_vector(sensor.bearing_deg)
        parameters[:, :, index, AXIS_X] = axis_x * cos - axis_y * sin
        parameters[:, :, index, AXIS_Y] = axis_x * sin + axis_y * cos
        robot_gains = np.array([variation.infrared_gain.get(name, 1.0) for variation in variations])
        curve_scale = 1.0 if sensor.response else _compute_polynomial(sensor)[0]
        nominal_gain = sensor.gain * curve_scale * INPUT_ONE
        random_gains = 1 + sensor.gain_spread * uniform_samples[:, :, index, 1]
        parameters[:, :, index, GAIN] = nominal_gain * robot_gains * random_gains
    return parameters.reshape(len(parameters), -1)


def sample_infrared_noise(task: TeamTask, seeds: NDArray[np.uint64]) -> NDArray[np.float32]:
    """Return the rows of `InfraredState.noise` for each of the (trials,) `seeds`."""
    sensors = task.robot.infrared.values()
    levels = np.reshape(
        [(sensor.noise, sensor.noise_floor * INPUT_ONE) for sensor in sensors], (-1, NOISE_ROWS)
    )
    samples = sample_trial_errors(seeds, ErrorStream.INFRARED_NOISE, (len(sensors),))
    factors = 1 + samples * [sensor.noise_spread or 0 for sensor in sensors]
    return (levels * NOISE_SCALE * factors[..., None]).astype(np.float32).reshape(len(seeds), levels.size)


@jit_function
def write_infrared_signals(infrared: InfraredState, robot_count: int, signals: Signals) -> None:
    """Convert the echoes to signals, with gain, noise, offset and saturation."""
    rng_state = signals.rng[RNG_STATE]
    increment = signals.rng[RNG_INCREMENT]
    for sensor in range(infrared.sensor_count):
        row = sensor * CONSTANT_ROWS
        signal_index = infrared.signal_indices[sensor]
        relative_noise = infrared.noise[sensor * NOISE_ROWS + NOISE]
        noise_floor = infrared.noise[sensor * NOISE_ROWS + NOISE_FLOOR]
        offset = infrared.constants[row + OFFSET]
        for robot in range(robot_count):
            echo_index = robot * infrared.sensor_count + sensor
            signal = (
                infrared.echoes[echo_index] * infrared.trial_parameters[echo_index * PARAMETER_ROWS + GAIN]
            )
            rng_state = advance_rng(rng_state, increment)
            # Both noise constants already include NOISE_SCALE.
            reading = fma(to_float(rng_state), fma(signal, relative_noise, noise_floor), signal + offset)
            signals.values[robot * signals.signal_count + signal_index] = to_int(
                clamp(reading, 0.0, float(INPUT_ONE))
            )
    signals.rng[RNG_STATE] = rng_state
