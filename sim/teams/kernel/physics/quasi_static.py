"""The quasi-static contact solver, for profiles without `body.friction`.

Bodies have no momentum, contacts have no friction, and no contact rotates a body. The solver starts from the
displacements that the wheels give the robots, and corrects them in one pass:

1. Each token moves by the sum of the pushes on it, less its floor friction.
2. Tokens displace the light tokens in their path.
3. The remaining penetrations are removed along the contact normals.
4. A body that would still penetrate another is stopped.

A push is the distance in cm by which a robot would penetrate a token in this step, up to `full_push`.

Each correction depends on the ones before it, so the passes over the dense list of pairs are scalar code.
They refer to a body by its slot. Every scalar must be a float32, since a Python float would promote the
arithmetic.
"""

from typing import NamedTuple

import numpy as np

from messor.core.simd.buffers import LaneBuffer, mark_as_scratch
from messor.core.simd.geometry import dot
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import create_list_buffer, flatten
from messor.core.simd.vector import fma
from messor.sim.teams.kernel.physics.contact_candidates import ContactCandidates
from messor.sim.teams.kernel.physics.disc_pairs import DiscPairs, create_disc_pairs, find_disc_pairs
from messor.sim.teams.kernel.physics.jams import JamState, create_jam_state, stop_jammed_bodies
from messor.sim.teams.kernel.physics.push_credit import PushCredit, accumulate_push_credit
from messor.sim.teams.kernel.physics.static_geometry import StaticGeometry, limit_displacement
from messor.sim.teams.kernel.state import Bodies, apply_displacements
from messor.sim.teams.task import TeamTask

_DIVISOR_EPSILON = 1e-12
_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)


class QuasiStaticState(NamedTuple):
    """The constants and scratch buffers of the solver. Lengths are in cm, and robots' rows are unused."""

    full_push: np.float32  # see `TeamTask.full_push_cm`
    floor_friction: LaneBuffer  # (bodies,) the push that a token absorbs without moving
    is_light: LaneBuffer  # (bodies,) 1.0 for a token that one robot, or another token, can move, else 0.0
    pusher_count: LaneBuffer  # (bodies,) robots that push the token in this step
    pairs: DiscPairs
    pushes: LaneBuffer  # (robot-token pairs,) a dense list
    jams: JamState


def create_quasi_static_state(task: TeamTask, pair_capacity: int) -> QuasiStaticState:
    """Compute the solver's constants for `task`, with lists of `pair_capacity` pairs in each lane."""
    robot_rows = [0.0] * task.team.size
    full_push = task.full_push_cm
    frictions = [friction * full_push for friction in task.frictions]
    return QuasiStaticState(
        full_push=np.float32(full_push),
        floor_friction=LaneBuffer.from_constants(robot_rows + frictions),
        is_light=LaneBuffer.from_constants(robot_rows + [kind.pushers == 1 for kind in task.token_list]),
        pusher_count=mark_as_scratch(LaneBuffer(len(task.radii_cm))),
        pairs=mark_as_scratch(create_disc_pairs(task, pair_capacity)),
        pushes=mark_as_scratch(create_list_buffer(pair_capacity)),
        jams=mark_as_scratch(create_jam_state(task, pair_capacity)),
    )


@jit_function
def step_quasi_static_solver(
    solver: QuasiStaticState,
    geometry: StaticGeometry,
    bodies: Bodies,
    candidates: ContactCandidates,
    credit: PushCredit,
) -> None:
    """Advance all bodies by one physics step from the robots' unconstrained displacements."""
    pairs = solver.pairs
    _limit_displacements(geometry, bodies, 0, bodies.robot_count)
    robot_token_end, token_token_end, pair_count = find_disc_pairs(pairs, bodies, candidates)
    _push_tokens(solver, bodies, robot_token_end)
    for pair in range(robot_token_end, token_token_end):
        _resolve_token_contact(solver, bodies, pair)
    _limit_displacements(geometry, bodies, bodies.robot_count, bodies.body_count)
    for pair in range(robot_token_end, token_token_end):
        _split_penetration(pairs, bodies, pair)
    for pair in range(robot_token_end):
        robot, _ = _get_slots(pairs, pair)
        _displace_along_normal(pairs, bodies, pair, robot, -_compute_penetration(pairs, bodies, pair))
    for pair in range(token_token_end, pair_count):
        _split_penetration(pairs, bodies, pair)
    _limit_displacements(geometry, bodies, 0, bodies.body_count)
    stop_jammed_bodies(solver.jams, pairs, bodies, pair_count)
    accumulate_push_credit(credit, bodies, pairs.slot_a, pairs.slot_b, solver.pushes, robot_token_end)
    apply_displacements(bodies)


@jit_inline
def _select_max(a: np.float32, b: np.float32) -> np.float32:
    """Return the larger of two scalars in one instruction, without the handling of NaN that `max` has."""
    return a if a > b else b


@jit_inline
def _select_min(a: np.float32, b: np.float32) -> np.float32:
    """Return the smaller of two scalars. See `_select_max`."""
    return a if a < b else b


@jit_inline
def _get_slots(pairs: DiscPairs, pair: int) -> tuple[int, int]:
    """Return the slots of the bodies A and B of `pair`."""
    return flatten(pairs.slot_a)[pair], flatten(pairs.slot_b)[pair]


