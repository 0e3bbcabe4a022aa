"""Detects ArUco and AprilTag markers in regions of a greyscale image."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.hardware.vision.video_reader import Image

DICTIONARIES = {
    name.removeprefix("DICT_").upper(): getattr(cv2.aruco, name)
    for name in dir(cv2.aruco)
    if name.startswith("DICT_")
}
# Each of these contains the smaller dictionaries of its marker size, with the same ids.
_LARGEST_DICTIONARIES = (
    *("4X4_1000", "5X5_1000", "6X6_1000", "7X7_1000", "ARUCO_ORIGINAL", "ARUCO_MIP_36H12"),
    *("APRILTAG_36H11", "APRILTAG_36H10", "APRILTAG_25H9", "APRILTAG_16H5"),
)
BORDER_CELL_COUNT = 2  # along one side of a marker
_ROTATION_COUNT = 4
_MIN_PERIMETER_PX = 48
_MOSAIC_GAP_PX = 4
_MOSAIC_GREY_LEVEL = 160
_SHARPENING_AMOUNT = 1.5
_SHARPENING_KERNEL_PX = (9, 9)
_SHARPENING_SIGMA_PX = 2

Box = tuple[int, int, int, int]  # left, top, right and bottom in pixels


class MarkerDetection(NamedTuple):
    """One marker in one image. The centre of the top left pixel is (0, 0)."""

    id: int
    x_px: float  # the intersection of the diagonals, which is the centre under any perspective
    y_px: float
    heading_rad: float  # of the marker's top, anticlockwise in the image from the x axis
    side_px: float
    corners: Floats  # (4, 2) clockwise from the marker's top left

    @classmethod
    def from_corners(cls, marker_id: int, corners: Floats) -> Self:
        """Return the detection of a marker whose `corners` (4, 2) are clockwise from its top left."""
        (ax, ay), (bx, by), (cx, cy), (dx, dy) = corners.tolist()
        twice_area = (cx - ax) * (dy - by) - (cy - ay) * (dx - bx)
        diagonal_fraction = ((bx - ax) * (dy - by) - (by - ay) * (dx - bx)) / twice_area
        x_px = ax + diagonal_fraction * (cx - ax)
        y_px = ay + diagonal_fraction * (cy - ay)
        heading_rad = math.atan2(cy + dy - ay - by, ax + bx - cx - dx)
        side_px = math.sqrt(abs(twice_area) / 2)
        return cls(marker_id, x_px, y_px, heading_rad, side_px, corners)

    def get_distance_px(self, other: MarkerDetection) -> float:
        """Return the distance between the centres of this marker and `other`."""
        return math.hypot(self.x_px - other.x_px, self.y_px - other.y_px)


class DetectorSettings(NamedTuple):
    """The preprocessing and the thresholds of one detection pass."""

    sharpen: bool  # which blurred markers need, but which can corrupt noisy ones
    windows_px: tuple[int, int, int]  # the minimum, maximum and step of the adaptive threshold's window
    scale: int = 1


OPENCV_DEFAULT = DetectorSettings(sharpen=False, windows_px=(3, 23, 10))
SHARPENED = DetectorSettings(sharpen=True, windows_px=(3, 23, 10))
FAST_SHARPENED = DetectorSettings(sharpen=True, windows_px=(13, 13, 1))
# These are for markers with fewer than four pixels per cell.
UPSCALED = DetectorSettings(sharpen=True, windows_px=(13, 23, 10), scale=2)
FAST_UPSCALED = DetectorSettings(sharpen=True, windows_px=(17, 17, 1), scale=2)


def normalize_dictionary_name(name: str) -> str:
    """Return the key of DICTIONARIES for `name`, such as "dict_4x4_50". Raises InputError if it has none."""
    key = name.strip().upper().removeprefix("DICT_")
    if key not in DICTIONARIES:
        raise InputError(format_unknown_name("dictionary", key, DICTIONARIES))
    return key


def check_ids(dictionary: str, ids: Sequence[int]) -> None:
    """Raise InputError unless `dictionary` has a marker for each of `ids`."""
    marker_count = len(get_dictionary(dictionary).bytesList)
    if max(ids) >= marker_count:
        raise InputError(
            f"{dictionary} has no marker {max(ids)}: its ids end at {marker_count - 1}. Use a larger one."
        )


def get_dictionary(dictionary: str) -> cv2.aruco.Dictionary:
    """Return OpenCV's dictionary for a key of DICTIONARIES."""
    return cv2.aruco.getPredefinedDictionary(DICTIONARIES[dictionary])


def get_marker_cells(dictionary: str, marker_id: int) -> NDArray[np.bool_]:
    """Return the square mask of a marker's black cells, including its border."""
    codes = get_dictionary(dictionary)
    image = cv2.aruco.generateImageMarker(codes, marker_id, codes.markerSize + BORDER_CELL_COUNT)
    return np.asarray(image) == 0


def infer_dictionary(grey: Image) -> str | None:
    """Return the dictionary of the markers in `grey`, or None if it shows no marker.

    A short code also matches noise and larger markers, so each detection is weighted by its improbability.
    """
    evidence_bits = {name: _measure_evidence(grey, name) for name in _LARGEST_DICTIONARIES}
    return max(evidence_bits, key=evidence_bits.__getitem__) if any(evidence_bits.values()) else None


