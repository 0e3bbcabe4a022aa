"""Infrared sensing of a polygonal outline and of obstacles.

An obstacle reflects from its nearest point, like a disc there. The disc's radius in the size factor is
replaced by the obstacle's apparent half width, and the factor is at most 1. A round obstacle therefore echoes
like a body, and a long wall like the outline. An obstacle hides a body if it cuts the line between the
centres of the body and the observer.
"""

import math
from typing import NamedTuple

import numpy as np

from messor.core.simd.geometry import clamp, dot, rotate_vector, select_larger, to_frame
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.vector import fma, reduce_any, where
from messor.sim.teams.kernel.physics.neighbour_list import (
    ENTRY_ROWS,
    FORWARD,
    LEFT,
    RADIUS,
    ROBOT_RADIUS,
    NeighbourList,
    get_observer_pose,
)
from messor.sim.teams.kernel.sensors.infrared import CONSTANT_ROWS, InfraredState, X, Y
from messor.sim.teams.kernel.sensors.infrared_echoes import (
    compute_disc_echo,
    compute_wall_echo,
    get_sensor_axis,
)
from messor.sim.teams.kernel.sensors.rays import RayTargets, cast_ray_at_obstacles, create_ray_targets
from messor.sim.teams.kernel.state import Bodies
from messor.sim.teams.task import TeamTask

# Covers the error of the estimated inverse square root.
_REACH_MARGIN = 1.01


class InfraredArena(NamedTuple):
    """The static shapes that infrared sensors detect."""

    is_wide_rectangle: bool  # whether the outline is a rectangle in which no sensor reaches opposite walls
    reach: np.float32  # cm from a robot's centre, beyond which no surface has an echo
    shapes: RayTargets


def create_infrared_arena(task: TeamTask) -> InfraredArena:
    """Collect the outline and obstacles of `task`."""
    reaches = [
        math.hypot(sensor.x_cm, sensor.y_cm) + sensor.range_cm for sensor in task.robot.infrared.values()
    ]
    reach = np.float32(_REACH_MARGIN * max(reaches, default=0))
    is_wide_rectangle = task.arena.is_rectangle and bool(min(task.arena.size_cm) >= 2 * reach)
    return InfraredArena(is_wide_rectangle, reach, create_ray_targets(task))


@jit_function
def compute_polygon_echoes(infrared: InfraredState, arena: InfraredArena, bodies: Bodies) -> None:
    """Set `infrared.echoes` to the strongest echo of any wall of the outline."""
    walls = arena.shapes.walls
    for echo_index in range(bodies.robot_count * infrared.sensor_count):
        infrared.echoes[echo_index] = 0.0
    for robot in range(bodies.robot_count):
        for index in range(len(walls)):
            normal_x = walls[index, 0]
            normal_y = walls[index, 1]
            distance = dot(bodies.x[robot], bodies.y[robot], normal_x, normal_y) - walls[index, 2]
            if not reduce_any(distance < arena.reach):
                continue
            forward, left = to_frame(-normal_x, -normal_y, bodies.heading_x[robot], bodies.heading_y[robot])
            for sensor in range(infrared.sensor_count):
                echo_index = robot * infrared.sensor_count + sensor
                echo = compute_wall_echo(infrared, sensor, echo_index, (distance, forward, left), True)
                infrared.echoes[echo_index] = select_larger(echo, infrared.echoes[echo_index])


@jit_function
def accumulate_obstacle_echoes(infrared: InfraredState, arena: InfraredArena, bodies: Bodies) -> None:
    """Raise each of `infrared.echoes` to the strongest echo of an obstacle."""
    for robot in range(bodies.robot_count):
        for index in range(len(arena.shapes.capsules)):
            _accumulate_capsule_echoes(infrared, arena, index, bodies, robot)


@jit_inline
def _accumulate_capsule_echoes(
    infrared: InfraredState, arena: InfraredArena, index: int, bodies: Bodies, robot: int
) -> None:
    """Raise the echoes of `robot` to those of obstacle `index`."""
    capsules = arena.shapes.capsules
    axis_x = capsules[index, 2]
    axis_y = capsules[index, 3]
    length = capsules[index, 4]
    radius = capsules[index, 5]
    # In the capsule's frame, its centre line runs from the origin along x.
    x, y = to_frame(
        bodies.x[robot] - capsules[index, 0], bodies.y[robot] - capsules[index, 1], axis_x, axis_y
    )
    overhang = x - clamp(x, 0.0, length)
    max_distance = arena.reach + radius * np.float32(_REACH_MARGIN)
    is_near = dot(overhang, y, overhang, y) < max_distance * max_distance
    if not reduce_any(is_near):
        return
    heading_x, heading_y = to_frame(bodies.heading_x[robot], bodies.heading_y[robot], axis_x, axis_y)
    for sensor in range(infrared.sensor_count):
        row = sensor * CONSTANT_ROWS
        echo_index = robot * infrared.sensor_count + sensor
        mount = rotate_vector(infrared.constants[row + X], infrared.constants[row + Y], heading_x, heading_y)
        sensor_x = x + mount[0]
        sensor_y = y + mount[1]
        forward, left = to_frame(clamp(sensor_x, 0.0, length) - sensor_x, -sensor_y, heading_x, heading_y)
        response, lobe, inverse_distance = compute_disc_echo(
            infrared, sensor, get_sensor_axis(infrared, echo_index), (forward, left, radius), True
        )
        half_width = fma(abs(sensor_y) * inverse_distance, length * np.float32(0.5), radius)
        echo = where(is_near, response * lobe * np.minimum(half_width * inverse_distance, 1.0), 0.0)
        infrared.echoes[echo_index] = select_larger(echo, infrared.echoes[echo_index])


@jit_function
def hide_occluded_neighbours(
    arena: InfraredArena, neighbours: NeighbourList, entry_count: int, bodies: Bodies
) -> None:
    """Set the radii of the neighbours behind an obstacle to 0, so that they have no echo."""
    entries = neighbours.entries
    for entry in range(entry_count):
        row = entry * ENTRY_ROWS
        x, y, heading_x, heading_y = get_observer_pose(neighbours, entry, bodies)
        dx, dy = rotate_vector(entries[row + FORWARD], entries[row + LEFT], heading_x, heading_y)
        distance = np.sqrt(dot(dx, dy, dx, dy))
        ray = (x, y, dx / distance, dy / distance)
        is_hidden = cast_ray_at_obstacles(arena.shapes, ray) < distance
        entries[row + RADIUS] = where(is_hidden, 0.0, entries[row + RADIUS])
        entries[row + ROBOT_RADIUS] = where(is_hidden, 0.0, entries[row + ROBOT_RADIUS])
