"""The e-puck's camera timing, infrared zeroing and USB identity."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import emulated_robots

from messor.hardware.drivers import get_driver_class
from messor.hardware.emulation.epuck import EPuck
from messor.hardware.link import LinkError
from messor.hardware.rig.config import load_rig

LINK_DELAY_S = 0.04
ALL_CHANNELS = set(range(14))


def measure_rate_hz(emulator):
    """Return the rate of readings with the camera, on a link with a latency of LINK_DELAY_S."""
    robot = emulated_robots.connect_emulator(emulator)
    robot.tether(ALL_CHANNELS)
    robot.read()
    start_s = robot.link.now()
    for _ in range(20):
        robot.link.wait(LINK_DELAY_S)
        robot.read()
    return 20 / (robot.link.now() - start_s)


@pytest.mark.parametrize(("hardware", "expected_hz"), [(0xFFFF, 4.3), (0xFFF5, 8.6), (0xFFF7, 4.3)])
def test_epuck1_with_camera_sustains_profile_rate(hardware, expected_hz):
    rate_hz = measure_rate_hz(EPuck(1, hardware))
    assert rate_hz == pytest.approx(expected_hz, abs=0.03)
    assert rate_hz > 1 / emulated_robots.load_robot_experiment("epuck").robot.control_period_s


def test_slow_camera_lowers_rate_without_timeouts():
    assert measure_rate_hz(EPuck(1, 0xFFFF, frame_rate_hz=4.3)) == pytest.approx(2.15, abs=0.02)


def test_stop_during_capture_leaves_link_synchronised():
    emulator = EPuck(1, 0xFFFF, frame_rate_hz=4.3)
    emulator.channels[8:14] = range(6)
    robot = emulated_robots.connect_emulator(emulator)
    robot.tether(ALL_CHANNELS)
    for delay_s in (0, 0.05, 0.1, 0.15, 0.2):
        robot.link.wait(delay_s)
        robot.drive(100, 100)
        robot.link.write(b"\xb7\0")  # the request of a host process that was killed
        start_s = robot.link.now()
        robot.stop()
        assert robot.link.now() - start_s < 1
        assert emulator.wheels == (0, 0)
        assert robot.read().channels[8:] == tuple(range(6))


def test_po8030_is_read_along_a_row():
    emulator = EPuck(1, 0xFFF7)
    emulated_robots.connect_emulator(emulator).tether(ALL_CHANNELS)
    assert emulator.exchange(b"I\r", 0) == b"i,0,120,2,4,240\r\n"


@pytest.mark.parametrize("channels", [ALL_CHANNELS, {0}])
def test_epuck1_is_zeroed_once_per_power_cycle(channels):
    emulator = EPuck(1, 0xFFF5)
    emulator.infrared_offsets[:] = (40, 210, 0, 95, 160, 30, 75, 120)
    for _ in range(2):
        emulator.reset()
        emulator.channels[0] = 0
        emulated_robots.connect_emulator(emulator).tether(channels)
        emulator.channels[0] = 300  # an obstacle, which a second zeroing would hide
        robot = emulated_robots.connect_emulator(emulator)
        robot.tether(channels)
        assert robot.read().channels[:8] == (300, 0, 0, 0, 0, 0, 0, 0)


def test_zeroing_near_obstacle_raises_unless_disabled():
    emulator = EPuck(1, 0xFFF5)
    emulator.channels[6] = 900
    with pytest.raises(LinkError, match="channel 6 reads 900"):
        emulated_robots.connect_emulator(emulator).tether({0})
    robot = emulated_robots.connect_emulator(emulator, zero_infrared=False)
    robot.tether({0})
    assert robot.read().channels[6] == 900


@pytest.mark.parametrize(
    ("product", "serial_number", "expected"),
    [
        ("e-puck2 STM32F407", "301", True),
        (None, "301", True),  # as pyserial reports it on Windows
        (None, "2061376A5431", False),
        ("ChibiOS/RT Virtual COM Port", "301", False),
    ],
)
def test_usb_recognition(product, serial_number, expected):
    entry = SimpleNamespace(vid=0x0483, pid=0x5740, product=product, serial_number=serial_number)
    assert get_driver_class("epuck").recognises(entry) is expected


def test_documented_rig_sets_period(tmp_path):
    documentation = (Path(__file__).parents[3] / "docs/epuck.md").read_text("utf-8")
    (tmp_path / "rig.toml").write_text(re.search(r"```toml\n(.*?)```", documentation, re.DOTALL)[1])
    assert load_rig(tmp_path / "rig.toml").robot.control_period_s == 0.1
