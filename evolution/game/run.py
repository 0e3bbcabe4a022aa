"""A run on a payoff matrix. A genome has one gene, which is the index of its strategy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from messor.controllers.controller_file import Controller
from messor.core.errors import InputError
from messor.evolution.game.experiment import GameExperiment
from messor.evolution.game.replicator import find_equilibrium
from messor.evolution.pairs.population import Genomes, Population, StoredGeneration
from messor.evolution.run import DEFAULT_COMPONENTS, EvaluationRequest, Run, RunComponents, check_consistency


@dataclass(frozen=True)
class MatchPayoffs:
    """The payoffs of both partners in each match."""

    payoffs: NDArray[np.float64]  # (matches, 2)


class GameRun(Run[GameExperiment]):
    """Evolves strategies with the pairing and selection of the pair task."""

    has_controller = False

    def __init__(
        self, experiment: GameExperiment, seed: int, components: RunComponents = DEFAULT_COMPONENTS
    ) -> None:
        super().__init__(experiment, seed, components)
        self.population = Population(experiment, seed, self._create_founders, self._mutate_genomes)
        self._payoffs = np.array(experiment.game.payoffs)

    @property
    def columns(self) -> list[str]:
        """The best and mean payoff, then each strategy's frequency among the selected parents."""
        return list(self.experiment.curve_metrics)

    @property
    def finished(self) -> bool:
        return self.generations >= self.experiment.evolution.generations

    @property
    def frequencies(self) -> list[float]:
        """The frequency of each strategy among the parents that the last generation selected."""
        return self.history[-1][2:]

    def ask(self) -> EvaluationRequest:
        """Return the next generation's matches. They need no seeds, since payoffs are deterministic."""
        genomes, matches = self.population.ask()
        no_seeds = np.empty((len(matches), 0), np.uint64)
        return EvaluationRequest(self._get_payoffs, genomes[matches], no_seeds)

    def _get_payoffs(self, pairs: Genomes, _seeds: object) -> MatchPayoffs:
        """Return the payoffs of (matches, 2, 1) genomes."""
        strategies = pairs[..., 0].astype(np.intp)
        return MatchPayoffs(self._payoffs[strategies, strategies[:, ::-1]])

    def tell(self, result: MatchPayoffs) -> None:
        """Select parents by the payoffs in `result`, and record the frequencies of their strategies."""
        mean_payoffs = self.population.tell(result.payoffs)
        strategies = self.population.last.genomes[:, 0].astype(np.intp)
        counts = np.bincount(strategies[self.population.last.parents], minlength=len(self._payoffs))
        self._append_history([mean_payoffs.max(), mean_payoffs.mean(), *counts / counts.sum()])

    def _create_founders(self, _: np.random.Generator) -> Genomes:
        """Return the first generation, in which every individual has the start strategy."""
        game = self.experiment.game
        start_index = game.strategies.index(game.start) if game.start else 0
        return np.full((self.experiment.evolution.population, 1), start_index, np.float32)

    def _mutate_genomes(self, genomes: Genomes, generation: int, rng: np.random.Generator) -> Genomes:
        """Switch some of `genomes` to a random other strategy, if `generation` has mutations."""
        variation = self.experiment.variation
        if (generation - 1) % variation.every:
            return genomes
        strategy_count = len(self._payoffs)
        is_mutated = rng.random(genomes.shape) < variation.chance
        offsets = np.where(is_mutated, rng.integers(1, strategy_count, genomes.shape), 0)
        return ((genomes + offsets) % strategy_count).astype(np.float32)

    def finish(self) -> str:
        """Return the final frequency of each strategy as text."""
        frequencies = zip(self.experiment.game.strategies, self.frequencies, strict=True)
        return ", ".join(f"{frequency:.0%} {name}" for name, frequency in frequencies)

    def outcome(self) -> dict[str, float]:
        """Return the final mean payoff and frequencies, and their distance from the equilibrium."""
        return {
            "fitness": self.history[-1][1],
            **dict(zip(self.columns[2:], self.frequencies, strict=True)),
            "all_present": float(min(self.frequencies) > 0),
            "distance": float(np.linalg.norm(self.frequencies - find_equilibrium(self._payoffs).frequencies)),
        }

    def controller(self) -> Controller:
        """Raise InputError, since strategies have no controller."""
        raise InputError("A run on a payoff matrix has no controller. Use `messor report` to see it.")

    def to_state_dict(self) -> dict[str, Any]:
        return super().to_state_dict() | self.population.last.to_state_dict()

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], source: object, components: RunComponents = DEFAULT_COMPONENTS
    ) -> Self:
        checkpoint = _GameCheckpoint.validate_dict(state, source)
        run = cls._from_checkpoint(checkpoint.experiment, checkpoint, components)
        run.population.last_generation = checkpoint.to_generation(checkpoint.experiment, 1)
        return run


class _GameCheckpoint(StoredGeneration):
    """The content of a game run's run.json."""

    experiment: GameExperiment
    """The settings of the run."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        """Reject fields whose sizes or values do not match the experiment."""
        self.check_history(len(self.experiment.curve_metrics))
        genes = self.to_generation(self.experiment, 1).genomes
        check_consistency(
            {"genomes": bool(np.isin(genes, range(len(self.experiment.game.strategies))).all())}
        )
        return self
