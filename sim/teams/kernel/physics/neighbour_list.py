"""The list of the bodies near each robot, for infrared sensing and for collisions.

A body is a neighbour if it is within a culling circle of `infrared_geometry`. The neighbours of a robot, the
observer, are found in layers: each holds the next neighbour of every lane that has one, in ascending order.
Most lanes of a layer are empty, so an observer's layers are packed into a dense list (see `core.simd.lists`).
That is padded to whole rows, called entries, with a distant body of radius 0. All items of an entry therefore
have the same observer, and get its data by permuting lanes.

The list covers a few robots at a time, so that it stays in the cache.
"""

from typing import NamedTuple

import numpy as np

from messor.core.simd.buffers import IndexBuffer, LaneBuffer, disable_unrolling, mark_as_scratch
from messor.core.simd.geometry import to_frame
from messor.core.simd.jit import jit_inline
from messor.core.simd.lookup import permute_lanes
from messor.core.simd.quads import Quad, create_quad_buffer, gather_quads, store_quad_offsets, store_quads
from messor.core.simd.vector import Lanes, fma, get_lane_count
from messor.sim.teams.kernel.physics.circle_queries import WORD_BITS, compute_circle_powers
from messor.sim.teams.kernel.sensors.infrared_geometry import compute_culling_circles
from messor.sim.teams.kernel.state import FAR, Bodies
from messor.sim.teams.task import TeamTask

# Rows of one entry, in cm: the position of the neighbour's reflecting circle in the observer's frame, and its
# radius. ROBOT_RADIUS is 0 for a token, and serves the sensors that are mounted above the tokens.
FORWARD, LEFT, RADIUS, ROBOT_RADIUS, ENTRY_ROWS = range(5)
# No further robot is added to a list that has more layers.
FULL_LAYER_COUNT = 80
# Layers come in groups, which may end with empty ones. Most observers need one group, and so no branch.
LAYER_GROUP_SIZE = 4
QUERY_ROWS = 3


class Layers(NamedTuple):
    """The position in the dense list of each lane's item in each layer."""

    observer: IndexBuffer  # (layers,) robot index
    start: IndexBuffer  # (layers,) the position of the layer's first item
    offsets: LaneBuffer  # (layers,) from that position, or -1 in a lane without an item


class ListSize(NamedTuple):
    """The extent of a `NeighbourList`."""

    item_count: int  # with the padding
    layer_count: int
    lane_counts: Lanes  # the initial value, plus the neighbours in each lane


class NeighbourList(NamedTuple):
    """The culling circles and the entries. Lengths are in cm."""

    robot_query_offset: np.float32  # from a robot to the centre of its culling circle for robots, forward
    token_query_offset: np.float32  # the same for tokens
    reflector_offset: np.float32  # see `Body.reflecting_circle`
    reflector_radius: np.float32
    culling_radius_squared: LaneBuffer  # (bodies,)
    bits: IndexBuffer  # (WORD_BITS,) the powers of two
    circle_powers: LaneBuffer  # (bodies,) see `circle_queries`
    reflectors: LaneBuffer  # (bodies + 1,) quads of x, y, RADIUS and ROBOT_RADIUS; the last is no body
    queries: LaneBuffer  # (2 * QUERY_ROWS,) of one robot, for robots and tokens; an index avoids a branch
    word_bodies: LaneBuffer  # a flat list: the body of each bit of a word
    layers: Layers
    observer: IndexBuffer  # (entries,) robot index
    slots: LaneBuffer  # (entries,) of the neighbours
    offsets: LaneBuffer  # (entries,) of their quads
    entries: LaneBuffer  # (entries * ENTRY_ROWS,)


def compute_entry_capacity(task: TeamTask) -> int:
    """Return a number of rows that neither the entries nor the layers exceed, with an append's excess."""
    return FULL_LAYER_COUNT + 2 * (len(task.radii_cm) + LAYER_GROUP_SIZE)


