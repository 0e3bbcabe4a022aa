"""Records the ancestors of the current population.

Extinct lines are pruned, so the record grows by about one row per generation.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Ancestor(NamedTuple):
    """An individual in one generation, with its means over all its trials."""

    individual: int
    parent: int  # in the previous generation, where a survivor is its own parent; -1 for a founder
    reward: float
    shared_share: float
    leadership: float
    first_share: float


@dataclass
class Lineage:
    """For each generation, the individuals that have descendants in the last one."""

    generations: list[list[Ancestor]] = field(default_factory=list)

    def add_generation(self, parents: NDArray[np.intp], metrics: NDArray[np.float64]) -> None:
        """Append a generation, and prune the ancestors that have no descendants in it.

        `parents` has shape (individuals,). `metrics` has shape (individuals, 4), for the last fields of
        `Ancestor`.
        """
        rows = zip(parents.tolist(), metrics.round(4).tolist(), strict=True)
        self.generations.append([Ancestor(index, parent, *row) for index, (parent, row) in enumerate(rows)])
        for index in range(len(self.generations) - 2, -1, -1):
            parent_indices = {child.parent for child in self.generations[index + 1]}
            if len(parent_indices) == len(self.generations[index]):
                break
            self.generations[index] = [
                ancestor for ancestor in self.generations[index] if ancestor.individual in parent_indices
            ]

    def get_ancestors(self, individual: int) -> list[Ancestor]:
        """Return one ancestor per generation, from the founder to `individual` of the last generation."""
        ancestors = []
        for generation in reversed(self.generations):
            ancestors.append({ancestor.individual: ancestor for ancestor in generation}[individual])
            individual = ancestors[-1].parent
        return ancestors[::-1]

    def to_state(self) -> list[list[list[float]]]:
        """Return the record as nested lists for `from_state`."""
        return [list(map(list, generation)) for generation in self.generations]

    @classmethod
    def from_state(cls, state: list[list[list[float]]]) -> Self:
        """Return the record whose `to_state` returned `state`."""
        return cls([[Ancestor(int(row[0]), int(row[1]), *row[2:]) for row in rows] for rows in state])

    def is_consistent(self, population_size: int) -> bool:
        """Return whether the last generation is complete, and each earlier one holds exactly its parents."""
        expected_indices = set(range(population_size))
        for generation in reversed(self.generations):
            if {
                ancestor.individual for ancestor in generation
            } != expected_indices or not expected_indices <= set(range(population_size)):
                return False
            expected_indices = {ancestor.parent for ancestor in generation}
        return True
