"""Fits a profile to recorded trials, by minimizing the errors of their replay.

The errors have a Laplace distribution, and each parameter has a normal prior around its present value. A
parameter keeps that value exactly unless the recordings give clear evidence against it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from messor.calibration.data.tables import Origin
from messor.calibration.profile_writer import ProfileWriter
from messor.calibration.transfer.refit_parameters import (
    RefitParameter,
    compute_changed_values,
    get_parameter_values,
    list_motion_parameters,
    list_sensor_parameters,
)
from messor.calibration.transfer.replay import Errors, MotionReplay, SensorReplay
from messor.core.angles import Floats
from messor.core.config import Settings, apply_overrides
from messor.hardware.trials.database import RecordedTrial
from messor.sim.robots.profile import Profile
from messor.sim.robots.provenance import mark_keys
from messor.sim.teams.task import TeamTask

# The errors within a trial are correlated, so each quantity counts as this many independent ones at most.
_INDEPENDENT_ERRORS_PER_TRIAL = 50
_MIN_EVIDENCE = 3.0  # the change of a parameter, in standard errors, below which it keeps its value
_CLOCK_OFFSET_DEVIATION_S = 0.1
_MAX_CLOCK_OFFSET_DEVIATIONS = 5.0
_DIFFERENCE_STEP = 0.1  # in prior deviations; signals have 8 bits, so a smaller step may change nothing
_MIN_ERROR_SCALE = (
    0.2  # in cm, degrees or percent; smaller errors may be those of the replay's own time steps
)
_MAX_EVALUATION_COUNT = 8  # in one pass, without those of the Jacobian
_COST_TOLERANCE = 2e-3
_DECIMAL_COUNT = 4


class Refit(Settings):
    """The result of `refit_profile`."""

    values: dict[str, float]
    """The new value of each dotted key of the profile that changed."""
    motion_offset_s: float
    """The time by which the camera's clock is late, relative to the wheel commands."""
    sensor_offset_s: float
    """The same, relative to the sensor readings. Neither offset is written into a profile."""


def apply_values(profile: Profile, values: Mapping[str, float], origin: Origin) -> Profile:
    """Return `profile` as a calibration on `origin` robots, with `values` measured for its dotted keys."""
    config = apply_overrides(ProfileWriter(profile.to_file_dict(), {}, origin).config_dict, values)
    mark_keys(config, values, "measured")
    return Profile.validate_dict(config, "The refitted profile")


def refit_profile(task: TeamTask, trials: Sequence[RecordedTrial]) -> Refit:
    """Return the changes to the profile of `task` that best explain its valid `trials`."""
    motion = MotionReplay(trials)
    sensors = SensorReplay(trials)
    motion_values, motion_offset_s = _Problem(
        task, list_motion_parameters(task), motion.compute_errors, len(trials)
    ).fit_values()
    sensor_values, sensor_offset_s = _Problem(
        task, list_sensor_parameters(task, sensors.sensor_names), sensors.compute_errors, len(trials)
    ).fit_values()
    return Refit(
        values=motion_values | sensor_values, motion_offset_s=motion_offset_s, sensor_offset_s=sensor_offset_s
    )


def measure_errors(
    trials: Sequence[RecordedTrial], profiles: Mapping[str, Profile], refit: Refit
) -> dict[str, dict[str, float]]:
    """Return the mean absolute replay errors by quantity and by profile, at the clock offsets of `refit`."""
    replays = ((MotionReplay(trials), refit.motion_offset_s), (SensorReplay(trials), refit.sensor_offset_s))
    means: dict[str, dict[str, float]] = {}
    for replay, offset_s in replays:
        for name, profile in profiles.items():
            for quantity, errors in replay.compute_errors(profile, offset_s).items():
                means.setdefault(quantity, {})[name] = float(np.abs(errors).mean())
    return means


class _Solution(NamedTuple):
    coordinates: Floats  # (parameters + 1,)
    covariance: Floats  # (free, free) of the coordinates that were free


