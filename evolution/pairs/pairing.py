"""Pairs the individuals of a generation."""

import numpy as np
from numpy.typing import NDArray

from messor.evolution.pairs.config import PairedExperiment


def create_matches(
    experiment: PairedExperiment, has_parents: bool, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return (matches, 2) indices of distinct individuals. Each is scored in `pairing.partners` matches.

    Two populations are the two halves of the indices. A parent is followed by its children, and such a
    family is adjacent to that of the parent's partner.
    """
    population_size = experiment.evolution.population
    half_size = population_size // 2
    pairing = experiment.pairing
    individuals = np.tile(np.arange(population_size), (pairing.partners, 1))  # (rounds, population)
    if pairing.scored == "focal":
        if experiment.evolution.populations == 2:
            other_half_start = np.where(individuals < half_size, half_size, 0)
            partners = other_half_start + rng.integers(half_size, size=individuals.shape)
        else:
            partners = (individuals + rng.integers(1, population_size, individuals.shape)) % population_size
        return np.stack([individuals, partners], axis=-1).reshape(-1, 2)
    if experiment.evolution.populations == 2:
        partners = rng.permuted(individuals[:, half_size:], axis=1)
        rounds = np.stack([individuals[:, :half_size], partners], axis=-1)
    else:
        rounds = rng.permuted(individuals, axis=1).reshape(-1, half_size, 2)
    if pairing.method == "inherited" and has_parents:
        families = rng.permuted(individuals[0].reshape(experiment.parent_count, -1), axis=1)
        for round_index in range(pairing.strangers, pairing.partners):
            partners = np.roll(families[1::2], round_index, axis=1)
            rounds[round_index] = np.stack([families[::2], partners], axis=-1).reshape(-1, 2)
    # The sides are shuffled, so that no individual can rely on its start position.
    return rng.permuted(rounds.reshape(-1, 2), axis=1)


def get_match_indices(
    experiment: PairedExperiment, matches: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return two (population, partners) arrays: the matches that score each individual, and its sides."""
    side_count = experiment.pairing.scored_side_count
    order = np.argsort(matches[:, :side_count].ravel(), kind="stable").reshape(
        experiment.evolution.population, -1
    )
    return order // side_count, order % side_count
