"""The line camera, whose six pixels are white where their ray reaches the home wall.

The rays form three mirrored pairs: inner, middle and outer. Each half of the image gives one signal, which is
0 if at least two of its three pixels are white, and 255 otherwise. Robots and obstacles occlude a ray, and
tokens are too low to. Only the robots that face the home wall are tested for occlusion by robots.
"""

from typing import NamedTuple

import numpy as np

from messor.controllers.network import INPUT_ONE
from messor.core.simd.buffers import LaneBuffer, disable_unrolling, mark_as_scratch
from messor.core.simd.geometry import rotate_vector, to_frame
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import append_lanes, count_rows, flatten, to_slots
from messor.core.simd.lookup import permute_lanes
from messor.core.simd.vector import Lanes, count_lanes, fma, where
from messor.sim.robots.profile import CAMERA_SIGNALS
from messor.sim.teams.kernel.sensors.camera_grid import (
    OccluderGrid,
    create_occluder_grid,
    occlude_rays_with_grid,
)
from messor.sim.teams.kernel.sensors.camera_rays import (
    INNER,
    MIDDLE,
    OUTER,
    PAIR_COUNT,
    CameraRays,
    Observers,
    create_camera_rays,
    create_edge_offsets,
    create_observers,
    find_occluded_rays,
    update_edge_offsets,
)
from messor.sim.teams.kernel.sensors.rays import RayTargets, cast_ray_at_obstacles, create_ray_targets
from messor.sim.teams.kernel.state import FAR, Bodies, Signals, get_signal_indices
from messor.sim.teams.task import TeamTask

# A point of the observer's frame, as (forward, left) in cm.
_Point = tuple[Lanes, Lanes]


class CameraState(NamedTuple):
    """The constants of the camera, and the state of its rays in the current step."""

    is_present: bool
    left_signal_index: int
    right_signal_index: int
    home_start_x: np.float32  # of the home wall, in cm
    home_end_x: np.float32  # equal to the start if there is no home wall
    rays: CameraRays
    targets: RayTargets
    observers: Observers
    grid: OccluderGrid
    white_rays: LaneBuffer  # (robots,) bit sets; see `camera_rays`


def create_camera_state(task: TeamTask) -> CameraState:
    """Compute the constants of the task's camera, and allocate its buffers. A robot may have no camera."""
    profile = task.robot
    left_index, right_index = get_signal_indices(profile, CAMERA_SIGNALS) if profile.camera else (0, 0)
    robot_count = task.team.size if profile.camera else 0
    home_start_x = home_end_x = 0.0
    if (wall := task.arena.home_wall_index) is not None:
        vertices = task.arena.geometry.vertices
        home_start_x = vertices[wall, 0]
        home_end_x = vertices[(wall + 1) % len(vertices), 0]
    return CameraState(
        is_present=profile.camera is not None,
        left_signal_index=left_index,
        right_signal_index=right_index,
        home_start_x=np.float32(home_start_x),
        home_end_x=np.float32(home_end_x),
        rays=create_camera_rays(profile),
        targets=create_ray_targets(task),
        observers=mark_as_scratch(create_observers(robot_count)),
        grid=mark_as_scratch(create_occluder_grid(robot_count, task.arena.size_cm)),
        white_rays=mark_as_scratch(LaneBuffer(robot_count, np.int32)),
    )


@jit_function
def read_camera(camera: CameraState, bodies: Bodies, signals: Signals) -> None:
    """Write the two camera signals of all robots, if they have a camera."""
    if not camera.is_present:
        return
    observer_count = _list_observers(camera, bodies)
    observers = camera.observers
    if camera.grid.band_count:
        occlude_rays_with_grid(camera.grid, camera.rays, observers, observer_count, bodies)
    else:
        _occlude_rays(camera.rays, observers, observer_count, bodies)
    white_rays = flatten(camera.white_rays)
    for item in range(observer_count):
        disable_unrolling()
        white_rays[flatten(observers.slot)[item]] &= ~flatten(observers.occluded_rays)[item]
    if len(camera.targets.capsules):
        _occlude_rays_by_obstacles(camera, bodies)
    for robot in range(bodies.robot_count):
        row = robot * signals.signal_count
        rays = camera.white_rays[robot]
        signals.values[row + camera.left_signal_index] = where(_has_majority(rays), 0, INPUT_ONE)
        signals.values[row + camera.right_signal_index] = where(
            _has_majority(rays >> PAIR_COUNT), 0, INPUT_ONE
        )


