"""Tests that a result depends on the team and seed alone. As a script, it prints a digest of results."""

import functools
import hashlib
import sys

import numpy as np
import pytest
from support import foraging
from support.arenas import NOISE_OVERRIDES, make_arena_task
from support.foraging import ROUND_ROBOT, make_profile, make_task
from support.other_cpus import run_on_cpu

from messor.core.backends import cpu
from messor.sim.robots.profile import BUILT_IN_PROFILE_DIRECTORY
from messor.sim.teams.batch_stepper import BatchStepper
from messor.sim.teams.kernel.spawn import sample_start_poses
from messor.sim.version import MODEL_VERSION

SEEDS = np.arange(70, dtype=np.uint64) * np.uint64(2**57 + 1)
TEAM_INDICES = np.arange(len(SEEDS)) % 3
SMALL_ARENA_OVERRIDES = {"arena": {"side_cm": 16.0, "home_cm": 8.0}, "robot.command_delay_s": 0.25}
CROWD_OVERRIDES = {
    "arena.side_cm": 36.0,
    "trial.delivered_tokens": "stay",
    "trial.physics_step_s": 0.05,
    "robot.command_delay_s": 0.13,
    "robot.individuals": [{"left_gain": 0.9}, {"infrared_gain": {"front": 2.0}}],
}
FRICTION_OVERRIDES = {"arena.side_cm": 22.0, "robot.body.friction": 0.2, "robot.wheels.droop": 0.5}
POLYGON_OVERRIDES = {"arena": {"side_cm": 80.0, "home_cm": 16.0}, "token_kinds.small.diameter_cm": 7.2}
TASKS = {
    "paper": make_task(10, 6, 4, 60.0, make_profile()),
    # Some trials end early, so lanes take new trials at different times.
    "short": make_task(6, 1, 0, 40.0, make_profile(), SMALL_ARENA_OVERRIDES),
    "crowd": make_task(34, 33, 3, 6.0, make_profile(ROUND_ROBOT), CROWD_OVERRIDES),
    "rigid": make_task(8, 4, 2, 40.0, make_profile(), FRICTION_OVERRIDES),
    "rigid_crowd": make_task(
        34, 33, 3, 6.0, make_profile(ROUND_ROBOT), CROWD_OVERRIDES | {"robot.body.friction": 0.2}
    ),
    "polygon": make_task(
        8, 4, 0, 20.0, make_profile(BUILT_IN_PROFILE_DIRECTORY / "thymio.toml"), POLYGON_OVERRIDES
    ),
}


def make_teams(task):
    return np.array(
        [
            foraging.make_forager_team(task),
            foraging.make_collision_team(task, 1),
            foraging.make_forward_team(task),
        ]
    )


def simulate_trials(simulator, trial_indices=slice(None)):
    """Return (trials, tokens, 1 + 2 * robots) delivery steps, last pushes and push distances."""
    batches = simulator.run(
        make_teams(simulator.task), TEAM_INDICES[trial_indices], SEEDS[trial_indices].copy()
    )
    return np.concatenate([np.dstack([batch.delivered, batch.last_push, batch.haul_cm]) for batch in batches])


@functools.cache
def compute_digest():
    """Return a hash of the batch results and traces of all TASKS, and of both solvers among obstacles."""
    hasher = hashlib.sha256()
    arena_overrides = NOISE_OVERRIDES, NOISE_OVERRIDES | {"robot.body.friction": 0.2}
    for task in (
        *TASKS.values(),
        *(make_arena_task(seconds=10.0, overrides=extra) for extra in arena_overrides),
    ):
        simulator = foraging.create_simulator(task)
        hasher.update(simulate_trials(simulator).tobytes())
        for seed, team in enumerate(make_teams(task)):
            trace = simulator.trace_trial(team, seed)
            hasher.update(trace.poses.tobytes() + trace.signals.tobytes() + trace.outputs.tobytes())
    return hasher.hexdigest()


