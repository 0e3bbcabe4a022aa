"""Finds each robot's neighbours as a bit set in every lane, and appends them to the `neighbour_list`."""

import numpy as np

from messor.core.simd.buffers import disable_unrolling
from messor.core.simd.jit import count_trailing_zeros, jit_function, jit_inline
from messor.core.simd.lists import append_lanes, count_lower_lanes, count_rows, flatten, to_slots
from messor.core.simd.lookup import permute_lanes
from messor.core.simd.vector import (
    Lanes,
    bitcast,
    broadcast_scalar,
    count_lanes,
    fma,
    get_lane_count,
    get_lane_indices,
    reduce_any,
    to_float,
    where,
)
from messor.sim.teams.kernel.physics.circle_queries import (
    WORD_BITS,
    PointQuery,
    contains_point,
    make_point_query,
)
from messor.sim.teams.kernel.physics.neighbour_list import (
    FULL_LAYER_COUNT,
    QUERY_ROWS,
    ListSize,
    NeighbourList,
    get_layer_group_size,
)
from messor.sim.teams.kernel.physics.verlet_lists import BodyLists, VerletLists
from messor.sim.teams.kernel.state import Bodies

_FLOAT32_MANTISSA_BITS = 23
_FLOAT32_EXPONENT_BIAS = 127


@jit_inline
def list_neighbours(
    neighbours: NeighbourList, lists: VerletLists, bodies: Bodies, first_robot: int, lane_counts: Lanes
) -> tuple[int, ListSize]:
    """Fill `layers`, `observer` and `slots` for some robots from `first_robot` on.

    Returns the index after the last of them, and the size of the list.
    """
    size = ListSize(np.intp(0), np.intp(0), lane_counts)  # type: ignore[arg-type]
    if lists.is_exhaustive:
        return _list_from_all_bodies(neighbours, bodies, first_robot, size)
    return _list_from_near_lists(neighbours, lists.near, bodies, first_robot, size)


@jit_inline
def _make_robot_query(bodies: Bodies, robot: int, offset: np.float32) -> PointQuery:
    """Return the query for the point `offset` cm in front of `robot`."""
    x = fma(bodies.heading_x[robot], offset, bodies.x[robot])
    y = fma(bodies.heading_y[robot], offset, bodies.y[robot])
    return make_point_query(bodies, x, y)


@jit_inline
def _test_body(neighbours: NeighbourList, bodies: Bodies, body: int, query: PointQuery, bit: int) -> Lanes:
    """Return 2 to the power of `bit` in the lanes where the culling circle of `body` contains the point."""
    return where(contains_point(bodies, body, neighbours.circle_powers, query), neighbours.bits[bit], 0)


@jit_inline
def _append_layer(
    neighbours: NeighbourList, size: ListSize, robot: int, bit_set: Lanes, has_word_bodies: bool
) -> tuple[ListSize, Lanes]:
    """Append the lowest bit of each lane's `bit_set`, if any. Return the new `size` and the other bits.

    A bit's index is its body, or with `has_word_bodies` an index into `word_bodies`.
    """
    has_item = bit_set != 0
    higher_bits = bit_set & (bit_set - 1)
    # The exponent of a power of two, converted to a float, is the index of its bit.
    exponent = bitcast(to_float(bit_set ^ higher_bits))
    shifted_exponent = exponent >> (_FLOAT32_MANTISSA_BITS - count_trailing_zeros(get_lane_count()))
    slots = shifted_exponent + to_slots(-_FLOAT32_EXPONENT_BIAS)
    if has_word_bodies:
        slots = to_slots(_look_up_bodies(neighbours, slots >> count_trailing_zeros(get_lane_count())))
    append_lanes(neighbours.slots, size.item_count, has_item, slots)
    layers = neighbours.layers
    layers.observer[size.layer_count] = robot
    layers.start[size.layer_count] = size.item_count
    layers.offsets[size.layer_count] = where(has_item, count_lower_lanes(has_item), -1)
    new_size = ListSize(
        size.item_count + count_lanes(has_item),
        size.layer_count + 1,
        size.lane_counts - where(has_item, -1, 0),
    )
    return new_size, higher_bits


@jit_inline
def _append_layers(
    neighbours: NeighbourList, size: ListSize, robot: int, bit_set: Lanes, has_word_bodies: bool
) -> ListSize:
    """Call `_append_layer` until no lane has a bit left, and return the new `size`."""
    while reduce_any(bit_set != 0):
        for _ in range(get_layer_group_size()):
            size, bit_set = _append_layer(neighbours, size, robot, bit_set, has_word_bodies)
    return size


