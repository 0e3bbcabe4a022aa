"""Names of USB serial ports: which are stable, which are ambiguous, and why one may be busy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from messor.hardware.link import LinkError
from messor.hardware.links.port_names import identify_device

# udev names a port here after the USB socket, and in the sibling directory after the device's descriptors.
BY_PATH_DIRECTORY = Path("/dev/serial/by-path")
_BY_ID_DIRECTORY_NAME = "by-id"


def find_stable_path(port: str) -> str:
    """Return the name of the port's USB socket, or `port` on a system that has no such names."""
    device = identify_device(port)
    paths = map(str, sorted(BY_PATH_DIRECTORY.glob("*")))
    return next((path for path in paths if identify_device(path) == device), port)


def list_colliding_devices(port: str) -> list[str]:
    """Return the other attached devices to which a /dev/serial/by-id name applies equally.

    Thymios have no USB serial number and all e-puck2s have the same one, so their one shared name points to
    whichever was plugged in last.
    """
    if Path(port).parent.name != _BY_ID_DIRECTORY_NAME or (entry := _find_entry(port)) is None:
        return []
    return [other.device for other in _list_same_model(entry) if other.serial_number == entry.serial_number]


def depends_on_plug_order(port: str) -> bool:
    """Return whether `port` is a name such as /dev/ttyACM0 that a device of the same model could get."""
    entry = _find_entry(port)
    if entry is None or entry.device != port or find_stable_path(port) == port:
        return False
    return bool(_list_same_model(entry))


@contextmanager
def explain_busy_port(kind: str | None) -> Iterator[None]:
    """Add the likely cause to a LinkError for a port that another program holds exclusively.

    `kind` is the kind of robot expected on the port, or None if unknown.
    """
    try:
        yield
    except LinkError as error:
        cause = error.__cause__
        # On Windows, pyserial gives no errno, and quotes the exception in its message.
        is_busy = getattr(cause, "errno", None) == errno.EBUSY or "PermissionError(" in str(cause)
        if not is_busy or kind not in (None, "thymio"):
            raise
        raise LinkError(
            f"{error} Another program holds this port. Thymio Suite holds the port of every Thymio while it "
            "runs: quit it, and end its background process thymio-device-manager."
        ) from cause


def _find_entry(port: str) -> ListPortInfo | None:
    """Return pyserial's description of the USB device behind `port`, or None if there is none."""
    device = identify_device(port)
    usb_entries = (entry for entry in list_ports.comports() if entry.vid)
    return next((entry for entry in usb_entries if identify_device(entry.device) == device), None)


def _list_same_model(entry: ListPortInfo) -> list[ListPortInfo]:
    """Return the ports of the other attached devices with the vendor and product ids of `entry`."""
    return sorted(
        other
        for other in list_ports.comports()
        if (other.vid, other.pid) == (entry.vid, entry.pid)
        and _strip_interface(other.location) != _strip_interface(entry.location)
    )


def _strip_interface(location: str | None) -> str:
    """Return the socket of a location such as "1-2.3:1.0", which all ports of one device share."""
    return (location or "").partition(":")[0]
