"""Detects the corners of a printed calibration board in images."""

import re
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from messor.core.errors import InputError
from messor.hardware.vision.marker_detector import get_dictionary, normalize_dictionary_name
from messor.hardware.vision.video_reader import Image

MIN_CORNER_COUNT = 8
_MAX_SEARCH_SIDE_PX = 1280
_REFINEMENT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 0.005)  # iterations and px


class Corners(NamedTuple):
    """The corners that one image shows, on the board and in the image."""

    board_cm: NDArray[np.float32]  # (corners, 3)
    pixels: NDArray[np.float32]  # (corners, 2)


def parse_size(option: str, text: str) -> tuple[int, int]:
    """Parse the value `text` of `option`, such as "9x6". Raises InputError unless both are 3 to 99."""
    match = re.fullmatch(r"\s*(\d{1,2})\s*[xX\u00d7*,]\s*(\d{1,2})\s*", text)
    if not match or min(map(int, match.groups())) < 3:
        raise InputError(f"{option} {text}: give two numbers from 3 to 99, such as 9x6.")
    return int(match[1]), int(match[2])


class Chessboard:
    """A chessboard with (columns, rows) inner `corners` that are `square_cm` apart."""

    advice = "--chessboard counts the inner corners, which are one fewer than the squares each way."

    def __init__(self, corners: tuple[int, int], square_cm: float) -> None:
        self._size = corners
        columns, rows = np.meshgrid(*map(np.arange, corners))
        self._points = square_cm * np.column_stack([columns.ravel(), rows.ravel(), 0 * rows.ravel()])

    def find_corners(self, grey: Image, skip_unlikely: bool = False) -> Corners | None:
        """Return all inner corners in `grey`, or None.

        `skip_unlikely` rejects an image without a board quickly, but misses some that have one.
        """
        # The search is slow at a photo's full resolution, which only the refinement needs.
        scale = min(1, _MAX_SEARCH_SIDE_PX / max(grey.shape))
        reduced = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE
        if skip_unlikely:
            flags |= cv2.CALIB_CB_FAST_CHECK
        is_detected, corners = cv2.findChessboardCorners(reduced, self._size, flags=flags)
        if not is_detected:
            return None
        grid = (np.reshape(corners, (*self._size[::-1], 2)) + 0.5) / scale - 0.5
        spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
        window = (max(2, int(spacing / 3)),) * 2
        pixels = cv2.cornerSubPix(
            grey, grid.reshape(-1, 1, 2).astype(np.float32), window, (-1, -1), _REFINEMENT_CRITERIA
        )
        return Corners(self._points.astype(np.float32), np.asarray(pixels, np.float32).reshape(-1, 2))


class Charuco:
    """A ChArUco board of (columns, rows) `squares`. The constructor raises InputError if it cannot exist.

    Before version 4.6, OpenCV began a board with an even row count on the other colour. Both are detected.
    """

    advice = "--charuco counts the squares, columns first. Check --dictionary and --marker-cm too."

    def __init__(self, squares: tuple[int, int], square_cm: float, marker_cm: float, dictionary: str) -> None:
        codes = get_dictionary(normalize_dictionary_name(dictionary))
        if marker_cm >= square_cm:
            raise InputError(f"--marker-cm {marker_cm:g}: a marker lies within a square of {square_cm:g} cm.")
        if squares[0] * squares[1] // 2 > len(codes.bytesList):
            raise InputError(
                f"--dictionary {dictionary} has too few markers for that board. Name a larger one."
            )
        boards = [cv2.aruco.CharucoBoard(squares, square_cm, marker_cm, codes)]
        if squares[1] % 2 == 0:
            boards.append(cv2.aruco.CharucoBoard(squares, square_cm, marker_cm, codes))
            boards[-1].setLegacyPattern(True)
        self._detectors = [cv2.aruco.CharucoDetector(board) for board in boards]
        self._points = np.asarray(boards[0].getChessboardCorners(), np.float32).reshape(-1, 3)

    def find_corners(self, grey: Image, skip_unlikely: bool = False) -> Corners | None:
        """Return the visible corners in `grey`, or None if they are too few or collinear.

        The search is always fast, so `skip_unlikely` has no effect.
        """
        detections = [detector.detectBoard(grey)[:2] for detector in self._detectors]
        pixels, ids = max(detections, key=lambda detection: np.size(detection[1]))
        if np.size(ids) < MIN_CORNER_COUNT:
            return None
        points = self._points[np.ravel(ids)]
        if np.linalg.matrix_rank(points - points[0], tol=1e-3) < 2:
            return None
        return Corners(points, np.asarray(pixels, np.float32).reshape(-1, 2))
