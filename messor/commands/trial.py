"""Implements `messor trial` and `messor series`."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from messor.commands.console import format_count
from messor.commands.recordings import format_caption, format_trial_summary, write_trial_replay
from messor.commands.reporter import ConsoleReporter, Reporter
from messor.commands.trial_session import open_trial_session
from messor.commands.trial_setup import TrialSetup
from messor.core.angles import Floats
from messor.core.files import lock_directory
from messor.core.random import RandomStream, generate_trial_seeds
from messor.hardware.fleet.runner import FleetRunResult
from messor.hardware.trials import export, series
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.trials.paths import PLAYER_NAME, VIDEO_NAME
from messor.hardware.trials.runner import TrialCallbacks, TrialSpec, run_trial
from messor.hardware.trials.schema import check_trial_directory


def record_trial(
    controller_name: str,
    rig_name: str,
    trial_directory: Path,
    overrides: Mapping[str, Any],
    is_flashed: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Record one trial, whose start `seed` determines, and print its result."""
    check_trial_directory(trial_directory)
    with open_trial_session([controller_name], rig_name, overrides, is_flashed) as (setup, (spec,)):
        trial_seed = int(generate_trial_seeds(seed, RandomStream.EVALUATION, 1)[0])
        setup.prepare_single_trial(spec.task, trial_seed)
        trial, run_result = _run_with_progress(setup, spec, trial_seed, trial_directory, ConsoleReporter())
    if as_json:
        details = {
            "mismatches": trial.model_mismatches,
            "deliveries": export.create_token_rows(trial.rig, trial.verdict),
            "robots": export.create_robot_rows(trial),
        }
        print(json.dumps(export.summarize_trial(trial) | details))
    else:
        print(format_trial_summary(trial))
        print(f"Video: {trial_directory / VIDEO_NAME}")
        print(f"Player: {trial_directory / PLAYER_NAME}")
    run_result.check_ending("trial")
    trial.check_score()


def record_series(
    controller_names: list[str],
    rig_name: str,
    series_directory: Path,
    overrides: Mapping[str, Any],
    is_flashed: bool,
    seed: int,
    trial_count: int,
) -> None:
    """Record trials until each controller has `trial_count` valid ones, and print their mean fitness."""
    series.open_outputs(series_directory).check_writable([series.TABLE_NAME])
    with open_trial_session(controller_names, rig_name, overrides, is_flashed) as (setup, specs):
        rows = record_scheduled_trials(
            setup, specs, series_directory, trial_count * len(specs), seed, ConsoleReporter()
        )
    _print_series_summary(specs, rows)
    print(f"Table: {series_directory / series.TABLE_NAME}")


def record_scheduled_trials(
    setup: TrialSetup,
    specs: list[TrialSpec],
    directory: Path,
    trial_count: int,
    seed: int,
    reporter: Reporter,
    round_label: str = "Round",
) -> list[dict[str, Any]]:
    """Record trials until the series in `directory` has `trial_count` valid ones, and return its table."""
    round_count = math.ceil(trial_count / len(specs))
    with lock_directory(directory):
        series.open_series(directory, specs, seed, bool(setup.session.rig.emulated))
        try:
            if rescored_count := series.rescore_trials(directory, specs[0].task):
                reporter.show_message(
                    f"The scorer has changed: scored {format_count(rescored_count, 'trial')} again."
                )
            for scheduled in series.schedule_trials(directory, len(specs), trial_count, seed):
                spec = specs[scheduled.controller_index]
                heading = f"{round_label} {scheduled.round} of {round_count}"
                reporter.show_message(f"{heading}: {scheduled.directory.name}, {spec.name}")
                setup.prepare_trial(spec.task, scheduled.seed)
                trial, run_result = _run_with_progress(
                    setup, spec, scheduled.seed, scheduled.directory, reporter
                )
                reporter.show_message(format_trial_summary(trial))
                run_result.check_ending("trial")
                trial.check_score()
                setup.operator.review_trial(trial)
        finally:
            rows = series.write_series_table(directory)
    return rows


def _print_series_summary(specs: list[TrialSpec], rows: list[dict[str, Any]]) -> None:
    """Print each controller's mean fitness over its valid trials."""
    for number, spec in enumerate(specs, 1):
        valid_rows = [row for row in rows if row["counts"] and f"-controller{number}-" in row["trial"]]
        mean_fitness = np.mean([row["fitness"] for row in valid_rows])
        number_format = ".3f" if spec.task.is_scored_by_deliveries else ".5g"
        marked_count = sum(1 for row in valid_rows if row["marks"])
        print(
            f"{spec.name}: mean fitness {mean_fitness:{number_format}}. "
            f"Trials: {len(valid_rows)}, of which {marked_count} marked"
        )


def _run_with_progress(
    setup: TrialSetup, spec: TrialSpec, seed: int, trial_directory: Path, reporter: Reporter
) -> tuple[RecordedTrial, FleetRunResult]:
    """Record one trial while showing a progress bar, and then write its player."""
    duration_s = math.ceil(spec.task.trial.duration_s)
    with reporter.show_progress("Trial", duration_s, show_count=False) as update_progress:

        def on_progress(time_s: float, event_count: int) -> None:
            caption = format_caption(spec.task, bool(spec.pair_plan), time_s, event_count)
            setup.live_view.caption = caption
            update_progress(time_s, caption)

        def on_targets(target_discs_cm: Floats) -> None:
            setup.live_view.target_discs_cm = target_discs_cm

        callbacks = TrialCallbacks(reporter.show_event, on_progress, on_targets)
        trial, run_result = run_trial(
            setup.session, setup.tracker_thread, spec, trial_directory, callbacks, seed
        )
    write_trial_replay(trial, trial_directory / PLAYER_NAME)
    return trial, run_result
