"""Writes synthetic measurements of any size, for timing the fits. Each function returns its path."""

from pathlib import Path

import cv2
import numpy as np

from messor.core.files import write_csv

_IMAGE_SIZE_PX = (640, 480)
_CAMERA_MATRIX = np.array([[600, 0, 320], [0, 600, 240], [0, 0, 1.0]])
_SQUARE_PX = 40
_BOARD_DISTANCE_PX = 950
_LOG_PERIOD_S = 0.05
_WHEEL_BASE_CM = 5
_LEFT_GAIN = 0.97
_RIGHT_GAIN = 1.03


def write_photos(directory: Path, photo_count: int) -> Path:
    """Write photos of a chessboard with 9 by 6 inner corners, at random poses."""
    rng = np.random.default_rng(0)
    squares = np.kron(np.indices((7, 10)).sum(axis=0) % 2, np.full((_SQUARE_PX, _SQUARE_PX), 255))
    board = np.pad(squares, _SQUARE_PX, constant_values=255).astype(np.uint8)
    board_centre = [board.shape[1] / 2, board.shape[0] / 2, 0]
    directory.mkdir()
    for index in range(photo_count):
        rotation = cv2.Rodrigues(rng.uniform(-0.5, 0.5, 3))[0]
        translation = np.append(rng.uniform(-90, 90, 2), _BOARD_DISTANCE_PX) - rotation @ board_centre
        homography = _CAMERA_MATRIX @ np.column_stack([rotation[:, :2], translation])
        cv2.imwrite(str(directory / f"{index}.png"), cv2.warpPerspective(board, homography, _IMAGE_SIZE_PX))
    return directory


def write_motor_log(path: Path, duration_s: int) -> Path:
    """Write the exact log of a robot that gets a new random command each second."""
    commands = np.random.default_rng(0).uniform(-10, 10, (2, duration_s))
    left, right = commands.repeat(round(1 / _LOG_PERIOD_S), axis=1)
    turns_rad = (_RIGHT_GAIN * right - _LEFT_GAIN * left) / _WHEEL_BASE_CM * _LOG_PERIOD_S
    steps_cm = (_RIGHT_GAIN * right + _LEFT_GAIN * left) / 2 * _LOG_PERIOD_S
    headings = np.cumsum(turns_rad)
    positions = np.cumsum(steps_cm * np.exp(1j * (headings - turns_rad / 2)))
    times_s = np.arange(len(left)) * _LOG_PERIOD_S
    columns = ("time_s", "x_cm", "y_cm", "heading_rad", "left_cm_s", "right_cm_s")
    rows = np.column_stack([times_s, positions.real, positions.imag, headings, left, right])
    write_csv(path, [dict(zip(columns, row, strict=True)) for row in rows.tolist()])
    return path


def write_infrared_samples(path: Path, row_count: int) -> Path:
    """Write noisy readings of one sensor with a cosine lobe and a range of 7 cm."""
    rng = np.random.default_rng(0)
    distances_cm = rng.integers(1, 13, row_count) / 2
    bearings_deg = rng.uniform(-180, 180, row_count)
    readings = 900 * (1 - distances_cm / 7) ** 2 * np.cos(np.radians(bearings_deg)).clip(0)
    readings += rng.uniform(0, 20, row_count)
    columns = ("sensor", "distance_cm", "bearing_deg", "reading")
    rows = np.column_stack([distances_cm, bearings_deg, readings]).tolist()
    write_csv(path, [dict(zip(columns, ["front", *row], strict=True)) for row in rows])
    return path


def write_pushes(path: Path, row_count: int) -> Path:
    """Write pushes of a small token by one robot at nearly its free speed."""
    speeds_cm_s = np.random.default_rng(0).uniform(3.6, 4, row_count).tolist()
    common = {"token": "small", "robots": 1, "free_cm_s": 4}
    write_csv(path, [common | {"pushing_cm_s": speed_cm_s} for speed_cm_s in speeds_cm_s])
    return path


def write_scored_runs(path: Path, run_count: int, controller: str) -> Path:
    """Write random scores of `run_count` runs of `controller`."""
    scores = np.random.default_rng(0).uniform(0, 0.3, run_count).tolist()
    write_csv(path, [{"controller": controller, "score": score} for score in scores])
    return path
