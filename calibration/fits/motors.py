"""Fits one robot's wheels to logs of commands and poses, and applies the acceptance rule."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from messor.calibration.data.motor_logs import Log, compute_moves, remove_jumps
from messor.calibration.fits.acceptance import Assessment, FitRejectedError, accept_fit, compute_rms
from messor.calibration.fits.motor_estimation import estimate_noise, estimate_parameters
from messor.calibration.fits.motor_model import MotorParameters, compute_residuals, simulate_path
from messor.calibration.fits.motor_wiring import check_wiring
from messor.core.angles import Floats
from messor.core.errors import InputError

_MIN_POSE_COUNT = 30
_MAX_RELATIVE_UNCERTAINTY = 0.03
_TRAINING_FRACTION = 0.75
_MOVE_WINDOW_S = 0.8
_MOVE_TOLERANCE = 0.15  # relative to the RMS length of a move
_MAX_MOVE_NOISE = 0.15  # in the same unit, so that noise never justifies an error above 45%
# A replay accumulates noise, so two equally good models differ by about twice the error over this window.
_DRIFT_WINDOW_S = 5.0
_DRIFT_FACTOR = 2.0
_UNCHANGED_TOLERANCE = 1e-3  # a profile stores four decimals
_ADVICE = "Check those rows for slip, collisions or tracking errors, or record a longer run."


class MotorFit(NamedTuple):
    """An accepted fit, the held-out logs, and the position errors of their replay before and after it."""

    motors: MotorParameters
    gain_standard_error: float  # relative; the largest of the two gains' and the wheel base's
    noise: float  # as in a profile, for periods of NOISE_PERIOD_S
    checks: list[Log]
    check_rms_cm_before: float
    check_rms_cm: float
    faults: list[str]  # the jumps that were removed from the logs


def replay_commands(log: Log, motors: MotorParameters) -> Floats:
    """Return the poses (poses, 3) that `motors` give under the commands of `log`, from its first pose."""
    path = simulate_path(log, motors)
    moves = compute_moves(path, np.zeros(len(path), int), np.arange(len(path)))
    positions = complex(*log.poses[0, :2]) + np.exp(1j * log.poses[0, 2]) * (moves[:, 0] + 1j * moves[:, 1])
    return np.column_stack([positions.real, positions.imag, log.poses[0, 2] + moves[:, 2]])


def fit_motors(
    logs: Sequence[Log], checks: Sequence[Log], base_cm: float, previous: MotorParameters | None = None
) -> MotorFit:
    """Fit one robot's wheels to `logs`, and evaluate the fit on `checks`.

    Without `checks`, the last quarter of each log is evaluated with a fit to the rest. `previous` is the
    model that the fit replaces; the default is ideal wheels that are `base_cm` apart.
    Raises InputError if the logs do not determine the fit, or the acceptance rule rejects it.
    """
    for log in (*logs, *checks):
        if len(log.time_s) < _MIN_POSE_COUNT:
            raise InputError(
                f"{log.name} has {len(log.time_s)} poses. A fit needs {_MIN_POSE_COUNT} or more."
            )
    faults: list[str] = []
    logs = [remove_jumps(log, base_cm, faults) for log in logs]
    checks = [remove_jumps(log, base_cm, faults) for log in checks]
    try:
        check_wiring(logs, base_cm)
        motors, uncertainty = estimate_parameters(logs, base_cm)
        if not uncertainty < _MAX_RELATIVE_UNCERTAINTY:
            raise FitRejectedError(
                f"{logs[0].name}: these moves leave the gains or the wheel base uncertain by "
                f"{uncertainty:.0%}. Check the units (cm, rad and cm/s), or drive for longer, straight and "
                "turning both ways."
            )
        held_out_fit = motors
        if not checks:
            held_out_fit, _ = estimate_parameters(
                [log.select_fraction(0, _TRAINING_FRACTION) for log in logs], base_cm
            )
            checks = [log.select_fraction(_TRAINING_FRACTION, 1) for log in logs]
        previous = previous or MotorParameters(1, 1, base_cm)
        is_unchanged = np.allclose(motors, previous, atol=_UNCHANGED_TOLERANCE)
        _accept_moves(logs[0].name, checks, held_out_fit, previous, is_unchanged)
        rms_before, rms_after, _ = _accept_replay(logs[0].name, checks, held_out_fit, previous, is_unchanged)
    except InputError as error:
        raise type(error)("\n".join([str(error), *faults])) from None
    return MotorFit(
        motors, uncertainty, estimate_noise(logs, motors), checks, rms_before or 0.0, rms_after, faults
    )


def _accept_moves(
    name: str, checks: list[Log], held_out_fit: MotorParameters, previous: MotorParameters, is_unchanged: bool
) -> None:
    """Apply the acceptance rule to short moves, whose errors do not depend on the length of a log."""

    def compute_errors(motors: MotorParameters) -> Floats:
        return np.linalg.norm(compute_residuals(checks, motors, _MOVE_WINDOW_S), axis=1)

    move_rms_cm = compute_rms(compute_errors(held_out_fit._replace(left_gain=0, right_gain=0)))
    # Noise is independent between steps, whereas a model error persists and cancels in their difference.
    step_noise_cm = (
        compute_rms(np.linalg.norm(np.diff(compute_residuals(checks, held_out_fit, 0), axis=0), axis=1))
        / 2**0.5
    )
    step_s = np.median(np.concatenate([np.diff(log.time_s) for log in checks]))
    noise_cm = step_noise_cm * math.sqrt(max(1, _MOVE_WINDOW_S / step_s))
    accept_fit(
        f"the motors of {name} to moves of {_MOVE_WINDOW_S} s",
        errors_after=compute_errors(held_out_fit),
        errors_before=compute_errors(previous),
        labels=[label for log in checks for label in log.get_labels()[:-1]],
        noise_rms=min(noise_cm, max(_MAX_MOVE_NOISE * move_rms_cm, step_noise_cm)),
        tolerance=_MOVE_TOLERANCE * move_rms_cm,
        unit="cm",
        advice=_ADVICE,
        is_unchanged=is_unchanged,
    )


def _accept_replay(
    name: str, checks: list[Log], held_out_fit: MotorParameters, previous: MotorParameters, is_unchanged: bool
) -> Assessment:
    """Apply the acceptance rule to whole paths. They drift without bound, so only a regression counts."""

    def compute_errors(motors: MotorParameters) -> Floats:
        return np.concatenate(
            [np.hypot(*(replay_commands(log, motors) - log.poses)[:, :2].T) for log in checks]
        )

    # The better model's drift is the closer bound on the noise.
    drift_cm = min(
        compute_rms(np.hypot(*compute_residuals(checks, motors, _DRIFT_WINDOW_S)[:, :2].T))
        for motors in (held_out_fit, previous)
    )
    return accept_fit(
        f"the motors of {name}",
        errors_after=compute_errors(held_out_fit),
        errors_before=compute_errors(previous),
        labels=[label for log in checks for label in log.get_labels()],
        noise_rms=_DRIFT_FACTOR * drift_cm,
        tolerance=math.inf,
        unit="cm",
        advice=_ADVICE,
        is_unchanged=is_unchanged,
    )
