"""Adapts a team task to Gymnasium's vector API."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from joblib import cpu_count
from numpy.typing import ArrayLike, NDArray

from messor.api.validation import ExperimentLike, as_foraging, as_seed, as_thread_count, validate_integer
from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.core.random import RandomStream, create_rng
from messor.sim.teams.batch_stepper import BatchStepper
from messor.sim.teams.recording import to_poses, to_trace_layout
from messor.sim.teams.scorers import check_scorer, score_trajectories
from messor.sim.teams.scoring import divide_reward
from messor.sim.teams.simulator import to_trajectories
from messor.sim.teams.task import TeamTask
from messor.sim.teams.trajectories import get_sample_steps

try:
    from gymnasium.spaces import Box
    from gymnasium.vector import AutoresetMode
    from gymnasium.vector import VectorEnv as GymnasiumVectorEnv
except ImportError:
    # The class is still defined, so that `help(messor)` and `from messor import *` work without the extra.
    Box = None  # type: ignore[assignment,misc]
    GymnasiumVectorEnv = object  # type: ignore[assignment,misc]

type StepResult = tuple[
    NDArray[np.float32], NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]
]

# Limits that keep the memory of all arenas below about 2 GB.
_MAX_BODIES = 1_000_000
_MAX_STORED_VALUES = 100_000_000
# Preparing trials has a fixed cost, so this many are prepared at a time, or as many as there are arenas.
_MIN_PREPARED_TRIALS = 16
_START_POSES = "start_poses"


class VectorEnv(GymnasiumVectorEnv):
    """Many arenas of one task, which advance in one call. Use it from one thread.

    Each robot observes its inputs from 0 to 1, and sets its outputs from -1 to 1. It is rewarded with its
    points at each delivery or, if the task has a scorer, with its score in the last step of an episode. An
    arena whose episode has ended restarts in the next step, which ignores its actions and gives no reward.

    Args:
        experiment: The task, and the extra outputs in `network.outputs`.
        env_count: The number of arenas.
        threads: The cores to simulate on. By default, all of them.
        render_mode: "rgb_array" to enable `render`.

    Raises:
        InputError: Gymnasium is not installed, or an argument is invalid.
    """

    render_modes: ClassVar[list[str]] = ["rgb_array"]

    def __init__(
        self,
        experiment: ExperimentLike,
        env_count: int,
        threads: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if Box is None:
            raise InputError('This needs Gymnasium. Install Messor with its extra: pip install ".[rl]"')
        if render_mode is not None and render_mode not in self.render_modes:
            raise InputError(format_unknown_name("render_mode", str(render_mode), self.render_modes))
        task = as_foraging(experiment)
        check_scorer(task)
        self.task = task
        self.num_envs = validate_integer("env_count", env_count, 1, _get_max_env_count(task))
        self.render_mode = render_mode
        self.metadata = {
            "autoreset_mode": AutoresetMode.NEXT_STEP,
            "render_modes": self.render_modes,
            "render_fps": 1 / task.robot.control_period_s,
        }
        network = task.network_shape
        self._action_shape = (self.num_envs, task.team.size, network.output_count)
        observation_shape = (self.num_envs, task.team.size, network.inputs)
        self.observation_space = Box(0, 1, observation_shape, np.float32)
        self.single_observation_space = Box(0, 1, observation_shape[1:], np.float32)
        self.action_space = Box(-1, 1, self._action_shape, np.float32)
        self.single_action_space = Box(-1, 1, self._action_shape[1:], np.float32)
        self._is_sampled = not task.is_scored_by_deliveries
        self.stepper = BatchStepper(
            task,
            self.num_envs,
            network.extra_outputs,
            self._is_sampled,
            as_thread_count(threads) or cpu_count(),
        )
        self._max_step_count = task.steps
        self._token_kinds = list(task.token_kinds.values())
        self._kind_indices = np.array([list(task.token_kinds).index(name) for name in task.token_names])
        self._rng = np.random.default_rng()
        self._start_poses: NDArray[np.float32] | None = None  # (envs, 4, bodies)
        self._prepared_seeds = np.empty(0, np.uint64)
        self._used_seed_count = 0
        self._has_ended: NDArray[np.bool_] | None = None

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Start an episode in every arena, and return the (envs, robots, inputs) observations and an info.

        After a `seed`, episodes are the trials of `messor evaluate` with that seed, in the order in which
        they start. `options["start_poses"]` has the shape (bodies, 3) or (envs, bodies, 3), as in
        `Trajectories`, and replaces the random starts until the next `reset`.
        """
        self._start_poses = _validate_start_poses(self.task, (options or {}).get(_START_POSES), self.num_envs)
        if seed is not None:
            self._rng = create_rng(as_seed(seed), RandomStream.EVALUATION)
            self._used_seed_count = len(self._prepared_seeds)
        self._restart(np.arange(self.num_envs), is_reset=True)
        self._has_ended = np.zeros(self.num_envs, bool)
        actions = np.zeros(self._action_shape, np.float32).reshape(self.num_envs, -1)
        return self.stepper.step(actions, should_move=False), {}

    def step(self, actions: ArrayLike) -> StepResult:
        """Advance all arenas by one control period under (envs, robots, outputs) `actions`.

        Returns observations, (envs, robots) rewards, (envs,) terminations, (envs,) truncations and an info.
        An episode terminates when all tokens are home, unless the task has a scorer, and is truncated at the
        end of the trial. Raises InputError before `reset`, for invalid actions, or if the scorer fails.
        """
        if self._has_ended is None:
            raise InputError("No episode is under way. Call reset.")
        stepper = self.stepper
        validated_actions = _validate_actions(actions, self._action_shape)
        if self._has_ended.any():
            self._restart(np.flatnonzero(self._has_ended))
        previous_token_counts = stepper.remaining_token_counts.copy()
        observations = stepper.step(validated_actions.reshape(self.num_envs, -1))
        is_truncated = stepper.results.step_counts >= self._max_step_count
        is_terminated = (stepper.remaining_token_counts == 0) & (not self._is_sampled)
        self._has_ended = is_terminated | is_truncated
        rewards = np.zeros(self._action_shape[:2])
        if not self._is_sampled:
            self._add_delivery_points(
                rewards, np.flatnonzero(stepper.remaining_token_counts < previous_token_counts)
            )
        elif is_truncated[0]:
            trajectories = to_trajectories(self.task, stepper.results, stepper.seeds, stepper.deliveries)
            rewards = score_trajectories(self.task, trajectories).points
        return observations, rewards, is_terminated, is_truncated & ~is_terminated, {}

    def get_poses(self) -> NDArray[np.float32]:
        """Return the current (envs, bodies, 3) poses, as in `Trajectories`."""
        return to_poses(self.stepper.get_poses()) + np.array(self.task.arena.origin_pose, np.float32)

    def render(self) -> tuple[NDArray[np.uint8], ...] | None:
        """Return a (height, width, 3) RGB image of each arena, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        from messor.reports.frame_painter import render_poses  # imports OpenCV

        patch_shades = self.task.arena.geometry.sample_patch_shades(self.stepper.seeds)
        arenas = zip(to_poses(self.stepper.get_poses()), patch_shades, strict=True)
        return tuple(render_poses(self.task, poses, shades) for poses, shades in arenas)

    def _restart(self, arenas: NDArray[np.intp], is_reset: bool = False) -> None:
        """Give the next seeds to `arenas`, which then restart in the next call of the kernel."""
        has_chosen_starts = self._start_poses is not None
        if is_reset or has_chosen_starts or self._used_seed_count + len(arenas) > len(self._prepared_seeds):
            unused_seeds = self._prepared_seeds[self._used_seed_count :]
            seed_count = max(self.num_envs, _MIN_PREPARED_TRIALS) - len(unused_seeds)
            self._prepared_seeds = np.append(unused_seeds, self._rng.bit_generator.random_raw(seed_count))
            self._used_seed_count = 0
            if self._start_poses is None:
                self.stepper.prepare_trials(self._prepared_seeds)
            else:
                self.stepper.prepare_trials(self._prepared_seeds[: len(arenas)], self._start_poses[arenas])
        self.stepper.restart(arenas, self._used_seed_count + np.arange(len(arenas)))
        self._used_seed_count += len(arenas)

    def _add_delivery_points(self, rewards: NDArray[np.float64], arenas: NDArray[np.intp]) -> None:
        """Add the points for the tokens that `arenas` delivered in the last step to their `rewards`."""
        if not len(arenas):
            return
        deliveries = self.stepper.deliveries
        rows, tokens = np.nonzero(
            deliveries.delivered[arenas] == self.stepper.results.step_counts[arenas, None]
        )
        kind_indices = self._kind_indices[tokens]
        for kind_index in set(kind_indices.tolist()):
            is_of_kind = kind_indices == kind_index
            trials = arenas[rows[is_of_kind]]
            points = divide_reward(self._token_kinds[kind_index], deliveries, trials, tokens[is_of_kind])
            np.add.at(rewards, trials, points)


def _get_max_env_count(task: TeamTask) -> int:
    """Return the number of arenas of `task` that fit within the memory limits."""
    body_count = len(task.radii_cm)
    value_count = body_count * task.team.size
    if not task.is_scored_by_deliveries:
        value_count += body_count * len(get_sample_steps(task))
    return max(1, min(_MAX_BODIES // body_count, _MAX_STORED_VALUES // value_count))


def _validate_actions(actions: ArrayLike, expected_shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return `actions` as a contiguous array. Raises InputError unless they are finite and have the shape."""
    try:
        values = np.require(actions, np.float32, ["C", "W", "A", "E"])
    except TypeError, ValueError:
        raise InputError(f"actions is not an array of numbers with shape {expected_shape}.") from None
    if values.shape != expected_shape:
        raise InputError(
            f"actions has shape {values.shape}; expected (envs, robots, outputs) = {expected_shape}."
        )
    if not np.isfinite(values).all():
        raise InputError("actions contains NaN or infinity; expected finite numbers from -1 to 1.")
    return values


