"""Compares the pair simulator with the float64 reference model, one step at a time."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_models import pairs as reference_model
from support.pairs import TASKS, make_mutants, make_pair_task

from messor.core.errors import InputError
from messor.sim.pairs.simulator import PairSimulator
from messor.sim.pairs.task import PairTask


@pytest.fixture(scope="module", params=TASKS)
def task_and_traces(request):
    task = make_pair_task(request.param)
    pairs = make_mutants(8).reshape(4, 2, -1)
    return task, [PairSimulator(task).trace_trial(pair, seed) for seed, pair in enumerate(pairs)]


def iter_states(traces, stride):
    """Yield (trace, step, positions, headings) for one in `stride` steps of each trace."""
    for trace in traces:
        poses = trace.poses.astype(float)
        for step in range(0, len(trace.inputs), stride):
            yield trace, step, poses[step, :2].T, np.arctan2(poses[step, 3, :2], poses[step, 2, :2])


def test_inputs_match_reference_model(task_and_traces):
    task, traces = task_and_traces
    errors = []
    expected_inputs = []
    for trace, step, positions, headings in iter_states(traces, 37):
        for robot in (0, 1):
            expected_inputs.append(reference_model.compute_inputs(task, positions, robot, headings[robot]))
            errors.append(np.abs(expected_inputs[-1] - trace.inputs[step, robot]).max())
    assert np.any(expected_inputs, axis=0).all(), "some input was always zero"
    # A robot that tracks a body's edge keeps a ray on it, where rounding decides whether the ray hits.
    assert np.mean(np.array(errors) < 1e-4) > 0.99


def test_motion_matches_reference_model(task_and_traces):
    task, traces = task_and_traces
    errors = []
    is_blocked = []
    for trace, step, positions, headings in iter_states(traces, 11):
        new_positions, new_headings = reference_model.compute_moves(
            task, positions, headings, trace.outputs[step].astype(float)
        )
        next_poses = trace.poses[step + 1, :, :2]
        assert (
            np.abs(reference_model.wrap_angle(np.arctan2(next_poses[3], next_poses[2]) - new_headings)).max()
            < 2e-6
        )
        errors.append(np.abs(next_poses[:2].T - new_positions).max())
        is_blocked += (new_positions == positions[:2]).all(axis=1).tolist()
    assert 0.1 < np.mean(is_blocked) < 0.9
    assert np.mean(np.array(errors) < 3e-4) > 0.998


def test_captures_and_respawns_match_reference_model(task_and_traces):
    task, traces = task_and_traces
    for trace in traces:
        expected = reference_model.find_captures(task, trace.poses)
        assert trace.events.tolist() == expected
        respawns = np.argwhere(np.diff(trace.poses[:, :2, 2:], axis=0).any(axis=1))
        assert respawns.tolist() == [event[:2] for event in expected]
        contact_masks, leader_masks = np.reshape(expected, (-1, 4))[:, 2:].T
        assert trace.captures.alone.ravel().tolist() == [sum(contact_masks == 1), sum(contact_masks == 2)]
        assert trace.captures.led.ravel().tolist() == [
            sum((contact_masks == 3) & (leader_masks == mask)) for mask in (1, 2)
        ]
        reward = trace.captures.compute_rewards(task)[0, 0, 0]
        assert reward == 50 * sum(contact_masks == 1) + 250 * sum(contact_masks == 3)
    assert {event[2] for trace in traces for event in trace.events} == {1, 2, 3}


def test_bodies_never_overlap_or_leave_the_arena(task_and_traces):
    task, traces = task_and_traces
    for trace in traces:
        positions = trace.poses[::5, :2].astype(float)
        assert positions.min() >= task.robot.radius_cm
        assert positions.max() <= task.arena.side_cm - task.robot.radius_cm
        for body, other_body in itertools.combinations(range(positions.shape[2]), 2):
            assert (
                np.hypot(*(positions[..., body] - positions[..., other_body]).T).min()
                > task.collision_distance_cm - 1e-3
            )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.sampled_from([3, 4]), st.integers(0, 2**32))
def test_outputs_match_reference_model_for_any_network_size(hidden, inputs_per_ray, seed):
    task = make_pair_task(
        "cramped", network={"hidden": hidden, "inputs_per_ray": inputs_per_ray}, trial={"steps": 60}
    )
    pair = np.random.default_rng(seed).uniform(-1, 1, (2, task.network_shape.gene_count)).astype(np.float32)
    trace = PairSimulator(task).trace_trial(pair, seed)
    for step, robot in itertools.product(range(0, 60, 6), (0, 1)):
        expected = reference_model.compute_outputs(task, pair[robot], trace.inputs[step, robot].tolist())
        assert trace.outputs[step, robot] == pytest.approx(expected, abs=3e-5)


def test_default_task_matches_the_paper():
    assert PairTask().network_shape.gene_count == 410
    assert make_pair_task("paper", network={"inputs_per_ray": 4}).network_shape.gene_count == 506
    assert PairTask().full_reward == 6250
    start_poses = PairSimulator(make_pair_task("paper")).trace_trial(make_mutants(2), 0).poses[0]
    assert pytest.approx(np.array([[1100, 20, 0, 1], [1180, 20, 0, 1]]), abs=1e-6) == start_poses[:, :2].T


def test_targets_spawn_uniformly():
    simulator = PairSimulator(make_pair_task("paper", trial={"steps": 1}))
    pair = make_mutants(2)
    positions = np.hstack([simulator.trace_trial(pair, seed).poses[0, :2, 2:] for seed in range(100)])
    counts = np.histogram2d(*positions, bins=3, range=[(21, 2259)] * 2)[0]
    assert counts.sum() == 1800
    assert np.abs(counts - 200).max() < 50


@pytest.mark.parametrize(
    ("genomes", "pairs"),
    [(np.zeros((2, 409)), [(0, 1)]), (np.full((2, 410), np.nan), [(0, 1)]), (np.zeros((2, 410)), [(0, 2)])],
)
def test_invalid_genomes_or_pairs_raise_input_error(genomes, pairs):
    with pytest.raises(InputError):
        PairSimulator(PairTask()).run(genomes, pairs, np.zeros(1, np.uint64))
