"""Byte streams to robots: serial ports, sockets and inherited descriptors. Every call has a timeout."""

import logging
import math
import os
import select
import socket
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import serial

from messor.core.errors import HardwareError
from messor.hardware.links.bridge import Bridge
from messor.hardware.links.port_names import (
    BASE_STATION_PORT,
    RfcommAddress,
    is_base_station,
    parse_ble_address,
)
from messor.hardware.links.trace import record_bytes

BITS_PER_UART_BYTE = 10  # with the start and stop bits
_POLL_INTERVAL_S = 0.01
_WRITE_TIMEOUT_S = 0.25
_CONNECT_TIMEOUT_S = 8.0
_CHUNK_SIZE_BYTES = 4096
_BLE_LATENCY_S = 0.15  # three connection intervals of 50 ms, the longest that hosts usually choose
# An e-puck2 answers on one of these, depending on its radio firmware. The other reaches its programmer.
_SERIAL_CHANNELS = (1, 2)

_logger = logging.getLogger(__name__)
_verified_channels: dict[str, int] = {}  # by Bluetooth address


class LinkError(HardwareError):
    """A robot is unreachable, or violates its protocol."""


class LinkTimeoutError(LinkError):
    """The link is open, but a reply is late or corrupt."""


class RobotTypeError(LinkError):
    """The robot on a port is not of the expected kind. The attribute `kind` is its actual kind."""

    def __init__(self, port: str, kind: str, expected_kind: str) -> None:
        super().__init__(f"{port} is of the kind {kind}, not {expected_kind}.")
        self.kind = kind


class Link(ABC):
    """A buffered byte stream to one robot.

    A `deadline` is a time in seconds on the clock of `now`. Reads raise LinkTimeoutError at the deadline, and
    reads and writes raise LinkError if the transport fails. A subclass implements `_send` and `_receive`.
    """

    is_external = False  # whether the robot is outside this process, and so outlives it
    may_reset_robot = True  # whether opening the link may have reset the robot
    is_traced = True

    def __init__(self, port: str) -> None:
        self.port = port
        self.latency_s = _BLE_LATENCY_S if parse_ble_address(port) else 0.0  # to add to reply timeouts
        self.is_open = True
        self._receive_buffer = bytearray()

    @property
    def label(self) -> str:
        """The name of the link in messages."""
        return self.port

    @abstractmethod
    def _send(self, data: bytes) -> None:
        """Write all of `data` to the transport."""

    @abstractmethod
    def _receive(self) -> bytes:
        """Return the bytes that have arrived, possibly none, after blocking for at most a few ms."""

    def _close(self) -> None:  # noqa: B027
        """Release the transport."""

    def get_descriptor(self) -> int | None:
        """Return a POSIX file descriptor that carries the link's bytes unchanged, if there is one."""
        return None

    def now(self) -> float:
        """Return the current time in seconds, on the clock to which deadlines refer."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Block for `seconds` on the clock of `now`."""
        time.sleep(seconds)

    def write(self, data: bytes) -> None:
        """Send `data`, and record it in the active trace."""
        with _translate_errors(self.port):
            self._send(data)
        if self.is_traced:
            record_bytes(self.port, self.now(), "sent", data)

    def read(self, count: int, deadline: float) -> bytes:
        """Remove and return the next `count` bytes, blocking until `deadline` at the latest."""
        data = self.peek(count, deadline)
        del self._receive_buffer[:count]
        return data

    def peek(self, count: int, deadline: float) -> bytes:
        """Return the next `count` bytes without removing them, blocking until `deadline` at the latest."""
        while len(self._receive_buffer) < count:
            self._fill_buffer(deadline)
        return bytes(self._receive_buffer[:count])

    def read_available(self) -> bytes:
        """Remove and return all buffered bytes. If there are none, poll the transport once for them."""
        if not self._receive_buffer:
            self._fill_buffer(math.inf)
        return self.read(len(self._receive_buffer), math.inf)

    def read_until(self, end: bytes, deadline: float) -> bytes:
        """Remove the bytes up to and including the delimiter `end`, and return those before it.

        During the search, only the last _CHUNK_SIZE_BYTES of earlier input are retained.
        """
        while (index := self._receive_buffer.find(end)) < 0:
            del self._receive_buffer[:-_CHUNK_SIZE_BYTES]
            self._fill_buffer(deadline)
        return self.read(index + len(end), deadline)[:index]

    def drain(self, quiet_s: float, most_s: float = 1.0) -> None:
        """Discard input until none has arrived for `quiet_s` seconds, or for `most_s` seconds in total."""
        deadline = self.now() + most_s
        with suppress(LinkTimeoutError):
            while True:
                self._receive_buffer.clear()
                self.peek(1, min(self.now() + quiet_s, deadline))

    def close(self) -> None:
        """Close the link, ignoring transport errors."""
        with suppress(LinkError), _translate_errors(self.port):
            self._close()
        self.is_open = False
        _logger.debug("%s: closed", self.port)

    def _fill_buffer(self, deadline: float) -> None:
        """Poll the transport once and buffer its bytes. Raises LinkTimeoutError after `deadline`."""
        if self.now() >= deadline:
            raise LinkTimeoutError(f"{self.label} does not answer.")
        with _translate_errors(self.port):
            data = self._receive()
        if self.is_traced:
            record_bytes(self.port, self.now(), "received", data)
        self._receive_buffer += data


