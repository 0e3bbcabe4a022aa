"""The settings of a team experiment: its task, and how teams evolve on it."""

from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from messor.controllers.network import Network
from messor.core.config import CaseInsensitive, Integer, Name, Settings, format_unknown_name
from messor.evolution.experiment import (
    MAX_GENERATION_TRIALS,
    MAX_POPULATION_GENES,
    MAX_TRIALS,
    EvolutionConfig,
    MetricSpec,
    RobotExperiment,
    check_size,
)
from messor.evolution.teams import config as team_config
from messor.evolution.teams.network_config import NetworkConfig
from messor.sim.robots.calibration_id import describe_calibration
from messor.sim.robots.compatibility import check_simulation_robot
from messor.sim.teams.score_config import ScorerSource
from messor.sim.teams.task import Credit, Reward, TeamConfig, TeamTask
from messor.sim.version import DENSE_CONTACTS_MODEL_VERSION, FIRST_MODEL_VERSION

if TYPE_CHECKING:
    from messor.core.backends.base import Backend
    from messor.evolution.teams.evaluator import TeamEvaluator

_BENCHMARK_ROBOT_STEPS = 500_000
# The mean of the distribution, and four samples.
_MIN_CMA_ES_TEAMS = 5


class Team(TeamConfig):
    """The size of a team, and the genetic relatedness of its robots."""

    composition: Annotated[Literal["homogeneous", "heterogeneous"], CaseInsensitive] | None = None
    """In a "homogeneous" team, all robots have the same genome. In a "heterogeneous" team, each robot has
    its own parents."""
    relatedness: float | None = Field(None, ge=0, le=1, examples=[0.5])
    """The probability, from 0 to 1, that two robots of a team have the same genome. Use it instead of
    composition."""

    @property
    def clone_probability(self) -> float:
        """The probability that two robots of a team have the same genome."""
        if self.relatedness is not None:
            return self.relatedness
        return 0.0 if self.composition == "heterogeneous" else 1.0

    @model_validator(mode="after")
    def _check_composition(self) -> Self:
        """Reject a `relatedness` that contradicts `composition`."""
        expected_probability = 1.0 if self.composition == "homogeneous" else 0.0
        if self.composition and self.clone_probability != expected_probability:
            raise ValueError(
                f"relatedness is {self.relatedness}, but composition is {self.composition!r}. Remove one."
            )
        return self


class Selection(Settings):
    """How parents are selected."""

    level: Annotated[Literal["individual", "team"], CaseInsensitive] = "team"
    """With "team", a team is selected by its total points, and a random one of its robots becomes the
    parent. With "individual", a robot is selected by its own points."""
    method: Annotated[Literal["roulette", "truncation"], CaseInsensitive] = "roulette"
    """With "roulette", parents are selected in proportion to their points. With "truncation", they are
    selected with equal probability from the best candidates."""
    truncation_share: float = Field(0.3, gt=0, le=1)
    """The fraction of the population from which truncation selects parents."""


class Variation(Settings):
    """The probabilities of mutation and crossover."""

    mutation_per_bit: float = Field(0.005, ge=0, le=1)
    """The probability that each bit of a child's genome is flipped. Waibel et al. give 0.05, at which
    teams evolve far less well. A float gene takes a Gaussian step with eight times this probability."""
    crossover: float = Field(0.05, ge=0, le=1)
    """The probability that a child takes the end of its genome from its second parent."""


class OptimizerConfig(Settings):
    """The search algorithm."""

    method: Annotated[Literal["genetic", "cma_es"], CaseInsensitive] = "genetic"
    """With "genetic", the settings in selection and variation apply. With "cma_es", the weights of a whole
    team are searched with CMA-ES."""
    step_size: float | None = Field(None, gt=0, le=1, examples=[0.4])
    """The initial standard deviation of CMA-ES, as a fraction of the largest weight. The default is 0.4."""
    initial_weights: list[list[float]] | None = Field(None, examples=[[[0.0, -1.0, -1.5], [-1.0, 0.0, -1.5]]])
    """The network around which CMA-ES starts, as a row of weights for each neuron, in the order of the
    genome. If it is not set, all weights start at 0."""


_DEFAULT_OPTIMIZER = OptimizerConfig.model_validate({})


class TeamEvolutionConfig(EvolutionConfig):
    """The size and length of a run of teams."""

    teams: Integer = Field(100, ge=1, le=100_000)
    """The number of teams in the population."""
    trials: Integer = Field(10, ge=1, le=MAX_TRIALS)
    """The number of trials that score each team in each generation."""
    retest_trials: Integer = Field(1000, ge=1, le=MAX_TRIALS)
    """The number of new trials that measure the best team at the end of a run. Selecting that team takes
    about twice as many again."""


class NewReward(Settings):
    """The settings of one kind of token that change during a run."""

    reward: Reward | None = None
    """The new points for delivering such a token. If it is not set, the reward stays the same."""
    credit: Credit | None = None
    """The new rule for which robots get those points. If it is not set, the rule stays the same."""


