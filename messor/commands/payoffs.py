"""Implements `messor payoffs`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from messor.commands.controller_input import load_controller_and_experiment
from messor.core.backends.base import create_backend
from messor.core.errors import InputError
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.game.payoff_csv import write_payoffs
from messor.evolution.pairs.best_pair import measure_payoffs
from messor.evolution.pairs.experiment import PairExperiment
from messor.evolution.registry import require_experiment
from messor.sim.pairs.simulator import PairSimulator


def measure_payoff_matrix(
    entries: list[str],
    overrides: Mapping[str, Any],
    trial_count: int,
    seed: int,
    thread_count: int | None,
    output_path: Path,
) -> None:
    """Simulate every pairing of the controllers' genomes, and write and print their payoffs as CSV.

    Each of `entries` is [NAME=]CONTROLLER. All pairings use the task of the first.
    """
    strategy_names = []
    genomes = []
    tasks = []
    for entry in entries:
        label, controller_name = _parse_entry(entry)
        controller, experiment = load_controller_and_experiment(controller_name, overrides)
        error_message = f"{controller_name}: payoffs need controllers of the pair task."
        tasks.append(require_experiment(experiment, PairExperiment, error_message))
        if controller.network != tasks[0].network_shape:
            raise InputError(
                f"{controller_name} has another network than {entries[0]}, so they cannot share an arena."
            )
        for number, genome in enumerate(controller.genomes, 1):
            strategy_names.append(f"{label}:{number}" if len(controller.genomes) > 1 else label)
            genomes.append(genome)
    if len({name.strip().casefold() for name in strategy_names} - {""}) < len(strategy_names):
        raise InputError(
            f"The names are {strategy_names}, but each controller needs a name of its own. "
            "Write NAME=CONTROLLER."
        )
    seeds = generate_trial_seeds(seed, RandomStream.EVALUATION, trial_count)
    simulator = PairSimulator(tasks[0], create_backend(thread_count))
    write_payoffs(output_path, strategy_names, measure_payoffs(simulator, np.array(genomes), seeds))
    print(output_path.read_text(encoding="utf-8"), end="")


def _parse_entry(entry: str) -> tuple[str, str]:
    """Return the label and the controller of [NAME=]CONTROLLER. An existing path is never split."""
    if "=" not in entry or Path(entry).exists():
        return entry, entry
    label, _, controller_name = entry.partition("=")
    return label, controller_name
