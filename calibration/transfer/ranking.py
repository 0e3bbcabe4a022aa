"""Ranks controllers by their simulated fitness, corrected by their filmed trials."""

from collections.abc import Mapping, Sequence

import numpy as np

from messor.calibration.transfer.resimulation import predict_fitnesses
from messor.controllers.controller_file import Controller
from messor.core.angles import Floats
from messor.core.backends.base import Backend
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.teams.experiment import TeamExperiment
from messor.hardware.trials.database import RecordedTrial

SIMULATIONS_PER_TRIAL = 64
# The least variance of the controllers' true gaps, as a fraction of the variance of one trial.
_MIN_GAP_VARIANCE_RATIO = 1 / 16


def simulate_mean_fitnesses(
    experiment: TeamExperiment, controllers: Sequence[Controller], seed: int, backend: Backend | None
) -> Floats:
    """Return the (controllers,) mean fitness over the same `evolution.retest_trials` random starts."""
    teams = np.array([controller.get_team_genomes(experiment.team.size) for controller in controllers])
    seeds = generate_trial_seeds(seed, RandomStream.EVALUATION, experiment.evolution.retest_trials)
    return experiment.create_evaluator(backend).evaluate(teams, seeds).fitness


def rank_controllers(
    experiment: TeamExperiment,
    controllers: Mapping[str, Controller],
    trials: Sequence[RecordedTrial],
    seed: int,
    backend: Backend | None,
) -> dict[str, tuple[float, float]]:
    """Return each controller's simulated fitness and its correction, in descending order of their sum.

    `controllers` has the names that `trials` recorded.
    """
    simulated = simulate_mean_fitnesses(experiment, list(controllers.values()), seed, backend)
    predictions = np.array(
        [predict_fitnesses(trial, experiment.robot, SIMULATIONS_PER_TRIAL, seed, backend) for trial in trials]
    )
    gaps = np.array([trial.scores.fitness[0] for trial in trials]) - predictions.mean(axis=1)
    names = np.array([trial.metadata["controller"] for trial in trials])
    corrections = compute_corrections(
        [gaps[names == name] for name in controllers], predictions.var(axis=1, ddof=1).mean()
    )
    rows = zip(controllers, zip(simulated.tolist(), corrections.tolist(), strict=True), strict=True)
    return dict(sorted(rows, key=lambda row: -sum(row[1])))


def compute_corrections(gaps: Sequence[Floats], trial_variance: float) -> Floats:
    """Return how much more each controller scores when filmed, relative to simulation, than the others do.

    `gaps` has each controller's (trials,) filmed minus predicted fitness, and at least one trial of each. The
    result is the empirical Bayes estimate of a model with normal gaps: a controller's mean gap counts in full
    only if the means differ by much more than `trial_variance` explains.
    """
    deviations = np.array([values.mean() for values in gaps]) - np.concatenate(gaps).mean()
    if not trial_variance:
        return deviations
    noise_variances = trial_variance / np.array([len(values) for values in gaps])
    gap_variance = max(np.mean(deviations**2 - noise_variances), _MIN_GAP_VARIANCE_RATIO * trial_variance)
    return np.asarray(deviations * gap_variance / (gap_variance + noise_variances))
