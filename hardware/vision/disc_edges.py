"""Measures where a coloured disc ends along each ray from its centre. Distances are in expected radii."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.hardware.vision.disc_interpolation import SampleBuffers, create_sample_buffers, interpolate_points
from messor.hardware.vision.disc_jit import jit_compiled, jit_inlined
from messor.hardware.vision.disc_sampling import RAY_COUNT, ChannelWeights, LocalFrame, get_ray_step
from messor.hardware.vision.video_reader import Image

# A profile is the chroma at regular distances along one ray.
_PROFILE_LENGTH = 22
_PROFILE_START = 0.25
_PROFILE_STEP = 0.075
_EDGE_HALF_WIDTH_PX = 1.6
_MIN_EDGE_HALF_WIDTH = 2  # in steps of a profile
_MAX_EDGE_HALF_WIDTH = 5
_MIN_EDGE_DROP = 0.25  # as a fraction of the disc's chroma
_LUMA_WEIGHTS = (0.114, 0.587, 0.299)
_LUMA_SAMPLE_COUNT = 9
_LUMA_STEP_PX = 0.8
_MIN_LUMA_RISE = 6.0  # grey levels over two steps


class EdgeBuffers(NamedTuple):
    """The output and the scratch of `measure_edges`. All but `samples` have the shape (RAY_COUNT,)."""

    edges: Floats
    dxs: NDArray[np.float32]  # in pixels per radius
    dys: NDArray[np.float32]
    starts: NDArray[np.float32]  # the distance of a ray's first sample
    steps: NDArray[np.float32]  # the distance between its samples
    best_scores: NDArray[np.float32]
    best_indices: NDArray[np.int32]
    samples: SampleBuffers  # sample `index` of `ray` is at index * RAY_COUNT + ray


@jit_compiled
def create_edge_buffers() -> EdgeBuffers:
    """Return uninitialised buffers for `measure_edges`."""
    return EdgeBuffers(
        np.empty(RAY_COUNT),
        np.empty(RAY_COUNT, np.float32),
        np.empty(RAY_COUNT, np.float32),
        np.empty(RAY_COUNT, np.float32),
        np.empty(RAY_COUNT, np.float32),
        np.empty(RAY_COUNT, np.float32),
        np.empty(RAY_COUNT, np.int32),
        create_sample_buffers(_PROFILE_LENGTH * RAY_COUNT),
    )


@jit_inlined
def measure_edges(
    image: Image,
    weights: ChannelWeights,
    x: float,
    y: float,
    frame: LocalFrame,
    radius_px: float,
    chroma: float,
    buffers: EdgeBuffers,
) -> None:
    """Write to `buffers.edges` the distances from (`x`, `y`) at which a disc of `chroma` ends, or inf."""
    half_width = round(_EDGE_HALF_WIDTH_PX / radius_px / _PROFILE_STEP)
    half_width = min(max(half_width, _MIN_EDGE_HALF_WIDTH), _MAX_EDGE_HALF_WIDTH)
    edges, dxs, dys, starts, steps, _, best_indices, samples = buffers
    values = samples.values
    for ray in range(RAY_COUNT):
        dxs[ray], dys[ray] = get_ray_step(frame, ray)
        starts[ray] = _PROFILE_START
        steps[ray] = _PROFILE_STEP
    _sample_rays(image, weights, x, y, _PROFILE_LENGTH, buffers)
    for index in range(_PROFILE_LENGTH * RAY_COUNT):
        values[index] = max(values[index], np.float32(0))
    _find_steepest_falls(half_width, np.float32(chroma), buffers)
    for ray in range(RAY_COUNT):
        if best_indices[ray] >= 0:
            edges[ray] = _locate_edge(values, ray, best_indices[ray], half_width)
            steps[ray] = _LUMA_STEP_PX / math.sqrt(dxs[ray] ** 2 + dys[ray] ** 2)
            starts[ray] = edges[ray] - _LUMA_SAMPLE_COUNT // 2 * steps[ray]
        elif _get_sample(values, ray, _PROFILE_LENGTH // 2) < 0.5 * chroma:
            edges[ray] = _PROFILE_START  # the colour fades out, or ends near the centre
        else:
            edges[ray] = np.inf
    # Cameras compress colour to half the resolution of brightness, in blocks.
    _sample_rays(image, _LUMA_WEIGHTS, x, y, _LUMA_SAMPLE_COUNT, buffers)
    for ray in range(RAY_COUNT):
        if best_indices[ray] >= 0:
            edges[ray] += _locate_luma_edge(values, ray) * steps[ray]


@jit_inlined
def _sample_rays(
    image: Image, weights: ChannelWeights, x: float, y: float, sample_count: int, buffers: EdgeBuffers
) -> None:
    """Interpolate `sample_count` points on each ray from (`x`, `y`) into `buffers.samples.values`."""
    samples = buffers.samples
    for index in range(sample_count):
        for ray in range(RAY_COUNT):
            distance = buffers.starts[ray] + np.float32(index) * buffers.steps[ray]
            samples.xs[index * RAY_COUNT + ray] = np.float32(x) + distance * buffers.dxs[ray]
            samples.ys[index * RAY_COUNT + ray] = np.float32(y) + distance * buffers.dys[ray]
    interpolate_points(image, weights, samples, sample_count * RAY_COUNT)


@jit_inlined
def _get_sample(values: NDArray[np.float32], ray: int, index: int) -> np.float32:
    """Return sample `index` of `ray`."""
    return np.float32(values[np.uint64(index * RAY_COUNT + ray)])


@jit_inlined
def _find_steepest_falls(half_width: int, chroma: np.float32, buffers: EdgeBuffers) -> None:
    """Write to `buffers.best_indices` the index of the steepest fall in each ray's profile, or -1."""
    profiles = buffers.samples.values
    best_scores = buffers.best_scores
    best_indices = buffers.best_indices
    min_drop = np.float32(_MIN_EDGE_DROP) * chroma
    for ray in range(RAY_COUNT):
        best_scores[ray] = 0
        best_indices[ray] = -1
    for index in range(half_width, _PROFILE_LENGTH - half_width):
        for ray in range(RAY_COUNT):
            inner = _get_sample(profiles, ray, index - half_width)
            drop = inner - _get_sample(profiles, ray, index + half_width)
            # The relative fall prefers the disc's outline to the edge of a shadow on it.
            score = drop / (inner + chroma)
            if (drop > min_drop) & (score > best_scores[ray]):
                best_indices[ray] = index
                best_scores[ray] = score


