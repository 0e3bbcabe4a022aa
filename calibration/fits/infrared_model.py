"""The kernel's model of an infrared sensor, and its least-squares fit to readings.

A fleet's copies of a sensor share its curves. Each has a gain, an offset and a bearing of its own.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from messor.calibration.data.infrared_samples import Samples
from messor.core.angles import Floats
from messor.sim.robots.components import Infrared
from messor.sim.robots.infrared_curve import compute_response

_MAX_LEVEL = 1.3  # the level, relative to the range of counts, from which readings are treated as saturated
_MAX_SAMPLES_PER_ROBOT = 4000
_MIN_SATURATED_FRACTION = 0.005
_MIN_SATURATED_COUNT = 3
_BEARING_MARGIN_DEG = 10
_POSITION_MARGIN = 0.02  # relative to the range
_ROBUST_LOSS_SCALE = 0.03  # relative to the range of counts
_UNIFORM_MEDIAN_DIFFERENCE = 0.586  # between two uniform numbers, relative to their bound
# The weight that holds a tabulated curve at its initial shape at distances that were not measured.
_RESPONSE_PRIOR_WEIGHT = 0.02
_SHAPE_BOUNDS = {
    "half_angle_deg": (5, 120),
    "range_cm": (0.1, 1000),
    "steepness": (0, 1),
    "age_s": (-0.5, 0.5),
    "radius_cm": (0.2, 100),
}
_GAIN_BOUNDS = (0.01, 100)
_BEARING_BOUNDS_DEG = (-720, 720)


class Mounting(NamedTuple):
    """What is known before a fit. A sensor that no profile describes is on the rim and points outward."""

    zero_count: float
    full_count: float
    radius_cm: float | None
    sensor: Infrared | None = None
    is_distance_only: bool = False  # the lobe is kept, and distances are from the sensor

    @property
    def span(self) -> float:
        """The range of counts."""
        return self.full_count - self.zero_count


class SharedParameters(NamedTuple):
    """The parameters that all copies of a sensor share."""

    half_angle_deg: float
    range_cm: float
    steepness: float
    age_s: float  # of a reading when it arrives
    radius_cm: float  # of the robot
    response: list[float] | None = None


class SensorModel(NamedTuple):
    """One sensor on each of several robots."""

    mounting: Mounting
    shape: SharedParameters
    robots: list[str]  # sorted
    robot_parameters: (
        Floats  # (robots, 3) gain and offset relative to the range of counts, and bearing in degrees
    )
    ceiling: float  # the relative level at which readings saturate

    @property
    def top_count(self) -> float:
        """The reading at which the sensor saturates."""
        return self.mounting.zero_count + self.ceiling * self.mounting.span

    def get_robot_parameters(self, samples: Samples) -> Floats:
        """Return the (readings, 3) row of `robot_parameters` for each reading."""
        return self.robot_parameters[np.searchsorted(self.robots, samples.robot)]

    def compute_lobe(self, samples: Samples) -> tuple[Floats, Floats]:
        """Return for each reading the attenuation by angle and target size, and the sensor's gap in cm."""
        axis = np.exp(1j * np.radians(self.get_robot_parameters(samples)[:, 2]))
        direction = np.exp(1j * np.radians(samples.bearing_deg - self.shape.age_s * samples.turn_deg_s))
        sensor = self.mounting.sensor
        position: complex | NDArray[Any]
        if self.mounting.is_distance_only:
            direction = np.where(np.isnan(direction) | (sensor is None), axis, direction)
            position = self.shape.radius_cm * direction
        else:
            position = complex(sensor.x_cm, sensor.y_cm) if sensor else self.shape.radius_cm * axis
        token_radius = samples.diameter_cm / 2
        is_token = token_radius > 0
        surface_cm = self.shape.radius_cm + samples.distance_cm
        token_centre = (surface_cm + token_radius) * direction - position
        centre_distance = np.maximum(np.abs(token_centre), 1e-9)
        gap_cm = np.where(is_token, centre_distance - token_radius, surface_cm - (position / direction).real)
        cosine = (np.where(is_token, token_centre / centre_distance, direction) / axis).real
        edge_cosine = np.cos(np.radians(self.shape.half_angle_deg))
        token_factor = token_radius / centre_distance if sensor is None or sensor.sees_tokens else 0
        lobe = np.maximum(cosine - edge_cosine, 0) / (1 - edge_cosine)
        return lobe * np.where(is_token, token_factor, 1), gap_cm

    def predict(self, samples: Samples) -> Floats:
        """Return the expected readings in counts."""
        gain, offset, _ = self.get_robot_parameters(samples).T
        lobe, gap_cm = self.compute_lobe(samples)
        echo = lobe * compute_response(gap_cm, self.shape.range_cm, self.shape.steepness, self.shape.response)
        level: Floats = np.minimum(offset + gain * echo, self.ceiling)
        return self.mounting.zero_count + level * self.mounting.span

    def compute_errors(self, samples: Samples) -> Floats:
        """Return the readings, clipped where the sensor saturates, minus the expected ones."""
        return np.minimum(samples.reading, self.top_count) - self.predict(samples)

    def compute_unexplained_errors(self, samples: Samples) -> Floats:
        """Return the part of each error that no small error of the obstacle's position explains.

        Where the reading changes steeply with the position, a large error is therefore no outlier.
        """
        shift_cm = _POSITION_MARGIN * self.shape.range_cm
        errors = [
            self.compute_errors(
                samples._replace(
                    bearing_deg=samples.bearing_deg + bearing_step * _BEARING_MARGIN_DEG,
                    distance_cm=samples.distance_cm + distance_step * shift_cm,
                )
            )
            for bearing_step, distance_step in itertools.product((-1, 0, 1), (-1, 1))
        ]
        return np.clip(0, np.min(errors, axis=0), np.max(errors, axis=0))

    def compute_echoes(self, samples: Samples) -> Floats:
        """Return the expected levels above the offset, relative to the range of counts."""
        levels = (self.predict(samples) - self.mounting.zero_count) / self.mounting.span
        return levels - self.get_robot_parameters(samples)[:, 1]

    def estimate_noise(self, samples: Samples) -> tuple[float, float]:
        """Return a profile's `noise` and `noise_floor`.

        The errors of adjacent readings differ by noise, whereas a model error cancels in their difference.
        """
        samples = samples.select_rows(
            np.lexsort((samples.bearing_deg, samples.distance_cm.round(1), samples.robot))
        )
        bounds = (
            np.abs(np.diff(self.compute_errors(samples))) / self.mounting.span / _UNIFORM_MEDIAN_DIFFERENCE
        )
        echoes = self.compute_echoes(samples)[1:]
        noise_floor = float(np.median(bounds[echoes <= np.quantile(echoes, 0.2)]))
        has_echo = (echoes > 0.2) & (echoes < 0.8 * self.ceiling)
        noise = (
            float(np.median((bounds[has_echo] - noise_floor) / echoes[has_echo])) if has_echo.any() else 0.0
        )
        return float(np.clip(noise, 0, 1)), min(noise_floor, 1.0)


