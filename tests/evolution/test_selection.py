"""Tests the selection operators against their distributions."""

import numpy as np
from scipy import stats

from messor.evolution.selection import select_roulette, select_truncation


def create_rng():
    return np.random.default_rng(0)


def test_roulette_is_proportional_and_excludes_zero_points():
    counts = np.bincount(
        select_roulette(np.array([0, 1, 0, 3, 6.0, 0]), (50_000,), create_rng()), minlength=6
    )
    assert not counts[[0, 2, 5]].any()
    assert stats.chisquare(counts[[1, 3, 4]], [5000, 15_000, 30_000]).pvalue > 0.01


def test_roulette_is_uniform_when_all_points_are_zero():
    assert (
        stats.chisquare(np.bincount(select_roulette(np.zeros(7), (7000,), create_rng()), minlength=7)).pvalue
        > 0.01
    )


def test_truncation_is_uniform_over_best_fraction():
    points = np.array([5, 9, 1, 0, 700, 2, 3, 8, 4, 6.0])
    counts = np.bincount(select_truncation(points, (9000,), create_rng(), 0.3), minlength=10)
    assert np.flatnonzero(counts).tolist() == [1, 4, 7]
    assert stats.chisquare(counts[[1, 4, 7]]).pvalue > 0.01


def test_truncation_breaks_ties_at_random():
    generator = create_rng()
    selected_indices = [select_truncation(np.zeros(10), (1,), generator, 0.1)[0] for _ in range(2000)]
    assert stats.chisquare(np.bincount(selected_indices, minlength=10)).pvalue > 0.01
