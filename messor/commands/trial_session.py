"""Opens a rig for the controllers of `trial` or `series`, and adapts their task to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from messor.commands.console import print_message
from messor.commands.pair_session import open_pair_rig
from messor.commands.rig_session import open_rig_session
from messor.commands.trial_setup import TrialSetup, open_trial_setup
from messor.controllers.controller_file import Controller
from messor.controllers.sigmoid_network import SigmoidNetwork
from messor.core.errors import InputError
from messor.evolution.controller_loader import load_controller
from messor.evolution.experiment_loader import check_controller_fits, get_controller_experiment
from messor.hardware.deploy import deployment
from messor.hardware.rig import planning
from messor.hardware.rig.config import Rig
from messor.hardware.rig.session import RigSession
from messor.hardware.trials import pair_plan
from messor.hardware.trials.mismatches import list_model_mismatches, list_pair_mismatches
from messor.hardware.trials.runner import TrialSpec, create_pair_spec, create_trial_spec
from messor.sim.teams.scorers import check_scorer
from messor.sim.teams.task import TeamTask

type _NamedControllers = list[tuple[str, Controller]]
type _Session = tuple[RigSession, Rig, list[TrialSpec]]


@contextmanager
def open_trial_session(
    controller_names: list[str], rig_name: str, overrides: Mapping[str, Any], is_flashed: bool
) -> Iterator[tuple[TrialSetup, list[TrialSpec]]]:
    """Yield the tracked rig and a trial specification for each controller. All use the task of the first."""
    controllers = [(name, load_controller(name)) for name in controller_names]
    is_pair = isinstance(controllers[0][1].network, SigmoidNetwork)
    open_session = _open_pair_session if is_pair else _open_team_session
    with (
        open_session(controllers, rig_name, overrides, is_flashed) as (session, rig, specs),
        open_trial_setup(session, rig, print_message) as setup,
    ):
        yield setup, specs


@contextmanager
def _open_team_session(
    controllers: _NamedControllers, rig_name: str, overrides: Mapping[str, Any], is_flashed: bool
) -> Iterator[_Session]:
    """Yield the session, the rig as adapted to the task, and the specifications of team `controllers`."""
    first_name, first_controller = controllers[0]
    experiment = get_controller_experiment(first_controller, first_name, overrides)
    requested_task = TeamTask.from_experiment_dict(experiment.to_dict(), first_name)
    check_scorer(requested_task)
    with open_rig_session(rig_name, requested_task) as session:
        task, rig = planning.adapt_task_to_rig(requested_task, session.rig)
        specs = [
            create_trial_spec(session, name, controller, task, is_flashed) for name, controller in controllers
        ]
        for name, controller in controllers:
            evolved_task, _ = deployment.get_task(controller, name)
            _print_mismatches(name, list_model_mismatches(evolved_task, task))
        yield session, rig, specs


@contextmanager
def _open_pair_session(
    controllers: _NamedControllers, rig_name: str, overrides: Mapping[str, Any], is_flashed: bool
) -> Iterator[_Session]:
    """Yield the same as `_open_team_session`, for `controllers` of the pair task."""
    first_name, first_controller = controllers[0]
    if is_flashed:
        raise InputError(
            f"{first_name} is of the pair task, whose targets and camera the tracker supplies. "
            "Leave out --flashed."
        )
    overrides = dict(overrides)
    duration_s = overrides.pop("trial.duration_s", None)
    if not isinstance(duration_s, float | int | None) or (duration_s is not None and duration_s <= 0):
        raise InputError(f"trial.duration_s is {duration_s!r}; expected a positive number of seconds.")
    experiment = get_controller_experiment(first_controller, first_name, overrides)
    for name, controller in controllers:
        check_controller_fits(controller, experiment, name)
    requested_task = pair_plan.get_pair_task(experiment.to_dict(), first_name)

    with open_pair_rig(rig_name, requested_task, duration_s) as (session, rig, plan):
        specs = [create_pair_spec(session, name, controller, plan) for name, controller in controllers]
        for name, controller in controllers:
            evolved_task = pair_plan.get_pair_task(controller.experiment, name)
            _print_mismatches(name, list_pair_mismatches(evolved_task, plan.task))
        yield session, rig, specs


def _print_mismatches(controller_name: str, mismatches: list[str]) -> None:
    """Print a warning for each of `mismatches`."""
    for mismatch in mismatches:
        print_message(f"WARNING: {controller_name}: {mismatch}")
