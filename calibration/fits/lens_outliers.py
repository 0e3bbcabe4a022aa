"""Finds the views of a board that do not fit one lens."""

import cv2
import numpy as np

from messor.calibration.data.boards import Corners
from messor.calibration.fits.acceptance import MAX_NOISE_RATIO, find_outliers
from messor.calibration.fits.lens_models import POSE_SIZE, LensModel, Solution, fit_all_models, fit_poses
from messor.core.angles import Floats

MIN_VIEW_COUNT = 4
_TOLERANCE_RATIO = 1 / 1600  # to the image's diagonal, which gives 0.5 px at 640 by 480
_MAX_ZOOM_DIFFERENCE = 0.015
_MIN_ZOOM_SIGNIFICANCE = 8.0  # in standard errors, which assume independent corners and are too small
_MAX_EXCLUDED_FRACTION = 0.1  # in one round, because an outlier inflates the errors of the other views
_MAX_SURFACE_DEGREE = 5
_MIN_CORNERS_PER_TERM = 2


def get_tolerance_px(size_px: tuple[int, int]) -> float:
    """Return the RMS reprojection error that is acceptable however sharp images of `size_px` are."""
    return _TOLERANCE_RATIO * float(np.hypot(*size_px))


def estimate_corner_noise(view: Corners) -> float:
    """Return the RMS distance in px of the corners from a smooth surface. It depends on no lens model."""
    board = view.board_cm[:, :2].astype(float)
    board = (board - board.mean(axis=0)) / board.std()
    homography = cv2.findHomography(board, view.pixels)[0]
    if homography is None:
        return np.inf
    errors_px = view.pixels - cv2.perspectiveTransform(board[None], homography)[0]
    exponents = [
        (power, degree - power) for degree in range(_MAX_SURFACE_DEGREE + 1) for power in range(degree + 1)
    ]
    terms = np.prod(board[:, None] ** exponents[: len(board) // _MIN_CORNERS_PER_TERM], axis=2)
    coefficients, _, rank, _ = np.linalg.lstsq(terms, errors_px)
    return float(np.sqrt(np.square(errors_px - terms @ coefficients).sum() / (len(board) - rank)))


def filter_outlier_views(
    views: dict[str, Corners], size_px: tuple[int, int]
) -> tuple[dict[LensModel, Solution], dict[str, str]]:
    """Return each model's solution for the consistent `views`, and the reason for each excluded view.

    The worst views are excluded in rounds, until the rest agree or only MIN_VIEW_COUNT remain.
    """
    names = list(views)
    corners = list(views.values())
    noise_px = np.array([estimate_corner_noise(view) for view in corners])
    max_error_px = max(get_tolerance_px(size_px), MAX_NOISE_RATIO * float(np.median(noise_px)))
    # Gross misdetections would pull the first fit into a wrong minimum.
    is_inlier = ~find_outliers(noise_px, max_error_px)
    if is_inlier.sum() < MIN_VIEW_COUNT:
        is_inlier[:] = True
    was_readmitted = np.zeros(len(views), bool)
    while True:
        indices = np.flatnonzero(is_inlier)
        solutions = fit_all_models([corners[index] for index in indices], size_px)
        best = min(solutions.values(), key=lambda solution: solution.cost)
        scores = _score_views(best, max_error_px)
        max_count = min(int(np.ceil(_MAX_EXCLUDED_FRACTION * len(indices))), len(indices) - MIN_VIEW_COUNT)
        worst = [index for index in np.argsort(-scores)[:max_count] if scores[index] > 1]
        if worst:
            is_inlier[indices[worst]] = False
            continue
        excluded = {index: fit_poses(best.lens, [corners[index]]) for index in np.flatnonzero(~is_inlier)}
        readmitted = [
            index
            for index, solution in excluded.items()
            if not was_readmitted[index] and _score_views(solution, max_error_px)[0] <= 1
        ]
        if not readmitted:
            return solutions, {
                names[index]: _describe_outlier(solution, noise_px[index], max_error_px)
                for index, solution in excluded.items()
            }
        is_inlier[readmitted] = True
        was_readmitted[readmitted] = True


def _estimate_zoom(solution: Solution, index: int) -> tuple[float, float]:
    """Return the relative change of the focal length that fits one view best, and its standard error.

    A board's distance absorbs most of a change of zoom, so the reprojection error alone would miss it.
    """
    jacobian = solution.jacobians[index]
    pose_columns = jacobian[:, :POSE_SIZE]
    zoom_column = jacobian[:, POSE_SIZE : POSE_SIZE + 2] @ (solution.lens.fx, solution.lens.fy)
    zoom_column = zoom_column - pose_columns @ np.linalg.lstsq(pose_columns, zoom_column)[0]
    errors_px = solution.errors_px[index].ravel()
    information = max(float(zoom_column @ zoom_column), np.finfo(float).eps)
    zoom = float(zoom_column @ errors_px) / information
    variance = np.square(errors_px - zoom * zoom_column).sum() / (len(errors_px) - POSE_SIZE - 1)
    return zoom, float(np.sqrt(variance / information))


def _score_zoom(solution: Solution, index: int) -> float:
    """Return one view's difference in zoom, as a multiple of what is acceptable."""
    zoom, standard_error = _estimate_zoom(solution, index)
    return abs(zoom) / max(_MAX_ZOOM_DIFFERENCE, _MIN_ZOOM_SIGNIFICANCE * standard_error)


def _score_views(solution: Solution, max_error_px: float) -> Floats:
    """Return each view's disagreement with the lens, as a multiple of what is acceptable."""
    zoom_scores = [_score_zoom(solution, index) for index in range(len(solution.poses))]
    return np.maximum(solution.view_rms_px / max_error_px, zoom_scores)


def _describe_outlier(solution: Solution, noise_px: float, max_error_px: float) -> str:
    """Return the likely reason why the single view of `solution` disagrees with the lens."""
    error = f"its reprojection error is {solution.view_rms_px[0]:.1f} px"
    if noise_px > max_error_px / 2:
        return f"{error}; the board is blurred or misdetected"
    if _score_zoom(solution, 0) > 1:
        return f"{error}, and its focal length differs; it may have another zoom, focus or camera"
    return f"{error}; the board may be bent, or the photo may be resized or from another camera"
