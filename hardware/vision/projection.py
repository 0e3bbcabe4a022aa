"""Projects points through a lens and back, for OpenCV's pinhole and fisheye models.

The camera frame has x to the right, y down and z along the optical axis. Normalised coordinates are
(x / z, y / z). A pose is a rotation vector and a translation into the camera frame, with shape (6,).
"""

import functools

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.core.angles import Floats
from messor.hardware.rig.vision_config import Lens

IDENTITY_POSE = np.zeros(6)
_MAX_ANGLE_RAD = np.radians(89.0)  # from the optical axis; normalised coordinates are infinite at 90 degrees
_PROFILE_SAMPLE_COUNT = 4096
_TOLERANCE_PX = 0.005
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, _TOLERANCE_PX / 2)
_MAX_NEWTON_STEPS = 8
_CONVERGENCE_GRID_SIZE = 17
# OpenCV's fisheye Jacobian has the columns f, c, k, rotation, translation and skew.
_FISHEYE_COLUMN_ORDER = [*range(8, 14), *range(8)]


def create_ideal_lens(size_px: tuple[int, int], focal_px: float) -> Lens:
    """Return the pinhole lens without distortion whose principal point is the image's centre."""
    width_px, height_px = size_px
    cx = (width_px - 1) / 2
    cy = (height_px - 1) / 2
    return Lens(width_px=width_px, height_px=height_px, fx=focal_px, fy=focal_px, cx=cx, cy=cy)


def create_pixel_grid(lens: Lens, count_per_side: int) -> Floats:
    """Return a regular grid (n, 2) of pixels that includes the image's corners."""
    axes = [np.linspace(0, side - 1, count_per_side) for side in (lens.width_px, lens.height_px)]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


def get_camera_matrix(lens: Lens) -> Floats:
    """Return OpenCV's camera matrix, with shape (3, 3)."""
    return np.array([(lens.fx, 0, lens.cx), (0, lens.fy, lens.cy), (0, 0, 1)])


def project_points(lens: Lens, points: ArrayLike, pose: Floats = IDENTITY_POSE) -> Floats:
    """Return the pixels (n, 2) of `points` (n, 3), which `pose` takes into the camera frame."""
    return project_with_jacobian(lens, points, pose)[0]


def project_with_jacobian(lens: Lens, points: ArrayLike, pose: Floats) -> tuple[Floats, Floats]:
    """Return the pixels (n, 2) of `points` (n, 3), and their derivatives.

    The Jacobian has 2 n rows. Its columns are the pose, fx, fy, cx, cy and the distortion coefficients.
    """
    object_points = np.ascontiguousarray(points, float).reshape(-1, 1, 3)
    arguments = (object_points, pose[:3], pose[3:], get_camera_matrix(lens), np.array(lens.distortion))
    if lens.projection == "fisheye":
        pixels, jacobian = cv2.fisheye.projectPoints(*arguments)
        jacobian = jacobian[:, _FISHEYE_COLUMN_ORDER]
    else:
        pixels, jacobian = cv2.projectPoints(*arguments)
    return np.asarray(pixels, float).reshape(-1, 2), np.asarray(jacobian, float)


def undistort_pixels(lens: Lens, pixels: ArrayLike) -> Floats:
    """Return the normalised coordinates (n, 2) of `pixels` (n, 2).

    A pixel for which `is_invertible` is false gets the outermost valid direction on its side.
    """
    pixels = np.asarray(pixels, float).reshape(-1, 2)
    if _is_iteration_convergent(lens):
        return _invert_by_iteration(lens, pixels)
    return _invert_by_newton(lens, pixels)


def is_invertible(lens: Lens, pixels: ArrayLike) -> NDArray[np.bool_]:
    """Return for each of `pixels` (n, 2) whether the lens model gives it a direction.

    A polynomial model stops increasing at some radius, and a fisheye may see beyond 89 degrees.
    """
    round_trip_px = project_points(lens, _to_rays(undistort_pixels(lens, pixels)))
    return np.abs(round_trip_px - np.asarray(pixels, float)).max(axis=1) <= _TOLERANCE_PX


