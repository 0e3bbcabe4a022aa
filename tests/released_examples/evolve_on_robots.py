"""Goes on with a simulated population on robots, where the camera scores each team.

    python evolve_on_robots.py [RIG] [GENERATIONS]

The default rig is the virtual arena, which needs the extra `twin` and a C compiler.
"""

import sys

import numpy as np

import messor

rig, generations = sys.argv[1] if sys.argv[1:] else "virtual", int(sys.argv[2]) if sys.argv[2:] else 3
small = {"team.size": 3, "tokens.small": 4, "arena.side_cm": 24, "trial.duration_s": 25}
settings = small | {"trial.delivered_tokens": "stay", "selection.method": "truncation"}

# Trials on robots are slow, so simulation does most of the work.
run = messor.evolve(
    messor.load_experiment("individual", settings | {"evolution.generations": 60}), "simulated"
)
experiment = messor.load_experiment("individual", settings | {"evolution.teams": 3})
simulation, population = messor.Simulation(experiment), messor.Population(experiment, seed=0, last=run.last)

with messor.open_rig(rig, experiment) as robots:
    for generation in range(1, generations + 1):
        trials = [
            robots.trial(simulation.controller(team), f"trials/{generation}-{index}", seed=generation)
            for index, team in enumerate(population.ask(), 1)
        ]
        population.tell(np.concatenate([trial.scores.points for trial in trials]))
        print(f"Generation {generation}:", *(f"{trial.scores.fitness[0]:.2f}" for trial in trials))
