"""An experiment on a payoff matrix."""

from collections.abc import Hashable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from messor.core.config import CaseInsensitive, Integer, Name, Settings, format_unknown_name
from messor.evolution.experiment import MAX_GENERATIONS, MetricSpec
from messor.evolution.pairs.config import PairedExperiment, PopulationConfig

MAX_STRATEGIES = 14
MAX_PAYOFF = 1e15
# The fixed cost of a generation, as an equivalent number of matches.
_GENERATION_OVERHEAD_MATCHES = 1000


class Game(Settings):
    """A symmetric two-player game."""

    strategies: list[Name] = Field(min_length=2, max_length=MAX_STRATEGIES)
    """The names of the strategies, in the order of the rows and columns of payoffs."""
    payoffs: list[list[Annotated[float, Field(ge=-MAX_PAYOFF, le=MAX_PAYOFF)]]]
    """Each entry is the payoff of the row's strategy when its partner plays the column's strategy."""
    start: Name | None = Field(None, examples=["leader"])
    """The strategy of every individual in the first generation. If it is not set, the first strategy is
    used."""

    @model_validator(mode="after")
    def _check_matrix(self) -> Self:
        """Reject duplicate strategies, a matrix of the wrong shape and an unknown `start`."""
        strategy_count = len(self.strategies)
        if len(set(self.strategies)) < strategy_count:
            raise ValueError(f"strategies is {self.strategies}, in which two have one name. Rename one.")
        if list(map(len, self.payoffs)) != [strategy_count] * strategy_count:
            raise ValueError(
                f"payoffs should be {strategy_count} rows of {strategy_count} numbers, one for each strategy."
            )
        if self.start and self.start not in self.strategies:
            raise ValueError(f"start: {format_unknown_name('strategy', self.start, self.strategies)}")
        return self


class GameEvolutionConfig(PopulationConfig):
    """The size and length of a run on a payoff matrix."""

    generations: Integer = Field(1500, ge=1, le=MAX_GENERATIONS)
    """The number of generations in a run."""


class Variation(Settings):
    """How often strategies mutate."""

    chance: float = Field(0.01, ge=0, le=1)
    """The probability that a child switches to another strategy."""
    every: Integer = Field(10, ge=1)
    """Children mutate only once in this number of generations."""


class GameExperiment(PairedExperiment):
    """A population whose pairs are scored by a payoff matrix."""

    kind: Annotated[Literal["game"], CaseInsensitive] = "game"
    """The kind of experiment. In "game", a payoff matrix scores pairs, and there are no robots."""
    evolution: GameEvolutionConfig = GameEvolutionConfig.model_validate({})
    """These settings give the size of the population and the length of a run."""
    game: Game
    """These settings give the strategies and their payoffs."""
    variation: Variation = Variation.model_validate({})
    """These settings decide how often a child differs from its parent."""

    @property
    def simulation_key(self) -> Hashable:
        return tuple(map(tuple, self.game.payoffs))

    @property
    def size_description(self) -> str:
        evolution = self.evolution
        return f"{evolution.population} individuals x {evolution.generations} generations on a payoff matrix"

    @property
    def final_metrics(self) -> dict[str, MetricSpec]:
        frequency_metrics = {f"{name}_share": MetricSpec() for name in self.game.strategies}
        payoff_metric = MetricSpec(float(np.ptp(self.game.payoffs)))
        return {
            "fitness": payoff_metric,
            **frequency_metrics,
            "all_present": MetricSpec(is_binary=True),
            "distance": MetricSpec(),
        }

    @property
    def curve_metrics(self) -> dict[str, MetricSpec]:
        payoff_metric = self.final_metrics["fitness"]
        return {"best": payoff_metric, "mean": payoff_metric} | {
            f"{name}_share": MetricSpec() for name in self.game.strategies
        }

    def estimate_robot_steps(self, generation_count: int) -> int:
        return generation_count * (self.match_count + _GENERATION_OVERHEAD_MATCHES)

    def create_benchmark_config(self) -> Self:
        return self.model_validate({"game": self.game, "evolution": {"population": 200}})

    @model_validator(mode="after")
    def _check_nonnegative_payoffs(self) -> Self:
        """Reject negative payoffs under proportionate selection, which uses them as weights."""
        if self.selection.method == "proportionate" and np.min(self.game.payoffs) < 0:
            raise ValueError("game.payoffs: proportionate selection needs payoffs of 0 or more. Shift them.")
        return self
