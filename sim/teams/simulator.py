"""The host side of the team kernel, which runs batches of trials on a CPU or GPU backend."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import Network
from messor.core.backends.base import MAX_TRACE_NUMBERS, Backend, KernelRunner
from messor.core.backends.cpu import CpuBackend, CpuKernel, TrialBatch
from messor.core.errors import InputError
from messor.core.random import hash_splitmix, to_signed_unit
from messor.sim.teams.kernel.controller_stage import create_controller_inputs
from messor.sim.teams.kernel.main_loop import KernelInputs, KernelResults, create_kernel_state, run_trials
from messor.sim.teams.kernel.physics.stage import create_physics_inputs
from messor.sim.teams.kernel.sampling import POSE_SIZE as SAMPLED_POSE_SIZE
from messor.sim.teams.kernel.sensors.proximity_stage import create_proximity_inputs
from messor.sim.teams.kernel.sensors.stage import create_sensor_inputs
from messor.sim.teams.kernel.spawn import check_spawn_feasibility, sample_start_poses
from messor.sim.teams.kernel.state import RNG_ROWS
from messor.sim.teams.scoring import Deliveries
from messor.sim.teams.task import TeamTask
from messor.sim.teams.trajectories import Trajectories, get_sample_steps

# x, y, and the cosine and sine of the heading.
_POSE_SIZE = 4
# Two random samples and three kernel parameters.
_NUMBERS_PER_INFRARED_SENSOR = 5
# A trial's parameters are hashes of its seed and of counters from here on, which `spawn` does not reach.
_FIRST_PARAMETER_COUNTER = 2**32


@dataclass(frozen=True)
class Trace:
    """The state of one trial at every control step. A token that has vanished has a negative y."""

    poses: NDArray[np.float32]  # (steps + 1, 4, bodies) x and y in cm, cosine and sine of the heading
    signals: NDArray[np.int32]  # (steps, robots, signals) 0 to 255, in the order of `Profile.signals`
    outputs: NDArray[np.int32]  # (steps, robots, outputs) left, right and the extra outputs, -1024 to 1024
    deliveries: Deliveries


class Simulator:
    """Simulates trials of one task with one network shape. A result depends on its team and seed alone."""

    def __init__(self, task: TeamTask, network: Network, backend: Backend | None = None) -> None:
        self.task = task
        self.network = network
        self.robot_steps = 0  # control steps computed so far, summed over robots
        create_state = partial(create_kernel_state, task, network)
        self._backend = backend or CpuBackend()
        self._kernel = self._backend.load_kernel((task.physics_key, network), run_trials, create_state)
        self._tracing_kernel = CpuKernel(run_trials, create_state, thread_count=1)

    def run(
        self,
        teams: NDArray[Any],
        team_indices: NDArray[np.int64],
        seeds: NDArray[np.uint64],
        start_poses: NDArray[np.float32] | None = None,
    ) -> Iterator[Deliveries]:
        """Run one trial per seed, and yield the results in order, in batches that fit in memory.

        Args:
            teams: (teams, robots, genes) genomes.
            team_indices: (trials,) the team of each trial.
            seeds: (trials,) seeds.
            start_poses: (4, bodies) poses for all trials, as in a `Trace`. By default each seed has its own.

        Raises:
            InputError: If an argument does not fit the task, or the arena is too crowded for random starts.
        """
        for _, results in self._run_batches(teams, team_indices, seeds, start_poses, is_sampled=False):
            yield self._collect_deliveries(results)

    def simulate_trajectories(
        self,
        teams: NDArray[Any],
        team_indices: NDArray[np.int64],
        seeds: NDArray[np.uint64],
        start_poses: NDArray[np.float32] | None = None,
    ) -> Iterator[Trajectories]:
        """Run the trials of `run` for their whole duration, and yield their trajectories in batches."""
        for batch_seeds, results in self._run_batches(
            teams, team_indices, seeds, start_poses, is_sampled=True
        ):
            yield to_trajectories(self.task, results, batch_seeds, self._collect_deliveries(results))

    def _run_batches(
        self,
        teams: NDArray[Any],
        team_indices: NDArray[np.int64],
        seeds: NDArray[np.uint64],
        start_poses: NDArray[np.float32] | None,
        is_sampled: bool,
    ) -> Iterator[tuple[NDArray[np.uint64], KernelResults]]:
        """Yield the seeds and the results of each batch of the trials of `run`."""
        task = self.task
        if not self.robot_steps and start_poses is None:
            check_spawn_feasibility(task)
        self._check_teams(teams)
        if len(team_indices) != len(seeds):
            raise InputError(
                f"team_indices has {len(team_indices)} items; expected {len(seeds)}, one per seed."
            )
        numbers_per_robot = (
            len(task.radii_cm)
            + self.network.gene_count
            + _NUMBERS_PER_INFRARED_SENSOR * len(task.robot.infrared)
        )
        trials = TrialBatch(teams, team_indices, seeds)
        numbers_per_trial = task.team.size * numbers_per_robot
        if is_sampled:
            numbers_per_sample = (
                SAMPLED_POSE_SIZE * len(task.radii_cm) + task.team.size * self.network.output_count
            )
            numbers_per_trial += len(get_sample_steps(task)) * numbers_per_sample
        batches = trials.split(numbers_per_trial, self._backend.lane_count)

        def simulate_batch(batch: TrialBatch) -> tuple[NDArray[np.uint64], KernelResults]:
            poses = self._get_start_poses(start_poses, batch.seeds)
            return batch.seeds, self._run_batch(self._kernel, batch, poses, is_sampled=is_sampled)

        return self._backend.map_batches(simulate_batch, batches)

    def trace_trial(
        self, team: NDArray[Any], seed: int, start_poses: NDArray[np.float32] | None = None
    ) -> Trace:
        """Run one trial of a (robots, genes) team on the CPU, and record every step.

        `start_poses` is as in `run`. Raises InputError as `run` does, and if the trace would be too large.
        """
        task = self.task
        robot_count = task.team.size
        numbers_per_step = _POSE_SIZE * len(task.radii_cm) + robot_count * (
            len(task.robot.signals) + self.network.output_count
        )
        if task.steps * numbers_per_step > MAX_TRACE_NUMBERS:
            raise InputError(
                f"A trial of {task.steps:,} steps is too long to record. Lower trial.duration_s."
            )
        seeds = np.array([seed], np.uint64)
        poses = self._get_start_poses(start_poses, seeds)
        self._check_teams(team[None])
        batch = TrialBatch(team[None], np.zeros(1, np.int64), seeds)
        results = self._run_batch(self._tracing_kernel, batch, poses, is_traced=True)
        step_count = results.step_counts[0]
        return Trace(
            poses=np.concatenate([poses, results.traced_poses[0, :step_count]]),
            signals=results.traced_signals[0, :step_count].reshape(step_count, robot_count, -1),
            outputs=results.traced_outputs[0, :step_count].reshape(step_count, robot_count, -1),
            deliveries=self._collect_deliveries(results),
        )

    def _get_start_poses(
        self, start_poses: NDArray[np.float32] | None, seeds: NDArray[np.uint64]
    ) -> NDArray[np.float32]:
        """Return (trials, 4, bodies) poses: `start_poses` for every seed, or random poses if it is None."""
        if start_poses is None:
            return sample_start_poses(self.task, seeds)
        expected_shape = (_POSE_SIZE, len(self.task.radii_cm))
        if np.shape(start_poses) != expected_shape:
            raise InputError(f"start_poses has shape {np.shape(start_poses)}; expected {expected_shape}.")
        if not np.isfinite(start_poses).all():
            raise InputError("start_poses contains NaN or infinity; expected finite values.")
        return np.array([start_poses] * len(seeds), np.float32, order="C")

    def _check_teams(self, teams: NDArray[Any]) -> None:
        """Raise InputError unless `teams` and the network fit the task, since the kernel checks no bounds."""
        robot_count = self.task.team.size
        gene_count = self.network.gene_count
        if teams.shape[1:] != (robot_count, gene_count):
            raise InputError(
                f"teams has shape {teams.shape}; expected (team_count, {robot_count}, {gene_count})."
            )
        input_count = len(self.task.robot.inputs)
        if self.network.inputs != input_count:
            raise InputError(
                f"The network has {self.network.inputs} inputs; expected {input_count}, as in robot.inputs."
            )

    def _run_batch(
        self,
        kernel: KernelRunner,
        batch: TrialBatch,
        start_poses: NDArray[np.float32],
        is_traced: bool = False,
        is_sampled: bool = False,
    ) -> KernelResults:
        """Run the trials of `batch` from (trials, 4, bodies) `start_poses`."""
        trial_count = len(batch.seeds)
        results = allocate_results(self.task, self.network, trial_count, is_traced, is_sampled)
        kernel.run(
            trial_count,
            create_kernel_inputs(self.task, self.network, batch, start_poses, is_sampled),
            results,
        )
        return results

    def _collect_deliveries(self, results: KernelResults) -> Deliveries:
        """Add the steps of `results` to `robot_steps`, and return their deliveries."""
        self.robot_steps += int(results.step_counts.sum()) * self.task.team.size
        return to_deliveries(self.task, results)


def create_kernel_inputs(
    task: TeamTask,
    network: Network,
    batch: TrialBatch,
    start_poses: NDArray[np.float32],
    is_sampled: bool = False,
) -> KernelInputs:
    """Decode the genomes of `batch`, and derive each trial's noise and robot parameters from its seed."""
    teams, team_indices, seeds = batch
    # Each robot takes two samples for its wheels, then two for each infrared sensor.
    sample_shape = (task.team.size, 1 + len(task.robot.infrared), 2)
    word_count = RNG_ROWS + math.prod(sample_shape)
    counters = np.arange(_FIRST_PARAMETER_COUNTER, _FIRST_PARAMETER_COUNTER + word_count, dtype=np.uint64)
    random_words = hash_splitmix(seeds[:, None], counters)
    uniform_samples = to_signed_unit(random_words[:, RNG_ROWS:]).reshape(len(seeds), *sample_shape)
    return KernelInputs(
        final_token_count=0 if task.is_scored_by_deliveries and not is_sampled else -1,
        sample_step_count=task.sample_step_count if is_sampled else 0,
        team_indices=np.array(team_indices, np.int64),
        start_poses=start_poses,
        rng_seeds=random_words[:, :RNG_ROWS].astype(np.int32) | 1,  # the increment must be odd
        proximity=create_proximity_inputs(task, seeds, uniform_samples[:, :, 1:]),
        sensors=create_sensor_inputs(task, seeds),
        controller=create_controller_inputs(network, teams),
        physics=create_physics_inputs(task, seeds, uniform_samples[:, :, 0]),
    )


