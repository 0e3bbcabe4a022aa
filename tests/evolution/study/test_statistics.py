"""Tests the statistical tests against worked examples, enumeration and SciPy."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from messor.evolution.study.statistics import (
    apply_holm_correction,
    compare_proportions,
    compute_binomial_test,
    compute_rank_sum_test,
    compute_sign_test,
)

# Hollander and Wolfe, Nonparametric Statistical Methods, table 4.1: permeability of a membrane.
AT_TERM = [0.80, 0.83, 1.89, 1.04, 1.45, 1.38, 1.91, 1.64, 0.73, 1.46]
EARLY = [1.15, 0.88, 0.90, 0.74, 1.21]
few_examples = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def test_rank_sum_matches_textbook_example():
    effect = compute_rank_sum_test(AT_TERM, EARLY)
    assert effect.p == pytest.approx(0.2544, abs=5e-5)
    assert effect.superiority == pytest.approx(35 / 50)
    assert effect[1:4] == pytest.approx((0.305, -0.15, 0.76))


@few_examples
@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 2**32))
def test_rank_sum_matches_enumeration_for_small_samples(left_size, right_size, seed):
    rng = np.random.default_rng(seed)
    left = rng.normal(0.5, size=left_size)
    right = rng.normal(size=right_size)
    null_statistics = np.array(
        [
            sum(ranks) - left_size * (left_size - 1) // 2
            for ranks in itertools.combinations(range(left_size + right_size), left_size)
        ]
    )
    differences = sorted(a - b for a in left for b in right)
    statistic = sum(difference > 0 for difference in differences)
    critical_value = sum(np.mean(null_statistics <= count) < 0.025 for count in range(left_size * right_size))
    bounds = [-math.inf, *differences, math.inf]
    effect = compute_rank_sum_test(left, right)
    assert effect.p == pytest.approx(
        min(1, 2 * min(np.mean(null_statistics <= statistic), np.mean(null_statistics >= statistic)))
    )
    assert (effect.low, effect.high) == pytest.approx((bounds[critical_value], bounds[-1 - critical_value]))


@pytest.mark.parametrize(
    ("run_count", "digits", "method"), [(20, 9, "exact"), (20, 1, "asymptotic"), (80, 9, "asymptotic")]
)
def test_rank_sum_matches_scipy(run_count, digits, method):
    left, right = (np.random.default_rng(0).random((2, run_count)) + np.array([[0.15], [0]])).round(digits)
    expected = stats.mannwhitneyu(left, right, method=method)
    effect = compute_rank_sum_test(left, right)
    assert (effect.p, effect.superiority) == pytest.approx(
        (expected.pvalue, expected.statistic / run_count**2)
    )


def test_constant_samples_have_no_effect():
    assert compute_rank_sum_test([0] * 10, [0] * 10) == (1, 0, 0, 0, 0.5)


def test_small_tied_samples_are_not_significant():
    assert compute_rank_sum_test([0, 0, 0], [0.1, 0.1, 0.1]).p == pytest.approx(2 / 20)
    assert compute_rank_sum_test([0, 0, 0], [0, 0, 0])[2:4] == (-math.inf, math.inf)


def test_shift_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    effects = [
        compute_rank_sum_test(rng.exponential(size=8) + 0.3, rng.exponential(size=8)) for _ in range(300)
    ]
    assert 0.92 < np.mean([effect.low <= 0.3 <= effect.high for effect in effects]) < 0.98


def test_sign_test_matches_hand_calculation():
    effect = compute_sign_test([0.85, *np.linspace(0.91, 0.99, 9)], 0.9)
    assert effect.p == pytest.approx(2 * (1 + 10) / 1024)
    assert effect[1:] == pytest.approx((0.045, 0.01, 0.08, 0.9))
    assert compute_sign_test([1, 1, 1], 0.9)[2:4] == (-math.inf, math.inf)


def test_holm_correction_matches_hand_calculation():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx(
        [0.04, 0.09, 0.09, 0.025, 0.6]
    )


@few_examples
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_correction_matches_step_down_procedure(p_values):
    ordered = sorted(p_values)
    rejected_indices = itertools.takewhile(
        lambda i: ordered[i] * (len(ordered) - i) < 0.05, range(len(ordered))
    )
    rejected = [
        p for p, adjusted in zip(p_values, apply_holm_correction(p_values), strict=True) if adjusted < 0.05
    ]
    assert sorted(rejected) == [ordered[i] for i in rejected_indices]


def make_binary_sample(success_count, run_count):
    return [1.0] * success_count + [0.0] * (run_count - success_count)


def test_proportion_comparison_matches_worked_examples():
    # Fisher's tea-tasting experiment.
    assert compare_proportions(make_binary_sample(3, 4), make_binary_sample(1, 4)).p == pytest.approx(34 / 70)
    # Newcombe (1998), method 10.
    effect = compare_proportions(make_binary_sample(56, 70), make_binary_sample(48, 80))
    assert (effect.shift, effect.low, effect.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_binomial_test_needs_eleven_successes_to_exceed_seventy_percent():
    effect = compute_binomial_test(make_binary_sample(11, 11), 0.7)
    assert effect.p == pytest.approx(2 * 0.7**11)
    assert (effect.low + 0.7, effect.high + 0.7) == pytest.approx((0.025 ** (1 / 11), 1))
    assert compute_binomial_test(make_binary_sample(11, 11), 0.72).p > 0.05
    assert compute_binomial_test(make_binary_sample(10, 11), 0.7).p > 0.05
