"""The coverage and the residuals of a lens calibration."""

import numpy as np
from matplotlib.figure import Figure

from messor.calibration.fits.lens import LensFit
from messor.reports.figures import get_colour


def plot_lens_fit(fit: LensFit) -> Figure:
    """Plot the board corners in the image and their reprojection errors, coloured by view."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    coverage_axes, residual_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    for index, (x, y, error_x, error_y) in enumerate(map(np.transpose, fit.residuals.values())):
        coverage_axes.plot(x, y, ".", color=get_colour(index), markersize=3)
        residual_axes.plot(error_x, error_y, ".", color=get_colour(index), markersize=3)
    coverage_axes.set(xlim=(0, fit.lens.width_px), ylim=(fit.lens.height_px, 0), aspect="equal")
    coverage_axes.set(title="Board corners, by view", xlabel="x (px)", ylabel="y (px)")
    residual_axes.set(title="Residuals", xlabel="x (px)", ylabel="y (px)", aspect="equal")
    return figure
