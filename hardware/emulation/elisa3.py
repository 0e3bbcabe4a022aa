"""A model of the Elisa-3's bootloader in front of an emulated board.

It follows stk500boot.c of gctronic/elisa3_bootloader. The durations were measured on the vendor's build under
simavr. Programming is not modelled.
"""

import functools
import operator
from collections.abc import Generator

from messor.hardware.emulation.emulators import CompiledEmulator, Emulator

LISTEN_S = 1.6  # after a reset
RECEIVE_TIMEOUT_S = 9.5  # after each received byte
EXIT_DELAY_S = 0.05
_MESSAGE_START = 0x1B
_TOKEN = 0x0E
_LEAVE_PROGRAMMING_MODE = 0x11


class Elisa3WithBootloader(Emulator):
    """An Elisa-3 whose `application` starts only after the bootloader has exited.

    With `parses_messages` false, the bootloader ignores the content of what it receives, as it does while it
    is inside an unfinished message.
    """

    kind = "elisa3"
    has_bootloader = True

    def __init__(self, application: CompiledEmulator, parses_messages: bool = True) -> None:
        self.application = application
        self.channels = application.channels
        self.battery_v = application.battery_v
        self._parses_messages = parses_messages
        self.reset()

    @property
    def wheels(self) -> tuple[int, int]:
        return self.application.wheels

    def reset(self) -> None:
        self.application.reset()
        self._remaining_s = LISTEN_S
        self._is_exiting = False
        self._parser = _parse_messages()
        next(self._parser)

    def exchange(self, data: bytes, seconds: float) -> bytes:
        reply = b""
        if self._remaining_s > 0:
            reply = self._process_input(data)
            data = b""
            bootloader_s = min(seconds, self._remaining_s)
            self._remaining_s -= bootloader_s
            seconds -= bootloader_s
        if self._remaining_s > 0:
            return reply
        self.application.battery_v = self.battery_v
        self.application.button = self.button
        return reply + self.application.exchange(data, seconds)

    def _process_input(self, data: bytes) -> bytes:
        """Pass `data` to the bootloader, and return its reply."""
        for byte in data:
            if self._is_exiting:
                break
            self._remaining_s = RECEIVE_TIMEOUT_S
            if self._parses_messages and self._parser.send(byte) == _LEAVE_PROGRAMMING_MODE:
                self._is_exiting = True
                self._remaining_s = EXIT_DELAY_S
                reply = bytes([_MESSAGE_START, 1, 0, 2, _TOKEN, _LEAVE_PROGRAMMING_MODE, 0])
                return reply + bytes([functools.reduce(operator.xor, reply)])
        return b""


def _parse_messages() -> Generator[int | None, int]:
    """Consume bytes, and yield the command of each valid STK500v2 message with sequence number 1."""
    command = None
    while True:
        first_byte = yield command
        command = None
        if first_byte != _MESSAGE_START or (yield None) != 1:
            continue
        size_bytes = bytes([(yield None), (yield None)])
        if (yield None) != _TOKEN:
            continue
        body = bytearray()
        while len(body) < max(1, int.from_bytes(size_bytes, "big")):
            body.append((yield None))
        if (yield None) == functools.reduce(operator.xor, [_MESSAGE_START, 1, *size_bytes, _TOKEN, *body]):
            command = body[0]