@jit_inline
def _project_on_normal(pairs: DiscPairs, bodies: Bodies, pair: int, slot: int) -> np.float32:
    """Return the component along the normal of `pair` of the displacement of the body at `slot`."""
    dx = flatten(bodies.displacement_x)[slot]
    dy = flatten(bodies.displacement_y)[slot]
    return dot(flatten(pairs.normal_x)[pair], flatten(pairs.normal_y)[pair], dx, dy)


@jit_inline
def _compute_penetration(pairs: DiscPairs, bodies: Bodies, pair: int) -> np.float32:
    """Return the overlap that the current displacements would cause in `pair`, or 0."""
    slot_a, slot_b = _get_slots(pairs, pair)
    normal_a = _project_on_normal(pairs, bodies, pair, slot_a)
    normal_b = _project_on_normal(pairs, bodies, pair, slot_b)
    return _select_max(normal_a - normal_b - flatten(pairs.separation)[pair], _ZERO)


@jit_inline
def _displace_along_normal(
    pairs: DiscPairs, bodies: Bodies, pair: int, slot: int, distance: np.float32
) -> None:
    """Add `distance` along the normal of `pair` to the displacement of the body at `slot`."""
    displacement_x = flatten(bodies.displacement_x)
    displacement_y = flatten(bodies.displacement_y)
    dx = fma(flatten(pairs.normal_x)[pair], distance, displacement_x[slot])
    dy = fma(flatten(pairs.normal_y)[pair], distance, displacement_y[slot])
    displacement_x[slot] = dx
    displacement_y[slot] = dy


@jit_inline
def _limit_displacements(geometry: StaticGeometry, bodies: Bodies, start: int, end: int) -> None:
    """Limit the displacements of the bodies in range(start, end) by the walls and obstacles."""
    for body in range(start, end):
        displacement = bodies.displacement_x[body], bodies.displacement_y[body]
        dx, dy = limit_displacement(geometry, bodies, body, bodies.radius[body], displacement)
        bodies.displacement_x[body] = dx
        bodies.displacement_y[body] = dy


@jit_inline
def _push_tokens(solver: QuasiStaticState, bodies: Bodies, robot_token_end: int) -> None:
    """Set each token's displacement to its total push less friction, divided by its number of pushers."""
    pairs = solver.pairs
    for token in range(bodies.robot_count, bodies.body_count):
        bodies.displacement_x[token] = 0.0
        bodies.displacement_y[token] = 0.0
        solver.pusher_count[token] = 0.0
    for pair in range(robot_token_end):
        robot, token = _get_slots(pairs, pair)
        penetration = _project_on_normal(pairs, bodies, pair, robot) - flatten(pairs.separation)[pair]
        push = _select_min(_select_max(penetration, _ZERO), solver.full_push)
        _displace_along_normal(pairs, bodies, pair, token, push)
        flatten(solver.pusher_count)[token] += np.float32(push > _ZERO)
        flatten(solver.pushes)[pair] = push
    for token in range(bodies.robot_count, bodies.body_count):
        push_x = bodies.displacement_x[token]
        push_y = bodies.displacement_y[token]
        total_push = np.sqrt(dot(push_x, push_y, push_x, push_y))
        net_push = np.maximum(total_push - solver.floor_friction[token], 0.0)
        scale = net_push / fma(total_push, solver.pusher_count[token], _DIVISOR_EPSILON)
        bodies.displacement_x[token] = push_x * scale
        bodies.displacement_y[token] = push_y * scale


@jit_inline
def _resolve_token_contact(solver: QuasiStaticState, bodies: Bodies, pair: int) -> None:
    """Move the light tokens of `pair` out of penetration, by half each if both are light.

    A heavy token is moved by robots only.
    """
    slot_a, slot_b = _get_slots(solver.pairs, pair)
    is_light_a = flatten(solver.is_light)[slot_a]
    is_light_b = flatten(solver.is_light)[slot_b]
    correction = _compute_penetration(solver.pairs, bodies, pair) * fma(is_light_a * is_light_b, -_HALF, _ONE)
    _displace_along_normal(solver.pairs, bodies, pair, slot_a, -correction * is_light_a)
    _displace_along_normal(solver.pairs, bodies, pair, slot_b, correction * is_light_b)


@jit_inline
def _split_penetration(pairs: DiscPairs, bodies: Bodies, pair: int) -> None:
    """Remove the penetration of `pair` as evenly as possible, taking from neither more than its approach."""
    slot_a, slot_b = _get_slots(pairs, pair)
    penetration = _compute_penetration(pairs, bodies, pair)
    approach_a = _select_max(_project_on_normal(pairs, bodies, pair, slot_a), _ZERO)
    approach_b = _select_max(-_project_on_normal(pairs, bodies, pair, slot_b), _ZERO)
    correction_a = _select_min(_select_max(penetration * _HALF, penetration - approach_b), approach_a)
    _displace_along_normal(pairs, bodies, pair, slot_a, -correction_a)
    _displace_along_normal(pairs, bodies, pair, slot_b, _select_min(penetration - correction_a, approach_b))
