"""Tests pairing, selection, mutation and lineage of paired populations, without a simulator."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from messor.core.errors import InputError
from messor.evolution.experiment_loader import load_experiment
from messor.evolution.pairs.lineage import Lineage
from messor.evolution.pairs.population import Population
from messor.evolution.pairs.run import PairRun

ALGORITHM_OVERRIDES = {
    "elitist": {},
    "focal": {"pairing.scored": "focal"},
    "proportionate": {"selection.method": "proportionate"},
    "two": {"evolution.populations": 2},
    "two focal": {"evolution.populations": 2, "pairing.scored": "focal"},
    "two proportionate": {"evolution.populations": 2, "selection.method": "proportionate"},
    "inherited": {"pairing.method": "inherited", "selection.parents": 8},
    "pairs": {"pairing.method": "inherited", "selection.method": "pairs", "selection.parents": 8},
}


def create_population(name, seed=0, overrides=None):
    """Return a population whose genomes hold their founder's index and their number of mutations."""
    experiment = load_experiment("specialisation", ALGORITHM_OVERRIDES[name] | (overrides or {}))
    founders = np.column_stack([np.arange(40), np.zeros(40)]).astype(np.float32)
    return Population(experiment, seed, lambda _: founders, lambda genomes, *_: np.add(genomes, (0, 1)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(list(ALGORITHM_OVERRIDES)), st.integers(0, 2**32))
def test_each_individual_is_scored_five_times_without_self_matches(name, seed):
    population = create_population(name, seed)
    rng = np.random.default_rng(seed)
    for _ in range(3):
        _, matches = population.ask()
        assert np.array_equal(matches, population.ask()[1])
        scored = matches[:, :1] if "focal" in name else matches
        assert Counter(scored.ravel().tolist()) == dict.fromkeys(range(40), 5)
        assert (matches[:, 0] != matches[:, 1]).all()
        if "two" in name:
            assert ((matches < 20).sum(axis=1) == 1).all()
            assert 0.25 < (matches[:, 0] < 20).mean() < 0.75
        rewards = rng.random(matches.shape)
        expected_means = [
            rewards[:, : scored.shape[1]][scored == individual].mean() for individual in range(40)
        ]
        assert population.tell(rewards) == pytest.approx(expected_means)


def test_elitism_keeps_best_half_with_one_child_each():
    population = create_population("elitist")
    population.tell(population.ask()[1].astype(float))
    assert sorted(population.ask()[0].tolist()) == [
        [best, mutations] for best in range(20, 40) for mutations in (0, 1)
    ]


def test_two_populations_are_selected_separately():
    population = create_population("two")
    population.tell(population.ask()[1].astype(float))
    founders = population.ask()[0][:, 0]
    assert (set(founders[:20]), set(founders[20:])) == (set(range(10, 20)), set(range(30, 40)))


def test_roulette_is_proportional_and_mutates_all_individuals():
    offspring = []
    for seed in range(100):
        population = create_population("proportionate", seed)
        population.tell((population.ask()[1] % 4).astype(float))
        offspring += population.ask()[0].tolist()
    founders, mutations = np.transpose(offspring)
    assert (mutations == 1).all()
    assert np.bincount(founders.astype(int) % 4) / 4000 == pytest.approx([0, 1 / 6, 2 / 6, 3 / 6], abs=0.025)


def test_roulette_with_zero_rewards_selects_each_individual_once():
    population = create_population("proportionate")
    population.tell(np.zeros(population.ask()[1].shape))
    assert population.ask()[0][:, 0].tolist() == list(range(40))


def test_best_matches_excludes_lowest_rewards():
    for best_matches, expected in ((5, False), (3, True)):
        population = create_population("elitist", overrides={"selection.best_matches": best_matches})
        matches = population.ask()[1]
        rewards = np.ones(matches.shape)
        rewards[matches == 7] = [0, 0, 1.5, 1.5, 1.5]
        population.tell(rewards)
        assert (7 in population.last.parents) == expected


def test_pair_selection_keeps_partners_and_matches_their_children():
    population = create_population("pairs")
    matches = population.ask()[1]
    best_matches = matches[:4]  # from one round, so they are disjoint
    rewards = np.ones(matches.shape)
    rewards[:4] = 100
    population.tell(rewards)
    genomes, matches = population.ask()
    match_counts = Counter(frozenset(genomes[match, 0]) for match in matches[20:])
    assert match_counts == {frozenset(pair): 20 for pair in best_matches}
    assert {frozenset(genomes[match, 0]) for match in matches[:20]} - set(match_counts), "no strangers"


@pytest.mark.parametrize("rewards", [np.zeros((3, 2)), np.full((100, 2), np.nan), np.full((100, 2), -1.0)])
def test_tell_rejects_invalid_rewards(rewards):
    population = create_population("proportionate")
    with pytest.raises(RuntimeError):
        population.tell(rewards)
    population.ask()
    with pytest.raises(ValueError, match=r"^rewards (has shape|contains)"):
        population.tell(rewards)


def create_parents_and_children(**variation):
    """Return the weights of 500 parents and those of their children."""
    run = PairRun(
        load_experiment("specialisation", {"evolution.population": 1000, "variation": variation}), 0
    )
    run.population.tell(np.zeros(run.population.ask()[1].shape))
    genomes = run.population.ask()[0]
    return genomes[::2], genomes[1::2]


def test_jump_mutation_sets_weight_to_either_bound():
    parents, mutants = create_parents_and_children(step="jump")
    changed = mutants[parents != mutants]
    assert len(changed) / parents.size == pytest.approx(0.005, rel=0.1)
    assert set(changed) == {-1, 1}
    assert abs(changed.mean()) < 0.1
    assert parents.std() == pytest.approx(3**-0.5, rel=0.01)


def test_early_mutation_probability_ends_after_configured_generation():
    for generations, expected in ((2, 0.1), (1, 0.005)):
        parents, mutants = create_parents_and_children(
            early={"generations": generations, "chance_per_gene": 0.1}
        )
        assert (parents != mutants).mean() == pytest.approx(expected, rel=0.1)


def test_gaussian_mutation_has_configured_deviation_and_is_clipped():
    parents, mutants = create_parents_and_children(step="gaussian", deviation=0.08, chance_per_gene=0.1)
    assert np.abs(mutants).max() == 1
    steps = (mutants - parents)[(parents != mutants) & (np.abs(parents) < 0.6)]
    assert steps.std() == pytest.approx(0.08, rel=0.03)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_pruned_lineage_matches_full_pedigree(seed):
    rng = np.random.default_rng(seed)
    lineage = Lineage()
    pedigree = np.vstack([np.full(6, -1), rng.integers(6, size=(79, 6))])
    for generation, parents in enumerate(pedigree):
        lineage.add_generation(parents, np.column_stack([np.arange(6) + 10.0 * generation, np.zeros((6, 3))]))
    assert Lineage.from_state(lineage.to_state()) == lineage
    assert lineage.is_consistent(6)
    assert sum(map(len, lineage.generations)) < 200
    for individual in range(6):
        expected = []
        ancestor = individual
        for generation in reversed(range(80)):
            expected.append(ancestor + 10 * generation)
            ancestor = pedigree[generation, ancestor]
        assert [entry.reward for entry in lineage.get_ancestors(individual)] == expected[::-1]


@pytest.mark.parametrize(
    ("overrides", "message_pattern"),
    [
        ({"evolution.population": 41}, "multiple of 2"),
        ({"selection.parents": 7}, "should divide"),
        ({"evolution.population": 42, "evolution.populations": 2}, "21 parents"),
        ({"selection.method": "proportionate", "pairing.method": "inherited"}, "no parent survives"),
        ({"selection.method": "pairs", "evolution.populations": 2}, "populations = 1"),
        ({"pairing.method": "inherited", "pairing.strangers": 5}, "no partner to inherit"),
        ({"selection.best_matches": 6}, "at most pairing.partners"),
        ({"evolution.population": 100_000}, "over the limit"),
        ({"founders.a": {"controller": "leader", "count": 41}}, "do not fit"),
        ({"founders.a.controller": "leader", "founders.b.controller": "follower"}, "do not fit"),
        ({"founders.a.controller": "leader", "network.hidden": 4}, "does not have the 206 weights"),
        ({"founders.a.controller": "leader:2"}, "has 1 genomes"),
        ({"founders.a.controller": "nowhere.json"}, "nowhere.json"),
        ({"tokens.small": 3}, "unknown key 'tokens'"),
    ],
)
def test_inconsistent_settings_raise_input_error(overrides, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        load_experiment("specialisation", overrides)
