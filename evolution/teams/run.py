"""A run on a team task."""

from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from messor.controllers.controller_file import Controller, from_hex, to_hex
from messor.controllers.teams import collapse_clones, to_team_genomes
from messor.core.config import Settings
from messor.core.errors import InputError
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.evaluator import Evaluator, evaluate_teams
from messor.evolution.optimizer import Optimizer, serialize_state
from messor.evolution.run import (
    DEFAULT_COMPONENTS,
    CheckpointSchema,
    EvaluationRequest,
    Run,
    RunComponents,
    check_consistency,
)
from messor.evolution.teams.best_team import (
    Measurement,
    check_token_kinds,
    measure_foraging_team,
    select_best_team,
)
from messor.evolution.teams.evaluator import TeamEvaluator
from messor.evolution.teams.experiment import TeamExperiment
from messor.evolution.teams.genetic_algorithm import Generation, Population
from messor.sim.teams.evaluation import Evaluation
from messor.sim.teams.simulator import Simulator
from messor.sim.teams.task import BUILT_IN_KINDS

_FITNESS_COLUMNS = ["best", "mean"]
# The relative difference in float32 scores that reordering a scorer's arithmetic may cause.
_SCORER_TOLERANCE = 1e-5


class Champion(Settings):
    """The best team of a generation, and its re-test."""

    team: int = Field(ge=0)
    """The index of the team in its generation."""
    retest: Measurement
    """The team's means over trials that were not used to select it."""


