"""The ask-and-tell optimizer of populations whose individuals are scored in pairs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from messor.controllers.controller_file import from_hex, to_hex
from messor.core.random import RandomStream, create_rng
from messor.evolution.pairs import pairing, parent_selection
from messor.evolution.pairs.config import PairedExperiment
from messor.evolution.run import CheckpointSchema, check_consistency

Genomes = NDArray[np.float32]  # (individuals, genes)


@dataclass(frozen=True)
class Generation:
    """One evaluated generation, and the parents that were selected from it."""

    number: int  # from 1
    genomes: Genomes
    matches: NDArray[np.intp]  # (matches, 2) individuals
    rewards: NDArray[np.float64]  # (matches, 2)
    parents: NDArray[np.intp]  # (parents,) of the next generation

    def to_state_dict(self) -> dict[str, object]:
        """Return the fields of `StoredGeneration`, with flattened arrays."""
        arrays = {"matches": self.matches, "rewards": self.rewards, "parents": self.parents}
        return {
            "genomes": to_hex(self.genomes),
            **{key: array.ravel().tolist() for key, array in arrays.items()},
        }


class StoredGeneration(CheckpointSchema):
    """The fields of run.json that hold the last generation."""

    genomes: list[str]
    """The hexadecimal genome of each individual."""
    matches: list[int]
    """The flattened (matches, 2) indices of individuals."""
    rewards: list[float]
    """The flattened (matches, 2) rewards."""
    parents: list[int]
    """The indices of the individuals that were selected as parents."""

    def to_generation(self, experiment: PairedExperiment, gene_count: int) -> Generation:
        """Return the stored generation.

        Raises ValueError, naming the field, if it does not fit `experiment`.
        """
        all_individuals = set(range(experiment.evolution.population))
        check_consistency(
            {
                "genomes": len(self.genomes) == len(all_individuals),
                "matches": len(self.matches) == 2 * experiment.match_count
                and set(self.matches) == all_individuals,
                "rewards": len(self.rewards) == len(self.matches),
                "parents": len(self.parents) == experiment.parent_count
                and set(self.parents) <= all_individuals,
            }
        )
        return Generation(
            self.origin.generation,
            from_hex(self.genomes, gene_count, np.float32),
            np.reshape(self.matches, (-1, 2)),
            np.reshape(self.rewards, (-1, 2)),
            np.array(self.parents),
        )


class Population:
    """Produces genomes and matches, and selects parents from their rewards, however those were measured."""

    def __init__(
        self,
        experiment: PairedExperiment,
        seed: int,
        create_founders: Callable[[np.random.Generator], Genomes],
        mutate_genomes: Callable[[Genomes, int, np.random.Generator], Genomes],
    ) -> None:
        """Set up an empty population.

        `create_founders(rng)` returns the first generation. `mutate_genomes(genomes, generation, rng)`
        returns the children in a later one.
        """
        self.experiment = experiment
        self.seed = seed
        self._create_founders = create_founders
        self._mutate_genomes = mutate_genomes
        self.last_generation: Generation | None = None
        self._pending_generation: tuple[Genomes, NDArray[np.intp]] | None = None

    @property
    def generation_count(self) -> int:
        """The number of generations whose rewards have been passed to `tell`."""
        return self.last_generation.number if self.last_generation else 0

    @property
    def last(self) -> Generation:
        """The last evaluated generation. Raises RuntimeError before the first `tell`."""
        if self.last_generation is None:
            raise RuntimeError("The population has no generation yet.")
        return self.last_generation

    @property
    def parent_indices(self) -> NDArray[np.intp]:
        """For each individual of the next generation, the index of its parent or of itself in the last
        one."""
        return self.last.parents.repeat(self.experiment.evolution.population // self.experiment.parent_count)

    def ask(self) -> tuple[Genomes, NDArray[np.intp]]:
        """Return the next generation's genomes and its (matches, 2) indices, the same ones until `tell`."""
        generation_count = self.generation_count
        rng = create_rng(self.seed, RandomStream.BREEDING, generation_count)
        if generation_count:
            genomes = self.last.genomes[self.parent_indices]
            is_child = np.ones(len(genomes), bool)
            if self.experiment.selection.method != "proportionate":
                family_size = len(genomes) // self.experiment.parent_count
                is_child[::family_size] = False  # the parents survive unchanged
            genomes[is_child] = self._mutate_genomes(genomes[is_child], generation_count + 1, rng)
        else:
            genomes = self._create_founders(rng)
        self._pending_generation = genomes, pairing.create_matches(self.experiment, generation_count > 0, rng)
        return self._pending_generation

    def tell(self, rewards: NDArray[np.float64]) -> NDArray[np.float64]:
        """Select parents from the (matches, 2) `rewards` of the last `ask`.

        Returns each individual's mean reward. Raises ValueError for rewards of another shape or out of range.
        """
        if self._pending_generation is None:
            raise RuntimeError("tell was called without a preceding ask.")
        genomes, matches = self._pending_generation
        if rewards.shape != matches.shape:
            raise ValueError(f"rewards has shape {rewards.shape}; expected {matches.shape}.")
        min_reward = 0 if self.experiment.selection.method == "proportionate" else -np.inf
        invalid_rewards = rewards[~(np.isfinite(rewards) & (rewards >= min_reward))]
        if invalid_rewards.size:
            raise ValueError(
                f"rewards contains {invalid_rewards[0]}; expected finite values from {min_reward}."
            )
        generation_number = self.generation_count + 1
        rng = create_rng(self.seed, RandomStream.SELECTION, generation_number)
        parents = parent_selection.select_parents(self.experiment, matches, rewards, rng)
        self.last_generation = Generation(generation_number, genomes, matches, rewards, parents)
        self._pending_generation = None
        return rewards[pairing.get_match_indices(self.experiment, matches)].mean(axis=1)
