"""The float array type and angle arithmetic for NumPy code outside the kernels."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def wrap_angle[Angles: (float, Floats)](angles: Angles, period: float = math.tau) -> Angles:
    """Return `angles` wrapped to [-period / 2, period / 2). Pass a `period` of 360 for degrees."""
    return (angles + period / 2) % period - period / 2
