"""Installs the firmware through a board's bootloader, and restores the board's previous memory.

Bootloaders do not access EEPROM reliably: Optiboot reads and writes flash instead, and the Elisa-3's doubles
the addresses. EEPROM is therefore saved and restored through Messor's firmware.
"""

import logging
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from pydantic import Field

from messor.core.config import Settings, format_unknown_name
from messor.core.errors import InputError
from messor.core.files import read_json, write_json
from messor.core.outputs import check_output_file
from messor.hardware.drivers import open_robot
from messor.hardware.drivers.native.driver import NativeRobot
from messor.hardware.drivers.native.eeprom_record import SLOT_BYTES
from messor.hardware.firmware.build import MAX_IMAGE_BYTES, build_firmware, get_board, run_tool
from messor.hardware.link import LinkTimeoutError

FORMAT = "messor-backup"
VERSION = 1


class Bootloader(NamedTuple):
    """The avrdude settings and the flash address of a board's bootloader."""

    board: str
    protocol: str  # the name of avrdude's programmer
    baud: int
    start: int  # the address of its own code in flash, which is never written


BOOTLOADERS = {
    "optiboot": Bootloader("reference", "arduino", 115_200, 0x7E00),
    "atmegaboot": Bootloader("reference", "arduino", 57_600, 0x7800),
    # With the programmer "stk500v2", some releases of avrdude skip blank pages. This bootloader erases one
    # page for each write, in sequence, so it must receive them all.
    "stk500v2": Bootloader("elisa3", "wiring", 57_600, 0x3E000),
}
_FINGERPRINT_BYTES = 128
_HEX_PATTERN = r"^([0-9a-f]{2})*$"

_logger = logging.getLogger(__name__)


class Backup(Settings):
    """The content of a backup file. Memory is stored as hexadecimal text."""

    bootloader: str = Field(pattern=f"^({'|'.join(BOOTLOADERS)})$")
    flash: str = Field(pattern=_HEX_PATTERN)
    eeprom: str = Field("", pattern=_HEX_PATTERN)  # empty until it has been read
    id: int | None = None  # the id that the robot was given


def install_firmware(
    board: str, port: str, backup_path: Path, bootloader: str | None, robot_id: int | None
) -> int:
    """Save the memory of the `board` on `port` to `backup_path`, and install the firmware.

    Returns the robot's id, which is `robot_id`, or else its present id, or else a random one.
    """
    eeprom_size = get_board(board).eeprom_bytes
    bootloader_names = [name for name, loader in BOOTLOADERS.items() if loader.board == board]
    bootloader = (bootloader or bootloader_names[0]).lower()
    if bootloader not in bootloader_names:
        raise InputError(f"--bootloader: {format_unknown_name('bootloader', bootloader, bootloader_names)}")
    image = build_firmware(board)
    backup = _back_up_flash(bootloader, port, backup_path)
    try:
        _write_flash(BOOTLOADERS[bootloader], port, image)
        with _connect_firmware(board, port) as robot:
            robot_id = robot_id or cast(int | None, robot.identity.id) or 1 + secrets.randbelow(0xFFFE)
            eeprom_fields = {"eeprom": robot.read_eeprom(0, eeprom_size).hex(), "id": robot_id}
            write_json(backup_path, FORMAT, VERSION, backup.to_dict() | eeprom_fields)
            robot.migrate_record()
            if robot_id != robot.identity.id:
                robot.set_id(robot_id)
    except (InputError, OSError) as error:
        is_complete = bool(_load_backup(backup_path).eeprom)
        advice = "Restore it, and install again" if is_complete else "Repeat this command to finish"
        raise InputError(f"{error}\nThe old flash is in {backup_path}. {advice}.") from error
    return robot_id