def _validate_start_poses(task: TeamTask, start_poses: Any, env_count: int) -> NDArray[np.float32] | None:
    """Return the optional `start_poses` as (envs, 4, bodies) in the kernel's frame.

    Raises InputError for another shape, and for a body whose centre is outside the arena or in an obstacle.
    """
    if start_poses is None:
        return None
    shape = (env_count, len(task.radii_cm), 3)
    try:
        poses = np.array(start_poses, float)
    except TypeError, ValueError:
        raise InputError(f"start_poses is not an array of numbers with shape {shape[1:]}.") from None
    if poses.shape not in (shape, shape[1:]):
        raise InputError(f"start_poses has shape {poses.shape}; expected {shape[1:]} or {shape}.")
    box_poses = poses - np.array(task.arena.origin_pose)
    is_valid = np.isfinite(poses).all(axis=-1) & (
        task.arena.geometry.compute_clearances(box_poses[..., :2]) > 0
    )
    if not is_valid.all():
        raise InputError(
            f"start_poses contains {poses[~is_valid][0].tolist()}; expected a finite pose inside the arena "
            f"({task.arena.format_bounds()}) and outside all obstacles."
        )
    return np.array([to_trace_layout(arena_poses) for arena_poses in np.broadcast_to(box_poses, shape)])
