"""The Thymio driver against an emulator with the vendor firmware's behaviour."""

import itertools
import logging
import struct
from uuid import UUID

import numpy as np
import pytest
from support import emulated_robots

from messor.hardware.drivers.thymio import codegen
from messor.hardware.drivers.thymio.assembler import Assembler
from messor.hardware.drivers.thymio.driver import Thymio
from messor.hardware.emulation.thymio import Button, EmulatedThymio
from messor.hardware.link import LinkError

ROBOT_UUID = UUID("8f14e45f-ceea-467f-a0e6-1c0f5b7a9d21")
PERIOD_S = 0.1
FOLLOWER = 1


@pytest.fixture(autouse=True)
def require_aseba():
    emulated_robots.require_packages("gcc", "aseba")


@pytest.fixture(scope="module")
def program():
    return emulated_robots.make_program("thymio", seed=3)


def create_emulator(**options):
    emulator = EmulatedThymio(uuid=ROBOT_UUID, name="Zoë", **options)
    emulator.channels[:9] = [2400, 2800, 3100, 0, 0, 0, 0, 610, 600]
    emulator.controls.ground_ambient = 37
    return emulator


def encode_request(message_type, *words):
    """Encode an Aseba message, independently of the driver's encoder."""
    return struct.pack(f"<{3 + len(words)}H", 2 * len(words), 0, message_type, *words)


def truncate_message(index, byte_count=0):
    """Return a filter that keeps only `byte_count` bytes of the message with this index."""
    indices = itertools.count()
    return lambda message: message[:byte_count] if next(indices) == index else message


def record_messages(emulator):
    """Return two lists to which the emulator's requests and replies are appended from now on."""
    requests = []
    replies = []
    emulator.filter_request = lambda message: requests.append(message) or message
    emulator.filter_reply = lambda message: replies.append(message) or message
    return requests, replies


def load_foreign_program(robot):
    """Run a program that keeps setting the left motor, with the marker of release 0.1.0's programs."""
    assembler = Assembler(robot._node.target, 2)
    assembler.allocate_constants([0x4D53])
    with assembler.emit_handler("prox"):
        assembler.emit_assignment(assembler.get_named_variable("motor.left.target"), 123)
    with assembler.emit_handler(None):
        pass
    robot._node.load_program(assembler.code)
    robot.link.wait(0.2)


def test_emulator_replies_match_vendor_firmware():
    emulator = create_emulator()
    assert (
        emulator.exchange(encode_request(0xA00D, 1), 0)
        == bytes.fromhex("0e000100099000000b") + b"Flashing OK"
    )
    assert emulator.exchange(encode_request(0xA007, 1), 0)[-2:] == b"\2\0"  # halted
    variables = emulator.exchange(encode_request(0xA00B, 1, 0, 50), 0)
    assert struct.unpack_from("<4H", variables) == (2 + 2 * 47, 1, 0x9005, 0)
    assert struct.unpack_from("<4H", variables, 102) == (2 + 2 * 3, 1, 0x9005, 47)
    assert emulator.exchange(encode_request(0xA012, 1, 1), 0)[4:] == b"\x0d\x90\x01\x10" + ROBOT_UUID.bytes
    for difference, expected_delta in ((400, 400), (600, 1024), (900, 1024), (600, 682)):
        emulator.channels[7] = difference
        emulator.exchange(b"", 1.0)
        ambient, _, reflected, _, delta = struct.unpack(
            "<5h", emulator.exchange(encode_request(0xA00B, 1, 80, 5), 0)[8:]
        )
        assert (ambient, reflected, delta) == (37, 37 + difference, expected_delta)


def test_flashing_leaves_the_program_running_and_stored(program):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    robot.store(program)
    robot.start(10)
    robot.link.wait(0.2)
    assert emulator.wheels == emulated_robots.get_expected_commands(program, emulator) != (0, 0)
    emulator.reset()
    assert emulated_robots.connect_emulator(emulator).holds(program)


def test_flash_failure_includes_firmware_message(program):
    emulator = create_emulator()
    emulator.controls.is_flash_worn_out = True
    with pytest.raises(LinkError, match=r"could not write its flash memory.*Unable to flash bytecode"):
        emulated_robots.connect_emulator(emulator).store(program)


def test_corrupt_weight_is_not_flashed(program):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    words = codegen.generate_code(robot._node.target, program).words
    original = np.array(words[-41:-37], "<u2").tobytes()
    emulator.filter_request = lambda data: data.replace(original, bytes([original[0] ^ 2]) + original[1:])
    with pytest.raises(LinkError, match="read back"):
        robot.store(program)
    assert not emulator.storage.any()


