"""Selects the parents of a population whose individuals are scored in pairs."""

import numpy as np
from numpy.typing import NDArray

from messor.evolution.pairs.config import PairedExperiment
from messor.evolution.pairs.pairing import get_match_indices
from messor.evolution.selection import rank_candidates, select_roulette


def select_parents(
    experiment: PairedExperiment,
    matches: NDArray[np.intp],
    rewards: NDArray[np.float64],
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """Return the (parents,) indices that (matches, 2) `rewards` select.

    Partners that stay together are adjacent.
    """
    selection = experiment.selection
    sorted_rewards = np.sort(rewards[get_match_indices(experiment, matches)])
    counted_match_count = selection.best_matches or experiment.pairing.partners
    fitness = sorted_rewards[:, -counted_match_count:].mean(axis=1)
    candidates = np.arange(len(fitness))
    if selection.method != "pairs":
        population_count = experiment.evolution.populations
        parents_per_population = experiment.parent_count // population_count
        candidates = np.concatenate(
            [
                indices[_select_individuals(selection.method, fitness[indices], parents_per_population, rng)]
                for indices in candidates.reshape(population_count, -1)
            ]
        )
        if experiment.pairing.method == "random":
            return candidates
    # A match's reward shows whether its partners are compatible, and their fitness is less noisy.
    match_scores = (fitness[matches] + rewards).sum(axis=1)
    return _select_pairs(matches[rank_candidates(match_scores, rng)], candidates, experiment.parent_count)


def _select_individuals(
    method: str, fitness: NDArray[np.float64], parent_count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return `parent_count` indices into `fitness`. If no fitness is positive, roulette takes each once."""
    if method == "elitist":
        return rank_candidates(fitness, rng)[:parent_count]
    return select_roulette(fitness, (parent_count,), rng) if fitness.any() else np.arange(parent_count)


def _select_pairs(
    ranked_matches: NDArray[np.intp], candidates: NDArray[np.intp], parent_count: int
) -> NDArray[np.intp]:
    """Return `parent_count` candidates, as the disjoint pairs of the best matches and then unpaired ones."""
    unpaired = dict.fromkeys(candidates.tolist())
    paired = []
    for first, second in ranked_matches.tolist():
        if first in unpaired and second in unpaired:
            paired += [first, second]
            del unpaired[first], unpaired[second]
    return np.array([*paired, *unpaired][:parent_count])