def restore_backup(backup_path: Path, port: str) -> None:
    """Write the flash and EEPROM in `backup_path` to the board on `port`. It may be repeated."""
    backup = _load_backup(backup_path)
    loader = BOOTLOADERS[backup.bootloader]
    eeprom = bytes.fromhex(backup.eeprom)
    try:
        robot = _connect_firmware(loader.board, port)
    except LinkTimeoutError:  # an install or a restore was interrupted
        _check_flash_is_known(backup, backup_path, port)
        _write_flash(loader, port, build_firmware(loader.board))
        robot = _connect_firmware(loader.board, port)
    with robot:
        if not _is_same_robot(robot, backup):
            raise InputError(
                f"{backup_path} is of the robot with the id {backup.id}, "
                f"but {port} has the id {robot.identity.id}."
            )
        robot.write_eeprom(0, eeprom[: 2 * SLOT_BYTES])
    # The padding erases any release of Messor's firmware.
    _write_flash(loader, port, bytes.fromhex(backup.flash).ljust(MAX_IMAGE_BYTES, b"\xff")[: loader.start])


def _back_up_flash(bootloader: str, port: str, backup_path: Path) -> Backup:
    """Write the board's flash to `backup_path`, unless an interrupted install has done so."""
    backup = _load_backup(backup_path) if backup_path.is_file() else None
    if backup and (backup.eeprom or backup.bootloader != bootloader):
        raise InputError(
            f"{backup_path} exists, and may be the only copy of a robot's old firmware. Name another file."
        )
    try:
        check_output_file(backup_path)
    except InputError as error:
        raise InputError(str(error).replace("--out", "--backup")) from error
    if backup is None:
        backup = Backup(
            bootloader=bootloader, flash=_read_flash(BOOTLOADERS[bootloader], port).hex(), eeprom=""
        )
        write_json(backup_path, FORMAT, VERSION, backup.to_dict())
        return backup
    # The interrupted install may have written the firmware of another release, whose image is unknown.
    with suppress(LinkTimeoutError), _connect_firmware(BOOTLOADERS[bootloader].board, port):
        return backup
    _check_flash_is_known(backup, backup_path, port)
    return backup


def _load_backup(backup_path: Path) -> Backup:
    """Read and validate a backup file. Raises InputError if it is invalid."""
    return Backup.validate_dict(read_json(backup_path, FORMAT, VERSION), backup_path)


def _is_same_robot(robot: NativeRobot, backup: Backup) -> bool:
    """Return whether `robot` can be the one in `backup`, also if a restore has already removed its id."""
    if not backup.id or robot.identity.id in (None, backup.id):
        return True
    eeprom = bytes.fromhex(backup.eeprom)
    # Without a record, an Elisa-3's id is its radio address, which is the last word of its EEPROM.
    if robot.kind == "elisa3" and robot.identity.id == int.from_bytes(eeprom[-2:], "little"):
        return True
    return bool(eeprom) and robot.read_eeprom(0, len(eeprom)) == eeprom


def _check_flash_is_known(backup: Backup, backup_path: Path, port: str) -> None:
    """Raise InputError if the board holds a program that no backup contains."""
    loader = BOOTLOADERS[backup.bootloader]
    known_images = (b"", build_firmware(loader.board), bytes.fromhex(backup.flash))
    fingerprint = _read_flash(loader, port)[:_FINGERPRINT_BYTES]
    if fingerprint not in (image[:_FINGERPRINT_BYTES] for image in known_images):
        raise InputError(
            f"{port} holds neither Messor's firmware nor the one in {backup_path}. Is it the right robot?"
        )


def _connect_firmware(board: str, port: str) -> NativeRobot:
    """Connect to Messor's firmware on `port`. Raises LinkTimeoutError if it does not answer."""
    return cast(NativeRobot, open_robot(port, board))


def _run_avrdude(loader: Bootloader, port: str, operation: str) -> None:
    """Run avrdude's memory `operation`, in the syntax of its option -U, without a chip erase."""
    options = ["-p", get_board(loader.board).chip, "-c", loader.protocol, "-b", loader.baud, "-P", port]
    _logger.info("%s: avrdude %s %s", port, options, operation)
    run_tool("avrdude", *options, "-D", "-q", "-U", operation)


def _read_flash(loader: Bootloader, port: str) -> bytes:
    """Return the flash below the bootloader, without trailing erased bytes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flash")
        _run_avrdude(loader, port, f"flash:r:{path}:r")
        return path.read_bytes()[: loader.start].rstrip(b"\xff")


def _write_flash(loader: Bootloader, port: str, image: bytes) -> None:
    """Write `image` from address 0. avrdude verifies it."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flash")
        path.write_bytes(image)
        _run_avrdude(loader, port, f"flash:w:{path}:r")
