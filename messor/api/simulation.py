"""Scores arrays of genomes or weights on the simulator."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.api.validation import (
    ExperimentLike,
    as_experiment,
    as_foraging,
    as_seed,
    as_thread_count,
    validate_integer,
)
from messor.controllers.controller_file import Controller
from messor.controllers.python_policy import PythonPolicy
from messor.controllers.teams import collapse_clones, to_team_genomes
from messor.core.backends.base import create_backend
from messor.core.errors import InputError, InputWarning
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.evaluator import TaskEvaluator
from messor.evolution.experiment import MAX_GENERATION_TRIALS, RobotExperiment
from messor.evolution.experiment_loader import check_controller_fits
from messor.evolution.registry import require_experiment
from messor.sim.teams.evaluation import Evaluation
from messor.sim.teams.scoring import Deliveries
from messor.sim.teams.trajectories import Trajectories


class Simulation:
    """An experiment's task, ready to score teams. Keep one for all calls, and use it from one thread.

    `teams` has the shape (teams, genes) for clones or (teams, robots, genes), or is one controller. Floats
    are weights, which are clipped to the network's range, and ints are genes. All teams meet the arenas that
    `messor evaluate` has for the same seed. With `twin`, the trials run on the PyBullet twin, which also runs
    a controller from `create_python_controller`.
    """

    def __init__(
        self, experiment: ExperimentLike, threads: int | None = None, gpu: bool = False, twin: bool = False
    ) -> None:
        self.experiment = require_experiment(
            as_experiment(experiment),
            RobotExperiment,  # type: ignore[type-abstract]
            "Simulation needs an experiment that has robots.",
        )
        self.robots = self.experiment.robot_count
        self.genes = self.experiment.get_network().gene_count
        self._thread_count = as_thread_count(threads)
        self._is_twin = twin
        if twin and gpu:
            raise InputError("twin and gpu are both true, but the twin runs on the CPU. Remove one.")
        if twin:
            self._evaluator = self.experiment.create_twin_evaluator(self._thread_count, None)
        else:
            self._evaluator = self.experiment.create_evaluator(create_backend(self._thread_count, gpu))

    def score(self, teams: ArrayLike | Controller, trials: int = 10, seed: int = 0) -> Evaluation:
        """Return the scores of `teams` over `trials` trials, whose arenas follow from `seed`."""
        return self._select_evaluator(teams).evaluate(*self._validate_batch(teams, trials, seed))

    def deliveries(self, teams: ArrayLike | Controller, trials: int = 10, seed: int = 0) -> Deliveries:
        """Return what happened to each token. The arrays begin with the axes (teams, trials)."""
        return self._select_evaluator(teams).simulate_deliveries(*self._validate_batch(teams, trials, seed))

    def simulate_trajectories(
        self, teams: ArrayLike | Controller, trials: int = 10, seed: int = 0
    ) -> Trajectories:
        """Return the trajectories of `trials` trials of each team, team by team along the trial axis."""
        return self._select_evaluator(teams).simulate_trajectories(*self._validate_batch(teams, trials, seed))

    def controller(self, team: ArrayLike) -> Controller:
        """Return a `Controller` to save, flash or replay, from one (genes,) or (robots, genes) team.

        Weights outside the network's range are clipped as in `score`, and an InputWarning says how many.
        """
        network = self.experiment.get_network()
        (genomes,) = to_team_genomes(np.asarray(team)[None], network, self.robots)
        _warn_if_clipped(np.asarray(team), network.max_weight)
        return Controller(network, collapse_clones(genomes).copy(), self.experiment.to_dict())

    def _select_evaluator(self, teams: ArrayLike | Controller) -> TaskEvaluator:
        """Return the evaluator that runs `teams`. Raises InputError for a Python policy without the twin."""
        if not (isinstance(teams, Controller) and isinstance(teams.network, PythonPolicy)):
            return self._evaluator
        if not self._is_twin:
            raise InputError(
                f"The kernel cannot run the {teams.network.description}. Give Simulation twin=True."
            )
        return as_foraging(self.experiment).create_twin_evaluator(self._thread_count, None, teams.network)

    def _validate_batch(
        self, teams: ArrayLike | Controller, trials: int, seed: int
    ) -> tuple[NDArray[Any], NDArray[np.uint64]]:
        """Return the (teams, robots, genes) genomes and the (trials,) seeds for the arguments of `score`."""
        network = self.experiment.get_network()
        if isinstance(teams, Controller):
            check_controller_fits(teams, self.experiment, "The controller")
            network = teams.network
            teams = teams.get_team_genomes(self.robots)[None]
        genomes = to_team_genomes(teams, network, self.robots)
        trial_count = validate_integer("trials", trials, 1, MAX_GENERATION_TRIALS)
        validate_integer("teams times trials", len(genomes) * trial_count, 1, MAX_GENERATION_TRIALS)
        return genomes, generate_trial_seeds(as_seed(seed), RandomStream.EVALUATION, trial_count)


def _warn_if_clipped(values: NDArray[Any], max_weight: float) -> None:
    if values.dtype.kind == "f" and (clipped_count := np.count_nonzero(np.abs(values) > max_weight)):
        warnings.warn(
            f"{clipped_count} of {values.size} weights ({clipped_count / values.size:.0%}) were clipped to "
            f"the network's range of -{max_weight:g} to {max_weight:g}.",
            InputWarning,
            stacklevel=3,
        )
