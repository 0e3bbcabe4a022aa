"""The impulse solver's contacts between two bodies, as one dense list for all lanes.

One iteration solves all of them from the same velocities, and sums their impulses in the order of the list.
This Jacobi iteration lets a vector hold any contacts, even ones that share a body, and its result does not
depend on which do. To keep it stable, a body counts as lighter in each of its contacts, the more it has.

The last step's impulses are in a hash table with _CACHE_WAYS entries for each body A. If two of its contacts
share an entry, one starts from zero. Slots past the end of the list are those of a spare body.
"""

from typing import NamedTuple

import numpy as np

from messor.core.simd.buffers import IndexBuffer, LaneBuffer, mark_as_scratch
from messor.core.simd.jit import count_trailing_zeros, jit_inline
from messor.core.simd.lists import append_lanes, count_rows, create_list_buffer, flatten, to_slots
from messor.core.simd.quads import (
    create_quad_buffer,
    gather_quads,
    load_quads,
    scatter_add_quads,
    scatter_quads,
    store_quads,
    to_quad_offsets,
)
from messor.core.simd.vector import (
    Lanes,
    bitcast,
    broadcast_scalar,
    count_lanes,
    get_lane_count,
    get_lane_indices,
    where,
)
from messor.sim.teams.kernel.physics.contact_constraints import (
    ARMS_A,
    CONSTRAINT_ROWS,
    IMPULSES,
    NORMAL_X,
    NORMAL_Y,
    ContactMaterial,
    add_spin,
    compute_lever_arms,
    compute_momentum,
    compute_speeds,
    load_triple,
    scale_velocity,
    solve_constraints,
    store_biases,
    store_effective_masses,
    store_triple,
    sum_normal_impulses,
)
from messor.sim.teams.kernel.physics.manifolds import Manifold
from messor.sim.teams.kernel.state import FAR

# The fields of a contact, each of which is a dense list. Without corners, the last five are unused.
(
    _NORMAL_X,
    _NORMAL_Y,
    _FIRST_SEPARATION,
    _INVERSE_MASS_A,
    _INVERSE_MASS_B,
    _TANGENT_ARM_A,
    _TANGENT_ARM_B,
    _SECOND_SEPARATION,
    _FIRST_ARM_A,
    _FIRST_ARM_B,
    _SECOND_ARM_A,
    _SECOND_ARM_B,
    _FIELD_COUNT,
) = range(13)
# The rows of `contact_constraints` are followed by the three lever arms of body B.
_ARMS_B = CONSTRAINT_ROWS
_PAIR_ROWS = _ARMS_B + 3
# A body with n contacts has its inverse mass multiplied by 1 + MASS_SPLIT_SLOPE * (n - 1).
MASS_SPLIT_SLOPE = 0.25
_CACHE_WAYS = 16
# A cache tag is the timestamp, shifted left by this, plus the index of body B. That is never 0, as in a new
# entry.
_BODY_BITS = 10


class MassProperties(NamedTuple):
    """The bodies on one side of a row of contacts. A robot's mass is 1."""

    slots: Lanes
    inverse_mass: Lanes
    inverse_gyration_radius: Lanes  # 1/cm


class PairContacts(NamedTuple):
    """This step's contacts, and the last step's impulses."""

    has_corners: bool  # the robots are not round
    body_count: int
    field_row_count: int  # the rows of one field
    slot_a: LaneBuffer
    slot_b: LaneBuffer
    offset_a: LaneBuffer  # see `store_pair_offsets`
    offset_b: LaneBuffer
    fields: LaneBuffer
    contact_count: LaneBuffer  # (bodies,)
    rows: LaneBuffer  # _PAIR_ROWS for each row of the list
    normal_impulses: LaneBuffer  # a dense list, summed over a contact's points
    timestamp: IndexBuffer  # (1,) counts the steps
    cache_offsets: LaneBuffer  # a dense list of each contact's entry
    cache: LaneBuffer  # ((bodies + 1) * _CACHE_WAYS,) quads: three impulses and a tag