@jit_inline
def _has_majority(rays: Lanes) -> Lanes:
    """Return a mask of the lanes in which at least two of the lowest three bits of `rays` are set."""
    majority_table = 0b11101000  # bit k is set if k has at least two bits
    return (majority_table >> (rays & 0b111)) & 1 != 0


@jit_inline
def _find_wall_rays(rays: CameraRays, pair: int, start: _Point, end: _Point) -> Lanes:
    """Return the bit set of the rays of `pair` that pass between the wall's ends `start` and `end`."""
    slope = rays.slope[pair]
    hits_left = (fma(start[0], slope, -start[1]) > 0.0) & (fma(-end[0], slope, end[1]) > 0.0)
    hits_right = (fma(start[0], -slope, -start[1]) > 0.0) & (fma(end[0], slope, end[1]) > 0.0)
    return where(hits_left, 1 << pair, 0) | where(hits_right, 1 << (PAIR_COUNT + pair), 0)


@jit_inline
def _list_observers(camera: CameraState, bodies: Bodies) -> int:
    """Set `white_rays` to the rays toward the home wall, list the robots with any, and return their count."""
    observers = camera.observers
    count = 0
    for robot in range(bodies.robot_count):
        heading_x = bodies.heading_x[robot]
        heading_y = bodies.heading_y[robot]
        forward, left = to_frame(-bodies.x[robot], -bodies.y[robot], heading_x, heading_y)
        start = fma(heading_x, camera.home_start_x, forward), fma(-heading_y, camera.home_start_x, left)
        end = fma(heading_x, camera.home_end_x, forward), fma(-heading_y, camera.home_end_x, left)
        rays = _find_wall_rays(camera.rays, INNER, start, end)
        rays |= _find_wall_rays(camera.rays, MIDDLE, start, end)
        rays |= _find_wall_rays(camera.rays, OUTER, start, end)
        camera.white_rays[robot] = rays
        # The rays toward the wall are adjacent, so a half with two of them includes its middle one.
        is_observer = rays & (1 << MIDDLE | 1 << (PAIR_COUNT + MIDDLE)) != 0
        append_lanes(observers.slot, count, is_observer, to_slots(robot))
        append_lanes(observers.heading_x, count, is_observer, heading_x)
        append_lanes(observers.heading_y, count, is_observer, heading_y)
        append_lanes(observers.origin_forward, count, is_observer, forward)
        append_lanes(observers.origin_left, count, is_observer, left)
        count += count_lanes(is_observer)
    return count


@jit_inline
def _occlude_rays(rays: CameraRays, observers: Observers, observer_count: int, bodies: Bodies) -> None:
    """Fill `observers.occluded_rays` by testing each observer against all robots of its trial."""
    for row in range(count_rows(observer_count)):
        slots = observers.slot[row]
        frame = (
            observers.heading_x[row],
            observers.heading_y[row],
            observers.origin_forward[row],
            observers.origin_left[row],
        )
        offsets = create_edge_offsets()
        for occluder in range(bodies.robot_count):
            disable_unrolling()
            x = permute_lanes(bodies.x[occluder], slots)
            y = permute_lanes(bodies.y[occluder], slots)
            offsets = update_edge_offsets(rays, frame, x, y, rays.near_clip[0], offsets)
        observers.occluded_rays[row] = find_occluded_rays(rays, offsets)


@jit_function
def _occlude_rays_by_obstacles(camera: CameraState, bodies: Bodies) -> None:
    """Remove from `white_rays` the rays that meet an obstacle before they reach the home wall."""
    for robot in range(bodies.robot_count):
        x = bodies.x[robot]
        y = bodies.y[robot]
        for ray in range(2 * PAIR_COUNT):
            direction_x, direction_y = rotate_vector(
                camera.rays.cos[ray], camera.rays.sin[ray], bodies.heading_x[robot], bodies.heading_y[robot]
            )
            distance = cast_ray_at_obstacles(camera.targets, (x, y, direction_x, direction_y))
            is_occluded = (distance < FAR) & (fma(direction_y, distance, y) > 0.0)
            camera.white_rays[robot] &= where(is_occluded, ~(1 << ray), -1)
