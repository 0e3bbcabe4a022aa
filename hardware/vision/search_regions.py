"""Selects the regions of a frame in which a new marker may have appeared.

Images are compared on a grid of cells, each of which is the mean of CELL_PX by CELL_PX pixels.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from messor.hardware.vision.marker_detector import Box, MarkerDetection
from messor.hardware.vision.video_reader import Image

CELL_PX = 8
_MIN_CELL_CHANGE = 0.14  # of a cell's level, relative to its surroundings
_MIN_CHANGED_FRACTION = 0.2  # of the cells under a marker that has appeared
_MAX_WINDOW_CELLS = 15  # so that the sum over a square window fits in a byte
_DARK_LEVEL = 16  # added to grey levels, so that noise in black areas is no change
_SHADOW_CELLS = 5  # a gain that is uniform over this many cells is a change of lighting
# Edges are counted in blocks of a quarter of a marker's side.
_MIN_EDGE_CONTRAST = 24  # grey levels within one block
_EDGE_WINDOW_BLOCKS = (5, 5)
_MIN_EDGE_BLOCK_COUNT = 17  # within that window
_OWN_EDGE_RADIUS = 0.9  # in marker sides, within which edges belong to a marker that is already detected
_TILE_ROW_COUNT = 4
_TILE_COLUMN_COUNT = 6
_TILE_MARGIN_SIDES = 1.6
_TILE_MARGIN_PX = 8


class ChangeDetector:
    """Finds the cells whose pattern differs from a reference, which starts as the frame `grey`."""

    def __init__(self, grey: Image) -> None:
        self._reference = _normalize_lighting(reduce_resolution(grey, CELL_PX))

    def detect_changes(self, cells: Image, region: Box) -> Image:
        """Return the mask of the `cells` in `region` that changed, and copy those into the reference."""
        left, top, right, bottom = (edge_px // CELL_PX for edge_px in region)
        window = np.s_[top : bottom + 1, left : right + 1]
        changed = np.zeros_like(cells)
        if cells[window].size:
            levels = _normalize_lighting(cells[window])
            changed[window] = np.abs(levels - self._reference[window]) > _MIN_CELL_CHANGE
            np.copyto(self._reference[window], levels, where=changed[window] > 0)
        return changed

    def clear_markers(self, detections: Sequence[MarkerDetection]) -> None:
        """Make the reference uniform under `detections`, so that a marker's return there is a change."""
        fill_markers(self._reference, detections, radius_sides=1, cell_px=CELL_PX, value=1)


def select_textured_boxes(
    half_image: Image,
    boxes: list[Box],
    changed: Image,
    side_px: float,
    detections: list[MarkerDetection],
    shape: tuple[int, ...],
) -> list[Box]:
    """Return the regions of `boxes` that have as many edges and changed cells as a new marker would.

    The outline of a hand has too few edges, and clutter beside a moving robot has too few changes.

    Args:
        half_image: The frame at half its resolution.
        boxes: The candidate regions, in pixels of the frame.
        changed: The mask of changed cells.
        side_px: The typical side of a marker.
        detections: The markers that are already detected, whose edges are ignored.
        shape: The shape of the frame.
    """
    stride = max(2, round(side_px / 8))  # the side of a block in `half_image`
    block_px = 2 * stride
    edges = np.zeros_like(half_image[::stride, ::stride])
    kernel = np.ones((stride + 1, stride + 1), np.uint8)
    for box in boxes:
        left, top, right, bottom = (edge_px // block_px for edge_px in box)
        patch = half_image[top * stride : (bottom + 1) * stride, left * stride : (right + 1) * stride]
        if patch.size:
            contrasts = cv2.morphologyEx(patch, cv2.MORPH_GRADIENT, kernel)[::stride, ::stride]
            edges[top : bottom + 1, left : right + 1] = contrasts > _MIN_EDGE_CONTRAST
    fill_markers(edges, detections, _OWN_EDGE_RADIUS, block_px, value=0)
    is_textured = cv2.boxFilter(edges, -1, _EDGE_WINDOW_BLOCKS, normalize=False) >= _MIN_EDGE_BLOCK_COUNT
    window_cells = min(max(2, round(side_px / CELL_PX)), _MAX_WINDOW_CELLS)
    changed_counts = cv2.boxFilter(changed, -1, (window_cells, window_cells), normalize=False)
    is_new = changed_counts >= _MIN_CHANGED_FRACTION * window_cells**2
    is_new_block = cv2.resize(is_new.view(np.uint8), edges.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    return find_bounding_boxes(np.asarray(is_textured & is_new_block, np.uint8), side_px, block_px, shape)


def get_tile(index: int, region: Box, side_px: float, shape: tuple[int, ...]) -> Box:
    """Return a tile of `region`, cyclically by `index`. Tiles overlap by more than a marker of `side_px`."""
    row, column = divmod(index % (_TILE_ROW_COUNT * _TILE_COLUMN_COUNT), _TILE_COLUMN_COUNT)
    width = (region[2] - region[0]) / _TILE_COLUMN_COUNT
    height = (region[3] - region[1]) / _TILE_ROW_COUNT
    margin = _TILE_MARGIN_SIDES * side_px + _TILE_MARGIN_PX
    left = region[0] + column * width
    top = region[1] + row * height
    return clip_box((left, top, left + width + margin, top + height + margin), shape)


def fill_markers(
    grid: Image | NDArray[np.float32],
    detections: Sequence[MarkerDetection],
    radius_sides: float,
    cell_px: int,
    value: float,
) -> None:
    """Set the cells of `grid` within `radius_sides` marker sides of each of `detections` to `value`."""
    for detection in detections:
        centre = (round(detection.x_px / cell_px), round(detection.y_px / cell_px))
        cv2.circle(grid, centre, math.ceil(radius_sides * detection.side_px / cell_px), value, cv2.FILLED)


def find_bounding_boxes(mask: Image, margin_px: float, cell_px: int, shape: tuple[int, ...]) -> list[Box]:
    """Return the box of each connected region of the cells in `mask`, after dilation by `margin_px`."""
    kernel_size = 2 * math.ceil(margin_px / cell_px) + 1
    dilated = cv2.dilate(mask, np.ones((kernel_size, kernel_size), np.uint8))
    contours = cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [
        clip_box([cell_px * edge for edge in (x, y, x + width + 1, y + height + 1)], shape)
        for x, y, width, height in map(cv2.boundingRect, contours)
    ]


def reduce_resolution(grey: Image, factor: int) -> Image:
    """Return `grey` reduced by `factor`, a power of 2. Repeated halving is much faster than one resize."""
    for _ in range(factor.bit_length() - 1):
        height, width = (max(1, size // 2) for size in grey.shape)
        halved = cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        grey = np.asarray(halved, np.uint8)
    return grey


def clip_box(box: Sequence[float], shape: tuple[int, ...]) -> Box:
    """Return `box` in whole pixels, within an image of `shape`, and with at least one pixel."""
    height, width = shape
    left = min(max(int(box[0]), 0), width - 1)
    top = min(max(int(box[1]), 0), height - 1)
    right = min(max(int(box[2]), left + 1), width)
    bottom = min(max(int(box[3]), top + 1), height)
    return left, top, right, bottom


def _normalize_lighting(cells: Image) -> NDArray[np.float32]:
    """Return each cell's level relative to its surroundings, which a soft shadow does not change."""
    levels = cells.astype(np.float32) + _DARK_LEVEL
    return np.asarray(levels / cv2.blur(levels, (_SHADOW_CELLS, _SHADOW_CELLS)), np.float32)
