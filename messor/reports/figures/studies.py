"""Plots a study. A figure compares the conditions that differ only in the last factor, or listed ones."""

import functools
from collections import defaultdict
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from messor.core.outputs import OutputDirectory
from messor.evolution.game.experiment import GameExperiment
from messor.evolution.study.comparison import Sample
from messor.evolution.study.design import Condition, Study
from messor.evolution.study.results import Results
from messor.evolution.study.store import FIGURE_DIRECTORY_NAME
from messor.evolution.study.tables import compute_quartiles
from messor.evolution.study.verdicts import get_sample_values
from messor.evolution.teams.experiment import TeamExperiment
from messor.reports.figures import (
    COLOURS,
    add_legend,
    get_colour,
    get_line_marker,
    save_figure,
    simplex,
    to_inline_svg,
    to_svg,
    use_plot_style,
)
from messor.reports.figures.runs import STRATEGY_COLOURS
from messor.reports.renderers import get_renderer, import_function
from messor.reports.scene import get_token_colours

_SUFFIXES = ("svg", "pdf")
_MAX_FIGURE_COUNT = 40
_MAX_CURVE_POINT_COUNT = 400
_FRACTION_LIMITS = (-0.02, 1.02)
_BAR_GROUP_WIDTH = 0.8
# Tick labels are rotated if they need more characters side by side.
_MAX_HORIZONTAL_CHARACTER_COUNT = 32
# In the order of STRATEGY_COLOURS.
_STRATEGY_METRICS = ("leader_follower", "turning", "non_cooperative")


class _Column(NamedTuple):
    """One re-test of one condition, which is one position on an x axis."""

    condition_index: int
    condition: Condition
    metric_suffix: str  # "_before" for the re-test before a change of rewards, else ""
    label: str


class ConditionGroup(NamedTuple):
    """The conditions that one figure compares."""

    conditions: dict[str, Condition]  # by label
    factor: str  # the name of the factor in which they differ, or ""
    results: Results

    def get_values(self, condition: Condition, metric: str) -> list[float]:
        """Return the value of `metric` in each finished run of `condition`."""
        return get_sample_values(self.results, Sample(condition.name, metric))

    def list_columns(self) -> list[_Column]:
        """Return the re-tests that have results."""
        return [
            _Column(index, condition, suffix, label + suffix.replace("_", "\n"))
            for index, (label, condition) in enumerate(self.conditions.items())
            for suffix in ("_before", "")
            if self.get_values(condition, f"fitness{suffix}")
        ]


def list_file_names(study: Study) -> list[str]:
    """Return the names of all files that `write_figures` may write, relative to the study's directory."""
    return [
        f"{FIGURE_DIRECTORY_NAME}/{name}.{suffix}"
        for name in _group_conditions(study)
        for suffix in _SUFFIXES
    ]


def write_figures(study: Study, results: Results, outputs: OutputDirectory) -> dict[str, str | None]:
    """Save each figure that has results as SVG and PDF, and return its SVG element by name.

    Figures beyond the limit on their number are not drawn, and map to None.
    """
    svg_by_name: dict[str, str | None] = {}
    with use_plot_style():
        for name, (conditions, factor) in _group_conditions(study).items():
            finished = {
                label: condition for label, condition in conditions.items() if results[condition.name]
            }
            if finished:
                svg_by_name[name] = None
            if finished and len(svg_by_name) <= _MAX_FIGURE_COUNT:
                svg_by_name[name] = _write_figure(name, ConditionGroup(finished, factor, results), outputs)
            else:
                for suffix in _SUFFIXES:  # A figure from an earlier report would be out of date.
                    outputs.remove(f"{FIGURE_DIRECTORY_NAME}/{name}.{suffix}")
    return svg_by_name


def _write_figure(name: str, group: ConditionGroup, outputs: OutputDirectory) -> str:
    """Plot `group`, save the figure as SVG and PDF, and return its SVG element."""
    figure = Figure(figsize=(11, 3.6))
    figure.subplots_adjust(left=0.06, right=0.995, bottom=0.2, top=0.85, wspace=0.3)
    renderer = get_renderer(next(iter(group.conditions.values())).experiment)
    import_function(renderer.study_plotter)(figure, group)
    svg_document = to_svg(figure)
    outputs.write_text(f"{FIGURE_DIRECTORY_NAME}/{name}.svg", svg_document)
    outputs.write(f"{FIGURE_DIRECTORY_NAME}/{name}.pdf", functools.partial(save_figure, figure))
    return to_inline_svg(svg_document)


