"""The firmware under power failures, corrupt frames and fuzzed input."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import emulated_robots

from messor.hardware.drivers.native.driver import Request
from messor.hardware.drivers.native.eeprom_record import ELISA3_FORMAT, Record
from messor.hardware.drivers.native.frames import Frame, decode_frame
from messor.hardware.firmware.build import (
    COMPILER_FLAGS,
    CORE_SOURCES,
    MAX_IMAGE_BYTES,
    SOURCE_DIRECTORY,
    build_firmware,
)
from messor.hardware.link import LinkError, LinkTimeoutError


def test_documented_frames_match_encoder_and_firmware():
    documentation = (Path(__file__).parents[3] / "docs/firmware.md").read_text("utf-8")
    request = Frame(Request.IDENTIFY, 1).encode()
    reply = emulated_robots.create_emulator("reference core").exchange(request, 0)
    for frame in (request, reply, Frame(Request.DRIVE, 2, emulated_robots.pack_words(300, -300)).encode()):
        assert frame.hex(" ").upper() in documentation


@pytest.mark.parametrize("name", ["reference core", "reference", "elisa3"])
@pytest.mark.parametrize("stored_count", [1, 2])
def test_store_is_atomic_under_power_failure_at_every_write(name, stored_count):
    emulator = emulated_robots.create_emulator(name)
    robot = emulated_robots.connect_emulator(emulator)
    robot.set_id(7)
    *_, old_program, new_program = (
        emulated_robots.make_program(emulator.kind, seed) for seed in range(stored_count + 1)
    )
    for seed in range(stored_count):
        robot.store(emulated_robots.make_program(emulator.kind, seed))
    initial_storage = emulator.storage.copy()
    interrupted_writes = []
    for write_index in range(1000):
        emulator.storage[:] = initial_storage
        emulator.reset()
        emulator.schedule_power_failure(write_index)
        try:
            emulated_robots.connect_emulator(emulator).store(new_program)
            break
        except LinkTimeoutError:
            emulator.reset()
        robot = emulated_robots.connect_emulator(emulator)
        assert robot.identity.id == 7
        assert robot.holds(old_program) or robot.holds(new_program)
        robot.start(1)
        interrupted_writes.append(write_index)
    assert len(interrupted_writes) == np.count_nonzero(emulator.storage != initial_storage) > 30
    emulator.reset()
    assert emulated_robots.connect_emulator(emulator).holds(new_program)


@pytest.mark.parametrize("board", ["reference", "elisa3"])
def test_firmware_compiles_without_warnings_within_size_limit(board, monkeypatch):
    emulated_robots.require_packages("gcc-avr")
    monkeypatch.setattr("messor.hardware.firmware.build.COMPILER_FLAGS", [*COMPILER_FLAGS, "-Werror"])
    assert len(build_firmware.__wrapped__(board)) < MAX_IMAGE_BYTES


def test_record_serial_number_wraps():
    robot = emulated_robots.connect_emulator(emulated_robots.create_emulator("reference core"))
    for robot_id in range(1, 300):
        robot.set_id(robot_id)
        assert robot.identify().id == robot_id


def test_elisa3_protects_vendor_eeprom_and_limits_duty():
    emulator = emulated_robots.create_emulator("elisa3")
    emulator.storage[3938:] = np.arange(158)
    # This radio address denotes revision 3.0, whose ground emitters have the opposite polarity.
    emulator.storage[4094:] = list((3202).to_bytes(2, "little"))
    vendor_bytes = emulator.storage[1024:].copy()
    emulator.channels[8:12] = (1, 2, 3, 4)
    emulator.reset()
    robot = emulated_robots.connect_emulator(emulator)
    robot.store(emulated_robots.make_program("elisa3"))
    assert (robot.identity.id, robot.read().channels[8:]) == (3202, (1, 2, 3, 4))
    for address in (1020, 4000, 65535):
        with pytest.raises(LinkError, match="refuses"):
            robot.write_eeprom(address, bytes(8))
    assert np.array_equal(emulator.storage[1024:], vendor_bytes)
    robot.drive(1023, -32768)
    robot.link.wait(0.01)
    assert emulator.wheels == (511, -511)


def test_button_held_at_boot_is_ignored_and_press_stops_program():
    emulator = emulated_robots.create_emulator("reference")
    robot = emulated_robots.connect_emulator(emulator)
    robot.store(emulated_robots.make_program("reference", 3))
    emulator.button = True
    emulator.reset()
    for is_pressed in (True, False):
        emulator.button = is_pressed
        robot.link.wait(1.2)
    assert not robot.read().running
    robot.start(1000)
    for is_pressed in (True, False):
        emulator.button = is_pressed
        robot.link.wait(0.1)
    assert not robot.read().running


def test_button_press_inhibits_drive_until_stop_request():
    emulator = emulated_robots.create_emulator("reference core")
    robot = emulated_robots.connect_emulator(emulator)
    for is_pressed in (False, True, False):
        emulator.button = is_pressed
        robot.drive(9, 9)
        robot.link.wait(0.1)
    assert emulator.wheels == (0, 0)
    robot.stop()
    robot.drive(9, 9)
    assert emulator.wheels == (9, 9)


def test_partial_frame_expires():
    emulator = emulated_robots.create_emulator("reference core")
    emulator.exchange(Frame(Request.DRIVE, 0, emulated_robots.pack_words(9, 9)).encode()[:-1], 0.2)
    emulator.exchange(b"\0", 0.01)
    assert emulator.wheels == (0, 0)


def test_continuous_input_does_not_delay_watchdog():
    emulator = emulated_robots.create_emulator("reference")
    emulator.exchange(b"", 0.05)
    emulator.exchange(
        Frame(Request.DRIVE, 0, emulated_robots.pack_words(9, 9)).encode()
        + Frame(Request.READ, 0).encode() * 1000,
        0.3,
    )
    assert emulator.wheels == (9, 9)
    emulator.exchange(b"", 0.2)
    assert emulator.wheels == (0, 0)


def inject_errors(frame, rng):
    """Return `frame` with one to three random deletions, bit flips or insertions."""
    data = bytearray(frame)
    for _ in range(rng.integers(1, 4)):
        offset = rng.integers(len(data))
        fault = rng.integers(3)
        if fault == 0:
            del data[offset]
        elif fault == 1:
            data[offset] ^= 1 << rng.integers(8)
        else:
            data[offset:offset] = rng.bytes(rng.choice([1, 3, 80]))
    return bytes(data)


@pytest.mark.parametrize(("name", "frame_count"), [("reference core", 20_000), ("reference", 300)])
def test_corrupt_command_is_dropped_and_next_command_is_applied(name, frame_count):
    emulator = emulated_robots.create_emulator(name)
    rng = np.random.default_rng(0)
    dropped_count = 0
    emulator.exchange(b"", 0.05)
    wait_s = 0 if "core" in name else 0.06
    current_wheels = (0, 0)
    for sequence, (first_wheels, second_wheels) in enumerate(
        rng.integers(-1023, 1024, (frame_count, 2, 2)).tolist()
    ):
        corrupted_frame, intact_frame = (
            Frame(Request.DRIVE, sequence % 256, emulated_robots.pack_words(*wheels)).encode()
            for wheels in (first_wheels, second_wheels)
        )
        emulator.exchange(inject_errors(corrupted_frame, rng), wait_s)
        # An error outside the delimiters leaves the frame intact.
        assert emulator.wheels in (current_wheels, tuple(first_wheels))
        if emulator.wheels == current_wheels:
            dropped_count += 1
        split_offset = rng.integers(len(intact_frame))
        emulator.exchange(intact_frame[:split_offset], wait_s / 30)
        assert emulator.wheels in (current_wheels, tuple(first_wheels))
        emulator.exchange(intact_frame[split_offset:], wait_s / 6)
        current_wheels = tuple(second_wheels)
        assert emulator.wheels == current_wheels
    assert dropped_count > 0.85 * frame_count


def test_read_retries_after_corrupt_reply():
    emulator = emulated_robots.create_emulator("reference core")
    robot = emulated_robots.connect_emulator(emulator)
    robot.link._tick_s = 0.2
    rng = np.random.default_rng(0)
    exchange = emulator.exchange
    should_corrupt = False

    def inject_one_error(data, seconds):
        nonlocal should_corrupt
        reply = exchange(data, seconds)
        if reply and should_corrupt:
            should_corrupt = False
            return inject_errors(reply, rng)
        return reply

    emulator.exchange = inject_one_error
    for channels in rng.integers(1024, size=(5000, 16)):
        emulator.channels[:] = channels
        should_corrupt = True
        assert robot.read().channels == tuple(channels[:11])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 255), st.integers(0, 255), st.binary(max_size=50), st.binary(max_size=80))
def test_frames_round_trip_and_noise_is_rejected(kind, sequence, body, noise):
    frame = Frame(kind, sequence, body)
    assert decode_frame(frame.encode()[1:-1]) == frame
    assert b"\0" not in frame.encode()[1:-1]
    assert decode_frame(noise) is None


def generate_fuzz_input():
    """Yield random bytes, valid frames with random content, and requests that run mutated programs."""
    rng = np.random.default_rng(0)
    program = emulated_robots.make_program("elisa3").encode()
    for serial in range(4000):
        yield rng.bytes(rng.integers(100))
        yield Frame(rng.integers(11), 0, rng.bytes(rng.choice([0, 2, 3, 4, 50, 56]))).encode()
        mutant = np.frombuffer(program, np.uint8).copy()
        mutant[rng.integers(80, size=rng.integers(3))] = rng.choice([0, 1, 11, 12, 31, 49, 255])
        record = Record(serial, 0, mutant.tobytes(), ELISA3_FORMAT).encode()
        for offset in range(0, len(record), 48):
            body = emulated_robots.pack_words(offset) + record[offset : offset + 48]
            yield Frame(Request.POKE, 0, body).encode()
        yield Frame(Request.LOAD, 0).encode()
        yield Frame(Request.START, 0, emulated_robots.pack_words(3)).encode()
        yield bytes(32)


def test_core_passes_sanitisers_on_fuzzed_input(tmp_path):
    emulated_robots.require_packages("gcc")
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    includes = [f"-I{SOURCE_DIRECTORY}", f"-I{SOURCE_DIRECTORY.parent / 'emulation'}"]
    sources = [Path(__file__).with_name("fuzz_main.c"), *CORE_SOURCES]
    subprocess.run(["cc", *flags, *includes, *sources, "-o", tmp_path / "fuzz"], check=True)
    process = subprocess.run(
        [tmp_path / "fuzz"],
        input=b"".join(generate_fuzz_input()),
        capture_output=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert (process.returncode, process.stderr) == (0, b"")
    assert int(process.stdout) > 2000, "too few programs ran"
