"""Replays recorded trials in the kernel from their tracked poses, and returns the errors of a profile.

No controller runs in a replay. The motion follows the recorded wheel commands for HORIZON_S, and the sensors
are read at the tracked poses. So an error of the sensors cannot pass for one of the wheels, and a controller
may have a state.
"""

import functools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.calibration.data.motor_logs import Log
from messor.calibration.fits.motor_model import integrate_speeds
from messor.calibration.transfer.prediction_errors import HORIZON_S
from messor.calibration.transfer.resimulation import read_motor_logs
from messor.controllers.network import INPUT_ONE, WHEEL_COUNT
from messor.core.angles import Floats, wrap_angle
from messor.core.config import apply_overrides, flatten_dict
from messor.core.simd.vector import LANE_COUNT
from messor.hardware.deploy.program import Rule, compile_program
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.trials.trajectories import compute_pose_uncertainties, interpolate_poses
from messor.sim.robots.profile import Profile
from messor.sim.teams.batch_stepper import BatchStepper, get_pose_buffers
from messor.sim.teams.task import TeamTask

# The errors by the name of their quantity, which ends with its unit. A quantity without data is absent.
type Errors = dict[str, Floats]

_WARM_UP_S = 0.4  # of commands before a window, which bring the wheels up to speed
_MAX_WINDOW_COUNT = 640  # in all trials together
_MAX_READING_COUNT = 1600
_CACHED_OFFSET_COUNT = 4
_MAX_SAMPLE_GAP_PERIODS = 2.5
# These keys are 0 in a replay. The recorded commands have already passed the dead zone.
_ZEROED_KEYS = ("*_spread", "*_spread_deg", "*noise", "*.noise_floor", "wheels.dead_zone_cm_s")


class _Snapshots(NamedTuple):
    """The bodies of one trial at some times."""

    times_s: Floats  # (times,)
    poses: Floats  # (times, bodies, 3), interpolated where a body was hidden
    is_certain: NDArray[np.bool_]  # (times, bodies)
    seeds: NDArray[np.uint64]  # (times,) the trial's seed, which gives the patches' shades


class MotionReplay:
    """Windows of HORIZON_S from `trials`, which share one task."""

    def __init__(self, trials: Sequence[RecordedTrial]) -> None:
        task = trials[0].task
        self._task = task
        period_s = task.robot.control_period_s
        step_count = math.ceil(HORIZON_S / period_s)
        self._warm_up_count = math.ceil(_WARM_UP_S / period_s)
        self._edges_s = np.arange(-self._warm_up_count, step_count + 1) * period_s
        horizon_s = step_count * period_s
        self._logs = [read_motor_logs(trial) for trial in trials]
        self._starts = [
            _take_snapshots(trial, _select_times(trial, _MAX_WINDOW_COUNT / len(trials), horizon_s))
            for trial in trials
        ]
        self._start = _concatenate_snapshots(self._starts)
        self._end = _concatenate_snapshots(
            [
                _take_snapshots(trial, start.times_s + horizon_s)
                for trial, start in zip(trials, self._starts, strict=True)
            ]
        )
        has_commands = np.concatenate(
            [
                np.column_stack(
                    [_is_sampled(log.edges_s, start.times_s, horizon_s, period_s) for log in logs]
                )
                for logs, start in zip(self._logs, self._starts, strict=True)
            ]
        )
        is_certain = self._start.is_certain & self._end.is_certain
        robot_count = task.team.size
        self._is_robot_used = is_certain[:, :robot_count] & has_commands
        positions_cm = self._start.poses[..., :2]
        distances_cm = np.linalg.norm(
            positions_cm[:, robot_count:, None] - positions_cm[:, None, :robot_count], axis=-1
        )
        is_touching = distances_cm < task.robot.body.radius_cm + np.array(task.radii_cm)[robot_count:, None]
        is_pushed = (is_touching & self._is_robot_used[:, None]).any(axis=2)
        self._is_token_used = is_certain[:, robot_count:] & is_pushed

    def compute_errors(self, profile: Profile, clock_offset_s: float) -> Errors:
        """Return the errors at the windows' ends. The camera's times are late by `clock_offset_s`."""
        if not self._is_robot_used.any():
            return {}
        speeds_cm_s = np.concatenate(
            [
                np.stack([self._resample_speeds(log, start.times_s - clock_offset_s) for log in logs], axis=2)
                for logs, start in zip(self._logs, self._starts, strict=True)
            ]
        )
        actions = (speeds_cm_s / profile.wheels.max_speed_cm_s).astype(np.float32)
        stepper = _create_stepper(self._task, profile, profile.inputs)
        end_poses = np.empty_like(self._end.poses)
        for indices, poses, _ in _restart_batches(stepper, self._start):
            for step, step_actions in enumerate(actions[indices].swapaxes(0, 1)):
                flat_actions = np.ascontiguousarray(step_actions).reshape(LANE_COUNT, -1)
                if step == self._warm_up_count:
                    _set_poses(stepper, poses)
                    stepper.step(flat_actions, should_move=False)
                stepper.step(flat_actions)
            x, y, cos, sin = stepper.get_poses().swapaxes(0, 1)
            end_poses[indices] = np.stack([x, y, np.arctan2(sin, cos)], axis=-1)
        robot_errors, token_errors = np.split(end_poses - self._end.poses, [self._task.team.size], axis=1)
        errors = {
            "robot_position_cm": robot_errors[self._is_robot_used, :2].ravel(),
            "robot_heading_deg": np.degrees(wrap_angle(robot_errors[self._is_robot_used, 2])),
            "token_position_cm": token_errors[self._is_token_used, :2].ravel(),
        }
        return {name: values for name, values in errors.items() if values.size}

    def _resample_speeds(self, log: Log, starts_s: Floats) -> Floats:
        """Return one robot's (windows, steps, 2) mean commanded speeds in cm/s."""
        shape = (len(starts_s), len(self._edges_s), WHEEL_COUNT)
        travels_cm = np.zeros(shape)
        if len(log.speeds):
            times_s = np.ravel(starts_s[:, None] + self._edges_s)
            travels_cm = integrate_speeds(log, log.speeds, times_s).reshape(shape)
        return np.diff(travels_cm, axis=1) / self._task.robot.control_period_s


