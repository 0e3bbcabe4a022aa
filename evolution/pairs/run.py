"""A run on the pair task."""

from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from messor.controllers.controller_file import Controller
from messor.core.config import Settings
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.pairs.best_pair import PairMeasurement, measure_pair, select_best_pair
from messor.evolution.pairs.evaluator import PairEvaluator
from messor.evolution.pairs.experiment import HELD_GENERATIONS, RANDOM_FOUNDER_NAME, PairExperiment
from messor.evolution.pairs.lineage import Lineage
from messor.evolution.pairs.pairing import get_match_indices
from messor.evolution.pairs.population import Genomes, Population, StoredGeneration
from messor.evolution.run import (
    DEFAULT_COMPONENTS,
    GENERATIONS_TABLE_NAME,
    LINEAGE_TABLE_NAME,
    EvaluationRequest,
    Run,
    RunComponents,
    check_consistency,
)
from messor.sim.pairs.scoring import LEADER_FOLLOWER, NON_COOPERATIVE, TURNING, Captures, classify_strategy
from messor.sim.pairs.simulator import PairSimulator

_ROLE_TRIAL_COUNT = 16  # the trials that decide which robot of the champion is the leader
_NO_PARENT = -1


class Champion(Settings):
    """The best pair of a generation, and its re-tests."""

    pair: list[int] = Field(min_length=2, max_length=2)
    """The indices of the two individuals. The first is the one that more often reaches a target first."""
    retest: PairMeasurement
    """The pair's means over trials that were not used to select it."""
    other_pairs: dict[str, float]
    """The mean rewards of each robot with a copy of itself, and of the first with each opponent."""


