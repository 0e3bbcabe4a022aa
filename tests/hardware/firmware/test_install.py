"""Installing and restoring firmware, with the real avrdude and Arduino's real bootloaders under simavr."""

import functools
import json
import os
import select
import threading
import tty
from contextlib import contextmanager

import numpy as np
import pytest
from support import emulated_robots
from support.cli import run_cli_error, run_cli_ok

from messor.hardware.drivers import open_robot
from messor.hardware.drivers.native.eeprom_record import Record
from messor.hardware.emulation.emulators import CompiledEmulator, DirectLink
from messor.hardware.firmware import install
from messor.hardware.firmware.build import build_firmware, run_tool
from messor.hardware.firmware.install import BOOTLOADERS

PORT = "emulated port"
BOOT_S = 0.5  # avrdude's delay between resetting a board and its first byte
STEP_S = 0.005
# The emulator pauses after 0.2 s without traffic. That exceeds the transfer of a page, and is less than any
# bootloader's timeout.
MAX_IDLE_STEPS = 40
HEX_PATHS = {
    "atmegaboot": "atmega/ATmegaBOOT_168_atmega328.hex",
    "stk500v2": "stk500v2/stk500boot_v2_mega2560.hex",  # the Elisa-3's uses the same protocol
}


def build_bootloader(name, directory):
    """Return the machine code of Arduino's bootloader `name`."""
    if name == "optiboot":  # Debian's own build is too large for the chip
        input_path = directory / "boot.elf"
        input_format = "elf32-avr"
        options = "-Os -mmcu=atmega328p -DF_CPU=16000000L -DBAUD_RATE=115200 -DLED_START_FLASHES=0"
        options += " -fno-inline-small-functions -fno-split-wide-types -nostartfiles -nostdlib"
        options += " -Wl,--relax,--section-start=.text=0x7e00,--section-start=.version=0x7ffe"
        source_path = emulated_robots.BOOTLOADER_DIRECTORY / "optiboot/optiboot.c"
        run_tool("avr-gcc", *options.split(), source_path, "-o", input_path)
    else:
        input_path = emulated_robots.BOOTLOADER_DIRECTORY / HEX_PATHS[name]
        input_format = "ihex"
    run_tool("avr-objcopy", "-I", input_format, "-O", "binary", input_path, directory / "boot")
    return (directory / "boot").read_bytes()


@contextmanager
def serve_bootloader(emulator):
    """Reset `emulator`, serve it on a pty, and yield the pty's path.

    The host's load does not change what the bootloader sees: it boots before avrdude starts, and its clock
    pauses while avrdude is silent.
    """
    emulator.reset()
    emulator.exchange(b"", BOOT_S)
    master, slave = os.openpty()
    tty.setraw(slave)
    stop_event = threading.Event()

    def forward_bytes():
        idle_step_count = MAX_IDLE_STEPS
        is_reply_pending = False
        while not stop_event.is_set():
            is_busy = idle_step_count == 0 or (is_reply_pending and idle_step_count < MAX_IDLE_STEPS)
            is_readable = select.select([master], [], [], 0 if is_busy else 0.01)[0]
            request = os.read(master, 4096) if is_readable else b""
            if request or idle_step_count < MAX_IDLE_STEPS:
                reply = emulator.exchange(request, STEP_S)
                os.write(master, reply)
                idle_step_count = 0 if request or reply else idle_step_count + 1
                is_reply_pending = (is_reply_pending or bool(request)) and not reply

    thread = threading.Thread(target=forward_bytes, daemon=True)
    thread.start()
    try:
        yield os.ttyname(slave)
    finally:
        stop_event.set()
        thread.join()
        os.close(master)
        os.close(slave)


def attach_emulator(monkeypatch, emulator):
    """Make PORT lead to `emulator`, which is reset whenever the port is opened.

    avrdude reaches it through a pty, and the driver through a link with a virtual clock.
    """
    run_avrdude = install._run_avrdude

    def run_avrdude_on_pty(loader, port, operation):
        assert port == PORT
        with serve_bootloader(emulator) as pty_path:
            run_avrdude(loader, pty_path, operation)

    def open_direct_link(port, baud):
        assert port == PORT
        emulator.reset()
        return DirectLink(emulator)

    monkeypatch.setattr(install, "_run_avrdude", run_avrdude_on_pty)
    monkeypatch.setattr(install, "open_robot", functools.partial(open_robot, opener=open_direct_link))


