"""Tests that extending or shortening a study keeps its earlier results."""

import csv

import pytest
from support.cli import run_cli, run_cli_ok

from messor.evolution.teams.run import TeamRun

pytestmark = pytest.mark.usefixtures("blank_figures")

STUDY = """
experiment = "individual"
runs = 2
set.evolution = { generations = 2, teams = 4, trials = 1, retest_trials = 4 }
set.trial.duration_s = 20
factors.team.size = [2, 3]
"""


@pytest.fixture
def command(tmp_path):
    """The arguments of a small study, which has been run."""
    (tmp_path / "study.toml").write_text(STUDY)
    arguments = ("study", tmp_path / "study.toml", "--out", tmp_path / "out", "--threads=1")
    run_cli_ok(*arguments)
    return arguments


def read_runs(tmp_path):
    return list(csv.DictReader((tmp_path / "out/runs.csv").read_text("utf-8").splitlines()))


def test_partial_extension_keeps_the_other_rows(command, tmp_path):
    original_rows = read_runs(tmp_path)
    run_cli_ok(*command, "--only=2", "--generations=4")
    extended_rows = read_runs(tmp_path)
    assert [row["generations"] for row in extended_rows] == ["4", "4", "2", "2"]
    assert extended_rows[2:] == original_rows[2:]
    assert "All 4 runs are done" in run_cli_ok(*command)
    assert read_runs(tmp_path) == original_rows
    assert "are done" in run_cli_ok(*command, "--only=2", "--generations=4")
    assert read_runs(tmp_path) == extended_rows


@pytest.mark.parametrize("generations", [5, 20000])
def test_interrupted_extension_keeps_all_rows(command, tmp_path, monkeypatch, generations):
    original_rows = read_runs(tmp_path)
    step = TeamRun.step
    step_seeds = []

    def step_until_interrupted(run):
        step_seeds.append(run.seed)
        if sum(seed != 0 for seed in step_seeds) > 4:  # the cost estimate uses the seed 0
            raise KeyboardInterrupt
        step(run)

    with monkeypatch.context() as patch:
        patch.setattr(TeamRun, "step", step_until_interrupted)
        patch.setattr("messor.evolution.study.scheduler._MIN_SLICE_S", 0)
        patch.setattr("messor.evolution.study.scheduler._SLICE_S_PER_RUN", 0)
        assert run_cli(*command, f"--generations={generations}").status == 130
    assert (tmp_path / "out/runs/2/1/generations-2/run.json").exists()
    run_cli_ok("report", tmp_path / "out")
    assert read_runs(tmp_path) == original_rows
    assert "All 4 runs are done" in run_cli_ok(*command)
    assert read_runs(tmp_path) == original_rows


def test_shorter_length_equals_a_new_study_and_keeps_the_longer_runs(command, tmp_path):
    original_rows = read_runs(tmp_path)
    run_cli_ok(*command, "--generations=1")
    run_cli_ok("study", command[1], "--out", tmp_path / "new", "--generations=1")
    assert (tmp_path / "out/runs.csv").read_bytes() == (tmp_path / "new/runs.csv").read_bytes()
    assert "All 4 runs are done" in run_cli_ok(*command)
    assert read_runs(tmp_path) == original_rows


def test_distinct_levels_stay_distinct(tmp_path):
    (tmp_path / "study.toml").write_text(
        """
        experiment = "individual"
        runs = 1
        set.evolution = { generations = 1, teams = 2, trials = 1, retest_trials = 1 }
        set.trial.duration_s = 1
        factors.robot.infrared.front.bearing_deg = [-5, 5]
        factors.kin = { "größe".team.size = 2, "grüße".team.size = 3 }
        claims = [{ id = "A", comparisons = ["-5-größe != 5-grüße"] }]
        """,
        "utf-8",
    )
    run_cli_ok("study", tmp_path / "study.toml", "--out", tmp_path / "out")
    levels = [
        (row["factor_robot.infrared.front.bearing_deg"], row["factor_kin"]) for row in read_runs(tmp_path)
    ]
    assert levels == [("-5", "größe"), ("-5", "grüße"), ("5", "größe"), ("5", "grüße")]
