"""Tests the public Python API against the command line and PettingZoo."""

import copy
import csv
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import virtual_arenas
from support.cli import SHORT_RUN_OPTIONS, run_cli_ok
from support.foraging import FORAGER

import messor
from messor.controllers.network import OUTPUT_ONE
from messor.core.config import parse_overrides
from messor.core.errors import InputWarning

SHORT_TRIAL = {"trial.duration_s": 60}


@pytest.fixture(scope="module")
def simulation():
    return messor.Simulation(messor.load_experiment("altruistic", SHORT_TRIAL))


def test_exports_resolve_and_are_imported_lazily():
    assert all(callable(getattr(messor, name)) for name in dir(messor))
    code = "import messor, sys; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_help_works_without_pettingzoo():
    code = """
import pydoc, sys
sys.modules["pettingzoo"] = None
import messor
from messor import *
assert sorted(messor.__all__) == dir(messor)
assert "class Simulation" in pydoc.plain(pydoc.render_doc(messor))
ForagingEnv()
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "InputError: ForagingEnv needs PettingZoo" in process.stderr.splitlines()[-1]


def test_score_is_equal_for_genes_weights_clones_and_cli(simulation, tmp_path):
    weights = -2 + 4 * FORAGER.astype(float) / 255
    team_formats = ([FORAGER], [FORAGER.tolist()], [weights], [weights + 0.007], np.tile(FORAGER, (1, 10, 1)))
    simulation.controller(weights).save(str(tmp_path / "c.json"))
    expected = json.loads(run_cli_ok("evaluate", tmp_path / "c.json", "--trials=50", "--seed=3", "--json"))
    assert expected["fitness"] > 0
    assert [simulation.score(teams, 50, 3).fitness[0] for teams in team_formats] == [
        expected["fitness"]
    ] * len(team_formats)


def test_deliveries_sum_to_fitness(simulation):
    teams = [FORAGER, FORAGER[::-1], FORAGER]
    is_delivered = simulation.deliveries(teams, 7, 1).delivered > 0
    assert is_delivered.shape == (3, 7, 10)
    expected_fitness = (is_delivered[..., :6].sum(axis=2) + 10 * is_delivered[..., 6:].sum(axis=2)) / 46
    assert expected_fitness.any()
    assert simulation.score(teams, 7, 1).trial_fitness == pytest.approx(expected_fitness)


def test_pair_scores_equal_cli(tmp_path):
    simulation = messor.Simulation(messor.load_experiment("coevolution", {"trial.steps": 8000}))
    pair = np.concatenate([messor.load_controller(name).genomes for name in ("leader", "follower")])
    simulation.controller(pair).save(tmp_path / "pair.json")
    expected = json.loads(run_cli_ok("evaluate", tmp_path / "pair.json", "--trials=8", "--json"))
    evaluation = simulation.score([pair, pair * 0], trials=8)
    assert evaluation.fitness[0] == expected["fitness"] > evaluation.fitness[1]
    assert evaluation.points[0].tolist() == expected["rewards"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((FORAGER,), r"genome\[None\]"),
        ((np.zeros((2, 3, 32)),), r"shape \(2, 3, 32\); expected"),
        ((np.zeros((0, 32)),), "shape"),
        (([FORAGER, FORAGER[1:]],), "shape"),
        ((np.full((1, 32), np.nan),), "finite"),
        ((np.full((1, 32), 256),), "0 to 255"),
        (([FORAGER], 0), "trials is 0"),
        (([FORAGER], 1, -1), "seed is -1"),
        (([FORAGER] * 11, 10**6), "teams times trials"),
    ],
)
def test_invalid_score_argument_is_named(simulation, arguments, expected_message):
    with pytest.raises(messor.InputError, match=expected_message):
        simulation.score(*arguments)


def test_evolve_equals_cli_run(tmp_path):
    overrides = parse_overrides([option.removeprefix("--set=") for option in SHORT_RUN_OPTIONS])
    generation_counts = []
    experiment = messor.load_experiment("individual", overrides | {"evolution.generations": 2})
    messor.evolve(
        experiment,
        str(tmp_path / "a"),
        4,
        on_generation=lambda run: generation_counts.append(run.generations),
    )
    for name in "ab":
        run_cli_ok(
            "evolve",
            "individual",
            "--out",
            tmp_path / name,
            "--seed=4",
            "--generations=3",
            *SHORT_RUN_OPTIONS,
        )
    assert generation_counts == [1, 2]
    assert (
        messor.load_run(tmp_path / "a").to_state_dict()
        == messor.load_run(str(tmp_path / "b")).to_state_dict()
    )


def test_interrupted_run_saves_last_generation(tmp_path):
    def stop_after_third_generation(run):
        if run.generations == 3:
            raise KeyboardInterrupt

    experiment = messor.load_experiment("individual", {"evolution.teams": np.int64(4)})
    with pytest.raises(KeyboardInterrupt):
        messor.evolve(experiment, tmp_path, on_generation=stop_after_third_generation)
    assert messor.load_run(tmp_path).generations == 3


def test_copies_have_independent_state(simulation):
    expected = simulation.score([FORAGER]).trial_fitness
    assert (pickle.loads(pickle.dumps(simulation)).score([FORAGER]).trial_fitness == expected).all()
    env = messor.ForagingEnv()
    env.reset(seed=1)
    start_state = env.state()
    env_copy = copy.deepcopy(env)
    env_copy.step(dict.fromkeys(env.agents, (1, 1)))
    assert (env.state() == start_state).all()
    env.step(dict.fromkeys(env.agents, (1, 1)))
    assert (env.state() == env_copy.state()).all()
    assert (env.state() != start_state).any()


def test_load_study_equals_runs_csv(tmp_path):
    run_cli_ok("study", "relatedness", "--out", tmp_path, "--runs=1", "--generations=1", *SHORT_RUN_OPTIONS)
    with (tmp_path / "runs.csv").open(encoding="utf-8-sig") as file:
        expected_rows = [(row["condition"], float(row["fitness"])) for row in csv.DictReader(file)]
    assert [(row["condition"], row["fitness"]) for row in messor.load_study(tmp_path)] == expected_rows
    assert len(expected_rows) == 5


def test_simulation_accepts_the_experiment_of_a_controller():
    simulation = messor.Simulation("individual")
    controller = simulation.controller(FORAGER)
    expected = simulation.score(controller, trials=3).fitness
    assert messor.Simulation(controller.experiment).score(controller, trials=3).fitness == expected


def test_score_refuses_controller_of_another_robot():
    thymio_simulation = messor.Simulation(messor.load_experiment("individual", {"robot": "thymio"}))
    controller = thymio_simulation.controller(np.zeros(thymio_simulation.genes))
    alice_simulation = messor.Simulation("individual")
    assert alice_simulation.genes == thymio_simulation.genes
    with pytest.raises(messor.InputError, match="evolved for Thymio II"):
        alice_simulation.score(controller)


def test_controller_reports_clipped_weights():
    simulation = messor.Simulation("individual")
    with pytest.warns(InputWarning, match=r"16 of 32 weights \(50%\) were clipped"):
        simulation.controller(np.tile([1.0, -3.0], 16))


def test_paths_expand_the_home_directory():
    controller = messor.Simulation("individual").controller(FORAGER)
    controller.save("~/best.json")
    assert (Path.home() / "best.json").is_file()
    assert (messor.load_controller("~/best.json").genomes == controller.genomes).all()
    (Path.home() / "mine.toml").write_text("team.size = 4\ntokens.small = 2")
    assert messor.load_experiment("~/mine.toml").team.size == 4


def test_robots_flash_and_drive_without_printing(capsys):
    experiment = messor.load_experiment("individual", {"team.size": 2})
    controller = messor.Simulation(experiment).controller(FORAGER)
    samples = []
    with messor.open_rig("virtual", experiment) as robots:
        robots.flash(controller)
        result = robots.drive(controller, seconds=1, on_sample=samples.append)
        with pytest.raises(ZeroDivisionError):
            robots.drive(controller, seconds=1, on_sample=lambda _: 1 / 0)
        assert robots.drive(controller, seconds=1, flashed=True).seconds == pytest.approx(1)
    assert result.seconds == pytest.approx(1)
    assert sorted((sample.robot, sample.step) for sample in samples) == [
        (robot, step) for robot in (0, 1) for step in range(10)
    ]
    assert any(any(sample.wheels) for sample in samples)
    assert capsys.readouterr() == ("", "")


def test_pair_trial_equals_cli(tmp_path):
    rig_path = virtual_arenas.write_virtual_rig(tmp_path, height_px=400, rate_hz=4)
    run_cli_ok(
        "trial", "leader+follower", "--rig", rig_path, "--set=trial.steps=24", "--out", tmp_path / "cli"
    )
    with messor.open_rig(rig_path, messor.load_experiment("coevolution", {"trial.steps": 24})) as robots:
        with pytest.raises(messor.InputError, match="flashed is True"):
            robots.trial("leader+follower", tmp_path / "api", flashed=True)
        trial = robots.trial("leader+follower", tmp_path / "api")
    assert np.ptp(trial.poses[..., 0], axis=0).max() > 1
    assert np.array_equal(trial.poses, messor.load_trial(tmp_path / "cli").poses)


@pytest.mark.filterwarnings("error::UserWarning")
def test_environment_passes_pettingzoo_tests():
    from pettingzoo.test import parallel_api_test, parallel_seed_test

    experiment = messor.load_experiment("altruistic", {"trial.duration_s": 5})
    parallel_api_test(messor.ForagingEnv(experiment), num_cycles=200)
    parallel_seed_test(lambda: messor.ForagingEnv(experiment))


@pytest.mark.parametrize(
    "overrides", [SHORT_TRIAL, SHORT_TRIAL | {"trial.physics_step_s": 0.05, "robot.command_delay_s": 0.12}]
)
def test_environment_rewards_equal_simulated_points(overrides):
    experiment = messor.load_experiment("altruistic", overrides)
    env = messor.ForagingEnv(experiment)
    network = experiment.network_shape
    points = np.zeros(10)
    for episode in range(3):
        observations, _ = env.reset(seed=None if episode else 5)
        while env.agents:
            outputs = (
                network.compute_outputs(FORAGER, np.rint(np.array(list(observations.values())) * 255))
                / OUTPUT_ONE
            )
            observations, rewards, *_ = env.step(dict(zip(env.agents, outputs, strict=True)))
            points += list(rewards.values())
    assert points.any()
    assert points / 3 == pytest.approx(messor.Simulation(experiment).score([FORAGER], 3, 5).points[0])
    assert env.state() in env.state_space
