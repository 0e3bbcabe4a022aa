import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from support.cli import run_cli_ok

from messor.core.config import flatten_dict
from messor.core.errors import InputError
from messor.core.files import read_toml
from messor.evolution.experiment_loader import load_experiment
from messor.sim.robots.profile import BUILT_IN_PROFILE_DIRECTORY, Profile, load_profile, resolve_profile_dict
from messor.sim.robots.provenance import CATEGORIES, Provenance, mark_keys

ROBOT_NAMES = sorted(path.stem for path in BUILT_IN_PROFILE_DIRECTORY.glob("*.toml"))


@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_every_number_of_builtin_profile_is_marked(name):
    settings = flatten_dict(read_toml(BUILT_IN_PROFILE_DIRECTORY / f"{name}.toml"))
    keys = [
        key
        for key, value in settings.items()
        if type(value) in (int, float, list)
        and key not in ("version", "inputs")
        and not key.startswith("provenance.")
    ]
    provenance = load_profile(name).provenance
    assert [key for key in keys if provenance.find_category(key) is None] == []
    patterns = [pattern for category in CATEGORIES for pattern in getattr(provenance, category)]
    assert [pattern for pattern in patterns if not any(fnmatchcase(key, pattern) for key in keys)] == []


@pytest.mark.parametrize("name", ROBOT_NAMES)
def test_presets_command_prints_provenance(name):
    printed = Profile.validate_dict(tomllib.loads(run_cli_ok("presets", name)), name)
    assert printed.provenance.assumed
    assert printed.provenance == load_profile(name).provenance


def test_most_specific_pattern_decides():
    provenance = Provenance(measured=["wheels.gain"], vendor=["wheels.*"], assumed=["*.noise_floor"])
    keys = ["wheels.gain", "wheels.gain_spread", "infrared.left.noise_floor", "body.radius_cm"]
    assert [provenance.find_category(key) for key in keys] == ["measured", "vendor", "assumed", None]


def test_pattern_in_two_categories_is_rejected():
    with pytest.raises(InputError, match=r"'body\.friction' is in both vendor and assumed"):
        Provenance.validate_dict({"vendor": ["body.friction"], "assumed": ["Body.Friction"]}, "robot.toml")


def test_mark_keys_moves_key_between_categories():
    table = load_profile("alice").to_file_dict()
    mark_keys(table, ["wheels.base_cm", "body.radius_cm"], "measured")
    provenance = Profile.validate_dict(table, "alice").provenance
    keys = ["wheels.base_cm", "body.radius_cm", "body.flat_front_cm"]
    assert [provenance.find_category(key) for key in keys] == ["measured", "measured", "assumed"]


def test_overridden_value_becomes_assumed():
    table = resolve_profile_dict({"base": "alice", "wheels": {"base_cm": 2.1}}, Path("experiment.toml"))
    provenance = Profile.validate_dict(table, "alice").provenance
    assert provenance.find_category("wheels.base_cm") == "assumed"
    assert provenance.find_category("wheels.max_speed_cm_s") == "vendor"


def test_provenance_is_not_part_of_run_identity():
    experiment = load_experiment("individual")
    relabelled = load_experiment("individual", {"robot.provenance.measured": ["wheels.lag_*"]})
    assert relabelled.robot.provenance != experiment.robot.provenance
    assert relabelled.resume_key == experiment.resume_key
    assert relabelled.physics_key == experiment.physics_key
