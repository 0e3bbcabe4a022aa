"""Reads the frames of a video or image file, and converts images."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from messor.core.errors import InputError

MAX_PIXELS = 120_000_000
_JPEG_QUALITY = 80
_FFMPEG_LOG_QUIET = "-8"

Image = NDArray[np.uint8]


class Frame(NamedTuple):
    """An image and the time at which it was captured."""

    time_s: float  # in a file: from the first frame, by its own timestamps
    image: Image  # (height, width, 3) BGR, upright


def disable_opencv_logging() -> None:
    """Stop OpenCV and its FFmpeg backend from printing to stderr."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _FFMPEG_LOG_QUIET)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def to_grey(image: Image) -> Image:
    """Convert a BGR `image` to greyscale."""
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)


def encode_jpeg(image: Image) -> bytes:
    """Encode `image` as JPEG."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


class VideoReader:
    """An iterable over the frames of the video or image at `path`. It can be iterated only once.

    The constructor raises InputError if the file cannot be opened. Iteration raises it if no frame can be
    decoded, or if the frames have more than MAX_PIXELS.

    Attributes:
        declared_frame_count: The number of frames according to the file's header, which may be wrong or 0.
    """

    def __init__(self, path: Path) -> None:
        try:
            path.open("rb").close()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        disable_opencv_logging()
        self.path = path
        self.declared_frame_count = 1
        self._still_image = None
        self._capture = None
        if path.suffix.lower() == ".gif" or not cv2.haveImageWriter(f"image{path.suffix}"):
            self._capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
            self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # its default depends on OpenCV's version
            self.declared_frame_count = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        elif path.stat().st_size:
            # Unlike imread, this accepts any characters in a path on Windows.
            self._still_image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)

    def __iter__(self) -> Iterator[Frame]:
        frame_count = 0
        for frame_count, frame in enumerate(self._decode_frames(), 1):
            if frame_count == 1 and frame.image[..., 0].size > MAX_PIXELS:
                raise InputError(
                    f"{self.path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
                )
            yield frame
        if not frame_count:
            raise InputError(
                f"{self.path} is not a video or an image that OpenCV can read, or it is damaged."
            )

    def _decode_frames(self) -> Iterator[Frame]:
        """Yield the frames, with times relative to the first, and then release the file."""
        if self._still_image is not None:
            yield Frame(0.0, np.asarray(self._still_image, np.uint8))
        if self._capture:
            start_ms = None
            try:
                while (image := self._capture.read()[1]) is not None:
                    time_ms = self._capture.get(cv2.CAP_PROP_POS_MSEC)
                    if start_ms is None:
                        start_ms = time_ms
                    yield Frame((time_ms - start_ms) / 1000, np.asarray(image, np.uint8))
            finally:
                self._capture.release()
