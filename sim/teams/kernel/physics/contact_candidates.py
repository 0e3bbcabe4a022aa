"""The pairs of bodies that may collide in a physics step, as dense lists (see `core.simd.lists`).

The pairs of one lane are in ascending order of their bodies, and depend on the poses in that lane alone.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.core.simd.buffers import IndexBuffer, LaneBuffer, disable_unrolling, mark_as_scratch
from messor.core.simd.geometry import dot
from messor.core.simd.halves import HALF_BITS, unpack_halves
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import (
    append_lanes,
    count_rows,
    create_list_buffer,
    flatten,
    mask_items,
    to_lanes,
    to_slots,
)
from messor.core.simd.lookup import permute_lanes
from messor.core.simd.vector import (
    Lanes,
    bitcast,
    broadcast_scalar,
    count_lanes,
    get_lane_count,
    reduce_any,
    where,
)
from messor.sim.teams.kernel.physics.verlet_lists import BodyLists
from messor.sim.teams.kernel.state import Bodies
from messor.sim.teams.task import TeamTask

ROUNDING_MARGIN = 1.001
# Two steps' travel is at most the smallest radius, so equal discs that are close have centres within three
# radii. At most 9 of them fit around one, and a pair has two bodies. Packed Thymios have under 5 pairs each.
_MAX_PAIRS_PER_BODY = 5


class PairList(NamedTuple):
    """A dense list of pairs of bodies, of which A has the lower index."""

    count: IndexBuffer  # type: ignore[assignment]  # (1,)
    slot_a: LaneBuffer
    slot_b: LaneBuffer


class ContactCandidates(NamedTuple):
    """The pairs whose bounding discs are closer than two steps' travel."""

    capacity: int  # of one lane in all three lists together; its further pairs are dropped
    padded_radius: LaneBuffer  # (bodies,) see `compute_padded_radii`
    all_pairs: LaneBuffer  # a dense list of slots A and B as halves; see `split_pairs`
    lane_counts: LaneBuffer  # (1,) each lane's pairs at the last `drop_excess_pairs`, or 0 before it
    robot_token: PairList
    token_token: PairList
    robot_robot: PairList


# The length of `ContactCandidates.all_pairs` while it is filled, and an upper bound of each lane's pairs.
type PairCounts = tuple[int, Lanes]


def compute_padded_radii(task: TeamTask) -> NDArray[np.float64]:
    """Return the (bodies,) radii in cm plus one step's travel. A pair is close if these discs overlap."""
    return ROUNDING_MARGIN * (np.array(task.radii_cm) + task.travel_cm)


def compute_pair_capacity(task: TeamTask) -> int:
    """Return `ContactCandidates.capacity`, which only bodies that overlap deeply can exceed."""
    body_count = len(task.radii_cm)
    return min(math.comb(body_count, 2), _MAX_PAIRS_PER_BODY * body_count)


def create_contact_candidates(task: TeamTask) -> ContactCandidates:
    """Allocate the lists for the bodies of `task`."""
    capacity = compute_pair_capacity(task)
    return ContactCandidates(
        capacity=capacity,
        padded_radius=LaneBuffer.from_constants(compute_padded_radii(task)),
        all_pairs=mark_as_scratch(create_list_buffer(capacity, np.int32)),
        lane_counts=mark_as_scratch(LaneBuffer(1, np.int32)),
        robot_token=_create_pair_list(capacity),
        token_token=_create_pair_list(capacity),
        robot_robot=_create_pair_list(capacity),
    )


def _create_pair_list(capacity: int) -> PairList:
    """Allocate a list for `capacity` pairs in each lane."""
    return PairList(
        IndexBuffer(1), create_list_buffer(capacity, np.int32), create_list_buffer(capacity, np.int32)
    )


@jit_inline
def append_pairs(contacts: ContactCandidates, count: int, mask: Lanes, slot_a: Lanes, slot_b: Lanes) -> int:
    """Append the lanes of `mask` to `count` of `all_pairs`, which must have room. Return the new count."""
    append_lanes(contacts.all_pairs, count, mask, slot_a | slot_b << HALF_BITS)
    return count + count_lanes(mask)


