"""The parameters of a profile that a refit may change, with their priors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from messor.core.config import flatten_dict
from messor.sim.teams.task import TeamTask

_MIN_FRICTION_MARGIN = 0.01


class RefitParameter(NamedTuple):
    """One change that applies to all dotted `keys` of a profile.

    Its coordinate is the change divided by `prior_deviation`, so the prior is a standard normal distribution.
    """

    keys: tuple[str, ...]
    prior_deviation: float  # in the keys' unit, or of the logarithm if `is_factor`
    low: float
    high: float
    is_factor: bool = False

    def change_value(self, value: float, coordinate: float) -> float:
        """Return `value` after the change at `coordinate`, within the limits."""
        change = self.prior_deviation * coordinate
        return min(max(value * math.exp(change) if self.is_factor else value + change, self.low), self.high)

    def compute_bounds(self, values: Mapping[str, float]) -> tuple[float, float]:
        """Return the coordinates, on either side of 0, beyond which no key of `values` changes further."""
        to_scale = math.log if self.is_factor else float
        scaled = [to_scale(min(max(values[key], self.low), self.high)) for key in self.keys]
        changes = (to_scale(self.low) - max(scaled), to_scale(self.high) - min(scaled))
        return changes[0] / self.prior_deviation, changes[1] / self.prior_deviation


def list_motion_parameters(task: TeamTask) -> list[RefitParameter]:
    """Return the parameters of the wheels, of contact and of each kind of token.

    The wheels' lag and delay are not among them, because a trial cannot tell those from the camera's latency.
    """
    parameters = [
        RefitParameter(("wheels.gain",), 0.2, 0.05, 2, is_factor=True),
        RefitParameter(("wheels.base_cm",), 0.1, 0.1, 200, is_factor=True),
        RefitParameter(("wheels.droop",), 0.4, 0, 1),
        RefitParameter(("body.friction",), 0.4, 0, 3),
    ]
    for name in task.kinds_present:
        # The friction must suit the number of robots that the kind needs.
        pusher_count = task.token_kinds[name].pushers
        low = pusher_count - 1 + _MIN_FRICTION_MARGIN
        parameters.append(RefitParameter((f"token_friction.{name}",), 0.2, low, pusher_count))
    return parameters


def list_sensor_parameters(task: TeamTask, recorded_names: Sequence[str]) -> list[RefitParameter]:
    """Return the parameters that all infrared sensors share, and those of each of `recorded_names`."""
    infrared = task.robot.infrared

    def list_keys(field_name: str, names: Iterable[str] = infrared) -> tuple[str, ...]:
        return tuple(f"infrared.{name}.{field_name}" for name in names)

    untabulated_names = [name for name, sensor in infrared.items() if not sensor.response]
    parameters = [
        RefitParameter(list_keys("gain"), 0.7, 0.001, 100, is_factor=True),
        RefitParameter(list_keys("range_cm"), 0.3, 0.1, 1000, is_factor=True),
        RefitParameter(list_keys("half_angle_deg"), 0.2, 5, 120, is_factor=True),
        RefitParameter(list_keys("offset"), 0.1, 0, 1),
        RefitParameter(list_keys("steepness", untabulated_names), 0.4, 0, 1),
    ]
    for name in recorded_names:
        if name in infrared:
            parameters.append(RefitParameter(list_keys("gain", [name]), 0.25, 0.001, 100, is_factor=True))
            parameters.append(RefitParameter(list_keys("offset", [name]), 0.05, 0, 1))
        else:
            parameters.append(RefitParameter((f"ground.{name}.gray_level",), 0.1, 0, 1))
    return [parameter for parameter in parameters if parameter.keys]


def get_parameter_values(task: TeamTask) -> dict[str, float]:
    """Return the profile's numbers by dotted key, with the effective values of parameters that are unset."""
    profile = task.robot
    values = {"wheels.droop": 0.0, "body.friction": 0.0}
    values |= {f"ground.{name}.gray_level": 0.5 for name in profile.ground}
    values |= {
        f"token_friction.{name}": friction
        for name, friction in zip(task.token_names, task.frictions, strict=True)
    }
    return values | {
        key: value for key, value in flatten_dict(profile.to_dict()).items() if type(value) is float
    }


def compute_changed_values(
    parameters: Sequence[RefitParameter], coordinates: Iterable[float], values: Mapping[str, float]
) -> dict[str, float]:
    """Return the new value of each dotted key whose parameters are not all at the coordinate 0."""
    changed: dict[str, float] = {}
    for parameter, coordinate in zip(parameters, coordinates, strict=True):
        for key in parameter.keys if coordinate else ():
            changed[key] = parameter.change_value(changed.get(key, values[key]), float(coordinate))
    return {key: float(value) for key, value in changed.items()}
