"""Tests `messor stop` with emulated robots behind ptys."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import emulated_robots, hosts
from support.cli import run_cli, run_cli_error, run_cli_ok, wait_until

from messor import InputError, open_rig
from messor.hardware.drivers import open_robot
from messor.hardware.links.port_names import identify_device
from messor.hardware.safety.stop_request import StopRequest
from messor.hardware.safety.stop_targets import load_stop_plan

NOBODY_UID = 65534


def start_epucks(ports):
    for port in ports:
        port.emulator.exchange(b"D,200,200\r", 0)
    assert all(any(port.emulator.wheels) for port in ports)


def test_stop_ends_run_through_symlinks_and_with_another_unusable_home(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "not a directory").touch()
    environment = os.environ | {"HOME": str(tmp_path / "not a directory")}
    with (
        emulated_robots.serve_emulators(tmp_path, "epuck2", 2) as (ports, rig),
        hosts.start_host(rig, env=environment) as host,
    ):
        symlinks = [tmp_path / f"link{index}" for index in range(2)]
        for symlink, port in zip(symlinks, ports, strict=True):
            symlink.symlink_to(port.path)
        other_rig = emulated_robots.write_rig(tmp_path / "other", "epuck", list(map(str, symlinks)))
        wait_until(lambda: all(any(port.emulator.wheels) for port in ports), host)
        [supervisor_pid] = hosts.list_children(host)
        assert "Stopped 2 of 2" in run_cli_ok("stop", "--rig", other_rig)
        assert [port.emulator.wheels for port in ports] == [(0, 0)] * 2
        assert "cut short by `messor stop`" in host.communicate(timeout=120)[1]
    assert not hosts.is_running(supervisor_pid)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_stop_request_from_another_user_ends_run(tmp_path):
    with (
        emulated_robots.serve_emulators(tmp_path, "reference core", 1) as ([port], rig),
        hosts.start_host(rig) as host,
    ):
        wait_until(lambda: any(port.emulator.wheels), host)
        os.seteuid(NOBODY_UID)
        try:
            assert StopRequest(port.path).wait_for_acknowledgement(60)
        finally:
            os.seteuid(0)
        assert "cut short by `messor stop`" in host.communicate(timeout=120)[1]


def test_stop_between_two_runs_ends_the_second(tmp_path):
    controller = emulated_robots.write_controller(tmp_path, "reference")
    with (
        emulated_robots.serve_emulators(tmp_path, "reference core", 1) as ([port], rig),
        open_rig(rig, emulated_robots.load_robot_experiment("reference")) as robots,
    ):
        assert StopRequest(port.path).wait_for_acknowledgement(60)
        wheel_changes = hosts.record_wheel_changes(port)
        with pytest.raises(InputError, match="cut short by `messor stop`"):
            robots.drive(controller, seconds=5)
        assert len(wheel_changes) == 1
        assert robots.drive(controller, seconds=0.2).cut_short_by is None


@pytest.mark.parametrize(
    "text",
    [
        'robot = "epuck"\nrobots = ["PORT"]\n[camera]\nlens = "moved.toml"',
        'robot = "moved.toml"\nrobots = ["PORT"]',
        'robot = "epuck"\nrobots = [{port = "PORT", left_trim = 9, baud = "x", options.stirp = 1}]\n[camera',
    ],
    ids=["moved lens", "moved profile", "invalid values and syntax"],
)
def test_stop_needs_only_ports(tmp_path, text):
    with emulated_robots.serve_emulators(tmp_path, "epuck2", 1) as ([port], rig):
        start_epucks([port])
        rig.write_text(text.replace("PORT", port.path))
        assert "Stopped 1 of 1" in run_cli_ok("stop", "--rig", rig, "--trace", rig / "unwritable.csv")
        assert port.emulator.wheels == (0, 0)


def test_stop_finds_driver_of_each_port_without_rig_file(tmp_path):
    with (
        emulated_robots.serve_emulators(tmp_path, "thymio", 1) as ([thymio], _),
        emulated_robots.serve_emulators(tmp_path, "elisa3 core", 1) as ([elisa], _),
    ):
        assert "Stopped 2 of 2" in run_cli_ok("stop", thymio.path, elisa.path)


def test_stop_stops_readable_robots_of_damaged_list_and_fails(tmp_path):
    with emulated_robots.serve_emulators(tmp_path, "epuck2", 2) as (ports, rig):
        start_epucks(ports)
        rig.write_text(f'robot = "epuck"\nrobots = [\n"{ports[0].path}"\n{{port = "{ports[1].path}"}},\n]')
        status, _, err = run_cli("stop", "--rig", rig)
        assert (status, "line 2 is not valid TOML" in err, "MAY STILL BE DRIVING" in err) == (2, True, True)
        assert [port.emulator.wheels for port in ports] == [(0, 0)] * 2


def test_stop_fails_when_another_program_restarts_wheels(tmp_path):
    with (
        emulated_robots.serve_emulators(tmp_path, "epuck2", 1) as ([port], _),
        open_robot(port.path, "epuck") as robot,
    ):
        finished = threading.Event()

        def drive_until_finished():
            while not finished.wait(0.25):
                robot.drive(200, 200)

        rig = emulated_robots.write_rig(tmp_path, "epuck", [f'port = "{port.path}", name = "Red"'])
        with ThreadPoolExecutor() as pool:
            pool.submit(drive_until_finished)
            status, out, err = run_cli("stop", "--rig", rig)
            finished.set()
    assert (status, out, "MAY STILL BE DRIVING:\n  Red" in err) == (2, "Stopped 0 of 1 robots.\n", True)


def test_stop_stops_robot_with_unexpected_id_and_names_missing_one(tmp_path):
    with emulated_robots.serve_emulators(tmp_path, "epuck2", 1) as ([port], _):
        start_epucks([port])
        rig = emulated_robots.write_rig(
            tmp_path, "epuck", [f'port = "{port.path}", id = 7', str(tmp_path / "tty*")]
        )
        status, _, err = run_cli("stop", "--rig", rig)
        assert (status, port.emulator.wheels) == (2, (0, 0))
    assert "id 7: no port of the rig has the id 7" in err
    assert "no port matches" in err


def test_stop_names_each_unconfirmed_robot_of_shared_port(tmp_path):
    with emulated_robots.serve_emulators(tmp_path, "thymio", 1) as ([port], _):
        entries = [port.path, f'port = "{port.path}", name = "Absent", options.node = 999']
        status, out, err = run_cli("stop", "--rig", emulated_robots.write_rig(tmp_path, "thymio", entries))
    assert (status, out, "  Absent: " in err) == (2, "Stopped 1 of 2 robots.\n", True)


def test_stop_without_readable_rig_fails(tmp_path):
    assert "messor stop PORT" in run_cli_error("stop", "--rig", tmp_path / "moved.toml")
    assert "nothing is running" in run_cli_ok("stop", "--rig", "Virtual")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "fault", ["", "[camera", "rate_hz = 3,5", 'source = "rtsp://a', "size = [1,", "a = 1\na = 2", 'a = """']
)
def test_fault_on_any_line_leaves_ports_and_driver(tmp_path, encoding, fault):
    statements = [
        'Robot = "Thymio" # Zürich',
        'ROBOTS = [\n"/a",\n{Port = "/b"},\n]',
        "[arena]",
        "side_cm = 1",
    ]
    path = tmp_path / "rig.toml"
    for index in range(len(statements) + 1):
        lines = [*statements[:index], fault, *statements[index:]]
        path.write_text("\n".join(lines), encoding, newline="\r\n")
        plan = load_stop_plan(path)
        assert ([target.port for target in plan.targets], plan.kind, plan.errors) == (
            ["/a", "/b"],
            "thymio",
            (),
        )


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("rfcomm://10:00:e8:c5:61:c9/1", "RFCOMM://10:00:E8:C5:61:C9/2?adapter=00:1A:7D:DA:71:13", True),
        ("socket://localhost:23", "socket://127.0.0.1:23?logging=debug", True),
        ("socket://127.0.0.1:23", "socket://127.0.0.1:24", False),
        ("com10", r"\\.\COM10", True),
        ("/dev/tty.robot", "/dev/../dev/cu.robot", True),
    ],
)
def test_device_identity_ignores_spelling(first, second, is_same):
    assert (identify_device(first) == identify_device(second)) == is_same
