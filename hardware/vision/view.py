"""Converts between pixels and arena positions, for a camera that may be tilted and a lens that distorts."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from messor.core.angles import Floats
from messor.core.errors import InputError
from messor.hardware.rig.config import Rig
from messor.hardware.rig.vision_config import Lens
from messor.hardware.vision.projection import (
    create_ideal_lens,
    estimate_planar_pose,
    is_invertible,
    project_points,
    undistort_pixels,
)

_MAX_REPROJECTION_ERROR = 0.02  # as a fraction of the corner markers' standard deviation in the image
_FOCAL_ITERATION_COUNT = 20
_FOCAL_STEP_LIMITS = (0.8, 1.25)

Points = Floats


class View(NamedTuple):
    """A camera's lens and its pose above the arena."""

    lens: Lens
    homography: Points  # from normalised image coordinates to the plane of the corner markers
    camera_position_cm: Points  # x, y and height of the lens
    plane_height_cm: float  # height of the corner markers

    @classmethod
    def from_corner_markers(cls, rig: Rig, corners_px: Points, size_px: tuple[int, int]) -> Self:
        """Return the view in which the centres of the four corner markers are at `corners_px` (4, 2).

        Raises InputError if they contradict the rig, or if its lens is not for images of `size_px`.
        """
        lens = rig.required_camera.lens
        plane_cm = rig.corner_height_cm
        if lens:
            _check_lens_applies(lens, corners_px, size_px)
        if not _is_anticlockwise(undistort_pixels(lens, corners_px) if lens else corners_px):
            raise InputError(
                f"The corner markers {rig.markers.corners} do not run anticlockwise in the picture. "
                "Put them in that order, or change markers.corners."
            )
        if not lens:
            distance_cm = (rig.required_camera.height_cm or 0) - plane_cm
            lens = _estimate_ideal_lens(distance_cm, rig.corners_cm, corners_px, size_px)
        position_cm, error_px = _locate_camera(lens, rig.corners_cm, corners_px)
        if not error_px <= _MAX_REPROJECTION_ERROR * corners_px.std(axis=0).mean():
            raise InputError(
                f"The corner markers are {error_px:.0f} pixels from where the rig file puts them. Check "
                "arena.side_cm, arena.depth_cm, markers.corner_offset_cm and the camera's height or lens."
            )
        homography = cv2.findHomography(undistort_pixels(lens, corners_px), rig.corners_cm)[0]
        return cls(lens, np.asarray(homography, float), np.add(position_cm, (0, 0, plane_cm)), plane_cm)

    def to_arena(self, pixels: ArrayLike, height_cm: ArrayLike) -> Points:
        """Return the positions (n, 2) in cm of points at `pixels` (n, 2), with n heights or one."""
        on_plane_cm = cv2.perspectiveTransform(undistort_pixels(self.lens, pixels)[None], self.homography)[0]
        return self.camera_position_cm[:2] + (
            on_plane_cm - self.camera_position_cm[:2]
        ) * self._compute_parallax_scale(height_cm)

    def to_pixels(self, positions_cm: Points, height_cm: ArrayLike) -> Points:
        """Return the pixels (n, 2) of points at `positions_cm` (n, 2), with n heights or one."""
        offsets_cm = (positions_cm - self.camera_position_cm[:2]) / self._compute_parallax_scale(height_cm)
        on_plane_cm = self.camera_position_cm[:2] + offsets_cm
        normalised = cv2.perspectiveTransform(on_plane_cm[None], np.linalg.inv(self.homography))[0]
        return project_points(self.lens, np.column_stack([normalised, np.ones(len(normalised))]))

    def _compute_parallax_scale(self, height_cm: ArrayLike) -> Points:
        """Return the ratios (n, 1) of the lens's heights above `height_cm` and above the corner markers."""
        scale = (self.camera_position_cm[2] - np.asarray(height_cm)) / (
            self.camera_position_cm[2] - self.plane_height_cm
        )
        return np.reshape(scale, (-1, 1))


def _check_lens_applies(lens: Lens, corners_px: Points, size_px: tuple[int, int]) -> None:
    """Raise InputError unless `lens` is for images of `size_px` and is invertible at `corners_px`."""
    # The lens is not rescaled, because a camera may crop its sensor at another resolution.
    if size_px != (lens.width_px, lens.height_px):
        raise InputError(
            f"The pictures have {size_px[0]} by {size_px[1]} pixels, but the lens was calibrated at "
            f"{lens.width_px} by {lens.height_px}. Set camera.width_px and camera.height_px to that size, "
            "or calibrate at this one."
        )
    for x, y in corners_px[~is_invertible(lens, corners_px)]:
        raise InputError(
            f"The corner marker at pixel ({x:.0f}, {y:.0f}) is outside the range of camera.lens. "
            "Calibrate with the board in the picture's corners, or raise the camera."
        )


def _is_anticlockwise(corners: Points) -> bool:
    """Return whether image points (4, 2), with y down, form a convex quadrilateral in anticlockwise order."""
    edges = np.roll(corners, -1, axis=0) - corners
    next_edges = np.roll(edges, -1, axis=0)
    return bool(np.all(edges[:, 0] * next_edges[:, 1] < edges[:, 1] * next_edges[:, 0]))


def _locate_camera(lens: Lens, positions_cm: Points, pixels: Points) -> tuple[Points, float]:
    """Return the camera's position relative to the plane of `positions_cm`, and the largest error in px."""
    points_cm = np.column_stack([positions_cm, np.zeros(len(positions_cm))])
    pose = estimate_planar_pose(lens, points_cm, pixels)
    errors_px = project_points(lens, points_cm, pose) - pixels
    camera_position_cm = -cv2.Rodrigues(pose[:3])[0].T @ pose[3:]
    return np.asarray(camera_position_cm, float), float(np.hypot(*errors_px.T).max())


def _estimate_ideal_lens(
    distance_cm: float, positions_cm: Points, pixels: Points, size_px: tuple[int, int]
) -> Lens:
    """Return the lens without distortion that shows `positions_cm` at `pixels` from `distance_cm` above."""
    if distance_cm <= 0:
        raise InputError("camera.height_cm puts the lens below the corner markers. Give it in cm.")
    focal_px = distance_cm * pixels.std(axis=0).mean() / positions_cm.std(axis=0).mean()
    for _ in range(_FOCAL_ITERATION_COUNT):
        lens = create_ideal_lens(size_px, focal_px)
        estimated_distance_cm = _locate_camera(lens, positions_cm, pixels)[0][2]
        focal_px *= float(np.clip(distance_cm / estimated_distance_cm, *_FOCAL_STEP_LIMITS))
    return lens
