"""The impulse solver for rigid bodies with Coulomb friction, for profiles with `body.friction`.

A fixed number of iterations, warm-started from the last step, alternates between two passes. One solves what
concerns a single body: its friction with the floor, and its contacts with walls and obstacles. It takes that
body in all lanes, and skips a token that sleeps in all. The other solves the dense list of contacts between
bodies.

The unit of time is one physics step, and the unit of mass is one robot. Velocities are therefore in cm per
step, and an impulse is the change that it makes in one robot's velocity.
"""

from typing import NamedTuple

import numpy as np

from messor.core.backends.cpu import clear_lane
from messor.core.simd.buffers import IndexBuffer, LaneBuffer, mark_as_scratch
from messor.core.simd.geometry import clamp, dot, integrate_arc, to_frame
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.quads import create_quad_buffer, load_quads, store_quads
from messor.core.simd.vector import Lanes, fma, reduce_any, to_float, where
from messor.sim.teams.kernel.physics.contact_candidates import ContactCandidates
from messor.sim.teams.kernel.physics.contact_constraints import (
    VELOCITY_ROWS,
    ContactMaterial,
    Velocity,
    add_velocities,
    create_contact_material,
    load_triple,
    store_triple,
)
from messor.sim.teams.kernel.physics.floor_friction import (
    IMPACT_STEPS,
    FloorFriction,
    create_floor_friction,
    solve_token_friction,
    solve_wheel_friction,
    warm_start_token,
    warm_start_wheels,
)
from messor.sim.teams.kernel.physics.narrow_phase import (
    NarrowPhaseState,
    compute_gyration_radii,
    create_narrow_phase_state,
    find_pair_contacts,
    store_shapes,
)
from messor.sim.teams.kernel.physics.pair_contacts import (
    MASS_SPLIT_SLOPE,
    PairContacts,
    cache_impulses,
    clear_cached_impulses,
    create_pair_contacts,
    prepare_pair_contacts,
    solve_pair_contacts,
)
from messor.sim.teams.kernel.physics.push_credit import PushCredit, accumulate_push_credit
from messor.sim.teams.kernel.physics.static_constraints import (
    add_static_loads,
    list_static_contacts,
    solve_static_contacts,
    warm_start_static_contacts,
)
from messor.sim.teams.kernel.physics.static_contacts import (
    StaticContacts,
    create_static_contacts,
    find_static_contacts,
)
from messor.sim.teams.kernel.physics.static_geometry import REMOVED_Y, StaticGeometry, limit_displacement
from messor.sim.teams.kernel.state import Bodies
from messor.sim.teams.kernel.wheels import WheelState
from messor.sim.teams.task import TeamTask

SOLVER_ITERATIONS = 4
# A robot counts as in contact for this many more steps, so that it is not free between repeated impacts.
_RELEASE_STEPS = 2
# A robot's centre is kept at least this fraction of `Body.min_radius_cm` from walls and obstacles.
_CLEARANCE_FRACTION = 0.9


class ImpulseSolverState(NamedTuple):
    """The constants and buffers of the solver. Its quads have one spare row, see `pair_contacts`."""

    iteration_count: int
    max_speed: np.float32  # of any body
    clearance: LaneBuffer  # (bodies,) the minimum distance in cm from a centre to a wall or an obstacle
    material: ContactMaterial
    narrow_phase: NarrowPhaseState
    pairs: PairContacts
    statics: StaticContacts
    friction: FloorFriction
    velocities: LaneBuffer  # (bodies * VELOCITY_ROWS,) without the pairs' impulses while those are solved
    loads: LaneBuffer  # (bodies,) the sum of each body's normal impulses
    pair_velocities: LaneBuffer  # (bodies * VELOCITY_ROWS,) the part of `velocities` that is due to the pairs
    split_inverse_mass: LaneBuffer  # (bodies,) see `pair_contacts.MASS_SPLIT_SLOPE`
    velocity_quads: LaneBuffer  # (bodies + 1,) the input of `solve_pair_contacts`
    change_quads: LaneBuffer  # (bodies + 1,) its output: the pairs' part of each velocity and load
    # (bodies,) consecutive steps in contact, up to IMPACT_STEPS. Negative: the steps until the body is free.
    contact_age: LaneBuffer
    active_bodies: IndexBuffer  # (bodies,) the robots, then the tokens that are awake in any lane


