"""Solves the contacts that `static_contacts` has prepared, for one body in all lanes at a time."""

from messor.core.simd.buffers import IndexBuffer, LaneBuffer
from messor.core.simd.jit import jit_inline
from messor.sim.teams.kernel.physics.contact_constraints import (
    ARMS_A,
    IMPULSES,
    VELOCITY_ROWS,
    ContactMaterial,
    Triple,
    compute_momentum,
    compute_speeds,
    load_triple,
    solve_constraints,
    store_triple,
    sum_normal_impulses,
)
from messor.sim.teams.kernel.physics.static_contacts import StaticContacts, get_first_row


@jit_inline
def list_static_contacts(contacts: StaticContacts, active_bodies: IndexBuffer, active_count: int) -> int:
    """Fill `solve_order` with the contacts of `active_count` `active_bodies`, and return their number.

    Consecutive contacts are of different bodies, so the CPU can overlap them.
    """
    count = 0
    for rank in range(contacts.rank_count):
        for position in range(active_count):
            body = active_bodies[position]
            contacts.solve_order[2 * count] = body
            contacts.solve_order[2 * count + 1] = get_first_row(contacts, body, rank)
            count += 1 if rank < contacts.used_rank_counts[body] else 0
    return count


@jit_inline
def _get_listed_contact(contacts: StaticContacts, position: int) -> tuple[int, int]:
    """Return the body and the first row of the contact at `position` of `solve_order`."""
    return contacts.solve_order[2 * position], contacts.solve_order[2 * position + 1]


@jit_inline
def _apply_impulses(
    rows: LaneBuffer, start: int, velocities: LaneBuffer, body: int, impulses: Triple, has_corners: bool
) -> None:
    """Apply the reaction to `impulses` at one contact to the velocity of `body`."""
    x, y, spin = compute_momentum(rows, start, impulses, load_triple(rows, start + ARMS_A), has_corners)
    velocity = load_triple(velocities, body * VELOCITY_ROWS)
    store_triple(velocities, body * VELOCITY_ROWS, (velocity[0] - x, velocity[1] - y, velocity[2] - spin))


@jit_inline
def warm_start_static_contacts(
    contacts: StaticContacts, velocities: LaneBuffer, count: int, polygon_count: int
) -> None:
    """Apply the initial impulses of `count` listed contacts. Bodies below `polygon_count` have corners."""
    for position in range(count):
        body, start = _get_listed_contact(contacts, position)
        impulses = load_triple(contacts.rows, start + IMPULSES)
        _apply_impulses(contacts.rows, start, velocities, body, impulses, body < polygon_count)


@jit_inline
def solve_static_contacts(
    contacts: StaticContacts,
    material: ContactMaterial,
    velocities: LaneBuffer,
    count: int,
    polygon_count: int,
) -> None:
    """Run one iteration of `count` listed contacts."""
    rows = contacts.rows
    for position in range(count):
        body, start = _get_listed_contact(contacts, position)
        has_corners = body < polygon_count
        speeds = compute_speeds(rows, start, load_triple(velocities, body * VELOCITY_ROWS), has_corners)
        _, changes = solve_constraints(material, rows, start, speeds, has_corners)
        _apply_impulses(rows, start, velocities, body, changes, has_corners)


@jit_inline
def add_static_loads(contacts: StaticContacts, loads: LaneBuffer, count: int, polygon_count: int) -> None:
    """Add the normal impulses of `count` listed contacts to the bodies' `loads`."""
    for position in range(count):
        body, start = _get_listed_contact(contacts, position)
        loads[body] += sum_normal_impulses(load_triple(contacts.rows, start + IMPULSES), body < polygon_count)
