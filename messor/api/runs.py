"""Evolves and loads runs, and loads studies."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from messor.api.validation import ExperimentLike, as_experiment, as_path, as_seed, as_thread_count
from messor.core.backends.base import create_backend
from messor.evolution import checkpoint
from messor.evolution.evaluator import Evaluator
from messor.evolution.optimizer import Optimizer
from messor.evolution.run import Run, RunComponents
from messor.evolution.study import tables
from messor.evolution.study.store import load_store


def evolve(
    experiment: ExperimentLike,
    out: str | Path,
    seed: int = 0,
    threads: int | None = None,
    gpu: bool = False,
    on_generation: Callable[[Run[Any]], object] = lambda _: None,
    optimizer: Optimizer | None = None,
    evaluator: Evaluator | None = None,
    report: bool = False,
) -> Run[Any]:
    """Run an experiment in the directory `out`, or resume or extend it there, without printing.

    Args:
        experiment: A preset's name, a file, or a loaded experiment.
        out: The run's directory.
        seed: Determines every random choice that Messor makes.
        threads: The cores to simulate on. By default, all of them.
        gpu: Whether to simulate on an NVIDIA GPU.
        on_generation: Is called with the run after each generation. If it raises, the run is saved first.
        optimizer: Replaces the genetic algorithm of a foraging experiment. A resumed run sets its state.
        evaluator: Replaces the kernel and the task's score, in the final selection and the re-test too.
        report: Whether to write report.html, as `messor evolve` does.

    Raises:
        InputError: `out` holds a run with other settings, or with another optimizer or evaluator.
    """
    run_directory = as_path(out)
    components = RunComponents(create_backend(as_thread_count(threads), gpu), optimizer, evaluator)
    with checkpoint.open_run(run_directory, as_experiment(experiment), as_seed(seed), components) as run:
        checkpoint.complete_run(run, run_directory, on_generation)
        if report:
            from messor.reports.html import write_run_report  # imports Jinja

            write_run_report(run, run_directory)
    return run


def load_run(folder: str | Path) -> Run[Any]:
    """Return the run in the directory `folder`, finished or not. Raises InputError if it holds none."""
    return checkpoint.load_run(as_path(folder))


def load_study(folder: str | Path) -> list[dict[str, Any]]:
    """Return a dict for each finished run of the study in the directory `folder`, as in its runs.csv."""
    return tables.create_run_rows(*load_store(as_path(folder)).collect_results())
