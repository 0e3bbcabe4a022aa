"""Logs of wheel commands and of the poses that followed: their CSV format and their outliers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d

from messor.calibration.data.tables import Origin, check_rows, read_table, write_table
from messor.calibration.fits.acceptance import check_outlier_count, find_outliers, format_labels
from messor.core.angles import Floats
from messor.core.errors import InputError

MAX_LOG_S = 7200
POSE_COLUMNS = ("x_cm", "y_cm", "heading_rad")
_SPEED_COLUMNS = ("left_cm_s", "right_cm_s")
_TIME_DECIMALS = 6
_MAX_SPEED_RATIO = 10  # of a command to the 90th percentile of all that are not 0
_MEDIAN_STEP_COUNT = 5
_MIN_JUMP = 0.05  # in wheel bases
_RESPONSE_TIME_S = 0.6  # within which a change of command can explain a change of velocity
_MAX_WHEEL_GAIN = 1.5


class Log(NamedTuple):
    """One run of one robot."""

    name: str
    edges_s: Floats  # (intervals + 1,)
    speeds: Floats  # (intervals, 2) nominal, left and right, in cm/s
    time_s: Floats  # (poses,)
    poses: Floats  # (poses, 3) with the heading unwrapped
    lines: NDArray[np.int_] | None = None  # (poses,) if it was read from a file

    def select_fraction(self, start: float, end: float) -> Log:
        """Return the log with only the poses from the fraction `start` of them to the fraction `end`."""
        selection = slice(int(start * len(self.time_s)), int(end * len(self.time_s)))
        lines = None if self.lines is None else self.lines[selection]
        return self._replace(time_s=self.time_s[selection], poses=self.poses[selection], lines=lines)

    def get_labels(self) -> list[str]:
        """Return the line or time of each pose, for messages."""
        if self.lines is None:
            return [f"{time_s:.2f} s of {self.name}" for time_s in self.time_s]
        return [f"line {line} of {self.name}" for line in self.lines.tolist()]


def read_log(path: Path) -> tuple[Log, Origin]:
    """Read a motor log. In a row whose pose is empty, the robot was not seen."""
    table, origin = read_table(path, ("time_s", *POSE_COLUMNS, *_SPEED_COLUMNS), nullable=POSE_COLUMNS)
    time_s = table.numbers["time_s"]
    if len(reversals := np.flatnonzero(np.diff(time_s) <= 0)):
        raise InputError(
            f"{path}, line {table.lines[reversals[0] + 1]}: time_s does not rise. Give each run a file."
        )
    if np.ptp(time_s) > MAX_LOG_S:
        raise InputError(
            f"{path} spans {np.ptp(time_s):,.0f} s, over the limit of {MAX_LOG_S:,}. Is time_s in seconds?"
        )
    speeds = np.column_stack([table.numbers[name] for name in _SPEED_COLUMNS])
    max_speed = _MAX_SPEED_RATIO * np.quantile(np.abs(speeds[speeds != 0]), 0.9) if speeds.any() else 0
    for name, column in zip(_SPEED_COLUMNS, speeds.T, strict=True):
        check_rows(path, table, name, np.abs(column) > max_speed, "That is far beyond the other commands.")
    poses = np.column_stack([table.numbers[name] for name in POSE_COLUMNS])
    has_pose = np.isfinite(poses).all(axis=1)
    if (is_partial := ~has_pose & np.isfinite(poses).any(axis=1)).any():
        raise InputError(
            f"{path}, line {table.lines[np.argmax(is_partial)]}: the pose has an empty cell. Fill in all of "
            f"{', '.join(POSE_COLUMNS)}, or none."
        )
    poses = poses[has_pose]
    poses[:, 2] = np.unwrap(poses[:, 2])
    return Log(
        str(path), time_s, speeds[1:], time_s[has_pose], poses, np.array(table.lines)[has_pose]
    ), origin


def write_log(path: Path, log: Log, origin: Origin) -> None:
    """Write `log` with a row for each pose and for each change of command."""
    edges_s = log.edges_s.round(_TIME_DECIMALS)
    pose_times_s = log.time_s.round(_TIME_DECIMALS)
    time_s = np.union1d(edges_s, pose_times_s)
    poses = np.full((len(time_s), 3), np.nan)
    poses[np.searchsorted(time_s, pose_times_s)] = log.poses
    # The wheels have no command before the first edge or after the last.
    speeds = np.pad(log.speeds, ((1, 1), (0, 0)))[np.searchsorted(edges_s, time_s)]
    names = ("time_s", *POSE_COLUMNS, *_SPEED_COLUMNS)
    write_table(path, dict(zip(names, (time_s, *poses.T, *speeds.T), strict=True)), origin)


def compute_moves(poses: Floats, first: NDArray[np.intp], last: NDArray[np.intp]) -> Floats:
    """Return (moves, 3) displacements from the poses `first` to `last`, in the frame of each first pose."""
    x, y, turn = (poses[last] - poses[first]).T
    move = (x + 1j * y) * np.exp(-1j * poses[first, 2])
    return np.column_stack([move.real, move.imag, turn])


def remove_jumps(log: Log, base_cm: float, faults: list[str]) -> Log:
    """Return `log` with each jump replaced by the median of the adjacent steps, and name them in `faults`.

    A jump is a step between two poses that neither the adjacent steps nor a change of command explain, as
    when a tracker errs or a robot is lifted. Raises FitRejectedError if there are too many.
    """
    indices = np.arange(len(log.time_s) - 1)
    steps = compute_moves(log.poses, indices, indices + 1)
    durations_s = np.diff(log.time_s)
    period_s = float(np.median(durations_s))
    velocities = steps / durations_s[:, None]
    median_velocities = median_filter(velocities, (_MEDIAN_STEP_COUNT, 1), mode="mirror")
    deviations_cm_s = np.linalg.norm((velocities - median_velocities) * (1, 1, base_cm / 2), axis=1)

    commands = log.speeds[np.searchsorted(log.edges_s, log.time_s[1:]).clip(1, len(log.speeds)) - 1]
    window_size = min(2 * round(_RESPONSE_TIME_S / period_s) + 1, len(indices))
    command_ranges = maximum_filter1d(commands, window_size, 0) - minimum_filter1d(commands, window_size, 0)
    # Over a gap in the log the velocity may change freely, so a long step counts only as one period.
    scales_s = np.minimum(durations_s, period_s)
    is_jump = find_outliers(deviations_cm_s * scales_s, _MIN_JUMP * base_cm)
    is_jump &= deviations_cm_s > _MAX_WHEEL_GAIN * command_ranges.max(axis=1)
    if not is_jump.any():
        return log

    labels = np.array(log.get_labels()[1:])[is_jump].tolist()
    check_outlier_count(f"the motors of {log.name}", labels, len(steps), "Check the tracking.")
    faults.append(f"The pose jumps at {format_labels(labels)}. The fit ignores those steps.")
    steps[is_jump] = median_velocities[is_jump] * durations_s[is_jump, None]
    headings = log.poses[0, 2] + np.append(0, np.cumsum(steps[:, 2]))
    moves = (steps[:, 0] + 1j * steps[:, 1]) * np.exp(1j * headings[:-1])
    positions = complex(*log.poses[0, :2]) + np.append(0, np.cumsum(moves))
    return log._replace(poses=np.column_stack([positions.real, positions.imag, headings]))
