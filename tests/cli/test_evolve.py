"""Tests that `messor evolve` is reproducible, resumes, and keeps existing files."""

import csv
import functools
import itertools
import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.cli import (
    SHORT_RUN_OPTIONS,
    SLOW_GENERATION_CODE,
    read_files,
    run_cli,
    run_cli_error,
    run_cli_ok,
    start_cli,
    wait_until,
)
from support.other_cpus import CPU_ENVIRONMENTS

HETEROGENEOUS_OPTIONS = ["--set=team.composition=heterogeneous", "--set=selection.level=individual"]


def build_arguments(run_directory, generations, *options):
    return [
        "evolve",
        "individual",
        "--out",
        run_directory,
        "--generations",
        generations,
        *SHORT_RUN_OPTIONS,
        *HETEROGENEOUS_OPTIONS,
        *options,
    ]


@pytest.fixture(scope="module")
def reference_files(tmp_path_factory):
    """The files of an uninterrupted run of four generations, by name."""
    directory = tmp_path_factory.mktemp("reference")
    run_cli_ok(*build_arguments(directory, 4))
    return read_files(directory)


@pytest.fixture
def run_directory(tmp_path, reference_files):
    """A copy of the reference run."""
    for name, content in reference_files.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_run_writes_expected_files(reference_files):
    visible_names = {name for name in reference_files if not name.startswith(".")}
    assert visible_names == {"run.json", "generations.csv", "best.json", "report.html"}
    rows = list(csv.DictReader(reference_files["generations.csv"].decode().splitlines()))
    assert list(rows[0])[:3] == ["generation", "best", "mean"]
    assert [row["generation"] for row in rows] == ["1", "2", "3", "4"]
    assert all(1 >= float(row["best"]) > float(row["mean"]) > 0 for row in rows)
    assert len(json.loads(reference_files["best.json"])["genomes"]) == 10


def test_result_depends_on_seed_but_not_on_thread_count(tmp_path, reference_files):
    for name, option in (("one", "--threads=1"), ("five", "--threads=5"), ("seed", "--seed=1")):
        run_cli_ok(*build_arguments(tmp_path / name, 4, option))
    assert read_files(tmp_path / "one") == read_files(tmp_path / "five") == reference_files
    assert read_files(tmp_path / "seed")["generations.csv"] != reference_files["generations.csv"]


def test_other_lanes_and_cpu_features_give_the_same_files(tmp_path, reference_files):
    environment = os.environ | CPU_ENVIRONMENTS["portable vectors"]
    process = start_cli(*build_arguments(tmp_path, 4), env=environment)
    assert (process.communicate()[0].startswith("Result"), process.returncode) == (True, 0)
    assert read_files(tmp_path) == reference_files


def test_extended_run_equals_one_long_run(tmp_path, reference_files):
    run_cli_ok(*build_arguments(tmp_path, 2))
    run_cli_ok(*build_arguments(tmp_path, 4))
    assert read_files(tmp_path) == reference_files


def test_repeated_or_shorter_run_changes_no_file(run_directory, reference_files):
    assert "Simulated: 0 robot-steps" in run_cli_ok(*build_arguments(run_directory, 4))
    assert "already holds 4 generations" in run_cli(*build_arguments(run_directory, 2)).err
    assert read_files(run_directory) == reference_files


def test_run_resumes_after_interrupt_at_every_write(tmp_path, reference_files, monkeypatch):
    monkeypatch.setattr("messor.evolution.checkpoint._MIN_SAVE_INTERVAL_S", 0)
    replace = Path.replace
    for interrupt_index in itertools.count():
        write_indices = itertools.count()
        run_directory = tmp_path / str(interrupt_index)
        patch = pytest.MonkeyPatch()

        def replace_or_interrupt(
            temporary_path, target, write_indices=write_indices, interrupt_index=interrupt_index, patch=patch
        ):
            if next(write_indices) == interrupt_index:
                temporary_path.write_bytes(temporary_path.read_bytes()[:50])
                patch.setattr(
                    Path, "unlink", lambda *_, **__: None
                )  # a killed process removes no temporary file
                raise KeyboardInterrupt
            return replace(temporary_path, target)

        patch.setattr(Path, "replace", replace_or_interrupt)
        try:
            if run_cli(*build_arguments(run_directory, 4)).status == 0:
                break
        finally:
            patch.undo()
        run_cli_ok(*build_arguments(run_directory, 4))
        assert read_files(run_directory) == reference_files
    assert interrupt_index >= 6


