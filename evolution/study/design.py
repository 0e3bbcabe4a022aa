"""A study with every setting resolved: its conditions, its claims and the seeds of its runs."""

import fnmatch
import hashlib
import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from messor.core.config import (
    Integer,
    Name,
    Settings,
    format_unknown_name,
)
from messor.core.errors import InputError
from messor.evolution.experiment import Experiment
from messor.evolution.registry import AnyExperiment
from messor.evolution.study.comparison import NAME_CHARACTERS, Comparison

MAX_CONDITIONS = 2_000
MAX_RUNS_PER_CONDITION = 2_000
MAX_RUNS = 100_000
# A seed of 12 hexadecimal digits fits the 15 decimal digits that a spreadsheet keeps.
_SEED_HEX_DIGITS = 12
_MAX_NAME_BYTES = 200


class Claim(Settings):
    """A statement that the study tests."""

    id: str = Field(min_length=1, max_length=40)
    """A short name for the claim, which the tables and the report show."""
    text: str = ""
    """The claim in words."""
    comparisons: list[str] = Field([], max_length=MAX_CONDITIONS)
    """The comparisons that must all hold, such as "clones > mixed"."""
    departure: str = ""
    """This describes how the test of the claim differs from the original one."""


def _validate_directory_name(name: str) -> str:
    """Return the condition name `name`. Raises ValueError unless it is a valid directory name."""
    if not re.fullmatch(rf"(?!\.)[{NAME_CHARACTERS}]+", name) or len(name.encode()) > _MAX_NAME_BYTES:
        raise ValueError(
            f"the condition name {name!r} cannot name a directory. Use at most {_MAX_NAME_BYTES} bytes of "
            "letters, digits and _ . + -, and do not start with a dot."
        )
    return name


class Condition(Settings):
    """One experiment of a study, with the group and the factor levels that produced it."""

    name: Annotated[str, AfterValidator(_validate_directory_name)]
    """The group and the levels joined by hyphens, which also names the directory of the runs."""
    group: str
    """The name of the group, which is empty if the study has no groups."""
    levels: dict[str, str]
    """The name of the level of each factor that the group crosses."""
    runs: Integer = Field(ge=0, le=MAX_RUNS_PER_CONDITION)
    """The number of independent runs, which is 0 for a skipped condition."""
    experiment: AnyExperiment
    """The experiment with all overrides applied."""


class Study(Settings):
    """A study with every setting resolved, as study.json stores it."""

    title: str
    """The title of the report."""
    seed: Integer = Field(ge=0)
    """The seed from which each run's seed is derived."""
    departure: str
    """This describes how the study differs from the original one."""
    conditions: list[Condition] = Field(min_length=1)
    """The conditions, in the order of the tables."""
    claims: list[Claim]
    """The claims to test."""
    figures: dict[Name, list[str]] = Field({})
    """The names of the conditions that each figure shows."""

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """The experiment of each condition, by the condition's name."""
        return {condition.name: condition.experiment for condition in self.conditions}

    def with_conditions(self, conditions: list[Condition]) -> Study:
        """Return a copy with other `conditions` of the same names, and so without the cached experiments."""
        fields = {name: getattr(self, name) for name in Study.model_fields}
        return Study.model_construct(None, **fields | {"conditions": conditions})

    def derive_seed(self, condition: Condition, run_number: int) -> int:
        """Return the seed of a run.

        It depends on the condition's name, so adding conditions changes no seed.
        """
        digest = hashlib.sha256(f"{self.seed} {condition.name} {run_number}".encode()).hexdigest()
        return int(digest[:_SEED_HEX_DIGITS], 16)

    def list_runs(self, patterns: Sequence[str] = ()) -> list[tuple[Condition, int]]:
        """Return each run's condition and number, for all conditions or those that match `patterns`.

        They are ordered by number, so that every condition gets its first run before any gets its second.
        """
        names = match_condition_names(patterns, self.experiments, "--only") if patterns else self.experiments
        run_ids = [
            (condition, run_number)
            for condition in self.conditions
            if condition.name in names
            for run_number in range(1, condition.runs + 1)
        ]
        return sorted(run_ids, key=lambda run_id: run_id[1])

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        """Reject duplicate names, too many runs, and claims or figures that name unknown conditions."""
        for noun, names in (
            ("conditions", [condition.name for condition in self.conditions]),
            ("claims", [claim.id for claim in self.claims]),
        ):
            if len(set(names)) < len(names):
                raise ValueError(f"two {noun} are called {max(names, key=names.count)!r}. Rename one.")
        if (run_count := sum(condition.runs for condition in self.conditions)) > MAX_RUNS:
            raise ValueError(
                f"there would be {run_count:,} runs, over the limit of {MAX_RUNS:,}. Split the study."
            )
        for claim in self.claims:
            for text in claim.comparisons:
                try:
                    Comparison.from_text(text).validate_names(self.experiments)
                except ValueError as error:
                    raise ValueError(f"claim {claim.id}, {text!r}: {error}") from None
        for figure, names in self.figures.items():
            for name in names:
                if name not in self.experiments:
                    raise ValueError(
                        f"figures.{figure}: {format_unknown_name('condition', name, self.experiments)}"
                    )
            if len({self.experiments[name].kind for name in names}) != 1:
                raise ValueError(f"figures.{figure}: name one or more conditions of one kind of experiment.")
        return self


def match_condition_names(patterns: Sequence[str], names: Collection[str], source: str) -> set[str]:
    """Return the `names` that match any of `patterns`. Raises InputError for a pattern without a match."""
    matched_names = set[str]()
    for pattern in patterns:
        if not (matches := fnmatch.filter(names, pattern.strip().lower())):
            raise InputError(
                f"{source}: {format_unknown_name('condition', pattern, names)} A * stands for any text."
            )
        matched_names.update(matches)
    return matched_names
