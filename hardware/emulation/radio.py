"""The base of the radio stand-ins: events on a virtual clock, packet loss, and a link on a rig's clock."""

import heapq
import itertools
import random
from abc import abstractmethod
from collections.abc import Callable, Sequence

from messor.hardware.clock import Clock
from messor.hardware.emulation.emulators import Emulator
from messor.hardware.link import Link

_POLL_INTERVAL_S = 0.001


class Radio(Emulator):
    """A radio between the host and `robots`, which it advances. `exchange` is the host's side.

    Attributes:
        loss_rate: The probability that a packet is lost, in each direction.
        unreachable: The indices of the robots that are out of range.
        packet_count: How many packets have been transmitted.
    """

    has_link_timing = True

    def __init__(self, robots: Sequence[Emulator], loss_rate: float = 0.0, seed: int = 0) -> None:
        self.robots = robots
        self.kind = robots[0].kind
        self.loss_rate = loss_rate
        self.unreachable: set[int] = set()
        self.packet_count = 0
        self._rng = random.Random(seed)
        self._time_s = 0.0
        self._robot_times_s = [0.0] * len(robots)
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._event_numbers = itertools.count()
        self._output = bytearray()  # for the host

    @property
    def wheels(self) -> tuple[int, int]:
        """The commands of the first robot."""
        return self.robots[0].wheels

    def reset(self) -> None:
        for robot in self.robots:
            robot.reset()

    def exchange(self, data: bytes, seconds: float) -> bytes:
        if data:
            self._accept_input(data)
        end_s = self._time_s + seconds
        while self._events and self._events[0][0] <= end_s:
            self._time_s, _, action = heapq.heappop(self._events)
            action()
        self._time_s = end_s
        output = bytes(self._output)
        self._output.clear()
        return output

    @abstractmethod
    def _accept_input(self, data: bytes) -> None:
        """Handle bytes from the host at the current time."""

    def _schedule_event(self, delay_s: float, action: Callable[[], object]) -> None:
        """Call `action` after `delay_s`."""
        heapq.heappush(self._events, (self._time_s + delay_s, next(self._event_numbers), action))

    def _advance_robot(self, index: int) -> bytes:
        """Run robot `index` up to the current time, and return the bytes that it sent."""
        elapsed_s = self._time_s - self._robot_times_s[index]
        self._robot_times_s[index] = self._time_s
        return self.robots[index].exchange(b"", elapsed_s)

    def _is_lost(self, index: int) -> bool:
        """Draw whether one packet to or from robot `index` is lost."""
        return index in self.unreachable or self._rng.random() < self.loss_rate


class ClockedLink(Link):
    """An in-process link to `radio`, whose delays pass on a simulated `clock`."""

    may_reset_robot = False

    def __init__(
        self, port: str, radio: Emulator, clock: Clock, on_send: Callable[[], None] = lambda: None
    ) -> None:
        """`on_send` is called before each write."""
        super().__init__(port)
        self._radio = radio
        self._clock = clock
        self._on_send = on_send
        self._radio_time_s = clock.now()
        self._pending_input = b""

    def open(self) -> Link:
        """Return this link, open again and without earlier input."""
        self.advance_radio(self.now())
        self._pending_input = b""
        self._receive_buffer.clear()
        self.is_open = True
        return self

    def now(self) -> float:
        return self._clock.now()

    def sleep(self, seconds: float) -> None:
        self._clock.sleep(seconds)

    def advance_radio(self, time_s: float) -> None:
        """Run the radio and its robots up to `time_s`, unless they are there already."""
        if time_s > self._radio_time_s:
            self._pending_input += self._radio.exchange(b"", time_s - self._radio_time_s)
            self._radio_time_s = time_s

    def _send(self, data: bytes) -> None:
        self._on_send()
        self.advance_radio(self.now())
        self._pending_input += self._radio.exchange(data, 0)

    def _receive(self) -> bytes:
        if not self._pending_input:
            self.sleep(_POLL_INTERVAL_S)
            self.advance_radio(self.now())
        data = self._pending_input
        self._pending_input = b""
        return data
