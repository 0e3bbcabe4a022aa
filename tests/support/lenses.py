"""Cameras with known optics, written from the textbook projections without OpenCV or Messor's models."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from messor.calibration.data.board_views import BoardView
from messor.calibration.data.boards import Corners
from messor.hardware.vision.projection import project_points

SIZE_PX = (1280, 720)
CENTRE_PX = np.array([652.0, 351.0])
SQUARE_CM = 2.5
BOARD_CM = SQUARE_CM * np.array([(x, y, 0) for y in range(6) for x in range(9)], np.float32)
_ANGLES_RAD = np.linspace(0, 1.55, 20_000)


class Camera(NamedTuple):
    """A radially symmetric lens. `compute_radius` maps an angle from the axis to focal lengths."""

    focal_px: float
    compute_radius: Callable

    def project_points(self, points):
        """Return the pixels (n, 2) of `points` (n, 3) in the camera frame."""
        off_axis = np.hypot(points[:, 0], points[:, 1]).clip(1e-12)
        radii_px = self.focal_px * self.compute_radius(np.arctan2(off_axis, points[:, 2]))
        return CENTRE_PX + points[:, :2] * (radii_px / off_axis)[:, None]

    def compute_rays(self, pixels):
        """Return the unit vectors (n, 3) of `pixels` (n, 2)."""
        offsets_px = pixels - CENTRE_PX
        radii_px = np.hypot(*offsets_px.T).clip(1e-12)
        angles = np.interp(radii_px, self.focal_px * self.compute_radius(_ANGLES_RAD), _ANGLES_RAD)
        return np.column_stack([offsets_px * (np.sin(angles) / radii_px)[:, None], np.cos(angles)])


def compute_barrel_radius(angle):
    """Apply the division model, which none of the fitted models contains exactly."""
    return 2 * np.tan(angle) / (1 + np.sqrt(1 + 0.4 * np.tan(angle) ** 2))


CAMERAS = {
    "rectilinear": Camera(1000, np.tan),
    "barrel": Camera(800, compute_barrel_radius),
    "stereographic": Camera(480, lambda angle: 2 * np.tan(angle / 2)),
    "equisolid": Camera(600, lambda angle: 2 * np.sin(angle / 2)),
    "equidistant": Camera(400, lambda angle: angle),  # its image's corners are beyond 90 degrees
}


def generate_board_poses(camera, rng, coverage=1.0):
    """Yield rotations and translations of boards that lie within the central `coverage` of the image."""
    half_size_px = coverage * np.array(SIZE_PX) / 2
    margin_cm = SQUARE_CM * np.array([(-1.5, -1.5, 0), (9.5, -1.5, 0), (9.5, 6.5, 0), (-1.5, 6.5, 0)])
    while True:
        direction = camera.compute_rays(CENTRE_PX + rng.uniform(-1, 1, (1, 2)) * half_size_px)[0]
        facing = Rotation.align_vectors(direction, (0, 0, 1))[0]
        rotation = facing * Rotation.from_rotvec(rng.uniform(-0.6, 0.6, 3))
        distance_cm = camera.focal_px * 20 / rng.uniform(220, 420)
        translation = distance_cm * direction - rotation.apply(BOARD_CM.mean(axis=0))
        outline = rotation.apply(margin_cm) + translation
        is_inside = np.abs(camera.project_points(outline) - np.divide(SIZE_PX, 2)) < half_size_px
        if is_inside.all() and (outline[:, 2] > 0.1 * distance_cm).all():
            yield rotation, translation


def create_views(camera, count=15, seed=0, noise_px=0.1, coverage=1.0):
    """Return `count` views of a chessboard at random poses, with Gaussian noise on the corners."""
    rng = np.random.default_rng(seed)
    poses = generate_board_poses(camera, rng, coverage)
    views = []
    for index in range(count):
        rotation, translation = next(poses)
        pixels = camera.project_points(rotation.apply(BOARD_CM) + translation)
        pixels += rng.normal(0, noise_px, pixels.shape)
        views.append(BoardView(f"{seed}-{index}", SIZE_PX, Corners(BOARD_CM, pixels.astype(np.float32))))
    return views


def render_chessboards(camera, count):
    """Yield grey images, by casting each pixel's ray onto the board."""
    rays = camera.compute_rays(np.indices(SIZE_PX).T.reshape(-1, 2).astype(float)).astype(np.float32)
    poses = generate_board_poses(camera, np.random.default_rng(0))
    for _ in range(count):
        rotation, translation = next(poses)
        directions = rotation.as_matrix().T.astype(np.float32) @ rays.T
        origin = (-rotation.inv().apply(translation) / SQUARE_CM).astype(np.float32)
        depths = -origin[2] / directions[2]
        x, y = origin[:2, None] + depths * directions[:2]
        pattern = np.tanh(5 * np.sin(np.pi * x)) * np.tanh(5 * np.sin(np.pi * y))
        is_board = (depths > 0) & (np.abs(x - 4) < 5) & (np.abs(y - 2.5) < 3.5)
        yield (128 + 100 * np.where(is_board, pattern, 1)).astype(np.uint8).reshape(SIZE_PX[::-1])


def measure_edge_error(camera, lens):
    """Return the largest error in px of `lens` on a grid over the image, within 80 degrees of the axis."""
    pixels = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 9) for side in SIZE_PX)), axis=-1).reshape(-1, 2)
    directions = camera.compute_rays(pixels)
    is_valid = directions[:, 2] > np.cos(np.radians(80))
    return np.hypot(*(project_points(lens, directions[is_valid]) - pixels[is_valid]).T).max()
