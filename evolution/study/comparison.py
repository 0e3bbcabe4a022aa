"""Parses the comparisons of a study file, such as `clones:large_share > 1.5 * mixed:large_share`."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from messor.core.config import format_unknown_name
from messor.evolution.experiment import Experiment, MetricSpec

_NUMBER = r"\d+(?:\.\d+)?"
# The content of a regular expression's character class for condition names. It allows every script.
NAME_CHARACTERS = r"a-z0-9_.+\-\u00a1-\U0010ffff"
_SAMPLE = rf"[*{NAME_CHARACTERS}]+(?::[a-z0-9_@]+)?"
_COMPARISON_PATTERN = re.compile(
    rf"({_SAMPLE}) *(!=|[<>=]) *(?:({_NUMBER}) *\* *)?(?:value +({_NUMBER})|({_SAMPLE}))"
)


class Sample(NamedTuple):
    """One metric from each run of a condition, or of all conditions that match a pattern with *."""

    condition: str
    measure: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `condition` or `condition:metric`. The default metric is fitness."""
        condition, _, measure = text.partition(":")
        return cls(condition, measure or "fitness")

    def match_conditions(self, names: Iterable[str]) -> list[str]:
        """Return those of the condition `names` that the sample includes."""
        return fnmatch.filter(names, self.condition)

    def validate_names(self, experiments: Mapping[str, Experiment]) -> MetricSpec:
        """Return the specification of the metric.

        Raises ValueError if `experiments` has no matching condition, or a matching one lacks the metric.
        """
        if not (names := self.match_conditions(experiments)):
            hint = ' For a number, write "value" before it.' if re.fullmatch(_NUMBER, self.condition) else ""
            raise ValueError(format_unknown_name("condition", self.condition, experiments) + hint)
        name, separator, generation = self.measure.partition("@")
        for experiment in map(experiments.__getitem__, names):
            available_metrics = experiment.curve_metrics if separator else experiment.final_metrics
            if name not in available_metrics:
                raise ValueError(format_unknown_name("measure", name, available_metrics))
        if separator and not (generation.isdigit() and int(generation) >= 1):
            raise ValueError(f"{self.measure} should end in a generation from 1, as in {name}@20.")
        return available_metrics[name]


class Comparison(NamedTuple):
    """A statement that `left` stands in `relation` (>, <, = or !=) to `factor` times `right`."""

    left: Sample
    relation: str
    factor: float
    right: Sample | float

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse a comparison in any letter case. Raises ValueError if it is malformed."""
        if not (match := _COMPARISON_PATTERN.fullmatch(unicodedata.normalize("NFC", text.strip().lower()))):
            raise ValueError(
                "write two conditions, or a condition and a value, around one of > < = !=, "
                'as in "clones > mixed" or "clones:large_share > value 0.5".'
            )
        left, relation, factor, value, right = match.groups()
        return cls(
            Sample.from_text(left),
            relation,
            float(factor or 1),
            float(value) if value else Sample.from_text(right),
        )

    @property
    def samples(self) -> list[Sample]:
        """The one or two sides that are samples, and not a fixed value."""
        return [side for side in (self.left, self.right) if isinstance(side, Sample)]

    def validate_names(self, experiments: Mapping[str, Experiment]) -> MetricSpec:
        """Return the specification that applies to both sides, or raise ValueError if they cannot be
        compared."""
        specs = [sample.validate_names(experiments) for sample in self.samples]
        if self.relation == "=" and any(spec.full_scale is None for spec in specs):
            raise ValueError("= allows a margin on a scale of 0 to 1. Use fitness, not points.")
        is_binary = self.factor == 1 and all(spec.is_binary for spec in specs)
        if is_binary and isinstance(self.right, float) and self.right > 1:
            raise ValueError(f"{self.left.measure} is yes or no, so compare it with a value from 0 to 1.")
        return MetricSpec(specs[0].full_scale, is_binary)
