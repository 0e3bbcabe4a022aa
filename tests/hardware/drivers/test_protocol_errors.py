"""Recovery from protocol errors: the e-puck's parser in any state, and lost or corrupt messages."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import emulated_robots

from messor.core.errors import InputError
from messor.hardware.emulation.epuck import EPuck
from messor.hardware.link import LinkError


def create_epuck(*arguments):
    """Return an e-puck emulator whose boot message has been discarded."""
    emulator = EPuck(*arguments)
    emulator.exchange(b"", 0)
    return emulator


def test_epuck_emulator_matches_recorded_vendor_replies():
    emulator = create_epuck()
    assert len(emulator.exchange(bytes.fromhex("BC3701C9FEB2AF9E00"), 0)) == 22
    assert emulator.wheels == (311, -311)
    assert emulator.exchange(b"S\rE\r", 0) == b"s\r\ne,311,-311\r\n"
    assert emulator.exchange(b"J,1,320,240,1\rI\r", 0) == b"j\r\ni,1,40,40,8,3200\r\n"
    assert len(emulator.exchange(b"J,0,120,2,4\r\xb7\0", 0.1)) == 3 + 243  # a capture waits for a frame
    assert emulator.exchange(b"S\r\n\xb2\0", 0) == b"s\r\n"


@pytest.mark.parametrize(
    "partial_request", [b"\n", b"D,50", b"\xbc\x37", b"\xbc\x37\x01\x37", b"\xf7\1\1", b"\xb2", b"\xb7"]
)
def test_epuck_handshake_stops_wheels_in_any_parser_state(partial_request):
    emulator = create_epuck()
    emulator.exchange(b"D,99,99\r" + partial_request, 0)
    assert emulated_robots.connect_emulator(emulator).read().channels == (0,) * 8
    assert emulator.wheels == (0, 0)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.binary(max_size=60), st.sampled_from([1, 2]))
def test_epuck_stops_after_arbitrary_input(noise, generation):
    emulator = create_epuck(generation)
    robot = emulated_robots.connect_emulator(emulator)
    robot.drive(100, 100)
    robot.link.write(noise)
    robot.stop()
    assert emulator.wheels == (0, 0)


@pytest.mark.parametrize("strip", ["row", "none"])
def test_epuck_strip_option_configures_camera(strip):
    emulator = create_epuck(2)
    emulator.channels[8:14] = range(6)
    robot = emulated_robots.connect_emulator(emulator, strip=strip)
    robot.tether({8})
    assert robot.read().channels[8:] == tuple(range(6))


def test_epuck_read_raises_after_reset():
    emulator = create_epuck()
    robot = emulated_robots.connect_emulator(emulator)
    robot.tether({8})
    emulator.reset()
    with pytest.raises(LinkError, match="garbled"):
        robot.read()


@pytest.mark.parametrize("name", ["thymio", "reference core"])
def test_upload_survives_any_one_lost_write(name):
    for lost_index in range(30):
        emulator = emulated_robots.create_emulator(name)
        old_program, new_program = (emulated_robots.make_program(emulator.kind, seed) for seed in (0, 1))
        robot = emulated_robots.connect_emulator(emulator)
        robot.store(old_program)
        send = robot.link._send
        write_indices = iter(range(1000))
        robot.link._send = lambda data: next(write_indices) == lost_index or send(data)  # noqa: B023
        robot.store(new_program)
        emulator.reset()
        assert emulated_robots.connect_emulator(emulator).holds(new_program)


@pytest.mark.parametrize("name", ["thymio", "epuck2", "reference core"])
def test_driver_recovers_from_fuzzed_replies(name):
    """Any call with corrupt replies succeeds or raises an InputError, and a clean link then works again."""
    emulator = emulated_robots.create_emulator(name)
    robot = emulated_robots.connect_emulator(emulator)
    exchange = emulator.exchange
    program = emulated_robots.make_program(emulator.kind)
    rng = np.random.default_rng(0)
    error_count = 0
    robot.link._tick_s = 0.05

    def inject_corruption(*arguments):
        data = bytearray(exchange(*arguments))
        if data and rng.random() < 0.4:
            offset = int(len(data) * rng.random() ** 3)
            data[offset : offset + rng.integers(3)] = rng.bytes(rng.integers(3))
        return bytes(data)

    for _ in range(300):
        emulator.exchange = inject_corruption
        try:
            robot.identify()
            robot.tether({8})
            robot.read()
            robot.holds(program)
            robot.stop()
        except InputError:
            error_count += 1
        emulator.exchange = exchange
        robot.link.drain(0.2)
        robot.identify()
        assert robot.read().channels[:5] == (0,) * 5
    assert error_count > 10
