"""Computes the start poses of the calibration procedures.

Each function for a rig returns x and y in cm and the heading, with shape (bodies, 3). A body that must be
taken out of the arena has NaN.
"""

import math

import numpy as np

from messor.core.angles import Floats
from messor.hardware.rig.config import Rig

_WALL_COUNT = 4
_GRID_MARGIN = 0.6  # between the walls and the outer robots, in grid spacings
# In robot radii, from a robot's centre.
_NEAR_CONTACT_DISTANCE = 1.15
_WALL_DISTANCE = 2
_PUSH_START_DISTANCE = 3.5  # to the token's surface
_PUSHER_SPACING = 2.1
_PUSHER_APPROACH_DISTANCE = 3  # over which converging robots reach that spacing
_PUSHER_CLEARANCE = 1.03
# Robots that are wider than the token converge on it, by this fraction of their angle around it.
_CONVERGENCE_FRACTION = 0.35
_MAX_PUSHER_ANGLE_RAD = 1.2


def place_apart(rig: Rig) -> Floats:
    """Return poses that spread the robots on a grid over the arena, without tokens."""
    robot_count = len(rig.robots)
    size_cm = np.array(rig.required_arena.size_cm)
    column_count = math.ceil(math.sqrt(robot_count * size_cm[0] / size_cm[1]))
    rows, columns = np.divmod(np.arange(robot_count), column_count)
    cells = np.column_stack([columns, rows])
    poses = _create_empty_poses(rig)
    poses[:robot_count, :2] = (cells + _GRID_MARGIN) / (cells.max(axis=0) + 2 * _GRID_MARGIN) * size_cm
    poses[:robot_count, 2] = 0
    return poses


def place_along_wall(rig: Rig, is_far_wall: bool) -> Floats:
    """Return poses with the robots in a row along the home wall or the far wall, without tokens."""
    robot_count = len(rig.robots)
    side_cm, depth_cm = rig.required_arena.size_cm
    distance_cm = _WALL_DISTANCE * rig.robot.body.radius_cm
    y_cm = depth_cm - distance_cm if is_far_wall else distance_cm
    poses = _create_empty_poses(rig)
    poses[:robot_count] = [((index + 0.5) / robot_count * side_cm, y_cm, 0) for index in range(robot_count)]
    return poses


def place_backs_to_walls(rig: Rig) -> Floats:
    """Return poses in which each robot's back almost touches one of the four walls, without tokens."""
    size_cm = np.array(rig.required_arena.size_cm)
    robots_per_wall = math.ceil(len(rig.robots) / _WALL_COUNT)
    distance_cm = _NEAR_CONTACT_DISTANCE * rig.robot.body.radius_cm
    poses = _create_empty_poses(rig)
    for robot_index in range(len(rig.robots)):
        index_on_wall, wall_index = divmod(robot_index, _WALL_COUNT)
        inward_normal = 1j ** (wall_index + 1)
        length_cm, width_cm = size_cm[::-1] if wall_index % 2 else size_cm
        offset_cm = length_cm * ((index_on_wall + 1) / (robots_per_wall + 1) - 0.5)
        position = complex(*size_cm / 2) + inward_normal * complex(distance_cm - width_cm / 2, offset_cm)
        poses[robot_index] = position.real, position.imag, np.angle(inward_normal)
    return poses


def place_backs_to_tokens(rig: Rig) -> Floats:
    """Return poses in which a token almost touches each robot's back.

    The kinds of token alternate, so that all are used even if there are fewer robots than tokens.
    """
    robot_count = len(rig.robots)
    names = rig.token_names
    token_indices = sorted(range(len(names)), key=lambda index: index - names.index(names[index]))
    poses = place_apart(rig)
    for robot_index, token_index in enumerate(token_indices[:robot_count]):
        token_radius_cm = rig.tokens[names[token_index]].diameter_cm / 2
        distance_cm = _NEAR_CONTACT_DISTANCE * rig.robot.body.radius_cm + token_radius_cm
        poses[robot_count + token_index] = poses[robot_index] - (distance_cm, 0, 0)
    return poses


def place_for_push(rig: Rig, token_index: int, pusher_count: int) -> Floats:
    """Return poses in which the first robots face one token at the centre, and the rest line the far wall."""
    token_radius_cm = rig.tokens[rig.token_names[token_index]].diameter_cm / 2
    token_pose = np.append(np.array(rig.required_arena.size_cm) / 2, 0)
    poses = place_along_wall(rig, is_far_wall=True)
    poses[:pusher_count] = place_pushers(rig.robot.body.radius_cm, token_radius_cm, pusher_count) + token_pose
    poses[len(rig.robots) + token_index] = token_pose
    return poses


def place_pushers(radius_cm: float, token_radius_cm: float, pusher_count: int) -> Floats:
    """Return the poses (pusher_count, 3) of robots side by side that face a token at the origin along x."""
    offsets = np.arange(pusher_count) - (pusher_count - 1) / 2
    contact_angle_rad = 2 * math.asin(_PUSHER_CLEARANCE * radius_cm / (radius_cm + token_radius_cm))
    angles_rad = offsets * min(_MAX_PUSHER_ANGLE_RAD, contact_angle_rad) * _CONVERGENCE_FRACTION
    x_cm = np.full(pusher_count, -token_radius_cm - _PUSH_START_DISTANCE * radius_cm)
    y_cm = offsets * _PUSHER_SPACING * radius_cm + _PUSHER_APPROACH_DISTANCE * radius_cm * np.sin(angles_rad)
    return np.column_stack([x_cm, y_cm, -angles_rad])


def _create_empty_poses(rig: Rig) -> Floats:
    return np.full((len(rig.body_markers), 3), np.nan)
