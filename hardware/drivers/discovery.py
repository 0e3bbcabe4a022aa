"""Finds robots. It writes only to ports that were named, or whose USB identity is a robot's."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from serial.tools import list_ports

from messor.core.errors import InputError, InputWarning
from messor.hardware.drivers import BUILT_IN_DRIVERS, Opener, get_driver_class, list_drivers, open_robot
from messor.hardware.link import LinkError, LinkTimeoutError, RobotTypeError, open_link
from messor.hardware.links.port_names import (
    BASE_STATION_PORT,
    identify_device,
    is_base_station,
    parse_ble_address,
)
from messor.hardware.links.shared import AddressedLink, AddressRequiredError, TransportPool
from messor.hardware.links.usb_ports import explain_busy_port, find_stable_path
from messor.hardware.robot import Robot

_logger = logging.getLogger(__name__)

# A Thymio cannot recover from the other drivers' handshakes, so it comes first. Messor's firmware reports
# its board, so "reference" also finds an Elisa-3.
_PROBE_ORDER = ("thymio", "epuck", "reference")
# Bluetooth and USB robots ignore the rate. At any other, a stock Elisa-3 could decode a readdressing command.
PROBE_BAUD = 57_600


def list_usb_robots() -> tuple[dict[str, str], list[str]]:
    """Return the kind of each port whose USB identity is a robot's, and the other USB ports."""
    drivers = _load_drivers()
    entries = sorted(list_ports.comports())
    kinds_by_port = {
        entry.device: robot_class.kind
        for entry in entries
        for robot_class in drivers.values()
        if robot_class.recognises(entry)
    }
    other_ports = [entry.device for entry in entries if entry.vid and entry.device not in kinds_by_port]
    return kinds_by_port, other_ports


def list_addresses(port: str, robot_class: type[Robot], opener: Opener = open_link) -> list[int]:
    """Return the addresses of the robots behind the shared `port`. Raises LinkError if there are none."""
    if robot_class.transport_class:
        with closing(opener(port, robot_class.baud)) as link:
            if addresses := robot_class.transport_class.list_addresses(link):
                return addresses
    raise LinkError(f"{port} opens, but no robot answers through it. Are the robots switched on?")


def open_all_robots(port: str, kind: str | None) -> tuple[list[Robot], list[LinkError]]:
    """Return every robot behind `port`, and the errors of those on a shared port that did not connect.

    Without `kind`, each driver is tried. Raises LinkError if no robot answers.
    """
    try:
        return [open_robot(port, kind) if kind else probe_port(port)], []
    except AddressRequiredError as error:
        robot_class = get_driver_class(error.kind)
    pool = TransportPool(open_link)

    def open_address(address: int) -> Robot | LinkError:
        try:
            return open_robot(port, robot_class.kind, options=robot_class.to_options(address), pool=pool)
        except LinkError as error:
            return error

    addresses = list_addresses(port, robot_class)
    with ThreadPoolExecutor(len(addresses)) as executor:
        results = list(executor.map(open_address, addresses))
    robots = [result for result in results if isinstance(result, Robot)]
    return robots, [result for result in results if isinstance(result, LinkError)]


def get_url_kind(port: str) -> str | None:
    """Return the driver to try first on a URL that only some robots use."""
    if is_base_station(port):
        return "elisa3radio"
    return "reference" if parse_ble_address(port) else None


def probe_port(port: str) -> Robot:
    """Try each built-in driver on `port`, then each from an entry point. Raises LinkError if all fail."""
    url_kind = get_url_kind(port)
    for kind in [url_kind] if url_kind else _PROBE_ORDER:
        try:
            return open_robot(port, kind, PROBE_BAUD)
        except RobotTypeError as error:
            return open_robot(port, error.kind)
        except LinkTimeoutError as error:
            _logger.info("%s is not of the kind %s: %s", port, kind, error)
    for kind in sorted(_load_drivers().keys() - BUILT_IN_DRIVERS.keys()):
        try:
            return open_robot(port, kind)
        except LinkError as error:
            _logger.info("%s is not of the kind %s: %s", port, kind, error)
    raise LinkError(
        f"{port} opens, but no robot answers. Is it switched on? An e-puck needs its selector at 3, "
        "or at 8 for USB, and an Elisa-3 needs `messor firmware install`."
    )


def find_rig_entries(kind: str, ports: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Return the `robots` of a rig file for `ports`, by default all USB ports recognised as `kind`.

    A recognised port is named by its USB socket, and gets the robot's id and name if no other robot has the
    same. A shared port gets an entry for each robot behind it. Any other port is renamed only if it is a USB
    device's own name.
    """
    kinds_by_port, other_ports = list_usb_robots()
    recognised_ports = [port for port, port_kind in kinds_by_port.items() if port_kind == kind]
    ports = ports or ([BASE_STATION_PORT] if kind == get_url_kind(BASE_STATION_PORT) else recognised_ports)

    def find_port_entries(port: str) -> list[dict[str, Any]]:
        is_recognised = identify_device(port) in map(identify_device, recognised_ports)
        name = find_stable_path(port) if is_recognised or port in other_ports else port
        return [{"port": name, **keys} for keys in _read_entry_keys(port, kind, is_recognised) or [{}]]

    with ThreadPoolExecutor() as pool:
        entries = [entry for port_entries in pool.map(find_port_entries, ports) for entry in port_entries]
    for key in ("id", "name"):
        counts = Counter(entry.get(key) for entry in entries)
        for entry in entries:
            if not entry.get(key) or counts[entry[key]] > 1:
                entry.pop(key, None)
    return entries


def describe_entry(robot: Robot) -> dict[str, Any]:
    """Return the keys besides the port that tie an entry of a rig file to `robot`."""
    keys: dict[str, Any] = {"id": robot.identity.id} if robot.identity.id else {}
    address = robot.get_address(robot.options.to_dict())
    if address is not None and not robot.requires_address:
        keys["options"] = robot.to_options(address)
    return keys


def _read_entry_keys(port: str, kind: str, is_recognised: bool) -> list[dict[str, Any]]:
    """Return the keys of each robot behind `port`. One that is not recognised counts only if it is shared."""
    robot_class = get_driver_class(kind) if kind else Robot
    if not (is_recognised or robot_class.transport_class):
        return []
    try:
        with explain_busy_port(kind):
            robots, errors = open_all_robots(port, kind)
    except LinkError as error:
        if robot_class.requires_address:
            raise
        if is_recognised:
            warnings.warn(f"{error} Its entry names only the USB socket.", InputWarning, stacklevel=2)
        return []
    for robot in robots:
        robot.link.close()
    for robot_error in errors:
        warnings.warn(f"{robot_error} The rig has no entry for it.", InputWarning, stacklevel=2)
    return [
        describe_entry(robot) | {"name": robot.identity.name}
        for robot in robots
        if is_recognised or isinstance(robot.link, AddressedLink)
    ]


def _load_drivers() -> dict[str, type[Robot]]:
    """Return all drivers by kind. One that cannot be loaded is skipped with a warning."""
    drivers = {}
    for kind in list_drivers():
        try:
            drivers[kind] = get_driver_class(kind)
        except InputError as error:
            warnings.warn(f"The driver {kind} is skipped: {error}", InputWarning, stacklevel=2)
    return drivers
