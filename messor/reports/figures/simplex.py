"""Plots replicator dynamics on the simplex, like Figure 4 of Bernard et al."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from messor.core.angles import Floats
from messor.evolution.game.replicator import compute_velocity, find_rest_points
from messor.reports.figures import get_colour

MAX_FACE_STRATEGY_COUNT = 3
_MAX_FACE_COUNT = 20
_MAX_COLUMN_COUNT = 4
_MAX_LABEL_LENGTH = 24
_TRIANGLE_VERTICES = np.array([(0, 0), (1, 0), (0.5, math.sqrt(0.75))])
_GRID_DIVISION_COUNT = 16
# A grid point gets no arrow if its speed is below this fraction of the payoffs' range.
_MIN_RELATIVE_SPEED = 1e-9
_MARKER_AREA_PT2 = 25


def plot_phase_portrait(names: list[str], payoffs: Floats, final_frequencies: Mapping[str, Floats]) -> Figure:
    """Plot the vector field of the strategies `names`, and beside it where finite populations ended.

    With more than three strategies, plot only the fields on the simplex's first triangular faces.
    `final_frequencies` is as in `plot_final_frequencies`, and may be empty.
    """
    face_size = min(len(names), MAX_FACE_STRATEGY_COUNT)
    faces = list(itertools.combinations(range(len(names)), face_size))[:_MAX_FACE_COUNT]
    shows_final_frequencies = bool(final_frequencies) and len(faces) == 1
    column_count = 2 if shows_final_frequencies else min(len(faces), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(faces) / column_count)
    figure = Figure(figsize=(4.8 * column_count, 4.4 * row_count), layout="constrained")
    for panel_number, face in enumerate(faces, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        plot_vector_field(axes, [names[index] for index in face], payoffs[np.ix_(face, face)])
    if shows_final_frequencies:
        plot_final_frequencies(figure.add_subplot(1, 2, 2), names, payoffs, final_frequencies)
    return figure


def plot_vector_field(axes: Axes, names: list[str], payoffs: Floats) -> None:
    """Plot the replicator dynamics of two or three strategies. A darker arrow is a faster change."""
    vertices = _draw_simplex(axes, names, payoffs)
    grid = itertools.product(range(_GRID_DIVISION_COUNT + 1), repeat=len(names))
    frequencies = (
        np.array([point for point in grid if sum(point) == _GRID_DIVISION_COUNT]) / _GRID_DIVISION_COUNT
    )
    velocities = compute_velocity(payoffs, frequencies) @ vertices
    speeds = np.hypot(*velocities.T)
    payoff_range = np.ptp(payoffs)
    is_moving = speeds > _MIN_RELATIVE_SPEED * payoff_range
    if payoff_range and is_moving.any():
        positions = frequencies[is_moving] @ vertices
        directions = velocities[is_moving] / speeds[is_moving, None]
        axes.quiver(
            *positions.T,
            *directions.T,
            speeds[is_moving],
            cmap="viridis_r",
            pivot="mid",
            angles="xy",
            scale_units="xy",
            scale=1.4 * _GRID_DIVISION_COUNT,
        )


def plot_final_frequencies(
    axes: Axes, names: list[str], payoffs: Floats, final_frequencies: Mapping[str, Floats]
) -> None:
    """Plot the (runs, strategies) `final_frequencies` of each label. Runs that coincide make a larger dot."""
    vertices = _draw_simplex(axes, names, payoffs)
    for index, (label, frequencies) in enumerate(final_frequencies.items()):
        distinct_frequencies, run_counts = np.unique(frequencies, axis=0, return_counts=True)
        x, y = (distinct_frequencies @ vertices).T
        areas = _MARKER_AREA_PT2 * run_counts**0.75
        axes.scatter(x, y, areas, get_colour(index), alpha=0.65, label=label, linewidths=0, zorder=3)
    for handle in axes.legend(loc="upper right", frameon=False, fontsize=8).legend_handles:
        handle.set(sizes=[_MARKER_AREA_PT2])  # type: ignore[union-attr]


def _draw_simplex(axes: Axes, names: list[str], payoffs: Floats) -> Floats:
    """Draw the simplex and its rest points, filled if stable. Return its (strategies, 2) vertices."""
    vertices = _TRIANGLE_VERTICES[: len(names)]
    axes.plot(*np.vstack([vertices, vertices[:1]]).T, color="#b9c0c9", linewidth=1, zorder=0)
    for name, (x, y) in zip(names, vertices, strict=True):
        axes.text(x, y + (0.06 if y else -0.07), name[:_MAX_LABEL_LENGTH], ha="center", va="center")
    for point in find_rest_points(payoffs):
        fill_colour = "black" if point.stability == "stable" else "white"
        axes.plot(
            *point.frequencies @ vertices, "o", color="black", markerfacecolor=fill_colour, markersize=6
        )
    axes.set(aspect="equal", xlim=(-0.12, 1.12), ylim=(-0.12, 0.98))
    axes.set_axis_off()
    return vertices