def estimate_planar_pose(lens: Lens, points: ArrayLike, pixels: ArrayLike) -> Floats:
    """Return the pose under which the coplanar `points` (n, 3) appear at `pixels` (n, 2)."""
    normalised = undistort_pixels(lens, pixels)
    _, rotation, translation = cv2.solvePnP(np.asarray(points, float), normalised, np.eye(3), np.zeros(4))
    return np.concatenate([rotation, translation], dtype=float).ravel()


def _to_rays(normalised: ArrayLike) -> Floats:
    """Return the directions (n, 3), with z = 1, of `normalised` coordinates (n, 2)."""
    return np.asarray(cv2.convertPointsToHomogeneous(np.asarray(normalised)), float).reshape(-1, 3)


def _invert_by_iteration(lens: Lens, pixels: Floats) -> Floats:
    """Apply OpenCV's fixed-point iteration for pinhole lenses, which is faster than Newton's method."""
    normalised = cv2.undistortPoints(
        pixels[:, None], get_camera_matrix(lens), np.array(lens.distortion), criteria=_UNDISTORT_CRITERIA
    )
    return np.asarray(normalised, float).reshape(-1, 2)


@functools.lru_cache(maxsize=16)
def _is_iteration_convergent(lens: Lens) -> bool:
    """Return whether `_invert_by_iteration` is right in the whole image. Strong distortion defeats it."""
    if lens.projection != "pinhole":
        return False
    pixels = create_pixel_grid(lens, _CONVERGENCE_GRID_SIZE)
    normalised = _invert_by_iteration(lens, pixels)
    error_px = np.abs(project_points(lens, _to_rays(normalised)) - pixels).max()
    max_angle_rad = _compute_radial_profile(lens)[0][-1]
    return bool(error_px < _TOLERANCE_PX and np.hypot(*normalised.T).max() < np.tan(max_angle_rad))


@functools.lru_cache(maxsize=16)
def _compute_radial_profile(lens: Lens) -> tuple[Floats, Floats]:
    """Return angles from the optical axis and their distorted radii, as far as the radii increase."""
    polyval = np.polynomial.polynomial.polyval
    angles_rad = np.linspace(0, _MAX_ANGLE_RAD, _PROFILE_SAMPLE_COUNT)
    distortion = lens.distortion
    if lens.projection == "fisheye":
        radii = angles_rad * polyval(angles_rad**2, (1, *distortion))
    else:
        tangents = np.tan(angles_rad)
        numerator = polyval(tangents**2, (1, *distortion[:2], *distortion[4:5]))
        radii = tangents * numerator / polyval(tangents**2, (1, *distortion[5:8]))
    sample_count = 1 + int(np.argmin(np.append(np.diff(radii) > 0, False)))
    return angles_rad[:sample_count], radii[:sample_count]


def _invert_by_newton(lens: Lens, pixels: Floats) -> Floats:
    """Invert the radial profile by interpolation, then the whole model by Newton's method."""
    angles_rad, radii = _compute_radial_profile(lens)
    distorted = (pixels - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    distorted_radii = np.hypot(*distorted.T).clip(min=np.finfo(float).tiny)
    tangents = np.tan(np.interp(distorted_radii, radii, angles_rad))
    initial = distorted * (tangents / distorted_radii)[:, None]
    normalised = initial
    for _ in range(_MAX_NEWTON_STEPS):
        projected, jacobian = project_with_jacobian(lens, _to_rays(normalised), IDENTITY_POSE)
        errors_px = np.where((distorted_radii < radii[-1])[:, None], pixels - projected, 0)
        has_converged = np.abs(errors_px).max(axis=1) < _TOLERANCE_PX
        if has_converged.all():
            break
        # At z = 1, a translation along x or y changes the normalised coordinates by the same amount.
        inverses = np.linalg.pinv(np.nan_to_num(jacobian[:, 3:5]).reshape(-1, 2, 2))
        normalised = normalised + np.matvec(inverses, errors_px)
    return np.where(has_converged[:, None], normalised, initial)
