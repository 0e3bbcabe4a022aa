"""The model of a robot's wheels that the motor fit uses, and its errors on a log."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from messor.calibration.data.motor_logs import Log, compute_moves
from messor.core.angles import Floats

_INTEGRATION_STEP_S = 0.01
_TIME_TOLERANCE_S = 1e-6


class MotorParameters(NamedTuple):
    """One robot's wheels. The field names are also keys of a profile's `measured` tables."""

    left_gain: float
    right_gain: float
    base_cm: float
    left_lag_s: float = 0.0
    right_lag_s: float = 0.0
    delay_s: float = 0.0
    left_dead_zone_cm_s: float = 0.0
    right_dead_zone_cm_s: float = 0.0

    @property
    def gains(self) -> tuple[float, float]:
        return self.left_gain, self.right_gain

    @property
    def lags_s(self) -> tuple[float, float]:
        return self.left_lag_s, self.right_lag_s

    @property
    def dead_zones_cm_s(self) -> tuple[float, float]:
        return self.left_dead_zone_cm_s, self.right_dead_zone_cm_s


def simulate_path(log: Log, motors: MotorParameters) -> Floats:
    """Return the poses (poses, 3) at `log.time_s` that its commands give, starting from the origin."""
    start_s = min(log.edges_s[0], log.time_s[0])
    times_s = np.arange(start_s, log.time_s[-1] + 2 * _INTEGRATION_STEP_S, _INTEGRATION_STEP_S)
    speeds_cm_s = log.speeds * (np.abs(log.speeds) >= motors.dead_zones_cm_s) * motors.gains
    travels_cm = integrate_speeds(log, speeds_cm_s, times_s - motors.delay_s).T
    left_cm, right_cm = map(_apply_lag, travels_cm, motors.lags_s, strict=True)
    headings = (right_cm - left_cm) / motors.base_cm
    positions = np.cumsum(np.diff(left_cm + right_cm) / 2 * np.exp(0.5j * (headings[1:] + headings[:-1])))
    columns = (np.append(0, positions.real), np.append(0, positions.imag), headings)
    return np.column_stack([np.interp(log.time_s, times_s, column) for column in columns])


def integrate_speeds(log: Log, speeds_cm_s: Floats, times_s: Floats) -> Floats:
    """Return both wheels' travel (times, 2) in cm by `times_s`, given their speeds in `log`'s intervals."""
    totals_cm = np.cumsum(np.vstack([(0, 0), speeds_cm_s * np.diff(log.edges_s)[:, None]]), axis=0)
    return np.column_stack([np.interp(times_s, log.edges_s, wheel_cm) for wheel_cm in totals_cm.T])


def compute_residuals(logs: Sequence[Log], motors: MotorParameters, window_s: float) -> Floats:
    """Return the errors (windows, 3) in cm of the moves that `motors` predict over `window_s`.

    The columns are forward, leftward, and the turn as the travel of one wheel.
    """
    errors = []
    for log in logs:
        first, last = get_window_indices(log, window_s)
        predicted_moves = compute_moves(simulate_path(log, motors), first, last)
        errors.append(predicted_moves - compute_moves(log.poses, first, last))
    return np.concatenate(errors) * (1, 1, motors.base_cm / 2)


def get_window_indices(log: Log, window_s: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the index of each pose but the last, and that of the first pose at least `window_s` later.

    A window has at least one step, and ends early at the end of the log.
    """
    first = np.arange(len(log.time_s) - 1)
    last = np.searchsorted(log.time_s, log.time_s[:-1] + window_s - _TIME_TOLERANCE_S)
    return first, np.clip(last, first + 1, len(first))


def _apply_lag(travel_cm: Floats, lag_s: float) -> Floats:
    """Return `travel_cm` after a first-order low-pass filter whose mean delay is `lag_s`."""
    pole = lag_s / (lag_s + _INTEGRATION_STEP_S)
    return np.asarray(lfilter([1 - pole], [1, -pole], travel_cm))
