"""Locates a known marker near its predicted pose, many times faster than a detector could.

The marker's template is aligned with the image by Baker and Matthews' inverse compositional method. The
result is accepted only if every cell, except the corners of the border, then has the expected colour.
A warp is the homography (3, 3) from template coordinates to pixels.
"""

import functools
import math

import numpy as np
from numba import njit

from messor.core.angles import Floats
from messor.core.disk_cache import enable_disk_cache
from messor.hardware.vision.marker_detector import MarkerDetection
from messor.hardware.vision.marker_templates import (
    WARP_PARAMETER_COUNT,
    Float32s,
    MarkerTemplate,
    get_template,
)
from messor.hardware.vision.video_reader import Image

_TEMPLATE_CORNERS = ((-1, -1), (1, -1), (1, 1), (-1, 1))
_MIN_CONTRAST = 12.0  # in grey levels
_MIN_THRESHOLD_MARGIN = 0.12  # between any cell and the threshold, as a fraction of the contrast
_MAX_ITERATIONS = 16
_CONVERGENCE_PX = 0.1
_MIN_SIDE_RATIO = 0.8  # to the previous detection
_MAX_SIDE_RATIO = 1.25
_SEARCH_RADIUS_SIDES = 0.75
_SEARCH_ROTATION_COUNT = 4  # in each direction
_SEARCH_ROTATION_STEP_RAD = 0.16
# These suffice for the largest markers, which have 9 by 9 cells.
_MAX_SAMPLE_COUNT = 1024
_MAX_CELL_COUNT = 128

# Unlike the simulators, this need not be bit-identical across processors.
_compiled = functools.partial(njit, nogil=True, fastmath=True, error_model="numpy")


class TemplateAligner:
    """Aligns the markers of one dictionary. It reuses its buffers, so it is not thread-safe."""

    def __init__(self, dictionary: str) -> None:
        self._dictionary = dictionary
        self._samples = np.empty(_MAX_SAMPLE_COUNT, np.float32)
        self._scratch = np.empty(_MAX_CELL_COUNT)
        self._corners = np.empty((4, 2))

    def align_marker(
        self, grey: Image, previous: MarkerDetection, shift_x: float = 0.0, shift_y: float = 0.0
    ) -> MarkerDetection | None:
        """Return the marker of `previous` in `grey` if it has moved by about the shift in pixels, or None."""
        template = get_template(self._dictionary, previous.id, previous.side_px)
        buffers = (self._samples, self._scratch, self._corners)
        if not _locate_marker(
            grey, previous.corners, shift_x, shift_y, previous.side_px, *template, *buffers
        ):
            return None
        detection = MarkerDetection.from_corners(previous.id, self._corners.copy())
        return detection if _MIN_SIDE_RATIO < detection.side_px / previous.side_px < _MAX_SIDE_RATIO else None


@_compiled
def _sample_image(grey: Image, warp: Floats, points: Float32s, samples: Float32s) -> bool:
    """Interpolate `grey` at the warped `points` into `samples`. Return whether all lie in the image."""
    for index in range(len(points)):
        u = points[index, 0]
        v = points[index, 1]
        scale = 1 / (warp[2, 0] * u + warp[2, 1] * v + warp[2, 2])
        x = (warp[0, 0] * u + warp[0, 1] * v + warp[0, 2]) * scale
        y = (warp[1, 0] * u + warp[1, 1] * v + warp[1, 2]) * scale
        if not (0 <= x < grey.shape[1] - 1 and 0 <= y < grey.shape[0] - 1):
            return False
        left = np.uint64(x)  # unsigned indices need no check for wrap-around
        top = np.uint64(y)
        right = left + np.uint64(1)
        bottom = top + np.uint64(1)
        x_fraction = x - left
        upper = grey[top, left] * (1 - x_fraction) + grey[top, right] * x_fraction
        lower = grey[bottom, left] * (1 - x_fraction) + grey[bottom, right] * x_fraction
        samples[index] = upper + (lower - upper) * (y - top)
    return True


