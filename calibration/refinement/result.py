"""The result of a refinement: the best controller, the refitted profile, and the tables of its report."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from messor.calibration.refinement.rounds import CompletedRound, create_refitted_experiment
from messor.calibration.refinement.state import RefinementPlan
from messor.calibration.transfer.ranking import (
    SIMULATIONS_PER_TRIAL,
    rank_controllers,
    simulate_mean_fitnesses,
)
from messor.calibration.transfer.refit import measure_errors
from messor.calibration.transfer.refit_parameters import get_parameter_values
from messor.calibration.transfer.resimulation import predict_fitnesses
from messor.calibration.transfer.statistics import Row
from messor.controllers.controller_file import Controller
from messor.core.backends.base import Backend
from messor.evolution.teams.experiment import TeamExperiment
from messor.sim.robots.profile import Profile

TABLE_NAMES = ("controllers", "parameters", "errors", "trials")


@dataclass(frozen=True)
class Refinement:
    """The result of a refinement.

    Attributes:
        controller: The best controller, whose experiment has the rig's task and `profile`.
        profile: The profile, as refitted to all trials.
        tables: The rows of each table in TABLE_NAMES. The best controller's row is the first of its table.
        is_virtual: Whether the trials were filmed in the virtual arena.
    """

    controller: Controller
    profile: Profile
    tables: dict[str, list[Row]]
    is_virtual: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the best controller's name and the tables, as JSON-serializable data."""
        return {
            "best": self.tables["controllers"][0]["controller"],
            "virtual": self.is_virtual,
            **self.tables,
        }


def summarize_rounds(
    directory: Path, plan: RefinementPlan, rounds: list[CompletedRound], backend: Backend
) -> Refinement:
    """Return the result of the completed `rounds`, which are stored in `directory`."""
    initial = rounds[0].experiment
    values = rounds[-1].refit.values
    refitted = create_refitted_experiment(plan, values)
    controllers = {
        name: controller for completed in rounds for name, controller in completed.controllers.items()
    }
    trials = [trial for completed in rounds for trial in completed.trials]
    trial_rows = _create_trial_rows(directory, rounds, refitted, plan.seed, backend)
    ranking = rank_controllers(refitted, controllers, trials, plan.seed, backend)
    initial_fitnesses = simulate_mean_fitnesses(
        initial, [controllers[name] for name in ranking], plan.seed, backend
    )
    controller_rows = []
    for (name, (fitness, correction)), initial_fitness in zip(
        ranking.items(), initial_fitnesses, strict=True
    ):
        filmed = [row["filmed"] for row in trial_rows if row["controller"] == name]
        controller_rows.append(
            {
                "controller": name,
                "trials": len(filmed),
                "filmed": float(np.mean(filmed)),
                "initial": float(initial_fitness),
                "refitted": fitness,
                "correction": correction,
            }
        )
    initial_values = get_parameter_values(initial)
    tables = {
        "controllers": controller_rows,
        "parameters": [
            {"key": key, "initial": initial_values[key], "refitted": value} for key, value in values.items()
        ],
        "errors": _create_error_rows(rounds, refitted),
        "trials": trial_rows,
    }
    best = replace(controllers[next(iter(ranking))], experiment=refitted.to_dict())
    return Refinement(best, refitted.robot, tables, plan.is_virtual)


def _get_profiles(rounds: list[CompletedRound], number: int, refitted: TeamExperiment) -> dict[str, Profile]:
    """Return the first profile, the last that was fitted without the round `number`, and the final one."""
    return {
        "initial": rounds[0].experiment.robot,
        "held_out": rounds[number - 1].experiment.robot,
        "refitted": refitted.robot,
    }


def _create_trial_rows(
    directory: Path, rounds: list[CompletedRound], refitted: TeamExperiment, seed: int, backend: Backend
) -> list[Row]:
    """Return each trial's filmed fitness, and each profile's prediction from the trial's start."""
    return [
        {
            "round": number,
            "trial": trial.directory.relative_to(directory).as_posix(),
            "controller": trial.metadata["controller"],
            "filmed": trial.fitness,
        }
        | {
            name: float(predict_fitnesses(trial, profile, SIMULATIONS_PER_TRIAL, seed, backend).mean())
            for name, profile in _get_profiles(rounds, number, refitted).items()
        }
        for number, completed in enumerate(rounds, 1)
        for trial in completed.trials
    ]


def _create_error_rows(rounds: list[CompletedRound], refitted: TeamExperiment) -> list[Row]:
    """Return each profile's mean absolute replay error, for each round and quantity."""
    return [
        {"round": number, "quantity": quantity, **errors}
        for number, completed in enumerate(rounds, 1)
        for quantity, errors in measure_errors(
            completed.trials, _get_profiles(rounds, number, refitted), rounds[-1].refit
        ).items()
    ]
