"""Encodes scenes and camera frames as video files."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, cast

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from messor.core.files import replace_atomically
from messor.reports.frame_painter import FramePainter
from messor.reports.scene import Scene

_FRAME_RATE_HZ = 30
_PLAYBACK_SPEED = 6
# Keeps rounding errors from selecting the frame after the one at the requested time.
_TIME_TOLERANCE = 1e-9


class _Codec(NamedTuple):
    """An FFmpeg encoder and its settings."""

    name: str
    pixel_format: str
    options: dict[str, str]


_CODECS = {
    ".mp4": _Codec("libx264", "yuv420p", {"preset": "ultrafast"}),  # browsers play H.264
    ".avi": _Codec("mjpeg", "yuvj420p", {"qmax": "4"}),
}


def write_video(scene: Scene, path: Path) -> None:
    """Write `scene` as a video that plays faster than real time. The suffix of `path` selects the codec."""
    write_frames(_render_frames(scene), _FRAME_RATE_HZ, path)


def write_frames(images: Iterator[NDArray[np.uint8]], rate_hz: float, path: Path) -> None:
    """Encode (height, width, 3) BGR `images` of one size as the video file `path`.

    Raises OSError if the file cannot be written completely.
    """
    codec = _CODECS[path.suffix.lower()]
    first_image = next(images)
    # Chroma subsampling needs even dimensions.
    height, width = (size - size % 2 for size in first_image.shape[:2])
    with replace_atomically(path) as temporary_path, av.open(f"file:{temporary_path}", "w") as container:
        stream = cast(
            av.VideoStream,
            container.add_stream(codec.name, Fraction(rate_hz).limit_denominator(1001), codec.options),
        )
        stream.width = width
        stream.height = height
        stream.pix_fmt = codec.pixel_format
        for image in itertools.chain([first_image], images):
            container.mux(stream.encode(_to_video_frame(image[:height, :width], codec)))
        container.mux(stream.encode())


def _to_video_frame(image: NDArray[np.uint8], codec: _Codec) -> av.VideoFrame:
    """Return the BGR `image` as a frame for `codec`."""
    if codec.pixel_format != "yuv420p":
        return av.VideoFrame.from_ndarray(image, format="bgr24")
    # FFmpeg takes longer to convert a frame than to encode it.
    planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), np.uint8)
    return av.VideoFrame.from_ndarray(planes, format=codec.pixel_format)


def _render_frames(scene: Scene) -> Iterator[NDArray[np.uint8]]:
    """Yield the video's BGR images. The last one shows the end of the trial."""
    painter = FramePainter(scene)
    time_step = scene.clock.per_second * _PLAYBACK_SPEED / _FRAME_RATE_HZ
    frame_indices = np.searchsorted(scene.times, np.arange(0, scene.times[-1], time_step) - _TIME_TOLERANCE)
    for frame_index in [*frame_indices, len(scene.times) - 1]:
        image = painter.paint_frame(frame_index)
        caption = f"{scene.times[frame_index]:.0f} {scene.clock.unit}"
        cv2.putText(image, caption, (14, 32), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 0, 0), 1, cv2.LINE_AA)
        yield image
