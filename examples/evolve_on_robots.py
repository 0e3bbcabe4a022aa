"""Continues a simulated population on robots, where the camera scores each team.

    python evolve_on_robots.py [RIG] [GENERATIONS]

The default rig is the virtual arena, which needs the extra `twin` and a C compiler. Repeating the command
resumes the run, and films no trial twice.
"""

import sys

import messor

rig = sys.argv[1] if sys.argv[1:] else "virtual"
generation_count = int(sys.argv[2]) if sys.argv[2:] else 3
overrides = {
    "team.size": 3,
    "tokens.small": 4,
    "arena.side_cm": 24,
    "robot.body.friction": 0.2,
    "trial": {"duration_s": 15, "delivered_tokens": "stay"},
    "selection.method": "truncation",
}

# Trials on robots are slow, so simulation does most of the work.
simulated_experiment = messor.load_experiment("individual", overrides | {"evolution.generations": 30})
simulated_run = messor.evolve(simulated_experiment, "simulated")

# Selecting and re-testing the best team takes trials on the rig too, so retest_trials is small.
run_size = {"teams": 2, "trials": 1, "retest_trials": 1, "generations": generation_count}
experiment = messor.load_experiment("individual", overrides | {"evolution": run_size})
population = messor.Population(experiment, seed=0, last=simulated_run.last)
with messor.open_rig(rig, experiment) as robots:
    evaluator = messor.RigEvaluator(robots, "trials")
    run = messor.evolve(experiment, "on_robots", optimizer=population, evaluator=evaluator, report=True)
print("Best fitness by generation:", *(f"{fitness:.2f}" for fitness in run.curves()["best"]))
