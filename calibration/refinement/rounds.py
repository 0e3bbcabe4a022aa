"""Runs the rounds of a refinement. Each evolves, films, refits the profile, and selects a controller.

Every step is either stored or repeatable, so a refinement resumes after an interruption at any point.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np

from messor.calibration.refinement.state import RefinementPlan, RoundResult, StateFile
from messor.calibration.transfer.ranking import rank_controllers
from messor.calibration.transfer.refit import Refit, apply_values, refit_profile
from messor.controllers.controller_file import Controller
from messor.core.backends.base import Backend
from messor.evolution import checkpoint
from messor.evolution.run import RunComponents
from messor.evolution.teams.continuation import (
    create_continued_optimizer,
    get_team_controller,
    select_diverse_teams,
)
from messor.evolution.teams.experiment import TeamExperiment
from messor.evolution.teams.run import TeamRun
from messor.hardware.trials import series
from messor.hardware.trials.database import RecordedTrial

INITIAL_CONTROLLER_NAME = "initial"
_MAX_CONTROLLERS_PER_ROUND = 4

# Records the remaining trials of a series, given its directory, controllers by name, trial count and seed.
type FilmSeries = Callable[[Path, dict[str, Controller], int, int], None]


class ProgressReporter(Protocol):
    """Shows what a refinement is doing."""

    def show_message(self, text: str) -> None:
        """Show one line of text."""

    def show_progress(self, label: str, total: float) -> AbstractContextManager[Callable[..., None]]:
        """Return a context that yields the function `update_progress(completed)`."""


class CompletedRound(NamedTuple):
    """One round of a refinement."""

    experiment: TeamExperiment  # on which it evolved
    controllers: dict[str, Controller]  # that it filmed, by name
    trials: list[RecordedTrial]  # its own valid ones
    refit: Refit  # to those and to all earlier trials


def create_refitted_experiment(plan: RefinementPlan, values: dict[str, float]) -> TeamExperiment:
    """Return the experiment of `plan`, with `values` for the dotted keys of its profile."""
    profile = apply_values(plan.experiment.robot, values, "virtual" if plan.is_virtual else "real")
    config = plan.experiment.to_dict() | {"robot": profile.to_file_dict()}
    return TeamExperiment.validate_dict(config, "The experiment with the refitted profile")


def continue_evolution(
    directory: Path,
    experiment: TeamExperiment,
    controller: Controller,
    seed: int,
    backend: Backend,
    on_generation: Callable[[int], object] = lambda _: None,
) -> TeamRun:
    """Evolve from `controller` in `directory`, or resume that run, and return it once it is finished."""
    components = RunComponents(backend, create_continued_optimizer(experiment, controller, seed))
    with checkpoint.open_run(directory, experiment, seed, components) as run:
        checkpoint.complete_run(run, directory, lambda _: on_generation(run.generations))
    return cast(TeamRun, run)


class RoundRunner:
    """Runs or resumes the rounds of `plan` in `directory`, which the caller has locked."""

    def __init__(
        self,
        directory: Path,
        plan: RefinementPlan,
        film_series: FilmSeries,
        backend: Backend,
        reporter: ProgressReporter,
    ) -> None:
        self._directory = directory
        self._plan = plan
        self._film_series = film_series
        self._backend = backend
        self._reporter = reporter
        self._state = StateFile(directory, plan)
        self._controllers = {INITIAL_CONTROLLER_NAME: plan.controller}  # of all rounds so far
        self._trials: list[RecordedTrial] = []

    def run_rounds(self) -> list[CompletedRound]:
        """Complete every round, and return them."""
        rounds = []
        experiment = create_refitted_experiment(self._plan, {})
        best_name = INITIAL_CONTROLLER_NAME
        for number in range(1, self._plan.round_count + 1):
            controllers = self._evolve_controllers(number, experiment, best_name)
            trials = self._film_controllers(number, controllers)
            self._controllers |= controllers
            self._trials += trials
            result = self._conclude_round(number)
            rounds.append(CompletedRound(experiment, controllers, trials, result.refit))
            experiment = create_refitted_experiment(self._plan, result.refit.values)
            best_name = result.best
        return rounds

    def _evolve_controllers(
        self, number: int, experiment: TeamExperiment, best_name: str
    ) -> dict[str, Controller]:
        """Evolve from the controller `best_name`, and return the champion, that one and some diverse ones."""
        plan = self._plan
        best = self._controllers[best_name]
        team_indices = self._state.update_round(number).teams
        generation_count = experiment.evolution.generations
        self._show_stage(number, f"evolving from {best_name}")
        with self._reporter.show_progress("Generation", generation_count) as update_progress:
            directory = self._directory / f"round{number}" / "run"
            seed = plan.get_round_seed(number)
            run = continue_evolution(directory, experiment, best, seed, self._backend, update_progress)
        if team_indices is None:
            team_indices = self._select_teams(run, best, plan.get_trial_count(number))
            self._state.update_round(number, teams=team_indices)
        evolved = [
            (f"round{number}-team{index + 1}", get_team_controller(run, index)) for index in team_indices
        ]
        return dict([*evolved[:1], (best_name, best), *evolved[1:]])

    def _select_teams(self, run: TeamRun, best: Controller, trial_count: int) -> list[int]:
        """Return the indices of the teams to film beside `best`, with the champion first if it is new."""
        teams = [best.get_team_genomes(run.experiment.team.size)]
        indices = []
        if run.champion and not np.array_equal(teams[0], run.last.teams[run.champion.team]):
            indices.append(run.champion.team)
            teams.append(run.last.teams[run.champion.team])
        remaining_count = min(trial_count, _MAX_CONTROLLERS_PER_ROUND) - len(teams)
        return indices + select_diverse_teams(run, teams, remaining_count, self._backend)

    def _film_controllers(self, number: int, controllers: dict[str, Controller]) -> list[RecordedTrial]:
        """Record the trials that one round lacks, and return all its valid trials."""
        directory = self._directory / f"round{number}" / "trials"
        trial_count = self._plan.get_trial_count(number)
        seed = self._plan.get_round_seed(number)
        series.rescore_trials(directory, self._plan.experiment)
        if any(series.schedule_trials(directory, len(controllers), trial_count, seed)):
            self._show_stage(number, f"filming {', '.join(controllers)}")
            self._film_series(directory, controllers, trial_count, seed)
        series.write_series_table(directory)
        return [trial for trial in series.load_trials(directory) if trial.counts]

    def _conclude_round(self, number: int) -> RoundResult:
        """Refit the profile and select a controller. Once a later round depends on that, it is final."""
        result = self._state.rounds[number - 1].result
        trial_names = [trial.directory.relative_to(self._directory).as_posix() for trial in self._trials]
        if result and (result.trials == trial_names or number < len(self._state.rounds)):
            return result
        self._show_stage(number, f"refitting the profile to {len(trial_names)} trials")
        refit = refit_profile(create_refitted_experiment(self._plan, {}), self._trials)
        experiment = create_refitted_experiment(self._plan, refit.values)
        ranking = rank_controllers(
            experiment, self._controllers, self._trials, self._plan.seed, self._backend
        )
        result = RoundResult(trials=trial_names, refit=refit, best=next(iter(ranking)))
        self._state.update_round(number, result=result)
        return result

    def _show_stage(self, number: int, description: str) -> None:
        self._reporter.show_message(f"Round {number} of {self._plan.round_count}: {description}.")
