"""Evolves for speed: a token is worth more the sooner it arrives.

python custom_fitness.py [GENERATIONS]
"""

import sys

import numpy as np

import messor

generations = int(sys.argv[1]) if sys.argv[1:] else 40
experiment = messor.load_experiment("individual", {"selection.method": "truncation", "evolution.teams": 50})
simulation, population = messor.Simulation(experiment), messor.Population(experiment, seed=0)


def promptness(teams, trials, seed):
    """(teams,) from 0 to 1"""
    step = simulation.deliveries(teams, trials, seed).delivered  # (teams, trials, tokens), 0 for never
    return np.where(step > 0, 1 - step / experiment.steps, 0).mean(axis=(1, 2))


for generation in range(generations):
    teams = population.ask()
    fitness = promptness(teams, trials=8, seed=generation)
    population.tell(fitness[:, None].repeat(simulation.robots, axis=1))  # each robot gets its team's

best = teams[fitness.argmax()]
print(f"Promptness on fresh trials: {promptness([best], trials=500, seed=10**6)[0]:.3f}")
simulation.controller(best).save("prompt.json")