def create_impulse_solver_state(
    task: TeamTask, geometry: StaticGeometry, max_pair_count: int
) -> ImpulseSolverState:
    """Compute the solver's constants for `task`, with `max_pair_count` candidates in each lane."""
    robot_count = task.team.size
    body_count = len(task.radii_cm)
    narrow_phase = create_narrow_phase_state(task)
    robot_clearance = _CLEARANCE_FRACTION * task.robot.body.min_radius_cm
    return ImpulseSolverState(
        iteration_count=SOLVER_ITERATIONS,
        max_speed=np.float32(task.travel_cm),
        clearance=LaneBuffer.from_constants([robot_clearance] * robot_count + task.radii_cm[robot_count:]),
        material=create_contact_material(task),
        narrow_phase=narrow_phase,
        pairs=create_pair_contacts(body_count, max_pair_count, narrow_phase.outline.edge_count > 0),
        statics=create_static_contacts(task, geometry, compute_gyration_radii(task)),
        friction=create_floor_friction(task),
        velocities=LaneBuffer(body_count * VELOCITY_ROWS),
        loads=mark_as_scratch(LaneBuffer(body_count)),
        pair_velocities=mark_as_scratch(LaneBuffer(body_count * VELOCITY_ROWS)),
        split_inverse_mass=mark_as_scratch(LaneBuffer(body_count)),
        velocity_quads=mark_as_scratch(create_quad_buffer(body_count + 1)),
        change_quads=create_quad_buffer(body_count + 1),
        contact_age=LaneBuffer(body_count, np.int32),
        active_bodies=mark_as_scratch(IndexBuffer(body_count)),
    )


@jit_inline
def reset_warm_start(solver: ImpulseSolverState, bodies: Bodies, lane: int) -> None:
    """Invalidate the velocities and impulses that the previous trial left in `lane`."""
    clear_lane(solver.contact_age, lane, bodies.body_count)
    clear_cached_impulses(solver.pairs, lane)


@jit_function
def step_impulse_solver(
    solver: ImpulseSolverState,
    wheels: WheelState,
    geometry: StaticGeometry,
    bodies: Bodies,
    candidates: ContactCandidates,
    credit: PushCredit,
) -> None:
    """Advance all bodies by one physics step, in which the wheels roll by `wheels.travel`."""
    pairs = solver.pairs
    store_shapes(solver.narrow_phase, bodies, wheels.travel)
    for body in range(bodies.body_count):
        pairs.contact_count[body] = 0
    robot_token_count, pair_count = find_pair_contacts(
        solver.narrow_phase, pairs, candidates, solver.contact_age
    )
    prepare_pair_contacts(pairs, solver.material, pair_count)
    polygon_count = bodies.robot_count if pairs.has_corners else 0
    active_count = _list_active_bodies(solver, bodies)
    for position in range(active_count):
        body = solver.active_bodies[position]
        _start_body(solver, wheels, geometry, bodies, body, body < polygon_count)
    static_count = list_static_contacts(solver.statics, solver.active_bodies, active_count)
    warm_start_static_contacts(solver.statics, solver.velocities, static_count, polygon_count)
    # Each pass is a loop of its own, since the CPU overlaps the bodies of a short loop only. A last, partial
    # iteration lets the walls and the tokens' friction resist the final impulses of the pairs.
    for iteration in range(solver.iteration_count + 1):
        is_partial = iteration == solver.iteration_count
        driven_count = 0 if is_partial else bodies.robot_count
        for robot in range(driven_count):
            velocity = _add_pair_velocity(solver, robot, False)
            _store_velocity(
                solver, robot, solve_wheel_friction(solver.friction, wheels.travel, bodies, robot, velocity)
            )
        for position in range(driven_count, active_count):
            body = solver.active_bodies[position]
            _store_velocity(solver, body, _add_pair_velocity(solver, body, is_partial))
        solve_static_contacts(solver.statics, solver.material, solver.velocities, static_count, polygon_count)
        for robot in range(driven_count):
            _publish_velocity(solver, robot, _load_velocity(solver, robot))
        for position in range(bodies.robot_count, active_count):
            token = solver.active_bodies[position]
            velocity = _load_velocity(solver, token)
            if iteration:
                velocity = solve_token_friction(solver.friction, token, velocity, solver.contact_age[token])
            if is_partial:
                _store_velocity(solver, token, velocity)
            else:
                _publish_velocity(solver, token, velocity)
        if not is_partial:
            solve_pair_contacts(
                pairs, solver.material, solver.velocity_quads, solver.change_quads, pair_count, iteration == 0
            )
    add_static_loads(solver.statics, solver.loads, static_count, polygon_count)
    for robot in range(bodies.robot_count):
        _move_robot(solver, wheels, geometry, bodies, robot)
    for position in range(bodies.robot_count, active_count):
        _move_token(solver, geometry, bodies, solver.active_bodies[position])
    cache_impulses(pairs, pair_count)
    accumulate_push_credit(
        credit, bodies, pairs.slot_a, pairs.slot_b, pairs.normal_impulses, robot_token_count
    )


