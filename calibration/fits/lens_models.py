"""Fits a lens model and the board poses to detected corners, by the Levenberg-Marquardt method.

One solver serves all models. OpenCV's fisheye calibration has no damping, and neither of its routines
returns the per-view normal equations from which the jackknife is computed.
"""

from typing import NamedTuple

import numpy as np

from messor.calibration.data.boards import Corners
from messor.core.angles import Floats
from messor.hardware.rig.vision_config import Lens
from messor.hardware.vision.projection import (
    create_ideal_lens,
    estimate_planar_pose,
    project_with_jacobian,
)

POSE_SIZE = 6
_INTRINSIC_NAMES = ("fx", "fy", "cx", "cy")
_TANGENTIAL_TERM_COUNT = 2
_MAX_ITERATIONS = 60
_COST_TOLERANCE = 1e-5  # relative
_INITIAL_DAMPING = 1e-5
_MIN_DAMPING = 1e-10
_MAX_DAMPING = 1e4
_DAMPING_FACTOR = 10.0
_INITIAL_FOCAL_RATIOS = (0.2, 0.3, 0.45, 0.7, 1.1, 2.0, 4.0)  # to the image's longer side


class LensModel(NamedTuple):
    """A family of lenses. It leaves fx, fy, cx, cy and its first distortion coefficients free."""

    name: str
    projection: str
    free_coefficient_count: int
    stored_coefficient_count: int

    @property
    def parameter_count(self) -> int:
        return len(_INTRINSIC_NAMES) + self.free_coefficient_count

    @property
    def radial_term_count(self) -> int:
        if self.projection == "fisheye":
            return self.free_coefficient_count
        return max(self.free_coefficient_count - _TANGENTIAL_TERM_COUNT, 0)


FOUR_TERMS = LensModel("four_terms", "pinhole", 4, 5)
FIVE_TERMS = LensModel("five_terms", "pinhole", 5, 5)
RATIONAL = LensModel("rational", "pinhole", 8, 8)
FISHEYE_TWO_TERMS = LensModel("fisheye_two_terms", "fisheye", 2, 4)
FISHEYE = LensModel("fisheye", "fisheye", 4, 4)
IDEAL = LensModel("ideal", "pinhole", 0, 5)
# In order of preference, since a model with fewer radial terms extrapolates better.
MODELS = (FOUR_TERMS, FISHEYE_TWO_TERMS, FIVE_TERMS, FISHEYE, RATIONAL)
# Each is initialised with the solution of the other, which is listed earlier.
_PARENT_MODELS = {
    FISHEYE: FISHEYE_TWO_TERMS,
    FOUR_TERMS: FISHEYE_TWO_TERMS,
    FIVE_TERMS: FOUR_TERMS,
    RATIONAL: FIVE_TERMS,
}


class Solution(NamedTuple):
    """A lens, and the pose, reprojection errors and Jacobian of each view under it."""

    lens: Lens
    poses: Floats  # (views, 6)
    errors_px: list[Floats]  # (corners, 2) detected minus projected
    jacobians: list[Floats]  # as from `project_with_jacobian`

    @property
    def cost(self) -> float:
        """The sum of the squared errors."""
        return float(np.square(np.concatenate(self.errors_px)).sum())

    @property
    def view_rms_px(self) -> Floats:
        """The RMS distance between detected and projected corners, by view."""
        return np.array([np.sqrt(np.square(errors).sum() / len(errors)) for errors in self.errors_px])


def fit_all_models(views: list[Corners], size_px: tuple[int, int]) -> dict[LensModel, Solution]:
    """Return the least-squares solution of each of MODELS, without an initial guess."""
    guesses = [
        convert_lens(create_ideal_lens(size_px, ratio * max(size_px)), FISHEYE_TWO_TERMS)
        for ratio in _INITIAL_FOCAL_RATIOS
    ]
    guess = min(guesses, key=lambda lens: np.median(_estimate_poses(lens, views).view_rms_px))
    # A pose that was estimated under a poor guess may be in the wrong local minimum, so poses start twice.
    for _ in range(2):
        first = fit_model(FISHEYE_TWO_TERMS, views, guess, _estimate_poses(guess, views).poses)
        guess = first.lens
    solutions = {FISHEYE_TWO_TERMS: first}
    for model, parent in _PARENT_MODELS.items():
        solutions[model] = fit_model(model, views, solutions[parent].lens, solutions[parent].poses)
    return {model: solutions[model] for model in MODELS}


def fit_model(model: LensModel, views: list[Corners], initial_lens: Lens, initial_poses: Floats) -> Solution:
    """Return the lens of `model` and the poses that minimise the reprojection errors of `views`."""
    initial = _evaluate_solution(convert_lens(initial_lens, model), views, initial_poses)
    return _refine_solution(initial, views, model.parameter_count)


def fit_poses(lens: Lens, views: list[Corners], initial_poses: Floats | None = None) -> Solution:
    """Return the poses that minimise the reprojection errors of `views` under a fixed `lens`."""
    if initial_poses is None:
        initial_poses = _estimate_poses(lens, views).poses
    return _refine_solution(_evaluate_solution(lens, views, initial_poses), views, parameter_count=0)


