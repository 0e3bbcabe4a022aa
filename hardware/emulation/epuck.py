"""A model of the e-puck's stock firmware, including its parser's quirks and its lack of a watchdog.

It follows Asercom.c and the fast_2_timer camera driver of gctronic/e-puck-library for the e-puck 1, and
Asercom2.c of e-puck2/e-puck2_main-processor for the e-puck2.
"""

import math
import re
import struct
from collections import deque
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from messor.hardware.emulation.emulators import Emulator

_VERSIONS = {1: "1.2.2 August 2008 GCtronic", 2: "2.0 January 2018 GCtronic"}
_REPLY_BUFFER_BYTES = {1: 3456, 2: 4139}
_MAX_STEPS_PER_S = {1: 1000, 2: 1100}
# For grey images at zoom 4. The first is the vendor's figure, and the second is assumed.
_FRAME_RATES_HZ = {1: 8.6, 2: 15.0}
# An e-puck 1 with this word has a PO8030, which is never rotated. Its clock is divided by 4 and not by 2.
_PO8030_HARDWARE_WORD = 0xFFF7
_PO8030_FRAME_RATE_HZ = 4.3
_SENSOR_ROW_COUNT = 480
_INFRARED_COUNT = 8
_ZEROING_S = 1.5  # assumed: the firmware counts loop iterations
_SET_SPEED = 0xBC
_GET_SPEED = 0xBB
_GET_IMAGE = 0xB7
_GET_PROXIMITY = 0xB2
_GET_STEP_COUNTS = 0xAF
_GET_BATTERY = 0x9E
_MIN_OPCODE = 0x80  # a lower byte starts an ASCII command
# The sizes of the arguments that follow an opcode. Only those of _SET_SPEED have an effect here.
_ARGUMENT_SIZES = {
    1: {_SET_SPEED: 4, 0xB0: 4, 0xB4: 2},
    2: {_SET_SPEED: 4, 0xB0: 4, 0xB4: 2, 0xF6: 12, 0xF7: 19},
}

# It receives bytes. Where it sets `_busy_until_s`, it is resumed at that time with a byte that it ignores.
type _Parser = Generator[None, int]


class _CameraSettings(NamedTuple):
    """The arguments of the command J, with their power-on values."""

    mode: int = 1  # 0 is grey, and 1 is RGB565
    width: int = 40
    height: int = 40
    zoom: int = 8

    @property
    def size_bytes(self) -> int:
        return self.width * self.height * (2 if self.mode else 1)


