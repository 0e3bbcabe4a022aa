"""Polygons of bodies, as (vertices, 2) coordinates forward and left of the body's centre."""

import math

import numpy as np
from numpy.typing import NDArray

from messor.core.angles import Floats

_DISC_VERTEX_COUNT = 33


def make_disc_polygon(radius: float, face_distance: float | None = None) -> Floats:
    """Return a polygon that approximates a disc, with a flat front at `face_distance` from its centre."""
    face_half_angle = math.acos((face_distance or radius) / radius)
    angles = np.linspace(face_half_angle, 2 * math.pi - face_half_angle, _DISC_VERTEX_COUNT)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def transform_points(points: Floats, poses: NDArray[np.floating]) -> Floats:
    """Return the body-frame `points` as (..., vertices, 2) arena coordinates.

    `poses` has shape (..., 3): x, y and the heading in radians.
    """
    x, y, heading = np.moveaxis(poses[..., None], -2, 0)
    cos, sin = np.cos(heading), np.sin(heading)
    forward, left = points[..., 0], points[..., 1]
    return np.stack([x + cos * forward - sin * left, y + sin * forward + cos * left], axis=-1)
