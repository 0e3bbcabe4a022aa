"""Nonparametric tests on samples that have one value per run."""

import bisect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ALPHA = 0.05
# Beyond these sizes, the normal approximation replaces the exact distribution.
_MAX_EXACT_SAMPLE_SIZE = 50
_MAX_PERMUTATIONS = 1000


class Effect(NamedTuple):
    """The result of a test of how far the left sample lies above the right one."""

    p: float  # two-sided
    shift: float
    low: float  # of the shift's 95% interval, which is unbounded when runs are too few
    high: float
    superiority: float  # the probability that a left value exceeds a right one, counting ties as half


def compute_rank_sum_test(left: ArrayLike, right: ArrayLike) -> Effect:
    """Return Wilcoxon's rank-sum test, the Hodges-Lehmann shift, and the interval of shifts not rejected."""
    left_values = np.asarray(left, float)
    right_values = np.asarray(right, float)
    # Rounding keeps equal differences equal.
    differences = np.subtract.outer(left_values, right_values).round(12)
    distinct_differences = np.unique(differences)
    # The test's result is constant between two differences, so one shift represents each interval.
    candidate_shifts = np.concatenate(
        [
            [distinct_differences[0] - 1],
            (distinct_differences[1:] + distinct_differences[:-1]) / 2,
            [distinct_differences[-1] + 1],
        ]
    )

    def compute_p_value(shift: float, alternative: str) -> float:
        """Return the p-value of the test after `shift` is subtracted from the left sample."""
        pooled = np.concatenate([left_values - shift, right_values])
        if np.ptp(pooled) == 0:
            return 1.0
        has_ties = len(np.unique(pooled)) < len(pooled)
        method: Any = (
            "asymptotic"
            if has_ties or max(len(left_values), len(right_values)) > _MAX_EXACT_SAMPLE_SIZE
            else "exact"
        )
        if has_ties and math.comb(len(pooled), len(left_values)) <= _MAX_PERMUTATIONS:
            method = (
                stats.PermutationMethod(_MAX_PERMUTATIONS)
                if min(len(left_values), len(right_values)) > 1
                else "exact"
            )
        return float(
            stats.mannwhitneyu(
                left_values - shift, right_values, alternative=alternative, method=method
            ).pvalue
        )

    low_index = bisect.bisect(
        candidate_shifts, False, key=lambda shift: compute_p_value(shift, "greater") >= ALPHA / 2
    )
    high_index = bisect.bisect(
        candidate_shifts, False, key=lambda shift: compute_p_value(shift, "less") < ALPHA / 2
    )
    bounds = [-math.inf, *distinct_differences.tolist(), math.inf]
    return Effect(
        compute_p_value(0, "two-sided"),
        float(np.median(differences)),
        bounds[low_index],
        bounds[high_index],
        _compute_superiority(differences),
    )


def compute_sign_test(left: ArrayLike, value: float) -> Effect:
    """Test the median of `left` against `value`, with an interval from order statistics.

    Ties count against rejection.
    """
    differences = np.asarray(left, float) - value
    test = stats.quantile_test(differences, q=0, p=0.5)
    low, high = test.confidence_interval(1 - ALPHA)
    low = -math.inf if np.isnan(low) else float(low)
    high = math.inf if np.isnan(high) else float(high)
    return Effect(
        float(test.pvalue), float(np.median(differences)), low, high, _compute_superiority(differences)
    )


def compare_proportions(left: ArrayLike, right: ArrayLike) -> Effect:
    """Return Fisher's exact test of two samples of 0 and 1, and their difference with Newcombe's interval."""
    counts = [(int(np.sum(sample)), np.size(sample)) for sample in (left, right)]
    p_value = stats.fisher_exact([(successes, size - successes) for successes, size in counts]).pvalue
    left_rate, right_rate = (successes / size for successes, size in counts)
    (left_low, left_high), (right_low, right_high) = (
        stats.binomtest(*count).proportion_ci(1 - ALPHA, "wilson") for count in counts
    )
    shift = left_rate - right_rate
    low = shift - math.hypot(left_rate - left_low, right_high - right_rate)
    high = shift + math.hypot(left_high - left_rate, right_rate - right_low)
    return Effect(float(p_value), shift, low, high, (shift + 1) / 2)


def compute_binomial_test(left: ArrayLike, value: float) -> Effect:
    """Test the fraction of 1s in `left` against `value`, with the Clopper-Pearson interval."""
    success_count = int(np.sum(left))
    run_count = np.size(left)
    tails = (stats.binomtest(success_count, run_count, value, side).pvalue for side in ("less", "greater"))
    low, high = stats.binomtest(success_count, run_count).proportion_ci(1 - ALPHA)
    shift = success_count / run_count - value
    return Effect(min(1.0, 2 * float(min(tails))), shift, low - value, high - value, (shift + 1) / 2)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's method, which limits the family-wise error rate to ALPHA."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _compute_superiority(differences: ArrayLike) -> float:
    """Return the fraction of `differences` that are positive, counting each zero as half."""
    return float(np.mean(np.sign(differences)) + 1) / 2