def estimate_initial_model(samples: Samples, mounting: Mounting) -> SensorModel:
    """Return a starting point for `fit_model`, with a tabulated curve if the profile's sensor has one."""
    robots = np.unique(samples.robot).tolist()
    levels = np.minimum((samples.reading - mounting.zero_count) / mounting.span, _MAX_LEVEL)
    sensor = mounting.sensor
    robot_parameters = []
    echoes = np.zeros(len(levels))
    for robot in robots:
        mask = samples.robot == robot
        offset = np.quantile(levels[mask], 0.1)
        echoes[mask] = np.maximum(levels[mask] - offset, 0)
        if mounting.is_distance_only:
            bearing_deg = sensor.bearing_deg if sensor else 0.0
        else:
            directions = np.exp(1j * np.radians(samples.bearing_deg[mask]))
            bearing_deg = float(np.angle(echoes[mask] ** 2 @ directions, deg=True))
        robot_parameters.append((1.5 * echoes[mask].max(), offset, bearing_deg))
    range_cm = 2 * samples.distance_cm[echoes >= 0.1 * echoes.max()].max() + 0.5
    shape = SharedParameters(70, range_cm, 0.5, 0, mounting.radius_cm or range_cm / 2)
    if sensor and sensor.response:
        shape = shape._replace(range_cm=sensor.range_cm, response=sensor.response)
    if sensor and mounting.is_distance_only:
        shape = shape._replace(half_angle_deg=sensor.half_angle_deg)
    saturated_count = np.count_nonzero(levels >= levels.max())
    saturates = saturated_count >= max(_MIN_SATURATED_COUNT, _MIN_SATURATED_FRACTION * len(levels))
    return SensorModel(
        mounting, shape, robots, np.array(robot_parameters), levels.max() if saturates else _MAX_LEVEL
    )


