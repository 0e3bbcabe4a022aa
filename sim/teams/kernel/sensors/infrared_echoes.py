"""The echoes of walls and bodies in the infrared sensors. `infrared` describes the model.

The functions that take `has_tables` are compiled twice, with a constant for it, so that a robot without
tabulated curves does not test for them.
"""

import numpy as np

from messor.core.simd.geometry import Vector, dot, select_larger, select_smaller
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import count_rows
from messor.core.simd.lookup import TABLE_SIZE, load_consecutive, look_up_table, permute_lanes
from messor.core.simd.vector import Lanes, bitcast, broadcast_scalar, fma, get_lane_count, to_int, where
from messor.sim.teams.kernel.physics.neighbour_list import (
    ENTRY_ROWS,
    FORWARD,
    LEFT,
    Layers,
    ListSize,
    NeighbourList,
    get_layer_group_size,
)
from messor.sim.teams.kernel.sensors.infrared import (
    AXIS_X,
    AXIS_Y,
    CONSTANT_ROWS,
    CURVE_PARAMETER,
    LOBE_OFFSET,
    PARAMETER_ROWS,
    RANGE,
    TABLE_ROW_SIZE,
    InfraredState,
    X,
    Y,
)
from messor.sim.teams.kernel.state import Bodies

# The constants of the fast inverse square root, scaled so that its Newton step needs no final factor.
_INVERSE_SQRT_MAGIC = 0x5F0B3C00
_INVERSE_SQRT_NEWTON_TERM = 1.891

# A wall's distance from a robot in cm, and the unit vector (forward, left) toward it.
type Wall = tuple[Lanes, Lanes, Lanes]
type _Layer = tuple[int, Lanes]


@jit_function
def compute_rectangle_echoes(infrared: InfraredState, bodies: Bodies) -> None:
    """Set `infrared.echoes` to the stronger echo of the nearer wall along x and the nearer wall along y."""
    if infrared.has_tables:
        _compute_rectangle_echoes(infrared, bodies, True)
    else:
        _compute_rectangle_echoes(infrared, bodies, False)


@jit_function
def accumulate_body_echoes(infrared: InfraredState, neighbours: NeighbourList, size: ListSize) -> None:
    """Raise each of `infrared.echoes` to the strongest echo of a body in the neighbour list."""
    if infrared.has_tables:
        _compute_item_echoes(infrared, neighbours, count_rows(size.item_count), True)
    else:
        _compute_item_echoes(infrared, neighbours, count_rows(size.item_count), False)
    layers = neighbours.layers
    for layer in range(0, size.layer_count, get_layer_group_size()):
        group = (
            _get_layer(layers, layer),
            _get_layer(layers, layer + 1),
            _get_layer(layers, layer + 2),
            _get_layer(layers, layer + 3),
        )
        first_echo = layers.observer[layer] * infrared.sensor_count
        for sensor in range(infrared.sensor_count):
            echo = _merge_layer(infrared, sensor, group[0], broadcast_scalar(0.0))
            if get_layer_group_size() > 1:
                echo = _merge_layer(infrared, sensor, group[1], echo)
                echo = _merge_layer(infrared, sensor, group[2], echo)
                echo = _merge_layer(infrared, sensor, group[3], echo)
            infrared.echoes[first_echo + sensor] = select_larger(echo, infrared.echoes[first_echo + sensor])


@jit_inline
def _get_layer(layers: Layers, index: int) -> _Layer:
    """Return the `start` and the `offsets` of layer `index`."""
    return layers.start[index], layers.offsets[index]


@jit_inline
def _merge_layer(infrared: InfraredState, sensor: int, layer: _Layer, echo: Lanes) -> Lanes:
    """Return `echo`, raised in each lane to the echo in `sensor` of that lane's item of `layer`, if any."""
    start, offsets = layer
    position = sensor * infrared.entry_capacity * get_lane_count() + start
    item_echo = permute_lanes(load_consecutive(infrared.item_echoes, position), offsets)
    return where(offsets >= 0, select_larger(item_echo, echo), echo)


@jit_inline
def estimate_inverse_sqrt(value: Lanes) -> Lanes:
    """Return 1 / sqrt(value) within 0.09%. The hardware's estimate is faster, but differs between CPUs."""
    estimate = bitcast(_INVERSE_SQRT_MAGIC - (bitcast(value) >> 1))
    return estimate * fma(-value * estimate, estimate, _INVERSE_SQRT_NEWTON_TERM)


@jit_inline
def _evaluate_line(infrared: InfraredState, start: int, segments: Lanes, remaining_range: Lanes) -> Lanes:
    """Return the value at `remaining_range` of each lane's line, of those from `start` on in the tables."""
    slope = look_up_table(infrared.tables, start + TABLE_ROW_SIZE, segments)
    return fma(slope, remaining_range, look_up_table(infrared.tables, start, segments))