@jit_inlined
def _locate_edge(profiles: NDArray[np.float32], ray: int, fall_index: int, half_width: int) -> float:
    """Return the distance at which the profile of `ray` is halfway down its fall at `fall_index`."""
    index = max(fall_index - half_width - 1, 0)
    inner = max(_get_sample(profiles, ray, fall_index - half_width), _get_sample(profiles, ray, index))
    middle = (inner + _get_sample(profiles, ray, fall_index + half_width)) / 2
    while not _get_sample(profiles, ray, index) >= middle > _get_sample(profiles, ray, index + 1):
        index += 1
    before = _get_sample(profiles, ray, index)
    fraction = (before - middle) / (before - _get_sample(profiles, ray, index + 1))
    return float(_PROFILE_START + (index + fraction) * _PROFILE_STEP)


@jit_inlined
def _locate_luma_edge(lumas: NDArray[np.float32], ray: int) -> float:
    """Return the offset in steps from the middle sample of `ray` to its edge in brightness, or else 0."""
    middle = _LUMA_SAMPLE_COUNT // 2
    sign = math.copysign(1.0, _get_sample(lumas, ray, middle + 1) - _get_sample(lumas, ray, 0))
    best_rise = _MIN_LUMA_RISE
    best_offset = 0.0
    for index in range(2, _LUMA_SAMPLE_COUNT - 2):
        before = sign * float(_get_sample(lumas, ray, index) - _get_sample(lumas, ray, index - 2))
        rise = sign * float(_get_sample(lumas, ray, index + 1) - _get_sample(lumas, ray, index - 1))
        after = sign * float(_get_sample(lumas, ray, index + 2) - _get_sample(lumas, ray, index))
        offset = index - middle + (after - before) / (2 * (2 * rise - before - after))
        is_best = (rise > best_rise) & (rise > before) & (rise >= after)  # `and` would branch
        best_rise = rise if is_best else best_rise
        best_offset = offset if is_best else best_offset
    return best_offset