def test_killed_run_resumes_and_live_run_locks_directory(tmp_path):
    def build_long_run_arguments(name):
        return ["evolve", "individual", "--out", tmp_path / name, "--generations=30", *SHORT_RUN_OPTIONS]

    run_cli_ok(*build_long_run_arguments("uninterrupted"))
    with start_cli(*build_long_run_arguments("killed"), preload_code=SLOW_GENERATION_CODE) as process:
        try:
            wait_until((tmp_path / "killed" / "run.json").exists, process)
            process.send_signal(signal.SIGSTOP)
            assert "Another process is writing" in run_cli_error(*build_long_run_arguments("killed"))
        finally:
            process.kill()
    assert not (tmp_path / "killed" / "best.json").exists()
    run_cli_ok("report", tmp_path / "killed")
    assert "not finished" in (tmp_path / "killed" / "report.html").read_text("utf-8")
    assert "fitness" in run_cli_ok("evaluate", tmp_path / "killed", "--trials=2")
    assert "Resuming" in run_cli(*build_long_run_arguments("killed")).err
    assert read_files(tmp_path / "killed") == read_files(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--seed=1", "the seed is 0 there and 1 here"),
        ("--set=tokens.small=5", "tokens.small is 6 there and 5"),
    ],
)
def test_directory_of_another_experiment_is_refused(run_directory, reference_files, option, expected_message):
    assert expected_message in run_cli_error(*build_arguments(run_directory, 9, option))
    assert read_files(run_directory) == reference_files


def test_results_of_unknown_origin_are_not_overwritten(tmp_path):
    (tmp_path / "best.json").write_text("mine")
    assert "no run.json" in run_cli_error(*build_arguments(tmp_path, 1))
    assert read_files(tmp_path) == {"best.json": b"mine"}


def update_json(path, modify):
    content = json.loads(path.read_text())
    modify(content)
    path.write_text(json.dumps(content))


def test_run_of_older_model_resumes_only_if_its_results_are_unchanged(run_directory, tmp_path_factory):
    update_json(run_directory / "run.json", lambda content: content["origin"].update(model=1))
    run_cli_ok(*build_arguments(run_directory, 9))
    rigid_directory = tmp_path_factory.mktemp("rigid")
    rigid_arguments = build_arguments(rigid_directory, 1, "--set=robot.body.friction=0.2")
    run_cli_ok(*rigid_arguments)
    update_json(rigid_directory / "run.json", lambda content: content["origin"].update(model=1))
    assert "model version 1" in run_cli_error(*rigid_arguments)


def test_run_of_another_model_opens_but_does_not_resume(run_directory):
    for name in ("run.json", "best.json"):
        update_json(run_directory / name, lambda content: content["origin"].update(model=99))
    original_files = read_files(run_directory)
    assert "model version 99" in run_cli_error(*build_arguments(run_directory, 9))
    assert "--out" in run_cli_error("report", run_directory)
    assert read_files(run_directory) == original_files
    run_cli_ok("report", run_directory, "--out", run_directory / "new.html")
    assert "come from model version 99" in (run_directory / "new.html").read_text("utf-8")
    result = run_cli("evaluate", run_directory / "best.json", "--trials=2", "--json")
    assert "model version 99" in result.err
    assert json.loads(result.out)["trials"] == 2


@pytest.mark.parametrize("key", ["history", "genomes", "points"])
def test_damaged_run_is_reported_and_unchanged(run_directory, key):
    update_json(run_directory / "run.json", lambda content: content[key].pop())
    original_files = read_files(run_directory)
    assert "is damaged" in run_cli_error(*build_arguments(run_directory, 9))
    assert read_files(run_directory) == original_files


def test_invalid_input_creates_no_directory(tmp_path):
    assert "Did you mean 'individual'" in run_cli_error("evolve", "indivdual", "--out", tmp_path / "run")
    assert "too small" in run_cli_error(*build_arguments(tmp_path / "run", 1, "--set=arena.side_cm=8"))
    assert "--generations" in run_cli_error(*build_arguments(tmp_path / "run", 0))
    assert not list(tmp_path.iterdir())


def test_sigint_stops_long_trial(tmp_path, reference_files):
    long_trial_options = ["--set=trial.duration_s=86400", "--set=team.size=300", "--set=arena.side_cm=400"]
    # A test run in the background ignores SIGINT, and its children would inherit that.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start_cli(
        "evolve", "cooperative", "--out", tmp_path, *long_trial_options, preexec_fn=restore_sigint
    ) as process:
        try:
            wait_until((tmp_path / ".lock").exists, process)
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            assert "Repeat the command" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130


def test_crowded_arena_is_refused_before_first_generation(tmp_path):
    crowded_options = ["--set=arena.side_cm=27", "--set=tokens={small=0,large=18}"]
    assert "keep overlapping" in run_cli_error(*build_arguments(tmp_path, 1, *crowded_options))


def test_immovable_token_gives_warning(tmp_path):
    assert (
        "can never move it"
        in run_cli(*build_arguments(tmp_path, 1, "--set=tokens.large=1", "--set=team.size=1")).err
    )


def test_file_as_output_directory_is_refused(run_directory):
    assert "best.json" in run_cli_error(*build_arguments(run_directory / "best.json", 1))
