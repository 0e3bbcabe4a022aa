"""The impulse solver's contacts of a body with walls and obstacles.

They involve no other body, so they stay in the body's lane and need no gather. A body has a few ranks, each
for one contact. A lane fills them from the first on, so the later ones are mostly skipped. In a plain
rectangle they hold the nearer wall along x and along y, and in any other arena the closest contacts. A
polygon robot meets an obstacle as three parts: the discs at its ends, and its nearer side.

An impulse is stored as if the body's mass were 1.
"""

from typing import NamedTuple

import numpy as np

from messor.core.simd.buffers import IndexBuffer, LaneBuffer, mark_as_scratch
from messor.core.simd.geometry import Vector, to_frame
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.quads import Quad
from messor.core.simd.vector import (
    Lanes,
    broadcast_scalar,
    fma,
    get_lane_indices,
    reduce_any,
    to_float,
    where,
)
from messor.sim.teams.kernel.physics.contact_constraints import (
    ARMS_A,
    CONSTRAINT_ROWS,
    IMPULSES,
    NORMAL_X,
    NORMAL_Y,
    ContactMaterial,
    compute_lever_arms,
    load_triple,
    store_biases,
    store_effective_masses,
)
from messor.sim.teams.kernel.physics.manifolds import (
    Manifold,
    Pose,
    collide_discs,
    collide_polygon_and_disc,
    collide_polygon_and_wall,
)
from messor.sim.teams.kernel.physics.polygon_queries import Outline
from messor.sim.teams.kernel.physics.static_geometry import (
    StaticGeometry,
    broadcast_quad,
    measure_static_distance,
)
from messor.sim.teams.kernel.state import FAR, Bodies
from messor.sim.teams.task import TeamTask

_RECTANGLE_RANK_COUNT = 2
_RANK_COUNT = 4
_OBSTACLE_PART_COUNT = 3
# The id of a rectangle's wall is one of these plus its outward direction along the axis, which is -1 or 1.
_X_WALL_ID = 2.0
_Y_WALL_ID = 6.0
# The rows of `contact_constraints` are followed by these. An id is positive, and tells which wall or part it
# is.
_FIRST_SEPARATION, _SECOND_SEPARATION, _ID, _PREVIOUS_ID, _RANK_ROWS = range(
    CONSTRAINT_ROWS, CONSTRAINT_ROWS + 5
)


class StaticContacts(NamedTuple):
    """The contacts of all bodies, which keep their impulses for the next step."""

    rank_count: int  # of each body
    speculative_distance: np.float32  # cm
    inverse_gyration_radius: LaneBuffer  # (bodies,) 1/cm
    used_rank_counts: IndexBuffer  # (bodies,) the ranks that hold a contact in any lane
    solve_order: IndexBuffer  # the body and the first row of each used contact
    rows: LaneBuffer  # (bodies * rank_count * _RANK_ROWS,)


def create_static_contacts(
    task: TeamTask, geometry: StaticGeometry, gyration_radii_cm: list[float]
) -> StaticContacts:
    """Allocate the contacts of the bodies, if `task` uses the impulse solver."""
    body_count = len(task.radii_cm) if task.uses_impulse_solver else 0
    rank_count = _RECTANGLE_RANK_COUNT if geometry.is_plain_rectangle else _RANK_COUNT
    return StaticContacts(
        rank_count=rank_count,
        speculative_distance=np.float32(2 * task.travel_cm),
        inverse_gyration_radius=LaneBuffer.from_constants(np.reciprocal(gyration_radii_cm)),
        used_rank_counts=mark_as_scratch(IndexBuffer(body_count)),
        solve_order=mark_as_scratch(IndexBuffer(2 * (body_count * rank_count + 1))),
        rows=LaneBuffer(body_count * rank_count * _RANK_ROWS),
    )


@jit_inline
def get_first_row(contacts: StaticContacts, body: int, rank: int) -> int:
    """Return the first row of a contact."""
    return (body * contacts.rank_count + rank) * _RANK_ROWS


