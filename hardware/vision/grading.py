"""Classifies discs as tokens' spots or as clutter, by their outlines and by the other discs in view."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.core.disk_cache import enable_disk_cache
from messor.hardware.vision.disc_sampling import RAY_COUNT, RAYS
from messor.hardware.vision.discs import (
    BEYOND_CIRCLE,
    CELLS_PER_FRAME,
    CHROMA,
    HUE,
    ON_CIRCLE,
    PEAK,
    RADIUS,
    X_PX,
    Y_PX,
)

REJECTED = 0
TENTATIVE = 1
CERTAIN = 2

# In rays.
_COMPLETE_RAY_COUNT = 26
_COMPLETE_ARC_LENGTH = 16
_PARTIAL_ARC_LENGTH = 14
_MAX_OVERFLOW_COUNT = 3
# In radii.
_WALL_CLEARANCE = 0.6
_REPEAT_DISTANCE = 0.15
_CONTACT_TOLERANCE = 0.2
_CONTACT_COSINE = math.cos(math.radians(30))
# Limits relative to the median of the complete discs in view.
_MIN_REFERENCE_COUNT = 3
_MAX_HUE_DEVIATION_RAD = math.radians(15)
_MIN_SATURATION_RATIO = 0.3
_MAX_RADIUS_DEVIATION = 0.12
_CLIPPED_LEVEL = 245  # from which glare changes the hue

_compiled = njit(nogil=True, error_model="numpy")


@_compiled
def _locate_centres(discs: Floats, frames: Floats, stride_px: int) -> Floats:
    """Return the arena positions (n, 2) of `discs` in radii, from the local frames at their pixels."""
    centres = np.empty((len(discs), 2))
    cell_px = stride_px * CELLS_PER_FRAME
    for index in range(len(discs)):
        row = min(max(int(discs[index, Y_PX] / cell_px), 0), frames.shape[0] - 1)
        column = min(max(int(discs[index, X_PX] / cell_px), 0), frames.shape[1] - 1)
        frame = frames[row, column]
        dx = discs[index, X_PX] - (column + 0.5) * cell_px
        dy = discs[index, Y_PX] - (row + 0.5) * cell_px
        determinant = frame[0] * frame[3] - frame[1] * frame[2]
        centres[index, 0] = frame[4] + (frame[3] * dx - frame[1] * dy) / determinant
        centres[index, 1] = frame[5] + (frame[0] * dy - frame[2] * dx) / determinant
    return centres


@_compiled
def _classify_outline(centres: Floats, index: int, states: NDArray[np.int64]) -> int:
    """Return the grade of one disc's ray `states`. Rays towards a disc that it touches count as on it."""
    for other in range(len(centres)):
        du = centres[other, 0] - centres[index, 0]
        dv = centres[other, 1] - centres[index, 1]
        distance = math.hypot(du, dv)
        if other < index and distance < _REPEAT_DISTANCE:
            return REJECTED
        if abs(distance - 2) < _CONTACT_TOLERANCE:
            for ray in range(RAY_COUNT):
                if du * RAYS[ray, 0] + dv * RAYS[ray, 1] > distance * _CONTACT_COSINE:
                    states[ray] = ON_CIRCLE
    arc_length = 0
    longest_arc = 0
    for step in range(2 * RAY_COUNT):
        arc_length = arc_length + 1 if states[step % RAY_COUNT] == ON_CIRCLE else 0
        longest_arc = max(longest_arc, arc_length)
    on_circle_count = 0
    overflow_count = 0
    for state in states:
        if state == ON_CIRCLE:
            on_circle_count += 1
        elif state == BEYOND_CIRCLE:
            overflow_count += 1
    if longest_arc < _PARTIAL_ARC_LENGTH or overflow_count > _MAX_OVERFLOW_COUNT:
        return REJECTED
    is_complete = on_circle_count >= _COMPLETE_RAY_COUNT and longest_arc >= _COMPLETE_ARC_LENGTH
    return CERTAIN if is_complete else TENTATIVE


@_compiled
def _get_median(values: Floats, grades: NDArray[np.int64], certain_count: int) -> float:
    """Return the upper median of the `values` of certain discs. NumPy's takes seconds to compile."""
    median = -np.inf
    for index in range(len(values)):
        lower_count = 0
        for other in range(len(values)):
            if grades[other] == CERTAIN and values[other] < values[index]:
                lower_count += 1
        if grades[index] == CERTAIN and lower_count <= certain_count // 2:
            median = max(median, values[index])
    return median


@_compiled
def _mark_atypical_discs(discs: Floats, grades: NDArray[np.int64]) -> None:
    """Make certain discs tentative if their size, hue or saturation is not that of the others."""
    saturations = np.empty(len(discs))
    certain_count = 0
    for index in range(len(discs)):
        saturations[index] = discs[index, CHROMA] / discs[index, PEAK]
        if grades[index] == CERTAIN:
            certain_count += 1
    if certain_count < _MIN_REFERENCE_COUNT:
        return
    radius = _get_median(discs[:, RADIUS], grades, certain_count)
    hue_rad = _get_median(discs[:, HUE], grades, certain_count)
    min_saturation = _MIN_SATURATION_RATIO * _get_median(saturations, grades, certain_count)
    for index in range(len(discs)):
        has_size = abs(discs[index, RADIUS] - radius) <= _MAX_RADIUS_DEVIATION
        has_hue = abs(discs[index, HUE] - hue_rad) <= _MAX_HUE_DEVIATION_RAD
        has_colour = has_hue and saturations[index] >= min_saturation
        if not (has_size and (has_colour or discs[index, PEAK] >= _CLIPPED_LEVEL)):
            grades[index] = min(grades[index], TENTATIVE)


@enable_disk_cache
@_compiled
def classify_discs(
    discs: Floats,
    states: NDArray[np.int64],
    frames: Floats,
    stride_px: int,
    arena_size: tuple[float, float],
    hue_tolerance_rad: float,
) -> tuple[Floats, NDArray[np.int64]]:
    """Return the arena positions (n, 2) and the grades (n,) of the results of `find_discs`.

    Positions and `arena_size` are in radii. Each of `frames` ends with the position of its cell's centre.
    """
    centres = _locate_centres(discs, frames, stride_px)
    grades = np.empty(len(discs), np.int64)
    for index in range(len(discs)):
        grades[index] = _classify_outline(centres, index, states[index])
        if abs(discs[index, HUE]) > hue_tolerance_rad:
            grades[index] = min(
                grades[index], TENTATIVE if discs[index, PEAK] >= _CLIPPED_LEVEL else REJECTED
            )
        for axis in range(2):
            if not _WALL_CLEARANCE < centres[index, axis] < arena_size[axis] - _WALL_CLEARANCE:
                grades[index] = REJECTED
    _mark_atypical_discs(discs, grades)
    return centres, grades