class TeamRun(Run[TeamExperiment]):
    """Joins an optimizer to an evaluator. The defaults are the experiment's method and the kernel."""

    accepts_custom_components = True

    def __init__(
        self, experiment: TeamExperiment, seed: int, components: RunComponents = DEFAULT_COMPONENTS
    ) -> None:
        super().__init__(experiment, seed, components)
        if components.evaluator is not None and experiment.reward_change:
            raise InputError("reward_change applies only to the built-in evaluator. Remove one of the two.")
        self._optimizer = (
            _create_optimizer(experiment, seed) if components.optimizer is None else components.optimizer
        )
        self._pending_teams: NDArray[Any] | None = None
        self._last_generation: Generation | None = None
        self.champion: Champion | None = None  # of the last generation, once it is selected
        self.champion_before_change: Champion | None = None  # of the last generation under the first rewards

    @cached_property
    def simulator(self) -> Simulator:
        """The kernel's simulator, which is created when it is first needed."""
        return Simulator(self.experiment, self.experiment.network_shape, self.components.backend)

    @property
    def robot_steps(self) -> int:
        return self.simulator.robot_steps

    @property
    def finished(self) -> bool:
        return self.champion is not None

    @property
    def has_token_counts(self) -> bool:
        """Whether the evaluator reports deliveries, which a custom one may omit."""
        return (
            len(self.history[0]) > len(_FITNESS_COLUMNS) if self.history else self.experiment.has_deliveries
        )

    @property
    def columns(self) -> list[str]:
        """Fitness, then the tokens of each kind per trial, of the best team and of the whole population."""
        return _get_columns(list(self.experiment.token_kinds) if self.has_token_counts else [])

    @property
    def last(self) -> Generation:
        """The last generation that was evaluated."""
        if self._last_generation is None:
            raise RuntimeError("The run has no generation yet.")
        return self._last_generation

    @property
    def batch_key(self) -> Hashable:
        """The simulation key, and the rewards of the next generation."""
        token_kinds = self.experiment.with_rewards_at(self.generations + 1).token_kinds
        return self._simulation_key, tuple((kind.reward, kind.credit) for kind in token_kinds.values())

    @cached_property
    def _simulation_key(self) -> Hashable:
        return self.experiment.simulation_key

    def ask(self) -> EvaluationRequest:
        """Return the optimizer's next teams, and their trial seeds."""
        experiment = self.experiment
        generation = self.generations + 1
        teams = to_team_genomes(self._optimizer.ask(), experiment.network_shape, experiment.team.size)
        self._pending_teams = np.array(teams)
        evaluate = partial(evaluate_teams, self._get_evaluator(generation))
        return EvaluationRequest(evaluate, teams, self._generate_seeds(len(teams), generation))

    def tell(self, result: Evaluation) -> None:
        """Pass the points in `result` to the optimizer, and record the generation.

        After the last generation before a reward change, this also selects that generation's champion.
        """
        if self._pending_teams is None:
            raise RuntimeError("tell was called without a preceding ask.")
        check_token_kinds(result, self.experiment)
        self._check_token_reporting(result.tokens is not None)
        best_index = np.argmax(result.fitness)
        row = [result.fitness[best_index], result.fitness.mean()]
        if result.tokens is not None:
            row += [*result.tokens[best_index], *result.tokens.mean(axis=0)]
        self._optimizer.tell(result.points.copy())
        self._last_generation = Generation(self.generations + 1, self._pending_teams, result.points)
        self._pending_teams = None
        self.champion = None
        self._append_history(row)
        if (change := self.experiment.reward_change) and change.after_generation == self.generations:
            self.champion_before_change = self._select_champion()

    def adopt_scorer(self, experiment: TeamExperiment, source: object) -> None:
        if experiment.task == self.experiment.task:
            return
        last = self.last
        evaluator = self.components.evaluator or experiment.create_evaluator(self.components.backend)
        result = evaluate_teams(evaluator, last.teams, self._generate_seeds(len(last.teams), last.number))
        if not np.allclose(result.points, last.points, rtol=_SCORER_TOLERANCE, atol=0):
            raise InputError(
                f"{source} was scored by another version of {experiment.task.score}, which gave other "
                f"scores in generation {last.number}. Restore that version, or choose another directory."
            )
        self.experiment = self.experiment.model_copy(update={"task": experiment.task})

    def finish(self) -> Measurement:
        """Select the best team of the last generation, and return its re-test on independent trials."""
        self.champion = self.champion or self._select_champion()
        return self.champion.retest

    def is_outperformed_by(self, controller: Controller) -> bool:
        team = controller.get_team_genomes(self.experiment.team.size)
        return self._retest_team(team).is_significantly_above(self.finish())

    def controller(self) -> Controller:
        """Return the champion's controller, or the highest-scoring team's before `finish`.

        A team of clones gives a controller with one genome.
        """
        index = self.champion.team if self.champion else np.argmax(self.last.points.sum(axis=1))
        genomes = collapse_clones(self.last.teams[index])
        return Controller(self.experiment.network_shape, genomes, self.experiment.to_dict(), self.origin)

    def outcome(self) -> dict[str, float]:
        """Return the fitness, points and delivered fractions from the re-test of each champion."""
        metrics: dict[str, float] = {}
        for suffix, champion in (("", self.champion), ("_before", self.champion_before_change)):
            if champion:
                retest = champion.retest
                metrics[f"fitness{suffix}"] = retest.fitness
                metrics[f"points{suffix}"] = retest.points
                for kind in self._counted_kinds:
                    metrics[f"{kind}_share{suffix}"] = retest.tokens[kind] / self.experiment.tokens[kind]
        return metrics

    def curves(self) -> dict[str, NDArray[np.float64]]:
        """Return the best and the mean fitness and delivered fractions, as (generations,) arrays."""
        columns = super().curves()
        return {statistic: columns[statistic] for statistic in _FITNESS_COLUMNS} | {
            f"{statistic}_{kind}_share": columns[f"{statistic}_{kind}_tokens"] / self.experiment.tokens[kind]
            for statistic in _FITNESS_COLUMNS
            for kind in self._counted_kinds
        }

    def to_state_dict(self) -> dict[str, Any]:
        """Return the history, the last generation, the champions and the optimizer's own state."""
        last = self.last
        state = super().to_state_dict() | {
            "columns": self.columns,
            "champion": self.champion and self.champion.to_dict(),
            "champion_before_change": self.champion_before_change and self.champion_before_change.to_dict(),
            "genomes": to_hex(last.teams.reshape(last.points.size, -1)),
            "points": last.points.ravel().tolist(),
        }
        if self.components.optimizer is not None or not isinstance(self._optimizer, Population):
            state["optimizer_state"] = serialize_state(self._optimizer)
        return state

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], source: object, components: RunComponents = DEFAULT_COMPONENTS
    ) -> Self:
        """Restore a run, and the state of the optimizer in `components` if the run was made with it."""
        checkpoint = _TeamCheckpoint.validate_dict(
            {key: value for key, value in state.items() if key != "optimizer_state"}, source
        )
        experiment = checkpoint.experiment
        run = cls._from_checkpoint(experiment, checkpoint, components)
        run.champion = checkpoint.champion
        run.champion_before_change = checkpoint.champion_before_change
        points = np.reshape(checkpoint.points, (-1, experiment.team.size))
        network = experiment.network_shape
        teams = from_hex(checkpoint.genomes, network.gene_count, network.gene_type).reshape(*points.shape, -1)
        run._last_generation = Generation(run.generations, teams, points)
        # Version 0.1.0 stored no columns, and ordered its own kinds of token as the experiment's file did.
        stored_kinds = [name.lower() for name in state["experiment"]["token_kinds"]]
        if checkpoint.columns is None and stored_kinds[: len(BUILT_IN_KINDS)] == list(BUILT_IN_KINDS):
            order = [_get_columns(stored_kinds).index(name) for name in run.columns]
            run.history = [[row[index] for index in order] for row in run.history]
        run._restore_optimizer(state.get("optimizer_state"), source)
        return run

    def _restore_optimizer(self, state: Any, source: object) -> None:
        """Give the optimizer its stored `state`, unless the run was made with another optimizer."""
        if self.components.optimizer is not None:
            if self.component_names == self.components.names:
                self._optimizer.set_state(state)
        elif isinstance(self._optimizer, Population):
            self._optimizer.last = self.last
        elif "optimizer" not in self.component_names:
            try:
                self._optimizer.set_state(state)
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{source}: optimizer_state is damaged: {error}. Restore the file from a copy."
                ) from None

    def _generate_seeds(self, team_count: int, generation: int) -> NDArray[np.uint64]:
        """Return the (teams, trials) seeds of `generation`.

        Each team has its own, as in Waibel et al. CMA-ES gives all teams the same, to reduce noise.
        """
        trial_count = self.experiment.evolution.trials
        row_count = 1 if self.experiment.optimizer.method == "cma_es" else team_count
        seeds = generate_trial_seeds(self.seed, RandomStream.SCORING, row_count * trial_count, generation)
        return np.broadcast_to(seeds.reshape(row_count, trial_count), (team_count, trial_count))

    @property
    def _counted_kinds(self) -> list[str]:
        """The kinds of token whose deliveries are reported."""
        return self.experiment.delivered_kinds if self.has_token_counts else []

    def _get_evaluator(self, generation: int) -> Evaluator:
        """Return the custom evaluator, or the kernel with the rewards of `generation`."""
        self.check_components("This run")
        if self.components.evaluator is not None:
            return self.components.evaluator
        return TeamEvaluator(self.simulator, self.experiment.with_rewards_at(generation))

    def _select_champion(self) -> Champion:
        """Select the best team of the last generation, and re-test it."""
        index = select_best_team(self._get_evaluator(self.generations), self.experiment, self.last, self.seed)
        return Champion(team=index, retest=self._retest_team(self.last.teams[index]))

    def _retest_team(self, team: NDArray[Any]) -> Measurement:
        """Return the means of a (robots, genes) team over the trials of the re-test."""
        seeds = generate_trial_seeds(self.seed, RandomStream.RETEST, self.experiment.evolution.retest_trials)
        retest = measure_foraging_team(self._get_evaluator(self.generations), self.experiment, team, seeds)
        self._check_token_reporting(bool(retest.tokens))
        return retest

    def _check_token_reporting(self, has_token_counts: bool) -> None:
        """Raise InputError if an evaluator starts or stops reporting tokens, which changes the columns."""
        if self.history and has_token_counts != self.has_token_counts:
            raise InputError(
                "The evaluator returned tokens in some calls of this run and not in others; expected them in "
                "every call or in none."
            )


