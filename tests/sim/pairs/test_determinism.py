"""Checks that a result depends only on the pair and the seed. As a script, prints a digest of results."""

import hashlib
import sys

import numpy as np
import pytest
from support import pairs
from support.other_cpus import CPU_ENVIRONMENTS, run_on_cpu

from messor.core.backends.cpu import CpuBackend
from messor.sim.pairs.simulator import PairSimulator

GENOMES = pairs.make_mutants(60)
PAIRS = np.arange(60).reshape(-1, 2)
SEEDS = np.arange(90, dtype=np.uint64).reshape(30, 3) * np.uint64(2**57 + 1)


def stack_counts(captures):
    return np.dstack([captures.alone, captures.shared, captures.led])


def simulate_matches(simulator, matches=slice(None)):
    """Return the (matches, trials, 5) capture counts of the selected rows of PAIRS."""
    return stack_counts(simulator.run(GENOMES, PAIRS[matches], SEEDS[matches]))


def compute_digest():
    hasher = hashlib.sha256()
    for name in pairs.TASKS:
        simulator = PairSimulator(pairs.make_pair_task(name))
        trace = simulator.trace_trial(GENOMES[:2], 0)
        counts = simulate_matches(simulator, slice(10))
        hasher.update(counts.tobytes() + trace.poses.tobytes() + trace.outputs.tobytes())
    return hasher.hexdigest()


@pytest.fixture(scope="module", params=pairs.TASKS)
def task_and_counts(request):
    task = pairs.make_pair_task(request.param)
    return task, simulate_matches(PairSimulator(task, CpuBackend(1), use_fast_forward=False))


@pytest.mark.parametrize("thread_count", [1, 3])
def test_fast_forward_does_not_change_results(task_and_counts, thread_count):
    task, expected = task_and_counts
    simulator = PairSimulator(task, CpuBackend(thread_count))
    assert np.array_equal(simulate_matches(simulator), expected)
    assert simulator.robot_steps < 2 * SEEDS.size * task.trial.steps - 10_000, "too few steps were skipped"


def test_deadlocked_trials_end_early_with_unchanged_results():
    """Many random robots drive into a wall. With this `contact_steps`, no trial ends for lack of time."""
    task = pairs.make_pair_task("paper", targets={"contact_steps": 1})
    genomes = np.random.default_rng(0).uniform(-1, 1, (256, GENOMES.shape[1])).astype(np.float32)
    arguments = (genomes, np.arange(256).reshape(-1, 2), SEEDS[1, :1])
    expected = stack_counts(PairSimulator(task, use_fast_forward=False).run(*arguments))
    simulator = PairSimulator(task)
    assert np.array_equal(stack_counts(simulator.run(*arguments)), expected)
    assert expected.any()
    assert simulator.robot_steps < 0.97 * len(genomes) * task.trial.steps


def test_results_are_independent_of_batch_order(task_and_counts):
    task, expected = task_and_counts
    order = np.random.default_rng(0).permutation(len(PAIRS))
    assert np.array_equal(simulate_matches(PairSimulator(task), order), expected[order])


def test_trace_matches_batch_result_after_earlier_trials(task_and_counts):
    task, expected = task_and_counts
    simulator = PairSimulator(task)
    simulate_matches(simulator)
    for match in (0, 7):
        captures = simulator.trace_trial(GENOMES[PAIRS[match]], SEEDS[match, 1]).captures
        assert np.array_equal(stack_counts(captures)[0, 0], expected[match, 1])


@pytest.mark.parametrize("cpu_name", CPU_ENVIRONMENTS)
def test_results_are_independent_of_lane_count_and_cpu(cpu_name):
    assert run_on_cpu(cpu_name, __file__) == compute_digest()


if __name__ == "__main__":
    sys.stdout.write(compute_digest())
