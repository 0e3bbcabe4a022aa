"""Compiles the firmware with gcc-avr."""

import functools
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from messor.core.config import format_unknown_name
from messor.core.errors import InputError

SOURCE_DIRECTORY = Path(__file__).parent
CORE_SOURCES = [SOURCE_DIRECTORY / "core.c", SOURCE_DIRECTORY / "program.c"]
COMPILER_FLAGS = ["-std=gnu99", "-Wall", "-Wextra", "-Wno-unused-parameter"]
MAX_IMAGE_BYTES = 8192  # no release of the firmware is larger
_DEBIAN_PACKAGES = {
    "avr-gcc": "gcc-avr avr-libc",
    "avr-objcopy": "binutils-avr",
    "avrdude": "avrdude",
    "cc": "gcc",
}
_MAX_ERROR_LINES = 12


class Board(NamedTuple):
    """The microcontroller of a supported board."""

    chip: str
    clock_hz: int
    eeprom_bytes: int


BOARDS = {"reference": Board("atmega328p", 16_000_000, 1024), "elisa3": Board("atmega2560", 8_000_000, 4096)}


def get_board(name: str) -> Board:
    """Return the board `name`. Raises InputError if it is unknown."""
    if name not in BOARDS:
        raise InputError(format_unknown_name("board", name, BOARDS))
    return BOARDS[name]


def run_tool(*command: object, timeout_s: float = 600) -> None:
    """Run a toolchain `command`. Raises InputError if its program is missing, fails or times out."""
    tool = str(command[0])
    try:
        process = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, errors="replace", timeout=timeout_s
        )
    except FileNotFoundError:
        raise InputError(
            f"{tool} is not installed. On Debian or Ubuntu: apt install {_DEBIAN_PACKAGES[tool]}"
        ) from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{tool} did not finish within {timeout_s:.0f} s.") from None
    if process.returncode:
        raise InputError(
            f"{tool} failed:\n" + "\n".join(process.stderr.strip().splitlines()[-_MAX_ERROR_LINES:])
        )


@functools.cache
def build_firmware(name: str, image_format: str = "binary") -> bytes:
    """Compile the firmware of the board `name`, and return its flash image.

    `image_format` is "binary" or "ihex". Raises InputError if the board is unknown or the build fails.
    """
    board = get_board(name)
    with tempfile.TemporaryDirectory() as build_directory:
        elf_path = Path(build_directory, "firmware.elf")
        image_path = Path(build_directory, "firmware")
        options = [f"-mmcu={board.chip}", f"-DF_CPU={board.clock_hz}UL", "-Os", *COMPILER_FLAGS]
        sources = [*CORE_SOURCES, SOURCE_DIRECTORY / "avr.c", SOURCE_DIRECTORY / f"{name}.c"]
        run_tool("avr-gcc", *options, *sources, "-o", elf_path)
        run_tool("avr-objcopy", "-O", image_format, "-j", ".text", "-j", ".data", elf_path, image_path)
        return image_path.read_bytes()