@jit_inline
def _mask_awake(solver: ImpulseSolverState, bodies: Bodies, body: int) -> Lanes:
    """Return a mask of the lanes in which `body` is a robot, is near another body, or just had an impulse."""
    is_robot = 1 if body < bodies.robot_count else 0
    return ((solver.pairs.contact_count[body] | solver.contact_age[body] | is_robot) != 0) & (
        bodies.y[body] > REMOVED_Y
    )


@jit_inline
def _list_active_bodies(solver: ImpulseSolverState, bodies: Bodies) -> int:
    """Fill `active_bodies`, and return their number."""
    count = 0
    for body in range(bodies.body_count):
        solver.active_bodies[count] = body
        count += 1 if body < bodies.robot_count or reduce_any(_mask_awake(solver, bodies, body)) else 0
    return count


@jit_inline
def _load_velocity(solver: ImpulseSolverState, body: int) -> Velocity:
    """Return the rows of `body` in `velocities`."""
    return load_triple(solver.velocities, body * VELOCITY_ROWS)


@jit_inline
def _store_velocity(solver: ImpulseSolverState, body: int, velocity: Velocity) -> None:
    """Set the rows of `body` in `velocities`."""
    store_triple(solver.velocities, body * VELOCITY_ROWS, velocity)


@jit_inline
def _mask_velocity(mask: Lanes, velocity: Velocity) -> Velocity:
    """Return `velocity` in the lanes of `mask`, and zero in the others."""
    return where(mask, velocity[0], 0.0), where(mask, velocity[1], 0.0), where(mask, velocity[2], 0.0)


@jit_inline
def _start_body(
    solver: ImpulseSolverState,
    wheels: WheelState,
    geometry: StaticGeometry,
    bodies: Bodies,
    body: int,
    has_corners: bool,
) -> None:
    """Find the static contacts of `body`, and apply the last step's impulses of its friction and its pairs.

    A free body keeps no momentum: a robot starts at the velocity of its wheels, and a token at rest.
    """
    is_awake = _mask_awake(solver, bodies, body)
    is_in_contact = solver.contact_age[body] != 0
    outline = solver.narrow_phase.outline
    find_static_contacts(
        solver.statics, solver.material, geometry, outline, bodies, body, is_awake, is_in_contact, has_corners
    )
    change = _mask_velocity(is_in_contact, load_quads(solver.change_quads, body)[:3])
    store_quads(solver.change_quads, body, (*change, 0.0))
    velocity = _mask_velocity(is_in_contact, _load_velocity(solver, body))
    if body < bodies.robot_count:
        velocity = warm_start_wheels(solver.friction, wheels.travel, bodies, body, velocity, is_in_contact)
    else:
        velocity = warm_start_token(solver.friction, body, velocity, is_in_contact)
    _store_velocity(solver, body, velocity)
    split_factor = fma(to_float(solver.pairs.contact_count[body] - 1), MASS_SPLIT_SLOPE, 1.0)
    solver.split_inverse_mass[body] = solver.narrow_phase.inverse_mass[body] * split_factor


