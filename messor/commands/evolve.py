"""Implements `messor evolve`."""

from pathlib import Path
from typing import Any

from messor.commands.console import print_message
from messor.commands.progress import show_progress
from messor.core.backends.base import Backend
from messor.evolution import checkpoint
from messor.evolution.experiment import Experiment
from messor.evolution.run import Run, RunComponents
from messor.reports.html import write_run_report


def evolve_experiment(experiment: Experiment, run_directory: Path, seed: int, backend: Backend) -> None:
    """Start, resume or extend the run in `run_directory`, write its report, and print its result."""
    requested_generation_count = experiment.evolution.generations
    with checkpoint.open_run(run_directory, experiment, seed, RunComponents(backend)) as run:
        for warning in run.experiment.get_warnings():
            print_message(warning)
        if run.generations > requested_generation_count:
            print_message(f"{run_directory} already holds {run.generations} generations, and all are kept.")
        elif 0 < run.generations < requested_generation_count:
            print_message(f"Resuming after generation {run.generations}.")
        try:
            _run_with_progress(run, run_directory)
        except KeyboardInterrupt:
            print_message(
                f"Stopped. Repeat the command to resume; {checkpoint.CONTROLLER_NAME} is written only when "
                "the run ends."
            )
            raise
        report_path = write_run_report(run, run_directory)
        print(f"Result: {run.finish()}")
    if run.has_controller:
        print(f"Simulated: {run.robot_steps:,} robot-steps")
        print(f"Controller: {run_directory / checkpoint.CONTROLLER_NAME}")
    print(f"Report: {report_path}")


def _run_with_progress(run: Run[Any], run_directory: Path) -> None:
    """Run the remaining generations, and show the latest scores beside a progress bar."""
    generation_count = run.experiment.evolution.generations
    description = "starting (the first start compiles)" if run.generations < generation_count else ""
    with show_progress("Generation", generation_count, run.generations, description) as update_progress:

        def on_generation(_run: Run[Any]) -> None:
            best_score, mean_score, *_ = run.history[-1]
            update_progress(run.generations, f"best {best_score:.4g}  mean {mean_score:.4g}")

        checkpoint.complete_run(run, run_directory, on_generation)