def _create_optimizer(experiment: TeamExperiment, seed: int) -> Optimizer:
    """Return the built-in optimizer that `optimizer.method` names."""
    if experiment.optimizer.method == "cma_es":
        from messor.evolution.teams.cma_es import CmaEs  # imports SciPy

        return CmaEs(experiment, seed)
    return Population(experiment, seed)


def _get_columns(token_kinds: list[str]) -> list[str]:
    """Return the columns of the history of a run that counts deliveries of `token_kinds`."""
    token_columns = [f"{statistic}_{kind}_tokens" for statistic in _FITNESS_COLUMNS for kind in token_kinds]
    return _FITNESS_COLUMNS + token_columns


class _TeamCheckpoint(CheckpointSchema):
    """The content of a team run's run.json, except the optimizer's own state."""

    experiment: TeamExperiment
    """The settings of the run."""
    columns: list[str] | None = None
    """The names of the history's columns. Version 0.1.0 did not store them."""
    champion: Champion | None
    """The champion of the last generation, if the run is finished."""
    champion_before_change: Champion | None = None
    """The champion of the last generation before a reward change."""
    genomes: list[str] = Field(min_length=1)
    """The hexadecimal genome of each robot in the last generation, team by team."""
    points: list[float]
    """The points of each robot, in the same order."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        """Reject fields whose sizes or values do not match the experiment."""
        experiment = self.experiment
        has_token_counts = self.columns != _FITNESS_COLUMNS
        token_kinds = list(experiment.token_kinds) if has_token_counts else []
        self.check_history(len(_get_columns(token_kinds)))
        team_count = experiment.evolution.teams
        if "optimizer" in self.components:  # it chooses the number of teams
            team_count = len(self.genomes) // experiment.team.size
        has_any_sign = bool(self.components) or not experiment.is_scored_by_deliveries
        are_points_valid = has_any_sign or min(self.points, default=0) >= 0
        checks = {
            "genomes": len(self.genomes) == team_count * experiment.team.size,
            "points": len(self.points) == len(self.genomes) and are_points_valid,
            "champion": all(
                champion.team < team_count and champion.retest.tokens.keys() == set(token_kinds)
                for champion in filter(None, (self.champion, self.champion_before_change))
            ),
        }
        check_consistency(checks)
        from_hex(self.genomes, experiment.network_shape.gene_count, experiment.network_shape.gene_type)
        return self
