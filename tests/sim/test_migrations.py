"""Profiles and controllers in the format of Messor 0.1.0."""

import json

import numpy as np
import pytest
import tomlkit
from support.cli import run_cli_ok

from messor.controllers.controller_file import Controller, Provenance
from messor.core.errors import InputError
from messor.evolution.experiment_loader import get_controller_experiment, load_experiment
from messor.sim.robots.compatibility import check_same_robot
from messor.sim.robots.migrations import label_recorded_profile
from messor.sim.robots.profile import Profile, load_profile

RELEASED_ELISA3_CHANNELS = {
    "floor_right": 8,
    "floor_front_right": 9,
    "floor_front_left": 10,
    "floor_left": 11,
}
VENDOR_ELISA3_CHANNELS = {"floor_left": 8, "floor_front_left": 9, "floor_front_right": 10, "floor_right": 11}


def make_released_config(name):
    """Return a built-in profile with the values that Messor 0.1.0 gave it."""
    config = load_profile(name).to_dict()
    config.pop("version", None)
    for sensor_name, sensor in config["ground"].items():
        sensor |= {"zero_count": 100, "full_count": 900}
        if name == "elisa3":
            sensor["channel"] = RELEASED_ELISA3_CHANNELS[sensor_name]
    if name == "thymio":
        del config["body"]["polygon_cm"]
        for sensor in config["infrared"].values():
            del sensor["response"]
            sensor |= {"full_count": 4300, "range_cm": 14.0, "gain": 1.3}
    return config


def make_released_calibration(name):
    """Return a calibration of one robot, whose zero_count is ten times each sensor's channel."""
    config = make_released_config(name)
    counts = {
        sensor_name: {"zero_count": 10 * sensor["channel"], "full_count": 800 + sensor["channel"]}
        for sensor_name, sensor in (config["infrared"] | config["ground"]).items()
    }
    fleet = [{"name": "Red", "marker": 4, "left_trim": 0.9, "sensors": counts}]
    return config | {"version": 1, "nominal": make_released_config(name), "fleet": fleet}


def load_from_file(config, directory):
    (path := directory / "robot.toml").write_text(tomlkit.dumps(config))
    return load_profile(str(path))


def get_ground_channels(profile):
    return {name: sensor.channel for name, sensor in profile.ground.items()}


def test_elisa3_channels_are_unmirrored_and_counts_stay_with_their_channel(tmp_path):
    profile = load_from_file(make_released_calibration("elisa3"), tmp_path)
    assert get_ground_channels(profile) == VENDOR_ELISA3_CHANNELS
    assert get_ground_channels(Profile.validate_dict(profile.nominal, "nominal")) == VENDOR_ELISA3_CHANNELS
    for name, sensor in (profile.infrared | profile.ground).items():
        assert profile.fleet[0].sensors[name].zero_count == 10 * sensor.channel
    assert profile.fleet[0].left_trim == 0.9


def test_elisa3_profile_that_user_corrected_is_unchanged(tmp_path):
    config = make_released_calibration("elisa3")
    for name, channel in VENDOR_ELISA3_CHANNELS.items():
        config["ground"][name]["channel"] = channel
    profile = load_from_file(config, tmp_path)
    assert get_ground_channels(profile) == VENDOR_ELISA3_CHANNELS
    assert profile.to_dict()["fleet"][0]["sensors"] == config["fleet"][0]["sensors"]


def test_elisa3_counts_of_channel_that_no_sensor_reads_any_more_are_not_reused(tmp_path):
    config = make_released_calibration("elisa3") | {"inputs": ["floor_left"], "contrasts": {}}
    config["ground"] = {"floor_left": config["ground"]["floor_left"]}
    profile = load_from_file(config, tmp_path)
    assert get_ground_channels(profile) == {"floor_left": 8}
    assert "floor_left" not in profile.fleet[0].sensors


def test_mirrored_channels_of_current_version_are_kept(tmp_path):
    profile = load_from_file(make_released_config("elisa3") | {"version": 2}, tmp_path)
    assert get_ground_channels(profile) == RELEASED_ELISA3_CHANNELS


def test_thymio_ground_counts_of_rescaled_unit_become_uncalibrated(tmp_path):
    profile = load_from_file(make_released_calibration("thymio"), tmp_path)
    assert [(sensor.zero, sensor.full_count) for sensor in profile.ground.values()] == [(0, 1023)] * 2
    assert profile.fleet[0].sensors.keys() == profile.infrared.keys()
    assert profile.fleet[0].measured["floor_left_delta_full_count"] == 807


@pytest.mark.parametrize("name", ["elisa3", "thymio", "reference"])
def test_migration_is_applied_once(name, tmp_path):
    profile = load_from_file(make_released_calibration(name), tmp_path)
    assert profile.version == 2
    assert load_from_file(profile.to_dict(), tmp_path) == profile


def test_thymio_counts_of_current_version_are_kept(tmp_path):
    profile = load_from_file(make_released_calibration("thymio") | {"version": 2}, tmp_path)
    assert profile.fleet[0].sensors["floor_left"].full_count == 807


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "real"),
        ({"fleet": [{"name": "robot 2", "marker": 5}]}, "virtual"),
        ({"fleet": [{"name": "Red"}, {"name": "robot 1", "marker": 4}]}, "virtual"),
        ({"fleet": [{"name": "robot 1", "marker": 4}], "calibrated_on": "real"}, "real"),
        ({"fleet": [{"name": "robot 1", "marker": 9}]}, "real"),
        ({"fleet": []}, "real"),
        ({"fleet": [], "token_friction": {"large": 1.3}}, None),
    ],
)
def test_calibrated_on_is_inferred(overrides, expected, tmp_path):
    assert (
        load_from_file(make_released_calibration("reference") | overrides, tmp_path).calibrated_on == expected
    )


def test_recorded_profile_keeps_channels_of_its_raw_samples():
    profile = Profile.validate_dict(label_recorded_profile(make_released_calibration("elisa3")), "trial")
    assert get_ground_channels(profile) == RELEASED_ELISA3_CHANNELS
    assert profile.calibrated_on == "real"


@pytest.mark.parametrize("name", ["elisa3", "thymio"])
def test_released_controller_evaluates_with_own_profile_and_suits_current_robot(name, tmp_path):
    experiment = load_experiment("individual", {"robot": name, "trial.duration_s": 2})
    network = experiment.network_shape
    origin = Provenance(messor="0.1.0", model=1, seed=0, generation=1)
    stored = experiment.to_dict() | {"robot": make_released_config(name)}
    Controller(network, np.full((1, network.gene_count), 200, np.uint8), stored, origin).save(
        tmp_path / "best.json"
    )
    evolved = get_controller_experiment(Controller.load(tmp_path / "best.json"), "best.json", {}).robot
    assert get_ground_channels(evolved) == get_ground_channels(experiment.robot)
    assert (evolved.body.polygon_cm, evolved.infrared["front"].response) == (None, None)
    check_same_robot(evolved, experiment.robot, "best.json")
    assert json.loads(run_cli_ok("evaluate", tmp_path / "best.json", "--trials=2", "--json"))["trials"] == 2


def test_controller_for_another_outline_is_refused():
    config = load_profile("thymio").to_dict()
    config["body"]["polygon_cm"][0] = [8.0, -3.0]
    with pytest.raises(InputError, match="polygon_cm"):
        check_same_robot(load_profile("thymio"), Profile.validate_dict(config, "robot.toml"), "best.json")
