"""Runs the current and the released examples."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import virtual_arenas
from support.cli import run_cli_ok

import messor

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples"
# The examples as version 0.1.0 shipped them. Never edit these.
RELEASED_EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "released_examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """A function that runs an example script in a temporary directory, and returns what it printed."""

    def run_script(name, *arguments, directory=EXAMPLE_DIRECTORY):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(directory / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.fixture
def rig_path(tmp_path):
    """A virtual rig whose frames are few and small."""
    return virtual_arenas.write_virtual_rig(tmp_path, height_px=480, rate_hz=4)


def measure_random_fitness(experiment):
    simulation = messor.Simulation(experiment)
    genomes = np.random.default_rng(0).integers(256, size=(100, simulation.genes))
    return simulation.score(genomes, trials=2).fitness.mean()


def test_outside_optimizer_evolves_controller_that_cli_evaluates(run_example):
    printed = float(run_example("outside_optimiser.py", 20).split()[-1])
    measured = json.loads(run_cli_ok("evaluate", "cma", "--trials=500", "--json"))
    assert measured["fitness"] == pytest.approx(printed, abs=0.05)
    assert printed > max(0.25, 4 * measure_random_fitness("individual"))


def test_custom_fitness_exceeds_random_baseline(run_example):
    assert float(run_example("custom_fitness.py", 15).split()[-1]) > max(
        0.15, 2 * measure_random_fitness("individual")
    )
    assert messor.load_controller("prompt").genomes.shape == (1, 32)


def test_sharing_evolves_among_clones_and_not_among_strangers(run_example):
    clones, strangers = (float(line.split()[-1]) for line in run_example("sharing.py", 25).splitlines())
    assert clones > 0.7
    assert strangers < 0.3


def test_map_elites_fills_archive_and_saves_fast_controller(run_example):
    cell_count, speed_cm_s = (
        float(line.split()[-1]) for line in run_example("map_elites.py", 15).splitlines()
    )
    assert cell_count > 30
    assert speed_cm_s > 10
    assert messor.load_controller("fastest.json").experiment["task"]["score"] == "exploration.py:score_speed"


def test_trained_policy_keeps_moving_in_simulation_and_on_virtual_robots(tmp_path, rig_path):
    # JAX starts threads that must not outlive this test.
    command = [sys.executable, EXAMPLE_DIRECTORY / "reinforcement_learning.py", "600", rig_path]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    simulated_cm_s, filmed_cm_s = map(float, re.findall(r"Speed .*: (.*)", output))
    # A robot that drives straight until it hits something averages 2.4 cm/s.
    assert simulated_cm_s > 6
    assert filmed_cm_s > 4


def test_toml_only_robot_and_task_evolve(tmp_path):
    overrides = {"evolution": {"generations": 12, "teams": 50, "trials": 4}, "selection.method": "truncation"}
    experiment = messor.load_experiment(EXAMPLE_DIRECTORY / "shaded_floor.toml", overrides)
    result = messor.evolve(experiment, tmp_path).finish()
    assert result.fitness > 2 * measure_random_fitness(experiment)
    assert result.tokens["puck"] > 0


def test_evolution_on_robots_films_each_trial_once(run_example, rig_path):
    printed = run_example("evolve_on_robots.py", rig_path, 1)
    trials = [messor.load_trial(path) for path in Path("trials").iterdir()]
    filmed_fitness = {trial.scores.fitness[0] for trial in trials if trial.counts}
    assert float(printed.split()[-1]) in filmed_fitness
    assert max(filmed_fitness) > 0
    shutil.rmtree("on_robots")
    assert run_example("evolve_on_robots.py", rig_path, 1) == printed
    assert len(list(Path("trials").iterdir())) == len(trials)


@pytest.mark.parametrize(
    ("name", "output_name"), [("outside_optimiser.py", "cma.json"), ("custom_fitness.py", "prompt.json")]
)
def test_released_example_saves_a_controller(run_example, name, output_name):
    assert "on fresh trials" in run_example(name, 2, directory=RELEASED_EXAMPLE_DIRECTORY)
    assert messor.load_controller(output_name).genomes.shape == (1, 32)


def test_released_example_evolves_on_virtual_robots(run_example, rig_path):
    printed = run_example("evolve_on_robots.py", rig_path, 1, directory=RELEASED_EXAMPLE_DIRECTORY)
    fitness = [messor.load_trial(f"trials/1-{team}").scores.fitness[0] for team in (1, 2, 3)]
    assert list(map(float, printed.split()[2:])) == fitness


@pytest.mark.parametrize("name", ["shaded_floor.toml", "collapse.toml"])
def test_released_experiment_evolves(tmp_path, name):
    run_size = {"evolution": {"generations": 1, "teams": 4, "trials": 1, "retest_trials": 4}}
    assert messor.evolve(
        messor.load_experiment(RELEASED_EXAMPLE_DIRECTORY / name, run_size), tmp_path
    ).finished


def test_published_aggregation_controller_gathers_robots_only_with_sight():
    overrides = {"task.score": "robot_cluster", "team.size": 10, "trial.duration_s": 300}
    published = [5.0, np.arctanh(-0.7), 0.0, -5.0]
    blind = [0.0, *published[1:]]
    simulation = messor.Simulation(messor.load_experiment("aggregation", overrides))
    published_fraction, blind_fraction = simulation.score([published, blind], trials=8).fitness
    assert published_fraction > 0.85
    assert blind_fraction < 0.4
