"""Distances to the walls and bodies of an arena. Lengths are in cm, and angles in radians."""

from typing import NamedTuple

import numpy as np

from messor.core.angles import Floats
from messor.sim.teams.arena_geometry import compute_capsule_distances, compute_half_plane_distances


class Obstacles(NamedTuple):
    """The walls, and capsules: a body at rest is a disc, and a moving one covers its planned path."""

    size_cm: Floats  # (2,) of the arena's bounding box
    walls: Floats  # (walls, 3) as in `ArenaGeometry`
    capsules: Floats  # (capsules, 5) as in `ArenaGeometry`
    robot_count: int  # the robots' capsules come first, and then those of the tokens and of the arena

    def compute_distances(self, points_cm: Floats) -> Floats:
        """Return the (..., walls + capsules) distances of (..., 2) points from the walls and capsules."""
        wall_distances_cm = compute_half_plane_distances(self.walls, points_cm)
        return np.concatenate([wall_distances_cm, compute_capsule_distances(self.capsules, points_cm)], -1)

    def is_collision_ahead(self, position_cm: Floats, step_cm: Floats, radius_cm: float) -> bool:
        """Return whether a disc that moves by `step_cm` would run into something, rather than along it."""
        before, after = self.compute_distances(np.array([position_cm, position_cm + step_cm]))
        is_approaching = before - after > 0.25 * np.linalg.norm(step_cm)
        return bool((is_approaching & (after < radius_cm)).any())


def to_unit_vectors(angles: Floats | float) -> Floats:
    """Return the (..., 2) directions of `angles`."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def cast_to_walls(origins_cm: Floats, directions: Floats, walls: Floats, standoff_cm: float = 0) -> Floats:
    """Return the (..., walls) distances along rays to `standoff_cm` before each wall's line.

    They are infinite where a ray points away.
    """
    gaps_cm = (compute_half_plane_distances(walls, origins_cm) - standoff_cm).clip(0)
    approaches = -directions @ walls[:, :2].T
    return np.where(approaches > 0, gaps_cm / np.maximum(approaches, 1e-9), np.inf)


def cast_to_discs(origins_cm: Floats, directions: Floats, centres_cm: Floats, radii_cm: Floats) -> Floats:
    """Return the (...) distances along rays to the first of (..., discs, 2) discs. NaN marks absent ones."""
    offsets = centres_cm - origins_cm[..., None, :]
    along = (offsets * directions[..., None, :]).sum(axis=-1)
    half_chords_squared = radii_cm**2 - (offsets**2).sum(axis=-1) + along**2
    is_hit = (half_chords_squared > 0) & (along > 0)
    distances = (along - np.sqrt(half_chords_squared.clip(0))).clip(0)
    return np.where(is_hit, distances, np.inf).min(axis=-1, initial=np.inf)


def cast_to_capsules(origins_cm: Floats, directions: Floats, capsules: Floats) -> Floats:
    """Return the (...) distances along rays to the first of the (capsules, 5) `capsules`."""
    ends_cm = capsules[:, :4].reshape(-1, 2)
    distances_cm = cast_to_discs(origins_cm, directions, ends_cm, capsules[:, 4].repeat(2))
    for x0, y0, x1, y1, radius_cm in capsules:
        if not (axis_cm := complex(x1 - x0, y1 - y0)):
            continue
        # In the capsule's frame, its flat sides are at plus and minus its radius on the imaginary axis.
        rotation = abs(axis_cm) / axis_cm
        starts_cm = (origins_cm @ (1, 1j) - complex(x0, y0)) * rotation
        steps = directions @ (1, 1j) * rotation
        approaches = -np.sign(starts_cm.imag) * steps.imag
        lengths_cm = (np.abs(starts_cm.imag) - radius_cm) / np.maximum(approaches, 1e-9)
        hits_cm = starts_cm.real + lengths_cm * steps.real
        is_hit = (approaches > 0) & (lengths_cm >= 0) & (hits_cm >= 0) & (hits_cm <= abs(axis_cm))
        distances_cm = np.where(is_hit, np.minimum(distances_cm, lengths_cm), distances_cm)
    return distances_cm
