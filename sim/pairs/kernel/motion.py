"""Differential-drive kinematics of both robots. A robot whose move would collide only rotates."""

from typing import NamedTuple

import numpy as np

from messor.core.simd.buffers import LaneBuffer, disable_unrolling
from messor.core.simd.geometry import dot, integrate_arc
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.vector import Lanes, fma, to_int, where
from messor.sim.pairs.kernel.state import RAD_PER_COUNT, World
from messor.sim.pairs.task import ROBOT_COUNT, PairTask


class Motion(NamedTuple):
    """The constants of the kinematics, and the motion that the robots attempted in the last step."""

    max_speed: np.float32  # cm per step
    half_inverse_wheelbase: np.float32  # 1/cm
    collision_distance_squared: np.float32  # cm^2, between centres
    turn: LaneBuffer  # (robots,) change of heading, in counts
    displacement_x: LaneBuffer  # (robots,) cm, also if it was blocked
    displacement_y: LaneBuffer  # (robots,)


def create_motion(task: PairTask) -> Motion:
    """Allocate the kinematics of `task` for one thread."""
    wheelbase_cm = 2 * task.robot.radius_cm
    return Motion(
        max_speed=np.float32(task.robot.max_speed_cm_per_step),
        half_inverse_wheelbase=np.float32(0.5 / wheelbase_cm),
        collision_distance_squared=np.float32(task.collision_distance_cm**2),
        turn=LaneBuffer(ROBOT_COUNT, np.int32),
        displacement_x=LaneBuffer(ROBOT_COUNT),
        displacement_y=LaneBuffer(ROBOT_COUNT),
    )


@jit_inline
def _compute_squared_norm(x: Lanes, y: Lanes) -> Lanes:
    return dot(x, y, x, y)


@jit_inline
def _try_move(
    motion: Motion, world: World, robot: int, outputs: LaneBuffer, nearby_end: int
) -> tuple[Lanes, Lanes]:
    """Rotate `robot`, and return the position that it reaches if its partner does not move."""
    max_speed = motion.max_speed
    left = fma(outputs[2 * robot], max_speed + max_speed, -max_speed)
    right = fma(outputs[2 * robot + 1], max_speed + max_speed, -max_speed)
    dx, dy, _, _ = integrate_arc(
        world.heading_x[robot], world.heading_y[robot], left, right, motion.half_inverse_wheelbase
    )
    motion.displacement_x[robot], motion.displacement_y[robot] = dx, dy
    counts_per_cm = motion.half_inverse_wheelbase * np.float32(2 / RAD_PER_COUNT)
    motion.turn[robot] = to_int((right - left) * counts_per_cm)
    world.heading[robot] += motion.turn[robot]

    x, y = world.x[robot] + dx, world.y[robot] + dy
    min_distance_squared = _compute_squared_norm(world.x[1 - robot] - x, world.y[1 - robot] - y)
    for body in range(ROBOT_COUNT, nearby_end):
        disable_unrolling()
        distance_squared = _compute_squared_norm(world.x[body] - x, world.y[body] - y)
        min_distance_squared = np.minimum(min_distance_squared, distance_squared)
    is_blocked = (
        (min_distance_squared < motion.collision_distance_squared)
        | (np.minimum(x, y) < world.robot_radius)
        | (np.maximum(x, y) > world.arena_side - world.robot_radius)
    )
    return where(is_blocked, world.x[robot], x), where(is_blocked, world.y[robot], y)


@jit_function
def move_robots(
    motion: Motion, world: World, outputs: LaneBuffer, nearby_end: int, stationary_steps: LaneBuffer
) -> None:
    """Move both robots at once by the network `outputs`. If their new positions collide, neither moves.

    `stationary_steps` counts the consecutive steps in which neither robot could move on its own.
    """
    x0, y0 = _try_move(motion, world, 0, outputs, nearby_end)
    x1, y1 = _try_move(motion, world, 1, outputs, nearby_end)
    is_stationary = (x0 == world.x[0]) & (y0 == world.y[0]) & (x1 == world.x[1]) & (y1 == world.y[1])
    stationary_steps[0] = where(is_stationary, stationary_steps[0] + 1, 0)
    collides = _compute_squared_norm(x1 - x0, y1 - y0) < motion.collision_distance_squared
    world.x[0], world.y[0] = where(collides, world.x[0], x0), where(collides, world.y[0], y0)
    world.x[1], world.y[1] = where(collides, world.x[1], x1), where(collides, world.y[1], y1)
