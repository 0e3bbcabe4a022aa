"""Flashes, drives and films the robots of a real or virtual rig."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from messor.api.validation import (
    ControllerLike,
    ExperimentLike,
    as_controller,
    as_experiment,
    as_path,
    as_seed,
    as_task,
)
from messor.commands.fleet_run import flash_fleet, prepare_fleet_run
from messor.commands.pair_session import open_pair_rig
from messor.commands.reporter import LogReporter
from messor.commands.rig_session import open_rig_session
from messor.commands.trial_setup import TrialSetup, open_trial_setup
from messor.controllers.controller_file import Controller
from messor.core.errors import InputError
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution.experiment import Experiment
from messor.evolution.experiment_loader import check_controller_fits
from messor.evolution.pairs.experiment import PairExperiment
from messor.hardware.deploy import deployment
from messor.hardware.fleet.messages import Sample
from messor.hardware.fleet.runner import FleetRunResult, run_fleet
from messor.hardware.rig.planning import adapt_task_to_rig
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.trials.pair_plan import get_pair_task
from messor.hardware.trials.runner import (
    TrialCallbacks,
    TrialSpec,
    create_pair_spec,
    create_trial_spec,
    run_trial,
)
from messor.hardware.trials.schema import check_trial_directory

_MAX_DURATION_S = 86_400

_logger = logging.getLogger(__name__)
_reporter = LogReporter(_logger)


class Robots:
    """The robots of a rig, as `open_rig` yields them.

    Each method stops every wheel before it returns or raises, and raises HardwareError if a robot may
    still be driving. Events, such as a lost link, go to the logger `messor.api.robots`.
    """

    def __init__(self, rig_name: str, experiment: Experiment, exit_stack: ExitStack) -> None:
        """Open the rig, which stays open until `exit_stack` closes."""
        self.experiment = experiment
        self._exit_stack = exit_stack
        self._pair_plan = None
        if isinstance(experiment, PairExperiment):
            pair_rig = open_pair_rig(rig_name, get_pair_task(experiment.to_dict(), "The experiment"))
            self._session, self._pair_rig, self._pair_plan = exit_stack.enter_context(pair_rig)
            self._task = self._pair_plan.create_team_task(self._session.rig.robot)
        else:
            self._task = as_task(experiment)
            self._session = exit_stack.enter_context(open_rig_session(rig_name, self._task))

    @property
    def setting_key(self) -> str:
        """Equal for rigs whose trials are comparable: the same task and profile, and real or virtual."""
        task, rig = adapt_task_to_rig(self._task, self._session.rig)
        return json.dumps([task.to_dict(), bool(rig.emulated)], sort_keys=True)

    def flash(self, controller: ControllerLike) -> None:
        """Store the weights on each robot and read them back. Raises HardwareError if any robot fails."""
        name, loaded_controller = as_controller(controller)
        programs = deployment.compile_programs(loaded_controller, name, self._session.rig)
        flash_fleet(self._session, programs, lambda label: _logger.info("%s: stored and read back", label))

    def drive(
        self,
        controller: ControllerLike,
        seconds: float | None = None,
        flashed: bool = False,
        on_sample: Callable[[Sample], None] = lambda _: None,
    ) -> FleetRunResult:
        """Run a controller without a camera, and return the run's duration and link statistics.

        Args:
            controller: A `Controller`, a built-in name, a file or a run's directory.
            seconds: The duration. By default, that of the experiment's trial.
            flashed: Whether the robots run their stored weights, and are not tethered.
            on_sample: Is called with each robot's reading and wheel commands in each control period.

        Raises:
            InputError: The rig cannot run the controller, or the run was cut short.
        """
        if seconds is not None and not 0 < seconds <= _MAX_DURATION_S:
            raise InputError(f"seconds is {seconds!r}; expected more than 0 and at most {_MAX_DURATION_S:,}.")
        name, loaded_controller = as_controller(controller)
        duration_s = seconds or self._task.trial.duration_s
        with self._session.open_connections() as connections:
            programs = deployment.compile_programs(loaded_controller, name, self._session.rig)
            config = prepare_fleet_run(self._session, connections, programs, name, duration_s, flashed)
            result = run_fleet(connections, config, _reporter.show_event, on_sample)
        result.check_ending("run")
        return result

    def trial(
        self, controller: ControllerLike, out: str | Path, seed: int = 0, flashed: bool = False
    ) -> RecordedTrial:
        """Film and record one trial. At a real rig, first prompt at the terminal to place the bodies.

        Args:
            controller: A `Controller`, a built-in name, a file or a run's directory.
            out: The directory for the recording.
            seed: Determines the start poses, the patches' shades, and the noise on the host.
            flashed: Whether the robots run stored weights, which are flashed if necessary.

        Raises:
            InputError: `out` holds a trial, the rig cannot run the controller, the trial was cut short, or
                the scorer failed. A recording is kept in either of the last two cases.
        """
        spec = self._create_trial_spec(*as_controller(controller), flashed)
        trial_directory = as_path(out)
        check_trial_directory(trial_directory)
        trial_seed = int(generate_trial_seeds(as_seed(seed), RandomStream.EVALUATION, 1)[0])
        setup = self._trial_setup
        setup.prepare_trial(spec.task, trial_seed)
        trial, result = run_trial(
            self._session,
            setup.tracker_thread,
            spec,
            trial_directory,
            TrialCallbacks(_reporter.show_event),
            trial_seed,
        )
        result.check_ending("trial")
        trial.check_score()
        return trial

    def _create_trial_spec(self, name: str, controller: Controller, is_flashed: bool) -> TrialSpec:
        """Compile `controller` for the experiment's task. Raises InputError if the rig cannot run it."""
        if not isinstance(self.experiment, PairExperiment) or self._pair_plan is None:
            task, _ = adapt_task_to_rig(self._task, self._session.rig)
            return create_trial_spec(self._session, name, controller, task, is_flashed)
        if is_flashed:
            raise InputError("flashed is True, but the pair task needs tethered robots. Leave it out.")
        check_controller_fits(controller, self.experiment, name)
        return create_pair_spec(self._session, name, controller, self._pair_plan)

    @cached_property
    def _trial_setup(self) -> TrialSetup:
        """The tracker and the live view, which start with the first trial and end with `open_rig`."""
        rig = self._pair_rig if self._pair_plan else adapt_task_to_rig(self._task, self._session.rig)[1]
        return self._exit_stack.enter_context(open_trial_setup(self._session, rig, _logger.info))


@contextmanager
def open_rig(rig: str | Path, experiment: ExperimentLike) -> Iterator[Robots]:
    """Yield the `Robots` of a rig.

    Args:
        rig: A rig file, or "virtual".
        experiment: Defines the tokens, the length of a trial, and the robots of a virtual rig. With a pair
            experiment, the robots can only run `trial`.
    """
    with ExitStack() as stack:
        yield Robots(str(as_path(rig)), as_experiment(experiment), stack)


def load_trial(folder: str | Path) -> RecordedTrial:
    """Return the trial that is recorded in the directory `folder`. Raises InputError if it holds none."""
    return RecordedTrial(as_path(folder))
