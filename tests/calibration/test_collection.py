"""Calibration of virtual fleets, which are observed only through their links and the camera."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support import emulated_robots, virtual_arenas
from support.cli import run_cli, run_cli_error, run_cli_ok

from messor.calibration.collection.procedures import CollectionProcedures
from messor.controllers.controller_file import Controller
from messor.evolution.experiment_loader import load_experiment
from messor.hardware.deploy import deployment
from messor.hardware.rig.config import Rig
from messor.hardware.virtual import wiring
from messor.hardware.vision.tracker_thread import TrackerThread
from messor.sim.robots.profile import load_profile
from messor.sim.twin import perturbations, simulator
from messor.sim.twin.floor_print import FloorPrint

pytestmark = pytest.mark.usefixtures("blank_figures")

FLEET_SEED = 7
EPUCK_RADIUS_CM = 3.7


def build_options(directory, kind):
    overrides = {
        "team.size": 2,
        "tokens.small": 1,
        "tokens.large": 1,
        "arena.side_cm": 26 * virtual_arenas.SCALES[kind],
    }
    set_options = [f"--set={key}={value}" for key, value in overrides.items()]
    return (
        "--rig",
        virtual_arenas.write_virtual_rig(directory, fleet=FLEET_SEED),
        "--robot",
        kind,
        *set_options,
        "--out",
        directory / "fleet.toml",
        "--json",
    )


def calibrate_fleet(command, directory, kind):
    return json.loads(run_cli_ok("calibrate", command, *build_options(directory, kind)))


def compute_bearing_errors(kind, profile):
    """Return the errors (robots, sensors) in degrees of the bearings measured in `profile`."""
    nominal = load_profile(kind)
    measured = [
        [
            entry.measured[f"ir_{name}_bearing_deg"] - sensor.bearing_deg
            for name, sensor in nominal.infrared.items()
        ]
        for entry in profile.fleet
    ]
    return np.abs(
        (measured - perturbations.sample_fleet_perturbations(nominal, 2, FLEET_SEED).bearing_deg + 180) % 360
        - 180
    )


@pytest.fixture(scope="module")
def epuck_profile_path(tmp_path_factory):
    """Calibrate two virtual e-pucks, of which the second has a dim, mirrored camera."""
    directory = tmp_path_factory.mktemp("fleet")
    write_counts = wiring.write_sensor_counts

    def write_mirrored_counts(profile, sensed, team):
        write_counts(profile, sensed, team)
        team[1].channels[8:14] = team[1].channels[8:14][::-1].copy() // 2

    with mock.patch.object(wiring, "write_sensor_counts", write_mirrored_counts):
        assert not any(
            calibrate_fleet(command, directory, "epuck")["faults"] for command in ("motors", "ir", "pushing")
        )
    return directory / "fleet.toml"


def test_calibration_recovers_true_perturbations(epuck_profile_path):
    profile = load_profile(str(epuck_profile_path))
    true_perturbations = perturbations.sample_fleet_perturbations(load_profile("epuck"), 2, FLEET_SEED)
    gains = [[entry.measured[f"{side}_gain"] for side in ("left", "right")] for entry in profile.fleet]
    assert np.array(gains) == pytest.approx(true_perturbations.wheel_gain, rel=0.02)
    assert compute_bearing_errors("epuck", profile).max() < 3
    assert [entry.sensors["camera"].to_dict() for entry in profile.fleet] == [
        {"white_count": pytest.approx(121, abs=2), "mirrored": False},
        {"white_count": pytest.approx(60, abs=2), "mirrored": True},
    ]
    assert 0 < profile.token_friction["small"] < 0.2
    assert 1 < profile.token_friction["large"] < 2


def test_saved_measurements_give_the_same_profile_without_driving(epuck_profile_path, tmp_path):
    for command in ("motors", "ir", "pushing"):
        data_directory = epuck_profile_path.with_name("fleet_data") / f"{command}_1"
        run_cli_ok("calibrate", command, "--data", data_directory, "--out", tmp_path / "again.toml")
    assert (tmp_path / "again.toml").read_text() == epuck_profile_path.read_text()
    assert load_profile(str(epuck_profile_path)).calibrated_on == "virtual"


def test_pushing_needs_the_motors_and_drives_with_their_trims(tmp_path):
    """A Thymio of this fleet veers enough to miss the token."""
    assert "calibrate motors" in run_cli_error("calibrate", "pushing", *build_options(tmp_path, "thymio"))
    calibrate_fleet("motors", tmp_path, "thymio")
    without_robot = [
        option for option in build_options(tmp_path, "thymio") if option not in ("--robot", "thymio")
    ]
    fit = json.loads(run_cli_ok("calibrate", "pushing", *without_robot))
    assert fit["frictions"] == pytest.approx({"small": 0.1, "large": 1.2}, abs=0.21)
    assert fit["check_rms"] < 0.1


def test_real_rig_refuses_missing_and_virtual_corrections(epuck_profile_path, tmp_path):
    calibrated = load_experiment("individual", {"robot": str(epuck_profile_path)})
    path = emulated_robots.write_controller(tmp_path, "epuck")
    replace(Controller.load(path), experiment=calibrated.to_dict()).save(path)
    for robot, expected in (
        ("epuck", "needs calibrated wheels"),
        (epuck_profile_path, "calibrated on virtual robots"),
    ):
        (rig := tmp_path / "rig.toml").write_text(f"robot = '{robot}'\nrobots = ['{tmp_path}/unplugged']")
        assert expected in run_cli_error("flash", path, "--rig", rig)


def test_corrections_equalize_robots_on_rig_and_in_twin(epuck_profile_path, tmp_path):
    profile = load_profile(str(epuck_profile_path))
    true_perturbations = perturbations.sample_fleet_perturbations(load_profile("epuck"), 2, FLEET_SEED)
    robots = [{"port": "b", "marker": 5}, {"port": "a", "marker": 4}]
    rig = Rig.validate_dict({"robot": profile.to_dict(), "robots": robots, "emulated": True}, "the rig")
    # A controller from before the calibration still runs.
    controller = Controller.load(emulated_robots.write_controller(tmp_path, "epuck"))
    second, first = deployment.compile_programs(controller, "it", rig)
    nominal_rig = Rig.validate_dict(
        {"robot": load_profile("epuck").to_dict(), "robots": robots[:1]}, "the rig"
    )
    (nominal_program,) = deployment.compile_programs(controller, "it", nominal_rig)
    scales = (
        np.array([[wheel.scale for wheel in program.wheels] for program in (first, second)])
        / nominal_program.wheels[0].scale
    )
    assert scales * true_perturbations.wheel_gain == pytest.approx(
        np.full((2, 2), profile.wheels.gain), rel=0.02
    )
    raw_counts = np.zeros((2, 14), int)
    levels = 0.5 * true_perturbations.infrared_gain + true_perturbations.infrared_offset
    raw_counts[:, [sensor.channel for sensor in profile.infrared.values()]] = 1000 * levels
    inputs = np.array(
        [
            program.compute_inputs(row.tolist())[:6]
            for program, row in zip((first, second), raw_counts, strict=True)
        ]
    )
    assert np.abs(np.diff(inputs, axis=0)).max() < 12 < 255 * np.abs(np.diff(levels, axis=0)).max() / 2
    lows, spans = simulator.compute_count_scales(profile, profile.fleet)
    assert 255 * (levels - lows) / spans == pytest.approx(inputs, abs=1.5)
    task = load_experiment("altruistic", {"robot": str(epuck_profile_path)})
    assert perturbations.get_uncalibrated_task(task).robot == load_profile("epuck")
    assert task.frictions[-1] == profile.token_friction["large"]


def test_ground_counts_are_per_robot_and_dead_sensor_is_reported(tmp_path, monkeypatch):
    # On an exact print, the true counts follow from the sensors' own flaws.
    monkeypatch.setattr(FloorPrint, "apply_to_shades", lambda _, shades, positions: shades)
    write_counts = wiring.write_sensor_counts

    def write_faulty_counts(profile, sensed, team):
        write_counts(profile, sensed, team)
        team[0].channels[8] += 40
        team[1].channels[0] = 3

    with mock.patch.object(wiring, "write_sensor_counts", write_faulty_counts):
        (fault,) = calibrate_fleet("ir", tmp_path, "elisa3")["faults"]
    assert "front of robot 2 was not fitted" in fault
    profile = load_profile(str(tmp_path / "fleet.toml"))
    counts = [list(entry.sensors["floor_left"].to_dict().values()) for entry in profile.fleet]
    flaws = perturbations.sample_fleet_perturbations(load_profile("elisa3"), 2, FLEET_SEED)
    index = list(profile.ground).index("floor_left")
    levels = flaws.ground_offset[:, [index]] + flaws.ground_gain[:, [index]] * (0, 1)
    assert np.array(counts) == pytest.approx([[140], [100]] + 800 * levels, abs=3)
    assert profile.ground["floor_left"].gain_spread == 0
    assert profile.ground["floor_left"].offset_spread < 0.01


def test_robot_facing_a_wall_stops_before_contact():
    session = virtual_arenas.create_virtual_session("epuck", {"team.size": 1, "tokens.small": 1})
    with TrackerThread(session, session.rig) as tracker_thread:

        def place_facing_wall(*_):
            session.place_bodies(np.array([(56, 30, 0), (np.nan,) * 3]))
            tracker_thread.wait_until_ready(tracker_thread.get_corner_error)

        with mock.patch(
            "messor.calibration.collection.procedures.build_command_sequence", return_value=np.ones((20, 2))
        ):
            (log,), _ = CollectionProcedures(session, tracker_thread, place_facing_wall).collect_motor_logs()
    assert 57 < log.poses[:, 0].max() < 66 - EPUCK_RADIUS_CM - 0.2


def test_typed_distances_replace_the_camera(tmp_path):
    # Each answer, and the distance in cm at which the user has put the robots.
    answers = iter([("0,5 cm", 0.5), ("far", 9), ("1.5", 1.5), ("3", 3), ("4.5", 4.5), ("", 9)])
    session_class = virtual_arenas.VirtualRigSession

    def read_answer():
        text, distance_cm = next(answers)
        poses = np.full((4, 3), np.nan)
        poses[:2] = [(x_cm, EPUCK_RADIUS_CM + distance_cm, -np.pi / 2) for x_cm in (25, 53)]
        constructor.call_args_list[0].args[0].place_bodies(poses)
        return text

    with (
        mock.patch.object(
            session_class, "__init__", autospec=True, side_effect=session_class.__init__
        ) as constructor,
        mock.patch("builtins.input", read_answer),
    ):
        status, _, stderr = run_cli("calibrate", "ir", "--typed", *build_options(tmp_path, "epuck"))
    assert status == 0
    assert "'far' is not a distance" in stderr
    assert compute_bearing_errors("epuck", load_profile(str(tmp_path / "fleet.toml"))).mean() < 3


def test_arena_with_obstacle_is_refused_before_any_robot_drives(tmp_path):
    obstacle = "--set=arena.obstacles=[{center_cm=[20, 40], radius_cm=2}]"
    error = run_cli_error("calibrate", "motors", *build_options(tmp_path, "epuck"), obstacle)
    assert "Calibrate in an empty rectangle" in error