class PairRun(Run[PairExperiment]):
    """Evolves individuals on the pair task, and records their lineage."""

    table_names = (GENERATIONS_TABLE_NAME, LINEAGE_TABLE_NAME)

    def __init__(
        self, experiment: PairExperiment, seed: int, components: RunComponents = DEFAULT_COMPONENTS
    ) -> None:
        super().__init__(experiment, seed, components)
        self.population = Population(experiment, seed, self._create_founders, self._mutate_genomes)
        self.lineage = Lineage()
        self.champion: Champion | None = None

    @cached_property
    def simulator(self) -> PairSimulator:
        """The kernel's simulator, which is created when it is first needed."""
        return PairSimulator(self.experiment, self.components.backend)

    @property
    def robot_steps(self) -> int:
        return self.simulator.robot_steps

    @property
    def columns(self) -> list[str]:
        return list(self.experiment.curve_metrics)

    @property
    def finished(self) -> bool:
        return self.champion is not None

    @property
    def strategies(self) -> list[str]:
        """The strategy of each generation's best individual, over its trials with all its partners."""
        return [
            classify_strategy(shared_share, leadership) for _, _, shared_share, leadership, *_ in self.history
        ]

    def ask(self) -> EvaluationRequest:
        """Return the next generation's matches, with separate trial seeds for each match."""
        genomes, matches = self.population.ask()
        trial_count = len(matches) * self.experiment.evolution.trials
        seeds = generate_trial_seeds(self.seed, RandomStream.SCORING, trial_count, self.generations + 1)
        simulate_captures = PairEvaluator(self.simulator).simulate_captures
        return EvaluationRequest(simulate_captures, genomes[matches], seeds.reshape(len(matches), -1))

    def tell(self, result: Captures) -> None:
        """Select parents by the rewards in `result`, and record the generation's history and lineage."""
        experiment = self.experiment
        population = self.population
        if self.generations:
            parents = population.parent_indices
        else:
            parents = np.full(experiment.evolution.population, _NO_PARENT)
        rewards = population.tell(result.compute_rewards(experiment).mean(axis=1))
        captures = result.group_by_individual(*get_match_indices(experiment, population.last.matches))
        shared_share = captures.shared_fraction
        leadership = captures.leadership
        self.champion = None
        self.lineage.add_generation(
            parents, np.column_stack([rewards, shared_share, leadership, captures.first_arrival_fraction])
        )
        best_index = np.argmax(rewards)
        self._append_history(
            [
                rewards[best_index],
                rewards.mean(),
                shared_share[best_index],
                leadership[best_index],
                shared_share.mean(),
                leadership.mean(),
            ]
        )

    def _create_founders(self, rng: np.random.Generator) -> Genomes:
        """Return the first generation: copies of the saved founders, and uniformly random genomes."""
        names = np.array(self.experiment.founder_names)
        genomes = rng.uniform(-1, 1, (len(names), self.experiment.network_shape.gene_count)).astype(
            np.float32
        )
        for name in set(names) - {RANDOM_FOUNDER_NAME}:
            saved_genomes = self.experiment.decode_genomes(self.experiment.founders[name])
            genomes[names == name] = saved_genomes[np.arange((names == name).sum()) % len(saved_genomes)]
        return genomes

    def _mutate_genomes(self, genomes: Genomes, generation: int, rng: np.random.Generator) -> Genomes:
        """Return mutated copies of `genomes`, as children in `generation`."""
        variation = self.experiment.variation
        children = genomes.copy()
        is_mutated = rng.random(genomes.shape) < variation.get_mutation_probability(generation)
        if variation.step == "jump":
            children[is_mutated] = rng.choice([-1, 1], is_mutated.sum())
        else:
            children[is_mutated] = np.clip(rng.normal(genomes[is_mutated], variation.deviation), -1, 1)
        return children

    def finish(self) -> PairMeasurement:
        """Select the best pair of the last generation, and return its re-test on independent trials."""
        self.champion = self.champion or self._select_champion()
        return self.champion.retest

    def is_outperformed_by(self, controller: Controller) -> bool:
        seeds = generate_trial_seeds(self.seed, RandomStream.RETEST, self.experiment.evolution.retest_trials)
        return measure_pair(self.simulator, controller.genomes, seeds).is_significantly_above(self.finish())

    def _select_champion(self) -> Champion:
        """Select the best pair of the last generation, and re-test it and its robots with other partners."""
        experiment = self.experiment
        generation = self.population.last
        trial_count = experiment.evolution.retest_trials
        pair = select_best_pair(self.simulator, generation, trial_count, self.seed)
        seeds = generate_trial_seeds(self.seed, RandomStream.RETEST, trial_count)
        if (
            measure_pair(self.simulator, generation.genomes[pair], seeds[:_ROLE_TRIAL_COUNT]).first_share
            < 0.5
        ):
            pair.reverse()
        first, second = generation.genomes[pair]
        other_pairs = {"first_with_itself": (first, first), "second_with_itself": (second, second)}
        for name, opponent in experiment.opponents.items():
            other_pairs[f"with_{name}"] = (first, experiment.decode_genomes(opponent)[0])
        return Champion(
            pair=pair,
            retest=measure_pair(self.simulator, generation.genomes[pair], seeds),
            other_pairs={
                name: measure_pair(self.simulator, np.array(genomes), seeds).fitness
                for name, genomes in other_pairs.items()
            },
        )

    @property
    def best_pair(self) -> list[int]:
        """The indices of the champion, or of the highest-scoring match before `finish`."""
        if self.champion:
            return self.champion.pair
        generation = self.population.last
        return generation.matches[np.argmax(generation.rewards.sum(axis=1))].tolist()

    def controller(self) -> Controller:
        genomes = self.population.last.genomes[self.best_pair]
        return Controller(self.experiment.network_shape, genomes, self.experiment.to_dict(), self.origin)

    def get_founder_name(self, individual: int) -> str:
        """Return the name of the founder from which `individual` of the last generation descends."""
        return self.experiment.founder_names[self.lineage.get_ancestors(individual)[0].individual]

    def outcome(self) -> dict[str, float]:
        """Return the champion's re-test and statistics of the strategies over time, or {} before `finish`."""
        if not self.champion:
            return {}
        retest = self.champion.retest
        strategies = np.array(self.strategies)
        is_specialist = strategies == LEADER_FOLLOWER
        founder = self.get_founder_name(
            max(self.lineage.generations[-1], key=lambda ancestor: ancestor.reward).individual
        )
        metrics = {
            "fitness": retest.fitness,
            "first_reward": retest.rewards[0],
            "second_reward": retest.rewards[1],
            "shared_share": retest.shared_share,
            "leadership": retest.leadership,
            "specialist_pair": retest.strategy == LEADER_FOLLOWER,
            **self.champion.other_pairs,
            "leader_follower": is_specialist[-1],
            "turning": strategies[-1] == TURNING,
            "non_cooperative": strategies[-1] == NON_COOPERATIVE,
            "cooperative": strategies[-1] != NON_COOPERATIVE,
            "specialist_time": is_specialist.mean(),
            "held": is_specialist[-HELD_GENERATIONS:].mean(),
            "kept": is_specialist[is_specialist.argmax() :].mean() if is_specialist.any() else None,
            "survivors_time": is_specialist.mean() if is_specialist[-1] else None,
            "changes": (strategies[1:] != strategies[:-1]).sum() / self.generations,
            **{f"from_{name}": founder == name for name in self.experiment.founders},
        }
        return {name: float(value) for name, value in metrics.items() if value is not None}

    def get_tables(self) -> dict[str, list[dict[str, Any]]]:
        """Return the history with each generation's strategy, and the ancestors of the best pair."""
        rows = zip(super().get_tables()[GENERATIONS_TABLE_NAME], self.strategies, strict=True)
        founders = [self.get_founder_name(individual) for individual in self.best_pair]
        lineage = [
            {"robot": robot, "founder": founder, "generation": generation, **ancestor._asdict()}
            for robot, (individual, founder) in enumerate(zip(self.best_pair, founders, strict=True), 1)
            for generation, ancestor in enumerate(self.lineage.get_ancestors(individual), 1)
        ]
        return {
            GENERATIONS_TABLE_NAME: [row | {"strategy": name} for row, name in rows],
            LINEAGE_TABLE_NAME: lineage,
        }

    def to_state_dict(self) -> dict[str, Any]:
        """Return the history, the last generation, the lineage and the champion."""
        return super().to_state_dict() | {
            "champion": self.champion and self.champion.to_dict(),
            **self.population.last.to_state_dict(),
            "lineage": self.lineage.to_state(),
            "founder_order": list(self.experiment.founders),
        }

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], source: object, components: RunComponents = DEFAULT_COMPONENTS
    ) -> Self:
        """Restore a run, with its founders in their original order."""
        checkpoint = _PairCheckpoint.validate_dict(state, source)
        # The order of the founders numbers the first generation, and a JSON tool may have sorted them.
        founders = checkpoint.experiment.founders
        ordered_founders = {
            name: founders[name] for name in checkpoint.founder_order if name in founders
        } | founders
        run = cls._from_checkpoint(
            checkpoint.experiment.model_copy(update={"founders": ordered_founders}), checkpoint, components
        )
        run.population.last_generation = checkpoint.to_generation(
            checkpoint.experiment, checkpoint.experiment.network_shape.gene_count
        )
        run.champion = checkpoint.champion
        run.lineage = Lineage.from_state(checkpoint.lineage)
        return run


class _PairCheckpoint(StoredGeneration):
    """The content of a pair run's run.json."""

    experiment: PairExperiment
    """The settings of the run."""
    champion: Champion | None
    """The champion of the last generation, if the run is finished."""
    founder_order: list[str] = Field([])
    """The keys of the experiment's founders, in their original order."""
    lineage: list[list[Annotated[list[float], Field(min_length=6, max_length=6)]]]
    """The fields of each `Ancestor` in each generation."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        """Reject fields whose sizes or values do not match the experiment."""
        experiment = self.experiment
        population_size = experiment.evolution.population
        self.check_history(len(experiment.curve_metrics))
        self.to_generation(experiment, experiment.network_shape.gene_count)
        check_consistency(
            {
                "lineage": len(self.lineage) == len(self.history)
                and Lineage.from_state(self.lineage).is_consistent(population_size),
                "champion": not self.champion
                or (
                    set(self.champion.pair) <= set(range(population_size))
                    and len(self.champion.retest.rewards) == 2
                ),
            }
        )
        return self
