"""The Elisa-3's bootloader window, watchdog restart and ground channels."""

import json

import numpy as np
import pytest
from support import emulated_robots
from support.cli import run_cli_ok

from messor.hardware.drivers import open_robot
from messor.hardware.drivers.native.driver import Request
from messor.hardware.drivers.native.eeprom_record import ELISA3_FORMAT, ORIGINAL_FORMAT, Record
from messor.hardware.drivers.native.frames import Frame
from messor.hardware.emulation.elisa3 import Elisa3WithBootloader
from messor.hardware.emulation.emulators import CompiledEmulator, DirectLink
from messor.hardware.firmware.build import MAX_IMAGE_BYTES, build_firmware
from messor.hardware.link import LinkTimeoutError, RobotTypeError

INFINITE_LOOP = b"\xff\xcf"
# The vendor's order, and the order in the profile of Messor 0.1.0.
VENDOR_ORDER = ("floor_left", "floor_front_left", "floor_front_right", "floor_right")
MIRRORED_ORDER = VENDOR_ORDER[::-1]
# What Messor 0.1.0 stored for make_program("elisa3", 3) on the robot with the id 7.
RELEASED_RECORD = bytes.fromhex(
    "5e3f11a68400010207006400140034014b003c004b003c000b070300070000f80700000000f80700010000f807000400"
    "00f807000864001a05000964001a05000a64001a05000b64001a0502070400b00002050400a00102060700a001000102"
    "0308090af8c2becf931aed15f5d3ef2d059d9f3c36ec6d2ec75220cd240786de39920895"
)


def create_link(parses_messages=True):
    return DirectLink(
        Elisa3WithBootloader(emulated_robots.create_emulator("elisa3 core"), parses_messages), tick_s=0.01
    )


def connect_link(link, kind="elisa3", **arguments):
    return open_robot("", kind, opener=lambda *_: link, **arguments)


@pytest.mark.parametrize(
    ("parses_messages", "is_timeout_extended", "max_duration_s"),
    [(True, False, 2.6), (False, False, 2.6), (True, True, 3.2), (False, True, 17)],
)
def test_connection_waits_for_bootloader_exit(parses_messages, is_timeout_extended, max_duration_s):
    link = create_link(parses_messages)
    if is_timeout_extended:
        link.write(b"\0")
    connect_link(link).stop()
    assert 2.5 <= link.now() < max_duration_s


def test_handshake_recovers_from_reset_during_run():
    link = create_link()
    robot = connect_link(link)
    link.emulator.reset()
    with pytest.raises(LinkTimeoutError):
        robot.read()
    start_s = link.now()
    robot.identify()
    assert link.now() - start_s < 1


@pytest.mark.parametrize("is_reset", [False, True])
def test_stop_is_immediate_and_confirmed_within_one_second(is_reset):
    link = create_link()
    robot = connect_link(link)
    robot.store(emulated_robots.make_program("elisa3", 3))
    robot.start(1000)
    link.wait(0.2)
    assert any(link.emulator.wheels)
    if is_reset:
        link.emulator.reset()
    start_s = link.now()
    assert connect_link(link, stop_first=True).is_moving() is False
    assert link.now() - start_s < 1


def test_board_without_bootloader_connects_immediately():
    assert emulated_robots.connect_emulator(emulated_robots.create_emulator("elisa3 core")).link.now() < 0.1


def test_probe_for_reference_board_finds_elisa3():
    with pytest.raises(RobotTypeError, match="of the kind elisa3"):
        connect_link(create_link(), "reference")


def test_commands_work_through_port_that_resets(tmp_path):
    controller = emulated_robots.write_controller(tmp_path, "elisa3")
    with emulated_robots.serve_emulators(tmp_path, "elisa3 bootloader", 2, boot_s=0) as (ports, rig):
        run_cli_ok("flash", controller, "--rig", rig)
        result = json.loads(
            run_cli_ok("drive", controller, "--rig", rig, "--flashed", "--seconds=1", "--json")
        )
        assert [row["losses"] for row in result["robots"]] == [0, 0]
        assert "2 of 2" in run_cli_ok("stop", "--rig", rig)
        assert "elisa3" in run_cli_ok("robots", ports[0].path, "--robot=elisa3", "--json")


