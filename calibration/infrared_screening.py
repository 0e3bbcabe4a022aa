"""Checks of one infrared sensor's readings that need no fit."""

import numpy as np
from numpy.typing import NDArray

from messor.calibration.data.infrared_samples import Samples
from messor.calibration.fits.infrared_model import Mounting, estimate_initial_model
from messor.core.angles import wrap_angle

MIN_ECHO = 0.05  # relative to the range of counts
MAX_SPIKE_FRACTION = 0.1
_MIN_DISTANCE_COUNT = 3
_MIN_DISTANCE_ONLY_COUNT = 6
_MIN_BEARING_COUNT = 8
_MIN_BEARING_RANGE_DEG = 40
_MAX_FIXED_BEARING_RANGE_DEG = 2
_MIN_FIXED_BEARING_LOBE = 0.5
_SPIKE_RATIO = 4
_DISTANCE_ONLY_SPIKE_RATIO = 10


def has_single_bearing(samples: Samples) -> bool:
    """Return whether all `samples` have the same bearing, or none has any."""
    deviations_deg = wrap_angle(samples.bearing_deg - samples.bearing_deg[0], 360)
    return not np.ptp(deviations_deg) > _MAX_FIXED_BEARING_RANGE_DEG


def find_spikes(samples: Samples) -> NDArray[np.bool_]:
    """Return the mask of the few readings, such as 65535, that a wide gap separates from all others."""
    # At one bearing, a steep curve leaves wide gaps of its own between the nearest readings.
    ratio = _DISTANCE_ONLY_SPIKE_RATIO if has_single_bearing(samples) else _SPIKE_RATIO
    is_spike = np.zeros(len(samples.reading), bool)
    for readings in (samples.reading, -samples.reading):
        heights = readings - np.quantile(readings, MAX_SPIKE_FRACTION)
        top_heights = np.sort(heights)[-1 - int(MAX_SPIKE_FRACTION * len(heights)) :]
        is_gap = (top_heights[:-1] > 0) & (top_heights[1:] > ratio * top_heights[:-1])
        if is_gap.any():
            is_spike |= heights > top_heights[np.argmax(is_gap)]
    return is_spike


def find_coverage_error(samples: Samples, mounting: Mounting) -> str | None:
    """Return the reason why one robot's `samples` cannot determine its sensor, if there is one."""
    min_distance_count = _MIN_DISTANCE_ONLY_COUNT if mounting.is_distance_only else _MIN_DISTANCE_COUNT
    if len(np.unique(samples.distance_cm.round(1))) < min_distance_count:
        return f"it was read at fewer than {min_distance_count} distances (from line {samples.line[0]})"
    if mounting.is_distance_only:
        wall_samples = samples._replace(diameter_cm=np.zeros(len(samples.reading)))
        lobe, _ = estimate_initial_model(samples, mounting).compute_lobe(wall_samples)
        if mounting.sensor and lobe.min() < _MIN_FIXED_BEARING_LOBE:
            return (
                f"bearing_deg is {samples.bearing_deg[0]:g}, but the sensor points at "
                f"{mounting.sensor.bearing_deg:g}. If the obstacle was on its axis, remove that column"
            )
    else:
        bearings = np.unique(samples.bearing_deg.round() % 360)
        range_deg = 360 - np.diff(bearings, append=bearings[0] + 360).max()
        if len(bearings) < _MIN_BEARING_COUNT or range_deg < _MIN_BEARING_RANGE_DEG:
            return (
                f"it was read at fewer than {_MIN_BEARING_COUNT} bearings, or within "
                f"{_MIN_BEARING_RANGE_DEG} degrees. Add bearings, or give only one to fit the distance curve"
            )
    low, high = np.quantile(samples.reading, (0.05, 0.99))
    if high - low < MIN_ECHO * mounting.span:
        return f"it reads about {np.median(samples.reading):.0f} at all distances, so it may be dead"
    return None
