"""Simulates a recorded trial many times from its start poses, and pairs the results with the real ones."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.calibration.data.motor_logs import Log
from messor.calibration.transfer import prediction_errors
from messor.controllers.network import Network
from messor.core.angles import Floats
from messor.core.backends.base import Backend, create_backend
from messor.core.errors import InputError
from messor.core.random import RandomStream, generate_trial_seeds
from messor.hardware.deploy.deployment import get_task
from messor.hardware.deploy.program import compile_program, to_nominal_speeds
from messor.hardware.fleet.open_loop import OpenLoopLog
from messor.hardware.trials.database import RecordedTrial
from messor.sim.robots.calibration_id import describe_calibration
from messor.sim.robots.compatibility import check_simulation_robot
from messor.sim.robots.profile import Profile
from messor.sim.teams.recording import to_poses, to_trace_layout
from messor.sim.teams.scorers import check_scorer, score_trajectories
from messor.sim.teams.scoring import compute_scores
from messor.sim.teams.simulator import Simulator
from messor.sim.teams.task import TeamTask

_SPEED_WINDOW_PERIODS = 4
_INPUT_STRIDE_PERIODS = 3
_TRACED_SIMULATION_COUNT = 3  # from which speeds and inputs are taken
_MAX_SAMPLE_COUNT = 20_000
_TASK_DIGEST_LENGTH = 6


class RealAndSimulated(NamedTuple):
    """One quantity in a recorded trial and in its simulations."""

    real: Floats
    simulated: Floats


class CaptureCounts(NamedTuple):
    """The captures in a trial of the pair task, and their mean numbers in its simulations."""

    captures: int
    shared_captures: int
    predicted_captures: float
    predicted_shared_captures: float


class TrialComparison(NamedTuple):
    """One recorded trial and its simulations."""

    name: str
    controller: str  # as the user named it
    genome_digest: str  # their SHA-256 digest
    setting: str  # describes the conditions; only trials with equal settings are pooled
    task: TeamTask
    warnings: list[str]
    mismatches: list[str]  # between the trial and the simulation that its controller evolved in
    fitness: RealAndSimulated  # () and (simulations,)
    delivered_s: RealAndSimulated  # (events,) and (simulations, events) deliveries or captures, or NaN
    speeds_cm_s: RealAndSimulated
    inputs: RealAndSimulated  # (readings, inputs) from 0 to 255
    # Squared position errors in cm², from `prediction_errors`.
    wheel_errors: Floats  # of free robots, under their recorded commands
    free_errors: Floats  # of free robots, under the controller
    contact_errors: Floats  # of robots near a wall or a body, under the controller
    is_virtual: bool = False  # whether the trial was filmed in the virtual arena
    is_fraction: bool = True  # whether the fitness lies between 0 and 1 by definition
    # Whether the controller and its sensors can be simulated from the middle of the trial.
    can_restart: bool = True
    captures: CaptureCounts | None = None  # of the pair task

    @property
    def source(self) -> str:
        """The name of the recorded side in legends and headings."""
        return "virtual arena" if self.is_virtual else "real"


def resimulate_trial(
    trial: RecordedTrial, profile: Profile | None, simulation_count: int, seed: int, thread_count: int | None
) -> TrialComparison:
    """Simulate `trial` `simulation_count` times, with `profile` instead of its own if one is given.

    Raises InputError if `profile` does not match the trial, or if a body has no start pose.
    """
    simulator, team, start = _prepare_simulation(trial, profile, create_backend(thread_count))
    task = simulator.task
    network = simulator.network
    tracks = _get_tracks(trial)
    seeds = generate_trial_seeds(seed, RandomStream.EVALUATION, simulation_count)
    fitnesses, delivery_steps = _simulate_outcomes(simulator, trial.task, team, seeds, start)
    delivered_s = np.where(delivery_steps > 0, delivery_steps * task.robot.control_period_s, np.nan)
    traced_seeds = seeds[:_TRACED_SIMULATION_COUNT]
    traces = [simulator.trace_trial(team, int(trial_seed), start) for trial_seed in traced_seeds]
    simulated_inputs = np.concatenate([trace.signals for trace in traces])[..., : network.inputs]

    warnings = trial.marks
    if task.robot.fleet not in (None, trial.task.robot.fleet):
        warnings.append("Its robots lacked the corrections that --robot assumes.")
    can_restart = not _has_memory(task, network)
    free_errors = contact_errors = np.empty(0)
    if can_restart:
        free_errors, contact_errors = prediction_errors.compute_closed_loop_errors(
            task, tracks, network, team
        )
    return TrialComparison(
        name=str(trial.directory),
        controller=trial.metadata["controller"],
        genome_digest=hashlib.sha256(team.tobytes()).hexdigest(),
        setting=describe_setting(trial, task),
        task=task,
        warnings=warnings,
        mismatches=trial.model_mismatches,
        fitness=RealAndSimulated(trial.scores.fitness[0], fitnesses),
        delivered_s=RealAndSimulated(trial.verdict.delivered_s, delivered_s),
        speeds_cm_s=compare_speeds(task, tracks, [to_poses(trace.poses) for trace in traces]),
        inputs=RealAndSimulated(
            _subsample_values(_read_inputs(trial, network, team)),
            _subsample_values(simulated_inputs.reshape(-1, network.inputs)),
        ),
        wheel_errors=prediction_errors.compute_wheel_errors(task, tracks, read_motor_logs(trial)),
        free_errors=free_errors,
        contact_errors=contact_errors,
        is_virtual=trial.metadata["virtual"],
        is_fraction=task.is_scored_by_deliveries,
        can_restart=can_restart,
    )


def predict_fitnesses(
    trial: RecordedTrial, profile: Profile, simulation_count: int, seed: int, backend: Backend | None
) -> Floats:
    """Return only the (simulations,) fitness of `resimulate_trial`, and raise as it does."""
    simulator, team, start = _prepare_simulation(trial, profile, backend)
    seeds = generate_trial_seeds(seed, RandomStream.EVALUATION, simulation_count)
    return _simulate_outcomes(simulator, trial.task, team, seeds, start)[0]


def _get_tracks(trial: RecordedTrial) -> OpenLoopLog:
    return OpenLoopLog([], trial.times, trial.poses.astype(float))


def _prepare_simulation(
    trial: RecordedTrial, profile: Profile | None, backend: Backend | None
) -> tuple[Simulator, NDArray[Any], NDArray[np.float32]]:
    """Return a simulator of `trial`, its (robots, genes) team, and its (4, bodies) start poses."""
    check_scorer(trial.task)
    _, network = get_task(trial.controller, trial.directory)
    task = _fix_patch_shades(_replace_profile(trial, profile) if profile else trial.task, trial.patch_shades)
    start_poses = prediction_errors.get_last_poses(_get_tracks(trial), 0.0)
    if np.isnan(start_poses[:, 0]).any():
        raise InputError(
            f"{trial.directory}: not every body was seen at its start. Void it, or leave it out."
        )
    team = trial.controller.get_team_genomes(task.team.size)
    return Simulator(task, network, backend), team, to_trace_layout(start_poses)


def _simulate_outcomes(
    simulator: Simulator,
    scoring_task: TeamTask,
    team: NDArray[Any],
    seeds: NDArray[np.uint64],
    start_poses: NDArray[np.float32],
) -> tuple[Floats, NDArray[np.int32]]:
    """Return the (simulations,) fitness and the (simulations, tokens) delivery steps of one team."""
    arguments = (team[None], np.zeros(len(seeds), np.int64), seeds, start_poses)
    if scoring_task.is_scored_by_deliveries:
        outcomes = [(compute_scores(scoring_task, batch), batch) for batch in simulator.run(*arguments)]
    else:
        outcomes = [
            (score_trajectories(scoring_task, batch), batch.deliveries)
            for batch in simulator.simulate_trajectories(*arguments)
        ]
    return (
        np.concatenate([scores.fitness for scores, _ in outcomes]),
        np.concatenate([deliveries.delivered for _, deliveries in outcomes]),
    )


def _fix_patch_shades(task: TeamTask, shades: Floats) -> TeamTask:
    """Return `task` with the (patches,) `shades` as the only ones that its patches can have."""
    arena = task.arena
    if not arena.patches:
        return task
    patches = [
        patch.model_copy(update={"shade": [shade]})
        for patch, shade in zip(arena.patches, shades.tolist(), strict=True)
    ]
    return task.model_copy(update={"arena": arena.model_copy(update={"patches": patches})})


def _has_memory(task: TeamTask, network: Network) -> bool:
    """Return whether the controller or a sensor keeps a state from one control period to the next."""
    is_stateful = getattr(network, "recurrent", False) or network.kind == "state_machine"
    return is_stateful or task.robot.range_and_bearing is not None


def _replace_profile(trial: RecordedTrial, profile: Profile) -> TeamTask:
    """Return the task of `trial` with `profile`. Raises InputError if it describes another kind of robot."""
    task = trial.task
    check_simulation_robot(task.robot, profile, f"The controller of {trial.directory}")
    if profile.control_period_s != task.robot.control_period_s:
        raise InputError(
            f"{trial.directory} was run with a control period of {task.robot.control_period_s} s, and "
            f"--robot has {profile.control_period_s} s."
        )
    return TeamTask.validate_dict(task.to_dict() | {"robot": profile.to_dict()}, "--robot")


def describe_setting(trial: RecordedTrial, task: TeamTask) -> str:
    """Return a description of the conditions of `trial`, which differs if any key of its task differs."""
    size = "{:g} by {:g} cm".format(*task.arena.size_cm)
    settings = trial.task.to_dict()
    contents = ", ".join(f"{task.tokens[name]} {name}" for name in task.kinds_present) or "no tokens"
    if trial.pair:
        settings["pairs"] = trial.pair.plan.to_dict()
        contents = f"{trial.pair.plan.task.targets.count} targets"
    elif not task.is_scored_by_deliveries:
        contents += f", scored by {task.task.score}"
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    return (
        f"{task.team.size} {task.robot.name}, {'flashed' if trial.metadata['flashed'] else 'tethered'}, "
        f"{'virtual' if trial.metadata['virtual'] else 'real'} arena of {size}, {contents}, "
        f"{task.trial.duration_s:g} s, calibration {describe_calibration(trial.task.robot) or 'none'}, "
        f"task {digest[:_TASK_DIGEST_LENGTH]}"
    )


def compare_speeds(task: TeamTask, tracks: OpenLoopLog, traced_poses: list[NDArray[Any]]) -> RealAndSimulated:
    """Return samples of the robots' speeds in cm/s, in the recording and in the simulations.

    Each of `traced_poses` has the shape (control periods + 1, bodies, 3).
    """
    robot_count = task.team.size
    window_s = _SPEED_WINDOW_PERIODS * task.robot.control_period_s

    def compute_speeds(poses: NDArray[Any]) -> Floats:
        speeds: Floats = np.hypot(*np.diff(poses[:, :robot_count], axis=0).T[:2]).ravel() / window_s
        return speeds

    times_s = np.arange(0, task.trial.duration_s, window_s)
    real = compute_speeds(prediction_errors.interpolate_robot_poses(tracks, robot_count, times_s))
    simulated = [compute_speeds(poses[::_SPEED_WINDOW_PERIODS]) for poses in traced_poses]
    return RealAndSimulated(
        _subsample_values(real[np.isfinite(real)]), _subsample_values(np.concatenate(simulated))
    )


def _subsample_values(values: NDArray[Any]) -> Floats:
    """Return a reproducible random sample of at most _MAX_SAMPLE_COUNT rows of `values`."""
    return values[np.random.default_rng(0).permutation(len(values))[:_MAX_SAMPLE_COUNT]].astype(float)


def _read_inputs(trial: RecordedTrial, network: Network, team: NDArray[Any]) -> Floats:
    """Return the networks' inputs (readings, inputs), as recorded or else as computed from the readings."""
    inputs = []
    for robot_index, robot in enumerate(trial.rig.robots):
        program = compile_program(trial.rig.get_robot_profile(robot), network, team[robot_index], 1)
        if activations := trial.read_activations(robot_index, "inputs"):
            inputs += [values for _, values in activations[::_INPUT_STRIDE_PERIODS]]
        elif not program.tracker_inputs:
            rows = trial.read_samples(robot_index, "channels")[::_INPUT_STRIDE_PERIODS]
            inputs += [program.compute_inputs(json.loads(channels)) for (channels,) in rows]
    return np.reshape(inputs, (-1, network.inputs))


def read_motor_logs(trial: RecordedTrial) -> list[Log]:
    """Return the poses and the commands of each robot."""
    return [_read_motor_log(trial, robot_index) for robot_index in range(len(trial.rig.robots))]


def _read_motor_log(trial: RecordedTrial, robot_index: int) -> Log:
    """Return one robot's poses, and its commands as nominal speeds without its trims."""
    robot = trial.rig.robots[robot_index]
    rows = trial.read_samples(robot_index, "time_s, left_command, right_command")
    edges_s = np.array([row[0] for row in rows])
    commands = np.reshape([row[1:] for row in rows], (-1, 2))
    speeds = (
        to_nominal_speeds(trial.task.robot.wheels, commands[:-1]) / trial.rig.get_corrections(robot).trims
    )
    is_used = np.isfinite(trial.poses[:, robot_index, 0]) & (trial.times <= edges_s.max(initial=-1))
    x, y, heading = trial.poses[is_used, robot_index].T
    poses = np.column_stack([x, y, np.unwrap(heading)]).astype(float)
    return Log(robot.label, edges_s, speeds, trial.times[is_used], poses)
