"""Continues evolution from a controller, and selects good teams of a run that behave differently."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.controllers.controller_file import Controller
from messor.controllers.teams import collapse_clones
from messor.core.angles import Floats, wrap_angle
from messor.core.backends.base import Backend
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.optimizer import Optimizer
from messor.evolution.selection import rank_candidates
from messor.evolution.teams.cma_es import CmaEs
from messor.evolution.teams.experiment import TeamExperiment
from messor.evolution.teams.genetic_algorithm import Generation, Population
from messor.evolution.teams.run import TeamRun

_MAX_GENE = 255  # of an integer network
_MAX_SHORTLIST_SIZE = 25
_BEHAVIOUR_TRIAL_COUNT = 16
_BEHAVIOUR_SAMPLE_PERIOD_S = 0.5


def create_continued_optimizer(experiment: TeamExperiment, controller: Controller, seed: int) -> Optimizer:
    """Return the optimizer of `experiment`, in a state in which it searches around `controller`."""
    team = controller.get_team_genomes(experiment.team.size)
    if experiment.optimizer.method == "genetic":
        return Population(experiment, seed, Generation(1, team[None], np.ones((1, len(team)))))
    # The coordinates of CMA-ES run from -1 to 1.
    coordinates = (
        2 * (team / _MAX_GENE) - 1 if team.dtype == np.uint8 else team / controller.network.max_weight
    )
    optimizer = CmaEs(experiment, seed)
    state = optimizer.get_state()
    optimizer.set_state(state | {"mean": coordinates.ravel()[: len(state["mean"])].clip(-1, 1)})
    return optimizer


def get_team_controller(run: TeamRun, team_index: int) -> Controller:
    """Return the controller of one team of the last generation of `run`."""
    return replace(run.controller(), genomes=collapse_clones(run.last.teams[team_index]))


def select_diverse_teams(
    run: TeamRun, included_teams: Sequence[NDArray[Any]], count: int, backend: Backend | None
) -> list[int]:
    """Return the indices of up to `count` teams from the better half of the last generation of `run`.

    Each is the one whose simulated behaviour is farthest from those before it and from the (robots, genes)
    `included_teams`. None has the genomes of another.
    """
    last = run.last
    shortlist_size = min(max(len(last.teams) // 2, count), _MAX_SHORTLIST_SIZE)
    shortlist = rank_candidates(last.points.sum(axis=1))[:shortlist_size]
    teams = np.concatenate([included_teams, last.teams[shortlist]])
    features = _measure_behaviours(run.experiment, teams, run.seed, backend)
    deviations = features.std(axis=0)
    features /= np.where(deviations > 0, deviations, 1)
    distances = np.linalg.norm(features[:, None] - features, axis=2)
    selected = list(range(len(included_teams)))
    for _ in range(count):
        # All teams have the same trial seeds, so equal genomes are at a distance of 0.
        nearest_distances = distances[selected].min(axis=0)
        if nearest_distances.any():
            selected.append(int(nearest_distances.argmax()))
    return [int(shortlist[index - len(included_teams)]) for index in selected[len(included_teams) :]]


def _measure_behaviours(
    experiment: TeamExperiment, teams: NDArray[Any], seed: int, backend: Backend | None
) -> Floats:
    """Return (teams, features): the robots' mean speed, turn, absolute turn, clearance, x and y."""
    score_config = experiment.task.model_copy(update={"sample_period_s": _BEHAVIOUR_SAMPLE_PERIOD_S})
    evaluator = experiment.model_copy(update={"task": score_config}).create_evaluator(backend)
    seeds = generate_trial_seeds(seed, RandomStream.SELECTION, _BEHAVIOUR_TRIAL_COUNT)
    rows = []
    for team in teams:
        poses = evaluator.simulate_trajectories(team[None], seeds).poses[:, :, : len(team)].astype(float)
        moves = np.diff(poses, axis=1)
        turns_rad = wrap_angle(moves[..., 2])
        positions_cm = poses[..., :2].reshape(-1, 2) - experiment.arena.origin_cm
        rows.append(
            [
                np.linalg.norm(moves[..., :2], axis=-1).mean(),
                turns_rad.mean(),
                np.abs(turns_rad).mean(),
                experiment.arena.geometry.compute_clearances(positions_cm).mean(),
                *positions_cm.mean(axis=0),
            ]
        )
    return np.array(rows)