def create_pair_contacts(body_count: int, capacity: int, has_corners: bool) -> PairContacts:
    """Allocate a list for `capacity` contacts in each lane."""
    # With an odd number of rows, the fields of a contact fall into different sets of the CPU's cache.
    row_count = capacity + 1 | 1
    return PairContacts(
        has_corners=has_corners,
        body_count=body_count,
        field_row_count=row_count,
        slot_a=mark_as_scratch(create_list_buffer(capacity, np.int32)),
        slot_b=mark_as_scratch(create_list_buffer(capacity, np.int32)),
        offset_a=mark_as_scratch(create_list_buffer(capacity, np.int32)),
        offset_b=mark_as_scratch(create_list_buffer(capacity, np.int32)),
        fields=mark_as_scratch(LaneBuffer(_FIELD_COUNT * row_count)),
        contact_count=mark_as_scratch(LaneBuffer(body_count, np.int32)),
        rows=mark_as_scratch(LaneBuffer(capacity * _PAIR_ROWS)),
        normal_impulses=mark_as_scratch(create_list_buffer(capacity)),
        timestamp=IndexBuffer(1),
        cache_offsets=mark_as_scratch(create_list_buffer(capacity, np.int32)),
        cache=create_quad_buffer((body_count + 1) * _CACHE_WAYS if capacity else 0),
    )


@jit_inline
def clear_cached_impulses(contacts: PairContacts, lane: int) -> None:
    """Discard the impulses of `lane`."""
    is_cleared = get_lane_indices() == lane
    for row in range(contacts.body_count * _CACHE_WAYS if contacts.field_row_count > 1 else 0):
        first, second, tangent, tag = load_quads(contacts.cache, row)
        store_quads(contacts.cache, row, (first, second, tangent, where(is_cleared, 0.0, tag)))


@jit_inline
def _get_field(contacts: PairContacts, field: int, row: int) -> Lanes:
    """Return the values of `field` in one row of the list."""
    return contacts.fields[field * contacts.field_row_count + row]


@jit_inline
def append_pair_contacts(
    contacts: PairContacts, count: int, mask: Lanes, manifold: Manifold, a: MassProperties, b: MassProperties
) -> int:
    """Append the lanes of `mask` to the first `count` contacts. Return the new count."""
    arms_a = compute_lever_arms(manifold.anchors_a, a.inverse_gyration_radius)
    arms_b = compute_lever_arms(manifold.anchors_b, b.inverse_gyration_radius)
    append_lanes(contacts.slot_a, count, mask, a.slots)
    append_lanes(contacts.slot_b, count, mask, b.slots)
    stride = contacts.field_row_count * get_lane_count()
    values = (
        *manifold.normal,
        manifold.first_separation,
        a.inverse_mass,
        b.inverse_mass,
        arms_a[2],
        arms_b[2],
    )
    for field in range(len(values)):
        append_lanes(contacts.fields, field * stride + count, mask, values[field])
    if contacts.has_corners:
        corner_values = manifold.second_separation, arms_a[0], arms_b[0], arms_a[1], arms_b[1]
        for index in range(len(corner_values)):
            append_lanes(
                contacts.fields, (_SECOND_SEPARATION + index) * stride + count, mask, corner_values[index]
            )
    return count + count_lanes(mask)


@jit_inline
def store_pair_offsets(contacts: PairContacts, slot_a: LaneBuffer, slot_b: LaneBuffer, count: int) -> None:
    """Fill `offset_a` and `offset_b` with the offsets of the quads of `count` contacts or candidates."""
    for row in range(count_rows(count)):
        contacts.offset_a[row] = to_quad_offsets(slot_a[row])
        contacts.offset_b[row] = to_quad_offsets(slot_b[row])


@jit_inline
def count_contacts(contacts: PairContacts, slots: LaneBuffer, start: int, end: int) -> None:
    """Increment `contact_count` for the bodies at the positions range(start, end) of the list `slots`."""
    for position in range(start, end):
        flatten(contacts.contact_count)[flatten(slots)[position]] += 1


@jit_inline
def _get_cache_tags(contacts: PairContacts, row: int) -> Lanes:
    """Return the tags that one row of contacts has at the current timestamp."""
    return (contacts.slot_b[row] >> _get_lane_bits()) + (
        broadcast_scalar(contacts.timestamp[0]) << _BODY_BITS
    )


@jit_inline
def _get_lane_bits() -> int:
    """Return the shift that converts a slot to its body."""
    return count_trailing_zeros(get_lane_count())


