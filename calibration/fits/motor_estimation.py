"""Estimates the parameters and the noise of one robot's wheels by least squares."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from messor.calibration.data.motor_logs import Log
from messor.calibration.fits.motor_model import MotorParameters, compute_residuals
from messor.calibration.fits.motor_wiring import MAX_GAIN
from messor.core.angles import Floats

NOISE_PERIOD_S = 0.1  # the control period for which `estimate_noise` states its result
_SHORT_WINDOW_S = 0.2
_LONG_WINDOWS_S = (0.8, 5.0, 30.0)
_NOISE_WINDOW_RATIO = 4  # to the short window
_ALTERNATION_COUNT = 2  # of the continuous parameters and the dead zones
_MIN_GAIN = 0.05
_MAX_BASE_RATIO = 4  # to the nominal wheel base, in either direction
_INITIAL_LAG_S = 0.05
_INITIAL_DELAY_S = 0.02
_TYPICAL_LATENCY_S = 0.3  # of a lag or the delay
_MAX_LATENCY_S = 0.6
_ROBUST_LOSS_SCALE = 0.02  # in wheel bases
_DEAD_ZONE_CANDIDATE_COUNT = 16  # in one round of the search
_DEAD_ZONE_COST_RATIO = 1.02  # to the lowest cost, within which dead zones fit equally well
# MotorParameters starts with the geometry (both gains and the wheel base), and then the latencies.
_GEOMETRY_COUNT = 3
_LATENCY_COUNT = 3


def estimate_parameters(logs: Sequence[Log], base_cm: float) -> tuple[MotorParameters, float]:
    """Return the parameters that fit `logs`, and the largest relative standard error of their geometry.

    Short windows determine the latencies. Long ones determine the geometry, whose errors accumulate in them.
    """
    motors = MotorParameters(1, 1, base_cm, _INITIAL_LAG_S, _INITIAL_LAG_S, _INITIAL_DELAY_S)
    for _ in range(_ALTERNATION_COUNT):
        solution = _fit_short_windows(logs, motors, base_cm)
        motors = _replace_leading(motors, solution.x.tolist())
        for side in ("left", "right", "left"):
            motors = _fit_dead_zone(logs, motors, side)
    jacobian = solution.jac[:, :_GEOMETRY_COUNT]
    normal_matrix = jacobian.T @ jacobian + 1e-12 * np.eye(_GEOMETRY_COUNT)
    covariance = np.linalg.inv(normal_matrix) * np.mean(solution.fun**2)
    relative_error = float((np.sqrt(np.abs(np.diag(covariance))) / motors[:_GEOMETRY_COUNT]).max())
    for window_count in range(1, len(_LONG_WINDOWS_S) + 1):
        motors = _refine_geometry(logs, motors, _LONG_WINDOWS_S[:window_count], base_cm)
    return motors, relative_error


def estimate_noise(logs: Sequence[Log], motors: MotorParameters) -> float:
    """Return a profile's wheel `noise` for NOISE_PERIOD_S, from the growth of the heading error with time.

    The camera's own error is the same in every window, so it cancels in the difference of two windows.
    """
    short_variance, long_variance = (
        float(np.mean(compute_residuals(logs, motors, window_s)[:, 2] ** 2))
        for window_s in (_SHORT_WINDOW_S, _NOISE_WINDOW_RATIO * _SHORT_WINDOW_S)
    )
    variance_per_s = max(long_variance - short_variance, 0) / ((_NOISE_WINDOW_RATIO - 1) * _SHORT_WINDOW_S)
    mean_square_speed = sum(np.diff(log.edges_s) @ np.square(log.speeds).sum(1) for log in logs)
    mean_square_speed /= sum(np.ptp(log.edges_s) for log in logs)
    # In each period, a wheel's speed v has a uniform error within noise * v, of variance (noise * v)^2 / 3.
    # The residual is half the difference of the wheels' travels, which divides the variance by 4. Hence
    # variance_per_s = noise^2 * (left^2 + right^2) * period / (4 * 3).
    return float(np.sqrt(variance_per_s * 4 * 3 / (NOISE_PERIOD_S * mean_square_speed)))


def _replace_leading(motors: MotorParameters, values: Sequence[float] | Floats) -> MotorParameters:
    """Return `motors` with its first fields replaced by `values`."""
    return MotorParameters._make([*values, *motors[len(values) :]])


def _get_geometry_bounds(base_cm: float) -> tuple[list[float], list[float]]:
    return [_MIN_GAIN, _MIN_GAIN, base_cm / _MAX_BASE_RATIO], [MAX_GAIN, MAX_GAIN, _MAX_BASE_RATIO * base_cm]


def _fit_short_windows(logs: Sequence[Log], motors: MotorParameters, base_cm: float) -> OptimizeResult:
    """Return the robust least-squares solution for the geometry and the latencies, starting at `motors`."""
    lower, upper = _get_geometry_bounds(base_cm)
    return least_squares(
        lambda values: compute_residuals(logs, _replace_leading(motors, values), _SHORT_WINDOW_S).ravel(),
        motors[: _GEOMETRY_COUNT + _LATENCY_COUNT],
        bounds=(lower + [0] * _LATENCY_COUNT, upper + [_MAX_LATENCY_S] * _LATENCY_COUNT),
        x_scale=[1, 1, base_cm] + [_TYPICAL_LATENCY_S] * _LATENCY_COUNT,
        loss="soft_l1",
        f_scale=_ROBUST_LOSS_SCALE * base_cm,
        ftol=1e-5,
    )


def _refine_geometry(
    logs: Sequence[Log], motors: MotorParameters, windows_s: Sequence[float], base_cm: float
) -> MotorParameters:
    """Return `motors` with the geometry that fits the moves over all of `windows_s` best.

    Each column of residuals is divided by its RMS, so that the fit suits both wheel noise and pose noise.
    """

    def compute_errors(geometry: Floats) -> Floats:
        candidate = _replace_leading(motors, geometry)
        return np.hstack([compute_residuals(logs, candidate, window_s) for window_s in windows_s])

    initial = np.array(motors[:_GEOMETRY_COUNT])
    scales = np.sqrt(np.mean(compute_errors(initial) ** 2, axis=0)) + 1e-9
    scales *= np.sqrt(windows_s).repeat(3)  # long windows overlap more, so they are less independent
    solution = least_squares(
        lambda geometry: (compute_errors(geometry) / scales).ravel(),
        initial,
        bounds=_get_geometry_bounds(base_cm),
    )
    return _replace_leading(motors, solution.x.tolist())


def _fit_dead_zone(logs: Sequence[Log], motors: MotorParameters, side: str) -> MotorParameters:
    """Return `motors` with the smallest dead zone of the `side` wheel that fits about as well as any.

    The candidates are the magnitudes of the logged commands, which are searched from coarse to fine.
    """
    column = ("left", "right").index(side)
    magnitudes = np.unique(np.abs(np.concatenate([log.speeds[:, column] for log in logs])))
    levels = np.append(0, magnitudes[magnitudes > 0][1:])  # the smallest one would suppress no command
    field = f"{side}_dead_zone_cm_s"
    while True:
        stride = math.ceil(len(levels) / _DEAD_ZONE_CANDIDATE_COUNT)
        candidates = [motors._replace(**{field: level}) for level in levels[::stride].tolist()]
        costs = np.array(
            [np.square(compute_residuals(logs, candidate, _SHORT_WINDOW_S)).sum() for candidate in candidates]
        )
        best_index = int(np.argmax(costs <= _DEAD_ZONE_COST_RATIO * costs.min()))
        if stride == 1:
            return candidates[best_index]
        levels = levels[max(best_index - 1, 0) * stride : (best_index + 1) * stride + 1]
