"""Optimises a team of clones with CMA-ES (pip install cma). Repeating the command resumes the run.

python outside_optimiser.py [GENERATIONS]
"""

import sys

import cma
import numpy as np

import messor


class CmaEs:
    """A `messor.Optimizer`. Its state is the costs that it was told, from which the search is repeated."""

    def __init__(self, gene_count):
        rng = np.random.default_rng(1)
        options = {
            "popsize": 40,
            "verbose": -9,
            "seed": np.nan,
            "randn": lambda *shape: rng.normal(size=shape),
        }
        self.search = cma.CMAEvolutionStrategy(np.zeros(gene_count), 1.0, options)
        self.cost_history = []

    def ask(self):
        self.weights = self.search.ask()
        return self.weights

    def tell(self, points):
        self.tell_costs((-points.sum(axis=1)).tolist())

    def tell_costs(self, costs):
        self.search.tell(self.weights, costs)
        self.cost_history.append(costs)

    def get_state(self):
        return self.cost_history

    def set_state(self, cost_history):
        for costs in cost_history:
            self.ask()
            self.tell_costs(costs)


if __name__ == "__main__":
    generation_count = int(sys.argv[1]) if sys.argv[1:] else 60
    experiment = messor.load_experiment("individual", {"evolution.generations": generation_count})
    optimizer = CmaEs(messor.Simulation(experiment).genes)
    run = messor.evolve(experiment, "cma", optimizer=optimizer, report=True)
    print(f"Fitness on fresh trials: {run.outcome()['fitness']:.3f}")