class SensorReplay:
    """Readings from `trials`, which share one task.

    Attributes:
        sensor_names: The infrared and ground sensors on the robots that the controllers used.
    """

    def __init__(self, trials: Sequence[RecordedTrial]) -> None:
        task = trials[0].task
        self._task = task
        self._trials = trials
        self._times_s = [_select_times(trial, _MAX_READING_COUNT / len(trials), 0) for trial in trials]
        signals = [[_read_signals(trial, index) for index in range(task.team.size)] for trial in trials]
        self.sensor_names = signals[0][0].names
        # The clock offset shifts the poses and not these readings, whose interpolation changes their noise.
        self._get_snapshots = functools.lru_cache(maxsize=_CACHED_OFFSET_COUNT)(self._take_shifted_snapshots)
        self._is_used = np.zeros(0, bool)
        if not self.sensor_names:
            return
        period_s = task.robot.control_period_s
        values = []
        has_readings = []
        for robots, times_s in zip(signals, self._times_s, strict=True):
            values.append(np.stack([robot.interpolate_values(times_s) for robot in robots], axis=1))
            has_readings.append(
                np.column_stack([_is_sampled(robot.times_s, times_s, 0, period_s) for robot in robots])
            )
        self._recorded = np.concatenate(values)
        self._is_used = self._get_snapshots(0).is_certain[:, : task.team.size] & np.concatenate(has_readings)

    def _take_shifted_snapshots(self, clock_offset_s: float) -> _Snapshots:
        """Return the bodies at the times of the readings, if the camera is late by `clock_offset_s`."""
        return _concatenate_snapshots(
            [
                _take_snapshots(trial, times_s + clock_offset_s)
                for trial, times_s in zip(self._trials, self._times_s, strict=True)
            ]
        )

    def compute_errors(self, profile: Profile, clock_offset_s: float) -> Errors:
        """Return the errors in percent of a signal's range. The camera is late by `clock_offset_s`."""
        if not self._is_used.any():
            return {}
        predicted = np.empty_like(self._recorded)
        stepper = _create_stepper(self._task, profile, self.sensor_names)
        for indices, _, observations in _restart_batches(stepper, self._get_snapshots(clock_offset_s)):
            predicted[indices] = observations
        errors = 100 * (predicted - self._recorded)[self._is_used]
        is_infrared = np.array([name in profile.infrared for name in self.sensor_names])
        by_kind = {"infrared_percent": errors[:, is_infrared], "ground_percent": errors[:, ~is_infrared]}
        return {name: values.ravel() for name, values in by_kind.items() if values.size}


class _Signals(NamedTuple):
    """The recorded signals of one robot."""

    names: list[str]
    times_s: Floats  # (samples,)
    values: Floats  # (samples, signals) from 0 to 1

    def interpolate_values(self, times_s: Floats) -> Floats:
        """Return the (times, signals) values at `times_s`, or zeros if there is no sample."""
        if not len(self.times_s):
            return np.zeros((len(times_s), len(self.names)))
        return np.column_stack([np.interp(times_s, self.times_s, column) for column in self.values.T])


