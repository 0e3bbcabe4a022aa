"""Contact between robots and targets, the detection of captures, and the spawning of targets."""

from typing import NamedTuple

import numpy as np

from messor.core.random import hash_splitmix, to_signed_unit
from messor.core.simd.buffers import LaneBuffer
from messor.core.simd.geometry import dot
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.vector import Lanes, broadcast_scalar, reduce_any, where
from messor.sim.pairs.kernel.state import World
from messor.sim.pairs.task import ROBOT_COUNT, PairTask

# A set of robots is a bitmask.
FIRST = 0b01
SECOND = 0b10
BOTH = FIRST | SECOND
_UNLIMITED_STEPS = 2**31

_hash_splitmix = jit_inline(hash_splitmix)
_to_signed_unit = jit_inline(to_signed_unit)


class Targets(NamedTuple):
    """The contact state of the targets. The rows are in the order of `World`."""

    steps_to_capture: int
    contact_distance_squared: np.float32  # cm^2
    contact_steps: LaneBuffer  # (bodies,) steps in contact since the target spawned
    contact_mask: LaneBuffer  # (bodies,) the robots in contact; valid before `nearby_end`
    leader_mask: LaneBuffer  # (bodies,) the first robot that was alone in contact, or 0
    sample_count: LaneBuffer  # (1,) spawn positions sampled in this trial


def create_targets(task: PairTask) -> Targets:
    """Allocate the contact state of `task` for one thread."""
    body_count = ROBOT_COUNT + task.targets.count
    return Targets(
        steps_to_capture=task.targets.contact_steps,
        contact_distance_squared=np.float32(task.targets.contact_cm**2),
        contact_steps=LaneBuffer(body_count, np.int32),
        contact_mask=LaneBuffer(body_count, np.int32),
        leader_mask=LaneBuffer(body_count, np.int32),
        sample_count=LaneBuffer(1, np.int32),
    )


@jit_inline
def _compute_squared_distance(world: World, robot: int, body: int) -> Lanes:
    x, y = world.x[body] - world.x[robot], world.y[body] - world.y[robot]
    return dot(x, y, x, y)


@jit_inline
def _swap_with_next_row(buffer: LaneBuffer, row: int, mask: Lanes) -> None:
    """Swap the rows `row` and `row + 1` of `buffer` in the lanes where `mask` is true."""
    buffer[row], buffer[row + 1] = (
        where(mask, buffer[row + 1], buffer[row]),
        where(mask, buffer[row], buffer[row + 1]),
    )


@jit_function
def update_contacts(targets: Targets, world: World, nearby_end: int) -> bool:
    """Count one step of contact, and return whether a target is captured in any lane.

    The same loop is one pass of a bubble sort, which moves the nearby targets toward the first rows.
    """
    max_contact_steps = broadcast_scalar(0)
    is_next_nearby = broadcast_scalar(0) > 0  # false in all lanes
    for body in range(nearby_end - 1, ROBOT_COUNT - 1, -1):
        first_distance_squared = _compute_squared_distance(world, 0, body)
        second_distance_squared = _compute_squared_distance(world, 1, body)
        contact_mask = where(first_distance_squared <= targets.contact_distance_squared, FIRST, 0)
        contact_mask |= where(second_distance_squared <= targets.contact_distance_squared, SECOND, 0)
        leader_mask = targets.leader_mask[body]
        targets.contact_mask[body] = contact_mask
        is_leader_undecided = (leader_mask == 0) & (contact_mask < BOTH)
        targets.leader_mask[body] = where(is_leader_undecided, contact_mask, leader_mask)
        targets.contact_steps[body] += np.minimum(contact_mask, 1)
        max_contact_steps = np.maximum(max_contact_steps, targets.contact_steps[body])

        distance_squared = np.minimum(first_distance_squared, second_distance_squared)
        needs_swap = is_next_nearby & (distance_squared >= world.nearby_distance_squared)
        if reduce_any(needs_swap):
            _swap_with_next_row(world.x, body, needs_swap)
            _swap_with_next_row(world.y, body, needs_swap)
            for buffer in (world.body_id, targets.contact_steps, targets.contact_mask, targets.leader_mask):
                _swap_with_next_row(buffer, body, needs_swap)
        is_next_nearby |= distance_squared < world.nearby_distance_squared
    return reduce_any(max_contact_steps >= targets.steps_to_capture)


@jit_inline
def count_steps_before_capture(targets: Targets, lane: int, nearby_end: int) -> int:
    """Return how many steps `lane` can take without a capture, if its contacts do not change."""
    step_count = _UNLIMITED_STEPS
    for body in range(ROBOT_COUNT, nearby_end):
        if targets.contact_mask[body, lane]:
            step_count = min(step_count, targets.steps_to_capture - targets.contact_steps[body, lane] - 1)
    return step_count


@jit_inline
def add_contact_steps(targets: Targets, lane: int, nearby_end: int, step_count: int) -> None:
    """Add `step_count` steps to each target of `lane` that a robot is in contact with."""
    for body in range(ROBOT_COUNT, nearby_end):
        if targets.contact_mask[body, lane]:
            targets.contact_steps[body, lane] += step_count


@jit_inline
def find_captured_target(targets: Targets, world: World, lane: int) -> int:
    """Return the row of a captured target in `lane`, or 0 if there is none.

    It chooses the lowest `body_id`, so that a result does not depend on the order of the rows.
    """
    captured_row = 0
    for body in range(ROBOT_COUNT, world.body_count):
        if targets.contact_steps[body, lane] >= targets.steps_to_capture and (
            captured_row == 0 or world.body_id[body, lane] < world.body_id[captured_row, lane]
        ):
            captured_row = body
    return captured_row


@jit_function
def spawn_target(
    targets: Targets, world: World, lane: int, body: int, obstacle_end: int, seed: np.uint64
) -> None:
    """Reset the target in row `body`, and give it a uniformly random position by rejection sampling.

    The position overlaps no wall, and no other body before the row `obstacle_end`.
    """
    centre = world.arena_side / 2
    radius = world.body_radius
    min_distance = radius + max(radius, world.robot_radius)
    is_free = False
    while not is_free:
        sample = targets.sample_count[0, lane]
        targets.sample_count[0, lane] = sample + 1
        unit_x = _to_signed_unit(_hash_splitmix(seed, np.uint64(2 * sample)))
        unit_y = _to_signed_unit(_hash_splitmix(seed, np.uint64(2 * sample + 1)))
        x = np.float32(centre + (centre - radius) * unit_x)
        y = np.float32(centre + (centre - radius) * unit_y)
        is_free = True
        for obstacle in range(obstacle_end):
            dx, dy = world.x[obstacle, lane] - x, world.y[obstacle, lane] - y
            is_free &= obstacle == body or dx * dx + dy * dy > min_distance * min_distance
    world.x[body, lane], world.y[body, lane] = x, y
    targets.contact_steps[body, lane] = 0
    targets.leader_mask[body, lane] = 0
