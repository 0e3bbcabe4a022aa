"""Fits a fleet's infrared sensors: excludes outliers, chooses the curve, and applies the acceptance rule."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.calibration.data.infrared_samples import Samples, resolve_sensor_names
from messor.calibration.data.tables import normalize_name
from messor.calibration.fits import acceptance
from messor.calibration.fits.acceptance import FitRejectedError, compute_rms
from messor.calibration.fits.infrared_model import (
    Mounting,
    SensorModel,
    SharedParameters,
    convert_to_tabulated,
    estimate_initial_model,
    fit_model,
)
from messor.calibration.infrared_screening import (
    MAX_SPIKE_FRACTION,
    MIN_ECHO,
    find_coverage_error,
    find_spikes,
    has_single_bearing,
)
from messor.core.angles import Floats
from messor.sim.robots.corrections import RobotCalibration
from messor.sim.robots.infrared_curve import MAX_RESPONSE_POINTS
from messor.sim.robots.profile import Profile

_MIN_POINT_COUNT = 3  # of a tabulated curve
# These are relative to the range of counts.
_MIN_OUTLIER_ERROR = 0.1
_MAX_PARAMETRIC_ERROR = 0.03
_MIN_NOISE = 0.02
_UNCHANGED_ERROR = 0.005
# These are relative to the standard deviation of the readings.
_TOLERANCE = 0.3
_MAX_NOISE = 0.2
_MAX_TABULATED_ERROR_RATIO = 0.7
_MAX_LISTED_FAULTS = 10
_ADVICE = "Check those rows, and that nothing else was in range."


class SensorFit(NamedTuple):
    """An accepted fit of one sensor. Errors and readings are in counts."""

    model: SensorModel
    label: str  # the sensor's name in the profile, or else in the table
    noise: tuple[float, float]  # a profile's `noise` and `noise_floor`
    held_out: Samples
    errors: Floats  # on `held_out`, of a fit that did not see them
    errors_before: Floats | None  # of the profile's sensor


class InfraredFit(NamedTuple):
    """The accepted sensors by name, and messages on the sensors and the rows that were left out."""

    sensors: dict[str, SensorFit]
    faults: list[str]
    outliers: list[str]

    @property
    def check_rms(self) -> float:
        """The held-out error in counts."""
        return compute_rms(np.concatenate([fit.errors for fit in self.sensors.values()]))

    @property
    def check_rms_before(self) -> float | None:
        """The error of the profile on the same readings, or None without a profile."""
        errors = [fit.errors_before for fit in self.sensors.values() if fit.errors_before is not None]
        return compute_rms(np.concatenate(errors)) if errors else None


def fit_infrared(
    samples: Samples,
    checks: Samples | None,
    profile: Profile | None,
    entries: dict[str, RobotCalibration] | None = None,
) -> InfraredFit:
    """Fit each sensor in `samples`, and evaluate it on `checks` or else on every third distance.

    `profile` is the model that the fit replaces, and `entries` are its earlier measurements by robot. Without
    it, the sensors are taken to be on the rim of a round robot. Raises InputError if no sensor is accepted.
    """
    samples, labels = resolve_sensor_names(samples, profile)
    if checks:
        checks, _ = resolve_sensor_names(checks, profile)
        spellings = {normalize_name(robot): robot for robot in np.unique(samples.robot).tolist()}
        robots = [spellings.get(normalize_name(robot), robot) for robot in checks.robot.tolist()]
        checks = checks._replace(robot=np.array(robots))
    faults: list[str] = []
    fitters = [
        _SensorFitter(name, name if profile else label, samples, profile, faults)
        for name, label in labels.items()
    ]
    fitters = [fitter for fitter in fitters if len(fitter.samples.reading)]
    if fitters and not profile:
        _apply_common_geometry(fitters)
    fits = {fitter.name: fit for fitter in fitters if (fit := fitter.fit(checks, entries or {}))}
    if not fits:
        raise FitRejectedError(
            "\n".join(["These readings determine no sensor.", *faults[:_MAX_LISTED_FAULTS]])
        )
    outliers = [message for fitter in fitters for message in fitter.outliers]
    return InfraredFit(fits, list(dict.fromkeys(faults)), list(dict.fromkeys(outliers)))


def _apply_common_geometry(fitters: list[_SensorFitter]) -> None:
    """Give sensors that no profile describes one range of counts and one body radius."""
    full_count = max(fitter.samples.reading.max() for fitter in fitters)
    radii_cm = [fitter.model.shape.radius_cm for fitter in fitters if not fitter.mounting.is_distance_only]
    radius_cm = float(np.median(radii_cm or [1.0]))
    for fitter in fitters:
        fitter.mounting = fitter.mounting._replace(full_count=full_count, radius_cm=radius_cm)
        fitter.model = fitter.fit_samples(fitter.samples)


class _SensorFitter:
    """Fits one sensor. `samples` shrinks as outliers and robots are excluded, and `faults` says why."""

    model: SensorModel  # the fit to `samples`, unless they are empty

    def __init__(
        self, name: str, label: str, samples: Samples, profile: Profile | None, faults: list[str]
    ) -> None:
        self.name = name
        self.label = label
        self.faults = faults
        self.outliers: list[str] = []
        self.samples = samples.select_rows(samples.sensor == name)
        is_spike = find_spikes(self.samples)
        sensor = profile.infrared[name] if profile else None
        zero_count = sensor.zero if sensor else 0
        top_count = max(self.samples.reading[~is_spike].max(), zero_count + 1e-9)
        self.mounting = Mounting(
            zero_count,
            (sensor and sensor.full_count) or top_count,
            profile.body.radius_cm if profile else None,
            sensor,
            has_single_bearing(self.samples),
        )
        self._point_count = 0
        spikes = self.samples.select_rows(is_spike)
        self.samples = self.samples.select_rows(~is_spike)
        for robot in np.unique(self.samples.robot).tolist():
            robot_samples = self.samples.select_rows(self.samples.robot == robot)
            if reason := find_coverage_error(robot_samples, self.mounting):
                self._drop_robot(robot, f"The {self._describe_sensor(robot)} was not fitted: {reason}.")
        if len(self.samples.reading):
            self._remove_outliers(spikes.select_rows(np.isin(spikes.robot, self.samples.robot)))

    def fit_samples(self, samples: Samples) -> SensorModel:
        """Return the least-squares fit to `samples`, with the curve that has been chosen."""
        model = fit_model(samples, estimate_initial_model(samples, self.mounting))
        if self._point_count:
            model = fit_model(samples, convert_to_tabulated(model, samples, self._point_count))
        return model

    def fit(self, checks: Samples | None, entries: dict[str, RobotCalibration]) -> SensorFit | None:
        """Return the fit to the robots whose sensor passes the acceptance rule, or None if none does."""
        while len(self.samples.reading):
            if checks:
                held_out = checks.select_rows(
                    (checks.sensor == self.name) & np.isin(checks.robot, self.model.robots)
                )
                held_out = self._remove_check_outliers(held_out)
                held_out_fit = self.model
            if not checks or not np.isin(self.model.robots, held_out.robot).all():
                if checks:
                    self.faults.append(
                        f"--check lacks readings of the sensor {self.label}, so every third distance of "
                        "--samples is held out."
                    )
                is_held_out = _select_held_out(self.samples)
                held_out = self.samples.select_rows(is_held_out)
                held_out_fit = self.fit_samples(self.samples.select_rows(~is_held_out))
            previous = self._build_previous_model(entries)
            fit = SensorFit(
                self.model,
                self.label,
                self.model.estimate_noise(self.samples),
                held_out,
                held_out_fit.compute_errors(held_out),
                previous.compute_errors(held_out) if previous else None,
            )
            if self._accept_robots(fit, previous):
                return fit
            if len(self.samples.reading):
                self.model = self.fit_samples(self.samples)
        return None

    def _describe_sensor(self, robot: str) -> str:
        """Return how messages refer to this sensor on `robot`."""
        return f"sensor {self.label} of {robot}" if robot else f"sensor {self.label}"

    def _drop_robot(self, robot: str, message: str) -> None:
        """Remove the samples of `robot`, and record `message` as the reason."""
        self.faults.append(message)
        self.samples = self.samples.select_rows(self.samples.robot != robot)

    def _select_curve(self) -> None:
        """Fit `model`, with a tabulated curve if that predicts held-out distances clearly better."""
        self._point_count = 0
        self.model = self.fit_samples(self.samples)
        point_count = min(len(np.unique(self.samples.distance_cm.round(1))) // 2, MAX_RESPONSE_POINTS)
        is_adequate = (
            compute_rms(self.model.compute_errors(self.samples)) < _MAX_PARAMETRIC_ERROR * self.mounting.span
        )
        is_adequate &= not self.mounting.is_distance_only
        if is_adequate or self.model.shape.response or point_count < _MIN_POINT_COUNT:
            return
        is_held_out = _select_held_out(self.samples)
        training = self.samples.select_rows(~is_held_out)
        parametric = self.fit_samples(training)
        tabulated = fit_model(training, convert_to_tabulated(parametric, training, point_count))
        parametric_error, tabulated_error = (
            np.abs(model.compute_errors(self.samples.select_rows(is_held_out))).mean()
            for model in (parametric, tabulated)
        )
        if tabulated_error < _MAX_TABULATED_ERROR_RATIO * parametric_error:
            self._point_count = point_count
            self.model = self.fit_samples(self.samples)

    def _find_outliers(self, model: SensorModel, samples: Samples) -> NDArray[np.bool_]:
        """Return the mask of outliers among `samples`. Their scale is the error on readings with an echo."""
        has_echo = model.compute_echoes(self.samples) > MIN_ECHO
        echo_errors = model.compute_errors(
            self.samples.select_rows(has_echo) if has_echo.any() else self.samples
        )
        min_error = max(
            _MIN_OUTLIER_ERROR * self.mounting.span,
            acceptance.OUTLIER_MEDIAN_RATIO * float(np.median(np.abs(echo_errors))),
        )
        return acceptance.find_outliers(model.compute_unexplained_errors(samples), min_error, median_ratio=0)

    def _remove_outliers(self, spikes: Samples) -> None:
        """Fit `model` without `spikes`, and without the readings that a robust fit cannot explain."""
        self._select_curve()
        outliers = spikes
        min_error = _MIN_OUTLIER_ERROR * self.mounting.span
        if (np.abs(self.model.compute_unexplained_errors(self.samples)) > min_error).any():
            is_outlier = self._find_outliers(
                fit_model(self.samples, self.model, is_robust=True), self.samples
            )
            outliers = Samples.from_batches([spikes, self.samples.select_rows(is_outlier)])
            self.samples = self.samples.select_rows(~is_outlier)
        for robot in np.unique(outliers.robot).tolist():
            labels = outliers.select_rows(outliers.robot == robot).get_labels()
            total_count = len(labels) + int(np.count_nonzero(self.samples.robot == robot))
            try:
                acceptance.check_outlier_count(
                    f"the {self._describe_sensor(robot)}", labels, total_count, _ADVICE
                )
            except FitRejectedError as error:
                self._drop_robot(robot, str(error))
            else:
                self._report_outliers(f"the {self._describe_sensor(robot)}", labels)
        if len(outliers.reading) > len(spikes.reading) and len(self.samples.reading):
            self._select_curve()

    def _remove_check_outliers(self, checks: Samples) -> Samples:
        """Return `checks` without their outliers, unless those are so many that the fit must be at fault."""
        if not len(checks.reading):
            return checks
        is_outlier = self._find_outliers(self.model, checks)
        if not 0 < is_outlier.mean() <= MAX_SPIKE_FRACTION:
            return checks
        self._report_outliers(
            f"the sensor {self.label} in --check", checks.select_rows(is_outlier).get_labels()
        )
        return checks.select_rows(~is_outlier)

    def _report_outliers(self, subject: str, labels: list[str]) -> None:
        self.outliers.append(f"Outliers of {subject} were ignored: {acceptance.format_labels(labels)}.")

    def _build_previous_model(self, entries: dict[str, RobotCalibration]) -> SensorModel | None:
        """Return the profile's sensor with each robot's earlier measurements, or None without a profile."""
        if not (sensor := self.mounting.sensor):
            return None
        robot_parameters = []
        for robot in self.model.robots:
            measured = entries[robot].measured if robot in entries else {}
            keys = ("gain", "offset", "bearing_deg")
            robot_parameters.append(
                [measured.get(f"ir_{self.name}_{key}", getattr(sensor, key)) for key in keys]
            )
        shape = self.model.shape
        shape = SharedParameters(
            sensor.half_angle_deg,
            sensor.range_cm,
            sensor.steepness,
            shape.age_s,
            shape.radius_cm,
            sensor.response,
        )
        return self.model._replace(shape=shape, robot_parameters=np.array(robot_parameters))

    def _accept_robots(self, fit: SensorFit, previous: SensorModel | None) -> bool:
        """Return whether all robots pass the acceptance rule, and exclude the worst one otherwise."""
        rejections = []
        for robot in self.model.robots:
            samples = self.samples.select_rows(self.samples.robot == robot)
            samples = samples.select_rows(np.lexsort((samples.bearing_deg, samples.distance_cm.round(1))))
            mask = fit.held_out.robot == robot
            deviation = float(np.minimum(samples.reading, self.model.top_count).std())
            noise_rms = compute_rms(np.diff(self.model.compute_errors(samples))) / math.sqrt(2)
            rms_difference = (
                compute_rms(previous.predict(samples) - self.model.predict(samples)) if previous else 0
            )
            try:
                acceptance.accept_fit(
                    f"the {self._describe_sensor(robot)}",
                    errors_after=fit.errors[mask],
                    errors_before=None if fit.errors_before is None else fit.errors_before[mask],
                    labels=fit.held_out.select_rows(mask).get_labels(),
                    noise_rms=min(max(noise_rms, _MIN_NOISE * self.mounting.span), _MAX_NOISE * deviation),
                    tolerance=_TOLERANCE * deviation,
                    unit="counts",
                    advice=_ADVICE,
                    is_unchanged=rms_difference < _UNCHANGED_ERROR * self.mounting.span,
                )
            except FitRejectedError as error:
                rejections.append((compute_rms(fit.errors[mask]), robot, str(error)))
        # The robots share the curves, so one faulty sensor can spoil the fit of the others.
        if rejections:
            _, robot, message = max(rejections)
            self._drop_robot(robot, message)
        return not rejections


def _select_held_out(samples: Samples) -> NDArray[np.bool_]:
    """Return the mask of the second of every three bands of each robot's distances."""
    is_held_out = np.zeros(len(samples.reading), bool)
    for robot in np.unique(samples.robot):
        mask = samples.robot == robot
        is_held_out[mask] = acceptance.select_held_out(samples.distance_cm[mask].round(1))
    return is_held_out
