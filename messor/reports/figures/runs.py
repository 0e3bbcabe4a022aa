"""Plots a run's curves over the generations."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from messor.evolution.run import Run
from messor.reports.figures import (
    add_legend,
    get_colour,
    get_line_marker,
    to_inline_svg,
    to_svg,
    use_plot_style,
)
from messor.reports.renderers import get_renderer, import_function
from messor.reports.scene import PALETTE, ROBOT_COLOUR, get_token_colours
from messor.sim.pairs.scoring import COOPERATIVE_FRACTION, LEADERSHIP_THRESHOLD, STRATEGIES

if TYPE_CHECKING:  # each imports its own simulator or solver, which is slow
    from messor.evolution.game.run import GameRun
    from messor.evolution.pairs.run import PairRun
    from messor.evolution.teams.run import TeamRun

STRATEGY_COLOURS = dict(zip(STRATEGIES, ("#009e73", "#e69f00", "#b9c0c9"), strict=True))
_MEAN_ALPHA = 0.45
_FRACTION_LIMITS = (0, 1.02)


def render_curves(run: Run[Any]) -> str:
    """Return the run's curves as an SVG element for an HTML page."""
    with use_plot_style():
        figure = Figure(figsize=(10, 3.7))
        figure.subplots_adjust(left=0.09, right=0.99, bottom=0.13, top=0.86, wspace=0.2)
        import_function(get_renderer(run.experiment).run_plotter)(figure, run)
        for axes in figure.axes:
            axes.set_xlim(0, run.generations + 1)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            legend_handles, _ = axes.get_legend_handles_labels()
            if legend_handles:
                add_legend(axes, column_count=3)
        return to_inline_svg(to_svg(figure))


def plot_foraging_run(figure: Figure, run: TeamRun) -> None:
    """Plot the team fitness and, if the evaluator counts tokens, the fraction delivered of each kind."""
    curves = run.curves()
    fitness_axes = figure.add_subplot(1, 2 if run.has_token_counts else 1, 1)
    _plot_best_and_mean(fitness_axes, run, "best team", "Team fitness")
    # The range of any other fitness is unknown.
    if run.experiment.is_scored_by_deliveries and "evaluator" not in run.component_names:
        fitness_axes.set_ylim(_FRACTION_LIMITS)
    if run.has_token_counts:
        token_axes = figure.add_subplot(1, 2, 2)
        for kind, colour in get_token_colours(run.experiment).items():
            _plot_curve(token_axes, curves[f"best_{kind}_share"], colour, f"{kind}, best team")
            _plot_curve(token_axes, curves[f"mean_{kind}_share"], colour, f"{kind}, mean", _MEAN_ALPHA)
        token_axes.set(xlabel="Generation", ylabel="Share of tokens delivered", ylim=_FRACTION_LIMITS)
    reward_change = run.experiment.reward_change
    if reward_change and reward_change.after_generation < run.generations:
        for axes in figure.axes:
            axes.axvline(
                reward_change.after_generation + 0.5, color="grey", linestyle=":", label="rewards change"
            )


def plot_pair_run(figure: Figure, run: PairRun) -> None:
    """Plot the reward, and the best individual's cooperation, leadership and strategy."""
    reward_axes, role_axes = figure.subplots(1, 2)
    curves = run.curves()
    _plot_best_and_mean(reward_axes, run, "best individual", "Reward per trial")
    reward_axes.set_ylim(0, run.experiment.full_reward)
    for curve_name, label, threshold, colour in (
        ("best_shared_share", "captures shared", COOPERATIVE_FRACTION, get_colour(0)),
        ("best_leadership", "leadership", LEADERSHIP_THRESHOLD, get_colour(2)),
    ):
        _plot_curve(role_axes, curves[curve_name], colour, label)
        role_axes.axhline(threshold, color=colour, linestyle=":", linewidth=0.8)
    _plot_strategy_band(role_axes, np.array(run.strategies))
    role_axes.set(xlabel="Generation", ylabel="Of the best individual", ylim=(0, 1.1))


def plot_game_run(figure: Figure, run: GameRun) -> None:
    """Plot the payoff, and the frequency of each strategy among the parents."""
    payoff_axes, frequency_axes = figure.subplots(1, 2)
    curves = run.curves()
    _plot_best_and_mean(payoff_axes, run, "best individual", "Payoff")
    for index, name in enumerate(run.experiment.game.strategies):
        _plot_curve(frequency_axes, curves[f"{name}_share"], PALETTE[index % len(PALETTE)], name)
    frequency_axes.set(xlabel="Generation", ylabel="Share of the parents", ylim=_FRACTION_LIMITS)


def _plot_curve(axes: Axes, values: NDArray[np.float64], colour: str, label: str, alpha: float = 1) -> None:
    """Plot one value per generation, starting at generation 1."""
    generations = np.arange(1, len(values) + 1)
    axes.plot(
        generations, values, color=colour, label=label, marker=get_line_marker(len(values)), alpha=alpha
    )


def _plot_best_and_mean(axes: Axes, run: Run[Any], best_label: str, y_label: str) -> None:
    curves = run.curves()
    _plot_curve(axes, curves["best"], ROBOT_COLOUR, best_label)
    _plot_curve(axes, curves["mean"], ROBOT_COLOUR, "mean", _MEAN_ALPHA)
    axes.set(xlabel="Generation", ylabel=y_label)


def _plot_strategy_band(axes: Axes, strategies: NDArray[np.str_]) -> None:
    """Draw a band above y = 1 whose colour shows each generation's strategy."""
    for name, colour in STRATEGY_COLOURS.items():
        transitions = np.flatnonzero(np.diff(strategies == name, prepend=False, append=False))
        starts, ends = transitions.reshape(-1, 2).T
        intervals = list(zip(starts + 0.5, ends - starts, strict=True))
        axes.broken_barh(intervals, (1.03, 0.06), color=colour, label=name, linewidth=0)
