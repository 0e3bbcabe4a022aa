"""Renders the report of a refinement."""

from matplotlib.figure import Figure

from messor.calibration.refinement.result import Refinement
from messor.calibration.refinement.rounds import INITIAL_CONTROLLER_NAME
from messor.calibration.transfer.statistics import Row
from messor.hardware.trials.paths import PLAYER_NAME
from messor.reports.figures import add_legend, get_colour, to_inline_svg, to_svg, use_plot_style
from messor.reports.html import TEMPLATES

_QUANTITY_LABELS = {
    "robot_position_cm": "A robot's x or y after one second (cm)",
    "robot_heading_deg": "A robot's heading after one second (degrees)",
    "token_position_cm": "A touched token's x or y after one second (cm)",
    "infrared_percent": "An infrared signal (% of its range)",
    "ground_percent": "A ground signal (% of its range)",
}


def render_refinement_report(result: Refinement, controller_name: str) -> str:
    """Return the HTML report of the refinement that started from the controller `controller_name`."""
    tables = result.tables
    with use_plot_style():
        figure_svg = to_inline_svg(to_svg(_plot_trials(tables["trials"])))
    return TEMPLATES.get_template("refinement.html").render(
        tables=tables,
        controller_name=controller_name,
        robot_name=result.profile.name,
        is_virtual=result.is_virtual,
        best=tables["controllers"][0],
        initial=next(row for row in tables["controllers"] if row["controller"] == INITIAL_CONTROLLER_NAME),
        figure_svg=figure_svg,
        quantity_labels=_QUANTITY_LABELS,
        player_name=PLAYER_NAME,
    )


def _plot_trials(rows: list[Row]) -> Figure:
    """Plot each trial's filmed fitness beside the predictions of the initial and the refitted profile."""
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    axes = figure.subplots()
    numbers = range(1, len(rows) + 1)
    for column, label, marker, colour_index in (
        ("initial", "predicted by the initial profile", "x", 6),
        ("refitted", "predicted by the refitted profile", "_", 0),
        ("filmed", "filmed", "o", 3),
    ):
        values = [row[column] for row in rows]
        size = 14 if marker == "_" else 6
        axes.plot(numbers, values, marker, color=get_colour(colour_index), label=label, markersize=size)
    for number, row, next_row in zip(numbers, rows, rows[1:], strict=False):
        if row["round"] != next_row["round"]:
            axes.axvline(number + 0.5, color="0.8", linewidth=1)
    axes.set(xlabel="Trial, with a line between rounds", ylabel="Fitness")
    axes.locator_params("x", integer=True)
    add_legend(axes, column_count=3)
    return figure
