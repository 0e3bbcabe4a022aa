"""Detects swapped, reversed and dead motors and wrong units in motor logs, before any fit."""

from collections.abc import Sequence

import numpy as np

from messor.calibration.data.motor_logs import Log
from messor.calibration.fits.motor_model import get_window_indices, integrate_speeds
from messor.core.angles import Floats
from messor.core.errors import InputError

MAX_GAIN = 4
_MIN_GAIN = 0.2
_MIN_SINGULAR_VALUE_RATIO = 0.01
_WINDOW_S = 0.6


def check_wiring(logs: Sequence[Log], base_cm: float) -> None:
    """Raise InputError unless each wheel follows its own command in `logs`, with a plausible gain."""
    commanded_cm = []
    measured_cm = []
    for log in logs:
        first, last = get_window_indices(log, _WINDOW_S)
        commanded_travel_cm = integrate_speeds(log, log.speeds, log.time_s)
        measured_travel_cm = _measure_wheel_travel(log.poses, base_cm)
        commanded_cm.append(commanded_travel_cm[last] - commanded_travel_cm[first])
        measured_cm.append(measured_travel_cm[last] - measured_travel_cm[first])
    # gains[command, wheel] is the effect of one side's command on one side's wheel.
    gains, _, _, singular_values = np.linalg.lstsq(np.concatenate(commanded_cm), np.concatenate(measured_cm))
    name = logs[0].name
    if not singular_values[-1] > _MIN_SINGULAR_VALUE_RATIO * singular_values[0]:
        raise InputError(
            f"{name}: the two wheels' commands never differ but by a factor. Drive straight, and turn too."
        )
    if np.abs(gains).max() > MAX_GAIN:
        raise InputError(
            f"{name}: it moves far more than its commands say. Check the units: cm, rad and cm/s."
        )
    direct_gains = np.diag(gains)
    cross_gains = np.diag(gains[::-1])
    if np.abs(cross_gains).min() > max(_MIN_GAIN, np.abs(direct_gains).max()):
        cause = "its motors are swapped" if cross_gains.sum() > 0 else "its heading points backward"
        raise InputError(f"{name}: {cause}. Correct that, and repeat.")
    for side, gain in zip(("left", "right"), direct_gains, strict=True):
        if gain < -_MIN_GAIN:
            raise InputError(f"{name}: its {side} motor is reversed. Correct that, and repeat.")
        if gain < _MIN_GAIN:
            raise InputError(
                f"{name}: its {side} motor does not turn, or the units are not cm, rad and cm/s. "
                "Correct that, and repeat."
            )


def _measure_wheel_travel(poses: Floats, base_cm: float) -> Floats:
    """Return the cumulative travel (poses, 2) in cm of the left and right wheels along `poses`."""
    turns_rad = np.diff(poses[:, 2])
    steps_cm = np.diff(poses[:, :2], axis=0)
    mean_headings = poses[:-1, 2] + turns_rad / 2
    forward_cm = steps_cm[:, 0] * np.cos(mean_headings) + steps_cm[:, 1] * np.sin(mean_headings)
    wheel_steps_cm = forward_cm[:, None] + turns_rad[:, None] * (-base_cm / 2, base_cm / 2)
    return np.cumsum(np.vstack([(0, 0), wheel_steps_cm]), axis=0)
