"""The acceptance rule that every calibration fit must pass before it is written.

A fit excludes its outliers, and is then evaluated on held-out data. It is rejected if

1. more than MAX_OUTLIER_FRACTION of the data are outliers, or
2. its error exceeds both the fit's tolerance and MAX_NOISE_RATIO times the measurement noise, or
3. its error exceeds that of the model it replaces by more than MAX_REGRESSION_RATIO and the noise allow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.core.errors import InputError

MAX_OUTLIER_FRACTION = 0.2
MAX_NOISE_RATIO = 3.0
MAX_REGRESSION_RATIO = 1.1
# For Gaussian errors, 8 median magnitudes are 5.4 standard deviations.
OUTLIER_MEDIAN_RATIO = 8.0
_MAX_BAND_COUNT = 12
_MAX_LISTED_LABELS = 8
_WORST_LABEL_COUNT = 3


class FitRejectedError(InputError):
    """A fit failed the acceptance rule. The message names the cause and the data at fault."""


class Assessment(NamedTuple):
    """The held-out RMS errors of an accepted fit, in the unit of its measurements."""

    rms_before: float | None  # None if the fit replaces no model
    rms_after: float
    noise_rms: float


def compute_rms(errors: ArrayLike) -> float:
    """Return the root mean square of all elements of `errors`."""
    return float(np.sqrt(np.mean(np.square(errors))))


def find_outliers(
    errors: ArrayLike, min_error: float, median_ratio: float = OUTLIER_MEDIAN_RATIO
) -> NDArray[np.bool_]:
    """Return the mask of `errors` whose magnitude exceeds `min_error` and `median_ratio` times the median."""
    magnitudes = np.abs(errors)
    mask: NDArray[np.bool_] = magnitudes > max(min_error, median_ratio * float(np.median(magnitudes)))
    return mask


def select_held_out(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return the mask of the second of every three bands of `values`, such as distances."""
    band_starts = np.unique(values)
    if len(band_starts) > _MAX_BAND_COUNT:
        fractions = np.arange(_MAX_BAND_COUNT) / _MAX_BAND_COUNT
        band_starts = np.unique(np.quantile(values, fractions, method="lower"))
    return np.searchsorted(band_starts, values, "right") % 3 == 2


def format_labels(labels: Sequence[str]) -> str:
    """Join the distinct `labels` of rows or views for a message, and abbreviate a long list."""
    distinct_labels = list(dict.fromkeys(labels))
    listed = ", ".join(distinct_labels[:_MAX_LISTED_LABELS])
    omitted_count = len(distinct_labels) - _MAX_LISTED_LABELS
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def check_outlier_count(subject: str, outlier_labels: Sequence[str], total_count: int, advice: str) -> None:
    """Raise FitRejectedError if `outlier_labels` are more than MAX_OUTLIER_FRACTION of `total_count`."""
    if len(outlier_labels) > MAX_OUTLIER_FRACTION * total_count:
        raise FitRejectedError(
            f"The fit of {subject} is rejected: {len(outlier_labels)} of {total_count} measurements "
            f"disagree with the rest ({format_labels(outlier_labels)}). {advice}"
        )


def accept_fit(
    subject: str,
    *,
    errors_after: ArrayLike,
    errors_before: ArrayLike | None,
    labels: Sequence[str] | NDArray[np.str_],
    noise_rms: float,
    tolerance: float,
    unit: str,
    advice: str,
    is_unchanged: bool = False,
) -> Assessment:
    """Return the assessment of a fit, or raise FitRejectedError if its held-out error is too large.

    Args:
        subject: What was fitted, to follow "The fit of", such as "the sensor front".
        errors_after: (count,) errors of the fit on held-out data, without the outliers.
        errors_before: (count,) errors on the same data of the model that the fit replaces, if there is one.
        labels: (count,) the row or view of each error, such as "line 21" or "left03.jpg".
        noise_rms: The RMS error that an exact model would have. A model error must not inflate this estimate.
        tolerance: The RMS error that is acceptable however small the noise is.
        unit: Of the errors, such as "cm".
        advice: A sentence that tells the user what to check after a rejection.
        is_unchanged: True if the fit to all data reproduces the model that it replaces, as when a fit is
            repeated. That model has seen the held-out data, so its lower error there is no regression.
    """
    rms_after = compute_rms(errors_after)
    rms_before = None if errors_before is None else compute_rms(errors_before)
    max_rms = max(tolerance, MAX_NOISE_RATIO * noise_rms)
    is_comparable = rms_before is not None and not is_unchanged
    if not rms_after <= max_rms:
        cause = (
            f"its held-out error is {rms_after:.2f} {unit} RMS, over the limit of {max_rms:.2f} "
            f"(the noise is {noise_rms:.2f})"
        )
    elif is_comparable and rms_after > math.hypot(MAX_REGRESSION_RATIO * (rms_before or 0), noise_rms):
        cause = f"it raises the held-out error from {rms_before:.2f} to {rms_after:.2f} {unit} RMS"
    else:
        return Assessment(rms_before, rms_after, noise_rms)
    labels_by_error = dict.fromkeys(np.asarray(labels)[np.argsort(-np.abs(errors_after))].tolist())
    worst_labels = format_labels(list(labels_by_error)[:_WORST_LABEL_COUNT])
    raise FitRejectedError(
        f"The fit of {subject} is rejected: {cause}. The largest errors are at {worst_labels}. {advice}"
    )
