"""The e-puck 1 and 2, on the "advanced sercom" protocol of their stock firmware.

The protocol has no checksum, length or timeout. Each reply is therefore checked for plausibility, and any
error leads to a resynchronisation.
"""

import logging
import re
import struct
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from messor.core.config import CaseInsensitive, Integer, Settings
from messor.hardware.link import BITS_PER_UART_BYTE, LinkError, LinkTimeoutError
from messor.hardware.robot import REPLY_S, Identity, Reading, Robot

_SET_SPEED = b"\xbc"
_GET_PROXIMITY = b"\xb2"
_GET_BATTERY = b"\x9e"
_GET_IMAGE = b"\xb7"
_END_OF_BATCH = b"\0"
_MAX_COUNT = 4095
_LOW_BATTERY_V = 3.4
_EPUCK2_BATTERY_COUNTS_PER_V = 819.2
# An e-puck 1's battery gauge is linear: its count at _LOW_BATTERY_V, and its rise over a span of voltage.
_EPUCK1_LOW_BATTERY_COUNT = 2070
_EPUCK1_BATTERY_SPAN_COUNTS = 490
_EPUCK1_BATTERY_SPAN_V = 0.8
_SENSOR_REPLY = struct.Struct("<9H")  # eight infrared counts and the battery count
_HANDSHAKE_ATTEMPTS = 4
# Together they outlast a capture or a zeroing, during which the parser is blocked.
_STOP_ATTEMPTS = 5

_USB_ID = (0x0483, 0x5740)
_USB_SERIAL_NUMBER = "301"  # the version of its operating system, so it is the same on every robot

_PIXEL_COUNT = 6
_GREY_MODE = 0
# The e-puck2 replaces any other zoom with this one, and rejects a window that is one row high.
_ZOOM = 4
_STRIP_ROW_COUNT = 2
_FALLBACK_IMAGE_SIZE = (40, 40)
_CAMERA_SETUP_TIMEOUT_S = 1.5
# A capture waits for the next frame and can last for all of it. The slowest camera gives about 4.3 a second.
_CAPTURE_TIMEOUT_S = 2 / 4.3
_PO8030_HARDWARE_WORD = 0xFFF7

_ZEROING_TIMEOUT_S = 5.0
# Assumed: a sensor that is not zeroed reads less than this in clear space.
_MAX_CLEAR_COUNT = 500
# Longer than one step at the lowest speed of the built-in profile.
_MOTION_INTERVAL_S = 0.1

_logger = logging.getLogger(__name__)


