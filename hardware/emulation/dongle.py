"""A wireless Thymio dongle with its network.

The robots' side follows rf.c and main.c of Mobsya/aseba-target-thymio2. The radio modules' firmware is not
published, so the channel follows IEEE 802.15.4, on which it is built: 250 kbit/s, shared by all senders, with
a random back-off before each frame. It is assumed that each message takes frames of its own, that no frame is
repeated, and that the dongle carries no more than its nominal 115200 baud.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial

from messor.hardware.emulation.emulators import Emulator
from messor.hardware.emulation.radio import Radio
from messor.hardware.emulation.thymio import split_messages
from messor.hardware.link import BITS_PER_UART_BYTE

_SERIAL_BYTE_S = BITS_PER_UART_BYTE / 115_200
_AIR_BYTE_S = 8 / 250_000
_FRAME_PAYLOAD_BYTES = 116
_FRAME_OVERHEAD_BYTES = 17  # the preamble, the headers and the checksum
_BACKOFF_UNIT_S = 320e-6  # also the time to sense the channel and to turn the radio around
_BACKOFF_UNIT_COUNT = 8
_ROBOT_POLL_INTERVAL_S = 0.01
_MAX_REORDER_DELAY_S = 0.1


class EmulatedDongle(Radio):
    """The dongle. Every robot receives every frame of the host, and loses it independently.

    Attributes:
        reorder_rate: The probability that a frame is delayed by up to 0.1 s, so that others overtake it.
    """

    def __init__(
        self, robots: Sequence[Emulator], loss_rate: float = 0.0, seed: int = 0, reorder_rate: float = 0.0
    ) -> None:
        super().__init__(robots, loss_rate, seed)
        self.reorder_rate = reorder_rate
        self._dongle_index = len(robots)
        self._send_queues = [deque[bytes]() for _ in range(len(robots) + 1)]  # of each robot, and the dongle
        self._robot_inputs = [bytearray() for _ in robots]
        self._robot_outputs = [bytearray() for _ in robots]
        self._host_input = bytearray()
        self._channel_busy_until_s = 0.0
        self._serial_busy_until_s = {"to dongle": 0.0, "to host": 0.0}
        for index in range(len(robots)):
            self._schedule_event(
                self._rng.random() * _ROBOT_POLL_INTERVAL_S, partial(self._poll_radio, index)
            )

    def _accept_input(self, data: bytes) -> None:
        self._host_input += data
        for message in split_messages(self._host_input):
            delay_s = self._reserve_serial_line("to dongle", message)
            self._schedule_event(delay_s, partial(self._queue_message, self._dongle_index, message))

    def _poll_radio(self, index: int) -> None:
        """Exchange robot `index`'s bytes with its radio module. A reply leaves with the next poll."""
        output = self._robot_outputs[index]
        output += self._advance_robot(index)
        for message in split_messages(output):
            self._queue_message(index, message)
        if self._robot_inputs[index]:
            output += self.robots[index].exchange(bytes(self._robot_inputs[index]), 0)
            self._robot_inputs[index].clear()
        self._schedule_event(_ROBOT_POLL_INTERVAL_S, partial(self._poll_radio, index))

    def _queue_message(self, sender: int, message: bytes) -> None:
        """Split `message` into frames, and let `sender` contend for the channel."""
        queue = self._send_queues[sender]
        if not queue:
            self._start_backoff(sender)
        starts = range(0, len(message), _FRAME_PAYLOAD_BYTES)
        queue.extend(message[start : start + _FRAME_PAYLOAD_BYTES] for start in starts)

    def _start_backoff(self, sender: int) -> None:
        """Schedule the next attempt of `sender` to transmit, after any frame that is on the air."""
        backoff_s = (1 + self._rng.randrange(_BACKOFF_UNIT_COUNT)) * _BACKOFF_UNIT_S
        delay_s = max(0.0, self._channel_busy_until_s - self._time_s) + backoff_s
        self._schedule_event(delay_s, partial(self._transmit_frame, sender))

    def _transmit_frame(self, sender: int) -> None:
        """Transmit the first queued frame of `sender`, unless the channel is busy."""
        queue = self._send_queues[sender]
        if self._time_s >= self._channel_busy_until_s:
            frame = queue.popleft()
            self.packet_count += 1
            delay_s = (_FRAME_OVERHEAD_BYTES + len(frame)) * _AIR_BYTE_S
            self._channel_busy_until_s = self._time_s + delay_s
            if self._rng.random() < self.reorder_rate:
                delay_s += self._rng.random() * _MAX_REORDER_DELAY_S
            self._schedule_event(delay_s, partial(self._receive_frame, sender, frame))
        if queue:
            self._start_backoff(sender)

    def _receive_frame(self, sender: int, frame: bytes) -> None:
        """Deliver a frame of the dongle to the robots, or one of a robot to the host."""
        if sender == self._dongle_index:
            for index, robot_input in enumerate(self._robot_inputs):
                if not self._is_lost(index):
                    robot_input += frame
        elif not self._is_lost(sender):
            self._schedule_event(
                self._reserve_serial_line("to host", frame), partial(self._output.extend, frame)
            )

    def _reserve_serial_line(self, direction: str, data: bytes) -> float:
        """Return the delay after which `data` has passed the USB serial port in `direction`."""
        end_s = max(self._serial_busy_until_s[direction], self._time_s) + len(data) * _SERIAL_BYTE_S
        self._serial_busy_until_s[direction] = end_s
        return end_s - self._time_s
