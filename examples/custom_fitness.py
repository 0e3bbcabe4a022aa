"""Evolves for speed: a token is worth more the sooner it arrives.

python custom_fitness.py [GENERATIONS]
"""

import sys

import numpy as np

import messor


class Promptness:
    """A `messor.Evaluator` that scores each trial from 0 to 1."""

    def __init__(self, experiment):
        self.simulation = messor.Simulation(experiment)
        self.step_count = experiment.steps

    def evaluate(self, teams, seeds):
        # All teams meet the same arenas, which change in each generation.
        deliveries = self.simulation.deliveries(teams, trials=seeds.shape[1], seed=int(seeds[0, 0]) // 2)
        steps = deliveries.delivered  # (teams, trials, tokens), 0 for never
        return np.where(steps > 0, 1 - steps / self.step_count, 0).mean(axis=2)


generation_count = int(sys.argv[1]) if sys.argv[1:] else 40
overrides = {"selection.method": "truncation", "evolution": {"teams": 50, "generations": generation_count}}
experiment = messor.load_experiment("individual", overrides)
run = messor.evolve(experiment, "prompt", evaluator=Promptness(experiment), report=True)
print(f"Promptness on fresh trials: {run.outcome()['fitness']:.3f}")
