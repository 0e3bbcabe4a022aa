"""Tests that `messor study` is reproducible, resumes, and runs on a Dask cluster."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from scipy import stats
from support.cli import (
    SHORT_RUN_OPTIONS,
    SLOW_GENERATION_CODE,
    read_csv_rows,
    run_cli,
    run_cli_error,
    run_cli_ok,
    start_cli,
    wait_until,
)

from messor.core.errors import InputError
from messor.evolution.study import scheduler
from messor.evolution.study.config import load_study
from messor.evolution.study.store import load_store, open_store
from messor.evolution.teams.run import TeamRun

STUDY = """
experiment = "individual"
runs = 4
set.evolution = { teams = 12, trials = 2, generations = 4, retest_trials = 16 }
set.trial.duration_s = 60
factors.team.composition = ["homogeneous", "heterogeneous"]
claims = [{ id = "A", text = "=1+1", comparisons = ["homogeneous != heterogeneous"] }]
"""
TINY_RUN_OPTIONS = ["--generations=2", "--set=trial.duration_s=20"]


@pytest.fixture(scope="module")
def study_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def reference_directory(study_path):
    """The directory of the study after an uninterrupted run."""
    run_cli_ok("study", study_path, "--out", study_path.parent / "out")
    return study_path.parent / "out"


def read_study_files(directory):
    """Return the content of a study's files, without the snapshots of other lengths."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    paths = (path for path in paths if not path.parent.name.startswith("generations-"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_study_run_equals_evolve_run(reference_directory, tmp_path):
    row = read_csv_rows(reference_directory / "runs.csv")[5]
    assert (row["condition"], row["run"]) == ("heterogeneous", "2")
    size_option = "--set=evolution={teams=12,trials=2,generations=4,retest_trials=16}"
    task_options = ("--set=team.composition=heterogeneous", "--set=trial.duration_s=60")
    out = run_cli_ok(
        "evolve", "individual", "--out", tmp_path, "--seed", row["seed"], size_option, *task_options
    )
    assert (tmp_path / "run.json").read_bytes() == (
        reference_directory / "runs/heterogeneous/2/run.json"
    ).read_bytes()
    assert f"fitness {float(row['fitness']):.3f}" in out


def test_comparison_matches_runs_csv(reference_directory):
    fitness = [float(row["fitness"]) for row in read_csv_rows(reference_directory / "runs.csv")]
    (comparison,) = read_csv_rows(reference_directory / "comparisons.csv")
    (claim,) = read_csv_rows(reference_directory / "claims.csv")
    assert float(comparison["p"]) == pytest.approx(
        stats.mannwhitneyu(fitness[:4], fitness[4:], method=stats.PermutationMethod()).pvalue, rel=1e-5
    )
    assert list(claim)[:3] == ["claim", "verdict", "scale"]
    assert claim["scale"] == "4 runs of 12 teams x 2 trials x 4 generations"
    assert claim["text"] == "'=1+1"
    assert (reference_directory / "figures/all.pdf").read_bytes().startswith(b"%PDF")


def test_extension_repeats_no_generation_and_equals_one_study(
    study_path, reference_directory, tmp_path, monkeypatch
):
    run_cli_ok("study", study_path, "--out", tmp_path, "--runs=2", "--generations=2")
    step_seeds = []
    step = TeamRun.step
    monkeypatch.setattr(TeamRun, "step", lambda run: step_seeds.append(run.seed) or step(run))
    monkeypatch.setattr(scheduler, "_MIN_SLICE_S", 0)
    monkeypatch.setattr(scheduler, "_SLICE_S_PER_RUN", 0)
    run_cli_ok("study", study_path, "--out", tmp_path, "--threads=3")
    assert len(list(filter(None, step_seeds))) == 8 * 4 - 4 * 2  # the estimate has the seed 0
    assert read_study_files(tmp_path) == read_study_files(reference_directory)
    assert "All 8 runs are done" in run_cli_ok("study", study_path, "--out", tmp_path, "--runs=1")
    assert read_study_files(tmp_path) == read_study_files(reference_directory)


def test_study_run_by_condition_equals_one_study(study_path, reference_directory, tmp_path):
    assert "'heterogeneous'" in run_cli_error("study", study_path, "--out", tmp_path, "--only=heterogenous")
    assert not read_study_files(tmp_path)
    assert "4 of 4 runs" in run_cli_ok("study", study_path, "--out", tmp_path, "--only=HET*", "--estimate")
    run_cli_ok("study", study_path, "--out", tmp_path, "--only=HET*")
    assert read_csv_rows(tmp_path / "runs.csv") == read_csv_rows(reference_directory / "runs.csv")[4:]
    assert read_csv_rows(tmp_path / "claims.csv")[0]["verdict"] == "not run"
    run_cli_ok("study", study_path, "--out", tmp_path, "--only=homogeneous")
    assert read_study_files(tmp_path) == read_study_files(reference_directory)


