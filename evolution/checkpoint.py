"""Saves and resumes a run in its directory.

run.json holds all state and is replaced atomically. The other files are derived from it.
"""

import itertools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from messor.controllers.controller_file import Controller
from messor.core.config import diff_dicts
from messor.core.errors import InputError, InputWarning
from messor.core.files import lock_directory, read_json, write_json
from messor.core.outputs import OutputDirectory, move_to_backup
from messor.evolution.experiment import Experiment
from messor.evolution.registry import restore_run, start_run
from messor.evolution.run import (
    DEFAULT_COMPONENTS,
    GENERATIONS_TABLE_NAME,
    LINEAGE_TABLE_NAME,
    Run,
    RunComponents,
)
from messor.sim.teams.scorers import ScorerError
from messor.sim.version import MODEL_VERSION

FORMAT = "messor-run"
VERSION = 1
STATE_NAME = "run.json"
CONTROLLER_NAME = "best.json"
REPORT_NAME = "report.html"
_MIN_SAVE_INTERVAL_S = 2.0
# The interval between saves is at least this multiple of a save's duration, which grows with the population.
_SAVE_INTERVAL_FACTOR = 20
_MAX_LISTED_DIFFERENCES = 5


class RunOutputs(NamedTuple):
    """The files that are derived from a run's state."""

    results: OutputDirectory
    # It has its own manifest, since `messor report` may write it while another process evolves.
    report: OutputDirectory


def open_outputs(run_directory: Path) -> RunOutputs:
    """Return the outputs of the run in `run_directory`, which may be older than their manifests."""
    outputs = RunOutputs(OutputDirectory(run_directory, "run"), OutputDirectory(run_directory, "run-report"))
    if (run_directory / STATE_NAME).exists() and not outputs.results.has_manifest:
        outputs.report.adopt_unrecorded([REPORT_NAME])
        outputs.results.adopt_unrecorded([GENERATIONS_TABLE_NAME, LINEAGE_TABLE_NAME, CONTROLLER_NAME])
    return outputs


def load_run(run_directory: Path, components: RunComponents = DEFAULT_COMPONENTS) -> Run[Any]:
    """Return the run that is stored in `run_directory`, whichever model version produced it.

    Raises InputError if the directory holds no run, or a damaged one.
    """
    state_path = run_directory / STATE_NAME
    if run_directory.is_dir() and not state_path.exists():
        nested_paths = itertools.chain(
            run_directory.glob(f"*/{STATE_NAME}"), run_directory.glob(f"runs/*/*/{STATE_NAME}")
        )
        nested_path = next(nested_paths, None)
        hint = f"Name one such as {nested_path.parent}." if nested_path else "Name what `evolve` wrote."
        raise InputError(
            f"{run_directory} is not the directory of a run, since it has no {STATE_NAME}. {hint}"
        )
    return restore_run(read_json(state_path, FORMAT, VERSION), state_path, components)


@contextmanager
def open_run(
    run_directory: Path, experiment: Experiment, seed: int, components: RunComponents
) -> Iterator[Run[Any]]:
    """Lock `run_directory`, and yield the run that it holds or else a new one.

    Raises InputError if the stored run has another experiment, seed, model version, optimizer or evaluator.
    """
    experiment.check_scorer()
    with lock_directory(run_directory):
        if (run_directory / STATE_NAME).exists():
            run = load_run(run_directory, components)
            check_model_version(run.experiment, run.model, run_directory)
            run.check_components(run_directory)
            check_resume_compatible(run, experiment, seed, run_directory)
            run.adopt_scorer(experiment, run_directory)
            run.experiment = run.experiment.with_generation_count(
                max(experiment.evolution.generations, run.generations)
            )
        else:
            check_no_foreign_files(
                run_directory, (GENERATIONS_TABLE_NAME, CONTROLLER_NAME, REPORT_NAME), STATE_NAME
            )
            run = start_run(experiment, seed, components)
        outputs = open_outputs(run_directory)
        outputs.results.check_writable([*run.table_names, CONTROLLER_NAME])
        outputs.report.check_writable([REPORT_NAME])
        yield run


