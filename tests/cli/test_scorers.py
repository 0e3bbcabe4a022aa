"""Tests a user's scorer through the commands: errors, resuming, studies, and when its code may run."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.cli import read_csv_rows, run_cli, run_cli_error, run_cli_ok

import messor
from messor.sim.teams import score_config, scorers

EXPERIMENT = """
tokens = {}
task.score = "code/goal.py:score"
team.size = 3
trial.duration_s = 10
evolution = { teams = 16, trials = 2, generations = 6, retest_trials = 20 }
"""
SCORER = """
from pathlib import Path
import numpy as np

Path("executed").touch()
call_count = 0

def score(trajectories):
    global call_count
    call_count += 1
    distances = np.linalg.norm(trajectories.robot_positions[:, -1] - (25, 0), axis=-1)
    return -distances
"""


def forget_scorers():
    """Return to the state of a new process, in which no scorer has been named or run."""
    score_config._sources.clear()
    scorers._import_function.cache_clear()
    Path("executed").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def scorer_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_scorers()
    Path("lab/code").mkdir(parents=True)
    Path("lab/task.toml").write_text(EXPERIMENT)
    path = Path("lab/code/goal.py")
    path.write_text(SCORER)
    return path


def test_negative_individual_scores_evolve_and_match_trajectories():
    run_cli_ok(
        "evolve", "lab/task.toml", "--out", "run", "--generations", 15, "--set", "selection.method=roulette"
    )
    means = [float(row["mean"]) for row in read_csv_rows(Path("run/generations.csv"))]
    assert means[0] + 3 < means[-1] < 0
    result = json.loads(
        run_cli_ok("evaluate", "run", "--score", "lab/code/goal.py:score", "--trials", 7, "--json")
    )
    trajectories = messor.Simulation("lab/task.toml").simulate_trajectories(messor.load_controller("run"), 7)
    final_x, final_y = trajectories.poses[:, -1, :, :2].T
    assert result["fitness"] == pytest.approx(-np.hypot(final_x - 25, final_y).mean())


def test_stored_files_never_run_code(scorer_path):
    run_cli_ok("evolve", "lab/task.toml", "--out", "run")
    stored_task = messor.load_controller("run/best.json").experiment["task"]
    assert stored_task["score"] == "goal.py:score"
    for directory in (".", "run"):
        Path(directory, "goal.py").write_text(scorer_path.read_text())
    forget_scorers()
    run_cli_ok("report", "run")
    run_cli_ok("replay", "run/best.json", "--out", "replay.html")
    assert messor.load_run("run").outcome()["fitness"] < 0
    assert "add --score goal.py:score" in run_cli_error("evaluate", "run")
    with pytest.raises(messor.InputError, match="never runs code"):
        controller = messor.load_controller("run")
        messor.Simulation(controller.experiment).score(controller)
    assert not Path("executed").exists()
    run_cli_ok("evaluate", "run", "--set", "task.score=goal.py:score", "--twin", "--trials", 1)
    assert Path("executed").exists()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError in line 12"),
        ("distances * np.nan", "returned NaN"),
        ("distances[:, :2]", "returned the shape (32, 2); expected (trials,) = (32,)"),
        ("None", "returned a NoneType"),
    ],
)
def test_failing_scorer_loses_no_generation_and_resumes_after_correction(scorer_path, expression, message):
    scorer_path.write_text(
        SCORER.replace("return -distances", f"return -distances if call_count < 4 else {expression}")
    )
    error = run_cli_error("evolve", "lab/task.toml", "--out", "run")
    assert message in error
    assert "Generation 3 is saved" in error
    scorer_path.write_text(SCORER.replace("-distances", "distances"))
    assert "gave other scores in generation 3" in run_cli_error("evolve", "lab/task.toml", "--out", "run")
    scorer_path.write_text(SCORER)
    assert "Resuming after generation 3" in run_cli("evolve", "lab/task.toml", "--out", "run").err
    run_cli_ok("evolve", "lab/task.toml", "--out", "whole")
    assert Path("run/best.json").read_text() == Path("whole/best.json").read_text()


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ("missing.py:score", "Cannot read missing.py"),
        ("lab/code/goal.py:scor", "Did you mean 'score'?"),
        ("lab/code/goal.py", '"FILE.py:FUNCTION"'),
        ("agregation", "Did you mean 'aggregation'?"),
        ("deliveries", "tokens: there are 0 in all"),
    ],
)
def test_invalid_scorer_is_refused_before_any_output(score, message):
    assert message in run_cli_error("evolve", "lab/task.toml", "--out", "run", "--set", f"task.score={score}")
    assert not Path("run").exists()


@pytest.mark.parametrize("expression", ["distances.mean(axis=0)", "distances.T"])
def test_wrong_axis_is_refused_when_trials_equal_robots(scorer_path, expression):
    scorer_path.write_text(SCORER.replace("-distances", expression))
    simulation = messor.Simulation("lab/task.toml")
    with pytest.raises(messor.InputError, match=r"returned the shape \(3,"):
        simulation.score(np.zeros((1, simulation.genes)), trials=3)


def test_prints_of_scorer_stay_out_of_json(scorer_path):
    scorer_path.write_text(SCORER.replace("call_count += 1", "print('called')") + "print('loaded')")
    simulation = messor.Simulation("lab/task.toml")
    simulation.controller(np.zeros(simulation.genes)).save("zero.json")
    result = run_cli("evaluate", "zero.json", "--score=lab/code/goal.py:score", "--trials=5", "--json")
    assert (json.loads(result.out)["trials"], result.err) == (5, "loaded\ncalled\n")
    assert json.loads(result.out)["generation"] is None


def test_study_uses_scorer_and_refuses_changed_one(scorer_path):
    Path("lab/study.toml").write_text(
        'experiment = "task.toml"\nruns = 2\n[factors]\noptimizer.method = ["genetic", "cma_es"]\n'
    )
    run_cli_ok("study", "lab/study.toml", "--out", "study")
    rows = messor.load_study("study")
    assert len(rows) == 4
    assert all(row["fitness"] < 0 for row in rows)
    forget_scorers()
    run_cli_ok("report", "study")
    assert not Path("executed").exists()
    scorer_path.write_text(SCORER.replace("-distances", "-2 * distances"))
    assert "gave other scores" in run_cli_error("study", "lab/study.toml", "--out", "study", "--runs", 3)


def test_edited_scorer_is_refused_with_custom_evaluator(scorer_path):
    def evolve(generation_count):
        experiment = messor.load_experiment("lab/task.toml", {"evolution.generations": generation_count})
        messor.evolve(experiment, "run", evaluator=experiment.create_evaluator())

    evolve(1)
    scorer_path.write_text(SCORER.replace("-distances", "distances"))
    with pytest.raises(messor.InputError, match="gave other scores"):
        evolve(2)
