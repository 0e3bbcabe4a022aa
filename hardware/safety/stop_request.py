"""Lets `messor stop` end a live run, which would otherwise start the wheels again.

A run listens on a local socket (a named pipe on Windows) whose name derives from each robot's device. The
name depends on no user, home directory or spelling of the port. Any local user may send a request.
"""

import hashlib
import logging
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Self

from messor.core.errors import HardwareError
from messor.hardware.links.port_names import expand_port, identify_device

_MAX_LISTENER_COUNT = 16  # processes per device
_BACKLOG = 128  # requests that can wait for a suspended process
_REQUEST = b"stop"
_REQUEST_TIMEOUT_S = 1.0

_logger = logging.getLogger(__name__)
_listeners: dict[str, _DeviceListener] = {}  # by device, shared by this process's watchers
_listeners_lock = threading.Lock()


class StopRequest:
    """A request, sent on creation, to every process that listens for the device of `port`."""

    def __init__(self, port: str) -> None:
        self._connections: list[Connection] = []
        for address in _list_addresses(identify_device(port)):
            with suppress(OSError):  # no process listens there
                connection = Client(address)
                connection.send_bytes(_REQUEST)
                self._connections.append(connection)
        _logger.info("%s: asked %d running commands to end", port, len(self._connections))

    def wait_for_acknowledgement(self, timeout_s: float) -> bool:
        """Return whether a process has accepted the request. Later calls return False."""
        is_acknowledged = False
        for connection in self._connections:
            with connection, suppress(OSError):
                is_acknowledged |= connection.poll(timeout_s)
        return is_acknowledged


class StopWatcher:
    """A context manager that receives stop requests for `ports`. Nested watchers share pending requests."""

    def __init__(self, ports: Iterable[str]) -> None:
        self._ports = list(ports)
        self._listeners: dict[str, _DeviceListener] = {}

    def __enter__(self) -> Self:
        try:
            for port in self._ports:
                self.add_port(port)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with _listeners_lock:
            for device, listener in self._listeners.items():
                listener.watcher_count -= 1
                if not listener.watcher_count:
                    _listeners.pop(device).close()
            self._listeners = {}

    def add_port(self, port: str) -> None:
        """Also watch the devices that `port` denotes now. Raises HardwareError if that is impossible."""
        if not port or port.startswith("virtual://"):
            return
        devices = {identify_device(name) for name in expand_port(port)}
        with _listeners_lock:
            for device in devices - self._listeners.keys():
                if device not in _listeners:
                    _listeners[device] = _DeviceListener(device, port)
                _listeners[device].watcher_count += 1
                # Replaced instead of mutated, since other threads iterate over it.
                self._listeners = self._listeners | {device: _listeners[device]}

    def is_requested(self) -> bool:
        return any(listener.is_requested for listener in self._listeners.values())

    def clear_request(self) -> None:
        """Mark the pending request as handled, so that a later run can start."""
        for listener in self._listeners.values():
            listener.is_requested = False


class _DeviceListener:
    """Receives the requests for one device on a thread."""

    def __init__(self, device: str, port: str) -> None:
        self.is_requested = False
        self.watcher_count = 0
        self._is_closed = False
        self._listener = _bind_unused_address(device, port)
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """End the thread and release the address."""
        with suppress(OSError):
            address = self._listener.address
            self._is_closed = True
            Client(address).close()  # unblocks `accept`
        self._thread.join(_REQUEST_TIMEOUT_S)
        self._listener.close()

    def _serve_requests(self) -> None:
        while not self._is_closed:
            with suppress(OSError, EOFError), self._listener.accept() as connection:
                if connection.poll(_REQUEST_TIMEOUT_S) and connection.recv_bytes(len(_REQUEST)) == _REQUEST:
                    self.is_requested = True
                    connection.send_bytes(_REQUEST)


def _list_addresses(device: str) -> list[str]:
    """Return every local socket address on which a process may listen for `device`."""
    # Linux's abstract sockets and Windows's pipes need no file system, and vanish with their process.
    prefix = {"linux": "\0", "win32": "\\\\.\\pipe\\"}.get(sys.platform, "/tmp/")
    digest = hashlib.sha256(os.fsencode(device)).hexdigest()[:32]
    return [f"{prefix}messor-stop-{digest}-{index}" for index in range(_MAX_LISTENER_COUNT)]


def _bind_unused_address(device: str, port: str) -> Listener:
    """Return a listener on the first free address of `device`. Raises HardwareError if there is none."""
    for address in _list_addresses(device):
        is_file = address.startswith("/")
        try:
            if is_file:
                _remove_stale_socket(address)
            listener = Listener(address, backlog=_BACKLOG)
            if is_file:
                Path(address).chmod(0o666)
        except OSError as error:
            reason = error.strerror
        else:
            return listener
    raise HardwareError(f"{port}: cannot listen for `messor stop` ({reason}), so no robot is driven.")


def _remove_stale_socket(address: str) -> None:
    """Remove the socket file of a process that was killed."""
    with suppress(FileNotFoundError):
        try:
            Client(address).close()
        except ConnectionRefusedError:
            Path(address).unlink()
