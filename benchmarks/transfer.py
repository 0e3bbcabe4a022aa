"""Prints the transfer table of docs/comparing.md, for a flawed virtual fleet of ten Thymios with pushers.

    python benchmarks/transfer.py DIRECTORY TRIALS_PER_CONTROLLER

Each trial per controller takes about 15 core-minutes. The benchmark resumes and extends the results in
DIRECTORY, where it writes trials.csv.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import print_header, print_row, run_messor
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import linear_sum_assignment
from twin_trials import TwinTrial, score_twin_trials

from messor.controllers.controller_file import from_hex, to_hex
from messor.core.angles import Floats
from messor.core.files import read_toml, write_csv, write_text
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.experiment_loader import load_experiment
from messor.evolution.teams.experiment import TeamExperiment
from messor.evolution.teams.run import TeamRun
from messor.sim.teams.evaluation import score_teams
from messor.sim.teams.kernel.spawn import sample_start_poses
from messor.sim.teams.scoring import compute_scores
from messor.sim.teams.simulator import Simulator


class Task(NamedTuple):
    """The tokens of one of the paper's tasks, and the preset and the profile that solve it."""

    preset_name: str
    profile_name: str
    tokens: dict[str, int]


TASKS = {
    "individual": Task("thymio_foraging", "thymio_pusher", {"small": 6, "large": 0}),
    "altruistic": Task("thymio_cooperation", "thymio_tracked", {"small": 6, "large": 4}),
}
FLEET_SEED = 307
SEARCH_SEED = 7
# A large step makes the first samples poor.
SEARCH_OVERRIDES = {"optimizer.step_size": 0.25, "evolution.generations": 80}
CONTROLLER_COUNT = 20
SCREENING_TRIAL_COUNT = 16
SIMULATIONS_PER_START = 32
BOOTSTRAP_COUNT = 2000


def create_experiment(task: Task, robot: str) -> TeamExperiment:
    """Return the experiment of `task` for the profile `robot`, which is a name or a path."""
    return load_experiment(task.preset_name, {"robot": robot, "tokens": task.tokens} | SEARCH_OVERRIDES)


def calibrate_fleet(directory: Path, profile_name: str) -> Path:
    """Return the path of the fleet's calibrated profile in `directory`. It is made unless it is complete."""
    rig_path = directory / "rig.toml"
    path = directory / f"{profile_name}.toml"
    if not (path.exists() and "token_friction" in read_toml(path)):
        write_text(rig_path, f"virtual.fleet = {FLEET_SEED}")
        for command in ("motors", "ir", "pushing"):
            run_messor("calibrate", command, "--rig", rig_path, "--robot", profile_name, "--out", path)
    return path


def create_teams(experiment: TeamExperiment, genomes: list[str]) -> NDArray[Any]:
    """Return (genomes, robots, genes) teams of clones."""
    genes = from_hex(genomes, experiment.network_shape.gene_count)
    return genes[:, None].repeat(experiment.team.size, axis=1)


def select_genomes(experiment: TeamExperiment, path: Path) -> list[str]:
    """Return the genomes in `path`, after selecting them by their fitness in the kernel if it is missing.

    The candidates are the mean and one sample of each generation of a search. Those nearest to evenly spaced
    fitnesses are selected, so that they range from poor to good.
    """
    if not path.exists():
        run = TeamRun(experiment, SEARCH_SEED)
        genomes = []
        while run.generations < experiment.evolution.generations:
            run.step()
            genomes += to_hex(run.last.teams[:2, 0])
        candidates = list(dict.fromkeys(genomes))
        seeds = generate_trial_seeds(0, RandomStream.EVALUATION, SCREENING_TRIAL_COUNT)
        fitnesses = score_teams(run.simulator, create_teams(experiment, candidates), seeds).fitness
        targets = np.linspace(fitnesses.min(), fitnesses.max(), CONTROLLER_COUNT)
        _, indices = linear_sum_assignment((targets[:, None] - fitnesses) ** 2)
        write_text(path, json.dumps([candidates[index] for index in indices]))
    return json.loads(path.read_text())


