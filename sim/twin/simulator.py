"""Runs trials on the twin directly, without emulated robots or a camera."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed
from numpy.typing import NDArray

from messor.controllers.network import OUTPUT_ONE, SIGNAL_OUTPUT, WHEEL_COUNT, Network
from messor.core.random import RandomStream, create_rng
from messor.sim.robots.corrections import Corrections
from messor.sim.robots.profile import Profile
from messor.sim.teams.recording import get_start_poses, to_poses, to_trace_layout
from messor.sim.teams.scoring import Deliveries
from messor.sim.teams.task import TeamTask
from messor.sim.teams.trajectories import Trajectories, get_sample_steps
from messor.sim.twin import perturbations
from messor.sim.twin.world import Twin

# The substream of a trial's noise that a stochastic controller samples from.
_POLICY_STREAM_INDEX = 1000


class TwinSimulator:
    """A replacement for the kernel's simulator. A seed gives the same start poses on both.

    Args:
        task: The task to simulate.
        network: The architecture of each robot's controller.
        process_count: The number of worker processes, or None for one per core.
        fleet: The seed of an uncalibrated fleet, whose errors replace the profile's spreads. Its robots also
            get the corrections of a calibrated profile.
        wall_lining: The surface of the outer walls, of which the profile knows nothing.
    """

    def __init__(
        self,
        task: TeamTask,
        network: Network,
        process_count: int | None = None,
        fleet: int | None = None,
        wall_lining: perturbations.WallLining = perturbations.BARE_WALLS,
    ) -> None:
        self.task = task
        self.network = network
        self.robot_steps = 0
        self._process_count = process_count or cpu_count()
        self._fleet = fleet
        self._wall_lining = wall_lining

    def run(
        self, teams: NDArray[Any], team_indices: NDArray[np.int64], seeds: NDArray[np.uint64]
    ) -> Iterator[Deliveries]:
        """Yield the deliveries of one trial for each of `seeds`, by the team at its `team_indices` entry."""
        for deliveries in self._map_trials(self.simulate_trial, teams, team_indices, seeds):
            step_count = deliveries.delivered.max() if deliveries.delivered.all() else self.task.steps
            self.robot_steps += int(step_count) * self.task.team.size
            yield deliveries

    def simulate_trajectories(
        self, teams: NDArray[Any], team_indices: NDArray[np.int64], seeds: NDArray[np.uint64]
    ) -> Iterator[Trajectories]:
        """Run the trials of `run` for their whole duration, and yield the trajectories of each."""
        for trajectories in self._map_trials(self.sample_trial, teams, team_indices, seeds):
            self.robot_steps += self.task.steps * self.task.team.size
            yield trajectories

    def simulate_trial(self, team: NDArray[Any], seed: int, start_poses: NDArray[np.float32]) -> Deliveries:
        """Simulate a (robots, genes) team from (bodies, 3) `start_poses`, until time or tokens run out."""
        for twin, _ in self._iterate_steps(team, seed, start_poses):
            if twin.deliveries.delivered.all():
                break
        return twin.deliveries

    def sample_trial(self, team: NDArray[Any], seed: int, start_poses: NDArray[np.float32]) -> Trajectories:
        """Simulate a (robots, genes) team from (bodies, 3) `start_poses`, and return its trajectories."""
        sample_steps = set(get_sample_steps(self.task).tolist())
        poses = []
        outputs = []
        for step, (twin, step_outputs) in enumerate(self._iterate_steps(team, seed, start_poses)):
            if step in sample_steps:
                poses.append(to_trace_layout(twin.poses))
                outputs.append(step_outputs / OUTPUT_ONE)
        return Trajectories.from_samples(
            self.task,
            to_poses(np.array(poses))[None] + np.array(self.task.arena.origin_pose, np.float32),
            np.array([outputs], np.float32),
            twin.deliveries,
            np.array([seed], np.uint64),
        )

    def _map_trials[Result](
        self,
        simulate: Callable[[NDArray[Any], int, NDArray[np.float32]], Result],
        teams: NDArray[Any],
        team_indices: NDArray[np.int64],
        seeds: NDArray[np.uint64],
    ) -> Iterator[Result]:
        """Yield `simulate(team, seed, start_poses)` for each trial, in order."""
        jobs = (
            delayed(simulate)(teams[team_index], seed, get_start_poses(self.task, seed))
            for team_index, seed in zip(team_indices, seeds.tolist(), strict=True)
        )
        # The workers are processes, since PyBullet holds the GIL.
        return Parallel(min(self._process_count, len(seeds)), return_as="generator")(jobs)

    def _iterate_steps(
        self, team: NDArray[Any], seed: int, start_poses: NDArray[np.float32]
    ) -> Iterator[tuple[Twin, NDArray[np.int32]]]:
        """Yield the twin and the (robots, outputs) outputs at the start and after each control step."""
        profile = self.task.robot
        twin = self._create_twin(seed)
        twin.place_bodies(start_poses)
        corrections = self._get_corrections()
        count_scales = compute_count_scales(profile, corrections)
        trims = np.array([robot_corrections.trims for robot_corrections in corrections])
        policy = self.network.create_policy(team, create_rng(seed, RandomStream.NOISE, _POLICY_STREAM_INDEX))
        outputs = np.zeros((len(team), self.network.output_count), np.int32)
        is_signal_output = np.array(self.network.output_names) == SIGNAL_OUTPUT
        yield twin, outputs
        for _ in range(self.task.steps):
            signal_bits = outputs[:, is_signal_output].sum(axis=1) > 0
            outputs = policy(twin.read_signals(signal_bits, count_scales)[:, : len(profile.inputs)])
            speeds = outputs[:, :WHEEL_COUNT] / OUTPUT_ONE * profile.wheels.max_speed_cm_s
            speeds *= np.where(np.abs(speeds) >= profile.wheels.dead_zone_cm_s, trims, 0.0)
            for _ in range(twin.substeps):
                twin.step(speeds)
            yield twin, outputs

    def _create_twin(self, seed: int) -> Twin:
        """Return an arena whose robots have the fleet's errors, or else those that the profile declares."""
        task = self.task
        if self._fleet is None:
            errors = perturbations.sample_profile_perturbations(task.robot, task.team.size, seed)
        else:
            errors = perturbations.sample_fleet_perturbations(task.robot, task.team.size, self._fleet)
            task = perturbations.get_uncalibrated_task(task)
        return Twin(task, errors._replace(wall_lining=self._wall_lining), seed)

    def _get_corrections(self) -> list[Corrections]:
        """Return each robot's corrections. Only a fleet's robots take them from the profile, in order."""
        robot_count = self.task.team.size
        neutral_corrections = [Corrections.model_validate({})] * robot_count
        if self._fleet is None:
            return neutral_corrections
        return [*(self.task.robot.fleet or []), *neutral_corrections][:robot_count]


def compute_count_scales(profile: Profile, corrections: list[Corrections]) -> NDArray[np.float64]:
    """Return each robot's zero count and span of counts, relative to the profile's range.

    The shape is (2, robots, sensors), with the infrared sensors before the ground sensors.
    """
    scales = np.zeros((2, len(corrections), len(profile.infrared) + len(profile.ground)))
    for sensor_index, (name, mount) in enumerate((profile.infrared | profile.ground).items()):
        profile_full_count = mount.full_count or 1
        profile_span = profile_full_count - mount.zero
        for robot_index, robot_corrections in enumerate(corrections):
            zero_count = mount.zero
            full_count = profile_full_count
            if counts := robot_corrections.sensors.get(name):
                zero_count = zero_count if counts.zero_count is None else counts.zero_count
                full_count = counts.full_count or full_count
            scales[0, robot_index, sensor_index] = (zero_count - mount.zero) / profile_span
            scales[1, robot_index, sensor_index] = (full_count - zero_count) / profile_span
    return scales
