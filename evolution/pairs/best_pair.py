"""Selects the best pair on new trials, and measures the performance of pairs."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.evolution.measurement import FitnessMeasurement
from messor.evolution.pairs.population import Generation
from messor.evolution.successive_halving import FINALIST_COUNT, compute_standard_error, select_best
from messor.sim.pairs.scoring import Captures, classify_strategy
from messor.sim.pairs.simulator import PairSimulator

_SHORTLIST_SIZE = 16
# Each shortlisted pair gets evolution.retest_trials divided by this number of trials.
_SHORTLIST_TRIAL_DIVISOR = 10


class PairMeasurement(FitnessMeasurement):
    """A pair's means over some trials."""

    rewards: list[float]
    """The mean reward of each of the two robots."""
    shared_share: float
    """The fraction of captures in which both robots took part."""
    leadership: float
    """How consistently the same robot reaches a shared target first, from 0 to 1."""
    first_share: float
    """The fraction of shared captures that the first robot reached first."""
    strategy: str
    """The classification of the pair by `shared_share` and `leadership`."""

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" (standard error {self.standard_error:.0f})"
        return (
            f"reward {self.fitness:.0f}{error} over {self.trials:,} trials; {self.strategy}, with "
            f"{self.shared_share:.0%} of captures shared and leadership {self.leadership:.2f}"
        )


def evaluate_pairs(
    simulator: PairSimulator, genomes: NDArray[np.float32], pairs: ArrayLike, seeds: NDArray[np.uint64]
) -> Captures:
    """Return the (pairs, trials) captures of (pairs, 2) indices into `genomes`, on shared (trials,) seeds.

    The two robots swap their start positions in every second trial.
    """
    is_swapped = (np.arange(len(seeds)) % 2 == 1)[:, None]

    def swap_robots(values: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.where(is_swapped, values[..., ::-1], values)

    trial_pairs = swap_robots(np.asarray(pairs)[:, None])  # (pairs, trials, 2)
    pair_count = len(trial_pairs)
    captures = simulator.run(genomes, trial_pairs.reshape(-1, 2), np.tile(seeds, pair_count)[:, None])
    return Captures(
        swap_robots(captures.alone.reshape(trial_pairs.shape)),
        captures.shared.reshape(pair_count, -1),
        swap_robots(captures.led.reshape(trial_pairs.shape)),
    )


def measure_pair(
    simulator: PairSimulator, pair: NDArray[np.float32], seeds: NDArray[np.uint64]
) -> PairMeasurement:
    """Return the means of the (2, genes) genomes `pair` over (trials,) seeds."""
    captures = evaluate_pairs(simulator, pair, [(0, 1)], seeds)
    rewards = captures.compute_rewards(simulator.task)[0]
    shared_share = captures.shared_fraction[0]
    leadership = captures.leadership[0]
    return PairMeasurement(
        fitness=float(rewards.mean()),
        standard_error=compute_standard_error(rewards.mean(axis=1)),
        trials=len(seeds),
        rewards=rewards.mean(axis=0).tolist(),
        shared_share=float(shared_share),
        leadership=float(leadership),
        first_share=float(captures.first_arrival_fraction[0]),
        strategy=classify_strategy(shared_share, leadership),
    )


def measure_payoffs(
    simulator: PairSimulator, genomes: NDArray[np.float32], seeds: NDArray[np.uint64]
) -> NDArray[np.float64]:
    """Return the (genomes, genomes) mean reward of the row's robot when it is paired with the column's."""
    payoffs = np.empty((len(genomes), len(genomes)))
    for row, column in itertools.combinations_with_replacement(range(len(genomes)), 2):
        captures = evaluate_pairs(simulator, genomes, [(row, column)], seeds)
        mean_rewards = captures.compute_rewards(simulator.task)[0].mean(axis=0)
        if row == column:
            payoffs[row, column] = mean_rewards.mean()
        else:
            payoffs[row, column], payoffs[column, row] = mean_rewards
    return payoffs


def select_best_pair(
    simulator: PairSimulator, generation: Generation, retest_trials: int, seed: int
) -> list[int]:
    """Return the indices of the two individuals in the best match of `generation`.

    The matches with the highest rewards are evaluated on new trials, and the best few of those once more.
    """

    def score_matches(match_indices: NDArray[np.intp], seeds: NDArray[np.uint64]) -> NDArray[np.float64]:
        captures = evaluate_pairs(simulator, generation.genomes, generation.matches[match_indices], seeds)
        return captures.compute_rewards(simulator.task).mean(axis=(1, 2))

    rounds = [
        (_SHORTLIST_SIZE, max(1, retest_trials // _SHORTLIST_TRIAL_DIVISOR)),
        (FINALIST_COUNT, max(1, retest_trials // FINALIST_COUNT)),
    ]
    return generation.matches[
        select_best(generation.rewards.sum(axis=1), rounds, seed, score_matches)
    ].tolist()