@jit_inline
def prepare_pair_contacts(contacts: PairContacts, material: ContactMaterial, count: int) -> None:
    """Fill the rows of the first `count` contacts, except for their masses."""
    is_lane = get_lane_indices() >= 0
    append_lanes(contacts.slot_a, count, is_lane, to_slots(contacts.body_count))
    append_lanes(contacts.slot_b, count, is_lane, to_slots(contacts.body_count))
    store_pair_offsets(contacts, contacts.slot_a, contacts.slot_b, count)
    for row in range(count_rows(count)):
        way = (contacts.slot_b[row] >> _get_lane_bits()) & (_CACHE_WAYS - 1)
        lane = contacts.slot_a[row] & (get_lane_count() - 1)
        cache_slots = (contacts.slot_a[row] - lane) * _CACHE_WAYS + way * get_lane_count() + lane
        contacts.cache_offsets[row] = to_quad_offsets(cache_slots)
    rows = contacts.rows
    has_corners = contacts.has_corners
    for row in range(count_rows(count)):
        start = row * _PAIR_ROWS
        rows[start + NORMAL_X] = _get_field(contacts, _NORMAL_X, row)
        rows[start + NORMAL_Y] = _get_field(contacts, _NORMAL_Y, row)
        zero = broadcast_scalar(0.0)
        for side in range(2):
            arms = zero, zero, _get_field(contacts, _TANGENT_ARM_A + side, row)
            if has_corners:
                arms = (
                    _get_field(contacts, _FIRST_ARM_A + side, row),
                    _get_field(contacts, _SECOND_ARM_A + side, row),
                    arms[2],
                )
            store_triple(rows, start + (_ARMS_B if side else ARMS_A), arms)
        first, second, tangent, tag = gather_quads(contacts.cache, contacts.cache_offsets, row)
        is_cached = bitcast(tag) == _get_cache_tags(contacts, row)
        impulses = where(is_cached, first, 0.0), where(is_cached, second, 0.0), where(is_cached, tangent, 0.0)
        second_separation = (
            _get_field(contacts, _SECOND_SEPARATION, row) if has_corners else broadcast_scalar(FAR)
        )
        store_biases(
            material, rows, start, (_get_field(contacts, _FIRST_SEPARATION, row), second_separation), impulses
        )
    contacts.timestamp[0] += 1


@jit_inline
def solve_pair_contacts(
    contacts: PairContacts,
    material: ContactMaterial,
    velocities: LaneBuffer,
    velocity_changes: LaneBuffer,
    count: int,
    is_first: bool,
) -> None:
    """Run one iteration of the first `count` contacts.

    `velocities` has a quad for each body: its velocity, and its inverse mass after splitting. To the
    quads of `velocity_changes`, it adds the effect of the accumulated impulses, and their normal components.
    """
    rows = contacts.rows
    has_corners = contacts.has_corners
    for row in range(count_rows(count)):
        start = row * _PAIR_ROWS
        a = gather_quads(velocities, contacts.offset_a, row)
        b = gather_quads(velocities, contacts.offset_b, row)
        arms_b = load_triple(rows, start + _ARMS_B)
        if is_first:
            store_effective_masses(rows, start, (a[3], b[3]), arms_b, has_corners)
        speeds = compute_speeds(rows, start, (a[0] - b[0], a[1] - b[1], a[2]), has_corners)
        solve_constraints(material, rows, start, add_spin(speeds, -b[2], arms_b, has_corners), has_corners)
    for row in range(count_rows(count)):
        start = row * _PAIR_ROWS
        impulses = load_triple(rows, start + IMPULSES)
        load = sum_normal_impulses(impulses, has_corners)
        contacts.normal_impulses[row] = load
        momentum = compute_momentum(rows, start, impulses, load_triple(rows, start + ARMS_A), has_corners)
        change = scale_velocity(momentum, -_get_field(contacts, _INVERSE_MASS_A, row))
        scatter_add_quads(velocity_changes, contacts.offset_a, row, (*change, load))
    # A body can be A and B, so its sum would depend on the lane count if this loop were merged with the last.
    for row in range(count_rows(count)):
        start = row * _PAIR_ROWS
        impulses = load_triple(rows, start + IMPULSES)
        momentum = compute_momentum(rows, start, impulses, load_triple(rows, start + _ARMS_B), has_corners)
        change = scale_velocity(momentum, _get_field(contacts, _INVERSE_MASS_B, row))
        scatter_add_quads(velocity_changes, contacts.offset_b, row, (*change, contacts.normal_impulses[row]))


@jit_inline
def cache_impulses(contacts: PairContacts, count: int) -> None:
    """Store the impulses of the first `count` contacts for the next step."""
    for row in range(count_rows(count)):
        impulses = load_triple(contacts.rows, row * _PAIR_ROWS + IMPULSES)
        scatter_quads(
            contacts.cache, contacts.cache_offsets, row, (*impulses, bitcast(_get_cache_tags(contacts, row)))
        )