def complete_run(run: Run[Any], run_directory: Path, on_generation: Callable[[Run[Any]], object]) -> None:
    """Advance a run from `open_run` to its last generation, and write its checkpoints and controller.

    `on_generation` is called after each generation. If it raises, that generation is saved first.
    """
    next_save_time = 0.0
    while run.generations < run.experiment.evolution.generations:
        with _save_on_scorer_error(run, run_directory):
            run.step()
        if (now := time.monotonic()) >= next_save_time:
            _save_checkpoint(run, run_directory)
            next_save_time = now + max(_MIN_SAVE_INTERVAL_S, _SAVE_INTERVAL_FACTOR * (time.monotonic() - now))
        try:
            on_generation(run)
        except BaseException:  # raising from the callback is how a caller stops a run early
            _save_checkpoint(run, run_directory)
            raise
    with _save_on_scorer_error(run, run_directory):
        run.finish()
    _save_checkpoint(run, run_directory)
    if run.has_controller:
        _back_up_better_controller(run, run_directory / CONTROLLER_NAME)
        open_outputs(run_directory).results.write(CONTROLLER_NAME, run.controller().save)


def _back_up_better_controller(run: Run[Any], path: Path) -> None:
    """Keep the controller of an earlier generation at `path` as a backup, if it beats that of `run`.

    An extended run ends with the best team of its last generation, and a search can lose a good team.
    """
    if not path.exists():
        return
    earlier = Controller.load(path)
    if earlier.origin and earlier.origin.generation < run.generations and run.is_outperformed_by(earlier):
        warnings.warn(
            f"The controller of generation {earlier.origin.generation} scores higher than that of generation "
            f"{run.generations}, and is kept as {move_to_backup(path)}.",
            InputWarning,
            stacklevel=2,
        )


@contextmanager
def _save_on_scorer_error(run: Run[Any], run_directory: Path) -> Iterator[None]:
    """Save the completed generations of `run` if its scorer fails, and say so in the error."""
    try:
        yield
    except ScorerError as error:
        # The state of a custom optimizer is undefined between `ask` and `tell`.
        if not run.generations or run.components.optimizer is not None:
            raise
        _save_checkpoint(run, run_directory)
        raise ScorerError(
            f"{error}\nGeneration {run.generations} is saved. "
            "Correct the scorer, and repeat the command to resume."
        ) from error.__cause__


def _save_checkpoint(run: Run[Any], run_directory: Path) -> None:
    """Write the state of `run`, and the CSV files that are derived from it."""
    results = open_outputs(run_directory).results
    write_json(run_directory / STATE_NAME, FORMAT, VERSION, run.to_state_dict())
    for name, rows in run.get_tables().items():
        results.write_csv(name, rows)


def check_model_version(experiment: Experiment, model_version: int, directory: Path) -> None:
    """Raise InputError unless `model_version`, which produced `directory`, gives today's results."""
    if not experiment.is_reproducible(model_version):
        raise InputError(
            f"{directory} was run on model version {model_version}, and this is version {MODEL_VERSION}. "
            "It cannot be resumed, but `messor report` still opens it. Choose another directory."
        )


def check_resume_compatible(run: Run[Any], experiment: Experiment, seed: int, run_directory: Path) -> None:
    """Raise InputError unless `run` has `seed`, and all settings of `experiment` except its length."""
    differences = diff_dicts(run.seed, seed, "the seed")
    differences += diff_dicts(run.experiment.resume_key, experiment.resume_key)
    raise_if_different(differences, run_directory, "experiment")


def check_no_foreign_files(directory: Path, file_names: Iterable[str], state_name: str) -> None:
    """Raise InputError if `directory` has one of `file_names`, which a new run or study would overwrite."""
    for file_name in file_names:
        if (directory / file_name).exists():
            raise InputError(
                f"{directory} holds {file_name} but no {state_name} to resume. Choose another directory."
            )


def raise_if_different(differences: list[str], directory: Path, noun: str) -> None:
    """Raise InputError that lists the first `differences` from the stored experiment or study, if any."""
    if differences:
        raise InputError(
            f"{directory} holds another {noun}: {'; '.join(differences[:_MAX_LISTED_DIFFERENCES])}. "
            "Choose another directory, or repeat the settings that made it."
        )
