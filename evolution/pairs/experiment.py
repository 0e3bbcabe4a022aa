"""An experiment on the pair task."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from messor.controllers.controller_file import from_hex, to_hex
from messor.controllers.sigmoid_network import SigmoidNetwork
from messor.core.config import CaseInsensitive, Integer, Name, Settings
from messor.core.errors import InputError
from messor.evolution.controller_loader import load_controller
from messor.evolution.experiment import (
    MAX_GENERATION_TRIALS,
    MAX_GENERATIONS,
    MAX_POPULATION_GENES,
    MAX_TRIALS,
    MetricSpec,
    RobotExperiment,
    check_size,
)
from messor.evolution.pairs.config import PairedExperiment, PopulationConfig
from messor.sim.pairs.task import ROBOT_COUNT, PairTask

if TYPE_CHECKING:
    from messor.core.backends.base import Backend
    from messor.evolution.pairs.evaluator import PairEvaluator

RANDOM_FOUNDER_NAME = "random"  # for founders that do not come from a saved controller
HELD_GENERATIONS = 100  # the metric "held" covers this many final generations
_HEX_DIGITS_PER_WEIGHT = 8
_MAX_BENCHMARK_STEPS = 4000


class PairEvolutionConfig(PopulationConfig):
    """The size and length of a run on the pair task."""

    generations: Integer = Field(2250, ge=1, le=MAX_GENERATIONS)
    """The number of generations in a run. With 40 individuals, 2,250 generations give the 90,000
    evaluations of Bernard et al."""
    trials: Integer = Field(5, ge=1, le=MAX_TRIALS)
    """The number of trials in each match."""
    retest_trials: Integer = Field(200, ge=1, le=MAX_TRIALS)
    """The number of new trials that measure the best pair at the end of a run. Selecting that pair takes
    about three times as many again."""


class EarlyMutation(Settings):
    """A different mutation probability for the start of a run."""

    generations: Integer = Field(ge=1)
    """The number of generations, from the first, that use this probability."""
    chance_per_gene: float = Field(ge=0, le=1)
    """The probability that each weight of a child mutates in those generations."""


class Variation(Settings):
    """How weights mutate."""

    chance_per_gene: float = Field(0.005, ge=0, le=1)
    """The probability that each weight of a child mutates."""
    step: Annotated[Literal["jump", "gaussian"], CaseInsensitive] = "jump"
    """With "jump", a mutation sets the weight to -1 or 1, which is the effect of the elitist code of
    Bernard et al. With "gaussian", it adds normally distributed noise."""
    deviation: float = Field(0.04, gt=0, le=10)
    """The standard deviation of a Gaussian mutation. Weights range from -1 to 1. The paper gives 0.04, and
    its proportionate code uses 0.08."""
    early: EarlyMutation | None = Field(None, examples=[{"generations": 100, "chance_per_gene": 0.015}])
    """This sets a different mutation probability for the first generations."""

    def get_mutation_probability(self, generation: int) -> float:
        """Return the probability that each weight of a child in `generation` mutates."""
        if self.early and generation <= self.early.generations:
            return self.early.chance_per_gene
        return self.chance_per_gene


class SavedController(Settings):
    """A controller whose genomes are embedded in the experiment."""

    controller: str
    """The name of a built-in controller, a controller file or a run's directory. Add :1 or :2 to select
    one robot of its pair."""
    genomes: list[str] = Field([])
    """Messor copies these genomes from the controller, so that a run needs no other file."""


class Founders(SavedController):
    """Individuals of the first generation that are copies of a saved controller."""

    count: Integer | None = Field(None, ge=1)
    """The number of such individuals in the first generation. If neither count nor share is set, they fill
    the rest of it."""
    share: float | None = Field(None, gt=0, le=1)
    """The fraction of the first generation that they make up. Use it instead of count."""

    def compute_count(self, population_size: int) -> int:
        """Return the number of individuals that `count` or `share` asks for, or 0 if neither is set."""
        if self.count:
            return self.count
        return max(1, round(self.share * population_size)) if self.share else 0


class PairExperiment(PairTask, PairedExperiment, RobotExperiment):
    """The pair task, and the algorithm that evolves individuals on it."""

    kind: Annotated[Literal["pairs"], CaseInsensitive] = "pairs"
    """The kind of experiment. In "pairs", two robots capture targets alone or together."""
    evolution: PairEvolutionConfig = PairEvolutionConfig.model_validate({})
    """These settings give the size of the population and the length of a run."""
    variation: Variation = Variation.model_validate({})
    """These settings decide how a child differs from its parent."""
    founders: dict[Name, Founders] = Field({}, max_length=32)
    """The first generation starts with these saved controllers, as in leaders = { controller = "leader",
    share = 0.5 }. Its other individuals are random."""
    opponents: dict[Name, SavedController] = Field({}, max_length=32)
    """The best robot is also re-tested with each of these saved controllers as its partner, as in
    leader.controller = "leader"."""

    @classmethod
    def prepare_overrides(cls, config: dict[str, Any], overrides: dict[str, Any], origin: Path) -> None:
        """Embed the genomes of each named controller, so that a run resumes without their files."""
        for key, name in list(overrides.items()):
            if re.fullmatch(r"(founders|opponents)\.[^.]+\.controller", key) and isinstance(name, str):
                controller = load_controller(name, origin.parent)
                if not isinstance(controller.network, SigmoidNetwork):
                    raise InputError(
                        f"{origin}: {key} is {name!r}, a foraging controller. Name one of a pair."
                    )
                overrides[key.removesuffix("controller") + "genomes"] = to_hex(controller.genomes)

    @property
    def simulation_key(self) -> Hashable:
        return self.model_dump_json(include=set(PairTask.model_fields))

    @property
    def robot_count(self) -> int:
        return ROBOT_COUNT

    def get_network(self) -> SigmoidNetwork:
        return self.network_shape

    def create_evaluator(self, backend: Backend | None = None) -> PairEvaluator:
        # These import numba, which loading an experiment does not need.
        from messor.evolution.pairs.evaluator import PairEvaluator
        from messor.sim.pairs.simulator import PairSimulator

        return PairEvaluator(PairSimulator(self, backend))

    def decode_genomes(self, saved_controller: SavedController) -> NDArray[np.float32]:
        """Return the (genomes, genes) weights of a founder or an opponent."""
        return from_hex(saved_controller.genomes, self.network_shape.gene_count, np.float32)

    @property
    def founder_names(self) -> list[str]:
        """The key in `founders`, or RANDOM_FOUNDER_NAME, of each individual of the first generation."""
        population_size = self.evolution.population
        counts = {name: founders.compute_count(population_size) for name, founders in self.founders.items()}
        remainder_name = next((name for name, count in counts.items() if not count), RANDOM_FOUNDER_NAME)
        counts[remainder_name] = population_size - sum(counts.values())
        return [name for name, count in counts.items() for _ in range(count)]

    @property
    def size_description(self) -> str:
        evolution = self.evolution
        return (
            f"{evolution.population} individuals x {self.pairing.partners} partners x "
            f"{evolution.trials} trials x {evolution.generations} generations"
        )

    @property
    def final_metrics(self) -> dict[str, MetricSpec]:
        """The rewards, fractions and binary results of a run. docs/studies.md defines them."""
        reward_metrics = [
            "fitness",
            "first_reward",
            "second_reward",
            "first_with_itself",
            "second_with_itself",
        ]
        fraction_metrics = [
            "shared_share",
            "leadership",
            "specialist_time",
            "held",
            "kept",
            "survivors_time",
            "changes",
        ]
        binary_metrics = ["specialist_pair", "leader_follower", "turning", "non_cooperative", "cooperative"]
        reward_metrics += [f"with_{name}" for name in self.opponents]
        binary_metrics += [f"from_{name}" for name in self.founders]
        return (
            dict.fromkeys(reward_metrics, MetricSpec(self.full_reward))
            | dict.fromkeys(fraction_metrics, MetricSpec())
            | dict.fromkeys(binary_metrics, MetricSpec(is_binary=True))
        )

    @property
    def curve_metrics(self) -> dict[str, MetricSpec]:
        fraction_metrics = [
            f"{statistic}_{metric}"
            for statistic in ("best", "mean")
            for metric in ("shared_share", "leadership")
        ]
        return dict.fromkeys(["best", "mean"], MetricSpec(self.full_reward)) | dict.fromkeys(
            fraction_metrics, MetricSpec()
        )

    def estimate_robot_steps(self, generation_count: int) -> int:
        return generation_count * self.match_count * self.evolution.trials * self.trial.steps * ROBOT_COUNT

    @property
    def retest_robot_steps(self) -> int:
        # Selection takes about three times evolution.retest_trials, and three pairs are always re-tested.
        return (6 + len(self.opponents)) * self.evolution.retest_trials * self.trial.steps * ROBOT_COUNT

    def create_benchmark_config(self) -> Self:
        """Return the same task with a small population and short trials."""
        task_settings = {key: self.to_dict()[key] for key in PairTask.model_fields}
        size_settings = {
            "trial": {"steps": min(self.trial.steps, _MAX_BENCHMARK_STEPS)},
            "evolution": {"population": 32, "trials": 1},
            "pairing": {"partners": 2},
        }
        return self.model_validate(task_settings | size_settings)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        """Reject a generation that exceeds the size limits."""
        gene_count = self.evolution.population * self.network_shape.gene_count
        check_size(gene_count, MAX_POPULATION_GENES, "genes", "evolution.population")
        trial_count = self.match_count * self.evolution.trials
        check_size(trial_count, MAX_GENERATION_TRIALS, "trials", "evolution.population or evolution.trials")
        return self

    @model_validator(mode="after")
    def _check_saved_controllers(self) -> Self:
        """Reject founders and opponents whose genomes do not fit the network."""
        gene_count = self.network_shape.gene_count
        for key, saved_controllers in (("founders", self.founders), ("opponents", self.opponents)):
            for name, saved_controller in saved_controllers.items():
                if set(map(len, saved_controller.genomes)) != {_HEX_DIGITS_PER_WEIGHT * gene_count}:
                    raise ValueError(
                        f"{key}.{name}: {saved_controller.controller} does not have the "
                        f"{gene_count} weights that `network` asks for. Make them agree."
                    )
                self.decode_genomes(saved_controller)
        return self

    @model_validator(mode="after")
    def _check_founders(self) -> Self:
        """Reject founders whose counts are ambiguous, or do not fit the population."""
        has_count_and_share = any(founders.count and founders.share for founders in self.founders.values())
        if has_count_and_share or RANDOM_FOUNDER_NAME in self.founders:
            raise ValueError(
                f"founders: give each a count or a share, and a name other than {RANDOM_FOUNDER_NAME!r}."
            )
        founder_names = self.founder_names
        if len(founder_names) != self.evolution.population or not self.founders.keys() <= set(founder_names):
            raise ValueError(
                f"founders: they do not fit a population of {self.evolution.population}. Lower a count or a "
                "share, and leave at most one without either."
            )
        return self