def _measure_evidence(grey: Image, dictionary: str) -> float:
    """Return -log2 of the probability that random patterns give as many distinct ids as `grey` shows."""
    detector = MarkerDetector(dictionary)
    valid_pattern_count = _ROTATION_COUNT * len(detector.dictionary.bytesList)
    bit_count = detector.dictionary.markerSize**2
    ids = {detection.id for detection in detector.read_all(grey)}
    return len(ids) * (bit_count - math.log2(valid_pattern_count))


class MarkerDetector:
    """Runs OpenCV's detector for the markers of one dictionary. It keeps no state between images."""

    def __init__(self, dictionary: str) -> None:
        self.dictionary = get_dictionary(dictionary)
        self._parameters = cv2.aruco.DetectorParameters()
        self._parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_CONTOUR
        self._detector = cv2.aruco.ArucoDetector(self.dictionary, self._parameters)

    def read_all(
        self, grey: Image, passes: Sequence[DetectorSettings] = (OPENCV_DEFAULT, SHARPENED)
    ) -> list[MarkerDetection]:
        """Return the markers that any of `passes` detects in the whole of `grey`, in order of id."""
        boxes = [(0, 0, grey.shape[1], grey.shape[0])]
        return remove_duplicates(
            [detection for settings in passes for detection in self.read_boxes(grey, boxes, settings)]
        )

    def read_boxes(
        self, grey: Image, boxes: Sequence[Box], settings: DetectorSettings
    ) -> list[MarkerDetection]:
        """Return the markers that lie entirely within one of `boxes`.

        The boxes are packed into one mosaic, because each call of OpenCV's detector has a fixed cost.
        """
        if not boxes:
            return []
        mosaic, origins = _pack_boxes(grey, boxes)
        detections = []
        for marker_id, corners in self._detect_corners(mosaic, settings):
            xs, ys = zip(*corners, strict=True)
            min_x, max_x = min(xs), max(xs)
            min_y, max_y = min(ys), max(ys)
            for (left, top, right, bottom), (x, y) in zip(boxes, origins, strict=True):
                if x <= min_x and y <= min_y and max_x < x + right - left and max_y < y + bottom - top:
                    image_corners = np.add(corners, (left - x, top - y))
                    detections.append(MarkerDetection.from_corners(marker_id, image_corners))
                    break
        return detections

    def _detect_corners(self, grey: Image, settings: DetectorSettings) -> list[tuple[int, list[list[float]]]]:
        """Return the id and the four corners of each marker in `grey`."""
        if settings.sharpen:
            grey = _apply_unsharp_mask(grey)
        if settings.scale > 1:
            grey = np.asarray(cv2.resize(grey, None, fx=settings.scale, fy=settings.scale), np.uint8)
        parameters = self._parameters
        (
            parameters.adaptiveThreshWinSizeMin,
            parameters.adaptiveThreshWinSizeMax,
            parameters.adaptiveThreshWinSizeStep,
        ) = settings.windows_px
        parameters.minMarkerPerimeterRate = _MIN_PERIMETER_PX / max(grey.shape)
        self._detector.setDetectorParameters(parameters)
        quadrilaterals, ids, _ = self._detector.detectMarkers(grey)
        # The shapes of both results depend on OpenCV's version, and `ids` is None if there is no marker.
        corners = (np.reshape(quadrilaterals, (-1, 4, 2)) + 0.5) / settings.scale - 0.5
        markers = zip(corners.tolist(), np.ravel(ids), strict=False)
        return [(int(marker_id), marker_corners) for marker_corners, marker_id in markers]


def remove_duplicates(detections: Sequence[MarkerDetection]) -> list[MarkerDetection]:
    """Return the first detection of each marker, in order of id. Markers that are apart may share an id."""
    detections_by_id: dict[int, list[MarkerDetection]] = {}
    for detection in detections:
        distinct = detections_by_id.setdefault(detection.id, [])
        if all(detection.get_distance_px(other) > other.side_px / 2 for other in distinct):
            distinct.append(detection)
    return [detection for marker_id in sorted(detections_by_id) for detection in detections_by_id[marker_id]]


def _apply_unsharp_mask(grey: Image) -> Image:
    blurred = cv2.GaussianBlur(grey, _SHARPENING_KERNEL_PX, _SHARPENING_SIGMA_PX)
    sharpened = cv2.addWeighted(grey, 1 + _SHARPENING_AMOUNT, blurred, -_SHARPENING_AMOUNT, 0)
    return np.asarray(sharpened, np.uint8)


def _pack_boxes(grey: Image, boxes: Sequence[Box]) -> tuple[Image, list[tuple[int, int]]]:
    """Copy `boxes` of `grey` into rows, tallest first. Return that mosaic and each box's x and y in it."""
    sizes = [
        (right - left + _MOSAIC_GAP_PX, bottom - top + _MOSAIC_GAP_PX) for left, top, right, bottom in boxes
    ]
    mosaic_width = max(max(width for width, _ in sizes), math.isqrt(sum(map(math.prod, sizes))))
    origins = [(0, 0)] * len(boxes)
    x = y = row_height = 0
    for index in sorted(range(len(boxes)), key=lambda index: -sizes[index][1]):
        width, height = sizes[index]
        if x + width > mosaic_width:
            y += row_height
            x = row_height = 0
        origins[index] = (x, y)
        x += width
        row_height = max(row_height, height)
    mosaic = np.full((y + row_height, mosaic_width), _MOSAIC_GREY_LEVEL, np.uint8)
    for (left, top, right, bottom), (x, y) in zip(boxes, origins, strict=True):
        mosaic[y : y + bottom - top, x : x + right - left] = grey[top:bottom, left:right]
    return mosaic, origins
