"""Tests --verbose, --trace, and the messages for a damaged installation or an unusable output."""

import sys
from types import ModuleType

import pytest
from support import emulated_robots
from support.cli import read_csv_rows, run_cli, run_cli_error, run_cli_ok

from messor.hardware.links.trace import append_to_trace


def join_bytes(rows, direction):
    return b"".join(bytes.fromhex(row["bytes_hex"]) for row in rows if row["direction"] == direction)


@pytest.mark.parametrize("position", [0, 1, 3])
def test_trace_equals_robot_traffic_and_verbose_logs(tmp_path, position):
    path = tmp_path / "trace.csv"
    with emulated_robots.serve_emulators(tmp_path, "reference core", 1) as ([port], _):
        sent = bytearray()
        received = bytearray()
        exchange = port.emulator.exchange

        def record_and_exchange(data, seconds):
            sent.extend(data)
            received.extend(reply := exchange(data, seconds))
            return reply

        port.emulator.exchange = record_and_exchange
        arguments = ["robots", port.path, "--robot=reference"]
        arguments[position:position] = ["--trace", path, "--verbose"]
        status, _, err = run_cli(*arguments)
    rows = read_csv_rows(path)
    assert (status, join_bytes(rows, "sent"), join_bytes(rows, "received")) == (0, sent, received)
    assert len(sent) > 0
    assert {row["port"] for row in rows} == {port.path}
    assert (times := [float(row["link_time_s"]) for row in rows]) == sorted(times)
    assert f"INFO messor.hardware.drivers: {port.path}: connected" in err


def test_trace_records_virtual_links(tmp_path):
    controller = emulated_robots.write_controller(tmp_path, "epuck", **{"team.size": 2})
    path = tmp_path / "trace.csv"
    status, _, err = run_cli("drive", controller, "--rig=virtual", "--seconds=0.3", f"--trace={path}")
    assert (status, err) == (0, "")
    assert {row["port"] for row in read_csv_rows(path)} == {"virtual://1", "virtual://2"}


def test_trace_keeps_file_with_other_content(tmp_path):
    rig = emulated_robots.write_rig(tmp_path, "epuck", ["none"])
    content = rig.read_bytes()
    assert "is not a trace" in run_cli_error("drive", "none", "--rig", rig, "--trace", rig)
    assert rig.read_bytes() == content


def test_full_disk_ends_trace_without_preventing_stop(tmp_path):
    (tmp_path / "full.csv").symlink_to("/dev/full")
    emulator = emulated_robots.create_emulator("epuck2")
    robot = emulated_robots.connect_emulator(emulator)
    robot.drive(100, 100)
    with pytest.raises(ValueError, match="incomplete: No space"), append_to_trace(tmp_path / "full.csv"):
        robot.stop()
    assert emulator.wheels == (0, 0)


def test_export_and_build_refuse_unusable_output(tmp_path):
    controller = emulated_robots.write_controller(tmp_path, "reference")
    (tmp_path / "alias.h").symlink_to(controller)
    assert "is an input" in run_cli_error("export", controller, "--out", tmp_path / "alias.h")
    assert "Cannot write" in run_cli_error("firmware", "build", "reference", "--out", controller / "a.hex")
    assert "Wrote" in run_cli_ok("export", controller, "--out", tmp_path / "a.h")


@pytest.mark.parametrize("module", [None, ModuleType("cv2")], ids=["removed", "empty directory"])
def test_missing_opencv_gives_repair_command(tmp_path, monkeypatch, module):
    def track_source(*_):
        import cv2

        cv2.imread("")

    monkeypatch.setattr("messor.commands.track.track_source", track_source)
    monkeypatch.setitem(sys.modules, "cv2", module)
    [line] = run_cli_error("track", "a.png", "--out", tmp_path / "a.csv").splitlines()
    assert "pip install --force-reinstall --no-deps opencv-python-headless" in line
