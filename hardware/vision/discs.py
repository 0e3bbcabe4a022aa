"""Searches an image for coloured discs of a known size, in compiled code.

A pixel's chroma is its colour without its grey component. White glare does not change it until the pixel
clips, and a shadow only scales it. A disc's outline is where its chroma falls fastest along rays from its
centre, so no fixed threshold decides it. Lengths are in expected radii, and directions are the arena's.
"""

import math

import numpy as np
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.hardware.vision.disc_edges import EdgeBuffers, create_edge_buffers, measure_edges
from messor.hardware.vision.disc_fit import MAX_RADIUS, MIN_RADIUS, compute_residual, fit_circle
from messor.hardware.vision.disc_jit import compile_with_cache, jit_inlined
from messor.hardware.vision.disc_sampling import (
    COARSE_RAY_COUNT,
    RAY_COUNT,
    ChannelWeights,
    LocalFrame,
    compute_ring_mean,
    get_ray_step,
    read_pixel,
    sum_weighted_channels,
)
from messor.hardware.vision.video_reader import Image

# The states of a ray: where the colour ends along it, relative to the fitted circle.
ON_CIRCLE = 0
INSIDE_CIRCLE = 1
BEYOND_CIRCLE = 2
# The columns of a disc. HUE is in radians from the expected one, and CHROMA and PEAK are grey levels.
X_PX, Y_PX, RADIUS, HUE, CHROMA, PEAK, COLUMN_COUNT = range(7)
CELLS_PER_FRAME = 2  # grid cells, along each axis, that share one local frame

_MIN_CHROMA = 10.0  # above the colour noise of a webcam
_MAX_HUE_TANGENT = math.tan(math.radians(60))
_MAX_DISC_COUNT = 1024
_CLEARED_CELLS = 2  # on each side of a disc's centre
# The screening of a candidate. The ratios are relative to its chroma.
_INNER_DISTANCE = 0.5
_MIN_INNER_RATIO = 0.2
_OUTER_DISTANCES = (1.0, 1.15, 1.3)
_MAX_OUTER_RATIO = 0.7
_MAX_OPEN_DIRECTION_COUNT = 3  # of COARSE_RAY_COUNT; tokens that touch continue the colour
_CHECKSUM_TOLERANCE = 0.4
# The measurement of a disc.
_INTERIOR_RADIUS = 0.35
_RIM_RADIUS = 0.8
_MAX_RIM_RATIO = 1.6  # of the chroma at the rim to that in the interior; a ring has more
_MAX_CENTRING_ITERATIONS = 3
_MAX_CENTRE_SHIFT = 0.2  # beyond which the rays are cast again from the new centre
_TOLERANCE_PX = 0.25
_TOLERANCE_RADII = 0.03


@compile_with_cache
def find_discs(
    image: Image,
    along_hue: ChannelWeights,
    across_hue: ChannelWeights,
    mask: NDArray[np.uint8],
    spans: NDArray[np.int64],
    stride_px: int,
    frames: Floats,
    rejections: NDArray[np.float32],
) -> tuple[Floats, NDArray[np.int64]]:
    """Return the discs (n, COLUMN_COUNT) in `image` and the states (n, RAY_COUNT) of their rays.

    Args:
        image: A C-contiguous BGR frame.
        along_hue: The weights that project a pixel onto the expected hue.
        across_hue: The weights that project a pixel onto the normal of that hue.
        mask: (rows, columns) nonzero for each cell from which to search. It is overwritten.
        spans: (rows, 2) the start and the stop of the columns that are nonzero in each row of `mask`.
        stride_px: The distance between cells.
        frames: (rows / CELLS_PER_FRAME, columns / CELLS_PER_FRAME, 6), each starting with a LocalFrame.
        rejections: (rows, columns) the checksum of each cell at which a fit failed. That fit is not repeated
            until the image changes there or the caller writes NaN.
    """
    discs = np.empty((_MAX_DISC_COUNT, COLUMN_COUNT))
    states = np.empty((_MAX_DISC_COUNT, RAY_COUNT), np.int64)
    buffers = create_edge_buffers()
    count = 0
    for row in range(mask.shape[0]):
        row_px = min(row * stride_px, image.shape[0] - 1)
        for column in range(spans[row, 0], spans[row, 1]):
            column_px = min(column * stride_px, image.shape[1] - 1)
            chroma = sum_weighted_channels(image, along_hue, row_px, column_px)
            if chroma < _MIN_CHROMA or not mask[row, column]:
                continue
            if abs(sum_weighted_channels(image, across_hue, row_px, column_px)) > _MAX_HUE_TANGENT * chroma:
                continue
            x = float(column * stride_px)
            y = float(row * stride_px)
            parameters = frames[row // CELLS_PER_FRAME, column // CELLS_PER_FRAME]
            frame = (parameters[0], parameters[1], parameters[2], parameters[3])
            checksum = _compute_candidate_checksum(image, along_hue, x, y, frame)
            is_unchanged = abs(checksum - rejections[row, column]) < _CHECKSUM_TOLERANCE
            if math.isnan(checksum) or is_unchanged or count == _MAX_DISC_COUNT:
                continue
            disc = discs[count]
            disc[X_PX] = x
            disc[Y_PX] = y
            if _measure_disc(image, along_hue, frame, disc, states[count], buffers):
                x = disc[X_PX]
                y = disc[Y_PX]
                disc[HUE] = math.atan2(
                    compute_ring_mean(image, across_hue, x, y, frame, _INTERIOR_RADIUS), disc[CHROMA]
                )
                disc[PEAK] = 0
                for channel in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)):
                    disc[PEAK] = max(
                        disc[PEAK], compute_ring_mean(image, channel, x, y, frame, _INTERIOR_RADIUS)
                    )
                _clear_cells(mask, round(y / stride_px), round(x / stride_px))
                count += 1
            else:
                rejections[row, column] = checksum
    return discs[:count], states[:count]


