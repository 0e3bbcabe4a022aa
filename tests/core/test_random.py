import numpy as np

from messor.core.random import RandomStream, create_rng, generate_trial_seeds, hash_splitmix, to_signed_unit


def test_trial_seeds_differ_by_seed_stream_and_index():
    keys = [
        (seed, stream, index) for seed in (0, 1, 2**63 - 1) for stream in RandomStream for index in (0, 1)
    ]
    seeds = np.concatenate([generate_trial_seeds(seed, stream, 50, index) for seed, stream, index in keys])
    assert seeds.dtype == np.uint64
    assert len(np.unique(seeds)) == 50 * len(keys)


def test_stream_is_independent_of_earlier_draws():
    expected = create_rng(7, RandomStream.BREEDING, 3).random(5)
    create_rng(7, RandomStream.BREEDING, 2).random(100)
    assert np.array_equal(create_rng(7, RandomStream.BREEDING, 3).random(5), expected)


def test_fewer_trial_seeds_are_a_prefix_of_more():
    assert np.array_equal(
        generate_trial_seeds(7, RandomStream.RETEST, 100)[:10],
        generate_trial_seeds(7, RandomStream.RETEST, 10),
    )


def test_splitmix_matches_reference_outputs_for_seed_zero():
    words = hash_splitmix(np.zeros(1, np.uint64), np.arange(3, dtype=np.uint64))
    assert words.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_signed_unit_includes_minus_one_but_not_one():
    assert to_signed_unit(np.array([0, 2**63, 2**64 - 1], np.uint64)).tolist() == [-1, 0, 1 - 2**-52]
