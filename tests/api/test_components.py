"""Tests runs with a custom optimizer or evaluator."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.cli import read_files, run_cli_error, run_cli_ok
from support.foraging import FORAGER

import messor
from messor.core.errors import InputWarning

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/outside_optimiser.py"
OVERRIDES = {
    "evolution": {"generations": 6, "teams": 6, "trials": 2, "retest_trials": 8},
    "trial.duration_s": 30,
}
KILLED_SCRIPT = f"""
import os, runpy, signal, sys
import messor
optimizer = runpy.run_path({str(EXAMPLE_PATH)!r})["CmaEs"](32)
def kill(run):
    if run.generations == 4:
        os.kill(os.getpid(), signal.SIGKILL)
experiment = messor.load_experiment("individual", {OVERRIDES!r})
messor.evolve(experiment, sys.argv[1], optimizer=optimizer, on_generation=kill)
"""


@pytest.fixture
def experiment():
    return messor.load_experiment("individual", OVERRIDES)


def create_cma_optimizer():
    return runpy.run_path(str(EXAMPLE_PATH))["CmaEs"](32)


class GeneSum:
    """Scores a team by the negated mean of its genes."""

    def evaluate(self, teams, seeds):
        return -teams.mean(axis=(1, 2))[:, None].repeat(seeds.shape[1], axis=1)


def test_killed_run_of_outside_optimizer_resumes_to_identical_files(experiment, tmp_path):
    process = subprocess.run([sys.executable, "-c", KILLED_SCRIPT, tmp_path / "killed"], check=False)
    assert process.returncode == -9
    assert 1 <= messor.load_run(tmp_path / "killed").generations <= 4
    for name in ("killed", "uninterrupted"):
        messor.evolve(experiment, tmp_path / name, optimizer=create_cma_optimizer(), report=True)
    assert read_files(tmp_path / "killed") == read_files(tmp_path / "uninterrupted")
    report = (tmp_path / "killed/report.html").read_text("utf-8")
    assert "Optimized by CmaEs" in report
    run_cli_ok("report", tmp_path / "killed")
    assert (tmp_path / "killed/report.html").read_text("utf-8") == report


def test_explicit_population_equals_the_default(experiment, tmp_path):
    expected = messor.evolve(experiment, tmp_path / "default", seed=3)
    for generation_count in (2, 6):
        shortened = messor.load_experiment(
            "individual", OVERRIDES | {"evolution.generations": generation_count}
        )
        run = messor.evolve(
            shortened, tmp_path / "explicit", seed=3, optimizer=messor.Population(shortened, 3)
        )
    assert run.history == expected.history
    assert run.outcome() == expected.outcome()


def test_custom_evaluator_of_any_sign_is_optimized_and_reported(experiment, tmp_path):
    messor.evolve(experiment, tmp_path, optimizer=create_cma_optimizer(), evaluator=GeneSum(), report=True)
    run = messor.load_run(tmp_path)
    assert run.outcome()["fitness"] == pytest.approx(-run.controller().genomes.mean())
    assert run.curves()["mean"][-1] > run.curves()["mean"][0] + 10
    assert "scored by GeneSum" in (tmp_path / "report.html").read_text("utf-8")


def test_extension_keeps_earlier_controller_only_if_it_is_better(tmp_path):
    class FixedSchedule:
        """Proposes one team whose genes all have the next of four values."""

        def __init__(self):
            self.index = 0

        def ask(self):
            return np.full((1, 32), (100, 50, 200, 200)[self.index])

        def tell(self, _):
            self.index += 1

        def get_state(self):
            return self.index

        def set_state(self, state):
            self.index = state

    def extend_run(generation_count):
        experiment = messor.load_experiment("individual", {"evolution.generations": generation_count})
        messor.evolve(experiment, tmp_path, optimizer=FixedSchedule(), evaluator=GeneSum())
        return {path.name: messor.load_controller(path).genomes[0, 0] for path in tmp_path.glob("best*")}

    assert extend_run(1) == {"best.json": 100}
    assert extend_run(2) == {"best.json": 50}
    with pytest.warns(InputWarning, match="generation 2 scores higher than that of generation 3"):
        assert extend_run(3) == {"best.json": 200, "best.1.json": 50}
    assert extend_run(4) == {"best.json": 200, "best.1.json": 50}


def test_run_resumes_only_with_same_component_classes(experiment, tmp_path):
    messor.evolve(experiment, tmp_path, optimizer=create_cma_optimizer())
    assert "uses the optimizer CmaEs" in run_cli_error("evolve", "individual", "--out", tmp_path)
    with pytest.raises(messor.InputError, match="this call has the evaluator GeneSum"):
        messor.evolve(experiment, tmp_path, optimizer=create_cma_optimizer(), evaluator=GeneSum())


@pytest.mark.parametrize(
    ("scores", "message"),
    [(np.zeros(6), r"shape \(6,\); expected \(6, 2\)"), (np.full((6, 2), np.nan), "nan")],
)
def test_invalid_scores_are_refused(experiment, tmp_path, scores, message):
    with pytest.raises(messor.InputError, match=message):
        messor.evolve(experiment, tmp_path, evaluator=SimpleNamespace(evaluate=lambda *_: scores))


def test_pair_experiment_refuses_custom_components(tmp_path):
    with pytest.raises(messor.InputError, match="takes no optimizer or evaluator"):
        messor.evolve("partners", tmp_path, evaluator=GeneSum())


def test_twin_evaluator_reports_deliveries():
    overrides = {"team.size": 3, "tokens.small": 4, "arena.side_cm": 22, "trial.duration_s": 15}
    evaluator = messor.TwinEvaluator(messor.load_experiment("individual", overrides), threads=1)
    teams = np.stack([np.tile(FORAGER, (3, 1)), np.full((3, 32), 128)]).astype(np.uint8)
    result = evaluator.evaluate(teams, np.arange(4, dtype=np.uint64).reshape(2, 2))
    assert result.fitness[0] == pytest.approx(result.tokens[0, 0] / 4)
    assert result.fitness[0] > result.fitness[1] == 0


def test_rig_evaluator_reuses_only_recordings_of_the_same_setting(tmp_path):
    teams = np.full((1, 1, 32), 128, np.uint8)
    recording_counts = []
    for duration_s, is_flashed in [(0.3, False), (0.3, False), (0.3, True), (0.4, False)]:
        overrides = {"team.size": 1, "tokens.small": 1, "arena.side_cm": 22, "trial.duration_s": duration_s}
        with messor.open_rig("virtual", messor.load_experiment("individual", overrides)) as robots:
            messor.RigEvaluator(robots, tmp_path, is_flashed).evaluate(teams, np.zeros((1, 1), np.uint64))
        recording_counts.append(len(list(tmp_path.iterdir())))
    assert recording_counts == [1, 1, 2, 3]