@jit_inline
def append_mixed_pairs(
    contacts: ContactCandidates, count: int, mask: Lanes, slots: tuple[Lanes, Lanes]
) -> int:
    """Call `append_pairs` for `slots` (A, B) that belong to any lanes, and keep room for the next call."""
    is_open = bitcast(permute_lanes(bitcast(contacts.lane_counts[0]), slots[0])) < contacts.capacity
    count = append_pairs(contacts, count, mask & is_open, slots[0], slots[1])
    # Each of these calls closes another lane, so there are few.
    return drop_excess_pairs(contacts, count) if count > contacts.capacity * get_lane_count() else count


@jit_function
def drop_excess_pairs(contacts: ContactCandidates, count: int) -> int:
    """Reduce `count` of `all_pairs` to the first `capacity` of each lane, and return the new count."""
    pairs = flatten(contacts.all_pairs)
    contacts.lane_counts[0] = 0
    new_count = 0
    for position in range(count):
        disable_unrolling()
        lane = to_lanes(pairs[position])
        pairs[new_count] = pairs[position]
        new_count += 1 if contacts.lane_counts[0, lane] < contacts.capacity else 0
        contacts.lane_counts[0, lane] += 1
    return new_count


@jit_function
def list_pairs_from(contacts: ContactCandidates, lists: BodyLists, bodies: Bodies, start: int) -> PairCounts:
    """Fill `all_pairs` with the close pairs among the bodies from index `start` on, up to the capacity."""
    count = 0
    lane_counts = broadcast_scalar(0)
    radii = contacts.padded_radius
    for body in range(start, bodies.body_count):
        x = bodies.x[body]
        y = bodies.y[body]
        radius = radii[body]
        for position in range(lists.starts[body], lists.starts[body + 1]):
            disable_unrolling()
            other = lists.members[position]
            if other < body:
                continue
            dx = bodies.x[other] - x
            dy = bodies.y[other] - y
            max_distance = radius + radii[other]
            is_close = dot(dx, dy, dx, dy) < max_distance * max_distance
            if reduce_any(is_close):
                is_listed = is_close & (lane_counts < contacts.capacity)
                count = append_pairs(contacts, count, is_listed, to_slots(body), to_slots(other))
                lane_counts -= where(is_close, -1, 0)
    return count, lane_counts


@jit_function
def split_pairs(contacts: ContactCandidates, pair_count: int, robot_count: int) -> None:
    """Distribute the first `pair_count` of `all_pairs` to the three lists."""
    first_token_slot = robot_count * get_lane_count()
    robot_token_count = token_token_count = robot_robot_count = 0
    for row in range(count_rows(pair_count)):
        is_listed = mask_items(row, pair_count)
        slots = unpack_halves(contacts.all_pairs[row])
        is_a_token = is_listed & (slots[0] >= first_token_slot)
        is_b_token = is_listed & (slots[1] >= first_token_slot)
        robot_token_count = _append_slots(
            contacts.robot_token, robot_token_count, is_b_token & ~is_a_token, slots
        )
        token_token_count = _append_slots(contacts.token_token, token_token_count, is_a_token, slots)
        robot_robot_count = _append_slots(
            contacts.robot_robot, robot_robot_count, is_listed & ~is_b_token, slots
        )
    contacts.robot_token.count[0] = robot_token_count
    contacts.token_token.count[0] = token_token_count
    contacts.robot_robot.count[0] = robot_robot_count


@jit_inline
def _append_slots(pairs: PairList, count: int, mask: Lanes, slots: tuple[Lanes, Lanes]) -> int:
    """Append the lanes of `mask` of the `slots` (A, B) to a list of `count` pairs. Return its new count."""
    append_lanes(pairs.slot_a, count, mask, slots[0])
    append_lanes(pairs.slot_b, count, mask, slots[1])
    return count + count_lanes(mask)