def test_slow_report_keeps_final_tables(study_path, reference_directory, tmp_path, monkeypatch):
    run_cli_ok("study", study_path, "--out", tmp_path, "--only=homogeneous")
    with ExitStack() as stack:

        def load_store_slowly(directory):
            stale_store = load_store(directory)
            process = stack.enter_context(start_cli("study", study_path, "--out", directory))
            wait_until(lambda: not load_store(directory).get_pending_runs())
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            stack.callback(process.wait, 60)
            return stale_store

        monkeypatch.setattr("messor.commands.study.load_store", load_store_slowly)
        run_cli_ok("report", tmp_path)
    assert read_study_files(tmp_path) == read_study_files(reference_directory)


def test_killed_study_reports_and_resumes(study_path, reference_directory, tmp_path):
    command = ("study", study_path, "--out", tmp_path, "--threads=1")
    with start_cli(*command, preload_code=SLOW_GENERATION_CODE) as process:
        try:
            wait_until((tmp_path / "runs/homogeneous/1/run.json").exists, process)
            assert "Another process" in run_cli_error("study", study_path, "--out", tmp_path)
        finally:
            process.kill()
    run_cli_ok("report", tmp_path)
    assert "not finished" in (tmp_path / "report.html").read_text("utf-8")
    assert 0 < len(read_csv_rows(tmp_path / "runs.csv")) < 8
    run_cli_ok("study", study_path, "--out", tmp_path)
    assert read_study_files(tmp_path) == read_study_files(reference_directory)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--seed=1", "the seed is 0 there and 1 here"),
        ("--set=team.size=3", "homogeneous.team.size is 10 there and 3 here"),
    ],
)
def test_another_study_is_refused(study_path, reference_directory, option, expected_message):
    original_files = read_study_files(reference_directory)
    assert expected_message in run_cli_error("study", study_path, "--out", reference_directory, option)
    assert "holds another study" in run_cli_error("study", "relatedness", "--out", reference_directory)
    assert "no run.json" in run_cli_error("evolve", "individual", "--out", reference_directory)
    assert read_study_files(reference_directory) == original_files


def test_study_of_another_model_opens_but_does_not_resume(study_path, tmp_path):
    run_cli_ok("study", study_path, "--out", tmp_path, "--runs=1", *TINY_RUN_OPTIONS)
    for path in tmp_path.glob("runs/*/*/run.json"):
        path.write_text(
            path.read_text().replace('"model": ', '"model": 9').replace('"messor": "', '"messor": "9')
        )
    assert "cannot be resumed" in run_cli_error("study", study_path, "--out", tmp_path, *TINY_RUN_OPTIONS)
    run_cli_ok("report", tmp_path)
    row = read_csv_rows(tmp_path / "runs.csv")[0]
    assert row["model"][0] == row["messor"][0] == "9"


def test_estimate_runs_and_writes_nothing(tmp_path):
    assert "700 of 700 runs to do" in run_cli_ok(
        "study", "waibel2009", "--out", tmp_path / "new", "--estimate"
    )
    assert not list(tmp_path.iterdir())


def test_reward_change_is_measured_before_and_after(study_path, tmp_path):
    reward_change_option = "--set=reward_change={after_generation=2,token_kinds.small.reward=3}"
    run_cli_ok("study", study_path, "--out", tmp_path / "short", "--runs=1", "--generations=2")
    run_cli_ok(
        "study", study_path, "--out", tmp_path / "long", "--runs=1", "--generations=4", reward_change_option
    )
    short_row, long_row = (read_csv_rows(tmp_path / name / "runs.csv")[0] for name in ("short", "long"))
    assert long_row["fitness_before"] == short_row["fitness"] != long_row["fitness"]
    assert float(long_row["points"]) == pytest.approx(18 * float(long_row["fitness"]), abs=1e-4)


@contextmanager
def start_cluster(directory, worker_count, *worker_options):
    """Run a scheduler and workers on loopback, each in its own directory. Yield the address and processes."""
    dask = Path(sys.executable).with_name("dask")
    address_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_process(name, *arguments):
            (directory / name).mkdir()
            log = stack.enter_context((directory / name / "log").open("w"))
            command = [
                dask,
                *arguments,
                "--host=127.0.0.1",
                "--no-dashboard",
                "--dashboard-address=127.0.0.1:0",
            ]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=directory / name, stdout=log, stderr=log)
            )
            stack.callback(process.kill)
            return process

        scheduler_process = start_process(
            "scheduler", "scheduler", "--port=0", f"--scheduler-file={address_file}"
        )
        wait_until(
            lambda: address_file.exists() and address_file.read_text().rstrip().endswith("}"),
            scheduler_process,
        )
        address = json.loads(address_file.read_text())["address"]
        options = ("--nthreads=1", "--no-nanny", "--local-directory=.", *worker_options)
        processes = [
            start_process(f"worker{index}", "worker", address, *options) for index in range(worker_count)
        ]
        logs = [directory / f"worker{index}" / "log" for index in range(worker_count)]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs), *processes)
        yield address, processes, scheduler_process


