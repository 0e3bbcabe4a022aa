"""Tests `robots`, `flash` and `drive` with emulated robots."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import emulated_robots
from support.cli import SMALL_RUN_OPTIONS, run_cli, run_cli_error, run_cli_ok

from messor.controllers.controller_file import Controller
from messor.evolution.experiment_loader import load_experiment
from messor.hardware.deploy import deployment
from messor.hardware.emulation.pty_ports import PtyPort, serve_ports
from messor.hardware.rig.config import load_rig


# A busy computer cannot run ten AVRs in real time. test_core.py resets those on a virtual clock.
@pytest.mark.parametrize("name", ["reference core", "elisa3 core", "thymio"])
def test_ten_flashed_robots_keep_weights_after_reset(tmp_path, name):
    kind = name.removesuffix(" core")
    options = (f"--set=robot={kind}", "--set=team.composition=heterogeneous", "--set=trial.duration_s=20")
    run_cli_ok("evolve", "individual", "--out", tmp_path, "--generations=2", *SMALL_RUN_OPTIONS, *options)
    with emulated_robots.serve_emulators(tmp_path, name, 10) as (ports, rig):
        assert run_cli_ok("flash", tmp_path / "best.json", "--rig", rig).count("read back") == 10
    programs = deployment.compile_programs(Controller.load(tmp_path / "best.json"), "it", load_rig(rig))
    commands = set()
    for index, port in enumerate(ports):
        port.emulator.reset()
        port.emulator.channels[:] = np.arange(16) * 40
        robot = emulated_robots.connect_emulator(port.emulator)
        assert port.emulator.wheels == (0, 0)
        assert [robot.holds(program) for program in programs] == [
            program.encode() == programs[index].encode() for program in programs
        ]
        robot.start(10)
        robot.link.wait(0.15)
        assert port.emulator.wheels == emulated_robots.get_expected_commands(programs[index], port.emulator)
        commands.add(port.emulator.wheels)
    assert len(commands) > 5


def test_flash_failure_names_robots_with_old_weights(tmp_path):
    with emulated_robots.serve_emulators(tmp_path, "thymio", 2) as (ports, _):
        ports[1].in_range = False
        rig = emulated_robots.write_rig(
            tmp_path, "thymio", [ports[0].path, f'port = "{ports[1].path}", name = "Red"']
        )
        status, out, err = run_cli(
            "flash", emulated_robots.write_controller(tmp_path, "thymio"), "--rig", rig
        )
        assert (status, out) == (2, f"{ports[0].path}: stored and read back\n")
        assert "old weights" in err
        assert "  Red: " in err
        status, _, err = run_cli("stop", "--rig", rig)
        assert (status, "MAY STILL BE DRIVING:\n  Red" in err) == (2, True)


def test_drive_starts_monitors_and_stops_flashed_team(tmp_path):
    controller = emulated_robots.write_controller(tmp_path, "elisa3")
    with emulated_robots.serve_emulators(tmp_path, "elisa3 core", 2) as (ports, rig):
        command = ("drive", controller, "--rig", rig, "--flashed", "--seconds=0.6", "--json")
        assert "does not hold this controller" in run_cli_error(*command)
        run_cli_ok("flash", controller, "--rig", rig)
        emulator = ports[1].emulator
        wheel_commands = set()
        exchange = emulator.exchange

        def record_and_exchange(*arguments):
            wheel_commands.add(emulator.wheels)
            return exchange(*arguments)

        emulator.exchange = record_and_exchange
        result = json.loads(run_cli_ok(*command))
        assert [port.emulator.wheels for port in ports] == [(0, 0)] * 2
    assert max(wheel_commands)[0] > 100
    assert (result["seconds"], result["cut_short_by"]) == (0.6, None)
    assert list(result["robots"][0]) == ["robot", "rate_hz", "missed", "losses", "lateness_ms", "exchange_ms"]


def test_robots_identifies_each_kind_without_moving_it():
    ports = [
        PtyPort(emulated_robots.create_emulator(name))
        for name in ("thymio", "epuck1", "reference core", "elisa3 core")
    ]
    for port in ports:
        port.emulator.channels[:] = np.arange(16) + 100
    with serve_ports(ports):
        rows = json.loads(run_cli_ok("robots", *(port.path for port in ports), "--json"))["robots"]
        assert [(row["port"], row["kind"], row["infrared"]) for row in rows] == [
            (port.path, port.emulator.kind, list(range(100, 100 + count)))
            for port, count in zip(ports, (7, 8, 5, 8), strict=True)
        ]
        assert "epuck" in run_cli_ok("robots", ports[1].path, "--robot=e-puck")
        assert "of the kind elisa3, not reference" in run_cli_error(
            "robots", ports[3].path, "--robot=reference"
        )
    assert not ports[0].emulator.storage.any()
    assert [port.emulator.wheels for port in ports] == [(0, 0)] * 4


def test_robots_does_not_open_unknown_ports(tmp_path, monkeypatch):
    with emulated_robots.serve_emulators(tmp_path, "epuck2", 1) as ([port], _):
        monkeypatch.setattr("messor.hardware.drivers.discovery.list_usb_robots", lambda: ({}, [port.path]))
        status, out, err = run_cli("robots", "--json")
        assert (status, json.loads(out)["robots"], port.path in err, port._is_open) == (0, [], True, False)
        monkeypatch.setattr(
            "messor.hardware.drivers.discovery.list_usb_robots", lambda: ({port.path: "epuck"}, [])
        )
        assert len(json.loads(run_cli_ok("robots", "--json"))["robots"]) == 1


def test_entry_point_adds_driver(tmp_path, monkeypatch):
    (tmp_path / "my_robot.py").write_text(
        "from messor.hardware.robot import Identity, Reading, Robot\n"
        "class Echo(Robot):\n"
        "    kind, baud, channels, infrared, max_command, has_watchdog = 'echo', 9600, 2, 1, 9, True\n"
        "    def identify(self): return Identity('mine')\n"
        "    def read(self):\n"
        "        self.link.write(b'ab')\n"
        "        return Reading(tuple(self.link.read(2, self.link.now() + 1)), None, False)\n"
        "    drive = stop = print\n"
    )
    emulated_robots.register_drivers(tmp_path, monkeypatch, echo="my_robot:Echo")
    assert json.loads(run_cli_ok("robots", "loop://", "--robot=echo", "--json"))["robots"][0]["infrared"] == [
        97
    ]
    del sys.modules["my_robot"]


TRACKED_CAMERA_OVERRIDES = {
    "robot.camera": {"channel": "tracker", "half_angle_deg": 18},
    "robot.inputs": ["front", "camera_left"],
}


@pytest.mark.parametrize(
    ("evolved", "overrides", "rig", "expected_message"),
    [
        ("alice", {}, "thymio", "needs inputs that Thymio II lacks: back, high, camera_left, camera_right"),
        ("alice", {}, "reference", "evolved for another profile"),
        ("thymio", {"robot.control_period_s": 0.2}, "thymio", "control_period_s is 0.2 there and 0.1 here"),
        ("epuck", {}, "epuck", "stores no weights"),
        ("alice", {}, "alice", "exists only in simulation"),
        ("thymio", {"trial.duration_s": 4000}, "thymio", "over a robot's limit"),
    ],
)
def test_incompatible_controller_is_refused_before_opening_ports(
    tmp_path, evolved, overrides, rig, expected_message
):
    controller = emulated_robots.write_controller(tmp_path, evolved, **overrides)
    assert expected_message in run_cli_error(
        "flash", controller, "--rig", emulated_robots.write_rig(tmp_path, rig, ["none"])
    )


def test_tracked_inputs_and_pairs_cannot_be_flashed(tmp_path):
    rig = emulated_robots.write_rig(tmp_path, "thymio", ["none"])
    for command in (("flash", "--rig", rig), ("drive", "--rig", rig), ("export", "--out", tmp_path / "a.h")):
        assert "pair task" in run_cli_error(command[0], "leader", *command[1:])
    camera = 'robot.camera = {channel = "Tracker", half_angle_deg = 18}'
    rig.write_text(
        f'robot.base = "thymio"\nrobot.inputs = ["front", "camera_left"]\n{camera}\nrobots = ["none"]'
    )
    assert "camera_left from the overhead tracker" in run_cli_error(
        "flash",
        emulated_robots.write_controller(tmp_path, "thymio", **TRACKED_CAMERA_OVERRIDES),
        "--rig",
        rig,
    )


def test_rig_overrides_apply_to_single_robot(tmp_path):
    sensors = "{left.zero_count = 500, camera = {white_count = 7, mirrored = true}}"
    entry = f'port = "b", left_trim = 0.5, sensors = {sensors}'
    rig = load_rig(emulated_robots.write_rig(tmp_path, "EPuck", ["a", entry]))
    programs = deployment.compile_programs(
        Controller.load(emulated_robots.write_controller(tmp_path, "epuck")), "it", rig
    )
    channels = [0] * 6 + [750, 0] + [200, 200, 0, 0, 0, 0]
    assert [program.compute_inputs(channels) for program in programs] == [
        [191, 0, 0, 0, 0, 0, 0, 255],
        [127, 0, 0, 0, 0, 0, 255, 0],
    ]
    assert [program.wheels[0].scale for program in programs] == [932, 466]


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        ([], "at least 1"),
        (["a", "a"], "two have the port 'a'"),
        (['port = "a", id = 1', 'port = "b", id = 1'], "two have the id 1"),
        (['port = "a", sensors.fromt.zero_count = 1'], "Did you mean 'front'"),
        (['port = "a", sensors.front.zero_count = 5115'], "should exceed zero_count"),
        (['port = "a", options.strip = "row"'], "unknown key 'strip'"),
        (['port = "a", right_trim = 1.5'], "takes up to 500"),
    ],
)
def test_invalid_rig_is_explained(tmp_path, entries, expected_message):
    rig = emulated_robots.write_rig(tmp_path, "thymio", entries)
    assert expected_message in run_cli_error(
        "flash", emulated_robots.write_controller(tmp_path, "thymio"), "--rig", rig
    )


def test_default_arena_scales_with_robot():
    task = load_experiment("altruistic", {"robot": "thymio", "token_kinds.small.diameter_cm": 6})
    assert (task.arena.side_cm, task.arena.home_cm) == (200, 16)
    assert [kind.diameter_cm for kind in task.token_kinds.values()] == [6, 16]


def test_example_rig_loads_sensor_overrides():
    rig = load_rig(Path(__file__).parents[2] / "examples/rigs/thymios.toml")
    assert rig.get_robot_profile(rig.robots[0]).ground["floor_left"].zero_count == 112