def _group_conditions(study: Study) -> dict[str, tuple[dict[str, Condition], str]]:
    """Return, by figure name, the figure's conditions by label and the factor in which they differ."""
    conditions_by_name = {condition.name: condition for condition in study.conditions}
    groups = {
        figure_name: ({name: conditions_by_name[name] for name in condition_names}, "")
        for figure_name, condition_names in study.figures.items()
    }
    conditions_by_figure = defaultdict(list)
    for condition in study.conditions:
        leading_levels = list(condition.levels.values())[:-1]
        figure_name = "-".join(filter(None, [condition.group, *leading_levels])) or "all"
        conditions_by_figure[figure_name].append(condition)
    for figure_name, conditions in conditions_by_figure.items():
        last_factor = next(reversed(conditions[0].levels), "")
        conditions_by_label = {
            next(reversed(condition.levels.values()), condition.name): condition for condition in conditions
        }
        groups.setdefault(figure_name, (conditions_by_label, last_factor))
    return groups


def plot_foraging_conditions(figure: Figure, group: ConditionGroup) -> None:
    """Plot the fitness over the generations, the re-test's fitness, and the fraction of tokens delivered."""
    experiments = [cast(TeamExperiment, condition.experiment) for condition in group.conditions.values()]
    token_colours: dict[str, str] = {}
    for experiment in experiments:
        token_colours |= get_token_colours(experiment) if experiment.has_deliveries else {}
    width_ratios = (4, 3, 3) if token_colours else (4, 3)
    curve_axes, box_axes, *token_axes = figure.subplots(1, len(width_ratios), width_ratios=width_ratios)
    is_fraction = all(experiment.is_scored_by_deliveries for experiment in experiments)
    for axes in figure.axes if is_fraction else token_axes:
        axes.set_ylim(_FRACTION_LIMITS)
    _plot_median_curves(curve_axes, group, "Fitness of the best team")
    _plot_boxes(box_axes, group, "fitness", "Fitness in the re-test")
    for experiment in experiments:
        reward_change = experiment.reward_change
        if reward_change and reward_change.after_generation < experiment.evolution.generations:
            curve_axes.axvline(reward_change.after_generation + 0.5, color="grey", linestyle=":")
    for axes in token_axes:
        _plot_token_bars(axes, group, token_colours)


def plot_pair_conditions(figure: Figure, group: ConditionGroup) -> None:
    """Plot the reward over the generations, the final strategies, and three metrics of the best pair."""
    figure.set_size_inches(11, 6.6)
    panels = figure.subplot_mosaic(
        [["curves", "curves", "strategies"], ["reward", "leadership", "specialist_time"]],
        gridspec_kw={"top": 0.92, "bottom": 0.15, "hspace": 0.6},
    )
    _plot_median_curves(panels["curves"], group, "Reward of the best individual")
    _plot_boxes(panels["reward"], group, "fitness", "Reward of the best pair")
    _plot_boxes(panels["leadership"], group, "leadership", "Leadership of the best pair")
    _plot_boxes(panels["specialist_time"], group, "specialist_time", "Share of time as leader/follower")
    max_reward = max(
        condition.experiment.final_metrics["fitness"].full_scale or 0
        for condition in group.conditions.values()
    )
    panels["curves"].set_ylim(0, max_reward)
    panels["reward"].set_ylim(0, max_reward)
    panels["leadership"].set_ylim(_FRACTION_LIMITS)
    panels["specialist_time"].set_ylim(_FRACTION_LIMITS)
    _plot_strategy_bars(panels["strategies"], group)


def plot_game_conditions(figure: Figure, group: ConditionGroup) -> None:
    """Plot the final payoffs, beside the simplex if all conditions play one small game, or else curves."""
    games = [cast(GameExperiment, condition.experiment).game for condition in group.conditions.values()]
    names = games[0].strategies
    is_same_game = all((game.strategies, game.payoffs) == (names, games[0].payoffs) for game in games)
    left_axes, middle_axes, payoff_axes = figure.subplots(1, 3)
    _plot_boxes(payoff_axes, group, "fitness", "Mean payoff at the end")
    if len(names) > simplex.MAX_FACE_STRATEGY_COUNT or not is_same_game:
        _plot_median_curves(left_axes, group, "Payoff of the best individual")
        _plot_boxes(middle_axes, group, "distance", "Distance to the equilibrium")
        return
    figure.subplots_adjust(left=0, top=0.98, bottom=0.2)
    left_axes.set_position((0.0, 0.01, 0.33, 0.98))
    middle_axes.set_position((0.33, 0.01, 0.33, 0.98))
    final_frequencies = {
        label: np.transpose([group.get_values(condition, f"{name}_share") for name in names])
        for label, condition in group.conditions.items()
    }
    payoffs = np.array(games[0].payoffs)
    simplex.plot_vector_field(left_axes, names, payoffs)
    simplex.plot_final_frequencies(middle_axes, names, payoffs, final_frequencies)


