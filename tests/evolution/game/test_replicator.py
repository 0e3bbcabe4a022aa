"""Tests replicator dynamics against known equilibria, and finite populations against them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from messor.evolution.experiment_loader import load_experiment
from messor.evolution.game.replicator import compute_velocity, find_equilibrium, find_rest_points
from messor.evolution.registry import start_run

TABLE_5 = np.array([[1265, 5000, 3480], [5000, 100, 2750], [3480, 2750, 2755]], float)
ROCK_PAPER_SCISSORS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], float)


def test_table_5_equilibrium_matches_exact_fractions():
    point = find_equilibrium(TABLE_5)
    assert point.frequencies == pytest.approx(np.array([76400, 43637, 97990]) / 218027, abs=1e-12)
    assert point.payoff == pytest.approx(655836200 / 218027)
    assert (point.stability, point.invaders) == ("stable", [])
    assert point.eigenvalues == pytest.approx([-1158.213, -148.341], abs=1e-3)
    edge_points = [
        edge_point
        for edge_point in find_rest_points(TABLE_5)
        if np.count_nonzero(edge_point.frequencies) == 2
    ]
    assert [edge_point.frequencies[0] for edge_point in edge_points] == pytest.approx([980 / 1727, 145 / 588])
    assert [(edge_point.stability, edge_point.invaders) for edge_point in edge_points] == [
        ("saddle", [2]),
        ("saddle", [1]),
    ]


@pytest.mark.parametrize(
    ("payoffs", "frequencies", "stability"),
    [
        ([[3, 0], [5, 1]], [0, 1], "stable"),  # prisoner's dilemma
        ([[-1, 2], [0, 1]], [0.5, 0.5], "stable"),  # hawk and dove
        ([[4, 0], [3, 3]], [0, 1], "stable"),  # stag hunt: the safe one has the larger basin
        ([[1, 0], [0, 1]], [0.5, 0.5], "unstable"),
        (ROCK_PAPER_SCISSORS, [1 / 3] * 3, "neutral"),
        (np.where(ROCK_PAPER_SCISSORS > 0, 2, ROCK_PAPER_SCISSORS), [1 / 3] * 3, "stable"),
        (np.where(ROCK_PAPER_SCISSORS < 0, -2, ROCK_PAPER_SCISSORS), [1 / 3] * 3, "unstable"),
        ([[0, -1, 2], [1, 0, -3], [-2, 3, 0]], [1 / 2, 1 / 3, 1 / 6], "neutral"),
        (np.ones((3, 3)), [1 / 3] * 3, "neutral"),
        ([[0, 0, 3], [0, 0, 3], [1, 1, 0]], [0.375, 0.375, 0.25], "neutral"),  # one strategy twice
    ],
)
def test_textbook_game_has_known_equilibrium(payoffs, frequencies, stability):
    point = find_equilibrium(np.array(payoffs, float))
    assert point.frequencies == pytest.approx(frequencies, abs=1e-6)
    assert point.stability == stability


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 5), st.integers(0, 2**32))
def test_rest_points_of_random_game_match_finite_differences(strategy_count, seed):
    payoffs = np.random.default_rng(seed).normal(size=(strategy_count, strategy_count))
    points = find_rest_points(payoffs)
    for point in points:
        assert np.abs(compute_velocity(payoffs, point.frequencies)).max() < 1e-9
        steps = 1e-6 * (np.eye(strategy_count)[:-1] - np.eye(strategy_count)[-1])
        jacobian = (
            compute_velocity(payoffs, point.frequencies + steps)
            - compute_velocity(payoffs, point.frequencies - steps)
        ) / 2e-6
        assert np.poly(jacobian[:, :-1]) == pytest.approx(np.poly(point.eigenvalues), abs=1e-6)
    # A game in general position has an odd number of symmetric Nash equilibria.
    assert sum(not point.invaders for point in points) % 2 == 1
    equilibrium = find_equilibrium(payoffs, points)
    assert (payoffs @ equilibrium.frequencies).max() == pytest.approx(equilibrium.payoff)
    assert find_equilibrium(1e6 * payoffs + 5e6).frequencies == pytest.approx(
        equilibrium.frequencies, abs=1e-8
    )


def test_continuum_far_from_time_average_is_listed():
    points = find_rest_points(np.array([[0, 2, 2], [0, 2, 2], [1, 0, 0]], float))
    interior_points = [point.frequencies for point in points if point.frequencies.all()]
    assert len(interior_points) == 1
    assert (
        np.abs(compute_velocity(np.array([[0, 2, 2], [0, 2, 2], [1, 0, 0]]), interior_points[0])).max() < 1e-9
    )


def evolve_final_frequencies(run_count, overrides):
    """Return the (runs, strategies) final frequencies of independent runs of bernard_game."""
    frequencies = []
    for seed in range(run_count):
        run = start_run(load_experiment("bernard_game", overrides), seed)
        while not run.finished:
            run.step()
        frequencies.append(run.frequencies)
    return np.array(frequencies)


def test_small_population_fixates_and_large_one_stays_polymorphic():
    small = evolve_final_frequencies(8, {"evolution.population": 20})
    large = evolve_final_frequencies(3, {"evolution.population": 100})
    assert (small[:, 2] == 1).mean() > 0.5
    assert large.min() > 0
    assert large.mean(axis=0) == pytest.approx([0.340, 0.219, 0.441], abs=0.15)


INHERITED_PARTNERS = {
    "pairing": {"method": "inherited", "scored": "both"},
    "selection": {"method": "pairs", "parents": 8, "best_matches": 3},
    "evolution.generations": 400,
    "variation.every": 1,
}


def test_inherited_partners_converge_to_both_roles():
    assert (
        evolve_final_frequencies(
            3, INHERITED_PARTNERS | {"game.start": "turner", "variation.chance": 0.05}
        ).tolist()
        == [[0.5, 0.5, 0]] * 3
    )


def test_inherited_partners_converge_to_single_strategy_with_highest_payoff():
    payoffs = np.where(TABLE_5 == 2755, 6000, TABLE_5).tolist()
    assert (
        evolve_final_frequencies(
            3, INHERITED_PARTNERS | {"game.payoffs": payoffs, "variation.chance": 0.1}
        ).tolist()
        == [[0, 0, 1]] * 3
    )