class EPuck(Robot):
    """The e-puck's driver. Channels 0 to 7 are infrared, and 8 to 13 pixels. Commands are steps/s."""

    kind = "epuck"
    baud = 115_200
    channels = 14
    infrared = 8
    max_command = 1000
    has_watchdog = False

    class Options(Settings):
        strip: Annotated[Literal["row", "column", "none"], CaseInsensitive] | None = None
        """How the horizon lies on the camera's chip. "none" reads 40 by 40 pixels.
        Unset: as its hardware says."""
        strip_pixels: Integer = Field(120, ge=_PIXEL_COUNT, le=120)
        zero_infrared: bool = True
        """Whether an e-puck 1 zeroes its infrared sensors once after power-on, as an e-puck2 does."""

    _generation = 2
    _is_camera_rotated = False
    _is_synchronized = False
    _image_size: tuple[int, int] | None = None

    @classmethod
    def recognises(cls, usb: Any) -> bool:
        if (usb.vid, usb.pid) != _USB_ID:
            return False
        if usb.product:
            return "e-puck2" in usb.product
        return usb.serial_number == _USB_SERIAL_NUMBER  # pyserial reports no product on Windows

    def identify(self) -> Identity:
        """Perform the handshake. It stops the wheels, since resynchronising can complete an old command."""
        for _ in range(_HANDSHAKE_ATTEMPTS):
            try:
                self._synchronize_parser()
                version = self._send_line("V", r"v,Version (.*)")[1]
                hardware_word = int(self._receive_line(r"HW version: *([0-9A-Fa-f]{1,4})")[1], 16)
            except LinkTimeoutError:
                _logger.debug("%s: no reply to the e-puck handshake", self.link.port)
                continue
            self._generation = 2 if version.startswith("2.") and "2008" not in version else 1
            # The low two bits give the rotation of the older cameras. A PO8030 is always upright.
            self._is_camera_rotated = hardware_word != _PO8030_HARDWARE_WORD and hardware_word & 3 in (0, 3)
            self._image_size = None
            return Identity(f"e-puck {self._generation}, sercom {version.strip()}")
        raise LinkTimeoutError(
            f"{self.link.port} does not answer as an e-puck. Is its selector at 3, or at 8 for USB?"
        )

    def tether(self, channels: set[int]) -> None:
        """Zero an e-puck 1's infrared sensors if necessary, and start the camera if `channels` needs it."""
        # The camera boots in colour mode, so grey mode records that zeroing was done since power-on.
        needs_zeroing = (
            self._generation == 1
            and self.options.zero_infrared
            and self._get_camera_settings()[0] != _GREY_MODE
        )
        needs_camera = max(channels, default=0) >= self.infrared
        self._image_size = None
        if needs_zeroing:
            self._reset_infrared_baseline()
        if needs_zeroing or needs_camera:
            image_size = self._configure_camera()
            self._image_size = image_size if needs_camera else None

    def read(self) -> Reading:
        """Request the infrared counts, the battery and, if the camera is in use, an image, in one batch."""
        if not self._is_synchronized:
            self._synchronize_parser()
        self._is_synchronized = False
        image_request = _GET_IMAGE if self._image_size else b""
        self.link.write(_GET_PROXIMITY + _GET_BATTERY + image_request + _END_OF_BATCH)
        deadline = self.link.now() + REPLY_S + (_CAPTURE_TIMEOUT_S if self._image_size else 0)
        *channels, battery_count = _SENSOR_REPLY.unpack(self.link.read(_SENSOR_REPLY.size, deadline))
        if max(*channels, battery_count) > _MAX_COUNT:
            raise LinkTimeoutError(f"{self.link.port} sent a garbled reply.")
        if self._image_size:
            channels += self._receive_pixels(*self._image_size, deadline)
        self._is_synchronized = True
        if battery_count <= 1:  # before hardware 1.3, it reports only whether the battery is good
            return Reading(tuple(channels), None, not battery_count)
        battery_v = self._to_battery_voltage(battery_count)
        return Reading(tuple(channels), round(battery_v, 2), battery_v < _LOW_BATTERY_V)

    def drive(self, left: int, right: int) -> None:
        self.link.write(_SET_SPEED + struct.pack("<hh", left, right) + _END_OF_BATCH)

    def stop(self) -> None:
        """Send the stop command, and resynchronise the parser until the robot confirms it."""
        if self._is_synchronized:
            with suppress(LinkTimeoutError):
                self._send_line("S", "s")
        for _ in range(_STOP_ATTEMPTS):
            if self._is_synchronized:
                return
            with suppress(LinkTimeoutError):
                self._synchronize_parser()
        if not self._is_synchronized:
            raise LinkTimeoutError(f"{self.link.port} does not confirm the stop command.")

    def is_moving(self) -> bool:
        """Return whether a step counter changes. The reported speed is unusable: S does not clear it."""
        previous_counts = self._get_step_counts()
        self.link.drain(_MOTION_INTERVAL_S, _MOTION_INTERVAL_S)
        return self._get_step_counts() != previous_counts

    def _to_battery_voltage(self, battery_count: int) -> float:
        """Convert the battery gauge's count to volts."""
        if self._generation == 2:
            return battery_count / _EPUCK2_BATTERY_COUNTS_PER_V
        excess_count = battery_count - _EPUCK1_LOW_BATTERY_COUNT
        return _LOW_BATTERY_V + excess_count * _EPUCK1_BATTERY_SPAN_V / _EPUCK1_BATTERY_SPAN_COUNTS

    def _get_step_counts(self) -> tuple[str, ...]:
        """Return the left and right motors' step counters, as decimal strings."""
        return self._send_line("Q", r"q,(-?\d+),(-?\d+)").groups()

    def _get_camera_settings(self) -> tuple[int, ...]:
        """Return the mode, the width and the height."""
        return tuple(map(int, self._send_line("I", r"i,(\d{1,5}),(\d{1,5}),(\d{1,5}),.*").groups()))

    def _reset_infrared_baseline(self) -> None:
        """Make the current infrared readings the baseline. Raises LinkError if an obstacle is near."""
        counts = self.read().channels
        if (max_count := max(counts)) > _MAX_CLEAR_COUNT:
            raise LinkError(
                f"{self.link.port} cannot zero its infrared sensors: channel {counts.index(max_count)} reads "
                f"{max_count}, over {_MAX_CLEAR_COUNT}. Move it 10 cm from any obstacle, or set "
                "options.zero_infrared = false and calibrate its zero_count."
            )
        self._send_line("K", r"k, Calibration finished", _ZEROING_TIMEOUT_S)
        _logger.info("%s: zeroed the infrared sensors at the counts %s", self.link.port, counts)

    def _configure_camera(self) -> tuple[int, int]:
        """Select a grey strip along the horizon, or else the fallback image. Returns its width and height."""
        if self.options.strip in ("row", "column"):
            self._is_camera_rotated = self.options.strip == "column"
        if self.options.strip == "none":
            image_sizes = [_FALLBACK_IMAGE_SIZE]
        elif self._is_camera_rotated:
            image_sizes = [(_STRIP_ROW_COUNT, self.options.strip_pixels), _FALLBACK_IMAGE_SIZE]
        else:
            image_sizes = [(self.options.strip_pixels, _STRIP_ROW_COUNT), _FALLBACK_IMAGE_SIZE]
        for width, height in image_sizes:
            # The reply is the same if the size is rejected.
            self._send_line(f"J,{_GREY_MODE},{width},{height},{_ZOOM}", "j", _CAMERA_SETUP_TIMEOUT_S)
            if self._get_camera_settings() == (_GREY_MODE, width, height):
                _logger.info("%s: the camera sends %d by %d pixels", self.link.port, width, height)
                return width, height
        raise LinkError(f"{self.link.port}: its camera accepts neither a strip nor 40 by 40 grey pixels.")

    def _synchronize_parser(self) -> None:
        """Return the robot's parser to its initial state, and stop the wheels."""
        # The zeros close any batch and its arguments, and the X line ends a partly sent line.
        self.link.write(_END_OF_BATCH * 24 + b"X\r" + b"S\r" + b"C\r")
        self._is_synchronized = False
        # The reply to C shows that the parser is no longer blocked. The drain discards any repeated replies.
        self._receive_line(r"c,\d+")
        self.link.drain(0.1)
        self._send_line("S", "s")

    def _send_line(self, request: str, reply_pattern: str, timeout_s: float = REPLY_S) -> re.Match[str]:
        """Send an ASCII `request`, and return the first reply line that matches `reply_pattern`."""
        self._is_synchronized = False
        self.link.write(request.encode() + b"\r")  # a line feed after it would swallow the next batch
        reply = self._receive_line(reply_pattern, timeout_s)
        self._is_synchronized = True
        return reply

    def _receive_line(self, pattern: str, timeout_s: float = REPLY_S) -> re.Match[str]:
        """Skip lines until one matches `pattern`, and return the match."""
        deadline = self.link.now() + timeout_s
        while True:
            line = self.link.read_until(b"\r\n", deadline).decode("latin-1")
            if match := re.fullmatch(pattern, line, re.ASCII):
                return match

    def _receive_pixels(self, width: int, height: int, deadline: float) -> list[int]:
        """Read an image, and return six evenly spaced pixels along its middle."""
        if self.link.read(3, deadline) != bytes([_GREY_MODE, width, height]):
            raise LinkTimeoutError(f"{self.link.port} sent a garbled image.")
        image = self.link.read(width * height, deadline + width * height * BITS_PER_UART_BYTE / self.baud)
        line = image[width // 2 :: width] if self._is_camera_rotated else image[height // 2 * width :][:width]
        return [line[round(index * (len(line) - 1) / (_PIXEL_COUNT - 1))] for index in range(_PIXEL_COUNT)]
