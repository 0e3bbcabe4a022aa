"""Implements `messor replicator`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.commands.progress import show_progress
from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.game.experiment import GameExperiment
from messor.evolution.game.payoff_csv import read_payoffs
from messor.evolution.game.replicator import RestPoint, find_equilibrium, find_rest_points


def report_replicator_dynamics(
    payoff_path: Path,
    population_sizes: list[int],
    run_count: int,
    generation_count: int,
    start_strategy: str | None,
    seed: int,
    output_path: Path | None,
    as_json: bool,
) -> None:
    """Print a game's rest points and where finite populations end, and draw both in `output_path`.

    Each of `population_sizes` has `run_count` runs that start with `start_strategy`, by default the first.
    """
    names, payoffs = read_payoffs(payoff_path)
    start_index = _find_strategy_index(names, start_strategy) if start_strategy else 0
    experiments = {
        size: _create_experiment(payoffs, size, generation_count, start_index) for size in population_sizes
    }
    rest_points = find_rest_points(payoffs)
    equilibrium = find_equilibrium(payoffs, rest_points)
    final_frequencies = {
        size: _simulate_final_frequencies(experiment, run_count, seed)
        for size, experiment in experiments.items()
    }
    result = {
        "equilibrium": _to_frequency_dict(names, equilibrium.frequencies),
        "payoff": equilibrium.payoff,
        "stability": equilibrium.stability,
        "rest_points": [_summarize_rest_point(names, point) for point in rest_points],
        "finite": [
            _summarize_population(names, size, frequencies, equilibrium.frequencies)
            for size, frequencies in final_frequencies.items()
        ],
    }
    if output_path:
        from messor.reports.figures import save_figure, simplex, use_plot_style

        frequencies_by_label = {f"N = {size}": values for size, values in final_frequencies.items()}
        with use_plot_style():
            save_figure(simplex.plot_phase_portrait(names, payoffs, frequencies_by_label), output_path)
    print(json.dumps(result) if as_json else _format_result(result))


def _find_strategy_index(names: list[str], strategy: str) -> int:
    """Return the index of `strategy` in `names`, ignoring case. Raises InputError if it is absent."""
    folded_names = [name.casefold() for name in names]
    if strategy.casefold() not in folded_names:
        raise InputError(f"--start: {format_unknown_name('strategy', strategy, names)}")
    return folded_names.index(strategy.casefold())


def _create_experiment(
    payoffs: NDArray[np.float64], population_size: int, generation_count: int, start_index: int
) -> GameExperiment:
    """Return the experiment of a finite population that plays the game `payoffs`."""
    strategies = [f"s{index}" for index in range(len(payoffs))]
    config_dict = {
        "game": {"strategies": strategies, "payoffs": payoffs.tolist(), "start": strategies[start_index]},
        "evolution": {"population": population_size, "generations": generation_count},
        "pairing": {"scored": "focal"},
    }
    return GameExperiment.validate_dict(config_dict, f"--population {population_size}")


def _simulate_final_frequencies(experiment: GameExperiment, run_count: int, seed: int) -> NDArray[np.float64]:
    """Return the (runs, strategies) frequencies in the last generation of `run_count` runs."""
    from messor.evolution.game.run import GameRun  # imports numba

    population_size = experiment.evolution.population
    run_seeds = generate_trial_seeds(seed, RandomStream.EVALUATION, run_count, population_size)
    frequencies = []
    with show_progress(f"N = {population_size}", run_count) as update_progress:
        for run_seed in run_seeds.tolist():
            run = GameRun(experiment, run_seed)
            while not run.finished:
                run.step()
            frequencies.append(run.frequencies)
            update_progress(len(frequencies))
    return np.array(frequencies)


def _to_frequency_dict(names: list[str], frequencies: NDArray[np.float64]) -> dict[str, float]:
    return dict(zip(names, frequencies.round(12).tolist(), strict=True))


def _summarize_rest_point(names: list[str], point: RestPoint) -> dict[str, Any]:
    """Return an element of "rest_points" in the output of --json."""
    return {
        "shares": _to_frequency_dict(names, point.frequencies),
        "payoff": point.payoff,
        "stability": point.stability,
        "eigenvalues": [[value.real, value.imag] for value in point.eigenvalues.tolist()],
        "invaders": [names[index] for index in point.invaders],
    }


def _summarize_population(
    names: list[str], population_size: int, frequencies: NDArray[np.float64], equilibrium: NDArray[np.float64]
) -> dict[str, Any]:
    """Return an element of "finite" in the output of --json, from (runs, strategies) final `frequencies`."""
    return {
        "population": population_size,
        "mean": _to_frequency_dict(names, frequencies.mean(axis=0)),
        "deviation": _to_frequency_dict(names, frequencies.std(axis=0)),
        "all_present": float((frequencies > 0).all(axis=1).mean()),
        "only": _to_frequency_dict(names, (frequencies == 1).mean(axis=0)),
        "distance": float(np.linalg.norm(frequencies - equilibrium, axis=1).mean()),
        "runs": [_to_frequency_dict(names, run_frequencies) for run_frequencies in frequencies],
    }


def _format_frequencies(frequencies: dict[str, float]) -> str:
    return ", ".join(f"{name} {frequency:.6g}" for name, frequency in frequencies.items() if frequency)


def _format_result(result: dict[str, Any]) -> str:
    """Return the text that is printed without --json."""
    equilibrium = _format_frequencies(result["equilibrium"])
    lines = [f"Equilibrium from equal shares: {equilibrium} ({result['stability']})", "", "Rest points:"]
    for point in result["rest_points"]:
        line = (
            f"  {point['stability']:<9}{_format_frequencies(point['shares'])}; payoff {point['payoff']:.6g}"
        )
        if point["invaders"]:
            line += f"; invaded by {', '.join(point['invaders'])}"
        lines.append(line)
    if result["finite"]:
        lines += ["", "Finite populations, at the end:"]
    for summary in result["finite"]:
        means = _format_frequencies({name: round(mean, 3) for name, mean in summary["mean"].items()})
        lines.append(
            f"  N = {summary['population']}, {len(summary['runs'])} runs: {means}; all present in "
            f"{summary['all_present']:.0%}; {summary['distance']:.3f} from the equilibrium"
        )
    return "\n".join(lines)