@pytest.fixture(scope="module", params=TASKS)
def task_and_results(request):
    task = TASKS[request.param]
    expected = simulate_trials(foraging.create_simulator(task))
    assert (expected[..., 0] > 0).sum() > 10, "too few deliveries to compare"
    return task, expected


@pytest.mark.parametrize("thread_count", [2, 5])
def test_results_do_not_depend_on_thread_count(task_and_results, thread_count):
    task, expected = task_and_results
    assert np.array_equal(simulate_trials(foraging.create_simulator(task, thread_count)), expected)


def test_results_do_not_depend_on_trial_order(task_and_results):
    task, expected = task_and_results
    order = np.random.default_rng(0).permutation(len(SEEDS))
    assert np.array_equal(simulate_trials(foraging.create_simulator(task), order), expected[order])


def test_results_do_not_depend_on_caller_batches(task_and_results):
    task, expected = task_and_results
    simulator = foraging.create_simulator(task)
    batches = [simulate_trials(simulator, batch) for batch in (slice(1), slice(1, 20), slice(20, None))]
    assert np.array_equal(np.concatenate(batches), expected)


def test_results_do_not_depend_on_memory_limit(task_and_results, monkeypatch):
    task, expected = task_and_results
    monkeypatch.setattr(cpu, "_MAX_BATCH_ELEMENTS", 1)
    simulator = foraging.create_simulator(task)
    assert len(list(simulator.run(make_teams(task), TEAM_INDICES, SEEDS))) > 2
    assert np.array_equal(simulate_trials(simulator), expected)


def test_trace_matches_batch_result_after_other_trials(task_and_results):
    task, expected = task_and_results
    reused_simulator = foraging.create_simulator(task, 2)
    simulate_trials(reused_simulator)
    for trial in (0, 31, 68):
        team = make_teams(task)[TEAM_INDICES[trial]]
        seed = SEEDS[trial]
        trace = reused_simulator.trace_trial(team, seed)
        fresh_trace = foraging.create_simulator(task).trace_trial(team, seed)
        assert trace.poses.tobytes() == fresh_trace.poses.tobytes()
        assert np.array_equal(trace.signals, fresh_trace.signals)
        assert np.array_equal(trace.deliveries.delivered[0], expected[trial, :, 0])
        assert np.array_equal(
            np.dstack([trace.deliveries.last_push, trace.deliveries.haul_cm])[0], expected[trial, :, 1:]
        )


@pytest.mark.parametrize("piled_count", [1, 15])
def test_lanes_with_too_many_contact_pairs_do_not_affect_each_other(piled_count):
    task = TASKS["paper"]
    seeds = SEEDS[:16]
    poses = sample_start_poses(task, seeds)
    poses[:piled_count, :2] = 25 + poses[:piled_count, :2] / 50  # all 190 pairs overlap, and 100 are kept

    def simulate_arenas(arenas):
        stepper = BatchStepper(task, len(arenas))
        stepper.prepare_trials(seeds, poses)
        stepper.restart(np.arange(len(arenas)), arenas)
        for _ in range(5):
            stepper.step(np.ones((len(arenas), 2 * task.team.size), np.float32))
        return stepper.get_poses()

    all_poses = simulate_arenas(np.arange(16))
    for arena in (0, 14, 15):
        assert np.array_equal(simulate_arenas(np.array([arena]))[0], all_poses[arena])


def test_impulse_solver_results_are_pinned_to_model_version():
    digest = hashlib.sha256(simulate_trials(foraging.create_simulator(TASKS["rigid"])).tobytes()).hexdigest()[
        :16
    ]
    assert (MODEL_VERSION, digest) == (2, "b9faa5083cc646ab")


# test_gpu.py runs this kernel with one lane, and test_simd_lists.py what differs from that on a CPU.
@pytest.mark.parametrize("cpu_name", ["portable vectors", "other native width"])
def test_results_do_not_depend_on_vector_width_or_cpu(cpu_name):
    assert run_on_cpu(cpu_name, __file__) == compute_digest()


if __name__ == "__main__":
    sys.stdout.write(compute_digest())