class RewardChange(Settings):
    """A change of rewards during a run."""

    after_generation: Integer = Field(ge=1)
    """The last generation that has the original rewards."""
    token_kinds: dict[Name, NewReward] = Field(min_length=1)
    """The new reward or credit of each kind of token that changes."""


class TeamExperiment(TeamTask, RobotExperiment):
    """A team task, and the search that evolves teams on it."""

    kind: Annotated[Literal["foraging"], CaseInsensitive] = "foraging"
    """The kind of experiment. In "foraging", a team of robots pushes tokens to a home strip, or does
    whatever task.score rewards."""
    team: Team = Team.model_validate({})
    """These settings give the size of a team and how closely its robots are related."""
    evolution: TeamEvolutionConfig = TeamEvolutionConfig.model_validate({})
    """These settings give the size of the population and the length of a run."""
    optimizer: OptimizerConfig = Field(
        _DEFAULT_OPTIMIZER, exclude_if=lambda config: config == _DEFAULT_OPTIMIZER
    )
    """These settings choose the search algorithm."""
    selection: Selection = Selection.model_validate({})
    """These settings decide how parents are selected."""
    variation: Variation = Variation.model_validate({})
    """These settings decide how a child differs from its parents."""
    network: NetworkConfig = NetworkConfig.model_validate({})
    """These settings describe the neural network that controls each robot."""
    reward_change: RewardChange | None = Field(
        None, examples=[{"after_generation": 150, "token_kinds": {"large": {"credit": "individual"}}}]
    )
    """This gives some kinds of token a new reward or credit after a given generation."""

    @property
    def min_model_version(self) -> int:
        # This imports numba, which loading an experiment does not need.
        from messor.sim.teams.kernel.sensors.infrared_arena import create_infrared_arena

        has_tables = any(sensor.response for sensor in self.robot.infrared.values())
        if self.uses_impulse_solver or has_tables or not create_infrared_arena(self).is_wide_rectangle:
            return DENSE_CONTACTS_MODEL_VERSION
        return FIRST_MODEL_VERSION

    @property
    def network_shape(self) -> Network:
        """The architecture of each robot's controller."""
        return self.network.create_network(self.robot)

    @classmethod
    def resolve_file(cls, config: dict[str, Any], path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
        return team_config.resolve_file(config, path), {}

    @classmethod
    def prepare_overrides(cls, config: dict[str, Any], overrides: dict[str, Any], origin: Path) -> None:
        team_config.prepare_overrides(config, overrides, origin)

    @classmethod
    def apply_defaults(cls, config: dict[str, Any]) -> dict[str, Any]:
        return team_config.apply_defaults(config)

    @classmethod
    def get_dependent_keys(cls) -> frozenset[str]:
        return team_config.ROBOT_DEPENDENT_KEYS

    @property
    def simulation_key(self) -> Hashable:
        return self.physics_key, self.network_shape, self.task

    @property
    def resume_key(self) -> dict[str, Any]:
        """The settings that must not change. An edited scorer is compared by its results instead."""
        unhashed_task = self.task.model_copy(update={"score_sha256": None})
        return self.model_copy(update={"task": unhashed_task}).with_generation_count(1).to_dict()

    @property
    def scorer_source(self) -> ScorerSource | None:
        return self.task.source

    @property
    def can_score(self) -> bool:
        return self.task.is_available

    def check_scorer(self) -> None:
        from messor.sim.teams.scorers import check_scorer

        check_scorer(self)

    @property
    def delivered_kinds(self) -> list[str]:
        """The kinds of token that can be delivered."""
        return self.kinds_present if self.has_deliveries else []

    @property
    def robot_count(self) -> int:
        return self.team.size

    @property
    def calibration_id(self) -> str | None:
        return describe_calibration(self.robot)

    def get_network(self) -> Network:
        return self.network_shape

    def create_evaluator(self, backend: Backend | None = None) -> TeamEvaluator:
        # These import numba, which loading an experiment does not need.
        from messor.evolution.teams.evaluator import TeamEvaluator
        from messor.sim.teams.simulator import Simulator

        return TeamEvaluator(Simulator(self, self.network_shape, backend), self)

    def create_twin_evaluator(
        self, process_count: int | None, fleet: int | None, network: Network | None = None
    ) -> TeamEvaluator:
        """Return an evaluator on the twin, whose robots run `network` or else the experiment's own."""
        from messor.evolution.teams.evaluator import TeamEvaluator
        from messor.sim.twin.simulator import TwinSimulator

        return TeamEvaluator(TwinSimulator(self, network or self.network_shape, process_count, fleet), self)

    def check_robot(self, evolved: Self, source: object) -> None:
        check_simulation_robot(evolved.robot, self.robot, source)

    def with_rewards_at(self, generation: int) -> Self:
        """Return a copy with the rewards that hold in `generation`, and without `reward_change`."""
        token_kinds = dict(self.token_kinds)
        if self.reward_change and generation > self.reward_change.after_generation:
            for name, new_reward in self.reward_change.token_kinds.items():
                token_kinds[name] = token_kinds[name].model_copy(update=new_reward.to_dict())
        return self.model_copy(update={"token_kinds": token_kinds, "reward_change": None})

    def get_warnings(self) -> list[str]:
        """Return warnings about immovable tokens, unlit light sensors, and a late reward change."""
        warnings = [
            f"A {name} token needs {kind.pushers} robots, so a team of {self.team.size} can never move it."
            for name, kind in self.token_kinds.items()
            if self.tokens.get(name) and kind.pushers > self.team.size
        ]
        light_inputs = [name for name in self.robot.inputs if name in (self.robot.light or ())]
        if light_inputs and not self.arena.lights:
            warnings.append(
                f"robot.inputs has light sensors ({', '.join(light_inputs)}), but arena.lights is empty, so "
                "they read no light."
            )
        if self.reward_change and self.reward_change.after_generation >= self.evolution.generations:
            warnings.append(
                f"The run ends at generation {self.evolution.generations}, before the rewards change."
            )
        return warnings

    @property
    def size_description(self) -> str:
        evolution = self.evolution
        return f"{evolution.teams} teams x {evolution.trials} trials x {evolution.generations} generations"

    @property
    def final_metrics(self) -> dict[str, MetricSpec]:
        """The metrics of the best team's re-test, and with "_before" those before `reward_change`."""
        metrics = {"fitness": self._fitness_spec, "points": MetricSpec(None)}
        metrics |= {f"{kind}_share": MetricSpec() for kind in self.delivered_kinds}
        return metrics | {f"{name}_before": spec for name, spec in metrics.items() if self.reward_change}

    @property
    def curve_metrics(self) -> dict[str, MetricSpec]:
        """The best and the mean fitness, and the delivered fraction of each kind of token."""
        token_metrics = [
            f"{statistic}_{kind}_share" for statistic in ("best", "mean") for kind in self.delivered_kinds
        ]
        return dict.fromkeys(["best", "mean"], self._fitness_spec) | dict.fromkeys(
            token_metrics, MetricSpec()
        )

    @property
    def _fitness_spec(self) -> MetricSpec:
        """The range of the fitness, which is known for deliveries only."""
        return MetricSpec() if self.is_scored_by_deliveries else MetricSpec(None)

    def estimate_robot_steps(self, generation_count: int) -> int:
        return generation_count * self.evolution.teams * self.evolution.trials * self.steps * self.team.size

    @property
    def retest_robot_steps(self) -> int:
        # The two selection rounds and the re-test each take about evolution.retest_trials trials.
        return 3 * self.evolution.retest_trials * self.steps * self.team.size

    def create_benchmark_config(self) -> Self:
        """Return the same task with a small population, and trials that limit a generation's robot steps."""
        evolution = TeamEvolutionConfig.model_validate({"teams": 32, "trials": 1})
        step_count = _BENCHMARK_ROBOT_STEPS // (evolution.teams * self.team.size * self.substeps)
        duration_s = max(1, min(self.steps, step_count)) * self.robot.control_period_s
        task_settings = {key: getattr(self, key) for key in TeamTask.model_fields}
        return self.model_validate(
            task_settings
            | {
                "team": {"size": self.team.size},
                "trial": self.trial.model_copy(update={"duration_s": duration_s}),
                "network": self.network,
                "evolution": evolution,
            }
        )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Reject an invalid `reward_change`, and a generation that exceeds the size limits."""
        if self.optimizer.method == "cma_es":
            self._check_cma_es()
        elif self.optimizer.initial_weights is not None:
            raise ValueError(
                'optimizer.initial_weights needs optimizer.method = "cma_es". Change one of them.'
            )
        if change := self.reward_change:
            if not self.is_scored_by_deliveries:
                raise ValueError(
                    f"reward_change applies to deliveries, but task.score is {self.task.score!r}. Remove it."
                )
            for name in change.token_kinds:
                if name not in self.token_kinds:
                    raise ValueError(
                        f"reward_change.token_kinds: {format_unknown_name('kind', name, self.token_kinds)}"
                    )
            if not any(
                token.reward for token in self.with_rewards_at(change.after_generation + 1).token_list
            ):
                raise ValueError(
                    "reward_change: it leaves no token with a reward above 0. Give one a reward."
                )
        team_count = self.evolution.teams
        gene_count = team_count * self.team.size * self.network_shape.gene_count
        check_size(gene_count, MAX_POPULATION_GENES, "genes", "evolution.teams or team.size")
        trial_count = team_count * self.evolution.trials
        check_size(trial_count, MAX_GENERATION_TRIALS, "trials", "evolution.teams or evolution.trials")
        return self

    def _check_cma_es(self) -> None:
        """Raise ValueError for the settings that only a genetic algorithm can follow."""
        if self.evolution.teams < _MIN_CMA_ES_TEAMS:
            raise ValueError(
                f"evolution.teams is {self.evolution.teams}; CMA-ES needs {_MIN_CMA_ES_TEAMS} or more."
            )
        if 0 < self.team.clone_probability < 1:
            raise ValueError(f"team.relatedness is {self.team.relatedness}; CMA-ES needs 0 or 1.")
        if self.selection.level == "individual" and not self.team.clone_probability:
            raise ValueError(
                'selection.level is "individual", but CMA-ES selects whole teams. Set it to "team".'
            )
