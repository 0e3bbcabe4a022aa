"""Defines evaluators that score teams on the twin or on a rig, for use with `evolve`."""

import hashlib
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from messor.api.simulation import Simulation
from messor.api.validation import ExperimentLike, as_foraging, as_path, as_thread_count
from messor.core.errors import HardwareError
from messor.evolution.evaluator import Seeds
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.trials.paths import is_trial
from messor.hardware.trials.series import MAX_NEW_ATTEMPTS
from messor.sim.teams.evaluation import Evaluation

if TYPE_CHECKING:
    from messor.api.robots import Robots


class TwinEvaluator:
    """Scores teams on the PyBullet twin.

    Args:
        experiment: A team experiment.
        fleet: The seed of a virtual fleet whose perturbations apply. By default they follow the profile.
        threads: How many processes simulate. By default, one for each core.
    """

    def __init__(
        self, experiment: ExperimentLike, fleet: int | None = None, threads: int | None = None
    ) -> None:
        self._evaluator = as_foraging(experiment).create_twin_evaluator(as_thread_count(threads), fleet)

    def evaluate(self, teams: NDArray[Any], seeds: Seeds) -> Evaluation:
        """Score (teams, robots, genes) genomes on (teams, trials) seeds."""
        return self._evaluator.evaluate(teams, seeds)


class RigEvaluator:
    """Scores teams by filmed trials. A resumed run reuses the recordings that count.

    Args:
        robots: What `open_rig` yields. Its experiment defines the task.
        out: The directory for the recordings.
        flashed: Whether the robots run their stored weights, and are not tethered.
    """

    def __init__(self, robots: Robots, out: str | Path, flashed: bool = False) -> None:
        self._robots = robots
        self._experiment = as_foraging(robots.experiment)
        self._simulation = Simulation(self._experiment)
        # Recordings of another task, profile or mode, or of a virtual dry run, must never be reused.
        self._setting = f"{robots.setting_key} {flashed}".encode()
        self._output_directory = as_path(out)
        self._is_flashed = flashed

    def evaluate(self, teams: NDArray[Any], seeds: Seeds) -> Evaluation:
        """Film one trial for each of the (teams, trials) seeds of the (teams, robots, genes) genomes.

        Raises HardwareError if a trial is marked in each of its attempts.
        """
        scores = [
            [self._load_or_film_trial(team, seed).scores for seed in team_seeds]
            for team, team_seeds in zip(teams, seeds.tolist(), strict=True)
        ]
        token_counts = np.mean([[trial.tokens[0] for trial in team_scores] for team_scores in scores], axis=1)
        return Evaluation(
            np.array([[trial.fitness[0] for trial in team_scores] for team_scores in scores]),
            np.mean([[trial.points[0] for trial in team_scores] for team_scores in scores], axis=1),
            token_counts if self._experiment.has_deliveries else None,
        )

    def _load_or_film_trial(self, team: NDArray[Any], seed: int) -> RecordedTrial:
        """Return a valid recording of `team` on `seed`, and film new attempts until there is one."""
        name = hashlib.sha256(self._setting + team.tobytes() + seed.to_bytes(8)).hexdigest()[:16]
        directories = (self._output_directory / f"{name}-try{attempt}" for attempt in itertools.count(1))
        filmed_count = 0
        while filmed_count < MAX_NEW_ATTEMPTS:
            directory = next(directories)
            if is_trial(directory):
                trial = RecordedTrial(directory)
            else:
                filmed_count += 1
                # The seed of `Robots.trial` has 63 bits.
                trial = self._robots.trial(
                    self._simulation.controller(team), directory, seed >> 1, self._is_flashed
                )
            if trial.counts:
                return trial
        raise HardwareError(
            f"{directory} is {trial.exclusion_reason} So were the attempts before it. Correct the cause or "
            "accept one with `messor accept`, and resume the run."
        )