def _read_signals(trial: RecordedTrial, robot_index: int) -> _Signals:
    """Return the signals of one robot's own infrared and ground sensors, scaled by its own counts."""
    profile = trial.rig.get_robot_profile(trial.rig.robots[robot_index])
    program = compile_program(profile, trial.controller.network, trial.controller.genomes[0], 1)
    signals = {name: signal for name, signal in program.signals.items() if signal.rule == Rule.SCALED}
    program = replace(program, signals=signals, inputs=list(range(len(signals))))
    rows = trial.read_samples(robot_index, "time_s, channels")
    values = np.array([program.compute_inputs(json.loads(channels)) for _, channels in rows])
    return _Signals(list(signals), np.array([time_s for time_s, _ in rows]), values / INPUT_ONE)


def _select_times(trial: RecordedTrial, max_count: float, margin_s: float) -> Floats:
    """Return the times of evenly spaced frames that lie `margin_s` or more before the end of `trial`."""
    times_s = trial.times[trial.times + margin_s <= trial.task.trial.duration_s]
    return times_s[:: max(1, math.ceil(len(times_s) / max_count))]


def _take_snapshots(trial: RecordedTrial, times_s: Floats) -> _Snapshots:
    """Return the bodies of `trial` at `times_s`."""
    uncertainties_cm = compute_pose_uncertainties(trial.task, trial.times, trial.poses, times_s)
    poses = interpolate_poses(trial.times, trial.poses, times_s)
    return _Snapshots(times_s, poses, uncertainties_cm == 0, np.full(len(times_s), trial.seed, np.uint64))


def _concatenate_snapshots(snapshots: list[_Snapshots]) -> _Snapshots:
    """Join the snapshots of several trials along the time axis."""
    return _Snapshots._make(map(np.concatenate, zip(*snapshots, strict=True)))


def _is_sampled(times_s: Floats, starts_s: Floats, duration_s: float, period_s: float) -> NDArray[np.bool_]:
    """Return for each start whether a robot's samples at `times_s` cover `duration_s` without a gap."""
    gaps_s = np.diff(np.concatenate([[-np.inf], times_s, [np.inf]]))
    gap_counts = np.append(0, np.cumsum(gaps_s > _MAX_SAMPLE_GAP_PERIODS * period_s))
    first = np.searchsorted(times_s, starts_s)
    last = np.searchsorted(times_s, starts_s + duration_s)
    return np.asarray(gap_counts[last + 1] == gap_counts[first])


def _create_stepper(task: TeamTask, profile: Profile, input_names: list[str]) -> BatchStepper:
    """Return arenas of `task` whose robots follow `profile` without noise, and observe `input_names`."""
    config = profile.model_dump(mode="json", exclude_none=True, exclude={"nominal", "fleet"})
    overrides: dict[str, Any] = {
        key: 0.0 for key in flatten_dict(config) if any(fnmatchcase(key, pattern) for pattern in _ZEROED_KEYS)
    }
    robot = Profile.validate_dict(apply_overrides(config, overrides | {"inputs": input_names}), "The replay")
    replay_task = task.model_copy(update={"robot": robot})
    # A slower robot keeps the task's physics step, so that the errors are continuous in its speed.
    trial_config = task.trial.model_copy(update={"physics_step_s": min(task.step_s, replay_task.step_s)})
    return BatchStepper(replay_task.model_copy(update={"trial": trial_config}), LANE_COUNT)


def _restart_batches(
    stepper: BatchStepper, snapshots: _Snapshots
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.float32]]]:
    """Restart the arenas at each batch of `snapshots`, and yield its indices, poses and observations."""
    x, y, heading = np.moveaxis(snapshots.poses, -1, 0)
    poses = np.stack([x, y, np.cos(heading), np.sin(heading)], axis=1).astype(np.float32)
    stepper.prepare_trials(snapshots.seeds, poses)
    arenas = np.arange(LANE_COUNT)
    actions = np.zeros((LANE_COUNT, stepper.task.team.size * WHEEL_COUNT), np.float32)
    for first_index in range(0, len(poses), LANE_COUNT):
        indices = np.minimum(first_index + arenas, len(poses) - 1)
        stepper.restart(arenas, indices)
        yield indices, poses[indices], stepper.step(actions, should_move=False)


def _set_poses(stepper: BatchStepper, poses: NDArray[np.float32]) -> None:
    """Move the bodies to the (arenas, 4, bodies) `poses`, and leave their wheels turning."""
    (state,) = stepper.states
    for buffer, values in zip(get_pose_buffers(state), poses.transpose(1, 2, 0), strict=True):
        buffer[:] = values
