"""Reproducible random streams, each determined by a seed, a stream identifier and an index."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class RandomStream(IntEnum):
    """Identifies the independent streams of one seed, so that evaluation never reuses training trials.

    The values are part of every stored result, and must not change.
    """

    BREEDING = 0
    SCORING = 1
    SUCCESSIVE_HALVING = 2
    RETEST = 3
    EVALUATION = 4
    SELECTION = 5
    PERTURBATIONS = 6
    NOISE = 7
    ORDER = 8


def create_rng(seed: int, stream: RandomStream, index: int = 0) -> np.random.Generator:
    """Return a new generator for `stream` of `seed`. `index` selects a substream, such as a generation."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(stream, index))))


def generate_trial_seeds(seed: int, stream: RandomStream, count: int, index: int = 0) -> NDArray[np.uint64]:
    """Return (count,) trial seeds. Those of a smaller `count` are a prefix of those of a larger one."""
    return create_rng(seed, stream, index).bit_generator.random_raw(count)


def hash_splitmix(seed: Any, counter: Any) -> Any:
    """Return output number `counter` of the SplitMix64 generator that starts from `seed`.

    The arguments are uint64 arrays, or uint64 scalars in a kernel.
    """
    z = seed + (counter + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def to_signed_unit(word: Any) -> Any:
    """Map the top 53 bits of the uint64 `word` uniformly to a float in [-1, 1)."""
    return (word >> np.uint64(11)) * 2.0**-52 - 1.0
