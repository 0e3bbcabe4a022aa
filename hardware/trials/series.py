"""Schedules a series: many trials of several controllers, in rounds.

In each round every controller runs once from the same start poses, in random order. So neither the start
poses nor a draining battery favours one controller.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from messor.core.config import diff_dicts
from messor.core.errors import InputError
from messor.core.files import read_json, write_json
from messor.core.outputs import OutputDirectory
from messor.core.random import RandomStream, create_rng, generate_trial_seeds
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.trials.export import create_summary_row
from messor.hardware.trials.paths import DATABASE_NAME, is_trial
from messor.hardware.trials.runner import TrialSpec
from messor.sim.teams.task import TeamTask

STATE_NAME = "series.json"
TABLE_NAME = "trials.csv"
_FORMAT_NAME = "messor-series"
_FORMAT_VERSION = 1
MAX_NEW_ATTEMPTS = 3


class ScheduledTrial(NamedTuple):
    """One trial of a series, with the directory in which to record it."""

    round: int  # from 1
    controller_index: int
    seed: int  # of the start poses
    directory: Path


def open_outputs(series_directory: Path) -> OutputDirectory:
    """Return the output for a series' table, which may be older than its manifest."""
    outputs = OutputDirectory(series_directory, "series")
    if (series_directory / STATE_NAME).exists():
        outputs.adopt_unrecorded([TABLE_NAME])
    return outputs


def open_series(directory: Path, specs: list[TrialSpec], seed: int, is_emulated: bool) -> None:
    """Start a series in `directory`, or raise InputError if that holds a series with other settings."""
    task = specs[0].task.to_dict()
    # A series can continue after a new calibration, and after a change to the scorer's file.
    del task["robot"]
    task.get("task", {}).pop("score_sha256", None)
    settings = {
        "controllers": [_hash_controller(spec) for spec in specs],
        "seed": seed,
        "flashed": specs[0].flashed,
        "virtual": is_emulated,
        "task": task,
    }
    if pair_plan := specs[0].pair_plan:
        settings["pairs"] = pair_plan.to_dict()
    state_path = directory / STATE_NAME
    if not state_path.exists():
        write_json(state_path, _FORMAT_NAME, _FORMAT_VERSION, settings)
    elif differences := diff_dicts(read_json(state_path, _FORMAT_NAME, _FORMAT_VERSION), settings):
        raise InputError(
            f"{directory} holds another series: {'; '.join(differences[:3])}. Choose another --out."
        )


def rescore_trials(directory: Path, task: TeamTask) -> int:
    """Score the trials that another version of the scorer of `task` has scored, and return their number.

    Raises ScorerError at the first trial on which this version fails, and leaves that one unchanged.
    """
    outdated_trials = [
        trial
        for trial in load_trials(directory)
        if trial.is_complete and trial.task.task.score_sha256 != task.task.score_sha256
    ]
    for trial in outdated_trials:
        trial.set_scorer(task.task.to_dict())
        trial.check_score()
        trial.store_scores()
    return len(outdated_trials)


def schedule_trials(
    directory: Path, controller_count: int, trial_count: int, seed: int
) -> Iterator[ScheduledTrial]:
    """Yield those of `trial_count` trials that remain. The caller records each before it requests the next.

    If the last round is incomplete, it has the first controllers. A trial that does not count is kept, and
    repeated in a new directory. Raises InputError after MAX_NEW_ATTEMPTS marked trials in a row, since a
    fault is then likely.
    """
    round_count = math.ceil(trial_count / controller_count)
    start_seeds = generate_trial_seeds(seed, RandomStream.EVALUATION, round_count).tolist()
    for round_number, start_seed in enumerate(start_seeds, 1):
        included_count = min(controller_count, trial_count - (round_number - 1) * controller_count)
        for index in create_rng(seed, RandomStream.ORDER, round_number).permutation(included_count).tolist():
            name_prefix = f"round{round_number:03}-controller{index + 1}"
            for trial_directory in _schedule_attempts(directory, name_prefix):
                yield ScheduledTrial(round_number, index, start_seed, trial_directory)


def load_trials(series_directory: Path) -> Iterator[RecordedTrial]:
    """Return all attempts of a series that have a database, in order of their names."""
    return filter(None, map(_load_trial, sorted(series_directory.glob("round*-controller*-try*"))))


def write_series_table(directory: Path) -> list[dict[str, Any]]:
    """Write the CSV file with one row for each trial in `directory`, and return the rows."""
    rows = [
        {"trial": trial.directory.name, "counts": trial.counts} | create_summary_row(trial)
        for trial in load_trials(directory)
    ]
    open_outputs(directory).write_csv(TABLE_NAME, rows)
    return rows


def _schedule_attempts(series_directory: Path, name_prefix: str) -> Iterator[Path]:
    """Yield a directory for each new attempt at one trial, until an attempt counts."""
    marked_count = 0
    for attempt in itertools.count(1):
        directory = series_directory / f"{name_prefix}-try{attempt}"
        is_new = _load_trial(directory) is None
        if is_new:
            yield directory
        trial = _load_trial(directory)
        if trial and trial.counts:
            return
        if is_new and not (trial and trial.metadata.get("void")):
            marked_count += 1
        if marked_count == MAX_NEW_ATTEMPTS:
            raise InputError(
                f"{MAX_NEW_ATTEMPTS} trials in a row do not count. Correct the cause or run "
                f"`messor accept {directory}`, and repeat the command."
            )


def _hash_controller(spec: TrialSpec) -> str:
    """Return a short digest of the controller's genomes."""
    return hashlib.sha256(spec.controller.genomes.tobytes()).hexdigest()[:12]


def _load_trial(directory: Path) -> RecordedTrial | None:
    """Return the trial in `directory`, or None if its database is missing or empty."""
    if is_trial(directory) and (directory / DATABASE_NAME).stat().st_size:
        return RecordedTrial(directory)
    return None
