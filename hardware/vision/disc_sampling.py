"""Samples an image along rays from a point, for the compiled search in `discs`.

Lengths are in expected radii of a disc, and directions are those of the arena.
"""

import math

import numpy as np

from messor.hardware.vision.disc_jit import jit_inlined
from messor.hardware.vision.video_reader import Image

RAY_COUNT = 32
COARSE_RAY_COUNT = 8  # an evenly spaced subset, for quick estimates
_RAY_ANGLES_RAD = np.arange(RAY_COUNT) * math.tau / RAY_COUNT
RAYS = np.column_stack([np.cos(_RAY_ANGLES_RAD), np.sin(_RAY_ANGLES_RAD)])

# A local frame maps (u, v) in radii to pixel offsets: (dx/du, dx/dv, dy/du, dy/dv).
type LocalFrame = tuple[float, float, float, float]
type ChannelWeights = tuple[float, float, float]  # of blue, green and red


@jit_inlined
def sum_weighted_channels(image: Image, weights: ChannelWeights, row: int, column: int) -> float:
    """Return the weighted sum of the channels of one pixel."""
    y = np.uint64(row)  # unsigned indices need no check for wrap-around
    x = np.uint64(column)
    return float(weights[0] * image[y, x, 0] + weights[1] * image[y, x, 1] + weights[2] * image[y, x, 2])


@jit_inlined
def read_pixel(image: Image, weights: ChannelWeights, x: float, y: float) -> float:
    """Return the weighted sum of the channels of the pixel nearest to (`x`, `y`)."""
    column = min(max(int(x + 0.5), 0), image.shape[1] - 1)
    row = min(max(int(y + 0.5), 0), image.shape[0] - 1)
    return sum_weighted_channels(image, weights, row, column)


@jit_inlined
def get_ray_step(frame: LocalFrame, ray: int) -> tuple[float, float]:
    """Return the offset in pixels of one radius along `ray`."""
    u = RAYS[ray, 0]
    v = RAYS[ray, 1]
    return frame[0] * u + frame[1] * v, frame[2] * u + frame[3] * v


@jit_inlined
def compute_ring_mean(
    image: Image, weights: ChannelWeights, x: float, y: float, frame: LocalFrame, radius: float
) -> float:
    """Return the mean of `read_pixel` at COARSE_RAY_COUNT points at `radius` around (`x`, `y`)."""
    total = 0.0
    for ray in range(0, RAY_COUNT, RAY_COUNT // COARSE_RAY_COUNT):
        dx, dy = get_ray_step(frame, ray)
        total += read_pixel(image, weights, x + radius * dx, y + radius * dy)
    return total / COARSE_RAY_COUNT
