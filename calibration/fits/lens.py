"""Calibrates a camera's lens from views of a board, and selects its model by held-out error."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import stdtrit

from messor.calibration.data.board_views import BoardView
from messor.calibration.data.boards import Corners
from messor.calibration.fits.acceptance import FitRejectedError, accept_fit, check_outlier_count, compute_rms
from messor.calibration.fits.lens_models import (
    IDEAL,
    MODELS,
    LensModel,
    Solution,
    compute_direction_shifts,
    compute_jackknife_deviations,
    fit_all_models,
    fit_model,
    fit_poses,
)
from messor.calibration.fits.lens_outliers import (
    MIN_VIEW_COUNT,
    estimate_corner_noise,
    filter_outlier_views,
    get_tolerance_px,
)
from messor.core.angles import Floats
from messor.core.errors import InputError
from messor.hardware.rig.vision_config import Lens
from messor.hardware.vision.projection import (
    create_pixel_grid,
    is_invertible,
    project_points,
    undistort_pixels,
)

CONFIDENCE = 0.95
_FOLD_COUNT = 4
_EQUIVALENT_ERROR_RATIO = 1.05  # models whose held-out errors are this close count as equally good
_FULL_RANGE_ERROR_RATIO = 1.25  # what a model may lose for being invertible in the whole image
_MIN_TILT_RANGE_DEG = 10.0
_MAX_INTRINSIC_STANDARD_ERROR = 0.02  # as a fraction of the focal length
_MAX_EDGE_UNCERTAINTY = 0.02  # as a fraction of the image's diagonal
_MAX_PROBE_ANGLE_DEG = 80.0  # from the optical axis; the corners of a fisheye's image may be black
_PROBE_GRID_SIZE = 9
_MAX_LISTED_VIEWS = 30
_SUBJECT = "the lens"
_CONSISTENCY_ADVICE = "Use sharp photos of a flat board, all from one camera at one zoom, focus and size."
_COVERAGE_ADVICE = (
    "Tilt the board by 20 to 45 degrees in several directions, and show it close up and in the "
    "picture's corners."
)


class LensFit(NamedTuple):
    """An accepted calibration. Errors are RMS distances, and uncertainties hold at CONFIDENCE."""

    lens: Lens
    model: str
    rms_px: float
    check_rms_px: float  # on held-out views
    check_rms_px_before: float  # on held-out views, for a lens without distortion
    check_rms_px_by_model: dict[str, float]
    focal_uncertainty: float  # as a fraction of the focal length
    edge_uncertainty_px: float  # the largest in the image, which is where the board has not been
    residuals: dict[str, Floats]  # by view: (corners, 4) x and y of each corner and of its error
    left_out: dict[str, str]  # the reason, by view


def fit_lens(board_views: Iterable[BoardView], detection_advice: str = "") -> LensFit:
    """Return the lens that fits the consistent ones of `board_views`.

    Raises InputError if too few views show the board, and adds `detection_advice` to its message.
    Raises FitRejectedError if the views disagree or do not determine the lens.
    """
    views, size_px, left_out = _select_usable_views(list(board_views))
    try:
        if len(views) < MIN_VIEW_COUNT:
            raise InputError(
                f"Only {len(views)} views can be used, and a lens needs {MIN_VIEW_COUNT}; about 15 are best. "
                f"{detection_advice}"
            )
        solutions, outliers = filter_outlier_views(views, size_px)
        left_out |= outliers
        check_outlier_count(_SUBJECT, list(outliers), len(views), _CONSISTENCY_ADVICE)
        inliers = {name: view for name, view in views.items() if name not in outliers}
        return _select_and_assess(inliers, solutions, left_out)
    except (cv2.error, np.linalg.LinAlgError) as error:  # degenerate views make the equations singular
        raise FitRejectedError(f"These views cannot determine the lens. {_COVERAGE_ADVICE}") from error
    except InputError as error:
        reasons = [f"  {name}: {reason}" for name, reason in left_out.items()]
        raise type(error)("\n".join([str(error), *reasons[:_MAX_LISTED_VIEWS]])) from None


def _select_usable_views(
    board_views: list[BoardView],
) -> tuple[dict[str, Corners], tuple[int, int], dict[str, str]]:
    """Return the distinct views of the most common image size, that size, and the reasons for the others."""
    size_counts = Counter(view.size_px for view in board_views if view.corners)
    size_px = max(
        size_counts, key=lambda size: (size_counts[size] + size_counts[size[::-1]], size), default=(0, 0)
    )
    views: dict[str, Corners] = {}
    portrait_views: dict[str, Corners] = {}
    left_out: dict[str, str] = {}
    for name, view_size_px, corners in board_views:
        if not any(view_size_px):
            left_out[name] = "it is not a still image that OpenCV can read"
        elif not corners:
            left_out[name] = "the board was not found"
        elif sorted(view_size_px) != sorted(size_px):
            left_out[name] = "it has {} by {} pixels, and the others {} by {}".format(*view_size_px, *size_px)
        elif any(np.array_equal(corners.pixels, other.pixels) for other in (views | portrait_views).values()):
            left_out[name] = "it repeats another"
        elif view_size_px == size_px:
            views[name] = corners
        else:
            portrait_views[name] = corners
    if portrait_views:
        views |= _rotate_to_match(portrait_views, list(views.values()), size_px)
    return views, size_px, left_out


def _rotate_to_match(
    rotated_views: dict[str, Corners], views: list[Corners], size_px: tuple[int, int]
) -> dict[str, Corners]:
    """Return `rotated_views`, whose pixels were rotated by 90 degrees either way, in the frame of `views`."""
    width_px, height_px = size_px
    lens = min(fit_all_models(views, size_px).values(), key=lambda solution: solution.cost).lens
    matched_views = {}
    for name, view in rotated_views.items():
        x, y = view.pixels.T
        candidates = [
            Corners(view.board_cm, np.column_stack(coordinates))
            for coordinates in [(y, height_px - 1 - x), (width_px - 1 - y, x)]
        ]
        matched_views[name] = candidates[int(fit_poses(lens, candidates).view_rms_px.argmin())]
    return matched_views


def _select_and_assess(
    views: dict[str, Corners], solutions: dict[LensModel, Solution], left_out: dict[str, str]
) -> LensFit:
    """Select one of `solutions`, and raise FitRejectedError unless it is accurate and well determined."""
    corners = list(views.values())
    held_out_px = {
        model: _compute_held_out_errors(model, corners, solution) for model, solution in solutions.items()
    }
    check_rms_px = {model: compute_rms(errors) for model, errors in held_out_px.items()}
    ranking = _rank_models(check_rms_px, solutions)
    model = ranking[0]
    solution = solutions[model]
    lens = solution.lens
    ideal_solution = fit_model(IDEAL, corners, lens, solution.poses)
    assessment = accept_fit(
        _SUBJECT,
        errors_after=held_out_px[model],
        errors_before=_compute_held_out_errors(IDEAL, corners, ideal_solution),
        labels=np.repeat(list(views), [len(view.pixels) for view in corners]),
        noise_rms=float(np.median([estimate_corner_noise(view) for view in corners])),
        tolerance=get_tolerance_px((lens.width_px, lens.height_px)),
        unit="px",
        advice=f"{_CONSISTENCY_ADVICE} {_COVERAGE_ADVICE}",
    )
    alternative_lenses = {alternative: solutions[alternative].lens for alternative in ranking[1:]}
    focal_uncertainty, edge_uncertainty_px = _estimate_uncertainties(solution, model, alternative_lenses)
    return LensFit(
        lens=Lens.validate_dict(lens.to_dict(), "The fitted lens"),
        model=model.name,
        rms_px=compute_rms(_compute_distances(solution)),
        check_rms_px=assessment.rms_after,
        check_rms_px_before=assessment.rms_before or 0.0,
        check_rms_px_by_model={model.name: rms_px for model, rms_px in check_rms_px.items()},
        focal_uncertainty=focal_uncertainty,
        edge_uncertainty_px=edge_uncertainty_px,
        residuals={
            name: np.hstack([view.pixels, errors_px])
            for (name, view), errors_px in zip(views.items(), solution.errors_px, strict=True)
        },
        left_out=left_out,
    )


def _compute_distances(solution: Solution) -> Floats:
    """Return the reprojection error in px of every corner of `solution`."""
    return np.hypot(*np.concatenate(solution.errors_px).T)


def _compute_held_out_errors(model: LensModel, views: list[Corners], solution: Solution) -> Floats:
    """Return each corner's error in px under a lens of `model` that was fitted without the corner's view."""
    distances_px: dict[int, Floats] = {}
    folds = np.arange(len(views)) % _FOLD_COUNT
    for fold in range(_FOLD_COUNT):
        training = np.flatnonzero(folds != fold)
        held_out = np.flatnonzero(folds == fold)
        lens = fit_model(model, [views[i] for i in training], solution.lens, solution.poses[training]).lens
        errors_px = fit_poses(lens, [views[i] for i in held_out], solution.poses[held_out]).errors_px
        distances_px |= {
            int(index): np.hypot(*errors.T) for index, errors in zip(held_out, errors_px, strict=True)
        }
    return np.concatenate([distances_px[index] for index in sorted(distances_px)])


def _create_probes(lens: Lens) -> tuple[Floats, Floats]:
    """Return the pixels (n, 2) of a grid that includes the image's corners, and their directions (n, 3)."""
    pixels = np.vstack([create_pixel_grid(lens, _PROBE_GRID_SIZE), (lens.cx, lens.cy)])
    normalised = undistort_pixels(lens, pixels)
    is_probed = np.hypot(*normalised.T) < np.tan(np.radians(_MAX_PROBE_ANGLE_DEG))
    return pixels[is_probed], np.column_stack([normalised, np.ones(len(pixels))])[is_probed]