def test_ground_channels_do_not_depend_on_earlier_floors_or_ambient_light(program):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    robot.store(program)
    robot.start(100)
    commands = []
    for floor, ambient in (((610, 600), 37), ((900, 780), 37), ((610, 600), 120)):
        emulator.channels[7:9] = floor
        emulator.controls.ground_ambient = ambient
        robot.link.wait(1.0)
        assert robot.read().channels[7:] == floor
        assert emulator.wheels == emulated_robots.get_expected_commands(program, emulator)
        commands.append(emulator.wheels)
    assert commands[0] == commands[2] != commands[1]


def test_ground_channel_is_zero_when_ambient_light_exceeds_the_reflection():
    emulator = create_emulator()
    emulator.channels[7] = -5
    assert emulated_robots.connect_emulator(emulator).read().channels[7] == 0


@pytest.mark.parametrize(
    ("delay_s", "buttons", "is_driving", "behaviour"),
    [
        (2.0, [Button.CENTER], False, 0),
        (2.0, [Button.CENTER, Button.FORWARD], True, 0),
        (2.0, [Button.CENTER, Button.FORWARD, Button.CENTER], False, 0),
        (2.0, [Button.FORWARD, Button.CENTER], False, FOLLOWER),
        (0.5, [Button.CENTER, Button.FORWARD], False, 0),
    ],
)
def test_buttons_after_power_cycle(program, delay_s, buttons, is_driving, behaviour):
    emulator = create_emulator()
    emulated_robots.connect_emulator(emulator).store(program)
    emulator.reset()
    emulator.exchange(b"", delay_s)
    for button in buttons:
        emulator.press_button(button)
    assert emulator.wheels == (
        emulated_robots.get_expected_commands(program, emulator) if is_driving else (0, 0)
    )
    assert emulator.controls.behaviour == behaviour


@pytest.mark.parametrize("protocol_version", [5, 9])
@pytest.mark.parametrize(
    ("direction", "byte_count"), [("filter_request", 0), ("filter_reply", 0), ("filter_reply", 7)]
)
def test_handshake_survives_any_one_lost_or_truncated_message(protocol_version, direction, byte_count):
    emulator = create_emulator(protocol_version=protocol_version)
    requests, replies = record_messages(emulator)
    expected = emulated_robots.connect_emulator(emulator)
    for index in range(len(requests if direction == "filter_request" else replies)):
        setattr(emulator, direction, truncate_message(index, byte_count))
        robot = emulated_robots.connect_emulator(emulator)
        assert (robot.identity, robot._node.target) == (expected.identity, expected._node.target)


@pytest.mark.parametrize("direction", ["filter_request", "filter_reply"])
def test_flashing_survives_any_one_lost_message(program, direction):
    reference = create_emulator()
    robot = emulated_robots.connect_emulator(reference)
    requests, replies = record_messages(reference)
    robot.store(program)
    for index in range(len(requests if direction == "filter_request" else replies)):
        emulator = create_emulator()
        robot = emulated_robots.connect_emulator(emulator)
        setattr(emulator, direction, truncate_message(index))
        robot.store(program)
        assert np.array_equal(emulator.storage, reference.storage)


@pytest.mark.parametrize("seed", range(10))
def test_flash_start_and_stop_with_5_percent_message_loss(program, seed):
    reference = create_emulator()
    emulated_robots.connect_emulator(reference).store(program)
    emulator = create_emulator()
    rng = np.random.default_rng(seed)
    emulator.filter_request = lambda data: b"" if rng.random() < 0.05 else data
    emulator.filter_reply = lambda data: data[: rng.integers(len(data))] if rng.random() < 0.05 else data
    robot = emulated_robots.connect_emulator(emulator)
    robot.store(program)
    assert np.array_equal(emulator.storage, reference.storage)
    robot.start(100)
    robot.link.wait(0.2)
    assert emulator.wheels == emulated_robots.get_expected_commands(program, emulator)
    robot.stop()
    assert emulator.wheels == (0, 0)


def test_read_resynchronises_after_truncation_at_any_byte(caplog):
    caplog.set_level(logging.INFO)
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    for byte_count in range(82):  # the length of the shortest reply
        emulator.channels[0] = 2000 + byte_count
        robot.drive(byte_count, -1)
        robot.link.wait(PERIOD_S)
        emulator.filter_reply = truncate_message(0, byte_count)
        start_s = robot.link.now()
        reading = robot.read()
        assert robot.link.now() - start_s < PERIOD_S
        assert (reading.channels, reading.wheels) == (tuple(emulator.channels[:9]), (byte_count, -1))
    assert caplog.text.count("resynchronising") == 82


