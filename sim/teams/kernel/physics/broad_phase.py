"""The broad phase, which finds the bodies near each robot for infrared, and the pairs that may collide.

In a step with sensing, a robot's contact candidates are taken from its neighbours: `start_neighbour_search`,
`find_neighbours` until it has covered all robots, and `finish_neighbour_search`. Other physics steps call
`find_contact_candidates`.
"""

from typing import NamedTuple

import numpy as np

from messor.core.simd.geometry import dot
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import count_rows, to_lanes
from messor.core.simd.vector import fma, get_lane_count, reduce_any
from messor.sim.teams.kernel.physics.circle_queries import compute_max_excess
from messor.sim.teams.kernel.physics.contact_candidates import (
    ROUNDING_MARGIN,
    ContactCandidates,
    PairCounts,
    append_mixed_pairs,
    compute_padded_radii,
    create_contact_candidates,
    drop_excess_pairs,
    list_pairs_from,
    split_pairs,
)
from messor.sim.teams.kernel.physics.neighbour_list import (
    ENTRY_ROWS,
    FORWARD,
    LEFT,
    RADIUS,
    ROBOT_RADIUS,
    ListSize,
    NeighbourList,
    create_neighbour_list,
    fill_entries,
    store_circles,
)
from messor.sim.teams.kernel.physics.neighbour_search import list_neighbours
from messor.sim.teams.kernel.physics.verlet_lists import VerletLists, create_verlet_lists, update_verlet_lists
from messor.sim.teams.kernel.state import Bodies
from messor.sim.teams.task import TeamTask


class BroadPhaseState(NamedTuple):
    """The lists of the broad phase, and the range of a robot's contacts. Lengths are in cm."""

    enclosure_offset: np.float32  # see `Body.enclosing_circle`
    contact_range: np.float32  # from that circle's centre to the rim of a body that it could reach in a step
    reflector_excess: np.float32  # by which a robot extends beyond its reflecting circle, in radii
    verlet_lists: VerletLists
    neighbours: NeighbourList
    contacts: ContactCandidates


def create_broad_phase_state(task: TeamTask) -> BroadPhaseState:
    """Compute the ranges of the sensors and contacts of `task`, and allocate lists that cannot overflow."""
    body = task.robot.body
    speculative_distance = 2 * task.travel_cm
    neighbours = create_neighbour_list(task, ROUNDING_MARGIN * (body.radius_cm + speculative_distance))
    enclosure = body.enclosing_circle
    reflector = body.reflecting_circle
    robot_extent = enclosure.radius_cm + abs(enclosure.x_cm - reflector.x_cm)
    return BroadPhaseState(
        enclosure_offset=np.float32(enclosure.x_cm),
        contact_range=np.float32(ROUNDING_MARGIN * (enclosure.radius_cm + speculative_distance)),
        reflector_excess=np.float32(robot_extent / reflector.radius_cm - 1),
        verlet_lists=_create_covering_lists(task, neighbours),
        neighbours=neighbours,
        contacts=create_contact_candidates(task),
    )


def _create_covering_lists(task: TeamTask, neighbours: NeighbourList) -> VerletLists:
    """Return Verlet lists that include every neighbour and every contact candidate."""
    robot_count = task.team.size
    excess = compute_max_excess(task.arena.size_cm)
    is_robot = np.arange(len(task.radii_cm)) < robot_count
    query_offsets = np.where(is_robot, neighbours.robot_query_offset, neighbours.token_query_offset)
    sensing_ranges = np.sqrt(neighbours.culling_radius_squared.array[:, 0] + excess) + abs(query_offsets)
    radii = compute_padded_radii(task)
    robot_ranges = radii + radii[0]
    token_ranges = radii + radii[robot_count:].max(initial=0)
    return create_verlet_lists(task, np.array([np.maximum(sensing_ranges, robot_ranges), token_ranges]))


@jit_function
def find_contact_candidates(state: BroadPhaseState, bodies: Bodies) -> None:
    """Fill `state.contacts` for the current poses, without a neighbour list."""
    update_verlet_lists(state.verlet_lists, bodies)
    counts = list_pairs_from(state.contacts, state.verlet_lists.near, bodies, 0)
    split_pairs(state.contacts, counts[0], bodies.robot_count)


@jit_inline
def start_neighbour_search(state: BroadPhaseState, bodies: Bodies) -> PairCounts:
    """Prepare `find_neighbours` for the current poses, and list the pairs of tokens."""
    update_verlet_lists(state.verlet_lists, bodies)
    store_circles(state.neighbours, bodies)
    state.contacts.lane_counts[0] = 0
    return list_pairs_from(state.contacts, state.verlet_lists.near, bodies, bodies.robot_count)


@jit_inline
def find_neighbours(
    state: BroadPhaseState, bodies: Bodies, first_robot: int, counts: PairCounts
) -> tuple[int, ListSize, PairCounts]:
    """Fill `state.neighbours` for some robots from `first_robot` on, and list their close pairs.

    Returns the index after the last of those robots, the size of the list, and the new `counts`.
    """
    neighbours = state.neighbours
    pair_count, lane_counts = counts
    end_robot, size = list_neighbours(neighbours, state.verlet_lists, bodies, first_robot, lane_counts)
    entry_count = count_rows(size.item_count)
    fill_entries(neighbours, entry_count, bodies)
    for entry in range(entry_count):
        row = entry * ENTRY_ROWS
        forward = neighbours.entries[row + FORWARD] - state.enclosure_offset
        left = neighbours.entries[row + LEFT]
        max_distance = neighbours.entries[row + RADIUS] + state.contact_range
        max_distance = fma(neighbours.entries[row + ROBOT_RADIUS], state.reflector_excess, max_distance)
        slots = neighbours.slots[entry]
        robot_slots = neighbours.observer[entry] * get_lane_count() + to_lanes(slots)
        is_close = (dot(forward, left, forward, left) < max_distance * max_distance) & (slots > robot_slots)
        pair_count = append_mixed_pairs(state.contacts, pair_count, is_close, (robot_slots, slots))
    return end_robot, size, (pair_count, size.lane_counts)


@jit_inline
def finish_neighbour_search(state: BroadPhaseState, bodies: Bodies, counts: PairCounts) -> None:
    """Complete `state.contacts`, after `find_neighbours` has covered all robots."""
    pair_count, lane_counts = counts
    if reduce_any(lane_counts > state.contacts.capacity):
        pair_count = drop_excess_pairs(state.contacts, pair_count)
    split_pairs(state.contacts, pair_count, bodies.robot_count)