def convert_lens(lens: Lens, model: LensModel) -> Lens:
    """Return the lens of `model` with the intrinsics of `lens` and the coefficients that carry over."""
    shared = lens.distortion[: model.free_coefficient_count] if lens.projection == model.projection else []
    distortion = shared + [0.0] * (model.stored_coefficient_count - len(shared))
    return lens.model_copy(update={"projection": model.projection, "distortion": distortion})


def compute_jackknife_deviations(solution: Solution, model: LensModel) -> Floats:
    """Return deviations (views, parameters) whose sum of outer products is the parameters' covariance.

    Each row is the linearised change when one view is omitted. Unlike the usual covariance, this does not
    assume that the errors of one view's corners are independent, which a bent board would violate.
    """
    matrices, gradients, _ = _compute_schur_complements(solution, model.parameter_count, _MIN_DAMPING)
    differences = np.linalg.solve(matrices.sum(axis=0) - matrices, gradients[..., None])[..., 0]
    return np.asarray((differences - differences.mean(axis=0)) * np.sqrt(1 - 1 / len(differences)))


def compute_direction_shifts(lens: Lens, directions: Floats, deviations: Floats) -> Floats:
    """Return the shifts (deviations, n, 2) in px of `directions` (n, 3) under parameter `deviations`."""
    jacobian = project_with_jacobian(lens, directions, np.zeros(POSE_SIZE))[1]
    columns = jacobian[:, POSE_SIZE : POSE_SIZE + deviations.shape[1]]
    return (deviations @ columns.T).reshape(len(deviations), -1, 2)


def _estimate_poses(lens: Lens, views: list[Corners]) -> Solution:
    """Return the solution with each view's pose estimated separately under `lens`."""
    poses = np.array([estimate_planar_pose(lens, *view) for view in views])
    return _evaluate_solution(lens, views, poses)


def _evaluate_solution(lens: Lens, views: list[Corners], poses: Floats) -> Solution:
    """Return the reprojection errors and Jacobians of `views` under `lens` and `poses`."""
    errors_px = []
    jacobians = []
    for view, pose in zip(views, poses, strict=True):
        pixels, jacobian = project_with_jacobian(lens, view.board_cm, pose)
        errors_px.append(view.pixels - pixels)
        jacobians.append(jacobian)
    return Solution(lens, poses, errors_px, jacobians)


def _compute_schur_complements(
    solution: Solution, parameter_count: int, damping: float
) -> tuple[Floats, Floats, Floats]:
    """Return each view's damped normal equations in the lens parameters alone (the Schur complement).

    The results are the matrices (views, p, p), the right-hand sides (views, p), and the matrices
    (views, 6, p + 1) that give a pose's step from the negated lens step followed by 1.
    """
    size = POSE_SIZE + parameter_count
    augmented = [
        np.column_stack([jacobian[:, :size], errors.ravel()])
        for jacobian, errors in zip(solution.jacobians, solution.errors_px, strict=True)
    ]
    normal = np.array([rows[:, :size].T @ rows for rows in augmented])
    normal[:, range(size), range(size)] *= 1 + damping
    pose_steps = np.linalg.solve(normal[:, :POSE_SIZE, :POSE_SIZE], normal[:, :POSE_SIZE, POSE_SIZE:])
    reduced = normal[:, POSE_SIZE:, POSE_SIZE:] - normal[:, POSE_SIZE:, :POSE_SIZE] @ pose_steps
    return reduced[..., :-1], reduced[..., -1], pose_steps


def _add_step(lens: Lens, step: Floats) -> Lens:
    """Return `lens` with `step` added to its first parameters."""
    parameters = np.array([*(getattr(lens, name) for name in _INTRINSIC_NAMES), *lens.distortion])
    parameters[: len(step)] += step
    intrinsics, distortion = np.split(parameters, [len(_INTRINSIC_NAMES)])
    updates = dict(zip(_INTRINSIC_NAMES, intrinsics.tolist(), strict=True))
    return lens.model_copy(update=updates | {"distortion": distortion.tolist()})


def _refine_solution(solution: Solution, views: list[Corners], parameter_count: int) -> Solution:
    """Refine all poses and the first `parameter_count` lens parameters."""
    damping = _INITIAL_DAMPING
    for _ in range(_MAX_ITERATIONS):
        try:
            matrices, gradients, pose_steps = _compute_schur_complements(solution, parameter_count, damping)
            step = np.linalg.solve(matrices.sum(axis=0), gradients.sum(axis=0))
        except np.linalg.LinAlgError:  # a pose has diverged, so the solution's error is large
            break
        poses = solution.poses + pose_steps @ np.append(-step, 1)
        candidate = _evaluate_solution(_add_step(solution.lens, step), views, poses)
        improvement = solution.cost - candidate.cost
        if improvement > 0 and min(candidate.lens.fx, candidate.lens.fy) > 0:
            solution = candidate
            damping = max(damping / _DAMPING_FACTOR, _MIN_DAMPING)
        else:
            damping *= _DAMPING_FACTOR
        if abs(improvement) <= _COST_TOLERANCE * solution.cost or damping > _MAX_DAMPING:
            break
    return solution
