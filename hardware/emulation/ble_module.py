"""A Bluetooth Low Energy serial module on a board's UART, with the timing of the Bluetooth link layer.

Packets move only at connection events. A lost packet ends its event, and is repeated at the next one.
"""

from functools import partial

from messor.hardware.emulation.emulators import Emulator
from messor.hardware.emulation.radio import Radio
from messor.hardware.link import BITS_PER_UART_BYTE

_PACKET_BYTES = 20  # the payload at the default ATT MTU
_PACKETS_PER_EVENT = 4  # assumed, in each direction
_UART_BYTE_S = BITS_PER_UART_BYTE / 57_600
_STEP_S = 0.002


class EmulatedBleModule(Radio):
    """A connected module with a connection interval of `interval_s`, in front of one `robot`."""

    def __init__(
        self, robot: Emulator, loss_rate: float = 0.0, seed: int = 0, interval_s: float = 0.015
    ) -> None:
        super().__init__([robot], loss_rate, seed)
        self._interval_s = interval_s
        self._requests = bytearray()
        self._replies = bytearray()
        self._uart_busy_until_s = 0.0
        self._schedule_event(self._rng.random() * interval_s, self._run_connection_event)
        self._step_robot()

    def _accept_input(self, data: bytes) -> None:
        self._requests += data

    def _step_robot(self) -> None:
        """Run the robot, now and after every _STEP_S."""
        self._send_over_uart(self._advance_robot(0))
        self._schedule_event(_STEP_S, self._step_robot)

    def _send_over_uart(self, data: bytes) -> None:
        """Pass the robot's `data` to the module at the UART's rate."""
        if data:
            self._uart_busy_until_s = max(self._uart_busy_until_s, self._time_s) + len(data) * _UART_BYTE_S
            self._schedule_event(self._uart_busy_until_s - self._time_s, partial(self._replies.extend, data))

    def _run_connection_event(self) -> None:
        """Let the host and the module send packets in turn, until one is lost or both have none left."""
        self._schedule_event(self._interval_s, self._run_connection_event)
        received = b""
        for _ in range(_PACKETS_PER_EVENT):
            if not (self._requests or self._replies) or self._is_lost(0):
                break
            received += self._take_packet(self._requests)
            if self._is_lost(0):
                break
            self._output += self._take_packet(self._replies)
        if received:
            self._schedule_event(len(received) * _UART_BYTE_S, partial(self._deliver_request, received))

    def _deliver_request(self, data: bytes) -> None:
        """Give the robot `data`, which has passed the UART."""
        self._send_over_uart(self.robots[0].exchange(data, 0))

    def _take_packet(self, queue: bytearray) -> bytes:
        """Remove and return the payload of one packet from `queue`."""
        packet = bytes(queue[:_PACKET_BYTES])
        del queue[:_PACKET_BYTES]
        self.packet_count += 1
        return packet