@jit_inline
def find_static_contacts(
    contacts: StaticContacts,
    material: ContactMaterial,
    geometry: StaticGeometry,
    outline: Outline,
    bodies: Bodies,
    body: int,
    is_awake: Lanes,
    is_in_contact: Lanes,
    has_corners: bool,
) -> None:
    """Prepare the contacts of `body` in the lanes of `is_awake`.

    In the lanes of `is_in_contact`, a contact of the last step keeps its impulses. Outside a plain rectangle,
    it must have the same rank.
    """
    rows = contacts.rows
    pose = bodies.x[body], bodies.y[body], bodies.heading_x[body], bodies.heading_y[body]
    radius = bodies.radius[body]
    reach = where(is_awake, radius + contacts.speculative_distance, -FAR * FAR)
    distance_x, sign_x = _find_nearer_wall(pose[0], bodies.arena_side)
    distance_y, sign_y = _find_nearer_wall(pose[1], bodies.arena_depth)
    is_near_x = distance_x < reach
    is_near_y = distance_y < reach
    if geometry.is_plain_rectangle:
        _move_y_wall(contacts, body, is_near_x, is_near_y)
    else:
        _rank_contacts(contacts, geometry, outline, body, pose, radius, reach, has_corners)
    used_rank_count = 0
    for rank in range(contacts.rank_count):
        start = get_first_row(contacts, body, rank)
        if geometry.is_plain_rectangle:
            is_near = is_near_x & is_near_y if rank else is_near_x | is_near_y
        else:
            is_near = rows[start + _ID] > 0.0
        if not reduce_any(is_near):
            rows[start + _PREVIOUS_ID] = 0.0
            continue
        if geometry.is_plain_rectangle:
            is_x_wall = ~is_near if rank else is_near_x
            normal = where(is_x_wall, sign_x, 0.0), where(is_x_wall, 0.0, sign_y)
            distance = where(is_x_wall, distance_x, distance_y)
            manifold = _collide_with_wall(outline, pose, radius, normal, distance, has_corners)
            wall_id = where(is_x_wall, sign_x + _X_WALL_ID, sign_y + _Y_WALL_ID)
            _store_manifold(contacts, body, rank, manifold, wall_id, get_lane_indices() >= 0)
        _prepare_contact(material, rows, start, is_near, is_in_contact, has_corners)
        used_rank_count = rank + 1
    contacts.used_rank_counts[body] = used_rank_count


@jit_inline
def _find_nearer_wall(position: Lanes, size: np.float32) -> tuple[Lanes, Lanes]:
    """Return the distance from `position` to the nearer of 0 and `size`, and the direction toward that."""
    remainder = size - position
    return np.minimum(position, remainder), where(position < remainder, -1.0, 1.0)


@jit_inline
def _move_y_wall(contacts: StaticContacts, body: int, is_near_x: Lanes, is_near_y: Lanes) -> None:
    """Move the last step's contact with the wall along y to its new rank, which follows a wall along x."""
    rows = contacts.rows
    first = get_first_row(contacts, body, 0)
    second = get_first_row(contacts, body, 1)
    was_near_x = abs(rows[first + _PREVIOUS_ID] - _X_WALL_ID) == 1.0
    is_moved = (was_near_x ^ is_near_x) & is_near_y
    if reduce_any(is_moved):
        for row in (_PREVIOUS_ID, IMPULSES, IMPULSES + 1, IMPULSES + 2):
            value = rows[first + row]
            _store_masked(rows, first + row, rows[second + row], is_moved)
            _store_masked(rows, second + row, value, is_moved)


@jit_inline
def _prepare_contact(
    material: ContactMaterial,
    rows: LaneBuffer,
    start: int,
    is_near: Lanes,
    is_in_contact: Lanes,
    has_corners: bool,
) -> None:
    """Fill the constraint rows of one contact, which has no effect outside the lanes of `is_near`."""
    is_persistent = is_near & is_in_contact & (rows[start + _ID] == rows[start + _PREVIOUS_ID])
    rows[start + _PREVIOUS_ID] = where(is_near, rows[start + _ID], 0.0)
    first, second, tangent = load_triple(rows, start + IMPULSES)
    impulses = (
        where(is_persistent, first, 0.0),
        where(is_persistent, second, 0.0),
        where(is_persistent, tangent, 0.0),
    )
    separations = (
        where(is_near, rows[start + _FIRST_SEPARATION], FAR),
        where(is_near, rows[start + _SECOND_SEPARATION], FAR),
    )
    store_biases(material, rows, start, separations, impulses)
    zero = broadcast_scalar(0.0)
    store_effective_masses(rows, start, (broadcast_scalar(1.0), zero), (zero, zero, zero), has_corners)


@jit_inline
def _collide_with_wall(
    outline: Outline, pose: Pose, radius: Lanes, normal: Vector, distance: Lanes, has_corners: bool
) -> Manifold:
    """Return the manifold of a body and the endless wall that is `distance` from it along `normal`."""
    if has_corners:
        return collide_polygon_and_wall(
            outline, pose, normal, distance, (broadcast_scalar(-FAR), broadcast_scalar(FAR))
        )
    return collide_discs(normal, distance, radius, broadcast_scalar(0.0))


