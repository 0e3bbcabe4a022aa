"""The poses of the robots and the positions of the targets, which all stages of the pair kernel share."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from messor.controllers import sigmoid_network
from messor.core.simd.buffers import LaneBuffer
from messor.core.simd.jit import jit_inline
from messor.core.simd.vector import fma, to_float
from messor.sim.pairs.task import ROBOT_COUNT, PairTask

# The files whose digest is the kernel's cache key.
SOURCES = [*Path(__file__).parent.rglob("*.py"), Path(sigmoid_network.__file__)]
# A heading is a binary angle: an int32 with 2^32 counts per revolution, so that turns add up exactly.
RAD_PER_COUNT = math.tau / 2**32
# Enlarges a culling distance, so that rounding never culls a body or wall that is in range.
CULLING_MARGIN = 1.01


class World(NamedTuple):
    """The bodies of each lane's trial: the robots in the first rows, then the targets. Lengths are in cm.

    Each lane moves the targets that are near its robots toward the first rows. The loops over nearby bodies
    then stop at `nearby_end`, one past the last row that is near a robot in any lane.
    """

    body_count: int
    arena_side: np.float32
    robot_radius: np.float32
    body_radius: np.float32  # of any other body, as a robot senses it and collides with it
    nearby_distance_squared: np.float32  # a body beyond it affects only the camera in the next step
    x: LaneBuffer  # (bodies,)
    y: LaneBuffer  # (bodies,)
    heading: LaneBuffer  # (robots,) in counts
    heading_x: LaneBuffer  # (robots,) cosine of the heading
    heading_y: LaneBuffer  # (robots,) sine of the heading
    body_id: LaneBuffer  # (bodies,) the row that each body had at the start of the trial


def create_world(task: PairTask) -> World:
    """Allocate the bodies of `task` for one thread."""
    robot = task.robot
    body_count = ROBOT_COUNT + task.targets.count
    nearby_distance = max(
        task.collision_distance_cm + robot.proximity_range_cm,
        task.targets.contact_cm + robot.max_speed_cm_per_step,
    )
    return World(
        body_count=body_count,
        arena_side=np.float32(task.arena.side_cm),
        robot_radius=np.float32(robot.radius_cm),
        body_radius=np.float32(task.targets.radius_cm),
        nearby_distance_squared=np.float32((CULLING_MARGIN * nearby_distance) ** 2),
        x=LaneBuffer(body_count),
        y=LaneBuffer(body_count),
        heading=LaneBuffer(ROBOT_COUNT, np.int32),
        heading_x=LaneBuffer(ROBOT_COUNT),
        heading_y=LaneBuffer(ROBOT_COUNT),
        body_id=LaneBuffer(body_count, np.int32),
    )


@jit_inline
def update_heading_vectors(world: World) -> None:
    """Set `heading_x` and `heading_y` from `heading`, by Taylor series of the half angle."""
    for robot in range(ROBOT_COUNT):
        half_angle = to_float(world.heading[robot]) * (RAD_PER_COUNT / 2)
        square = half_angle * half_angle
        sin = fma(fma(square, -1 / 39916800, 1 / 362880), square, -1 / 5040)
        sin = fma(fma(sin, square, 1 / 120), square, -1 / 6)
        sin = fma(sin * square, half_angle, half_angle)
        cos = fma(fma(square, 1 / 479001600, -1 / 3628800), square, 1 / 40320)
        cos = fma(fma(cos, square, -1 / 720), square, 1 / 24)
        cos = fma(fma(cos, square, -1 / 2), square, 1.0)
        world.heading_x[robot], world.heading_y[robot] = fma(cos, cos, -sin * sin), (sin + sin) * cos
