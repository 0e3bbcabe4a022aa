"""Runs many arenas one control step at a time, with outputs from any controller."""

import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from messor.controllers.float_network import FloatNetwork
from messor.core.backends.cpu import TrialBatch
from messor.core.errors import InputError
from messor.core.simd.buffers import IndexBuffer, LaneBuffer, copy_kernel_state
from messor.core.simd.quads import QUAD_SIZE
from messor.core.simd.struct_array import StructArray
from messor.core.simd.vector import LANE_COUNT
from messor.core.tuples import flatten_tuple
from messor.sim.teams.kernel.main_loop import KernelInputs, KernelState, create_kernel_state
from messor.sim.teams.kernel.single_step import StepArrays, step_arenas, store_state
from messor.sim.teams.kernel.spawn import sample_start_poses
from messor.sim.teams.simulator import allocate_results, create_kernel_inputs, to_deliveries
from messor.sim.teams.task import TeamTask

# Waking a thread costs about as much as a step of this many bodies.
_MIN_BODIES_PER_THREAD = 4000


class BatchStepper:
    """Arenas of one task. With a network's outputs, each gives the bits of `Simulator` for the same seed.

    Call `prepare_trials`, then `restart` for all arenas, and then `step`.

    Args:
        task: The task of all arenas.
        arena_count: The number of arenas.
        extra_outputs: The names of each robot's outputs after the two wheels.
        is_sampled: Whether to sample trajectories into `results`. All arenas must then restart together.
        thread_count: The most threads to use.
    """

    def __init__(
        self,
        task: TeamTask,
        arena_count: int,
        extra_outputs: Sequence[str] = (),
        is_sampled: bool = False,
        thread_count: int = 1,
    ) -> None:
        self.task = task
        self.arena_count = arena_count
        # The kernel's state needs a network, although this one is never evaluated.
        self._network = FloatNetwork(len(task.robot.inputs), (), extra_outputs=tuple(extra_outputs))
        self._is_sampled = is_sampled
        self.results = allocate_results(task, self._network, arena_count, is_sampled=is_sampled)
        self.remaining_token_counts = np.zeros(arena_count, np.int32)
        self.seeds = np.zeros(arena_count, np.uint64)
        self._next_trials = np.full(arena_count, -1, np.int64)
        thread_count = min(thread_count, arena_count * len(task.radii_cm) // _MIN_BODIES_PER_THREAD)
        state_count = -(-arena_count // LANE_COUNT)
        bounds = np.linspace(0, state_count, np.clip(thread_count, 1, state_count) + 1).astype(int).tolist()
        self._state_ranges = list(itertools.pairwise(bounds))
        self._allocate_native_state()

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with the contents of the kernel's buffers instead of their addresses."""
        native_names = {
            "deliveries",
            "states",
            "_state_array",
            "_thread_arguments",
            "_memory_ranges",
            "_executor",
            "_step_function",
        }
        attributes = {name: value for name, value in vars(self).items() if name not in native_names}
        return attributes | {"lane_count": LANE_COUNT, "buffers": _list_buffer_arrays(self.states)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Restore a copy. Raises InputError on a processor with another number of lanes."""
        if (lane_count := attributes.pop("lane_count")) != LANE_COUNT:
            raise InputError(
                f"This environment was pickled with {lane_count} SIMD lanes, and this processor has "
                f"{LANE_COUNT}. Create it here instead, or set MESSOR_LANES={lane_count}."
            )
        stored_arrays = attributes.pop("buffers")
        vars(self).update(attributes)
        self._allocate_native_state()
        for array, stored_array in zip(_list_buffer_arrays(self.states), stored_arrays, strict=True):
            array[:] = stored_array

    def _allocate_native_state(self) -> None:
        """Create the attributes that cannot be copied: views, kernel states, threads and the entry point."""
        self.deliveries = to_deliveries(self.task, self.results)  # current after each delivery
        # The states of one thread share their constants and scratch memory, which then stay in its cache.
        states: list[KernelState] = []
        self._thread_arguments = []
        for start, stop in self._state_ranges:
            first_state = create_kernel_state(self.task, self._network)
            states += [first_state, *(copy_kernel_state(first_state) for _ in range(start + 1, stop))]
            scratch = LaneBuffer(
                self.task.team.size * max(self._network.output_count, self._network.inputs, QUAD_SIZE)
            )
            self._thread_arguments.append((np.arange(start, stop), scratch))
        self.states = tuple(states)
        self._state_array = _store_states(self.states)
        self._memory_ranges = _list_memory_ranges(self._state_array)
        self._executor = ThreadPoolExecutor(len(self._state_ranges))
        self._step_function: Any = None

    def prepare_trials(
        self, seeds: NDArray[np.uint64], start_poses: NDArray[np.float32] | None = None
    ) -> None:
        """Compute the trials for `restart`, from (trials, 4, bodies) `start_poses` or random ones."""
        task = self.task
        teams = np.zeros((1, task.team.size, self._network.gene_count), np.float32)
        poses = (
            sample_start_poses(task, seeds)
            if start_poses is None
            else np.array(start_poses, np.float32, order="C")
        )
        batch = TrialBatch(teams, np.zeros(len(seeds), np.int64), seeds)
        self._trial_seeds = seeds
        self._inputs: KernelInputs = create_kernel_inputs(task, self._network, batch, poses, self._is_sampled)

    def restart(self, arenas: NDArray[np.intp], trials: NDArray[np.intp]) -> None:
        """Make the next `step` start the prepared `trials` in `arenas`, instead of advancing those arenas."""
        self._next_trials[arenas] = trials
        self.seeds[arenas] = self._trial_seeds[trials]

    def step(self, actions: NDArray[np.float32], should_move: bool = True) -> NDArray[np.float32]:
        """Apply C-contiguous, finite (arenas, robots * outputs) `actions` for a control period.

        Without `should_move`, no time passes. Returns the (arenas, robots, inputs) inputs, from 0 to 1.
        """
        shape = (self.arena_count, self.task.team.size, self._network.inputs)
        column_count = shape[1] * shape[2]
        observations = np.empty((len(self.states) * LANE_COUNT, max(column_count, QUAD_SIZE)), np.float32)
        arrays = StepArrays(
            actions,
            self._next_trials,
            self.remaining_token_counts,
            shape[2],
            observations,
            self._memory_ranges,
        )
        arguments = (should_move, arrays, self._inputs, self.results)
        first_thread, *other_threads = self._thread_arguments
        if self._step_function is None:
            argument_types = map(typeof, (self._state_array, *first_thread, *arguments))
            self._step_function = _compile_step_function(*argument_types)
        futures = [
            self._executor.submit(self._step_function, self._state_array, *thread, *arguments)
            for thread in other_threads
        ]
        self._step_function(self._state_array, *first_thread, *arguments)
        for future in futures:
            future.result()
        self._next_trials.fill(-1)
        for indices, _ in self._thread_arguments:
            indices[:] = indices[::-1]  # the next step begins with the states that are still in the cache
        return np.ascontiguousarray(observations[: self.arena_count, :column_count]).reshape(shape)

    def get_poses(self) -> NDArray[np.float32]:
        """Return the current (arenas, 4, bodies) poses, as in a `Trace`."""
        poses = np.array([[buffer.array for buffer in get_pose_buffers(state)] for state in self.states])
        return poses.transpose(0, 3, 1, 2).reshape(-1, *poses.shape[1:3])[: self.arena_count]


def get_pose_buffers(state: KernelState) -> tuple[LaneBuffer, ...]:
    """Return the buffers of x, y, and the cosine and the sine of the heading."""
    return state.bodies.x, state.bodies.y, state.bodies.heading_x, state.bodies.heading_y


def _list_buffer_arrays(states: tuple[KernelState, ...]) -> list[NDArray[Any]]:
    """Return the array of every buffer in `states`, once each."""
    buffers = (leaf for leaf in flatten_tuple(states) if isinstance(leaf, LaneBuffer | IndexBuffer))
    return [buffer.array for buffer in dict.fromkeys(buffers)]


def _list_memory_ranges(states: StructArray) -> NDArray[np.int64]:
    """Return `StepArrays.memory_ranges`: each state, and those of its own buffers that a step fully uses."""
    ranges = []
    for state, struct in zip(states.items, states.storage, strict=True):
        stages: tuple[Any, ...] = (
            state.progress,
            state.bodies,
            state.signals,
            state.outputs,
            state.proximity.infrared,
        )
        stages += (state.sensors, state.physics.wheels)
        if state.physics.uses_impulse_solver:
            solver = state.physics.impulse_solver
            stages += (solver.friction, solver.statics, solver.velocities, solver.change_quads)
        buffers = [leaf for leaf in flatten_tuple(stages) if isinstance(leaf, LaneBuffer)]
        arrays = [buffer.array for buffer in buffers if not (buffer.is_constant or buffer.is_scratch)]
        ranges.append([(array.ctypes.data, array.nbytes) for array in (struct, *arrays) if array.size])
    return np.array(ranges, np.int64)


def _store_states(kernel_states: tuple[KernelState, ...]) -> StructArray:
    """Return a copy of `kernel_states` in native memory, which shares their buffers."""
    states = StructArray(kernel_states)
    kernel: Any = store_state
    store = kernel.compile((typeof(states), typeof(0), states.item_type))
    for index, state in enumerate(states.items):
        store(states, index, state)
    return states


@functools.cache
def _compile_step_function(*argument_types: Any) -> Any:
    """Return the entry point of `step_arenas`, without Numba's dispatch, which takes longer than a step."""
    kernel: Any = step_arenas
    return kernel.compile(argument_types)
