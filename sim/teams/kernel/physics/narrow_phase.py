"""The narrow phase of the impulse solver for pairs of bodies, and the shapes of all bodies.

Contacts are speculative: a manifold is listed if its bodies could close its separation within one step. A
token is awake if a robot is that close, or if it had an impulse in the last step. Two tokens that both sleep
have no contact.
"""

import math
from typing import NamedTuple

import numpy as np

from messor.core.simd.buffers import LaneBuffer, mark_as_scratch
from messor.core.simd.geometry import normalize_vector
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import count_rows, gather_elements, mask_items
from messor.core.simd.quads import Quad, create_quad_buffer, gather_quads, store_quads
from messor.core.simd.vector import Lanes, broadcast_scalar
from messor.sim.teams.kernel.physics.contact_candidates import ContactCandidates, PairList
from messor.sim.teams.kernel.physics.manifolds import (
    Manifold,
    collide_discs,
    collide_polygon_and_disc,
    collide_polygons,
)
from messor.sim.teams.kernel.physics.pair_contacts import (
    MassProperties,
    PairContacts,
    append_pair_contacts,
    count_contacts,
    store_pair_offsets,
)
from messor.sim.teams.kernel.physics.polygon_queries import Outline, create_outline
from messor.sim.teams.kernel.state import Bodies
from messor.sim.teams.task import TeamTask

# The radius of a uniform disc over its radius of gyration.
DISC_GYRATION_RATIO = math.sqrt(2)
# In robot masses. Lighter tokens would need more solver iterations.
_MIN_TOKEN_MASS = 0.4


class NarrowPhaseState(NamedTuple):
    """The shapes and masses of the bodies."""

    speculative_distance: np.float32  # the largest separation in cm that two bodies can close in a step
    robot_inverse_gyration_radius: np.float32
    outline: Outline
    inverse_mass: LaneBuffer  # (bodies,)
    # (bodies,) quads: x, y, and then a polygon robot's heading, or a disc's radius and inverse mass
    shapes: LaneBuffer
    forward_travel: LaneBuffer  # (robots,) cm, the mean of a robot's wheels in this step


def compute_token_masses(task: TeamTask) -> list[float]:
    """Return the mass of each token, in robot masses."""
    return [max(friction, _MIN_TOKEN_MASS) for friction in task.frictions]


def compute_gyration_radii(task: TeamTask) -> list[float]:
    """Return each body's radius of gyration in cm.

    A robot's mass is concentrated at its wheels, so that an impulse on one wheel does not move the other.
    """
    token_radii = [radius / DISC_GYRATION_RATIO for radius in task.radii_cm[task.team.size :]]
    return [task.robot.wheels.base_cm / 2] * task.team.size + token_radii


def create_narrow_phase_state(task: TeamTask) -> NarrowPhaseState:
    """Compute the constants of `task`."""
    return NarrowPhaseState(
        speculative_distance=np.float32(2 * task.travel_cm),
        robot_inverse_gyration_radius=np.float32(1 / compute_gyration_radii(task)[0]),
        outline=create_outline(task),
        inverse_mass=LaneBuffer.from_constants(
            np.reciprocal([1.0] * task.team.size + compute_token_masses(task))
        ),
        shapes=mark_as_scratch(create_quad_buffer(len(task.radii_cm))),
        forward_travel=mark_as_scratch(LaneBuffer(task.team.size)),
    )


@jit_inline
def store_shapes(state: NarrowPhaseState, bodies: Bodies, wheel_travel: LaneBuffer) -> None:
    """Fill `state.shapes` and `state.forward_travel`."""
    polygon_count = bodies.robot_count if state.outline.edge_count else 0
    for robot in range(polygon_count):
        pose = bodies.x[robot], bodies.y[robot], bodies.heading_x[robot], bodies.heading_y[robot]
        store_quads(state.shapes, robot, pose)
        state.forward_travel[robot] = (wheel_travel[2 * robot] + wheel_travel[2 * robot + 1]) * 0.5
    for body in range(polygon_count, bodies.body_count):
        store_quads(
            state.shapes,
            body,
            (bodies.x[body], bodies.y[body], bodies.radius[body], state.inverse_mass[body]),
        )


@jit_inline
def _get_robot_properties(state: NarrowPhaseState, slots: Lanes) -> MassProperties:
    """Return the mass properties of the robots at `slots`."""
    return MassProperties(slots, broadcast_scalar(1.0), broadcast_scalar(state.robot_inverse_gyration_radius))


@jit_inline
def _get_token_properties(shape: Quad, slots: Lanes) -> MassProperties:
    """Return the mass properties of the tokens at `slots`, whose quad of `shapes` is `shape`."""
    return MassProperties(slots, shape[3], DISC_GYRATION_RATIO / shape[2])


@jit_inline
def _mask_near(state: NarrowPhaseState, manifold: Manifold) -> Lanes:
    """Return a mask of the lanes in which a point of `manifold` is within the speculative distance."""
    return np.minimum(manifold.first_separation, manifold.second_separation) < state.speculative_distance


