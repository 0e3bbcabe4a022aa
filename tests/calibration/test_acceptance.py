"""The acceptance rule that all fits share."""

import numpy as np
import pytest

from messor.calibration.fits.acceptance import (
    FitRejectedError,
    accept_fit,
    check_outlier_count,
    find_outliers,
)


def evaluate_fit(errors_after, errors_before=None, noise_rms=0.1, tolerance=1.0):
    labels = [f"line {index + 2}" for index in range(len(errors_after))]
    return accept_fit(
        "the sensor",
        errors_after=errors_after,
        errors_before=errors_before,
        labels=labels,
        noise_rms=noise_rms,
        tolerance=tolerance,
        unit="cm",
        advice="Measure again.",
    )


def test_accepted_fit_reports_errors_before_and_after():
    assert evaluate_fit([0.5, -0.5], [3, -3]) == (3, 0.5, 0.1)


def test_error_over_tolerance_is_accepted_only_if_noise_explains_it():
    assert evaluate_fit([2, -2], noise_rms=1).rms_after == 2
    with pytest.raises(FitRejectedError, match=r"over the limit of 1\.00.*at line 3, line 4, line 2\."):
        evaluate_fit([0, -4, 1])


def test_regression_is_accepted_only_if_noise_explains_it():
    assert evaluate_fit([0.8], [0.5], noise_rms=0.7).rms_after == 0.8
    with pytest.raises(FitRejectedError, match=r"from 0\.50 to 0\.80 cm"):
        evaluate_fit([0.8], [0.5])


def test_undefined_error_is_rejected():
    with pytest.raises(FitRejectedError):
        evaluate_fit([np.nan, 0])


@pytest.mark.parametrize("seed", range(5))
def test_only_injected_errors_are_outliers(seed):
    errors = np.random.default_rng(seed).normal(size=1000)
    errors[[3, 500]] = 65535, -9
    assert np.flatnonzero(find_outliers(errors, min_error=0)).tolist() == [3, 500]
    assert np.flatnonzero(find_outliers(errors, min_error=10)).tolist() == [3]


def test_excess_outliers_are_named():
    check_outlier_count("the lens", ["a.jpg", "b.jpg"], 10, "Measure again.")
    with pytest.raises(FitRejectedError, match=r"2 of 9 .*\(a\.jpg, b\.jpg\)"):
        check_outlier_count("the lens", ["a.jpg", "b.jpg"], 9, "Measure again.")