def create_neighbour_list(task: TeamTask, contact_range_cm: float) -> NeighbourList:
    """Allocate a list that includes each body whose rim is within `contact_range_cm` of a robot's axle."""
    body_count = len(task.radii_cm)
    capacity = compute_entry_capacity(task)
    robot_offset, robot_radii_squared = compute_culling_circles(task, contact_range_cm, for_tokens=False)
    token_offset, token_radii_squared = compute_culling_circles(task, contact_range_cm, for_tokens=True)
    reflector = task.robot.body.reflecting_circle
    neighbours = NeighbourList(
        robot_query_offset=np.float32(robot_offset),
        token_query_offset=np.float32(token_offset),
        reflector_offset=np.float32(reflector.x_cm),
        reflector_radius=np.float32(reflector.radius_cm),
        culling_radius_squared=LaneBuffer.from_constants(robot_radii_squared + token_radii_squared),
        bits=IndexBuffer.from_constants([1 << bit for bit in range(WORD_BITS)]),
        circle_powers=LaneBuffer(body_count),
        reflectors=create_quad_buffer(body_count + 1),
        queries=LaneBuffer(2 * QUERY_ROWS),
        word_bodies=LaneBuffer(WORD_BITS, np.int32),
        layers=Layers(IndexBuffer(capacity), IndexBuffer(capacity), LaneBuffer(capacity, np.int32)),
        observer=IndexBuffer(capacity),
        slots=LaneBuffer(capacity, np.int32),
        offsets=LaneBuffer(capacity, np.int32),
        entries=LaneBuffer(capacity * ENTRY_ROWS),
    )
    return mark_as_scratch(neighbours)


@jit_inline
def get_layer_group_size() -> int:
    """Return LAYER_GROUP_SIZE, or 1 if there is one lane."""
    return LAYER_GROUP_SIZE if get_lane_count() > 1 else 1


@jit_inline
def store_circles(neighbours: NeighbourList, bodies: Bodies) -> None:
    """Store the culling and reflecting circles of all bodies. It must precede `list_neighbours` in a step."""
    compute_circle_powers(bodies, 0, neighbours.culling_radius_squared, neighbours.circle_powers)
    radius = neighbours.reflector_radius
    for robot in range(bodies.robot_count):
        disable_unrolling()
        x = fma(bodies.heading_x[robot], neighbours.reflector_offset, bodies.x[robot])
        y = fma(bodies.heading_y[robot], neighbours.reflector_offset, bodies.y[robot])
        store_quads(neighbours.reflectors, robot, (x, y, radius, radius))
    for token in range(bodies.robot_count, bodies.body_count):
        disable_unrolling()
        store_quads(
            neighbours.reflectors, token, (bodies.x[token], bodies.y[token], bodies.radius[token], 0.0)
        )
    store_quads(neighbours.reflectors, bodies.body_count, (FAR, FAR, 0.0, 0.0))


@jit_inline
def get_observer_pose(neighbours: NeighbourList, entry: int, bodies: Bodies) -> Quad:
    """Return x, y, and the cosine and sine of the heading of the observer of each item of `entry`."""
    robot = neighbours.observer[entry]
    slots = neighbours.slots[entry]
    return (
        permute_lanes(bodies.x[robot], slots),
        permute_lanes(bodies.y[robot], slots),
        permute_lanes(bodies.heading_x[robot], slots),
        permute_lanes(bodies.heading_y[robot], slots),
    )


@jit_inline
def fill_entries(neighbours: NeighbourList, entry_count: int, bodies: Bodies) -> None:
    """Compute the rows of each entry from its observer and slots."""
    store_quad_offsets(neighbours.offsets, neighbours.slots, entry_count)
    for entry in range(entry_count):
        pose = get_observer_pose(neighbours, entry, bodies)
        x, y, radius, robot_radius = gather_quads(neighbours.reflectors, neighbours.offsets, entry)
        forward, left = to_frame(x - pose[0], y - pose[1], pose[2], pose[3])
        row = entry * ENTRY_ROWS
        neighbours.entries[row + FORWARD] = forward
        neighbours.entries[row + LEFT] = left
        neighbours.entries[row + RADIUS] = radius
        neighbours.entries[row + ROBOT_RADIUS] = robot_radius
