"""The settings of pairing and selection, which the pair task and matrix games share."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from messor.core.config import CaseInsensitive, Integer, Settings
from messor.evolution.experiment import MAX_GENERATION_TRIALS, EvolutionConfig, Experiment, check_size


class PopulationConfig(EvolutionConfig):
    """The size and length of a run whose individuals are scored in pairs."""

    population: Integer = Field(40, ge=2, le=100_000, multiple_of=2)
    """The number of individuals that are scored in each generation, including surviving parents."""
    populations: Integer = Field(1, ge=1, le=2)
    """With 2, the population is split into halves. Each half is selected separately, and its individuals
    are paired only with those of the other half."""


class Pairing(Settings):
    """How individuals are paired."""

    partners: Integer = Field(5, ge=1, le=1000)
    """The number of matches that score each individual in a generation."""
    method: Annotated[Literal["random", "inherited"], CaseInsensitive] = "random"
    """With "random", all partners are random. With "inherited", an individual is paired with its parent's
    best partner and with that partner's children."""
    strangers: Integer = Field(1, ge=0)
    """The number of partners that are still random when the method is "inherited"."""
    scored: Annotated[Literal["both", "focal"], CaseInsensitive] = "both"
    """With "both", a match scores both partners. With "focal", it scores only the individual that drew the
    partner, which takes twice as many matches."""

    @property
    def scored_side_count(self) -> int:
        """The number of individuals that each match scores."""
        return 2 if self.scored == "both" else 1


class Selection(Settings):
    """How parents are selected."""

    method: Annotated[Literal["elitist", "proportionate", "pairs"], CaseInsensitive] = "elitist"
    """With "elitist", the best individuals survive and have children, which is (mu + lambda) selection.
    With "proportionate", children replace everyone, and parents are drawn in proportion to their rewards.
    "pairs" is like "elitist", but the two partners of a good match survive together."""
    parents: Integer | None = Field(None, ge=1, examples=[20])
    """The number of parents (mu). It must divide the population, since all parents have equally many
    children. If it is not set, half of the population are parents."""
    best_matches: Integer | None = Field(None, ge=1, examples=[3])
    """Selection counts only this number of each individual's best matches. If it is not set, all matches
    count."""


class PairedExperiment(Experiment):
    """The base of experiments whose individuals are scored in pairs."""

    evolution: PopulationConfig = PopulationConfig.model_validate({})
    """These settings give the size of the population and the length of a run."""
    pairing: Pairing = Pairing.model_validate({})
    """These settings decide which individuals are paired with each other."""
    selection: Selection = Selection.model_validate({})
    """These settings decide how parents are selected."""

    @property
    def parent_count(self) -> int:
        """The number of parents in a generation. Proportionate selection draws one for each child."""
        if self.selection.method == "proportionate":
            return self.evolution.population
        return self.selection.parents or self.evolution.population // 2

    @property
    def match_count(self) -> int:
        """The number of matches in a generation."""
        return self.evolution.population * self.pairing.partners // self.pairing.scored_side_count

    @model_validator(mode="after")
    def _check_pairing_and_selection(self) -> Self:
        """Reject combinations of population, pairing and selection settings that cannot work together."""
        evolution = self.evolution
        pairing = self.pairing
        selection = self.selection
        check_size(
            self.match_count, MAX_GENERATION_TRIALS, "matches", "evolution.population or pairing.partners"
        )
        keeps_pairs = pairing.method == "inherited" or selection.method == "pairs"
        if selection.method == "proportionate":
            if selection.parents or keeps_pairs:
                raise ValueError(
                    'selection.method is "proportionate", in which no parent survives. Remove '
                    'selection.parents, and use pairing.method = "random".'
                )
        elif evolution.population % self.parent_count or self.parent_count == evolution.population:
            raise ValueError(
                f"selection.parents is {self.parent_count}. It should divide evolution.population "
                f"({evolution.population}) and be less."
            )
        if (keeps_pairs or evolution.populations == 2) and self.parent_count % 2:
            raise ValueError(
                f"there are {self.parent_count} parents, which cannot be split in two. Make "
                "selection.parents, or half of evolution.population, an even number."
            )
        if keeps_pairs and (evolution.populations == 2 or pairing.scored == "focal"):
            raise ValueError(
                "inherited partners and selection of pairs need evolution.populations = 1 and "
                'pairing.scored = "both".'
            )
        if pairing.method == "inherited" and pairing.strangers >= pairing.partners:
            raise ValueError(
                f"pairing.strangers is {pairing.strangers}, which leaves no partner to inherit. Make it less "
                f"than pairing.partners ({pairing.partners})."
            )
        if (selection.best_matches or 0) > pairing.partners:
            raise ValueError(
                f"selection.best_matches is {selection.best_matches}. Use at most pairing.partners "
                f"({pairing.partners})."
            )
        return self