def convert_to_tabulated(model: SensorModel, samples: Samples, point_count: int) -> SensorModel:
    """Return a starting point like `model`, whose curve is a table of `point_count` values."""
    range_cm = min(model.shape.range_cm, 1.1 * model.compute_lobe(samples)[1].max())
    distances_cm = np.arange(point_count) * range_cm / point_count
    response = compute_response(distances_cm, model.shape.range_cm, model.shape.steepness)
    return model._replace(shape=model.shape._replace(range_cm=range_cm, response=response.tolist()))


def fit_model(samples: Samples, initial: SensorModel, is_robust: bool = False) -> SensorModel:
    """Fit the parameters that `samples` determine. With `is_robust`, large errors have little weight."""
    mounting = initial.mounting
    robot_count = len(initial.robots)
    if len(samples.reading) > (max_count := _MAX_SAMPLES_PER_ROBOT * robot_count):
        samples = samples.select_rows(np.random.default_rng(0).permutation(len(samples.reading))[:max_count])
    has_lobe = not mounting.is_distance_only
    is_free = {
        "half_angle_deg": has_lobe,
        "range_cm": True,
        "steepness": initial.shape.response is None,
        "age_s": has_lobe and samples.turn_deg_s.any(),
        "radius_cm": has_lobe and mounting.radius_cm is None,
    }
    shape_keys = [key for key in _SHAPE_BOUNDS if is_free[key]]
    robot_parameter_count = 3 if has_lobe else 2
    # A tabulated curve is parametrised by the ratios of successive values, so that it cannot rise.
    response = np.maximum(initial.shape.response or [1.0], 1e-6)
    ratios = response[1:] / response[:-1]
    shared_count = len(shape_keys) + len(ratios)

    def build_model(parameters: Floats) -> SensorModel:
        shape = initial.shape._replace(**dict(zip(shape_keys, parameters.tolist(), strict=False)))
        if shape.response:
            shape = shape._replace(
                response=np.cumprod([1, *parameters[len(shape_keys) : shared_count]]).tolist()
            )
        robot_parameters = initial.robot_parameters.copy()
        robot_parameters[:, :robot_parameter_count] = parameters[shared_count:].reshape(robot_count, -1)
        return initial._replace(shape=shape, robot_parameters=robot_parameters)

    def compute_residuals(parameters: Floats) -> Floats:
        model = build_model(parameters)
        residuals = model.compute_errors(samples) / mounting.span
        if not model.shape.response:
            return residuals
        deviations = np.append(
            parameters[len(shape_keys) : shared_count] - ratios,
            np.log(model.shape.range_cm / initial.shape.range_cm),
        )
        return np.append(residuals, _RESPONSE_PRIOR_WEIGHT * deviations)

    bounds = [_SHAPE_BOUNDS[key] for key in shape_keys] + [(0, 1)] * len(ratios)
    # A profile can hold neither a negative offset nor a negative zero_count of a robot.
    min_offset = 0 if "" in initial.robots else -mounting.zero_count / mounting.span
    bounds += [_GAIN_BOUNDS, (min_offset, 1), _BEARING_BOUNDS_DEG][:robot_parameter_count] * robot_count
    lower, upper = np.transpose(bounds)
    shape_values = [getattr(initial.shape, key) for key in shape_keys]
    start = np.concatenate(
        [shape_values, ratios, initial.robot_parameters[:, :robot_parameter_count].ravel()]
    )
    is_robot_row = np.searchsorted(initial.robots, samples.robot)[:, None] == np.arange(robot_count)
    sparsity = np.zeros((len(compute_residuals(start)), len(start)), bool)
    sparsity[:, :shared_count] = True
    sparsity[: len(is_robot_row), shared_count:] = is_robot_row.repeat(robot_parameter_count, axis=1)
    solution = least_squares(
        compute_residuals,
        np.clip(start, lower, upper),
        jac_sparsity=sparsity if robot_count > 1 else None,
        bounds=(lower, upper),
        x_scale="jac",
        loss="soft_l1" if is_robust else "linear",
        f_scale=_ROBUST_LOSS_SCALE,
        ftol=1e-5,
        max_nfev=80,
    )
    return build_model(solution.x)
