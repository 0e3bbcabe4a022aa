"""Tests loading experiments from presets and files, with overrides."""

import shutil

import pytest
from support.foraging import ROUND_ROBOT

from messor.core.errors import InputError
from messor.evolution.controller_loader import load_controller
from messor.evolution.experiment_loader import load_experiment
from messor.evolution.teams.genetic_algorithm import Population


def test_presets_match_published_tasks():
    for name, token_count, max_points in (
        ("individual", 6, 6),
        ("cooperative", 4, 40),
        ("altruistic", 10, 46),
    ):
        task = load_experiment(name)
        assert len(task.token_list) == token_count
        assert (
            sum(kind.reward * (10 if kind.credit == "shared" else 1) for kind in task.token_list)
            == max_points
        )
        assert (task.team.size, task.arena.size_cm, task.steps) == (10, (50, 50), 1800)
        assert task.network_shape.gene_count * 8 == 256


def test_file_gets_defaults_and_is_case_insensitive(tmp_path):
    path = tmp_path / "experiment.toml"
    path.write_text(
        "\ufeff[Tokens]\r\nSmall = 6.0\r\nlarge = 4\r\n[TEAM]\r\nComposition = 'Homogeneous'", "utf-8"
    )
    assert load_experiment(path) == load_experiment("Altruistic")


def test_partial_token_kind_keeps_other_defaults(tmp_path):
    path = tmp_path / "experiment.toml"
    path.write_text("tokens.large = 2\ntoken_kinds.large.pushers = 3")
    large = load_experiment(path).token_kinds["large"]
    assert (large.pushers, large.diameter_cm, large.credit) == (3, 4, "shared")


def test_robot_path_is_relative_to_experiment_and_accepts_overrides(tmp_path):
    shutil.copy(ROUND_ROBOT, tmp_path / "bot.toml")
    (tmp_path / "experiment.toml").write_text("robot = 'bot.toml'\ntokens.small = 2")
    overrides = {"robot.wheels.noise": 0.5}
    robot = load_experiment(tmp_path / "experiment.toml", overrides).robot
    assert (robot.camera, robot.wheels.noise) == (None, 0.5)
    assert load_experiment("individual", overrides | {"robot": str(ROUND_ROBOT)}).robot == robot


def test_nested_override_keeps_other_keys():
    experiment = load_experiment(
        "altruistic", {"token_kinds.large": {"diameter_cm": 5}, "team": {"relatedness": 0}}
    )
    assert experiment == load_experiment(
        "altruistic", {"token_kinds.large.diameter_cm": 5, "team.relatedness": 0}
    )
    assert experiment.token_kinds["large"].pushers == 2


def test_partial_robot_requires_base(tmp_path):
    path = tmp_path / "experiment.toml"
    text = "tokens = { small = 6, large = 0 }\nrobot.wheels.noise = 0.1\n"
    path.write_text(text)
    with pytest.raises(InputError, match=r"robot\.base"):
        load_experiment(path)
    path.write_text(text + "robot.base = 'alice'")
    assert load_experiment(path) == load_experiment("individual", {"robot.wheels.noise": 0.1})


def test_composition_and_relatedness_override_each_other(tmp_path):
    path = tmp_path / "experiment.toml"
    path.write_text("tokens.small = 2\nteam.relatedness = 0.5")
    assert load_experiment(path).team.clone_probability == 0.5
    assert load_experiment(path, {"team.composition": "heterogeneous"}).team.clone_probability == 0
    assert load_experiment("individual", {"team.relatedness": 0.3}).team.clone_probability == 0.3


def test_rewards_change_after_configured_generation():
    reward_change = {"after_generation": 3, "token_kinds": {"large": {"credit": "individual", "reward": 10}}}
    experiment = load_experiment("altruistic", {"reward_change": reward_change})
    before, after = (experiment.with_rewards_at(generation).token_kinds["large"] for generation in (3, 4))
    assert (before.credit, before.reward, after.credit, after.reward) == ("shared", 1, "individual", 10)
    assert after.pushers == 2


@pytest.mark.parametrize(
    ("overrides", "message_pattern"),
    [
        ({"team.sise": 3}, "unknown key 'sise'. Did you mean 'size'"),
        ({"team.size": "ten"}, "team.size is 'ten'"),
        ({"generations": 5}, "Did you mean evolution.generations"),
        ({"arena.depth_cm": 8}, "Raise arena.depth_cm"),
        ({"robot.infrared.left.x_cm": 79}, "far outside"),
        ({"team": 3}, "team is 3"),
        ({"selection.level": "group"}, "'individual' or 'team'"),
        ({"team.relatedness": 0.5, "team.composition": "homogeneous"}, "Remove one"),
        ({"team.relatedness": 1.5}, "team.relatedness is 1.5"),
        ({"arena.side_cm": 9}, "too small"),
        ({"tokens.medium": 1}, "unknown kind 'medium'"),
        ({"robot": "alise"}, "Did you mean 'alice'"),
        ({"robot": 3}, "robot is 3"),
        ({"evolution.teams": 100_000}, "over the limit"),
        ({"reward_change": {"after_generation": 1, "token_kinds": {"big": {}}}}, "unknown kind 'big'"),
        ({"reward_change": {"after_generation": 1, "token_kinds": {"small": {"reward": 0}}}}, "no token"),
    ],
)
def test_invalid_override_raises_input_error(overrides, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        load_experiment("individual", overrides)


def test_documented_parameter_names_work_as_keywords():
    experiment = load_experiment(name="individual", changes={"team.size": 2, "evolution.teams": 1})
    population = Population(experiment=experiment, seed=0, last=None)
    population.ask()
    population.tell(points=[[1, 2]])
    assert population.last.points.tolist() == [[1, 2]]
    assert len(load_controller(name="leader").genomes) == 1


def test_light_input_without_lights_gives_warning():
    sensor = {"robot.light.lamp.bearing_deg": 0}
    used_sensor = sensor | {"robot.inputs": ["front", "lamp"]}
    (warning,) = load_experiment("individual", used_sensor).get_warnings()
    assert "(lamp), but arena.lights is empty" in warning
    for overrides in (sensor, used_sensor | {"arena.lights": [{"position_cm": [0, 0]}]}):
        assert not load_experiment("individual", overrides).get_warnings()
