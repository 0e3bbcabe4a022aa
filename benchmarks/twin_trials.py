"""Runs trials in the twin for the other benchmarks, and stores each result so that they can resume."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.core.files import write_text
from messor.evolution.teams.experiment import TeamExperiment


class TwinTrial(NamedTuple):
    """One trial of a team on a flawed fleet."""

    experiment: TeamExperiment
    team: NDArray[Any]  # (robots, genes)
    fleet: int
    seed: int

    @property
    def file_name(self) -> str:
        """A name that differs between any two different trials."""
        digest = hashlib.sha256(self.experiment.model_dump_json().encode() + self.team.tobytes()).hexdigest()
        return f"{digest[:16]}-{self.fleet}-{self.seed}"


def score_twin_trials(trials: list[TwinTrial], directory: Path) -> Floats:
    """Return the (trials,) fitnesses. Those that `directory` lacks are simulated on all cores, in order."""
    paths = [directory / trial.file_name for trial in trials]
    Parallel(n_jobs=-1)(
        delayed(_run_trial)(trial, path)
        for trial, path in zip(trials, paths, strict=True)
        if not path.exists()
    )
    return np.array([float(path.read_text()) for path in paths])


def _run_trial(trial: TwinTrial, output_path: Path) -> None:
    """Write the fitness of `trial` to `output_path`."""
    evaluator = trial.experiment.create_twin_evaluator(1, trial.fleet)
    evaluation = evaluator.evaluate(trial.team[None], np.array([trial.seed], np.uint64))
    write_text(output_path, str(evaluation.fitness[0]))