@contextmanager
def _translate_errors(port: str) -> Iterator[None]:
    """Raise any error of the block as a LinkError that names `port`."""
    try:
        yield
    except LinkError:
        raise
    except Exception as error:  # pyserial propagates termios errors and URL parsing errors
        raise LinkError(f"{port}: {getattr(error, 'strerror', None) or error}.") from error


class SerialLink(Link):
    """A link to a serial device or a pyserial URL. `exclusive` locks the port against other processes."""

    is_external = True

    def __init__(self, port: str, baud: int, exclusive: bool) -> None:
        super().__init__(port)
        # pyserial's RFC 2217 client has its own write timeout, and rejects any other.
        write_timeout_s = None if port.lower().startswith("rfc2217:") else _WRITE_TIMEOUT_S
        self._serial = serial.serial_for_url(
            port, baud, timeout=_POLL_INTERVAL_S, write_timeout=write_timeout_s, exclusive=exclusive or None
        )

    def _send(self, data: bytes) -> None:
        self._serial.write(data)

    def _receive(self) -> bytes:
        data = self._serial.read(1)
        while len(data) < _CHUNK_SIZE_BYTES and (available_count := self._serial.in_waiting):
            data += self._serial.read(available_count)
        return data

    def _close(self) -> None:
        self._serial.close()

    def get_descriptor(self) -> int | None:
        with suppress(OSError):  # raised on Windows, and by URL handlers such as rfc2217://
            return self._serial.fileno()
        return None


class SocketLink(Link):
    """A link over a connected stream socket."""

    is_external = True
    may_reset_robot = False

    def __init__(self, port: str, connection: socket.socket) -> None:
        super().__init__(port)
        self._socket = connection
        connection.settimeout(_WRITE_TIMEOUT_S)

    def _send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def _receive(self) -> bytes:
        if not select.select([self._socket], [], [], _POLL_INTERVAL_S)[0]:
            return b""
        try:
            data = self._socket.recv(_CHUNK_SIZE_BYTES)
        except TimeoutError:  # the supervisor process has taken the input
            return b""
        if not data:
            raise ConnectionError("the robot closed the connection")
        return data

    def _close(self) -> None:
        self._socket.close()

    def get_descriptor(self) -> int | None:
        return self._socket.fileno()


class BridgeLink(SocketLink):
    """A link to a BLE module or the Elisa-3's base station, through a process that holds the connection."""

    def __init__(self, port: str) -> None:
        # The station's replies name no robot. The supervisor gets a socket of its own, so that it cannot
        # take the replies to threads of the host that are still running, nor they its replies.
        self._bridge = Bridge(port, 2 if is_base_station(port) else 1)
        super().__init__(port, self._bridge.sockets[0])
        self._bridge.sockets[-1].settimeout(_WRITE_TIMEOUT_S)  # an inherited descriptor is non-blocking

    def get_descriptor(self) -> int | None:
        return self._bridge.sockets[-1].fileno()

    def _close(self) -> None:
        self._bridge.close()