def _plot_token_bars(axes: Axes, group: ConditionGroup, token_colours: dict[str, str]) -> None:
    """Plot the median fraction delivered of each kind of token, with the interquartile range."""
    columns = group.list_columns()
    bar_width = _BAR_GROUP_WIDTH / len(token_colours)
    for kind_index, (kind, colour) in enumerate(token_colours.items()):
        samples = [
            group.get_values(column.condition, f"{kind}_share{column.metric_suffix}") for column in columns
        ]
        lower, median, upper = np.transpose(
            [np.percentile(sample or [np.nan], [25, 50, 75]) for sample in samples]
        )
        positions = np.arange(len(columns)) + (kind_index + 0.5) * bar_width - _BAR_GROUP_WIDTH / 2
        axes.bar(
            positions, median, bar_width, yerr=(median - lower, upper - median), color=colour, label=kind
        )
    _set_column_labels(axes, group, "Share of tokens delivered")
    add_legend(axes, column_count=4)


def _plot_strategy_bars(axes: Axes, group: ConditionGroup) -> None:
    """Plot stacked bars of how many runs of each condition ended with each strategy."""
    bar_bottoms = np.zeros(len(group.conditions))
    for metric, (name, colour) in zip(_STRATEGY_METRICS, STRATEGY_COLOURS.items(), strict=True):
        run_counts = [sum(group.get_values(condition, metric)) for condition in group.conditions.values()]
        bars = axes.bar(range(len(run_counts)), run_counts, 0.6, bar_bottoms, color=colour, label=name)
        axes.bar_label(bars, [f"{count:.0f}" if count else "" for count in run_counts], label_type="center")
        bar_bottoms += run_counts
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    _set_column_labels(axes, group, "Runs, by the last best individual")
    add_legend(axes, column_count=2)


def _plot_median_curves(axes: Axes, group: ConditionGroup, y_label: str) -> None:
    """Plot each condition's best score by generation: the median and interquartile range over its runs."""
    for index, (label, condition) in enumerate(group.conditions.items()):
        quartiles = compute_quartiles(group.results, condition.name, "best")
        indices = np.unique(np.linspace(0, quartiles.shape[1] - 1, _MAX_CURVE_POINT_COUNT).astype(int))
        lower, median, upper = quartiles[:, indices]
        generations = indices + 1
        colour = get_colour(index)
        axes.fill_between(generations, lower, upper, color=colour, alpha=0.2, linewidth=0)
        marker = get_line_marker(len(generations))
        axes.plot(generations, median, color=colour, linewidth=1.2, marker=marker, label=label)
    axes.set(xlabel="Generation", ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(group.conditions) <= len(COLOURS):
        add_legend(axes, column_count=4)


def _plot_boxes(axes: Axes, group: ConditionGroup, metric: str, y_label: str) -> None:
    """Plot a notched box of `metric` for each column, with a dot for each run."""
    for position, column in enumerate(group.list_columns()):
        values = group.get_values(column.condition, metric + column.metric_suffix)
        colour = get_colour(column.condition_index)
        axes.boxplot(
            values,
            positions=[position],
            widths=0.6,
            notch=True,
            patch_artist=True,
            showfliers=False,
            boxprops={"facecolor": colour, "alpha": 0.4},
            medianprops={"color": "black"},
        )
        dot_positions = position + np.linspace(-0.15, 0.15, len(values) + 2)[1:-1]
        axes.plot(dot_positions, values, ".", color=colour, markersize=3)
    _set_column_labels(axes, group, y_label)


def _set_column_labels(axes: Axes, group: ConditionGroup, y_label: str) -> None:
    labels = [column.label for column in group.list_columns()]
    max_line_length = max(len(line) for label in labels for line in label.splitlines())
    if len(labels) * max_line_length > _MAX_HORIZONTAL_CHARACTER_COUNT:
        axes.set_xticks(range(len(labels)), labels, fontsize=8, rotation=30, ha="right")
    else:
        axes.set_xticks(range(len(labels)), labels, fontsize=8, ha="center")
        axes.set(xlabel=group.factor)
    axes.set(ylabel=y_label, xlim=(-0.6, len(labels) - 0.4))
