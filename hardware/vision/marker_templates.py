"""Precomputes the linear operators with which `template_alignment` aligns and decodes one marker.

Template coordinates (u, v) run from -1 to 1 across the marker, rightward and downward.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from messor.core.angles import Floats
from messor.hardware.vision.marker_detector import get_marker_cells

WARP_PARAMETER_COUNT = 8
_SIZES_PER_OCTAVE = 2
_SAMPLES_PER_CELL = 3
# The standard deviation of the assumed Gaussian blur.
_BLUR_PX = 1.0
_MIN_BLUR_CELLS = 0.2
_MIN_PERSPECTIVE_SIDE_PX = 64  # below it, fitting the perspective adds more noise than it removes bias

Float32s = NDArray[np.float32]


class MarkerTemplate(NamedTuple):
    """One marker at one size. The operators apply to the grey levels at `sample_points`."""

    sample_points: Float32s  # (samples, 2)
    fit_operator: Float32s  # (9, samples) gives the contrast, then the contrast times each error of the warp
    level_operator: Float32s  # (cells, samples) gives the deblurred grey level of each cell
    cell_centres: Float32s  # (cells, 2)
    cell_weights: Float32s  # (cells,) positive for white and negative for black, with a sum of 0


def get_template(dictionary: str, marker_id: int, side_px: float) -> MarkerTemplate:
    """Return the cached template of a marker whose side is about `side_px`."""
    return _create_template(dictionary, marker_id, round(_SIZES_PER_OCTAVE * math.log2(side_px)))


@functools.lru_cache(1024)
def _create_template(dictionary: str, marker_id: int, size_index: int) -> MarkerTemplate:
    """Return the template of a marker whose side is 2 ** (`size_index` / _SIZES_PER_OCTAVE) pixels."""
    is_black = get_marker_cells(dictionary, marker_id)
    side_px = 2 ** (size_index / _SIZES_PER_OCTAVE)
    cells_per_side = len(is_black)
    blur = max(2 * _BLUR_PX / side_px, 2 * _MIN_BLUR_CELLS / cells_per_side)
    # One more sample at each end lies in the white margin.
    inner_sample_count = _SAMPLES_PER_CELL * cells_per_side
    coordinates = np.linspace(-1, 1, inner_sample_count + 2) * (1 + 1 / inner_sample_count)
    edge_distances = (coordinates[:, None] - np.linspace(-1, 1, cells_per_side + 1)) / blur
    density = np.exp(-(edge_distances**2) / 2) / math.sqrt(math.tau)
    # Along one axis: each cell's blurred contribution to each sample, and its first and second derivatives.
    coverage = -np.diff(ndtr(edge_distances))
    slope = -np.diff(density / blur)
    curvature = -np.diff(-edge_distances * density)

    def render_marker(row_kernel: Floats, column_kernel: Floats) -> Floats:
        return -(row_kernel @ is_black @ column_kernel.T).ravel()

    sample_points = _create_grid(coordinates)
    u, v = sample_points.T
    du = render_marker(coverage, slope)
    dv = render_marker(slope, coverage)
    perspective = -(u * du + v * dv) if side_px >= _MIN_PERSPECTIVE_SIDE_PX else np.zeros_like(u)
    warp_terms = [du * u, du * v, du, dv * u, dv * v, dv, perspective * u, perspective * v]
    # These absorb uneven lighting and a blur other than the assumed one, which would otherwise bias the warp.
    lighting_terms = [np.ones_like(u), u, v]
    blur_terms = [render_marker(curvature, coverage), render_marker(coverage, curvature)]
    basis = np.array([render_marker(coverage, coverage), *warp_terms, *lighting_terms, *blur_terms])
    arrays = (
        sample_points,
        (np.linalg.pinv(basis @ basis.T, hermitian=True) @ basis)[: 1 + WARP_PARAMETER_COUNT],
        _create_level_operator(coverage),
        _create_grid(np.linspace(-1, 1, 2 * cells_per_side + 1)[1::2]),
        is_black.mean() - is_black.ravel(),
    )
    return MarkerTemplate(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def _create_grid(coordinates: Floats) -> Floats:
    """Return all pairs (n * n, 2) of `coordinates` (n,), in row-major order."""
    return np.column_stack([axis.ravel() for axis in np.meshgrid(coordinates, coordinates)])


def _create_level_operator(coverage: Floats) -> NDArray[np.floating]:
    """Return the least-squares inverse of the separable blur `coverage`, with the margin as a free level."""
    axis_operator = np.linalg.pinv(np.column_stack([coverage, 1 - coverage.sum(axis=1)]))[:-1]
    return np.kron(axis_operator, axis_operator)
