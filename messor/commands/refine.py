"""Implements `messor refine`, and connects a refinement to a rig and to its output files."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from messor.calibration.refinement.result import TABLE_NAMES, Refinement, summarize_rounds
from messor.calibration.refinement.rounds import INITIAL_CONTROLLER_NAME, RoundRunner
from messor.calibration.refinement.state import RefinementPlan
from messor.commands.console import format_count, print_message
from messor.commands.reporter import ConsoleReporter, Reporter
from messor.commands.rig_session import open_rig_session
from messor.commands.trial import record_scheduled_trials
from messor.commands.trial_setup import open_trial_setup
from messor.controllers.controller_file import Controller
from messor.controllers.python_policy import PythonPolicy
from messor.core.backends.base import Backend
from messor.core.errors import InputError
from messor.core.files import lock_directory
from messor.core.outputs import OutputDirectory
from messor.evolution.checkpoint import CONTROLLER_NAME, REPORT_NAME
from messor.evolution.controller_loader import load_controller
from messor.evolution.experiment_loader import get_controller_experiment
from messor.evolution.registry import require_experiment
from messor.evolution.teams.experiment import TeamExperiment
from messor.hardware.rig.planning import adapt_task_to_rig
from messor.hardware.trials.runner import create_trial_spec
from messor.reports.refinement import render_refinement_report
from messor.sim.teams.task import TeamTask

PROFILE_NAME = "profile.toml"
# Each round films at least its champion and the best earlier controller.
_MIN_TRIALS_PER_ROUND = 2


class RefineOptions(NamedTuple):
    """The arguments of `messor refine`, apart from the controller and the output directory."""

    rig_name: str
    trial_count: int
    round_count: int
    overrides: Mapping[str, Any]  # in which evolution.generations is the length of one round
    is_flashed: bool
    seed: int


def report_refinement(
    controller_name: str, directory: Path, options: RefineOptions, backend: Backend, as_json: bool
) -> None:
    """Run or resume a refinement, and print its result."""
    controller = load_controller(controller_name)
    try:
        result = run_refinement(controller_name, controller, directory, options, backend, ConsoleReporter())
    except KeyboardInterrupt:
        print_message("Stopped. Repeat the command to resume; every completed trial is kept.")
        raise
    if as_json:
        print(json.dumps(result.to_dict()))
        return
    rows = result.tables["controllers"]
    initial_row = next(row for row in rows if row["controller"] == INITIAL_CONTROLLER_NAME)
    for label, row in (("Initial", initial_row), (f"Best, {rows[0]['controller']}", rows[0])):
        print(
            f"{label}: fitness {row['filmed']:.4g} in {format_count(row['trials'], 'filmed trial')}, "
            f"and {row['refitted']:.4g} on the refitted profile"
        )
    print(f"Controller: {directory / CONTROLLER_NAME}")
    changes = format_count(len(result.tables["parameters"]), "changed value")
    print(f"Profile: {directory / PROFILE_NAME}, with {changes}")
    print(f"Report: {directory / REPORT_NAME}")


def run_refinement(
    name: str,
    controller: Controller,
    directory: Path,
    options: RefineOptions,
    backend: Backend,
    reporter: Reporter,
) -> Refinement:
    """Run or resume the refinement of the controller `name` in `directory`, and write its files.

    Raises InputError before any long work if the rig cannot run the controller, or an option is invalid.
    """
    if options.trial_count < _MIN_TRIALS_PER_ROUND * options.round_count:
        raise InputError(
            f"trials is {options.trial_count} and rounds is {options.round_count}; expected at least "
            f"{_MIN_TRIALS_PER_ROUND} trials for each round."
        )
    experiment = _get_round_experiment(name, controller, options)
    requested_task = TeamTask.from_experiment_dict(experiment.to_dict(), name)
    with open_rig_session(options.rig_name, requested_task) as session:
        task, rig = adapt_task_to_rig(requested_task, session.rig)
        create_trial_spec(session, name, controller, task, options.is_flashed)
    team = experiment.team.to_dict() | {"size": task.team.size}
    config = experiment.to_dict() | task.to_dict() | {"team": team, "robot": rig.robot.to_file_dict()}
    plan = RefinementPlan(
        controller=controller,
        experiment=TeamExperiment.validate_dict(config, "The experiment on this rig"),
        trial_count=options.trial_count,
        round_count=options.round_count,
        seed=options.seed,
        is_flashed=options.is_flashed,
        is_virtual=bool(rig.emulated),
    )
    outputs = OutputDirectory(directory, "refinement")
    outputs.check_writable(
        [CONTROLLER_NAME, PROFILE_NAME, REPORT_NAME, *(f"{table}.csv" for table in TABLE_NAMES)]
    )
    with lock_directory(directory):
        film_series = partial(_film_series, requested_task, options, reporter)
        rounds = RoundRunner(directory, plan, film_series, backend, reporter).run_rounds()
        result = summarize_rounds(directory, plan, rounds, backend)
        outputs.write(CONTROLLER_NAME, result.controller.save)
        outputs.write_text(PROFILE_NAME, tomlkit.dumps(result.profile.to_file_dict()))
        for table, rows in result.tables.items():
            outputs.write_csv(f"{table}.csv", rows, () if rows else ("key", "initial", "refitted"))
        outputs.write_text(REPORT_NAME, render_refinement_report(result, name))
    return result


def _get_round_experiment(name: str, controller: Controller, options: RefineOptions) -> TeamExperiment:
    """Return the controller's experiment with the overrides. By default, the rounds share its generations."""
    if isinstance(controller.network, PythonPolicy):
        raise InputError(f"{name} is a Python policy, which has no weights to evolve. Use `messor series`.")
    experiment = require_experiment(
        get_controller_experiment(controller, name, options.overrides),
        TeamExperiment,
        f"Refining {name} needs a team task.",
    )
    experiment.check_scorer()
    if "evolution.generations" in options.overrides:
        return experiment
    return experiment.with_generation_count(max(1, experiment.evolution.generations // options.round_count))


def _film_series(
    requested_task: TeamTask,
    options: RefineOptions,
    reporter: Reporter,
    directory: Path,
    controllers: dict[str, Controller],
    trial_count: int,
    seed: int,
) -> None:
    """Open the rig, and record the remaining trials of one round. The rig is closed between rounds."""
    with open_rig_session(options.rig_name, requested_task) as session:
        task, rig = adapt_task_to_rig(requested_task, session.rig)
        specs = [
            create_trial_spec(session, name, controller, task, options.is_flashed)
            for name, controller in controllers.items()
        ]
        with open_trial_setup(session, rig, reporter.show_message) as setup:
            record_scheduled_trials(setup, specs, directory, trial_count, seed, reporter, round_label="Start")
