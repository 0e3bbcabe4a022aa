"""The sampled motion of a batch of trials, from which a task's score is computed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from messor.sim.teams.scoring import Deliveries
from messor.sim.teams.task import TeamTask


@dataclass(frozen=True)
class Trajectories:
    """Trials of one task, from the kernel, the twin or a camera.

    Attributes:
        times: (samples,) seconds. The first sample is the start of a trial, and the last is its end.
        poses: (trials, samples, bodies, 3) x and y in cm and the heading in radians from -pi to pi, with the
            robots before the tokens. A token that has vanished has NaN, and a token's heading means nothing.
        robot_count: The number of robots.
        outputs: (trials, samples, robots, outputs) the latest outputs of each controller, from -1 to 1: the
            left wheel, the right wheel, then those of `network.outputs`. They are 0 in the first sample.
        deliveries: When each token reached home, and which robots pushed it.
        patch_shades: (trials, patches) the shade of each of `arena.patches`.
        task: The settings of the trials, such as `task.arena` and `task.robot`.
    """

    times: NDArray[np.float64]
    poses: NDArray[np.float32]
    robot_count: int
    outputs: NDArray[np.float32]
    deliveries: Deliveries
    patch_shades: NDArray[np.float32]
    task: TeamTask

    @classmethod
    def from_samples(
        cls,
        task: TeamTask,
        poses: NDArray[np.float32],
        outputs: NDArray[np.float32],
        deliveries: Deliveries,
        seeds: NDArray[np.uint64],
    ) -> Trajectories:
        """Return the trials with the (trials,) `seeds`, whose samples are at `get_sample_steps(task)`."""
        return cls(
            times=get_sample_steps(task).astype(float) * task.robot.control_period_s,
            poses=poses,
            robot_count=task.team.size,
            outputs=outputs,
            deliveries=deliveries,
            patch_shades=task.arena.geometry.sample_patch_shades(seeds).astype(np.float32),
            task=task,
        )

    def select_trials(self, trials: slice) -> Trajectories:
        """Return views of the slice `trials` of the trial axis."""
        return replace(
            self,
            poses=self.poses[trials],
            outputs=self.outputs[trials],
            deliveries=Deliveries(*(array[trials] for array in vars(self.deliveries).values())),
            patch_shades=self.patch_shades[trials],
        )

    @property
    def robot_positions(self) -> NDArray[np.float32]:
        """The (trials, samples, robots, 2) x and y of the robots."""
        return self.poses[:, :, : self.robot_count, :2]

    @property
    def token_positions(self) -> NDArray[np.float32]:
        """The (trials, samples, tokens, 2) x and y of the tokens, in the order of `task.token_names`."""
        return self.poses[:, :, self.robot_count :, :2]


def get_sample_steps(task: TeamTask) -> NDArray[np.int64]:
    """Return the (samples,) numbers of control steps after which poses are sampled, from 0 to the last."""
    return np.append(np.arange(0, task.steps, task.sample_step_count), task.steps)


def concatenate_deliveries(batches: Iterable[Deliveries]) -> Deliveries:
    """Join `batches` along the trial axis."""
    return Deliveries(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))


def concatenate_trajectories(batches: Iterable[Trajectories], trial_count: int) -> Trajectories:
    """Join `batches`, which hold `trial_count` trials in all, without keeping a second copy of the poses."""
    arrays: dict[str, NDArray[np.float32]] = {}
    deliveries = []
    start = 0
    for batch in batches:
        end = start + len(batch.poses)
        for name in ("poses", "outputs", "patch_shades"):
            values = getattr(batch, name)
            if name not in arrays:
                arrays[name] = np.empty((trial_count, *values.shape[1:]), np.float32)
            arrays[name][start:end] = values
        deliveries.append(batch.deliveries)
        start = end
    return Trajectories(
        times=batch.times,
        robot_count=batch.robot_count,
        deliveries=concatenate_deliveries(deliveries),
        task=batch.task,
        **arrays,
    )
