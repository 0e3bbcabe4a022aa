"""Measures whether 20 filmed trials in the loop beat calibration alone, for docs/refining.md.

    python benchmarks/refining.py DIRECTORY [FLEET...]

Each virtual fleet is calibrated between bare walls, and a team evolves on that profile. The walls are then
lined with black foam. One arm refines the team, and the other evolves it for as many further generations on
the calibrated profile. Both results are scored on the twin of the lined arena, from the same new starts.

It resumes from the results in DIRECTORY, and writes fleets.csv there. docs/results/refining has a copy.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_header, print_row, run_messor
from scipy import stats

import messor
from messor.calibration.refinement.result import Refinement
from messor.calibration.refinement.rounds import continue_evolution
from messor.calibration.transfer.ranking import simulate_mean_fitnesses
from messor.controllers.controller_file import Controller
from messor.core.backends.base import create_backend
from messor.core.files import write_csv, write_text
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.teams.experiment import TeamExperiment
from messor.sim.teams.evaluation import score_teams
from messor.sim.twin.perturbations import WallLining
from messor.sim.twin.simulator import TwinSimulator

FLEETS = (201, 202, 203, 204, 205)
LINING = WallLining(reflectance=0.3, friction=3.0)
# The task of thymio_foraging, reduced so that a hundred filmed trials take minutes.
TASK = {"team.size": 3, "arena.side_cm": 100, "tokens.small": 4, "trial.duration_s": 40}
CAMERA = "height_px = 540\nrate_hz = 5\n"
FILMED_TRIAL_COUNT = 20
ROUND_COUNT = 3
TWIN_TRIAL_COUNT = 20
THREAD_COUNT = 1


def calibrate_fleet(directory: Path, fleet: int) -> Path:
    """Run the remaining calibrations of `fleet` between bare walls, and return the path of its profile."""
    rig_path = directory / "bare.toml"
    profile_path = directory / "fleet.toml"
    write_text(rig_path, f"[virtual]\nfleet = {fleet}\n{CAMERA}")
    options = ["--rig", rig_path, "--robot", "thymio_pusher", "--out", profile_path]
    options += [f"--set={key}={value}" for key, value in (TASK | {"tokens.large": 0}).items()]
    for component in ("motors", "ir"):
        if not (directory / f"fleet_{component}.svg").exists():
            run_messor("calibrate", component, *options)
    if not (directory / "fleet_data/pushing_1").exists():
        # If the fit is rejected, both arms keep the nominal friction of the tokens.
        with suppress(SystemExit):
            run_messor("calibrate", "pushing", *options)
    return profile_path


def refine_controller(directory: Path, fleet: int) -> Refinement:
    """Refine the fleet's run with flashed trials in the lined arena."""
    rig_path = directory / "lined.toml"
    lining = f"wall_reflectance = {LINING.reflectance}\nwall_friction = {LINING.friction}\n"
    write_text(rig_path, f"[virtual]\nfleet = {fleet}\n{CAMERA}{lining}")
    return messor.refine(
        directory / "run",
        rig_path,
        directory / "refined",
        FILMED_TRIAL_COUNT,
        ROUND_COUNT,
        flashed=True,
        seed=fleet,
        threads=THREAD_COUNT,
    )


def evolve_baseline(
    directory: Path, experiment: TeamExperiment, initial: Controller, fleet: int
) -> Controller:
    """Return the best controller after the same rounds of evolution, without trials or a refit."""
    round_experiment = experiment.with_generation_count(experiment.evolution.generations // ROUND_COUNT)
    backend = create_backend(THREAD_COUNT)
    best = initial
    for number in range(1, ROUND_COUNT + 1):
        seed = ROUND_COUNT * fleet + number
        run = continue_evolution(directory / f"baseline{number}", round_experiment, best, seed, backend)
        candidates = [best, run.controller()]
        best = candidates[simulate_mean_fitnesses(experiment, candidates, fleet, backend).argmax()]
    return best


def evaluate_in_twin(experiment: TeamExperiment, controller: Controller, fleet: int) -> list[float]:
    """Return the fitness of each trial on the corrected robots of `fleet`, between lined walls."""
    twin = TwinSimulator(experiment, controller.network, THREAD_COUNT, fleet, LINING)
    seeds = generate_trial_seeds(fleet, RandomStream.RETEST, TWIN_TRIAL_COUNT, index=1)
    team = controller.get_team_genomes(experiment.team.size)
    return score_teams(twin, team[None], seeds).trial_fitness[0].tolist()


def measure_fleet(directory: Path, fleet: int) -> dict[str, Any]:
    """Return the row of one fleet, which is stored in its `directory`."""
    result_path = directory / "result.json"
    if not result_path.exists():
        changes = {"robot": str(calibrate_fleet(directory, fleet))} | TASK
        run = messor.evolve(
            messor.load_experiment("thymio_foraging", changes), directory / "run", fleet, THREAD_COUNT
        )
        refinement = refine_controller(directory, fleet)
        baseline = evolve_baseline(directory, run.experiment, run.controller(), fleet)
        calibrated, refined = (
            evaluate_in_twin(run.experiment, controller, fleet)
            for controller in (baseline, refinement.controller)
        )
        initial_profile = run.experiment.robot
        refitted_profile = refinement.profile
        row = {
            "fleet": fleet,
            "calibrated": np.mean(calibrated),
            "refined": np.mean(refined),
            "gain_standard_error": stats.sem(np.subtract(refined, calibrated)),
            "calibrated_predicted": simulate_mean_fitnesses(
                run.experiment, [baseline], fleet, create_backend(THREAD_COUNT)
            )[0],
            "refined_predicted": refinement.tables["controllers"][0]["refitted"],
            "recordings": len(list(directory.glob("refined/round*/trials/*/trial.sqlite"))),
            "infrared_factor": refitted_profile.infrared["front"].gain
            / initial_profile.infrared["front"].gain,
            "friction": refitted_profile.body.friction,
        }
        write_text(result_path, json.dumps(row))
    return json.loads(result_path.read_text())


def main() -> None:
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    directory = Path(sys.argv[1])
    print_header("Fleet", "Calibration alone", "Refined", "Recordings", "Infrared factor", "Friction")
    rows = []
    for fleet in map(int, sys.argv[2:] or FLEETS):
        row = measure_fleet(directory / f"fleet{fleet}", fleet)
        keys = ("calibrated", "refined", "recordings", "infrared_factor", "friction")
        print_row(fleet, *(f"{row[key]:.3g}" for key in keys))
        rows.append(row)
    write_csv(directory / "fleets.csv", rows)
    if len(rows) > 1:
        calibrated, refined = (np.array([row[key] for row in rows]) for key in ("calibrated", "refined"))
        low, high = stats.ttest_rel(refined, calibrated).confidence_interval()
        gain = np.mean(refined - calibrated)
        print(f"\nThe mean gain is {gain:+.3f}. Its 95% interval over fleets is {low:+.3f} to {high:+.3f}.")
        standard_error = np.linalg.norm([row["gain_standard_error"] for row in rows]) / len(rows)
        low, high = stats.t.interval(0.95, len(rows) * (TWIN_TRIAL_COUNT - 1), gain, standard_error)
        print(f"For these fleets and controllers, over trials, it is {low:+.3f} to {high:+.3f}.")


if __name__ == "__main__":
    main()