def _rank_models(
    check_rms_px: dict[LensModel, float], solutions: dict[LensModel, Solution]
) -> list[LensModel]:
    """Return the models that are as good as the best, in order of preference."""
    candidates = [
        model
        for model in MODELS
        if check_rms_px[model] <= _FULL_RANGE_ERROR_RATIO * min(check_rms_px.values())
        and is_invertible(solutions[model].lens, _create_probes(solutions[model].lens)[0]).all()
    ] or list(MODELS)
    max_rms_px = _EQUIVALENT_ERROR_RATIO * min(check_rms_px[model] for model in candidates)
    return [model for model in candidates if not check_rms_px[model] > max_rms_px]


def _estimate_uncertainties(
    solution: Solution, model: LensModel, equivalent_lenses: dict[LensModel, Lens]
) -> tuple[float, float]:
    """Return the uncertainty of the focal length as a fraction, and the largest in the image in px.

    Each combines the jackknife over views with the disagreement of the `equivalent_lenses`.
    Raises FitRejectedError if the views do not determine the lens.
    """
    lens = solution.lens
    deviations = compute_jackknife_deviations(solution, model)
    standard_errors = np.linalg.norm(deviations[:, :4], axis=0) / lens.fx
    normals = np.array([cv2.Rodrigues(pose[:3])[0][:, 2] for pose in solution.poses])
    tilt_range_deg = np.degrees(np.arccos(np.abs(normals @ normals.T).min().clip(max=1)))
    if tilt_range_deg < _MIN_TILT_RANGE_DEG or not standard_errors.max() < _MAX_INTRINSIC_STANDARD_ERROR:
        raise FitRejectedError(
            f"These views cannot determine the lens: the board's tilt varies by {tilt_range_deg:.0f} "
            "degrees, and the focal length or the centre has a standard error of "
            f"{standard_errors.max():.1%}. {_COVERAGE_ADVICE}"
        )
    coverage_factor = float(stdtrit(len(deviations) - 1, (1 + CONFIDENCE) / 2))
    focal_disagreement = max(
        (abs(candidate.fx / lens.fx - 1) for candidate in equivalent_lenses.values()), default=0.0
    )
    focal_uncertainty = np.hypot(coverage_factor * standard_errors[:2].max(), focal_disagreement)

    pixels, directions = _create_probes(lens)
    shifts_px = compute_direction_shifts(lens, directions, deviations)
    sampling_px = coverage_factor * np.sqrt(np.square(shifts_px).sum(axis=(0, 2)))
    # Extra terms that do not lower the error extrapolate only noise, so such models are ignored here.
    # The lens itself is included, because it misses any pixel at which it is not invertible.
    compared_lenses = [lens] + [
        other
        for candidate, other in equivalent_lenses.items()
        if candidate.radial_term_count <= model.radial_term_count
    ]
    disagreements_px = [
        np.hypot(*(project_points(other, directions) - pixels).T) for other in compared_lenses
    ]
    edge_uncertainty_px = np.hypot(sampling_px, np.max(disagreements_px, axis=0)).max()
    if not edge_uncertainty_px < _MAX_EDGE_UNCERTAINTY * np.hypot(lens.width_px, lens.height_px):
        raise FitRejectedError(
            f"These views cannot determine the lens at the picture's edge, where it is uncertain by "
            f"{edge_uncertainty_px:.0f} px. Add views with the board in the picture's corners."
        )
    return float(focal_uncertainty), float(edge_uncertainty_px)