@_compiled
def _apply_operator(operator: Float32s, samples: Float32s, results: Floats) -> None:
    """Write the product of the matrix `operator` and the vector `samples` to the start of `results`."""
    for row in range(len(operator)):
        total = np.float32(0)
        for index in range(operator.shape[1]):
            total += operator[row, index] * samples[index]
        results[row] = total


@_compiled
def _refine_warp(
    grey: Image, warp: Floats, template: MarkerTemplate, side_px: float, samples: Float32s, scratch: Floats
) -> bool:
    """Refine `warp` by Gauss-Newton steps. Return whether it converged on the template's marker."""
    step = scratch  # the contrast, and then the errors of the warp's parameters
    for _ in range(_MAX_ITERATIONS):
        if not _sample_image(grey, warp, template.sample_points, samples):
            return False
        _apply_operator(template.fit_operator, samples, step)
        contrast = step[0]
        if contrast < _MIN_CONTRAST:
            return False
        max_error = 0.0
        for index in range(1, 1 + WARP_PARAMETER_COUNT):
            step[index] /= step[0]
            max_error = max(max_error, abs(step[index]))
        # Compose the warp with the first-order inverse of its error.
        for row in range(3):
            a, b, c = warp[row, 0], warp[row, 1], warp[row, 2]
            warp[row, 0] = a - a * step[1] - b * step[4] - c * step[7]
            warp[row, 1] = b - a * step[2] - b * step[5] - c * step[8]
            warp[row, 2] = c - a * step[3] - b * step[6]
        if max_error * side_px < 2 * _CONVERGENCE_PX:  # a side is 2 in template coordinates
            return _matches_template(template, samples, contrast, scratch)
    return False


@_compiled
def _matches_template(template: MarkerTemplate, samples: Float32s, contrast: float, levels: Floats) -> bool:
    """Return whether every white cell is clearly brighter than every black one. `levels` is scratch."""
    darkest_white = np.inf
    brightest_black = -np.inf
    cell_count = len(template.cell_weights)
    cells_per_side = round(math.sqrt(cell_count))
    _apply_operator(template.level_operator, samples, levels)
    for cell in range(cell_count):
        if cell in (0, cells_per_side - 1, cell_count - cells_per_side, cell_count - 1):
            continue  # a taller neighbour often occludes a corner of the border, which encodes nothing
        if template.cell_weights[cell] > 0:
            darkest_white = min(darkest_white, levels[cell])
        else:
            brightest_black = max(brightest_black, levels[cell])
    return darkest_white - brightest_black > 2 * _MIN_THRESHOLD_MARGIN * contrast


@_compiled
def _accumulate_levels(
    grey: Image, left: int, top: int, stride: int, weight: float, totals: Float32s
) -> None:
    """Add to `totals` (rows, columns) `weight` times the pixels `stride` apart from (`left`, `top`)."""
    for row in range(totals.shape[0]):
        y = np.uint64(top + row * stride)
        for column in range(totals.shape[1]):
            totals[row, column] += weight * grey[y, np.uint64(left + column * stride)]


