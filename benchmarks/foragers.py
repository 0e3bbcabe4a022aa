"""Prints the tables of docs/foraging_rig.md, for the built-in controllers of Thymios and Elisa-3s.

    python benchmarks/foragers.py DIRECTORY [search] [twin] [camera]

It takes about a core-hour, and resumes from the results in DIRECTORY, where it writes its CSV files.
"""

import sys
from pathlib import Path

import numpy as np
from harness import print_header, print_row, run_messor
from twin_trials import TwinTrial, score_twin_trials

import messor
from messor.core.angles import Floats
from messor.core.files import write_csv, write_text
from messor.evolution.controller_loader import load_controller
from messor.evolution.successive_halving import compute_standard_error

PRESET_NAMES = {
    "thymio_forager": "thymio_foraging",
    "elisa3_forager": "elisa3_foraging",
    "thymio_cooperator": "thymio_cooperation",
}
SEARCH_SEEDS = range(1, 6)
KERNEL_TRIAL_COUNT = 1000
# Fleets 1 to 3 were used to design the rig.
TWIN_FLEETS = range(301, 306)
TRIALS_PER_FLEET = 3
FILMED_FLEET = 306
FILMED_TRIAL_COUNT = 10
# Flashed robots do not depend on the camera, so they are filmed at half the rate, which saves time.
FLASHED_FRAME_RATE_HZ = 5
TETHERED_FRAME_RATE_HZ = 10


def format_mean(values: Floats) -> str:
    """Return the mean of `values`, and its standard error in brackets."""
    return f"{values.mean():.2f} ({compute_standard_error(values):.2f})"


def score_in_kernel(controller_name: str, preset_name: str) -> float:
    """Return the controller's mean fitness on the preset's task, in trials that no search has used."""
    scores = messor.Simulation(preset_name).score(load_controller(controller_name), KERNEL_TRIAL_COUNT)
    return float(np.mean(scores.fitness))


def measure_search(directory: Path) -> None:
    """Print the fitness and the CPU time of each preset's search, for each of SEARCH_SEEDS."""
    print_header("Controller", "Built in", "Each seed", "Longest search, CPU seconds")
    rows = []
    for name, preset_name in PRESET_NAMES.items():
        fitnesses = []
        times_s = []
        for seed in SEARCH_SEEDS:
            run_directory = directory / f"{preset_name}-{seed}"
            time_path = run_directory.with_suffix(".seconds")
            if not time_path.exists():
                cost = run_messor(
                    "evolve", preset_name, "--seed", seed, "--threads=1", "--out", run_directory
                )
                write_text(time_path, f"{cost.cpu_s:.0f}")
            times_s.append(int(time_path.read_text()))
            fitnesses.append(round(score_in_kernel(str(run_directory), preset_name), 3))
            rows.append({"preset": preset_name, "seed": seed, "fitness": fitnesses[-1], "cpu_s": times_s[-1]})
        built_in_fitness = score_in_kernel(name, preset_name)
        print_row(name, f"{built_in_fitness:.3f}", ", ".join(map(str, fitnesses)), max(times_s))
    write_csv(directory / "search.csv", rows, ("preset",))


def measure_in_twin(directory: Path) -> None:
    """Print each controller's fitness on the uncalibrated TWIN_FLEETS. Every trial has its own start."""
    print_header("Controller", "Twin", "Each fleet")
    rows = []
    for name, preset_name in PRESET_NAMES.items():
        experiment = messor.load_experiment(preset_name)
        team = load_controller(name).get_team_genomes(experiment.robot_count)
        fleets = [*TWIN_FLEETS] * TRIALS_PER_FLEET
        trials = [TwinTrial(experiment, team, fleet, seed) for seed, fleet in enumerate(fleets)]
        fitnesses = score_twin_trials(trials, directory / "twin")
        fleet_means = fitnesses.reshape(TRIALS_PER_FLEET, -1).mean(axis=0)
        print_row(name, format_mean(fitnesses), ", ".join(f"{mean:.2f}" for mean in fleet_means))
        rows += [
            {"controller": name, "fleet": trial.fleet, "seed": trial.seed, "fitness": round(fitness, 3)}
            for trial, fitness in zip(trials, fitnesses.tolist(), strict=True)
        ]
    write_csv(directory / "twin.csv", rows, ("controller",))


def measure_with_camera(directory: Path) -> None:
    """Print each controller's filmed fitness on FILMED_FLEET, and the prediction for the same starts."""
    print_header("Controller", "Trials", "Filmed", "Predicted")
    rows = []
    for name, preset_name in PRESET_NAMES.items():
        series_directory = directory / f"{name}-trials"
        is_tethered = bool(messor.load_experiment(preset_name).robot.pose_signals)
        rate_hz = TETHERED_FRAME_RATE_HZ if is_tethered else FLASHED_FRAME_RATE_HZ
        rig_path = directory / f"{name}-rig.toml"
        write_text(rig_path, f"virtual = {{ fleet = {FILMED_FLEET}, rate_hz = {rate_hz} }}")
        options = [] if is_tethered else ["--flashed"]
        options += [f"--trials={FILMED_TRIAL_COUNT}", f"--rig={rig_path}"]
        run_messor("series", name, *options, "--out", series_directory)
        trials = messor.compare_trials([series_directory]).tables["trials"]
        filmed, predicted = np.array([(trial["real"], trial["predicted"]) for trial in trials]).round(3).T
        print_row(name, len(trials), format_mean(filmed), f"{predicted.mean():.2f}")
        rows += [
            {"controller": name, "filmed": filmed_fitness, "predicted": predicted_fitness}
            for filmed_fitness, predicted_fitness in zip(filmed.tolist(), predicted.tolist(), strict=True)
        ]
    write_csv(directory / "camera.csv", rows, ("controller",))


MEASUREMENTS = {"search": measure_search, "twin": measure_in_twin, "camera": measure_with_camera}


def main() -> None:
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    for name in sys.argv[2:] or MEASUREMENTS:
        MEASUREMENTS[name](Path(sys.argv[1]))


if __name__ == "__main__":
    main()
