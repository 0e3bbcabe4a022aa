"""Capture counts, and the rewards, leadership and strategy that are computed from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from messor.sim.pairs.task import PairTask

LEADER_FOLLOWER, TURNING, NON_COOPERATIVE = STRATEGIES = ("leader/follower", "turning", "non-cooperative")
# A pair is cooperative if it shares more than this fraction of its captures.
COOPERATIVE_FRACTION = 0.5
# A cooperative pair has a leader and a follower if its leadership is above this.
LEADERSHIP_THRESHOLD = 0.6


@dataclass(frozen=True)
class Captures:
    """The capture counts of each trial of some matches. A match is a pair of genomes."""

    alone: NDArray[np.int32]  # (matches, trials, 2) captures by one robot alone
    shared: NDArray[np.int32]  # (matches, trials) captures with both robots in contact
    led: NDArray[np.int32]  # (matches, trials, 2) shared captures at which each robot arrived first

    def compute_rewards(self, task: PairTask) -> NDArray[np.float64]:
        """Return the (matches, trials, 2) reward of each robot under `task`."""
        return task.targets.reward_alone * self.alone + task.targets.reward_shared * self.shared[..., None]

    @property
    def shared_fraction(self) -> NDArray[np.float64]:
        """The (matches,) fraction of all captures that were shared."""
        shared = self.shared.sum(axis=1)
        return shared / np.maximum(shared + self.alone.sum(axis=(1, 2)), 1)

    @property
    def leadership(self) -> NDArray[np.float64]:
        """The (matches,) mean over trials of the asymmetry in which robot arrived first.

        A trial scores 1 if the same robot led every shared capture, and 0 if both led equally many.
        """
        return (np.abs(self.led[..., 0] - self.led[..., 1]) / np.maximum(self.shared, 1)).mean(axis=1)

    @property
    def first_arrival_fraction(self) -> NDArray[np.float64]:
        """The (matches,) fraction of the shared captures at which robot 0 arrived first."""
        return self.led[..., 0].sum(axis=1) / np.maximum(self.shared.sum(axis=1), 1)

    def group_by_individual(self, matches: NDArray[np.intp], sides: NDArray[np.intp]) -> Captures:
        """Return one match for counts individual, with all of its trials and with it as robot 0.

        Both arguments have shape (individuals, partners). `matches` holds the indices of each individual's
        matches, and `sides` its robot index in them.
        """
        robot_order = np.stack([sides, 1 - sides], axis=-1)[:, :, None]
        alone, led = (
            np.take_along_axis(counts[matches], robot_order, axis=-1).reshape(len(matches), -1, 2)
            for counts in (self.alone, self.led)
        )
        return Captures(alone, self.shared[matches].reshape(len(matches), -1), led)


def classify_strategy(shared_fraction: float, leadership: float) -> str:
    """Return the one of `STRATEGIES` that a pair with these metrics follows.

    Cooperation is tested first, since a few shared captures often have the same leader by chance.
    """
    if shared_fraction <= COOPERATIVE_FRACTION:
        return NON_COOPERATIVE
    return LEADER_FOLLOWER if leadership > LEADERSHIP_THRESHOLD else TURNING