@jit_inline
def _evaluate_curve(infrared: InfraredState, sensor: int, remaining_range: Lanes, has_tables: bool) -> Lanes:
    """Return the sensor's distance curve at `remaining_range` cm before the end of its range."""
    row = sensor * CONSTANT_ROWS
    remaining_range = select_larger(remaining_range, broadcast_scalar(0.0))
    if has_tables and infrared.segment_counts[sensor]:
        remaining_range = select_smaller(remaining_range, infrared.constants[row + RANGE])
        segments = to_int(remaining_range * infrared.constants[row + CURVE_PARAMETER])
        start = sensor * 2 * TABLE_ROW_SIZE
        value = _evaluate_line(infrared, start, segments, remaining_range)
        if infrared.segment_counts[sensor] > TABLE_SIZE:
            high_value = _evaluate_line(infrared, start + TABLE_SIZE, segments - TABLE_SIZE, remaining_range)
            value = where(segments < TABLE_SIZE, value, high_value)
        return value
    square = remaining_range * remaining_range
    return square * (square + infrared.constants[row + CURVE_PARAMETER])


@jit_inline
def get_sensor_axis(infrared: InfraredState, echo_index: int) -> Vector:
    """Return each trial's scaled axis of the sensor whose echo is `infrared.echoes[echo_index]`."""
    row = echo_index * PARAMETER_ROWS
    return infrared.trial_parameters[row + AXIS_X], infrared.trial_parameters[row + AXIS_Y]


@jit_inline
def compute_disc_echo(
    infrared: InfraredState,
    sensor: int,
    axis: Vector,
    disc: tuple[Lanes, Lanes, Lanes],
    has_tables: bool,
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the distance curve, the lobe and 1 / distance of a `disc`: (dx, dy) from the sensor, radius."""
    dx, dy, radius = disc
    row = sensor * CONSTANT_ROWS
    distance_squared = dot(dx, dy, dx, dy)
    inverse_distance = estimate_inverse_sqrt(distance_squared)
    lobe = fma(dot(dx, dy, axis[0], axis[1]), inverse_distance, infrared.constants[row + LOBE_OFFSET])
    remaining_range = fma(-distance_squared, inverse_distance, radius + infrared.constants[row + RANGE])
    return _evaluate_curve(infrared, sensor, remaining_range, has_tables), lobe, inverse_distance


@jit_inline
def _compute_item_echoes(
    infrared: InfraredState, neighbours: NeighbourList, entry_count: int, has_tables: bool
) -> None:
    """Fill `infrared.item_echoes`, which are negative outside a sensor's lobe."""
    for entry in range(entry_count):
        entry_row = entry * ENTRY_ROWS
        forward = neighbours.entries[entry_row + FORWARD]
        left = neighbours.entries[entry_row + LEFT]
        slots = neighbours.slots[entry]
        first_echo = neighbours.observer[entry] * infrared.sensor_count
        for sensor in range(infrared.sensor_count):
            row = sensor * CONSTANT_ROWS
            axis_x, axis_y = get_sensor_axis(infrared, first_echo + sensor)
            axis = permute_lanes(axis_x, slots), permute_lanes(axis_y, slots)
            radius = neighbours.entries[entry_row + infrared.radius_row[sensor]]
            disc = (forward - infrared.constants[row + X], left - infrared.constants[row + Y], radius)
            response, lobe, inverse_distance = compute_disc_echo(infrared, sensor, axis, disc, has_tables)
            echo = response * (lobe * (radius * inverse_distance))
            infrared.item_echoes[sensor * infrared.entry_capacity + entry] = echo


@jit_inline
def compute_wall_echo(
    infrared: InfraredState, sensor: int, echo_index: int, wall: Wall, has_tables: bool
) -> Lanes:
    """Return the echo of `wall`, which is negative outside the sensor's lobe."""
    distance, forward, left = wall
    constants = infrared.constants
    row = sensor * CONSTANT_ROWS
    remaining_range = constants[row + RANGE] - distance
    remaining_range = fma(forward, constants[row + X], fma(left, constants[row + Y], remaining_range))
    axis_x, axis_y = get_sensor_axis(infrared, echo_index)
    lobe = fma(forward, axis_x, fma(left, axis_y, constants[row + LOBE_OFFSET]))
    return _evaluate_curve(infrared, sensor, remaining_range, has_tables) * lobe


@jit_inline
def _compute_rectangle_echoes(infrared: InfraredState, bodies: Bodies, has_tables: bool) -> None:
    """Implement `compute_rectangle_echoes`."""
    for robot in range(bodies.robot_count):
        x = bodies.x[robot]
        y = bodies.y[robot]
        heading_x = bodies.heading_x[robot]
        heading_y = bodies.heading_y[robot]
        distance_x = np.minimum(x, bodies.arena_side - x)
        distance_y = np.minimum(y, bodies.arena_depth - y)
        sign_x = where(distance_x == x, -1.0, 1.0)
        sign_y = where(distance_y == y, -1.0, 1.0)
        wall_x = (distance_x, sign_x * heading_x, -sign_x * heading_y)
        wall_y = (distance_y, sign_y * heading_y, sign_y * heading_x)
        for sensor in range(infrared.sensor_count):
            echo_index = robot * infrared.sensor_count + sensor
            echo_x = compute_wall_echo(infrared, sensor, echo_index, wall_x, has_tables)
            echo_y = compute_wall_echo(infrared, sensor, echo_index, wall_y, has_tables)
            infrared.echoes[echo_index] = select_larger(echo_x, select_larger(echo_y, broadcast_scalar(0.0)))
