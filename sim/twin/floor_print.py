"""The errors of a printed floor, as the twin's ground sensors see it."""

from typing import NamedTuple, Self

import numpy as np

from messor.core.angles import Floats

_MAX_LOG_GAMMA = 0.15  # moves a shade of 0.5 by about 0.05
_MAX_BLOTCH_ERROR = 0.02  # of each wave, on a shade of 0.5
_WAVE_COUNT = 3
_MAX_CYCLES_PER_SIDE = 4


class FloorPrint(NamedTuple):
    """A printer's tone curve, and its uneven ink as a sum of plane waves. Black and white are exact."""

    gamma: float
    amplitudes: Floats  # (waves,)
    frequencies: Floats  # (waves, 2) cycles per side of the arena, along x and y
    phases: Floats  # (waves,) in cycles

    @classmethod
    def from_rng(cls, rng: np.random.Generator, severity: float) -> Self:
        """Return a random print, whose errors are scaled by `severity`."""
        return cls(
            np.exp(severity * _MAX_LOG_GAMMA * rng.uniform(-1, 1)),
            severity * _MAX_BLOTCH_ERROR * rng.random(_WAVE_COUNT),
            _MAX_CYCLES_PER_SIDE * rng.uniform(-1, 1, (_WAVE_COUNT, 2)),
            rng.random(_WAVE_COUNT),
        )

    def apply_to_shades(self, shades: Floats, positions: Floats) -> Floats:
        """Return the (...) printed values of `shades`, at (..., 2) `positions` in sides of the arena."""
        blotches = np.sin(2 * np.pi * (positions @ self.frequencies.T + self.phases)) @ self.amplitudes
        return np.asarray(shades.clip(0) ** self.gamma + compute_grayness(shades) * blotches)


def compute_grayness(shades: Floats) -> Floats:
    """Return 1 for a shade of 0.5, falling linearly to 0 for black and for white."""
    return np.asarray(np.maximum(1 - np.abs(2 * shades - 1), 0))