def predict_trials(experiment: TeamExperiment, trials: list[TwinTrial]) -> Floats:
    """Return the (trials, SIMULATIONS_PER_START) fitnesses in the kernel, from the start of each trial."""
    simulator = Simulator(experiment, experiment.network_shape)
    team_indices = np.zeros(SIMULATIONS_PER_START, np.int64)
    fitnesses = []
    for trial in trials:
        (start_poses,) = sample_start_poses(trial.experiment, np.array([trial.seed], np.uint64))
        seeds = generate_trial_seeds(trial.seed, RandomStream.EVALUATION, SIMULATIONS_PER_START)
        batches = simulator.run(trial.team[None], team_indices, seeds, start_poses)
        fitnesses.append(np.concatenate([compute_scores(experiment, batch).fitness for batch in batches]))
    return np.array(fitnesses)


def average_by_controller(fitnesses: Floats) -> Floats:
    """Return the (..., CONTROLLER_COUNT) means of (..., trials) values, whose controllers take turns."""
    return np.asarray(fitnesses.reshape(*fitnesses.shape[:-1], -1, CONTROLLER_COUNT).mean(axis=-2))


def estimate_noise_limits(predictions: Floats) -> tuple[float, float]:
    """Return the median correlation and mean absolute gap if the twin were one of the `predictions`."""
    trial_count, simulation_count = predictions.shape
    indices = np.random.default_rng(0).integers(simulation_count, size=(BOOTSTRAP_COUNT, trial_count))
    sample_means = average_by_controller(predictions[np.arange(trial_count), indices])
    means = average_by_controller(predictions.mean(axis=1))[None]
    correlations = stats.pearsonr(sample_means, means, axis=1).statistic
    return float(np.median(correlations)), float(np.median(np.abs(sample_means - means).mean(axis=1)))


def measure_task(task_name: str, directory: Path, trials_per_controller: int) -> list[dict[str, Any]]:
    """Print how well each simulation predicts the twin, and return a row for each trial."""
    task = TASKS[task_name]
    experiments = {
        "nominal": create_experiment(task, task.profile_name),
        "calibrated": create_experiment(task, str(calibrate_fleet(directory, task.profile_name))),
    }
    genomes = select_genomes(experiments["nominal"], directory / f"{task_name}.json") * trials_per_controller
    teams = create_teams(experiments["calibrated"], genomes)
    trials = [TwinTrial(experiments["calibrated"], team, FLEET_SEED, seed) for seed, team in enumerate(teams)]
    columns = {"twin": score_twin_trials(trials, directory / "twin")}
    twin_means = average_by_controller(columns["twin"])
    for label, experiment in experiments.items():
        predictions = predict_trials(experiment, trials)
        columns[label] = predictions.mean(axis=1)
        means = average_by_controller(columns[label])
        result = stats.pearsonr(twin_means, means)
        print_row(
            task_name,
            f"{twin_means.min():.2f} to {twin_means.max():.2f}",
            label,
            "{:.3f} ({:.2f} to {:.2f})".format(result.statistic, *result.confidence_interval()),
            f"{np.abs(twin_means - means).mean():.3f}",
            f"{(twin_means - means).mean():+.3f}",
            "{:.2f}, {:.3f}".format(*estimate_noise_limits(predictions)),
        )
    return [
        {"task": task_name, "genome": genome, "seed": seed}
        | {label: float(values[seed].round(3)) for label, values in columns.items()}
        for seed, genome in enumerate(genomes)
    ]


def main() -> None:
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    directory = Path(sys.argv[1])
    print_header("Task", "Twin", "Simulation", "Correlation", "Mean absolute gap", "Mean gap", "If exact")
    rows = [row for task_name in TASKS for row in measure_task(task_name, directory, int(sys.argv[2]))]
    write_csv(directory / "trials.csv", rows, ("task", "genome"))


if __name__ == "__main__":
    main()
