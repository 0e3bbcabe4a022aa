"""Tests the commands on the pair task and on games."""

import json
from pathlib import Path

import cv2
import pytest
from support.cli import read_csv_rows, read_files, run_cli_error, run_cli_ok

from messor.evolution.experiment_loader import load_experiment

TABLE_5_PATH = Path(__file__).parents[2] / "examples/table5.csv"
SHORT_PAIR_OPTIONS = ["--set=trial.steps=2000", "--set=evolution={population=8,trials=2,retest_trials=10}"]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A short run whose founders are the built-in leader and follower."""
    directory = tmp_path_factory.mktemp("pairs")
    founders_option = "--set=founders={a={controller='leader',share=0.5},b.controller='follower'}"
    run_cli_ok(
        "evolve", "coevolution", "--out", directory, "--generations=2", *SHORT_PAIR_OPTIONS, founders_option
    )
    return directory


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("coevolution", SHORT_PAIR_OPTIONS),
        ("partners", SHORT_PAIR_OPTIONS[:1]),
        ("bernard_game", ["--set=variation.every=1"]),
    ],
)
def test_resumed_run_is_identical_for_any_thread_count(tmp_path, preset, options):
    run_cli_ok(
        "evolve", preset, "--out", tmp_path / "uninterrupted", "--generations=4", "--threads=1", *options
    )
    for generations in (2, 4):
        run_cli_ok(
            "evolve",
            preset,
            "--out",
            tmp_path / "resumed",
            "--generations",
            generations,
            "--threads=3",
            *options,
        )
    assert read_files(tmp_path / "resumed") == read_files(tmp_path / "uninterrupted")


def test_pair_run_writes_expected_files(run_directory):
    assert list(read_csv_rows(run_directory / "generations.csv")[1])[:3] == ["generation", "best", "mean"]
    assert read_csv_rows(run_directory / "generations.csv")[1]["strategy"] == "leader/follower"
    assert [row["founder"] for row in read_csv_rows(run_directory / "lineage.csv")] == ["a", "a", "b", "b"]
    assert "A cross marks a shared capture" in (run_directory / "report.html").read_text("utf-8")


def test_evaluate_classifies_pair_strategy(run_directory):
    result = json.loads(
        run_cli_ok(
            "evaluate", run_directory / "best.json", "--trials=10", "--set=trial.steps=20000", "--json"
        )
    )
    assert result["strategy"] == "leader/follower"
    assert result["fitness"] == pytest.approx(sum(result["rewards"]) / 2)
    assert result["fitness"] > 4000
    assert min(result["shared_share"], result["leadership"]) > 0.8
    assert "non-cooperative" in run_cli_ok(
        "evaluate", f"{run_directory}:1", "--trials=10", "--set=trial.steps=20000"
    )


def test_replay_writes_each_format(run_directory, tmp_path):
    for name in ("trial.html", "paths.svg", "paths.png", "trial.avi"):
        assert "mean reward" in run_cli_ok("replay", run_directory, "--out", tmp_path / name)
    assert cv2.VideoCapture(str(tmp_path / "trial.avi")).get(cv2.CAP_PROP_FRAME_COUNT) == 201
    assert cv2.imread(str(tmp_path / "paths.png")).shape == (1100, 1100, 3)


def test_replicator_reads_measured_payoffs(run_directory, tmp_path):
    payoff_path = tmp_path / "new/payoffs.csv"
    run_cli_ok(
        "payoffs", "L=leader", f"F={run_directory / 'best.json'}:2", "--out", payoff_path, "--trials=10"
    )
    frequencies = json.loads(run_cli_ok("replicator", payoff_path, "--json"))["equilibrium"]
    assert frequencies == pytest.approx({"L": 0.57, "F": 0.43}, abs=0.07)
    assert run_cli_ok("payoffs", f"pair={run_directory}", "--out", payoff_path, "--trials=2").startswith(
        ",pair:1,pair:2\n"
    )


def test_replicator_finds_equilibrium_of_published_payoffs(tmp_path):
    options = (
        "--population=20",
        "--runs=3",
        "--generations=5",
        "--start=Follower",
        "--out",
        tmp_path / "a.svg",
    )
    result = json.loads(run_cli_ok("replicator", TABLE_5_PATH, "--json", *options))
    assert result["equilibrium"] == pytest.approx(
        {"leader": 0.350415, "follower": 0.200145, "turner": 0.449440}, abs=1e-6
    )
    assert len(result["rest_points"]) == 6
    assert result["finite"][0]["only"] == {"leader": 0, "follower": 1, "turner": 0}
    assert "N = 20" in (tmp_path / "a.svg").read_text("utf-8")
    assert "invaded by turner" in run_cli_ok("replicator", TABLE_5_PATH)


@pytest.mark.parametrize("strategy_count", [2, 4])
def test_replicator_draws_two_or_four_strategies(tmp_path, strategy_count):
    names = [f"<${index}$>" for index in range(strategy_count)]
    rows = [["", *names]] + [[name, *(str(int(name != opponent)) for opponent in names)] for name in names]
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)))
    run_cli_ok("replicator", tmp_path / "a.csv", "--out", tmp_path / "a.svg")
    assert f"&lt;${strategy_count - 1}$&gt;" in (tmp_path / "a.svg").read_text("utf-8")


def test_invalid_input_is_explained(run_directory, controller, tmp_path, monkeypatch):
    output_option = ("--out", tmp_path / "a.csv")
    assert "of the pair task" in run_cli_error("payoffs", "leader", controller, *output_option)
    assert "name of its own" in run_cli_error("payoffs", "leader", "leader", *output_option)
    assert "foraging controller" in run_cli_error(
        "evolve", "specialisation", *output_option, f"--set=founders.a.controller={controller}"
    )
    assert "Did you mean 'turner'" in run_cli_error("replicator", TABLE_5_PATH, "--start=turnr")
    assert "--population 7" in run_cli_error("replicator", TABLE_5_PATH, "--population=7")
    assert "ask for another: sigmoid network with 48 inputs and 4 hidden" in run_cli_error(
        "evaluate", "leader", "--set=network.hidden=4"
    )
    assert "holds another experiment" in run_cli_error("evolve", "individual", "--out", run_directory)
    assert "unknown scale" in run_cli_error("study", "bernard2016", *output_option, "--scale=huge")
    assert "kind cannot be changed" in run_cli_error(
        "evolve", "specialisation", *output_option, "--set=kind=foraging"
    )
    assert not (tmp_path / "a.csv").exists()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leader").mkdir()
    assert "./leader" in run_cli_error("evaluate", "leader")


@pytest.mark.parametrize("preset", ["specialisation", "partners", "bernard_printed", "bernard_game"])
def test_printed_preset_loads_as_original(tmp_path, preset):
    (tmp_path / "mine.toml").write_text(run_cli_ok("presets", preset))
    assert load_experiment(tmp_path / "mine.toml") == load_experiment(preset)


def test_study_evaluates_only_claims_of_its_scale(tmp_path, monkeypatch):
    monkeypatch.setattr("messor.reports.figures.studies.save_figure", lambda _, pdf_path: pdf_path.touch())
    run_cli_ok(
        "study", "bernard2016", "--out", tmp_path, "--runs=1", "--generations=1", *SHORT_PAIR_OPTIONS[:1]
    )
    verdicts = {row["claim"]: row["verdict"] for row in read_csv_rows(tmp_path / "claims.csv")}
    assert list(verdicts)[:20] == [f"B{number}" for number in range(1, 21)]
    assert [verdicts[claim] for claim in ("B4", "B6", "B12")] == ["inconclusive", "not run", "not run"]
    assert (tmp_path / "figures/figure4.svg").exists()
    estimate = run_cli_ok("study", "bernard2016", "--out", tmp_path / "full", "--scale=full", "--estimate")
    assert "308 of 308 runs" in estimate
