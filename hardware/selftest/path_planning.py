"""Chooses the next straight path of a robot that is heading for a wall. Lengths are in cm."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from messor.core.angles import Floats
from messor.hardware.selftest.obstacles import Obstacles, cast_to_walls, to_unit_vectors
from messor.sim.teams.arena_geometry import TOLERANCE_CM

_BODY_MARGIN_RADII = 0.35
_DIRECTION_COUNT = 48
_WAYPOINT_COUNT = 64
_GRID_SIZE = 56
# Per cm of a route that is too close to a body, relative to a free cm. A robot can give way.
_ROBOT_COST = 3.0
_BLOCKED_COST = 100.0
_PATH_COST = 0.2  # per cm of the next path, relative to a cm of the route that remains
_MAX_DETOUR_RADII = 5.0


class StraightPath(NamedTuple):
    """A turn on the spot, followed by a straight drive to `target_cm`."""

    target_cm: Floats  # (2,)
    sign: int  # 1 to drive forward, -1 in reverse
    is_detour: bool  # it leads no closer to the goal


class _Candidates(NamedTuple):
    """Waypoints on rays from a robot, in arrays of shape (directions, waypoints)."""

    points_cm: Floats  # with a last axis for x and y
    lengths_cm: Floats
    is_free: NDArray[np.bool_]
    is_start_clear: bool


class PathPlanner:
    """Plans for a robot within `radius_cm` of its axle that must stop `gap_cm` short of a wall."""

    def __init__(self, radius_cm: float, gap_cm: float, rng: np.random.Generator) -> None:
        self._radius_cm = radius_cm
        self._gap_cm = gap_cm
        self._standoff_cm = radius_cm + gap_cm
        self._clearance_cm = (1 + _BODY_MARGIN_RADII) * radius_cm
        self._rng = rng

    def plan_path(self, pose: Floats, obstacles: Obstacles, walls: list[int]) -> StraightPath | None:
        """Return the free path that ends closest to one of `walls`, or None if the robot must wait."""
        if obstacles.size_cm.min() <= 2 * self._standoff_cm:
            return None
        points_cm, lengths_cm, is_free, is_start_clear = self._find_candidates(pose, obstacles)
        costs_cm = self._compute_route_lengths(points_cm, obstacles, walls) + _PATH_COST * lengths_cm
        is_axial = np.arange(_DIRECTION_COUNT) % (_DIRECTION_COUNT // 2) == 0
        if obstacles.compute_distances(pose[:2]).min() < self._radius_cm and is_free[is_axial].any():
            # There is no room to turn, so the robot first drives clear along its own axis.
            return _select_path(pose, points_cm, is_free & is_axial[:, None], lengths_cm, False)
        if is_start_clear and costs_cm.min(where=is_free, initial=np.inf) >= costs_cm[0, 0]:
            # No path is an improvement. A random one keeps robots from blocking each other for good.
            is_short = lengths_cm < _MAX_DETOUR_RADII * self._radius_cm
            return _select_path(pose, points_cm, is_free & is_short, self._rng.random(costs_cm.shape), True)
        return _select_path(pose, points_cm, is_free, costs_cm, False)

    def plan_retreat(self, pose: Floats, obstacles: Obstacles, other_cm: Floats) -> StraightPath | None:
        """Return a short free path that makes room for a robot at `other_cm`."""
        points_cm, lengths_cm, is_free, _ = self._find_candidates(pose, obstacles)
        is_short = lengths_cm < _MAX_DETOUR_RADII * self._radius_cm
        costs_cm = -np.linalg.norm(points_cm - other_cm, axis=-1)
        return _select_path(pose, points_cm, is_free & is_short, costs_cm, True)

    def _find_candidates(self, pose: Floats, obstacles: Obstacles) -> _Candidates:
        """Return the waypoints around `pose`, and which of them a straight path reaches without collision."""
        wall_count = len(obstacles.walls)
        directions = to_unit_vectors(pose[2] + np.linspace(0, math.tau, _DIRECTION_COUNT, endpoint=False))
        limits_cm = cast_to_walls(pose[:2], directions, obstacles.walls, self._standoff_cm).min(axis=1)
        lengths_cm = limits_cm[:, None] * np.linspace(0, 1, _WAYPOINT_COUNT)
        points_cm = pose[:2] + lengths_cm[..., None] * directions[:, None]
        distances_cm = obstacles.compute_distances(points_cm)  # (directions, waypoints, obstacles)
        body_distances_cm = distances_cm[..., wall_count:]
        is_clear = body_distances_cm >= self._clearance_cm
        is_receding = np.diff(body_distances_cm, axis=1, prepend=body_distances_cm[:, :1]) >= 0
        is_free = np.logical_and.accumulate((is_clear | is_receding).all(axis=2), axis=1)
        is_free &= is_clear.all(axis=2) & (lengths_cm > 0)
        is_free &= distances_cm[..., :wall_count].min(axis=2) >= self._standoff_cm - self._gap_cm / 4
        return _Candidates(points_cm, lengths_cm, is_free, bool(is_clear[0, 0].all()))

    def _compute_route_lengths(self, points_cm: Floats, obstacles: Obstacles, walls: list[int]) -> Floats:
        """Return the length of the shortest route around the bodies from (..., 2) points to `walls`."""
        spacing_cm = (obstacles.size_cm - 2 * self._standoff_cm) / (_GRID_SIZE - 1)
        cells = np.indices((_GRID_SIZE, _GRID_SIZE)).reshape(2, -1).T
        distances_cm = obstacles.compute_distances(self._standoff_cm + cells * spacing_cm)
        wall_gaps_cm, body_distances_cm = np.hsplit(distances_cm, [len(obstacles.walls)])
        wall_gaps_cm = wall_gaps_cm - self._standoff_cm
        # A slanted wall passes between cells, and routes to it end at the first cells beyond it.
        is_outside = wall_gaps_cm.min(axis=1) < -np.hypot(*spacing_cm)
        is_near = body_distances_cm < self._clearance_cm
        is_free = ~(is_near.any(axis=1) | is_outside)
        is_blocked = is_near[:, obstacles.robot_count :].any(axis=1) | is_outside
        cell_costs = np.select([is_free, is_blocked], [1.0, _BLOCKED_COST], _ROBOT_COST)
        steps = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])
        neighbours = cells[:, None] + steps
        sources, step_indices = np.nonzero(((neighbours >= 0) & (neighbours < _GRID_SIZE)).all(axis=2))
        targets = neighbours[sources, step_indices] @ (_GRID_SIZE, 1)
        step_lengths_cm = np.linalg.norm(steps * spacing_cm, axis=1)[step_indices]
        weights = step_lengths_cm * (cell_costs[sources] + cell_costs[targets]) / 2
        graph = coo_array((weights, (sources, targets)), shape=(len(cells), len(cells)))
        is_goal = (wall_gaps_cm[:, walls].min(axis=1) <= TOLERANCE_CM) & ~is_outside
        goals = np.flatnonzero(is_goal & is_free if (is_goal & is_free).any() else is_goal)
        routes_cm = dijkstra(graph.tocsr(), directed=False, indices=goals, min_only=True)
        coordinates = np.moveaxis((points_cm - self._standoff_cm) / spacing_cm, -1, 0)
        inner_routes_cm = map_coordinates(
            routes_cm.reshape(_GRID_SIZE, -1), coordinates, order=1, mode="nearest"
        )
        inner_points_cm = points_cm.clip(self._standoff_cm, obstacles.size_cm - self._standoff_cm)
        return inner_routes_cm + np.linalg.norm(points_cm - inner_points_cm, axis=-1)


def _select_path(
    pose: Floats, points_cm: Floats, is_allowed: NDArray[np.bool_], costs: Floats, is_detour: bool
) -> StraightPath | None:
    """Return the path to the cheapest allowed point. The robot reverses if that saves turning."""
    if not is_allowed.any():
        return None
    target_cm = points_cm[is_allowed][costs[is_allowed].argmin()]
    sign = 1 if (target_cm - pose[:2]) @ to_unit_vectors(pose[2]) >= 0 else -1
    return StraightPath(target_cm, sign, is_detour)
