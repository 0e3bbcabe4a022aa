"""Which profile a fit is added to, and what is refused before any work."""

import json
import tomllib
from unittest import mock

import numpy as np
import pytest
from support.cli import run_cli_error, run_cli_ok

from messor.calibration.collection.procedures import CollectionProcedures
from messor.calibration.data.datasets import read_motor_data
from messor.calibration.workflow import calibrate_motors
from messor.sim.robots.profile import load_profile

pytestmark = pytest.mark.usefixtures("blank_figures")


def write_log(path, gain, base_cm, origin=None):
    """Write the exact log of wheels without lag."""
    commands = np.random.default_rng(0).uniform(-10, 10, (15, 2)).repeat(8, axis=0)
    turns = gain * (commands[:, 1] - commands[:, 0]) / base_cm / 10
    headings = np.cumsum(turns)
    positions = np.cumsum(gain * commands.mean(axis=1) / 10 * np.exp(1j * (headings - turns / 2)))
    rows = np.column_stack([np.arange(len(turns)) / 10, positions.real, positions.imag, headings, commands])
    lines = [
        "time_s,x_cm,y_cm,heading_rad,left_cm_s,right_cm_s",
        *(",".join(f"{x:.4f}" for x in row) for row in rows),
    ]
    if origin:
        lines = [f"{lines[0]},calibrated_on", *(f"{line},{origin}" for line in lines[1:])]
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def real_log(tmp_path):
    return write_log(tmp_path / "real.csv", 1.1, 8)


@pytest.fixture
def virtual_log(tmp_path):
    return write_log(tmp_path / "virtual.csv", 0.9, 6, "virtual")


def build_arguments(log, *options, output_name="fleet.toml"):
    return "calibrate", "motors", "--log", log, "--out", log.with_name(output_name), *options


@pytest.mark.parametrize("robot", ["reference", "fleet.toml", None])
def test_real_measurements_are_not_added_to_virtual_ones(tmp_path, real_log, virtual_log, robot, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli_ok(*build_arguments(virtual_log, "--robot=reference", "--name=robot 1"))
    virtual_text = (tmp_path / "fleet.toml").read_text()
    run_cli_ok(*build_arguments(real_log, "--name=Red", *([f"--robot={robot}"] if robot else [])))
    profile = load_profile("fleet.toml")
    assert (profile.wheels.base_cm, profile.wheels.gain) == pytest.approx((8, 1.1), rel=0.005)
    assert (profile.calibrated_on, [entry.name for entry in profile.fleet]) == ("real", ["Red"])
    assert (tmp_path / "fleet.1.toml").read_text() == virtual_text


def test_virtual_measurements_do_not_displace_real_ones(tmp_path, real_log, virtual_log):
    run_cli_ok(*build_arguments(real_log, "--robot=reference", "--name=Red"))
    real_text = (tmp_path / "fleet.toml").read_text()
    assert "calibration of real robots" in run_cli_error(*build_arguments(virtual_log, "--robot=reference"))
    assert "'real' and 'virtual'" in run_cli_error(*build_arguments(real_log, "--check", virtual_log))
    assert (tmp_path / "fleet.toml").read_text() == real_text


def test_partial_profile_accumulates_robots(tmp_path, real_log):
    for name in ("Red", "Blue"):
        run_cli_ok(*build_arguments(real_log, "--wheel-base-cm=7.5", "--name", name))
    entries = tomllib.loads((tmp_path / "fleet.toml").read_text())["fleet"]
    assert [entry["name"] for entry in entries] == ["Red", "Blue"]


def test_set_option_overrides_the_profile_of_a_log(tmp_path, real_log):
    run_cli_ok(*build_arguments(real_log, "--robot=reference", "--set=robot.wheels.max_speed_cm_s=33"))
    assert load_profile(str(tmp_path / "fleet.toml")).wheels.max_speed_cm_s == 33


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["motors", "--log=a.csv", "--robot=alice", "--set=team.size=3"], "team.size has no effect"),
        (["motors", "--log=a.csv", "--set=robot.wheels.gain=0.5"], "--set applies only with --robot"),
        (["ir", "--samples=a.csv", "--robot=alice", "--set=tokens.small=1"], "tokens.small has no effect"),
        (["pushing", "--samples=a.csv", "--robot=alice", "--set=team.size=3"], "team.size has no effect"),
        (["motors", "--rig=virtual", "--name=Red"], "--name applies only with --log"),
        (["ir", "--samples=a.csv", "--typed"], "--typed applies only with --rig"),
    ],
)
def test_option_without_effect_is_refused(tmp_path, arguments, expected):
    assert expected in run_cli_error("calibrate", *arguments, "--out", tmp_path / "fleet.toml")


@pytest.mark.parametrize(
    ("file_name", "output_name"),
    [("lab", "lab/fleet.toml"), ("fleet_data", "fleet.toml"), ("fleet_motors.svg", "fleet.toml")],
)
def test_blocked_output_is_refused_before_driving(tmp_path, file_name, output_name):
    (tmp_path / file_name).write_text("A user's file")
    with mock.patch.object(
        CollectionProcedures, "collect_motor_logs", side_effect=AssertionError("The robots drove.")
    ):
        assert file_name in run_cli_error(
            "calibrate", "motors", "--rig=virtual", "--out", tmp_path / output_name
        )
    assert (tmp_path / file_name).read_text() == "A user's file"


def test_full_disk_keeps_the_earlier_robots(tmp_path, real_log):
    run_cli_ok(*build_arguments(real_log, "--robot=reference", "--name=Red"))
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        assert "No space left" in run_cli_error(*build_arguments(real_log, "--name=Blue"))
    run_cli_ok(*build_arguments(real_log, "--name=Blue"))
    assert [entry.name for entry in load_profile(str(tmp_path / "fleet.toml")).fleet] == ["Red", "Blue"]


def test_python_call_returns_the_cli_report_without_side_effects(tmp_path, real_log, capsys):
    result = calibrate_motors(read_motor_data([real_log], profile=load_profile("reference"), name="Red"))
    assert capsys.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [real_log]
    assert result.report == json.loads(
        run_cli_ok(*build_arguments(real_log, "--robot=reference", "--name=Red", "--json"))
    )
