"""Serves emulators on ptys in real time, with the bandwidth and latency of real links."""

import contextlib
import math
import os
import time
import tty
from collections import deque
from collections.abc import Iterator, Sequence

from messor.hardware.drivers import get_driver_class
from messor.hardware.emulation.emulators import Emulator
from messor.hardware.emulation.periodic_thread import call_periodically
from messor.hardware.link import BITS_PER_UART_BYTE

_POLL_INTERVAL_S = 0.001
_PACKET_BYTES = 16
_READ_BYTES = 4096
_MAX_STEP_S = 1.0  # limits the emulated time that follows a stall of the serving thread


class _DelayLine:
    """One direction of a link. It delays bytes by their transmission time at `baud`, plus `latency_s`."""

    def __init__(self, baud: float, latency_s: float) -> None:
        self._byte_duration_s = BITS_PER_UART_BYTE / baud
        self._latency_s = latency_s
        self._busy_until_s = 0.0
        self._packets = deque[tuple[float, bytes]]()  # with their arrival times

    def send_bytes(self, data: bytes, now_s: float) -> bytes:
        """Enqueue `data`, and return the bytes that have arrived by `now_s`."""
        for start in range(0, len(data), _PACKET_BYTES):
            packet = data[start : start + _PACKET_BYTES]
            self._busy_until_s = max(self._busy_until_s, now_s) + len(packet) * self._byte_duration_s
            self._packets.append((self._busy_until_s + self._latency_s, packet))
        delivered = b""
        while self._packets and self._packets[0][0] <= now_s:
            delivered += self._packets.popleft()[1]
        return delivered


class PtyPort:
    """A pty at `path` that leads to an emulator. While `in_range` is false, all traffic is dropped."""

    def __init__(self, emulator: Emulator, round_trip_s: float = 0.0, boot_s: float | None = None) -> None:
        """Create the pty, with a round-trip latency of `round_trip_s`.

        With `boot_s`, opening the port resets the emulator, which then discards its input for that long.
        """
        self.emulator = emulator
        self.in_range = True
        self._boot_s = boot_s
        self._master, slave = os.openpty()
        tty.setraw(slave)
        self.path = os.ttyname(slave)
        os.close(slave)
        os.set_blocking(self._master, False)
        baud = math.inf if emulator.has_link_timing else get_driver_class(emulator.kind).baud
        self._request_line = _DelayLine(baud, round_trip_s / 2)
        self._reply_line = _DelayLine(baud, round_trip_s / 2)
        self._last_poll_s = time.monotonic()
        self._boot_end_s = 0.0
        self._is_open = False

    def process_traffic(self) -> None:
        """Run the emulator up to the current time, and forward the bytes that are due in each direction."""
        now_s = time.monotonic()
        was_open = self._is_open
        requests = self._read_master()
        if self._is_open and not was_open and self._boot_s is not None:
            self.emulator.reset()
            self._boot_end_s = now_s + self._boot_s
        requests = self._request_line.send_bytes(requests if self.in_range else b"", now_s)
        if now_s < self._boot_end_s:
            requests = b""
        replies = self.emulator.exchange(requests, min(now_s - self._last_poll_s, _MAX_STEP_S))
        self._last_poll_s = now_s
        replies = self._reply_line.send_bytes(replies if self.in_range else b"", now_s)
        if replies and self._is_open:
            with contextlib.suppress(OSError):  # a full buffer drops bytes
                os.write(self._master, replies)

    def close(self) -> None:
        """Destroy the pty."""
        os.close(self._master)

    def _read_master(self) -> bytes:
        """Return the bytes that the host has written, and record whether it has the port open."""
        self._is_open = True
        try:
            return os.read(self._master, _READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:  # no process has the slave open
            self._is_open = False
            return b""


@contextlib.contextmanager
def serve_ports(ports: Sequence[PtyPort]) -> Iterator[None]:
    """Serve `ports` on one background thread for the duration of the block, and then close them."""

    def poll_ports() -> None:
        for port in ports:
            port.process_traffic()

    try:
        with call_periodically(poll_ports, _POLL_INTERVAL_S):
            yield
    finally:
        for port in ports:
            port.close()