class _Problem:
    """The fit of `parameters` to one replay. The last coordinate is the replay's clock offset."""

    def __init__(
        self,
        task: TeamTask,
        parameters: list[RefitParameter],
        compute_errors: Callable[[Profile, float], Errors],
        trial_count: int,
    ) -> None:
        self._config = task.robot.model_dump(mode="json", exclude_none=True, exclude={"nominal", "fleet"})
        self._values = get_parameter_values(task)
        self._parameters = parameters
        self._compute_replay_errors = compute_errors
        self._max_error_count = _INDEPENDENT_ERRORS_PER_TRIAL * trial_count
        bounds = [parameter.compute_bounds(self._values) for parameter in parameters]
        self._bounds = np.transpose([*bounds, (-_MAX_CLOCK_OFFSET_DEVIATIONS, _MAX_CLOCK_OFFSET_DEVIATIONS)])

    def fit_values(self) -> tuple[dict[str, float], float]:
        """Return the rounded values that changed, and the clock offset in seconds."""
        coordinates = np.zeros(len(self._parameters) + 1)
        if not self._compute_errors(coordinates):
            return {}, 0.0
        is_free = np.ones(len(coordinates), bool)
        # The second pass has the scale of the errors that remain after the first.
        solution = self._minimize_loss(self._minimize_loss(coordinates, is_free).coordinates, is_free)
        coordinates, is_free = _eliminate_coordinates(solution)
        coordinates = self._minimize_loss(coordinates.clip(*self._bounds), is_free).coordinates
        values = compute_changed_values(self._parameters, coordinates[:-1], self._values)
        rounded = {key: round(value, _DECIMAL_COUNT) for key, value in values.items()}
        changed = {key: value for key, value in rounded.items() if value != self._values[key]}
        return changed, round(float(coordinates[-1]) * _CLOCK_OFFSET_DEVIATION_S, _DECIMAL_COUNT)

    def _compute_errors(self, coordinates: Floats) -> Errors:
        """Return the replay's errors for the profile and the clock offset at `coordinates`."""
        values = compute_changed_values(self._parameters, coordinates[:-1], self._values)
        profile = Profile.validate_dict(apply_overrides(self._config, values), "The refitted profile")
        return self._compute_replay_errors(profile, coordinates[-1] * _CLOCK_OFFSET_DEVIATION_S)

    def _minimize_loss(self, initial: Floats, is_free: NDArray[np.bool_]) -> _Solution:
        """Return the most probable coordinates near `initial`, of which only the free ones change."""
        scales = {
            quantity: max(np.abs(errors).mean(), _MIN_ERROR_SCALE)
            for quantity, errors in self._compute_errors(initial).items()
        }
        lower, upper = self._bounds[:, is_free]

        def expand_coordinates(free_coordinates: Floats) -> Floats:
            coordinates = initial.copy()
            coordinates[is_free] = free_coordinates
            return coordinates

        def compute_residuals(free_coordinates: Floats) -> Floats:
            residuals = [free_coordinates]
            for quantity, errors in self._compute_errors(expand_coordinates(free_coordinates)).items():
                weight = min(1, self._max_error_count / len(errors))
                # Half the square of a residual is a smooth form of the Laplace loss |error| / scale.
                losses = weight * (np.hypot(errors / scales[quantity], 1) - 1)
                residuals.append(np.sign(errors) * np.sqrt(2 * losses))
            return np.concatenate(residuals)

        def compute_jacobian(free_coordinates: Floats) -> Floats:
            # Central differences: one-sided ones at this step would displace the minimum.
            moves = _DIFFERENCE_STEP * np.eye(len(free_coordinates))
            ends = zip(
                np.minimum(free_coordinates + moves, upper),
                np.maximum(free_coordinates - moves, lower),
                strict=True,
            )
            return np.column_stack(
                [
                    (compute_residuals(high) - compute_residuals(low)) / (high - low).sum()
                    for high, low in ends
                ]
            )

        result = least_squares(
            compute_residuals,
            initial[is_free],
            compute_jacobian,
            bounds=(lower, upper),
            method="dogbox",
            ftol=_COST_TOLERANCE,
            max_nfev=_MAX_EVALUATION_COUNT,
        )
        return _Solution(expand_coordinates(result.x), np.linalg.inv(result.jac.T @ result.jac))


def _eliminate_coordinates(solution: _Solution) -> tuple[Floats, NDArray[np.bool_]]:
    """Set the least significant coordinate to 0 until all others have _MIN_EVIDENCE. The last one stays free.

    Each elimination conditions the normal distribution of `solution`. Returns its mean and the free mask.
    """
    coordinates, covariance = solution
    is_free = np.ones(len(coordinates), bool)
    while len(indices := np.flatnonzero(is_free[:-1])):
        evidence = np.abs(coordinates[indices]) / np.sqrt(covariance.diagonal()[indices])
        if evidence.min() >= _MIN_EVIDENCE:
            break
        index = indices[evidence.argmin()]
        regression = covariance[index] / covariance[index, index]
        coordinates = coordinates - regression * coordinates[index]
        covariance = covariance - np.outer(regression, covariance[index])
        is_free[index] = False
    return np.where(is_free, coordinates, 0), is_free
