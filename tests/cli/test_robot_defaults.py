"""Tests the defaults that depend on the robot, and the names in a payoff matrix."""

import json

import pytest
from support import emulated_robots
from support.cli import run_cli_error, run_cli_ok

from messor import load_experiment


@pytest.mark.parametrize("robot", ["elisa3", "thymio", "alice"])
def test_editing_the_robot_of_a_printed_preset_equals_overriding_it(tmp_path, robot):
    path = tmp_path / "mine.toml"
    path.write_text(run_cli_ok("presets", "altruistic").replace('robot = "alice"', f'robot = "{robot}"'))
    assert load_experiment(path) == load_experiment("altruistic", {"robot": robot})


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"robot": "alice"}, "vanish"),
        ({"robot": "thymio"}, "stay"),
        ({"robot": "epuck"}, "stay"),
        ({"robot": "thymio", "trial.delivered_tokens": "vanish"}, "vanish"),
    ],
)
def test_tokens_stay_by_default_for_robots_with_a_driver(overrides, expected):
    assert load_experiment("individual", overrides).trial.delivered_tokens == expected


@pytest.mark.parametrize(("evolved", "target"), [("thymio", "alice"), ("alice", "reference")])
def test_evaluate_refuses_controller_of_another_robot(tmp_path, evolved, target):
    assert "was evolved for" in run_cli_error(
        "evaluate", emulated_robots.write_controller(tmp_path, evolved), f"--set=robot={target}"
    )


def test_evaluate_accepts_a_variation_of_the_same_robot(tmp_path):
    controller_path = emulated_robots.write_controller(tmp_path, "alice")
    output = run_cli_ok(
        "evaluate", controller_path, "--set=robot.wheels.max_speed_cm_s=3", "--trials=2", "--json"
    )
    assert json.loads(output)["trials"] == 2


def test_replicator_names_a_strategy_without_payoffs(tmp_path):
    (tmp_path / "payoffs.csv").write_text(",A,B,C\nA,1,2,\nB,3,1,\nC,,,\n")
    assert "line 4: the strategy 'C' has no payoffs" in run_cli_error("replicator", tmp_path / "payoffs.csv")


@pytest.mark.parametrize("names", [("+45", "-45"), ("領導", "跟隨"), ("-1", "1")])
def test_replicator_keeps_strategy_names_distinct(tmp_path, names):
    first, second = names
    (tmp_path / "payoffs.csv").write_text(f",{first},{second}\n{first},0,3\n{second},1,2\n", "utf-8")
    result = json.loads(run_cli_ok("replicator", tmp_path / "payoffs.csv", "--json"))
    assert result["equilibrium"] == {first: 0.5, second: 0.5}
