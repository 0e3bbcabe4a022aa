"""Selects the best team on new trials, and measures a team's performance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.core.errors import InputError
from messor.evolution.evaluator import Evaluator, evaluate_teams
from messor.evolution.measurement import FitnessMeasurement
from messor.evolution.successive_halving import FINALIST_COUNT, compute_standard_error, select_best
from messor.evolution.teams.experiment import TeamExperiment
from messor.evolution.teams.genetic_algorithm import Generation
from messor.sim.teams.evaluation import Evaluation
from messor.sim.teams.task import TeamTask

_SHORTLIST_DIVISOR = 4
_MAX_SHORTLIST = 100
_MIN_FIXED_POINT_FITNESS = 0.001
# Each shortlisted team gets evolution.retest_trials divided by this number of trials.
_SHORTLIST_TRIAL_DIVISOR = 25


class Measurement(FitnessMeasurement):
    """A team's means over some trials."""

    points: float
    """The points per trial, summed over the robots."""
    tokens: dict[str, float]
    """The deliveries per trial of each kind of token. It is empty if the evaluator reports none."""

    def __str__(self) -> str:
        spec = ".3g" if 0 < abs(self.fitness) < _MIN_FIXED_POINT_FITNESS else ".3f"
        error = "" if self.standard_error is None else f" (standard error {self.standard_error:{spec}})"
        tokens = ", ".join(f"{count:.2f} {kind}" for kind, count in self.tokens.items())
        summary = f"fitness {self.fitness:{spec}}{error} over {self.trials:,} trials"
        return f"{summary}; tokens per trial: {tokens}" if tokens else summary


def check_token_kinds(result: Evaluation, task: TeamTask) -> None:
    """Raise InputError if `result` has token counts, but not one column for each kind of token in `task`."""
    expected_shape = (len(result.points), len(task.token_kinds))
    if result.tokens is not None and result.tokens.shape != expected_shape:
        raise InputError(
            f"The evaluator's tokens has shape {result.tokens.shape}; expected {expected_shape}, with a "
            f"column for each of {', '.join(task.token_kinds)}."
        )


def measure_foraging_team(
    evaluator: Evaluator, task: TeamTask, team: NDArray[Any], seeds: NDArray[np.uint64]
) -> Measurement:
    """Return the means of a (robots, genes) team over (trials,) seeds."""
    result = evaluate_teams(evaluator, team[None], seeds)
    check_token_kinds(result, task)
    tokens = (
        {} if result.tokens is None else dict(zip(task.token_kinds, result.tokens[0].tolist(), strict=True))
    )
    return Measurement(
        fitness=float(result.fitness[0]),
        standard_error=compute_standard_error(result.trial_fitness[0]),
        trials=len(seeds),
        points=float(result.points.sum()),
        tokens=tokens,
    )


def select_best_team(
    evaluator: Evaluator, experiment: TeamExperiment, generation: Generation, seed: int
) -> int:
    """Return the index of the best team of `generation`.

    The best quarter of the teams are evaluated on new trials, and the best few of those once more.
    """
    teams = generation.teams
    evolution = experiment.evolution
    shortlist_size = min(max(len(teams) // _SHORTLIST_DIVISOR, FINALIST_COUNT), _MAX_SHORTLIST)
    rounds = [
        (shortlist_size, max(evolution.retest_trials // _SHORTLIST_TRIAL_DIVISOR, evolution.trials)),
        (FINALIST_COUNT, max(evolution.retest_trials // FINALIST_COUNT, evolution.trials)),
    ]
    return select_best(
        generation.points.sum(axis=1),
        rounds,
        seed,
        lambda team_indices, seeds: evaluate_teams(evaluator, teams[team_indices], seeds).fitness,
    )
