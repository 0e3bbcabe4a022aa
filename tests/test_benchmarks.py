"""The benchmarks' shared code, and their imports."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.foraging import FORAGER

BENCHMARK_DIRECTORY = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(autouse=True)
def benchmark_import_path(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)


@pytest.mark.skipif(
    not (shutil.which("g++") and Path("/usr/include/enki").is_dir()), reason="needs libenki-dev"
)
def test_enki_baseline_runs_one_full_trial_per_genome(tmp_path):
    import enki

    assert enki.run_baseline(enki.build_baseline(tmp_path), np.array([FORAGER] * 2))[0] == 2 * 10 * 1800


def test_harness_parses_robot_steps_from_evolve_output(tmp_path):
    import harness

    sizes = "--set=evolution={teams=1,trials=1,retest_trials=1,generations=1}"
    cost = harness.run_messor("evolve", "individual", "--out", tmp_path, sizes, "--set=trial.duration_s=1")
    # One trial each to score, for two rounds of final selection, and to re-test.
    assert cost.robot_steps == 4 * 10 * 10


@pytest.mark.parametrize("name", sorted(path.stem for path in BENCHMARK_DIRECTORY.glob("*.py")))
def test_benchmark_is_importable(name):
    assert Path(importlib.import_module(name).__file__).parent == BENCHMARK_DIRECTORY
