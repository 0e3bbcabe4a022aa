"""Tests the verdicts on claims, with synthetic results."""

import numpy as np
import pytest

from messor.controllers.controller_file import Provenance
from messor.evolution.study.config import load_study
from messor.evolution.study.design import Claim
from messor.evolution.study.results import Result
from messor.evolution.study.verdicts import evaluate_claim

STUDY = load_study("relatedness")
ORIGIN = Provenance(messor="0", model=1, seed=0, generation=2)
LOW_VARIANCE = np.linspace(0.49, 0.51, 10)
HIGH_VARIANCE = np.linspace(0.1, 0.9, 10)


def compute_verdict(comparisons, sample_a, sample_b):
    """Return the verdict on `comparisons`, in which A and B name conditions with these samples."""
    results = {condition.name: {} for condition in STUDY.conditions}
    for name, sample in (("1.0", sample_a), ("0.0", sample_b)):
        for run, value in enumerate(sample):
            results[name][run] = Result(ORIGIN, True, {"fitness": value}, {"best": np.array([0, value])})
    texts = [text.replace("A", "1.0").replace("B", "0.0") for text in comparisons]
    return evaluate_claim(STUDY, Claim(id="C", comparisons=texts), results).verdict


@pytest.mark.parametrize(
    ("comparison", "sample_a", "sample_b", "expected"),
    [
        ("A > B", LOW_VARIANCE + 0.2, LOW_VARIANCE, "reproduced"),
        ("A < B", LOW_VARIANCE + 0.2, LOW_VARIANCE, "contradicted"),
        ("A > B", HIGH_VARIANCE + 0.05, HIGH_VARIANCE, "inconclusive"),
        ("A > B", [0.9, 0.8, 0.7], [0.1, 0.2, 0.3], "inconclusive"),
        ("A > B", LOW_VARIANCE, [], "not run"),
        ("A = B", LOW_VARIANCE + 0.001, LOW_VARIANCE, "reproduced"),
        ("A = B", HIGH_VARIANCE + 0.001, HIGH_VARIANCE, "inconclusive"),
        ("A = B", [0.5, 0.5], [0.5, 0.5], "inconclusive"),
        ("A = B", LOW_VARIANCE + 0.11, LOW_VARIANCE, "contradicted"),
        ("A = B", LOW_VARIANCE, LOW_VARIANCE + 0.11, "contradicted"),
        ("A != B", LOW_VARIANCE, LOW_VARIANCE + 0.11, "reproduced"),
        ("A != B", LOW_VARIANCE + 0.001, LOW_VARIANCE, "contradicted"),
        ("A > 1.7 * B", LOW_VARIANCE * 1.9, LOW_VARIANCE, "reproduced"),
        ("A > 1.7 * B", LOW_VARIANCE * 1.2, LOW_VARIANCE, "contradicted"),
        ("A > value 0.4", LOW_VARIANCE, [], "reproduced"),
        ("A > value 0.6", LOW_VARIANCE, [], "contradicted"),
        ("A:best@2 > A:best@1", LOW_VARIANCE, [], "reproduced"),
        ("A:best@3 > A:best@1", LOW_VARIANCE, [], "not run"),
    ],
)
def test_verdict_of_single_comparison(comparison, sample_a, sample_b, expected):
    assert compute_verdict([comparison], sample_a, sample_b) == expected


def test_claim_requires_all_comparisons():
    sample_a = LOW_VARIANCE + 0.2
    sample_b = LOW_VARIANCE
    assert compute_verdict(["A > B", "B < A"], sample_a, sample_b) == "reproduced"
    assert compute_verdict(["A > B", "A > A"], sample_a, sample_b) == "inconclusive"
    assert compute_verdict(["A > B", "A > 0.5"], sample_a, sample_b) == "inconclusive"
    assert compute_verdict(["A > B", "A < B", "A > A"], sample_a, sample_b) == "contradicted"
    assert compute_verdict([], sample_a, sample_b) == "not run"


def test_holm_correction_applies_within_claim():
    sample_a = [0.6, 0.7, 0.8, 0.9]
    sample_b = [0.1, 0.2, 0.3, 0.4]  # P = 2/70
    assert compute_verdict(["A > B"], sample_a, sample_b) == "reproduced"
    assert compute_verdict(["A > B", "B < A"], sample_a, sample_b) == "inconclusive"


BERNARD_STUDY = load_study("bernard2016", scale="full")


def evaluate_comparison(comparison, **samples):
    """Evaluate `comparison` on bernard2016, with each sample value used for all metrics of a run."""
    results = {condition.name: {} for condition in BERNARD_STUDY.conditions}
    for name, sample in samples.items():
        for run, value in enumerate(sample):
            outcome = {"fitness": value, "cooperative": value}
            results[name.replace("_", "-")][run] = Result(ORIGIN, True, outcome, {})
    return evaluate_claim(BERNARD_STUDY, Claim(id="C", comparisons=[comparison]), results)


def test_pattern_pools_matching_conditions():
    comparison = "table1-*:cooperative > value 0.7"
    assert evaluate_comparison(comparison, table1_n20=[1] * 6).verdict == "inconclusive"
    pooled = evaluate_comparison(comparison, table1_n20=[1] * 6, table1_n100=[1] * 5, table3_n20=[0] * 9)
    assert (pooled.verdict, pooled.comparison_results[0].runs) == ("reproduced", [11])


def test_equivalence_margin_is_tenth_of_full_reward():
    for shift, expected in ((400, "reproduced"), (700, "contradicted")):
        samples = {"table1_n20": 5000 * LOW_VARIANCE, "table1_n40": 5000 * LOW_VARIANCE + shift}
        assert evaluate_comparison("table1-n20 = table1-n40", **samples).verdict == expected


def test_equal_proportions_in_small_samples_are_inconclusive():
    samples = {"table1_n20": [0] * 11, "table1_n40": [0] * 11}
    assert (
        evaluate_comparison("table1-n20:cooperative = table1-n40:cooperative", **samples).verdict
        == "inconclusive"
    )
