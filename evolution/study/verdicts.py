"""Decides whether a study's results reproduce a claim. docs/studies.md describes the rule."""

from typing import NamedTuple

import numpy as np

from messor.evolution.experiment import MetricSpec
from messor.evolution.study.comparison import Comparison, Sample
from messor.evolution.study.design import Claim, Study
from messor.evolution.study.results import Results
from messor.evolution.study.statistics import (
    ALPHA,
    Effect,
    apply_holm_correction,
    compare_proportions,
    compute_binomial_test,
    compute_rank_sum_test,
    compute_sign_test,
)

REPRODUCED = "reproduced"
CONTRADICTED = "contradicted"
INCONCLUSIVE = "inconclusive"
NOT_RUN = "not run"
EQUIVALENCE_MARGIN = 0.1  # as a fraction of the metric's full scale


class ComparisonResult(NamedTuple):
    """The verdict on one comparison, with its test and Holm-adjusted p-value if both sides have runs."""

    comparison: str
    verdict: str
    runs: list[int]  # of each side that is a condition
    effect: Effect | None = None
    p_holm: float | None = None


class ClaimResult(NamedTuple):
    """The verdict on a claim. `scale` describes the number and size of the runs behind it."""

    claim: Claim
    verdict: str
    scale: str
    comparison_results: list[ComparisonResult]


def get_sample_values(results: Results, sample: Sample) -> list[float]:
    """Return the metric of `sample` from each finished run that has it."""
    run_results = (result for name in sample.match_conditions(results) for result in results[name].values())
    values = (result.get_metric(sample.measure) for result in run_results)
    return [value for value in values if value is not None]


def evaluate_claim(study: Study, claim: Claim, results: Results) -> ClaimResult:
    """Test each comparison of `claim`, with Holm's correction across them, and combine their verdicts."""
    comparisons = [Comparison.from_text(text) for text in claim.comparisons]
    specs = [comparison.validate_names(study.experiments) for comparison in comparisons]
    effects = [_compute_effect(*pair, results) for pair in zip(comparisons, specs, strict=True)]
    # A comparison that lacks runs still counts, so that a partial study is judged no more leniently.
    adjusted_p_values = (
        apply_holm_correction([effect.p if effect else 1.0 for effect in effects]) if effects else []
    )
    comparison_results = []
    for text, comparison, spec, effect, adjusted_p in zip(
        claim.comparisons, comparisons, specs, effects, adjusted_p_values, strict=True
    ):
        run_counts = [len(get_sample_values(results, sample)) for sample in comparison.samples]
        if effect:
            margin = EQUIVALENCE_MARGIN * (spec.full_scale or 1)
            comparison_results.append(
                ComparisonResult(
                    text,
                    _classify_effect(comparison.relation, effect, adjusted_p, margin),
                    run_counts,
                    effect,
                    adjusted_p,
                )
            )
        else:
            comparison_results.append(ComparisonResult(text, NOT_RUN, run_counts))
    verdict = _combine_verdicts({result.verdict for result in comparison_results})
    return ClaimResult(claim, verdict, _describe_scale(study, comparisons, results), comparison_results)


def _combine_verdicts(verdicts: set[str]) -> str:
    """Return CONTRADICTED if any is, else the common verdict, else INCONCLUSIVE, or NOT_RUN if empty."""
    if not verdicts:
        return NOT_RUN
    if CONTRADICTED in verdicts:
        return CONTRADICTED
    return next(iter(verdicts)) if len(verdicts) == 1 else INCONCLUSIVE


def _compute_effect(comparison: Comparison, spec: MetricSpec, results: Results) -> Effect | None:
    """Run the test that suits `comparison`. Returns None if one of its samples is empty."""
    left_values = get_sample_values(results, comparison.left)
    if not left_values:
        return None
    if not isinstance(comparison.right, Sample):
        one_sample_test = compute_binomial_test if spec.is_binary else compute_sign_test
        return one_sample_test(left_values, comparison.factor * comparison.right)
    right_values = get_sample_values(results, comparison.right)
    if not right_values:
        return None
    two_sample_test = compare_proportions if spec.is_binary else compute_rank_sum_test
    return two_sample_test(left_values, comparison.factor * np.array(right_values))


def _classify_effect(relation: str, effect: Effect, adjusted_p: float, margin: float) -> str:
    """Return the verdict on one comparison. Two sides are equivalent if the interval is within `margin`."""
    is_greater = adjusted_p < ALPHA and effect.superiority > 0.5
    is_less = adjusted_p < ALPHA and effect.superiority < 0.5
    is_equivalent = effect.low >= -margin and effect.high <= margin
    is_supported, is_refuted = {
        ">": (is_greater, is_less),
        "<": (is_less, is_greater),
        "=": (is_equivalent, is_greater or is_less),
        "!=": (is_greater or is_less, is_equivalent),
    }[relation]
    if is_supported:
        return REPRODUCED
    return CONTRADICTED if is_refuted else INCONCLUSIVE


def _describe_scale(study: Study, comparisons: list[Comparison], results: Results) -> str:
    """Return the number and size of the runs that `comparisons` use, as text."""
    condition_names = {
        name
        for comparison in comparisons
        for sample in comparison.samples
        for name in sample.match_conditions(results)
    }
    phrases = [
        f"{len(results[condition.name])} runs of {condition.experiment.size_description}"
        for condition in study.conditions
        if condition.name in condition_names and condition.runs
    ]
    return "; ".join(dict.fromkeys(phrases)) or "no runs"
