"""Selects a champion on new trials, since a generation's highest score is partly sampling noise."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.selection import rank_candidates

FINALIST_COUNT = 4


def select_best(
    scores: NDArray[np.float64],
    rounds: Iterable[tuple[int, int]],
    seed: int,
    score_candidates: Callable[[NDArray[np.intp], NDArray[np.uint64]], NDArray[np.float64]],
) -> int:
    """Return the index of the candidate that is best after all elimination rounds.

    Args:
        scores: The (candidates,) scores that give the initial ranking.
        rounds: For each round, how many of the best candidates enter it, and its number of trials.
        seed: The run's seed.
        score_candidates: Returns a score for each candidate index, on shared (trials,) seeds.
    """
    candidates = rank_candidates(scores)
    for round_index, (candidate_count, trial_count) in enumerate(rounds):
        candidates = candidates[:candidate_count]
        seeds = generate_trial_seeds(seed, RandomStream.SUCCESSIVE_HALVING, trial_count, round_index)
        candidates = candidates[rank_candidates(score_candidates(candidates, seeds))]
    return int(candidates[0])


def compute_standard_error(values: NDArray[np.float64]) -> float | None:
    """Return the standard error of the mean of (trials,) `values`, or None for a single trial."""
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None