@jit_inline
def find_pair_contacts(
    state: NarrowPhaseState, contacts: PairContacts, candidates: ContactCandidates, contact_age: LaneBuffer
) -> tuple[int, int]:
    """Fill `contacts`, whose `contact_count` must be zero, from the broad phase's `candidates`.

    Returns the number of robot-token contacts, which come first, and the number of all contacts.
    """
    robot_token_end = _add_robot_token_contacts(state, contacts, candidates.robot_token)
    count_contacts(contacts, contacts.slot_b, 0, robot_token_end)
    count = _add_robot_contacts(state, contacts, robot_token_end, candidates.robot_robot)
    count = _add_token_contacts(state, contacts, count, candidates.token_token, contact_age)
    count_contacts(contacts, contacts.slot_a, 0, count)
    count_contacts(contacts, contacts.slot_b, robot_token_end, count)
    return robot_token_end, count


@jit_inline
def _collide_disc_shapes(shape_a: Quad, shape_b: Quad) -> Manifold:
    """Return the manifold of two discs, from their quads of `shapes`."""
    normal, distance = normalize_vector(shape_b[0] - shape_a[0], shape_b[1] - shape_a[1])
    return collide_discs(normal, distance, shape_a[2], shape_b[2])


@jit_function
def _add_robot_token_contacts(state: NarrowPhaseState, contacts: PairContacts, pairs: PairList) -> int:
    """Start `contacts` with those of the `pairs` of a robot and a token. Return their number."""
    pair_count = pairs.count[0]
    store_pair_offsets(contacts, pairs.slot_a, pairs.slot_b, pair_count)
    count = 0
    for row in range(count_rows(pair_count)):
        robot = gather_quads(state.shapes, contacts.offset_a, row)
        token = gather_quads(state.shapes, contacts.offset_b, row)
        if state.outline.edge_count:
            manifold = collide_polygon_and_disc(state.outline, robot, (token[0], token[1]), token[2])
        else:
            manifold = _collide_disc_shapes(robot, token)
        mask = mask_items(row, pair_count) & _mask_near(state, manifold)
        a = _get_robot_properties(state, pairs.slot_a[row])
        b = _get_token_properties(token, pairs.slot_b[row])
        count = append_pair_contacts(contacts, count, mask, manifold, a, b)
    return count


@jit_function
def _add_robot_contacts(state: NarrowPhaseState, contacts: PairContacts, count: int, pairs: PairList) -> int:
    """Append the contacts of the `pairs` of two robots at `count`. Return the new count."""
    pair_count = pairs.count[0]
    store_pair_offsets(contacts, pairs.slot_a, pairs.slot_b, pair_count)
    for row in range(count_rows(pair_count)):
        shape_a = gather_quads(state.shapes, contacts.offset_a, row)
        shape_b = gather_quads(state.shapes, contacts.offset_b, row)
        is_candidate = mask_items(row, pair_count)
        if state.outline.edge_count:
            travel_a = gather_elements(state.forward_travel, pairs.slot_a, row)
            travel_b = gather_elements(state.forward_travel, pairs.slot_b, row)
            manifold = collide_polygons(state.outline, shape_a, shape_b, (travel_a, travel_b))
        else:
            manifold = _collide_disc_shapes(shape_a, shape_b)
        a = _get_robot_properties(state, pairs.slot_a[row])
        b = _get_robot_properties(state, pairs.slot_b[row])
        count = append_pair_contacts(
            contacts, count, is_candidate & _mask_near(state, manifold), manifold, a, b
        )
    return count


@jit_function
def _add_token_contacts(
    state: NarrowPhaseState, contacts: PairContacts, count: int, pairs: PairList, contact_age: LaneBuffer
) -> int:
    """Append the contacts of the `pairs` of two tokens at `count`. Return the new count."""
    pair_count = pairs.count[0]
    store_pair_offsets(contacts, pairs.slot_a, pairs.slot_b, pair_count)
    for row in range(count_rows(pair_count)):
        is_awake_a = _mask_awake(contacts, contact_age, pairs.slot_a, row)
        is_awake_b = _mask_awake(contacts, contact_age, pairs.slot_b, row)
        shape_a = gather_quads(state.shapes, contacts.offset_a, row)
        shape_b = gather_quads(state.shapes, contacts.offset_b, row)
        manifold = _collide_disc_shapes(shape_a, shape_b)
        mask = mask_items(row, pair_count) & (is_awake_a | is_awake_b) & _mask_near(state, manifold)
        a = _get_token_properties(shape_a, pairs.slot_a[row])
        b = _get_token_properties(shape_b, pairs.slot_b[row])
        count = append_pair_contacts(contacts, count, mask, manifold, a, b)
    return count


@jit_inline
def _mask_awake(contacts: PairContacts, contact_age: LaneBuffer, slots: LaneBuffer, row: int) -> Lanes:
    """Return a mask of the lanes in which the token at `slots[row]` is awake."""
    return (
        gather_elements(contacts.contact_count, slots, row) | gather_elements(contact_age, slots, row)
    ) != 0
