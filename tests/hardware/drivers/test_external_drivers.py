"""Drivers of other packages, installed through an entry point. The example is that of docs/drivers.md."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import emulated_robots
from support.cli import run_cli_error, run_cli_ok

from messor.core.errors import InputError
from messor.hardware.drivers import get_driver_class, open_robot
from messor.hardware.emulation.emulators import DirectLink
from messor.hardware.emulation.pty_ports import PtyPort, serve_ports

DOCUMENTATION = (Path(__file__).parents[3] / "docs/drivers.md").read_text("utf-8")


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", DOCUMENTATION, re.DOTALL):
        (tmp_path / name).write_text(code)
    emulated_robots.register_drivers(tmp_path, monkeypatch, rover="rover:Rover")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    yield tmp_path
    for name in ("rover", "test_rover"):
        sys.modules.pop(name, None)


def append_code(path, code):
    path.write_text(f"{path.read_text()}\n{code}\n")


def create_rover():
    return importlib.import_module("test_rover").EmulatedRover()


def test_contract_passes_documented_driver_and_fails_false_declarations(package_directory):
    append_code(
        package_directory / "test_rover.py",
        "class TestFalse(TestRover):\n    reports_voltage = reports_motion = True",
    )
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "no:hypothesispytest", "test_rover.py"]
    output = subprocess.run(command, cwd=package_directory, capture_output=True, text=True).stdout
    assert re.findall(r"FAILED test_rover.py::(\S+)", output) == [
        "TestFalse::test_read_returns_battery_state",
        "TestFalse::test_is_moving_follows_wheels",
    ]
    assert "2 failed, 24 passed" in output


def test_documented_driver_is_discovered_and_driven(package_directory):
    emulator = create_rover()
    emulator.channels[:] = (12, 34)
    commands = set()
    exchange = emulator.exchange
    emulator.exchange = lambda *arguments: commands.add(emulator.wheels) or exchange(*arguments)
    overrides = {
        "robot.driver": "rover",
        "robot.control_period_s": 0.25,
        "robot.inputs": ["left", "front"],
    }
    controller = emulated_robots.write_controller(package_directory, "reference", **overrides)
    port = PtyPort(emulator)
    rig = package_directory / "rig.toml"
    settings = ", ".join(
        f"{key.removeprefix('robot.')} = {json.dumps(value)}" for key, value in overrides.items()
    )
    rig.write_text(f'robot = {{base = "reference", {settings}}}\nrobots = ["{port.path}"]\n')
    with serve_ports([port]):
        [row] = json.loads(run_cli_ok("robots", port.path, "--json"))["robots"]
        assert (row["kind"], row["channels"]) == ("rover", [12, 34])
        run_cli_ok("drive", controller, "--rig", rig, "--seconds=1")
        assert "stores no weights" in run_cli_error("flash", controller, "--rig", rig)
    assert any(min(wheels) > 500 for wheels in commands)
    assert emulator.wheels == (0, 0)


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("class Rover(Robot): read = Rover.read", "drive is missing; the method identify is missing"),
        ("Rover.baud = '9600'", "baud is '9600', expected an integer"),
        ("Rover.channels = 0", "channels is 0"),
        ("Rover.has_watchdog = 'no'", "has_watchdog is 'no'"),
        ("Rover.kind = 'epuck'", "kind is 'epuck', expected the entry point's name 'rover'"),
        ("Rover.stores_weights = True", "the method store is missing"),
        ("Rover.Options = dict", "Options is not a subclass"),
        ("Rover = 3", "is not a subclass of messor.hardware.robot.Robot"),
        ("import no_such_module", "cannot be imported: No module named 'no_such_module'"),
    ],
)
def test_definition_error_is_named_at_load(package_directory, code, expected_message):
    append_code(package_directory / "rover.py", code)
    with pytest.raises(InputError, match=f"The driver rover .*{expected_message}"):
        get_driver_class("Rover")


def test_handshake_must_return_identity(package_directory):
    append_code(package_directory / "rover.py", "Rover.identify = lambda self: None")
    with pytest.raises(InputError, match="identify returned None"):
        open_robot("", "rover", opener=lambda *_: DirectLink(create_rover()))


def test_channel_beyond_reading_is_named():
    with pytest.raises(InputError, match="uses channel 10, but the driver's reading has 2 channels"):
        emulated_robots.make_program("reference").compute_inputs((0, 0))