class InheritedLink(Link):
    """A link that another process opened. `descriptor` is a duplicate of its non-blocking descriptor."""

    is_external = True
    may_reset_robot = False

    def __init__(self, port: str, descriptor: int) -> None:
        super().__init__(port)
        self._descriptor = descriptor

    def _send(self, data: bytes) -> None:
        while data:
            if not select.select([], [self._descriptor], [], _WRITE_TIMEOUT_S)[1]:
                raise TimeoutError("write timeout")
            data = data[os.write(self._descriptor, data) :]

    def _receive(self) -> bytes:
        if not select.select([self._descriptor], [], [], _POLL_INTERVAL_S)[0]:
            return b""
        if not (data := os.read(self._descriptor, _CHUNK_SIZE_BYTES)):
            raise ConnectionError("the robot closed the connection")
        return data

    def _close(self) -> None:
        """End a socket's connection for the other process too, since a robot may accept only one."""
        if not self.is_open:
            return
        if stat.S_ISSOCK(os.fstat(self._descriptor).st_mode):
            with socket.socket(fileno=self._descriptor) as connection:
                connection.shutdown(socket.SHUT_RDWR)
        else:
            os.close(self._descriptor)


def open_link(port: str, baud: int, exclusive: bool = True) -> Link:
    """Open a device, a pyserial URL, or an rfcomm://, ble:// or elisa3:// URL. Raises LinkError."""
    _logger.debug("%s: opening at %d baud", port, baud)
    with _translate_errors(port):
        if parse_ble_address(port) or is_base_station(port):
            return BridgeLink(port)
        match port.lower().partition(":")[0]:
            case "rfcomm":
                return _open_rfcomm(port)
            case "ble":
                raise LinkError(f"{port}: expected ble://ADDRESS, as in ble://D4:36:39:6F:10:2A.")
            case "elisa3":
                raise LinkError(f"{port}: expected {BASE_STATION_PORT}, with the robot's address as its id.")
        return SerialLink(port, baud, exclusive)


def try_channels[Result](port: str, handshake: Callable[[str], Result]) -> Result:
    """Return `handshake(port)`. For RFCOMM channel 1 or 2, try the other one if no robot answers on it.

    The channel that worked is tried first from then on. If both fail, the first LinkError is raised.
    """
    address = RfcommAddress.parse(port)
    if address is None or address.channel not in _SERIAL_CHANNELS:
        return handshake(port)
    first_channel = _verified_channels.get(address.robot, address.channel)
    errors: list[LinkError] = []
    for channel in sorted(_SERIAL_CHANNELS, key=lambda channel: channel != first_channel):
        try:
            result = handshake(port if channel == address.channel else address._replace(channel=channel).url)
        except LinkError as error:
            _logger.info("%s: no robot on channel %d: %s", port, channel, error)
            errors.append(error)
            if not (isinstance(error, LinkTimeoutError) or isinstance(error.__cause__, ConnectionError)):
                break  # the radio is unreachable on any channel
        else:
            _verified_channels[address.robot] = channel
            return result
    raise errors[0]


def _open_rfcomm(port: str) -> Link:
    """Connect a Bluetooth socket to the rfcomm:// URL `port`."""
    if not (address := RfcommAddress.parse(port)):
        raise LinkError(f"{port}: expected rfcomm://ADDRESS/CHANNEL, as in rfcomm://10:00:E8:C5:61:C9/1.")
    if not hasattr(socket, "BTPROTO_RFCOMM"):
        raise LinkError(f"{port}: this Python has no Bluetooth sockets. {address.describe_serial_setup()}")
    connection = socket.socket(socket.AF_BLUETOOTH, socket.SOCK_STREAM, socket.BTPROTO_RFCOMM)
    try:
        connection.settimeout(_CONNECT_TIMEOUT_S)
        if address.adapter:
            connection.bind((address.adapter, 0))
        connection.connect((address.robot, address.channel))
    except OSError:
        connection.close()
        raise
    return SocketLink(port, connection)