def test_hung_firmware_restarts_without_entering_bootloader():
    emulated_robots.require_packages("gcc", "gcc-avr", "libsimavr-dev")
    # The loop also represents a bootloader that is reset by the watchdog before it can exit.
    image = build_firmware("elisa3").ljust(MAX_IMAGE_BYTES, b"\xff") + INFINITE_LOOP
    emulator = CompiledEmulator("simavr", "elisa3", image, entry_address=MAX_IMAGE_BYTES)
    emulator.set_program_counter(0)
    emulator.exchange(b"", 0.05)
    for _ in range(2):
        emulator.exchange(Frame(Request.DRIVE, 0, emulated_robots.pack_words(99, 99)).encode(), 0.02)
        assert emulator.wheels == (99, 99)
        emulator.set_program_counter(MAX_IMAGE_BYTES)
        emulator.exchange(b"", 0.3)
        assert emulator.wheels == (0, 0)
        assert emulator.exchange(Frame(Request.IDENTIFY, 1).encode(), 0.05)


@pytest.mark.parametrize("radio_address", [17, 3199, 3200, 3201, 3203, 3204, 0xFFFF])
def test_ground_sensors_work_on_every_board_revision(radio_address):
    emulator = emulated_robots.create_emulator("elisa3")
    emulator.storage[4094:] = list(radio_address.to_bytes(2, "little"))
    emulator.channels[8:12] = (1, 2, 3, 4)
    emulator.reset()
    assert emulated_robots.connect_emulator(emulator).read().channels[8:] == (1, 2, 3, 4)


def test_home_on_the_left_raises_home_left():
    program = emulated_robots.make_program("elisa3")
    channels = [0] * 8 + [520, 510, 490, 480]  # the floor is brighter towards home
    input_index = emulated_robots.load_robot_experiment("elisa3").robot.inputs.index("home_left")
    assert program.compute_inputs(channels)[input_index] > 200


def build_program(order, **overrides):
    """Return a program with `order` on channels 8 to 11, each of which has counts of its own."""
    for channel, name in enumerate(order, 8):
        overrides[f"robot.ground.{name}"] = {
            "channel": channel,
            "zero_count": channel,
            "full_count": 80 * channel,
        }
    return emulated_robots.make_program("elisa3", 3, **overrides)


def create_robot_with_old_record(program):
    emulator = emulated_robots.create_emulator("elisa3 core")
    record = Record(serial=1, id=7, program=program.encode(), format=ORIGINAL_FORMAT).encode()
    emulator.storage[: len(record)] = list(record)
    emulator.reset()
    return emulated_robots.connect_emulator(emulator), emulator


@pytest.mark.parametrize("stored_order", [MIRRORED_ORDER, VENDOR_ORDER])
def test_old_record_runs_only_after_migration(stored_order):
    robot, emulator = create_robot_with_old_record(build_program(stored_order))
    expected_program = build_program(VENDOR_ORDER)
    assert build_program(MIRRORED_ORDER).encode() != expected_program.encode()
    for is_pressed in (False, True, False):
        emulator.button = is_pressed
        robot.link.wait(0.1)
    robot.link.wait(1.2)
    assert not robot.read().running
    assert robot.holds(expected_program)
    migrated_storage = emulator.storage.copy()
    assert robot.holds(expected_program)
    assert np.array_equal(emulator.storage, migrated_storage)
    assert Record.decode(robot.read_eeprom(512, 10))[1::2] == (7, ELISA3_FORMAT)
    robot.start(1000)
    for channels in np.random.default_rng(0).integers(380, 420, (20, 16)):
        emulator.channels[:] = channels
        robot.link.wait(0.1)
        assert emulator.wheels == emulated_robots.get_expected_commands(expected_program, emulator)


def test_record_stored_by_release_0_1_0_matches_its_controller():
    emulator = emulated_robots.create_emulator("elisa3 core")
    emulator.storage[: len(RELEASED_RECORD)] = list(RELEASED_RECORD)
    emulator.reset()
    robot = emulated_robots.connect_emulator(emulator)
    assert robot.identity.id == 7
    assert robot.holds(emulated_robots.make_program("elisa3", 3))
    assert not robot.holds(
        emulated_robots.make_program("elisa3", 3, **{"robot.contrasts.home_left.gain": 12})
    )
    assert not robot.holds(
        emulated_robots.make_program("elisa3", 3, **{"robot.ground.floor_left.zero_count": 99})
    )


def test_old_record_of_unknown_order_keeps_id_and_does_not_run():
    program = build_program(MIRRORED_ORDER, **{"robot.inputs": ["front", "home_ahead_left"]})
    robot, _ = create_robot_with_old_record(program)
    assert robot.identity.id == 7
    robot.set_id(8)
    assert not robot.holds(program)


def test_old_record_without_ground_inputs_is_unchanged():
    program = emulated_robots.make_program("elisa3", **{"robot.inputs": ["left", "right"]})
    robot, emulator = create_robot_with_old_record(program)
    storage = emulator.storage.copy()
    assert robot.holds(program)
    assert np.array_equal(emulator.storage, storage)