@jit_inline
def _store_manifold(
    contacts: StaticContacts, body: int, rank: int, manifold: Manifold, contact_id: Lanes, mask: Lanes
) -> None:
    """Store `manifold` as a contact of `body` in the lanes of `mask`."""
    rows = contacts.rows
    start = get_first_row(contacts, body, rank)
    arms = compute_lever_arms(manifold.anchors_a, contacts.inverse_gyration_radius[body])
    _store_masked(rows, start + NORMAL_X, manifold.normal[0], mask)
    _store_masked(rows, start + NORMAL_Y, manifold.normal[1], mask)
    _store_masked(rows, start + ARMS_A, arms[0], mask)
    _store_masked(rows, start + ARMS_A + 1, arms[1], mask)
    _store_masked(rows, start + ARMS_A + 2, arms[2], mask)
    _store_masked(rows, start + _FIRST_SEPARATION, manifold.first_separation, mask)
    _store_masked(rows, start + _SECOND_SEPARATION, manifold.second_separation, mask)
    _store_masked(rows, start + _ID, contact_id, mask)


@jit_inline
def _store_masked(rows: LaneBuffer, row: int, value: Lanes, mask: Lanes) -> None:
    """Set `row` to `value` in the lanes of `mask`."""
    rows[row] = where(mask, value, rows[row])


@jit_function
def _rank_contacts(
    contacts: StaticContacts,
    geometry: StaticGeometry,
    outline: Outline,
    body: int,
    pose: Pose,
    radius: Lanes,
    reach: Lanes,
    has_corners: bool,
) -> None:
    """Fill the ranks of `body` with its closest manifolds, of the surfaces within `reach`."""
    for rank in range(_RANK_COUNT):
        start = get_first_row(contacts, body, rank)
        contacts.rows[start + _ID] = 0.0
        contacts.rows[start + _FIRST_SEPARATION] = contacts.speculative_distance
        contacts.rows[start + _SECOND_SEPARATION] = FAR
    for index in range(geometry.wall_count + geometry.obstacle_count):
        normal, distance = measure_static_distance(geometry, index, pose[0], pose[1])
        is_near = distance < reach
        if not reduce_any(is_near):
            continue
        first_id = to_float(broadcast_scalar(1 + index * _OBSTACLE_PART_COUNT))
        if index < geometry.wall_count or not has_corners:
            manifold = _collide_with_wall(outline, pose, radius, normal, distance, has_corners)
            _insert_manifold(contacts, body, manifold, first_id, is_near)
            continue
        start_quad = broadcast_quad(geometry.obstacle_starts, index - geometry.wall_count)
        axis = broadcast_quad(geometry.obstacle_axes, index - geometry.wall_count)
        for manifold in _collide_polygon_and_obstacle(outline, pose, start_quad, axis):
            _insert_manifold(contacts, body, manifold, first_id, is_near)
            first_id += 1.0
            is_near &= axis[2] > 0.0  # a disc has only its first part


@jit_inline
def _insert_manifold(
    contacts: StaticContacts, body: int, manifold: Manifold, contact_id: Lanes, mask: Lanes
) -> None:
    """In the lanes of `mask`, replace the farthest contact of `body` by `manifold` if that is closer."""
    max_separation = np.minimum(manifold.first_separation, manifold.second_separation)
    farthest_rank = broadcast_scalar(-1)
    for rank in range(_RANK_COUNT):
        start = get_first_row(contacts, body, rank)
        separation = np.minimum(
            contacts.rows[start + _FIRST_SEPARATION], contacts.rows[start + _SECOND_SEPARATION]
        )
        farthest_rank = where(separation > max_separation, rank, farthest_rank)
        max_separation = np.maximum(separation, max_separation)
    for rank in range(_RANK_COUNT):
        is_replaced = mask & (farthest_rank == rank)
        if reduce_any(is_replaced):
            _store_manifold(contacts, body, rank, manifold, contact_id, is_replaced)


@jit_inline
def _collide_polygon_and_obstacle(
    outline: Outline, pose: Pose, start: Quad, axis: Quad
) -> tuple[Manifold, Manifold, Manifold]:
    """Return the manifolds of a robot at `pose` with the start, the end and the side of an obstacle."""
    radius = start[2]
    length = axis[2]
    end = fma(axis[0], length, start[0]), fma(axis[1], length, start[1])
    at_start = collide_polygon_and_disc(outline, pose, (start[0], start[1]), radius)
    at_end = collide_polygon_and_disc(outline, pose, end, radius)
    along, across = to_frame(pose[0] - start[0], pose[1] - start[1], axis[0], axis[1])
    # Past an end, the axle may be on one side of the segment's line while a corner meets the other side. The
    # normal at that end tells which side the body can reach.
    _, start_across = to_frame(at_start.normal[0], at_start.normal[1], axis[0], axis[1])
    _, end_across = to_frame(at_end.normal[0], at_end.normal[1], axis[0], axis[1])
    is_left = where(along < 0.0, -start_across, where(along > length, -end_across, across)) > 0.0
    side = where(is_left, 1.0, -1.0)
    extent = where(is_left, -along, along - length), where(is_left, length - along, along)
    normal = axis[1] * side, -axis[0] * side
    return at_start, at_end, collide_polygon_and_wall(outline, pose, normal, across * side - radius, extent)
