"""Captures frames from live cameras: USB devices and network streams."""

import re
import sys
import threading
import time
from abc import ABC, abstractmethod
from typing import Self

import cv2
import numpy as np

from messor.core.errors import HardwareError
from messor.hardware.rig.vision_config import CameraConfig
from messor.hardware.vision.video_reader import Frame, disable_opencv_logging

_OPEN_TIMEOUT_MS = 8000
_STREAM_TIMEOUT_MS = 3000
_READ_TIMEOUT_S = 0.25
_RECONNECT_DELAY_S = 0.25


class Camera(ABC):
    """A source of live frames."""

    @abstractmethod
    def read(self) -> Frame | None:
        """Return the newest unread frame, timed on the rig's clock, or None after a short timeout."""

    def close(self) -> None:  # noqa: B027
        """Release the device."""


def is_live(source: str) -> bool:
    """Return whether `source` is a camera's index, device path or URL, as opposed to a file."""
    return bool(re.fullmatch(r"\d{1,3}|/dev/.+|[A-Za-z][A-Za-z0-9]+://.+", source))


def strip_credentials(source: int | str) -> str:
    """Return `source` in a form that is safe to display, which for a URL is its scheme and host.

    Cameras accept passwords before the host, in the path and in the query.
    """
    if not (url := re.fullmatch(r"(\w+://)(?:[^/?#]*@)?([^/?#]*)(.*)", str(source), re.DOTALL)):
        return str(source)
    scheme, host, remainder = url.groups()
    # A later "@" may end a password that contains a slash, so `host` may be part of the credentials.
    return scheme if "@" in remainder else scheme + host


class LiveCamera(Camera):
    """A camera that a background thread reads continuously, so that no frame ages in a buffer.

    `source` is an index, a device path or a URL. `size_px` and `rate_hz` are requested from a local device.
    The constructor raises HardwareError if the camera cannot be opened.
    """

    def __init__(
        self, source: int | str, size_px: tuple[int, int] = (1920, 1080), rate_hz: float = 30
    ) -> None:
        disable_opencv_logging()
        self._source = str(source)
        self._size_px = size_px
        self._rate_hz = rate_hz
        self._latest_frame: Frame | None = None
        self._frame_available = threading.Condition()
        self._stop_requested = threading.Event()
        if not is_live(self._source) or not (capture := self._open_capture()).isOpened():
            raise HardwareError(
                f"Cannot open the camera {strip_credentials(source)}. "
                "Give its number, device or URL, and close other programs that use it."
            )
        self._thread = threading.Thread(target=self._run_capture_loop, args=(capture,), daemon=True)
        self._thread.start()

    @classmethod
    def from_config(cls, config: CameraConfig) -> Self:
        """Open the camera that a rig's `config` describes."""
        return cls(config.source, (config.width_px, config.height_px), config.rate_hz)

    def read(self) -> Frame | None:
        with self._frame_available:
            self._frame_available.wait_for(lambda: self._latest_frame, _READ_TIMEOUT_S)
            frame = self._latest_frame
            self._latest_frame = None
        return frame

    def close(self) -> None:
        self._stop_requested.set()
        self._thread.join(_OPEN_TIMEOUT_MS / 1000)

    def _open_capture(self) -> cv2.VideoCapture:
        """Return a new capture of the source, which is not open if the camera is unavailable."""
        if "://" in self._source:
            timeouts = [
                cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
                _OPEN_TIMEOUT_MS,
                cv2.CAP_PROP_READ_TIMEOUT_MSEC,
                _STREAM_TIMEOUT_MS,
            ]
            # Decoding on several threads would delay the frames.
            return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, [*timeouts, cv2.CAP_PROP_N_THREADS, 1])
        device = int(self._source) if self._source.isdigit() else self._source
        capture = cv2.VideoCapture(device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # USB is too slow for raw 1080p
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._size_px[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._size_px[1])
        capture.set(cv2.CAP_PROP_FPS, self._rate_hz)
        return capture

    def _run_capture_loop(self, capture: cv2.VideoCapture) -> None:
        """Publish each frame until the camera is closed, and reconnect whenever a read fails."""
        while not self._stop_requested.is_set():
            is_grabbed = capture.grab()
            time_s = time.monotonic()
            if is_grabbed and (image := capture.retrieve()[1]) is not None:
                with self._frame_available:
                    self._latest_frame = Frame(time_s, np.asarray(image, np.uint8))
                    self._frame_available.notify()
            elif not self._stop_requested.wait(_RECONNECT_DELAY_S):
                capture.release()
                capture = self._open_capture()
        capture.release()
