"""Optimises a team of clones with CMA-ES (pip install cma), and saves it for the other commands.

python outside_optimiser.py [GENERATIONS]
"""

import sys

import cma
import numpy as np

import messor

generations = int(sys.argv[1]) if sys.argv[1:] else 60
simulation = messor.Simulation("individual")
search = cma.CMAEvolutionStrategy(np.zeros(simulation.genes), 1.0, {"popsize": 40, "seed": 1, "verbose": -9})

for generation in range(generations):
    weights = search.ask()
    # New arenas in each generation, so that no candidate wins by suiting a few.
    fitness = simulation.score(weights, trials=8, seed=generation).fitness
    search.tell(weights, (-fitness).tolist())

best = search.result.xfavorite
print(f"Fitness on fresh trials: {simulation.score([best], trials=500, seed=10**6).fitness[0]:.3f}")
simulation.controller(best).save("cma.json")