class EPuck(Emulator):
    """An e-puck 1 or 2.

    Args:
        generation: 1 or 2.
        hardware: The version word. On an e-puck 1, 0xFFFF has a rotated camera and no battery gauge.
        frame_rate_hz: The camera's frame rate, if it is not that of the hardware.

    `infrared_offsets` are the counts that the sensors give in clear space. An e-puck2 subtracts them from
    boot, and an e-puck 1 only after the command K.
    """

    kind = "epuck"

    def __init__(
        self, generation: int = 2, hardware: int = 0xFFF7, frame_rate_hz: float | None = None
    ) -> None:
        self.generation = generation
        self.hardware = hardware
        if frame_rate_hz is None and (generation, hardware) == (1, _PO8030_HARDWARE_WORD):
            frame_rate_hz = _PO8030_FRAME_RATE_HZ
        self.frame_rate_hz = frame_rate_hz or _FRAME_RATES_HZ[generation]
        self.channels = np.zeros(16, np.int16)
        self.infrared_offsets = np.zeros(_INFRARED_COUNT, np.int16)
        self.battery_v = 4.0
        self.reset()

    @property
    def wheels(self) -> tuple[int, int]:
        return self._wheels

    def reset(self) -> None:
        self._wheels = (0, 0)
        self._requested_wheels = (0, 0)
        self._step_counts = np.zeros(2)
        self._infrared_baseline = self.infrared_offsets.copy()
        if self.generation == 1:
            self._infrared_baseline[:] = 0
        self._camera = _CameraSettings()
        self._time_s = 0.0
        self._busy_until_s: float | None = None
        self._input = deque[int]()
        self._output = bytearray(b"\x0c\x07A greeting\r\nof two lines\r\n")
        self._parser = self._parse_requests()
        next(self._parser)

    def exchange(self, data: bytes, seconds: float) -> bytes:
        self._input.extend(data)
        end_s = self._time_s + seconds
        while True:
            while self._input and self._busy_until_s is None:
                self._parser.send(self._input.popleft())
            if self._busy_until_s is None or self._busy_until_s > end_s:
                break
            self._advance_to(self._busy_until_s)
            self._busy_until_s = None
            self._parser.send(0)
        self._advance_to(end_s)
        output = bytes(self._output)
        self._output.clear()
        return output

    def _advance_to(self, time_s: float) -> None:
        """Advance the clock to `time_s`, and integrate the step counters."""
        if any(self._wheels):
            self._step_counts += np.multiply(self._wheels, time_s - self._time_s)
        self._time_s = time_s

    def _pause_until(self, time_s: float) -> _Parser:
        """Suspend the parser until `time_s`."""
        self._busy_until_s = time_s
        yield

    def _parse_requests(self) -> _Parser:
        """Consume bytes forever, dispatching each request as a binary batch or an ASCII line."""
        while True:
            first_byte = yield
            if first_byte >= _MIN_OPCODE:
                yield from self._parse_batch(first_byte)
            elif first_byte:
                yield from self._parse_line(first_byte)

    def _parse_line(self, first_byte: int) -> _Parser:
        """Consume an ASCII command that starts with `first_byte`, execute it, and queue its reply."""
        while first_byte in b"\r\n":  # a spare line ending leaves the parser waiting for a line
            first_byte = yield
        line = bytearray([first_byte])
        while (byte := (yield)) not in b"\r\n":
            line.append(byte)
        if first_byte in b"Kk":
            self._output += b"k, Starting calibration\r\n"
            yield from self._pause_until(self._time_s + _ZEROING_S)
            self._infrared_baseline = self.channels[:_INFRARED_COUNT] + self.infrared_offsets
            self._output += b"k, Calibration finished\r\n"
        else:
            self._output += self._execute_line(line.decode("latin-1")).encode() + b"\r\n"

    def _parse_batch(self, opcode: int) -> _Parser:
        """Consume and execute binary commands up to a zero byte, and queue their replies."""
        # None stands for the image, which is captured after the other values were sampled.
        replies: list[bytes | None] = []
        while opcode:
            arguments = bytearray()
            for _ in range(_ARGUMENT_SIZES[self.generation].get(opcode, 0)):
                arguments.append((yield))
            replies.append(None if opcode == _GET_IMAGE else self._execute_opcode(opcode, arguments))
            opcode = yield
        if None in replies:
            yield from self._pause_until(self._compute_capture_end_s())
        self._output += b"".join(self._render_image() if reply is None else reply for reply in replies)

    def _execute_opcode(self, opcode: int, arguments: bytearray) -> bytes:
        """Execute one binary command, and return its reply."""
        if opcode == _SET_SPEED:
            self._set_speeds(*struct.unpack("<hh", arguments))
        elif opcode == _GET_PROXIMITY:
            return struct.pack("<8H", *self._read_proximity())
        elif opcode == _GET_STEP_COUNTS:
            return self._step_counts.astype(np.int64).astype("<i2").tobytes()
        elif opcode == _GET_SPEED:
            return struct.pack("<hh", *self._requested_wheels)
        elif opcode == _GET_BATTERY:
            return struct.pack("<H", self._read_battery())
        return b""

    def _execute_line(self, line: str) -> str:
        """Execute one ASCII command, and return its reply without the line ending."""
        letter = line[0] if line[0] in "bg" else line[0].upper()
        numbers = [int(text) for text in re.findall(r",(-?[0-9]{1,4})", line)]
        if letter == "V":
            return f"v,Version {_VERSIONS[self.generation]}\r\nHW version: {self.hardware:04X}"
        if letter == "C":
            return "c,3"
        if letter == "S":
            self._wheels = (0, 0)  # E still reports the last request
            return "s"
        if letter == "D" and len(numbers) == 2:
            self._set_speeds(*numbers)
            return "d"
        if letter == "E":
            return "e,{},{}".format(*self._requested_wheels)
        if letter == "Q":
            return "q,{},{}".format(*self._step_counts.astype(np.int64).astype(np.int16))
        if letter == "N":
            return ",".join(["n", *map(str, self._read_proximity())])
        if letter == "J":
            camera = _CameraSettings(*numbers[:4])
            fits_buffer = 3 + camera.size_bytes <= _REPLY_BUFFER_BYTES[self.generation]
            self._camera = camera if fits_buffer and min(camera) >= 0 else _CameraSettings()
            return "j"
        if letter == "I":
            return ",".join(["i", *map(str, self._camera), str(self._camera.size_bytes)])
        return "z,Command not found"

    def _set_speeds(self, left: int, right: int) -> None:
        limit = _MAX_STEPS_PER_S[self.generation]
        self._requested_wheels = (left, right)
        self._wheels = (min(max(left, -limit), limit), min(max(right, -limit), limit))

    def _read_proximity(self) -> list[int]:
        counts = self.channels[:_INFRARED_COUNT] + self.infrared_offsets - self._infrared_baseline
        return counts.clip(0).tolist()

    def _read_battery(self) -> int:
        """Return the battery gauge's count. Hardware without a gauge reports 1 for good and 0 for low."""
        if self.generation == 2:
            return round(self.battery_v * 819.2)
        if self.hardware == 0xFFFF:
            return int(self.battery_v >= 3.4)
        return round(2070 + (self.battery_v - 3.4) * 490 / 0.8)

    def _compute_capture_end_s(self) -> float:
        """Return when a capture ends: at the window's last row, after the next vertical sync."""
        next_frame_index = math.floor(self._time_s * self.frame_rate_hz + 1e-9) + 1
        window_fraction = min(1, self._camera.height * self._camera.zoom / _SENSOR_ROW_COUNT)
        return (next_frame_index + window_fraction) / self.frame_rate_hz

    def _render_image(self) -> bytes:
        """Return six bands along the horizon, after a header whose sizes are truncated to a byte."""
        mode, width, height, _ = self._camera
        rows, columns = np.indices((height, width))
        is_rotated = self.hardware != _PO8030_HARDWARE_WORD and self.hardware & 3 in (0, 3)
        bands = rows * 6 // max(height, 1) if is_rotated else columns * 6 // max(width, 1)
        grey = self.channels[_INFRARED_COUNT + bands].astype(int)
        pixels = ((grey >> 3) * 0x801 | grey >> 2 << 5).astype(">u2") if mode else grey.astype(np.uint8)
        return bytes([mode % 256, width % 256, height % 256]) + pixels.tobytes()
