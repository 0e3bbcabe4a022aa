"""Plots calibrations beside their measurements."""

import numpy as np
from matplotlib.figure import Figure

from messor.calibration.fits.infrared import InfraredFit
from messor.calibration.fits.motors import MotorFit, replay_commands
from messor.calibration.fits.token_friction import Pushes, PushFit
from messor.core.angles import wrap_angle
from messor.reports.figures import add_legend, get_colour

_MAX_POINT_COUNT = 400
_MAX_TICK_COUNT = 50


def plot_motors(fits: dict[str, MotorFit]) -> Figure:
    """Plot each held-out path, its replay by the fit, and the distance between them."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    path_axes, error_axes = figure.subplots(1, 2)
    checks = [(fit, log) for fit in fits.values() for log in fit.checks]
    for index, (fit, log) in enumerate(checks):
        replayed_poses = replay_commands(log, fit.motors)
        path_axes.plot(*log.poses[:, :2].T, color=get_colour(index), linewidth=1)
        path_axes.plot(*replayed_poses[:, :2].T, "--", color="black", linewidth=0.6)
        error_axes.plot(
            log.time_s - log.time_s[0],
            np.hypot(*(replayed_poses - log.poses)[:, :2].T),
            color=get_colour(index),
            linewidth=1,
        )
    path_axes.set(
        title="Checked paths, and their replay (dashed)", xlabel="x (cm)", ylabel="y (cm)", aspect="equal"
    )
    error_axes.set(title="Residuals", xlabel="Time (s)", ylabel="Distance (cm)")
    return figure


def plot_infrared(fit: InfraredFit) -> Figure:
    """Plot each sensor's held-out readings, their predictions and the residuals."""
    figure = Figure(figsize=(10, 0.5 + 1.7 * len(fit.sensors)), layout="constrained")
    for (reading_axes, residual_axes), (name, sensor_fit) in zip(
        figure.subplots(len(fit.sensors), 2, squeeze=False), fit.sensors.items(), strict=True
    ):
        sample_indices = np.random.default_rng(0).permutation(len(sensor_fit.errors))[:_MAX_POINT_COUNT]
        samples = sensor_fit.held_out.select_rows(sample_indices)
        residuals = sensor_fit.errors[sample_indices]
        readings = samples.reading.clip(max=sensor_fit.model.top_count)
        if sensor_fit.model.mounting.is_distance_only:
            positions = samples.distance_cm
            reading_axes.set(xlabel="Distance (cm)")
        else:
            positions = wrap_angle(samples.bearing_deg, 360)
            reading_axes.set(xlim=(-180, 180))
        reading_axes.plot(positions, readings, ".", color=get_colour(0), markersize=3, label="held out")
        reading_axes.plot(positions, readings - residuals, ".", color="black", markersize=1, label="fit")
        residual_axes.plot(samples.distance_cm, residuals, ".", color=get_colour(0), markersize=3)
        reading_axes.set(ylabel=f"{name} (counts)")
        residual_axes.set(ylabel="Residual")
    reading_axes.set(xlabel=reading_axes.get_xlabel() or "Bearing of the obstacle (degrees)")
    residual_axes.set(xlabel="Distance (cm)")
    add_legend(figure.axes[0], column_count=2)
    return figure


def plot_pushing(pushes: Pushes, fit: PushFit) -> Figure:
    """Plot the measured and simulated speeds of each kind of token against the number of robots."""
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    robot_counts = np.arange(1.0, pushes.robots.max() + 1)[:_MAX_TICK_COUNT]
    for index, name in enumerate(fit.frictions):
        row_indices = np.flatnonzero(pushes.token == name)
        row_indices = row_indices[np.argsort(pushes.robots[row_indices])]
        axes.plot(
            pushes.robots[row_indices],
            np.take(fit.expected, row_indices),
            "_-",
            color=get_colour(index),
            label=name,
        )
        axes.plot(pushes.robots[row_indices], pushes.speed_ratio[row_indices], "o", color=get_colour(index))
    axes.set(xlabel="Robots pushing", ylabel="Share of the free speed", xticks=robot_counts)
    add_legend(axes, column_count=4)
    return figure