@pytest.mark.parametrize("byte_count", [20, 70, 78, 81, 1000])
def test_late_reply_neither_corrupts_nor_delays_readings(byte_count):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    delayed = []

    def reorder_first_reply(message):
        delayed.append(message)
        return {1: b"", 2: delayed[0][:byte_count] + message}.get(len(delayed), message)

    emulator.filter_reply = reorder_first_reply
    for count in range(2000, 2006):
        emulator.channels[0] = count
        robot.link.wait(PERIOD_S)
        reading = robot.read()
        assert (reading.channels, reading.battery_v) == (tuple(emulator.channels[:9]), 4.0)


def test_control_period_takes_two_requests_and_one_reply():
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    robot.tether(set())
    requests, replies = record_messages(emulator)
    for _ in range(8):
        robot.read()
        robot.drive(10, 20)
        robot.link.wait(PERIOD_S)
    assert (len(requests), len(replies), emulator.wheels) == (16, 8, (10, 20))


def test_command_for_another_node_is_ignored():
    emulator = create_emulator(node_id=40_000)
    robot = emulated_robots.connect_emulator(emulator)
    robot.drive(10, 20)
    robot.link.write(encode_request(codegen.DRIVE_EVENT, 7, 300, 300))
    assert emulator.wheels == (10, 20)


@pytest.mark.parametrize(("node_id", "is_stopped"), [(None, True), (1, True), (7, False)])
def test_stop_request_needs_no_handshake(program, node_id, is_stopped):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    robot.store(program)
    robot.start(100)
    robot.link.wait(0.2)
    Thymio(robot.link, {"node": node_id}).request_stop()
    robot.link.wait(0.2)
    assert (emulator.wheels == (0, 0)) == is_stopped


def test_heartbeat_wraparound_is_not_reported_as_stall():
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    robot.tether(set())
    robot._node.write_variables(robot._node.target.variables[codegen.HEARTBEAT], 0x7FFD)
    for _ in range(8):
        robot.drive(10, 20)
        robot.link.wait(PERIOD_S)
        assert robot.read().wheels == (10, 20)


@pytest.mark.parametrize("was_tethered", [False, True])
def test_stop_halts_a_foreign_program(was_tethered):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    if was_tethered:
        robot.tether(set())
    load_foreign_program(robot)
    emulated_robots.connect_emulator(emulator).read()
    assert emulator.wheels == (123, 0), "reading a robot changes nothing"
    robot.stop()
    robot.link.wait(0.5)
    assert emulator.wheels == (0, 0)


def test_tethering_neither_starts_nor_erases_program_of_earlier_release(program):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    load_foreign_program(robot)
    robot._node.write_flash()
    stored = emulator.storage.copy()
    assert not robot.holds(program)
    robot.drive(10, 20)
    robot.link.wait(0.2)
    assert emulator.wheels == (10, 20)
    assert np.array_equal(emulator.storage, stored)


@pytest.mark.parametrize("fault", ["halted", "restarted"])
def test_wheels_never_start_without_the_watchdog(fault):
    emulator = create_emulator()
    robot = emulated_robots.connect_emulator(emulator)
    robot.tether(set())
    if fault == "halted":
        robot._node.halt_program()
    else:
        emulator.reset()
    with pytest.raises(LinkError, match="lost its watchdog"):
        for _ in range(4):
            robot.drive(100, 100)
            assert emulator.wheels == (0, 0)
            robot.read()
            robot.link.wait(PERIOD_S)
    with pytest.raises(LinkError, match="lost its watchdog"):
        robot.read()
    robot.identify()
    robot.drive(100, 100)
    assert emulator.wheels == (100, 100)
    robot.link.wait(0.5)
    assert emulator.wheels == (0, 0)


@pytest.mark.parametrize(
    ("options", "expected_id", "expected_name"),
    [
        ({"uuid": ROBOT_UUID, "node_id": 4711, "name": "Zoë"}, str(ROBOT_UUID), "Zoë"),
        ({"node_id": 4711}, 4711, None),
        ({"uuid": ROBOT_UUID, "node_id": 4711, "protocol_version": 5}, 4711, None),
        ({}, None, None),
    ],
)
def test_id_is_the_uuid_or_else_the_radio_node_id(options, expected_id, expected_name):
    identity = emulated_robots.connect_emulator(EmulatedThymio(**options)).identity
    assert (identity.id, identity.name) == (expected_id, expected_name)


def test_dongle_with_several_robots_needs_a_node_id():
    first = EmulatedThymio(node_id=11)
    second = EmulatedThymio(node_id=12)
    exchange = first.exchange
    first.exchange = lambda data, seconds: exchange(data, seconds) + second.exchange(data, seconds)
    with pytest.raises(LinkError, match="reaches 2 Thymios, with the node ids 11, 12"):
        emulated_robots.connect_emulator(first)
    emulated_robots.connect_emulator(first, node=12).drive(10, 20)
    assert (first.wheels, second.wheels) == ((0, 0), (10, 20))