@jit_inline
def _pad_entries(
    neighbours: NeighbourList, bodies: Bodies, robot: int, start: int, size: ListSize
) -> ListSize:
    """Complete the entries of `robot`, whose items begin at the position `start`. Return the new `size`."""
    append_lanes(neighbours.slots, size.item_count, get_lane_indices() >= 0, to_slots(bodies.body_count))
    first_entry = count_rows(start)
    end_entry = count_rows(size.item_count)
    # The usual one or two entries need no branch.
    neighbours.observer[first_entry] = robot
    neighbours.observer[first_entry + 1] = robot
    for entry in range(first_entry + 2, end_entry):
        disable_unrolling()
        neighbours.observer[entry] = robot
    return ListSize(end_entry * get_lane_count(), size.layer_count, size.lane_counts)


@jit_inline
def _test_two_robots(
    neighbours: NeighbourList,
    bodies: Bodies,
    robots: tuple[int, int],
    body_range: tuple[int, int],
    offset: np.float32,
) -> tuple[Lanes, Lanes]:
    """Return, for each of `robots`, the bit set of its neighbours in `body_range`. They share the loads."""
    first_query = _make_robot_query(bodies, robots[0], offset)
    second_query = _make_robot_query(bodies, robots[1], offset)
    first_bits = second_bits = broadcast_scalar(0)
    for body in range(body_range[0], body_range[1]):
        disable_unrolling()
        first_bits |= _test_body(neighbours, bodies, body, first_query, body)
        second_bits |= _test_body(neighbours, bodies, body, second_query, body)
    return first_bits, second_bits


@jit_function
def _list_from_all_bodies(
    neighbours: NeighbourList, bodies: Bodies, robot: int, size: ListSize
) -> tuple[int, ListSize]:
    """Implement `list_neighbours` for at most WORD_BITS bodies."""
    robot_count = bodies.robot_count
    while robot < robot_count and size.layer_count <= FULL_LAYER_COUNT:
        robots = (robot, min(robot + 1, robot_count - 1))
        robot_bits = _test_two_robots(
            neighbours, bodies, robots, (0, robot_count), neighbours.robot_query_offset
        )
        token_bits = _test_two_robots(
            neighbours, bodies, robots, (robot_count, bodies.body_count), neighbours.token_query_offset
        )
        size = _append_robot(neighbours, bodies, robot, robot_bits[0] | token_bits[0], size)
        robot += 1
        if robot < robot_count:
            size = _append_robot(neighbours, bodies, robot, robot_bits[1] | token_bits[1], size)
            robot += 1
    return robot, size


@jit_inline
def _append_robot(
    neighbours: NeighbourList, bodies: Bodies, robot: int, bit_set: Lanes, size: ListSize
) -> ListSize:
    """Append the entries of `robot` for the other bodies in `bit_set`, and return the new `size`."""
    new_size = _append_layers(neighbours, size, robot, bit_set & ~(1 << robot), False)
    return _pad_entries(neighbours, bodies, robot, size.item_count, new_size)


@jit_function
def _list_from_near_lists(
    neighbours: NeighbourList, lists: BodyLists, bodies: Bodies, robot: int, size: ListSize
) -> tuple[int, ListSize]:
    """Implement `list_neighbours` for a crowd, with up to WORD_BITS members of a list at a time."""
    queries = neighbours.queries
    while robot < bodies.robot_count and size.layer_count <= FULL_LAYER_COUNT:
        queries[0], queries[1], queries[2] = _make_robot_query(bodies, robot, neighbours.robot_query_offset)
        queries[3], queries[4], queries[5] = _make_robot_query(bodies, robot, neighbours.token_query_offset)
        first_item = size.item_count
        start = lists.starts[robot]
        while start < lists.starts[robot + 1]:
            bit_set = broadcast_scalar(0)
            for bit in range(min(WORD_BITS, lists.starts[robot + 1] - start)):
                disable_unrolling()
                body = lists.members[start + bit]
                flatten(neighbours.word_bodies)[bit] = body
                row = 0 if body < bodies.robot_count else QUERY_ROWS
                query = (queries[row], queries[row + 1], queries[row + 2])
                bit_set |= _test_body(neighbours, bodies, body, query, bit)
            size = _append_layers(neighbours, size, robot, bit_set, True)
            start += WORD_BITS
        size = _pad_entries(neighbours, bodies, robot, first_item, size)
        robot += 1
    return robot, size


@jit_inline
def _look_up_bodies(neighbours: NeighbourList, bits: Lanes) -> Lanes:
    """Return the element `bits` of `word_bodies` in each lane, or 0 for a negative index."""
    rows = bits >> count_trailing_zeros(get_lane_count())
    body = broadcast_scalar(0)
    for row in range(count_rows(WORD_BITS)):
        candidates = permute_lanes(bitcast(neighbours.word_bodies[row]), bits)
        body = where(rows == row, bitcast(candidates), body)
    return body