@pytest.mark.parametrize("name", BOOTLOADERS)
def test_install_backs_up_memory_and_restore_rewrites_it(tmp_path, name, monkeypatch):
    emulated_robots.require_packages("gcc", "gcc-avr", "libsimavr-dev", "avrdude", "arduino-core-avr")
    loader = BOOTLOADERS[name]
    rng = np.random.default_rng(0)
    backup_path = tmp_path / "old.json"
    # The old program is an infinite loop. Its data has erased pages in the middle.
    program = b"\xff\xcf" + rng.bytes(900) + b"\xff" * 700 + rng.bytes(300)
    image = program.ljust(loader.start, b"\xff") + build_bootloader(name, tmp_path)
    emulator = CompiledEmulator("simavr", loader.board, image, loader.start)
    original_eeprom = rng.integers(256, size=len(emulator.storage), dtype=np.uint8)
    emulator.storage[:] = original_eeprom
    original_flash = emulator.flash
    attach_emulator(monkeypatch, emulator)

    options = ("--backup", backup_path, "--bootloader", name, "--id=12")
    command = ("firmware", "install", loader.board, PORT, *options)
    if name == "optiboot":  # the board is disconnected just after its flash is written
        with monkeypatch.context() as patch:
            patch.setattr(install, "open_robot", lambda _, kind: open_robot(str(tmp_path / "missing"), kind))
            assert "Repeat this command" in run_cli_error(*command)
    assert "id is 12" in run_cli_ok(*command)
    assert emulator.flash.startswith(build_firmware(loader.board))
    assert not np.array_equal(emulator.storage, original_eeprom)
    assert json.loads(backup_path.read_text())["eeprom"] == original_eeprom.tobytes().hex()
    assert "only copy" in run_cli_error(*command)

    (tmp_path / "other.json").write_text(backup_path.read_text().replace('"id": 12', '"id": 13'))
    assert "has the id 12" in run_cli_error("firmware", "restore", tmp_path / "other.json", PORT)
    run_cli_ok("firmware", "restore", backup_path, PORT)
    assert emulator.flash == original_flash
    assert np.array_equal(emulator.storage, original_eeprom)


def test_failed_backup_aborts_install(tmp_path):
    emulated_robots.require_packages("gcc-avr", "avrdude")
    backup_path = tmp_path / "old.json"
    assert "avrdude failed" in run_cli_error(
        "firmware", "install", "reference", tmp_path / "no port", "--backup", backup_path
    )
    assert "unknown board 'thymio'" in run_cli_error(
        "firmware", "install", "thymio", "port", "--backup", backup_path
    )
    assert not backup_path.exists()


def test_build_writes_intel_hex(tmp_path):
    emulated_robots.require_packages("gcc-avr")
    run_cli_ok("firmware", "build", "Elisa-3", "--out", tmp_path / "a.hex")
    assert (tmp_path / "a.hex").read_text().strip().endswith(":00000001FF")


def test_unwritable_backup_is_rejected_before_reading_board(tmp_path):
    emulated_robots.require_packages("gcc-avr")
    (tmp_path / "file").touch()
    for backup_path in (tmp_path, tmp_path / "file" / "old.json"):
        assert "another --backup" in run_cli_error(
            "firmware", "install", "elisa3", "port", "--backup", backup_path
        )


@pytest.fixture
def elisa3(monkeypatch):
    """An Elisa-3 with the radio address 3250 whose firmware always answers, and its last written image."""
    emulated_robots.require_packages("gcc", "gcc-avr", "libsimavr-dev")
    emulator = emulated_robots.create_emulator("elisa3")
    emulator.storage[4094:] = list((3250).to_bytes(2, "little"))
    emulator.reset()
    images = []
    monkeypatch.setattr(install, "_connect_firmware", lambda *_: emulated_robots.connect_emulator(emulator))
    monkeypatch.setattr(install, "_read_flash", lambda *_: b"another program")
    monkeypatch.setattr(install, "_write_flash", lambda loader, port, image: images.append(image))
    return emulator, images


def test_restore_can_be_repeated_after_id_was_removed(tmp_path, elisa3):
    emulator, images = elisa3
    eeprom = emulator.storage.copy()
    install.install_firmware("elisa3", "port", tmp_path / "old.json", None, 12)
    for _ in range(2):
        install.restore_backup(tmp_path / "old.json", "port")
        emulator.reset()
    assert images[-1].rstrip(b"\xff") == b"another program"
    assert np.array_equal(emulator.storage, eeprom)


def test_install_that_release_0_1_0_left_unfinished_is_completed(tmp_path, elisa3):
    emulator, _ = elisa3
    backup_path = tmp_path / "old.json"
    content = {
        "format": "messor-backup",
        "version": 1,
        "bootloader": "stk500v2",
        "flash": "0c94",
        "eeprom": "",
    }
    backup_path.write_text(json.dumps(content))
    assert install.install_firmware("elisa3", "port", backup_path, None, None) == 3250
    completed = json.loads(backup_path.read_text())
    assert (completed["flash"], completed["eeprom"]) == ("0c94", emulator.storage.tobytes().hex())


def test_install_migrates_record_after_saving_it(tmp_path, elisa3):
    emulator, _ = elisa3
    mirrored = {"robot.ground.floor_left.channel": 11, "robot.ground.floor_right.channel": 8}
    mirrored |= {"robot.ground.floor_front_left.channel": 10, "robot.ground.floor_front_right.channel": 9}
    record = Record(1, 7, emulated_robots.make_program("elisa3", **mirrored).encode()).encode()
    emulator.storage[: len(record)] = list(record)
    emulator.reset()
    eeprom = emulator.storage.tobytes()
    assert install.install_firmware("elisa3", "port", tmp_path / "old.json", None, None) == 7
    assert json.loads((tmp_path / "old.json").read_text())["eeprom"] == eeprom.hex()
    assert emulated_robots.make_program("elisa3").encode() in emulator.storage.tobytes()
