"""Runs batches of pair trials on a backend, and traces single trials."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.controllers.network import WHEEL_COUNT
from messor.core.backends.base import MAX_TRACE_NUMBERS, Backend, KernelRunner
from messor.core.backends.cpu import CpuBackend, CpuKernel, TrialBatch
from messor.core.errors import InputError
from messor.sim.pairs.kernel.main_loop import Batch, Results, create_kernel_state, run_trials
from messor.sim.pairs.kernel.network import INPUT_COUNT, pack_weights
from messor.sim.pairs.kernel.targets import BOTH, FIRST, SECOND
from messor.sim.pairs.scoring import Captures
from messor.sim.pairs.task import ROBOT_COUNT, PairTask

_NUMBERS_PER_TRIAL = 500  # about the size of a genome
_POSE_SIZE = 4
# A contact mask is at most BOTH, and a leader mask is at most SECOND.
_CAPTURE_COUNTS_SHAPE = (BOTH + 1, SECOND + 1)


@dataclass(frozen=True)
class PairTrace:
    """The state of one trial at every step. The bodies are the robots, then the targets."""

    poses: NDArray[np.float32]  # (steps + 1, 4, bodies) x and y in cm, cosine and sine of the heading
    inputs: NDArray[np.float32]  # (steps, 2, 48) three for each camera ray, then the proximity sensors
    outputs: NDArray[np.float32]  # (steps, 2, 2) left and right wheel, from 0 to 1
    events: NDArray[np.int64]  # (captures, 4) step index, target index, contact mask, leader mask
    captures: Captures


class PairSimulator:
    """Simulates trials of `task`. A trial's result depends only on its two genomes and its seed.

    Args:
        task: The arena, targets, robots and network.
        backend: The processor for `run`. The default is all CPU cores.
        use_fast_forward: Whether to skip the steps in which both robots are blocked, and those after the last
            possible capture. It changes no result.
    """

    def __init__(self, task: PairTask, backend: Backend | None = None, use_fast_forward: bool = True) -> None:
        self.task = task
        self.robot_steps = 0  # computed so far, excluding skipped steps
        self._backend = backend or CpuBackend()
        can_fast_forward = use_fast_forward and self._backend.benefits_from_skipping
        create_state = partial(create_kernel_state, task, can_fast_forward)
        key = task.model_dump_json(include=set(PairTask.model_fields))
        self._kernel = self._backend.load_kernel(key, run_trials, create_state)
        self._tracing_kernel = CpuKernel(run_trials, create_state, thread_count=1)

    def run(self, genomes: NDArray[np.float32], pairs: ArrayLike, seeds: NDArray[np.uint64]) -> Captures:
        """Simulate every match on every one of its seeds, and return the captures.

        Args:
            genomes: (genomes, genes) weights.
            pairs: (matches, 2) row indices of `genomes`.
            seeds: (matches, trials), or (trials,) for the same seeds in all matches.

        Raises:
            InputError: If a shape or an index is wrong, or a weight is not finite.
        """
        pairs = np.asarray(pairs)
        self._validate_genomes(genomes, pairs)
        trial_count = seeds.shape[-1]
        shape = (len(pairs), trial_count)
        trials = TrialBatch(genomes, pairs.repeat(trial_count, axis=0), np.broadcast_to(seeds, shape).ravel())
        batches = trials.split(_NUMBERS_PER_TRIAL, self._backend.lane_count)
        batch_results = list(self._backend.map_batches(partial(self._run_batch, self._kernel), batches))
        for results in batch_results:
            self.robot_steps += ROBOT_COUNT * int((self.task.trial.steps - results.skipped_steps).sum())
        capture_counts = np.concatenate([results.capture_counts for results in batch_results])
        return _to_captures(capture_counts.reshape(*shape, *_CAPTURE_COUNTS_SHAPE))

    def trace_trial(self, pair: NDArray[np.float32], seed: int) -> PairTrace:
        """Simulate one trial of the (2, genes) genomes `pair` on the CPU, and record every step.

        Raises InputError if `pair` is invalid, or if the trace would be too large.
        """
        step_count = self.task.trial.steps
        # A target's two int8 capture fields count as one number.
        numbers_per_target = _POSE_SIZE + 1
        numbers_per_robot = _POSE_SIZE + INPUT_COUNT + WHEEL_COUNT
        numbers_per_step = numbers_per_target * self.task.targets.count + numbers_per_robot * ROBOT_COUNT
        if step_count * numbers_per_step > MAX_TRACE_NUMBERS:
            raise InputError(f"A trial of {step_count:,} steps is too long to record. Lower trial.steps.")
        trial = TrialBatch(pair, np.array([[0, 1]]), np.array([seed], np.uint64))
        self._validate_genomes(pair, trial.genome_indices)
        results = self._run_batch(self._tracing_kernel, trial, is_traced=True)
        steps, targets = np.nonzero(results.captures[0, ..., 0])
        return PairTrace(
            poses=results.poses[0],
            inputs=results.inputs[0].reshape(step_count, ROBOT_COUNT, -1),
            outputs=results.outputs[0].reshape(step_count, ROBOT_COUNT, -1),
            events=np.column_stack([steps, targets, results.captures[0, steps, targets]]),
            captures=_to_captures(results.capture_counts[None]),
        )

    def _validate_genomes(self, genomes: NDArray[np.float32], pairs: NDArray[np.int64]) -> None:
        """Raise InputError for arguments that the kernel, which checks no bounds, cannot use."""
        gene_count = self.task.network_shape.gene_count
        if genomes.shape[1:] != (gene_count,):
            raise InputError(f"genomes has shape {genomes.shape}; expected (genome_count, {gene_count}).")
        if not np.isfinite(genomes).all():
            raise InputError("genomes contains NaN or infinity; expected finite weights.")
        if pairs.shape[1:] != (ROBOT_COUNT,):
            raise InputError(f"pairs has shape {pairs.shape}; expected (match_count, {ROBOT_COUNT}).")
        if pairs.min() < 0 or pairs.max() >= len(genomes):
            raise InputError(
                f"pairs has indices from {pairs.min()} to {pairs.max()}; expected 0 to {len(genomes) - 1}."
            )

    def _run_batch(self, runner: KernelRunner, trials: TrialBatch, is_traced: bool = False) -> Results:
        """Allocate the results of `trials`, and fill them with `runner`."""
        trial_count = len(trials.seeds)
        trace_count = trial_count if is_traced else 0
        step_count = self.task.trial.steps
        target_count = self.task.targets.count
        results = Results(
            capture_counts=np.zeros((trial_count, *_CAPTURE_COUNTS_SHAPE), np.int32),
            skipped_steps=np.zeros(trial_count, np.int32),
            poses=np.zeros((trace_count, step_count + 1, _POSE_SIZE, ROBOT_COUNT + target_count), np.float32),
            inputs=np.zeros((trace_count, step_count, ROBOT_COUNT * INPUT_COUNT), np.float32),
            outputs=np.zeros((trace_count, step_count, ROBOT_COUNT * WHEEL_COUNT), np.float32),
            captures=np.zeros((trace_count, step_count, target_count, 2), np.int8),
        )
        batch = Batch(
            weights=pack_weights(self.task, trials.genomes),
            genome_indices=np.array(trials.genome_indices, np.int64, order="C"),
            seeds=trials.seeds.flatten(),
        )
        runner.run(trial_count, batch, results)
        return results


def _to_captures(capture_counts: NDArray[np.int32]) -> Captures:
    """Convert (matches, trials, 4, 3) counts by contact mask and leader mask to `Captures`."""
    counts_by_contact = capture_counts.sum(axis=-1, dtype=np.int32)
    return Captures(
        alone=counts_by_contact[..., [FIRST, SECOND]],
        shared=counts_by_contact[..., BOTH],
        led=capture_counts[..., BOTH, [FIRST, SECOND]],
    )