@jit_inline
def _add_pair_velocity(solver: ImpulseSolverState, body: int, is_last: bool) -> Velocity:
    """Return the velocity of `body` plus the output of the pairs. The last iteration also starts its load."""
    x, y, spin, load = load_quads(solver.change_quads, body)
    if is_last:
        solver.loads[body] = load
    else:
        store_triple(solver.pair_velocities, body * VELOCITY_ROWS, (x, y, spin))
    return add_velocities(_load_velocity(solver, body), (x, y, spin))


@jit_inline
def _publish_velocity(solver: ImpulseSolverState, body: int, velocity: Velocity) -> None:
    """Pass `velocity` to the pairs, and store it for `body` without the part that they will compute anew."""
    x, y, spin = load_triple(solver.pair_velocities, body * VELOCITY_ROWS)
    store_quads(solver.velocity_quads, body, (*velocity, solver.split_inverse_mass[body]))
    store_quads(solver.change_quads, body, (0.0, 0.0, 0.0, 0.0))
    _store_velocity(solver, body, (velocity[0] - x, velocity[1] - y, velocity[2] - spin))


@jit_inline
def _finish_step(solver: ImpulseSolverState, body: int, release_steps: int) -> Velocity:
    """Advance the age of `body`, and return its velocity, limited to `max_speed`."""
    age = solver.contact_age[body]
    free_age = where(age > 0, -release_steps, np.minimum(age + 1, 0))
    solver.contact_age[body] = where(solver.loads[body] > 0.0, clamp(age + 1, 1, IMPACT_STEPS), free_age)
    x, y, spin = _load_velocity(solver, body)
    scale = solver.max_speed / np.maximum(np.sqrt(dot(x, y, x, y)), solver.max_speed)
    return x * scale, y * scale, clamp(spin, -solver.max_speed, solver.max_speed)


@jit_inline
def _move_robot(
    solver: ImpulseSolverState, wheels: WheelState, geometry: StaticGeometry, bodies: Bodies, robot: int
) -> None:
    """Move `robot` along the arc of its velocity."""
    x, y, spin = _finish_step(solver, robot, _RELEASE_STEPS)
    heading_x = bodies.heading_x[robot]
    heading_y = bodies.heading_y[robot]
    forward, lateral = to_frame(x, y, heading_x, heading_y)
    dx, dy, bodies.heading_x[robot], bodies.heading_y[robot] = integrate_arc(
        heading_x, heading_y, forward - spin, forward + spin, wheels.half_inverse_base
    )
    displacement = fma(-heading_y, lateral, dx), fma(heading_x, lateral, dy)
    dx, dy = limit_displacement(geometry, bodies, robot, solver.clearance[robot], displacement)
    bodies.x[robot] += dx
    bodies.y[robot] += dy


@jit_inline
def _move_token(solver: ImpulseSolverState, geometry: StaticGeometry, bodies: Bodies, token: int) -> None:
    """Move `token` where it is awake, and keep its displacement along y for push credit."""
    is_awake = _mask_awake(solver, bodies, token)
    displacement = _finish_step(solver, token, 0)[:2]
    dx, dy = limit_displacement(geometry, bodies, token, solver.clearance[token], displacement)
    bodies.displacement_y[token] = dy
    bodies.x[token] += where(is_awake, dx, 0.0)
    bodies.y[token] += where(is_awake, dy, 0.0)
