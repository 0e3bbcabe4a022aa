"""Measures the errors of lens calibration on known optics, and how often its uncertainties hold."""

import argparse
import sys
from pathlib import Path

import numpy as np

from messor.calibration.fits.acceptance import FitRejectedError
from messor.calibration.fits.lens import fit_lens

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.lenses import CAMERAS, create_views, measure_edge_error

NOISE_PX = 0.2
# The fraction of the image's width and height that the boards reach.
COVERAGES = (1.0, 0.8, 0.6)


def measure_camera(name: str, coverage: float, fit_count: int) -> str:
    """Return a table row for `fit_count` calibrations of the camera `name`, each from other views."""
    camera = CAMERAS[name]
    errors = []
    uncertainties = []
    for seed in range(fit_count):
        try:
            fit = fit_lens(create_views(camera, seed=seed, noise_px=NOISE_PX, coverage=coverage))
        except FitRejectedError:
            continue
        errors.append((abs(fit.lens.fx / camera.focal_px - 1), measure_edge_error(camera, fit.lens)))
        uncertainties.append((fit.focal_uncertainty, fit.edge_uncertainty_px))
    row = f"| {name} | {coverage:.0%} | {len(errors)} of {fit_count} |"
    if not errors:
        return row
    focal_error, edge_error_px = np.median(errors, axis=0)
    focal_count, edge_count = np.less(errors, uncertainties).sum(axis=0)
    worst_px = np.max(errors, axis=0)[1]
    return f"{row} {focal_error:.2%} | {focal_count} | {edge_error_px:.1f}, {worst_px:.1f} | {edge_count} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit-count", type=int, default=10)
    fit_count = parser.parse_args().fit_count
    print(
        "| Camera | Coverage | Accepted | Median focal error | Within its uncertainty "
        "| Median and largest edge error (px) | Within its uncertainty |\n|---|---|---|---|---|---|---|"
    )
    for coverage in COVERAGES:
        for name in CAMERAS:
            print(measure_camera(name, coverage, fit_count), flush=True)


if __name__ == "__main__":
    main()
