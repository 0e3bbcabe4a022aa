"""An entry point that advances many arenas by one control step, with outputs that the caller sets.

Arena a lives in lane a % LANE_COUNT of state a // LANE_COUNT, and its results are in row a.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import INPUT_ONE, OUTPUT_ONE
from messor.core.backends.cpu import load_lane
from messor.core.simd.buffers import LaneBuffer
from messor.core.simd.elementary import round_to_int
from messor.core.simd.geometry import clamp
from messor.core.simd.jit import jit_inline, jit_kernel
from messor.core.simd.prefetch import prefetch_bytes
from messor.core.simd.quads import QUAD_SIZE, store_columns
from messor.core.simd.struct_array import StructArray, load_struct, store_struct
from messor.core.simd.vector import get_lane_count, to_float
from messor.sim.teams.kernel.main_loop import (
    KernelInputs,
    KernelResults,
    KernelState,
    load_trial,
    move,
    record_due_sample,
    save_trial,
    sense,
)
from messor.sim.teams.kernel.state import SOURCES


class StepArrays(NamedTuple):
    """The arrays that a caller exchanges with the kernel in each step."""

    actions: NDArray[np.float32]  # (arenas, robots * outputs) finite, and clipped here to -1 to 1
    next_trials: NDArray[np.int64]  # (arenas,) the row of the inputs to restart from, or -1 to continue
    remaining_token_counts: NDArray[np.int32]  # (arenas,) updated
    input_count: int  # of a robot
    # (states * LANE_COUNT, robots * input_count) written, from 0 to 1; padded to at least QUAD_SIZE columns
    observations: NDArray[np.float32]
    memory_ranges: NDArray[np.int64]  # (states, ranges, 2) the addresses and bytes that each state will use


@jit_kernel(SOURCES)
def store_state(states: StructArray, index: int, state: KernelState) -> None:
    """Copy `state` into `states[index]`."""
    store_struct(states, index, state)


@jit_kernel(SOURCES)
def step_arenas(
    states: StructArray,
    indices: NDArray[np.int64],
    scratch: LaneBuffer,
    should_move: bool,
    arrays: StepArrays,
    inputs: KernelInputs,
    results: KernelResults,
) -> None:
    """For the states at `indices`: apply the actions, move, restart arenas, and read the sensors.

    A restart comes after the move, so that it does not disturb the noise of the other arenas. The results of
    an arena are saved whenever it delivers a token. `scratch` has a row for each action and observation.
    """
    for position in range(len(indices)):
        index = indices[position]
        if position + 1 < len(indices):
            _prefetch_state(arrays, indices[position + 1])
        state = load_struct(states, index)
        progress = state.progress
        first_arena = index * get_lane_count()
        arena_count = min(get_lane_count(), len(arrays.actions) - first_arena)
        _load_actions(state, arrays.actions[first_arena : first_arena + arena_count], scratch)
        if should_move:
            move(state, results)
        for lane in range(get_lane_count()):
            # An idle lane is still computed, so it restarts together with the first lane.
            is_active = lane < arena_count
            trial = arrays.next_trials[first_arena + lane if is_active else first_arena]
            if trial >= 0:
                progress.trial_index[0, lane] = first_arena + lane if is_active else -1
                load_trial(state, inputs, trial, lane)
                if is_active:
                    results.last_push_steps[first_arena + lane] = 0
                    results.push_distances[first_arena + lane] = 0
        record_due_sample(state, inputs, results)
        sense(state)
        _save_observations(state, arrays.input_count, arrays.observations[first_arena:], scratch)
        for lane in range(arena_count):
            arena = first_arena + lane
            results.step_counts[arena] = progress.step_count[0, lane]
            if arrays.remaining_token_counts[arena] != progress.remaining_token_count[0, lane]:
                arrays.remaining_token_counts[arena] = progress.remaining_token_count[0, lane]
                save_trial(state, results, arena, lane)


@jit_inline
def _prefetch_state(arrays: StepArrays, index: int) -> None:
    """Start loading the memory of state `index` and of its arenas. All states together exceed the cache."""
    for memory_range in range(arrays.memory_ranges.shape[1]):
        prefetch_bytes(
            arrays.memory_ranges[index, memory_range, 0], arrays.memory_ranges[index, memory_range, 1]
        )
    _prefetch_arenas(arrays.actions, index)
    _prefetch_arenas(arrays.observations, index)


@jit_inline
def _prefetch_arenas(array: NDArray[np.float32], index: int) -> None:
    """Start loading the rows of `array` that belong to the arenas of state `index`."""
    byte_count = get_lane_count() * array.strides[0]
    prefetch_bytes(int(np.intp(array.ctypes.data)) + index * byte_count, byte_count)


@jit_inline
def _load_actions(state: KernelState, actions: NDArray[np.float32], scratch: LaneBuffer) -> None:
    """Set the outputs from the (arenas, robots * outputs) `actions`. An idle lane gets arbitrary ones."""
    for lane in range(len(actions)):
        load_lane(scratch, lane, actions[lane])
    for row in range(actions.shape[1]):
        state.outputs.values[row] = round_to_int(clamp(scratch[row], -1.0, 1.0) * float(OUTPUT_ONE))


@jit_inline
def _save_observations(
    state: KernelState, input_count: int, observations: NDArray[np.float32], scratch: LaneBuffer
) -> None:
    """Copy the first `input_count` signals of each robot into the first rows of `observations`."""
    signals = state.signals
    for robot in range(state.bodies.robot_count):
        for index in range(input_count):
            value = signals.values[robot * signals.signal_count + index]
            scratch[robot * input_count + index] = to_float(value) / float(INPUT_ONE)
    column_count = observations.shape[1]
    for start in range(0, column_count, QUAD_SIZE):
        column = min(start, column_count - QUAD_SIZE)  # the last quad may overlap the one before it
        quad = scratch[column], scratch[column + 1], scratch[column + 2], scratch[column + 3]
        store_columns(observations, column, quad)
