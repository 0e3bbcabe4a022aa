"""Interpolates an image at many points at once, in loops that the compiler can vectorise."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from messor.hardware.vision.disc_jit import jit_compiled, jit_inlined
from messor.hardware.vision.disc_sampling import ChannelWeights
from messor.hardware.vision.video_reader import Image

_PIXEL_BYTES = 3
# Two adjacent pixels are loaded as two overlapping words, so no load passes the end of the image.
_RIGHT_WORD_OFFSET = 2
_RIGHT_PIXEL_SHIFT = 8  # in bits, within the right word
_WORDS_PER_POINT = 4


class SampleBuffers(NamedTuple):
    """The input, the scratch and the output of `interpolate_points`, with one element for each point."""

    xs: NDArray[np.float32]
    ys: NDArray[np.float32]
    byte_offsets: NDArray[np.int32]
    words: NDArray[np.uint32]  # (_WORDS_PER_POINT, points)
    values: NDArray[np.float32]


@jit_compiled
def create_sample_buffers(point_count: int) -> SampleBuffers:
    """Return uninitialised buffers for up to `point_count` points."""
    return SampleBuffers(
        np.empty(point_count, np.float32),
        np.empty(point_count, np.float32),
        np.empty(point_count, np.int32),
        np.empty((_WORDS_PER_POINT, point_count), np.uint32),
        np.empty(point_count, np.float32),
    )


@intrinsic
def _load_word(_: Any, image: Any, byte_offset: Any) -> Any:
    """Return the unaligned uint32 at `byte_offset` in `image`, which must be C-contiguous to compile."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        word_type = context.get_value_type(types.uint32)
        return builder.load(builder.bitcast(builder.gep(data, [args[1]]), word_type.as_pointer()), align=1)

    return (types.uint32(image, types.int64), emit_code) if image.layout == "C" else None


@jit_inlined
def _sum_packed_channels(word: np.uint32, weights: ChannelWeights) -> np.float32:
    """Return the weighted sum of the three lowest bytes of `word`, which are blue, green and red."""
    return (
        np.float32(weights[0]) * np.float32(np.int32(word & 0xFF))
        + np.float32(weights[1]) * np.float32(np.int32(word >> 8 & 0xFF))
        + np.float32(weights[2]) * np.float32(np.int32(word >> 16 & 0xFF))
    )


@jit_inlined
def interpolate_points(image: Image, weights: ChannelWeights, buffers: SampleBuffers, count: int) -> None:
    """Write the bilinear, weighted sum of channels at the first `count` points to `buffers.values`.

    `image` must be C-contiguous BGR of at least 2 by 2 pixels. The points' coordinates are overwritten.
    """
    xs, ys, byte_offsets, words, values = buffers
    row_bytes = image.shape[1] * _PIXEL_BYTES
    max_left = np.float32(image.shape[1] - 2)
    max_top = np.float32(image.shape[0] - 2)
    for index in range(count):
        left = _clamp_coordinate(xs[index], max_left)
        top = _clamp_coordinate(ys[index], max_top)
        xs[index] -= np.float32(left)
        ys[index] -= np.float32(top)
        byte_offsets[index] = top * row_bytes + left * _PIXEL_BYTES
    # These loads have their own loop, because they would keep the other two from being vectorised.
    for index in range(count):
        offset = byte_offsets[index]
        words[0, index] = _load_word(image, offset)
        words[1, index] = _load_word(image, offset + _RIGHT_WORD_OFFSET)
        words[2, index] = _load_word(image, offset + row_bytes)
        words[3, index] = _load_word(image, offset + row_bytes + _RIGHT_WORD_OFFSET)
    for index in range(count):
        upper = _sum_packed_channels(words[0, index], weights)
        upper += xs[index] * (_sum_packed_channels(words[1, index] >> _RIGHT_PIXEL_SHIFT, weights) - upper)
        lower = _sum_packed_channels(words[2, index], weights)
        lower += xs[index] * (_sum_packed_channels(words[3, index] >> _RIGHT_PIXEL_SHIFT, weights) - lower)
        values[index] = upper + ys[index] * (lower - upper)


@jit_inlined
def _clamp_coordinate(coordinate: np.float32, maximum: np.float32) -> np.int32:
    """Return `coordinate` as an index from 0 to `maximum`. NaN gives 0."""
    lower_bounded = coordinate if coordinate > np.float32(0) else np.float32(0)
    return np.int32(lower_bounded if lower_bounded < maximum else maximum)
