"""The distance curve of an infrared sensor, shared by the twin, calibration and the kernel's constants."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from messor.core.angles import Floats

MAX_RESPONSE_POINTS = 16


def compute_response(
    distance_cm: ArrayLike, range_cm: float, steepness: float, response: Sequence[float] | None = None
) -> Floats:
    """Return the signal, relative to the sensor's gain, from a perpendicular wall at each `distance_cm`.

    `response` holds the signal at the distances k * range_cm / len(response), which is interpolated
    linearly and is 0 from `range_cm`. Without it, `steepness` blends a quadratic and a quartic curve.
    """
    relative_distance = np.asarray(distance_cm, float) / range_cm
    if response is not None:
        return np.interp(relative_distance, np.linspace(0, 1, len(response) + 1), [*response, 0.0])
    quadratic = np.square(np.maximum(1 - relative_distance, 0))
    return quadratic * (1 + steepness * (quadratic - 1))