def allocate_results(
    task: TeamTask, network: Network, trial_count: int, is_traced: bool = False, is_sampled: bool = False
) -> KernelResults:
    """Return zeroed result arrays for `trial_count` trials, with those of traces or samples if set."""
    robot_count = task.team.size
    token_count = len(task.token_names)
    trace_shape = (trial_count if is_traced else 0, task.steps)
    sample_shape = (trial_count, len(get_sample_steps(task))) if is_sampled else (0, 0)
    return KernelResults(
        step_counts=np.zeros(trial_count, np.int32),
        delivery_steps=np.zeros((trial_count, token_count), np.int32),
        last_push_steps=np.zeros((trial_count, token_count * robot_count), np.int32),
        push_distances=np.zeros((trial_count, token_count * robot_count), np.float32),
        sampled_poses=np.zeros((*sample_shape, (robot_count + token_count) * SAMPLED_POSE_SIZE), np.float32),
        sampled_outputs=np.zeros((*sample_shape, robot_count * network.output_count), np.float32),
        traced_poses=np.zeros((*trace_shape, _POSE_SIZE, robot_count + token_count), np.float32),
        traced_signals=np.zeros((*trace_shape, robot_count * len(task.robot.signals)), np.int32),
        traced_outputs=np.zeros((*trace_shape, robot_count * network.output_count), np.int32),
    )


def to_deliveries(task: TeamTask, results: KernelResults) -> Deliveries:
    """Return views of the deliveries in `results`."""
    shape = (*results.delivery_steps.shape, task.team.size)
    return Deliveries(
        results.delivery_steps, results.last_push_steps.reshape(shape), results.push_distances.reshape(shape)
    )


def to_trajectories(
    task: TeamTask, results: KernelResults, seeds: NDArray[np.uint64], deliveries: Deliveries
) -> Trajectories:
    """Return views of the samples in `results`, whose trials have `seeds` and `deliveries`."""
    sample_shape = results.sampled_poses.shape[:2]
    return Trajectories.from_samples(
        task,
        results.sampled_poses.reshape(*sample_shape, -1, SAMPLED_POSE_SIZE),
        results.sampled_outputs.reshape(*sample_shape, task.team.size, -1),
        deliveries,
        seeds,
    )
