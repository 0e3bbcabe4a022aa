"""What the sensor kinds share: noise, per-trial errors, and the conversion of a reading to a signal."""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import INPUT_ONE
from messor.core.angles import Floats
from messor.core.random import hash_splitmix, to_signed_unit
from messor.core.simd.geometry import clamp
from messor.core.simd.jit import jit_inline
from messor.core.simd.vector import Lanes, fma, to_int
from messor.sim.robots.profile import Profile
from messor.sim.teams.kernel.noise import advance_rng, to_uniform_noise
from messor.sim.teams.kernel.state import RNG_INCREMENT, RNG_STATE, Signals, get_signal_indices

# Each stream has this many counters of a trial's seed. The other stages use counters below it.
_STREAM_LENGTH = 2**48


class ErrorStream(IntEnum):
    """Identifies the per-trial errors of each component. The values are part of every result."""

    GROUND = 1
    LIGHT = 2
    WHEEL_LAG = 3
    TYRE_GRIP = 4
    COMMAND_DELAY = 5
    INFRARED_NOISE = 6


def sample_trial_errors(seeds: NDArray[np.uint64], stream: ErrorStream, shape: tuple[int, ...]) -> Floats:
    """Return (trials, *shape) uniform samples from -1 to 1, which depend on each trial's seed alone."""
    counters = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(stream * _STREAM_LENGTH)
    return np.reshape(to_signed_unit(hash_splitmix(seeds[:, None], counters)), (len(seeds), *shape))


def get_signal_table(profile: Profile, kind: str) -> NDArray[np.int64]:
    """Return the (sensors, signals) signal indices of the named sensors under the profile's key `kind`."""
    sensors = getattr(profile, kind) or {}
    rows = [get_signal_indices(profile, sensor.get_signal_names(name)) for name, sensor in sensors.items()]
    return np.array(rows, np.int64) if rows else np.empty((0, 0), np.int64)


@jit_inline
def sample_noise(signals: Signals) -> Lanes:
    """Advance the trial's generator, and return a uniform sample from -1 to 1."""
    signals.rng[RNG_STATE] = advance_rng(signals.rng[RNG_STATE], signals.rng[RNG_INCREMENT])
    return to_uniform_noise(signals.rng[RNG_STATE])


@jit_inline
def to_signal(reading: Lanes) -> Lanes:
    """Clamp `reading` to the range from 0 to 1, and round it to an integer from 0 to 255."""
    return to_int(fma(clamp(reading, 0.0, 1.0), float(INPUT_ONE), 0.5))
