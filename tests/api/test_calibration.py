"""Tests that calibration and comparison from Python print nothing, and equal the commands."""

import json

import pytest
from support import measurements, virtual_arenas
from support.cli import run_cli_ok

import messor

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.mark.parametrize(
    ("function_name", "command", "write_measurements", "robot"),
    [
        ("calibrate_motors", ("motors", "--log"), measurements.write_motor_log, "epuck"),
        ("calibrate_infrared", ("ir", "--samples"), measurements.write_infrared_samples, "thymio"),
        ("calibrate_pushing", ("pushing", "--samples"), measurements.write_push_samples, "alice"),
    ],
)
def test_calibration_equals_cli(tmp_path, capsys, function_name, command, write_measurements, robot):
    calibrate = getattr(messor, function_name)
    data_path = write_measurements(tmp_path / "data.csv")
    with pytest.raises(messor.InputError, match="is an input"):
        calibrate(data_path, robot, out=data_path)
    calibration = calibrate(str(data_path), robot, out=tmp_path / "api.toml")
    assert capsys.readouterr() == ("", "")
    assert {path.name for path in tmp_path.iterdir()} == {"data.csv", "api.toml"}
    options = ("--robot", robot, "--out", tmp_path / "cli.toml", "--json")
    assert run_cli_ok("calibrate", *command, data_path, *options) == json.dumps(calibration.report) + "\n"
    assert (tmp_path / "api.toml").read_text() == (tmp_path / "cli.toml").read_text()


def test_calibration_without_output_path_writes_nothing(tmp_path):
    log_path = measurements.write_motor_log(tmp_path / "log.csv")
    (row,) = messor.calibrate_motors([log_path], "epuck").report["robots"]
    assert (row["left_gain"], row["right_gain"]) == pytest.approx((0.9, 1.05), abs=0.02)
    assert list(tmp_path.iterdir()) == [log_path]


def test_invalid_arguments_are_named(tmp_path):
    with pytest.raises(messor.InputError, match=r"logs is \[\]"):
        messor.calibrate_motors([], "epuck")
    with pytest.raises(messor.InputError, match="runs is 1;"):
        messor.compare_trials(tmp_path, runs=1)
    with pytest.raises(messor.InputError, match="is not a trial"):
        messor.compare_trials(tmp_path)


def test_comparison_equals_cli(tmp_path, capsys):
    controller = messor.load_controller(virtual_arenas.write_forager(tmp_path, **{"trial.duration_s": 2}))
    with messor.open_rig(virtual_arenas.write_virtual_rig(tmp_path), controller.experiment) as robots:
        robots.trial(controller, tmp_path / "trial")
    comparison = messor.compare_trials(tmp_path / "trial", runs=20, seed=3)
    assert capsys.readouterr() == ("", "")
    options = ("--runs=20", "--seed=3", "--out", tmp_path / "comparison", "--json")
    assert run_cli_ok("compare", tmp_path / "trial", *options) == json.dumps(comparison.to_dict()) + "\n"
    assert len(comparison.tables["trials"]) == 1