@_compiled
def _search_pose_grid(grey: Image, warp: Floats, template: MarkerTemplate, side_px: float) -> None:
    """Set `warp` to the nearby shift and rotation at which the cells' centres correlate best with `grey`."""
    cell_count = len(template.cell_weights)
    x = int(warp[0, 2] + 0.5)
    y = int(warp[1, 2] + 0.5)
    stride = max(1, int(side_px / (2 * math.sqrt(cell_count))))  # half a cell
    radius = int(_SEARCH_RADIUS_SIDES * side_px)
    # The warp's Jacobian at the marker's centre is ((a, b), (c, d)).
    a = warp[0, 0] - x * warp[2, 0]
    b = warp[0, 1] - x * warp[2, 1]
    c = warp[1, 0] - y * warp[2, 0]
    d = warp[1, 1] - y * warp[2, 1]
    margin = int(max(abs(a) + abs(c), abs(b) + abs(d)) * 2) + 2  # bounds the offsets at any rotation
    rows = range(max(y - radius, margin), min(y + radius + 1, grey.shape[0] - margin), stride)
    columns = range(max(x - radius, margin), min(x + radius + 1, grey.shape[1] - margin), stride)
    correlations = np.empty((len(rows), len(columns)), np.float32)
    best_correlation = -np.inf
    for rotation in range(-_SEARCH_ROTATION_COUNT, _SEARCH_ROTATION_COUNT + 1):
        cos = math.cos(rotation * _SEARCH_ROTATION_STEP_RAD)
        sin = math.sin(rotation * _SEARCH_ROTATION_STEP_RAD)
        dx_du = a * cos + b * sin
        dx_dv = b * cos - a * sin
        dy_du = c * cos + d * sin
        dy_dv = d * cos - c * sin
        correlations.fill(0)
        for cell in range(cell_count):
            u = template.cell_centres[cell, 0]
            v = template.cell_centres[cell, 1]
            left = columns.start + min(max(round(dx_du * u + dx_dv * v), -margin), margin)
            top = rows.start + min(max(round(dy_du * u + dy_dv * v), -margin), margin)
            _accumulate_levels(grey, left, top, stride, template.cell_weights[cell], correlations)
        for row_index, row in enumerate(rows):
            for column_index, column in enumerate(columns):
                if correlations[row_index, column_index] > best_correlation:
                    best_correlation = float(correlations[row_index, column_index])
                    warp[0, 0], warp[0, 1], warp[0, 2] = dx_du, dx_dv, column
                    warp[1, 0], warp[1, 1], warp[1, 2] = dy_du, dy_dv, row
                    warp[2, 0] = warp[2, 1] = 0


@_compiled
def _fit_affine_warp(corners: Floats, shift_x: float, shift_y: float) -> Floats:
    """Return the least-squares affine warp from the template's corners to the shifted `corners` (4, 2)."""
    warp = np.zeros((3, 3))
    warp[0, 2] = shift_x
    warp[1, 2] = shift_y
    warp[2, 2] = 1
    for index, (u, v) in enumerate(_TEMPLATE_CORNERS):
        for axis in range(2):
            warp[axis, 0] += u * corners[index, axis] / 4
            warp[axis, 1] += v * corners[index, axis] / 4
            warp[axis, 2] += corners[index, axis] / 4
    return warp


@enable_disk_cache
@_compiled
def _locate_marker(
    grey: Image,
    previous_corners: Floats,
    shift_x: float,
    shift_y: float,
    side_px: float,
    sample_points: Float32s,
    fit_operator: Float32s,
    level_operator: Float32s,
    cell_centres: Float32s,
    cell_weights: Float32s,
    samples: Float32s,
    scratch: Floats,
    corners: Floats,
) -> bool:
    """Return whether the marker is near the shifted `previous_corners`, and if so write its `corners` (4, 2).

    If alignment from the predicted pose fails, it is repeated from the result of a grid search.
    """
    template = MarkerTemplate(sample_points, fit_operator, level_operator, cell_centres, cell_weights)
    for attempt in range(2):
        warp = _fit_affine_warp(previous_corners, shift_x, shift_y)
        if attempt:
            _search_pose_grid(grey, warp, template, side_px)
        if _refine_warp(grey, warp, template, side_px, samples, scratch):
            for index, (u, v) in enumerate(_TEMPLATE_CORNERS):
                scale = 1 / (warp[2, 0] * u + warp[2, 1] * v + warp[2, 2])
                for axis in range(2):
                    corners[index, axis] = (warp[axis, 0] * u + warp[axis, 1] * v + warp[axis, 2]) * scale
            return True
    return False