@jit_inlined
def _compute_candidate_checksum(
    image: Image, weights: ChannelWeights, x: float, y: float, frame: LocalFrame
) -> float:
    """Return a checksum of the surroundings of (`x`, `y`), or NaN if they cannot be a disc.

    The colour must surround the point, and end after about a radius in most directions.
    """
    chroma = read_pixel(image, weights, x, y)
    checksum = 0.0
    open_count = 0
    for ray in range(0, RAY_COUNT, RAY_COUNT // COARSE_RAY_COUNT):
        dx, dy = get_ray_step(frame, ray)
        inner = read_pixel(image, weights, x + _INNER_DISTANCE * dx, y + _INNER_DISTANCE * dy)
        if inner < _MIN_INNER_RATIO * chroma:
            return np.nan
        min_outer = chroma
        for distance in _OUTER_DISTANCES:
            min_outer = min(min_outer, read_pixel(image, weights, x + distance * dx, y + distance * dy))
        if min_outer > _MAX_OUTER_RATIO * chroma:
            open_count += 1
            if open_count > _MAX_OPEN_DIRECTION_COUNT:
                return np.nan
        checksum += inner - min_outer
    return checksum / chroma


@jit_inlined
def _measure_disc(
    image: Image,
    weights: ChannelWeights,
    frame: LocalFrame,
    disc: Floats,
    states: NDArray[np.int64],
    buffers: EdgeBuffers,
) -> bool:
    """Refine the centre in `disc`, and fill its radius, chroma and ray `states`. Return whether it is one."""
    radius_px = math.sqrt(abs(frame[0] * frame[3] - frame[1] * frame[2]))
    tolerance = _TOLERANCE_RADII + _TOLERANCE_PX / radius_px
    edges = buffers.edges
    for _ in range(_MAX_CENTRING_ITERATIONS):
        x = disc[X_PX]
        y = disc[Y_PX]
        chroma = compute_ring_mean(image, weights, x, y, frame, _INTERIOR_RADIUS)
        if chroma < _MIN_CHROMA:
            return False
        if compute_ring_mean(image, weights, x, y, frame, _RIM_RADIUS) > _MAX_RIM_RATIO * chroma:
            return False
        measure_edges(image, weights, x, y, frame, radius_px, chroma, buffers)
        circle = fit_circle(edges, tolerance, states)
        if not MIN_RADIUS < circle[2] < MAX_RADIUS:
            return False
        disc[X_PX] += frame[0] * circle[0] + frame[1] * circle[1]
        disc[Y_PX] += frame[2] * circle[0] + frame[3] * circle[1]
        if circle[0] ** 2 + circle[1] ** 2 < _MAX_CENTRE_SHIFT**2:
            disc[RADIUS] = circle[2]
            disc[CHROMA] = chroma
            for ray in range(RAY_COUNT):
                residual = compute_residual(edges, ray, circle)
                states[ray] = INSIDE_CIRCLE if residual < 0 else BEYOND_CIRCLE
                if abs(residual) < tolerance:
                    states[ray] = ON_CIRCLE
            return True
    return False


@jit_inlined
def _clear_cells(mask: NDArray[np.uint8], centre_row: int, centre_column: int) -> None:
    """Exclude the cells around a disc's centre from the rest of the search."""
    for row in range(
        max(centre_row - _CLEARED_CELLS, 0), min(centre_row + _CLEARED_CELLS + 1, mask.shape[0])
    ):
        for column in range(
            max(centre_column - _CLEARED_CELLS, 0), min(centre_column + _CLEARED_CELLS + 1, mask.shape[1])
        ):
            mask[row, column] = 0