def test_cluster_gives_same_files_after_worker_and_command_are_killed(
    study_path, reference_directory, tmp_path
):
    out = tmp_path / "out"
    with start_cluster(tmp_path, 2, "--preload", SLOW_GENERATION_CODE) as (address, workers, _):
        command = ("study", study_path, "--out", out, "--scheduler", address)
        with start_cli(*command) as process:
            try:
                wait_until(lambda: any(out.glob("runs/*/1/run.json")), process)
            finally:
                process.kill()
        saved_run_count = len(list(out.glob("runs/*/*/run.json")))
        with start_cli(*command) as process:
            try:
                wait_until(lambda: len(list(out.glob("runs/*/*/run.json"))) > saved_run_count, process)
                workers[0].kill()
                assert len(list(out.glob("runs/*/*/run.json"))) < 7
                assert "on 2" in process.communicate(timeout=300)[0]
            finally:
                process.kill()
    assert read_study_files(out) == read_study_files(reference_directory)


def test_cluster_receives_scorer_that_only_this_process_has_read(tmp_path):
    scorer_path = tmp_path / "east.py"
    scorer_path.write_text("def score(trajectories):\n    return trajectories.poses[:, -1, 0, 0] - 100\n")
    (tmp_path / "study.toml").write_text(
        'experiment = "individual"\nruns = 1\nset.task.score = "east.py:score"\n'
    )
    command = ("study", tmp_path / "study.toml", "--generations=2", *SHORT_RUN_OPTIONS)
    run_cli_ok(*command, "--out", tmp_path / "local")
    with start_cluster(tmp_path, 1) as (address, _, _):
        run_cli_ok(*command, "--out", tmp_path / "cluster", "--scheduler", address)
    assert read_study_files(tmp_path / "cluster") == read_study_files(tmp_path / "local")


def test_worker_of_another_model_is_refused(study_path, tmp_path):
    preload_code = "import messor.sim.version as version; version.MODEL_VERSION = 99"
    with start_cluster(tmp_path, 1, "--preload", preload_code) as (address, _, _):
        assert "model version 99" in run_cli_error(
            "study", study_path, "--out", tmp_path / "out", "--scheduler", address
        )
    assert not (tmp_path / "out").exists()


def test_late_worker_checks_model_version():
    with pytest.raises(InputError, match="needs version 99"):
        scheduler.run_time_slice(99, [], 0, None)


def test_lost_scheduler_gives_error_message(study_path, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "5s")
    with (
        start_cluster(tmp_path, 1, "--preload", SLOW_GENERATION_CODE) as (address, _, scheduler_process),
        start_cli("study", study_path, "--out", tmp_path / "out", "--scheduler", address) as process,
    ):
        try:
            wait_until(lambda: any(tmp_path.glob("out/runs/*/1/run.json")), process)
            scheduler_process.kill()
            message = process.communicate(timeout=300)[1]
        finally:
            process.kill()
    assert process.returncode == 2
    assert "repeat the command to resume" in message


def test_malformed_scheduler_address_is_named(study_path, tmp_path):
    result = run_cli("study", study_path, "--out", tmp_path, "--scheduler", "tpc://127.0.0.1:1")
    assert (result.status, "--scheduler tpc://" in result.err) == (2, True)


def test_progress_is_reported_before_time_slice_is_saved(study_path, tmp_path, monkeypatch):
    step = TeamRun.step
    progress_event = threading.Event()
    observations = []

    def step_and_block(run):
        if run.generations:
            assert progress_event.wait(60)
        step(run)

    def on_progress(generation_counts):
        if generation_counts and not progress_event.is_set():
            observations.append((generation_counts, store.stored_results))
            progress_event.set()

    monkeypatch.setattr(TeamRun, "step", step_and_block)
    monkeypatch.setattr(scheduler, "_MIN_SLICE_S", 600)
    with (
        scheduler.open_local_pool(1) as pool,
        open_store(tmp_path, load_study(study_path, runs=1), ["homo*"]) as store,
    ):
        scheduler.run_study(store, pool, on_progress)
    assert observations == [({("homogeneous", 1): 1}, [])]


def test_interrupt_saves_running_time_slices(study_path, reference_directory, tmp_path, monkeypatch):
    step = TeamRun.step
    step_event = threading.Event()
    stop_events = []

    def step_and_block(run):
        step(run)
        step_event.set()
        stop_events[0].wait()

    def raise_interrupt(*_, **__):
        step_event.wait()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TeamRun, "step", step_and_block)
        patch.setattr(scheduler, "wait", raise_interrupt)
        with pytest.raises(KeyboardInterrupt), scheduler.open_local_pool(2) as pool:
            stop_events.append(pool.stop_event)
            with open_store(tmp_path, load_study(str(study_path), {}, None, None, None)) as store:
                scheduler.run_study(store, pool, lambda *_: None)
    assert [result.origin.generation for result in load_store(tmp_path).stored_results] == [1, 1]
