"""Tests of dense lists and quads against NumPy. The kernels' determinism tests cover other lane counts."""

from collections import namedtuple

import numpy as np
from numba import njit
from support.other_cpus import run_on_cpu

from messor.core.simd.buffers import IndexBuffer, LaneBuffer, copy_kernel_state, mark_as_scratch
from messor.core.simd.lists import (
    append_lanes,
    count_lower_lanes,
    create_list_buffer,
    gather_elements,
    to_slots,
)
from messor.core.simd.quads import (
    create_quad_buffer,
    gather_quads,
    load_quads,
    scatter_add_quads,
    scatter_quads,
    store_columns,
    store_quad_offsets,
    store_quads,
)
from messor.core.simd.vector import LANE_COUNT, count_lanes

ROW_COUNT = 40


def create_random_buffer(row_count, seed):
    buffer = LaneBuffer(row_count)
    buffer.array[:] = np.random.default_rng(seed).normal(size=buffer.array.shape)
    return buffer


@njit(_nrt=False)
def list_positive_values(values, slots, gathered):
    count = 0
    for row in range(ROW_COUNT):
        append_lanes(slots, count, values[row] > 0.0, to_slots(row))
        count += count_lanes(values[row] > 0.0)
    for row in range(ROW_COUNT):
        gathered[row] = gather_elements(values, slots, row)
    return count


def test_list_holds_masked_lanes_in_order():
    values = create_random_buffer(ROW_COUNT, 0)
    values.array[3] = 1
    values.array[4] = -1
    slots = create_list_buffer(ROW_COUNT, np.int32)
    gathered = LaneBuffer(ROW_COUNT)
    count = list_positive_values(values, slots, gathered)
    assert slots.array.ravel()[:count].tolist() == np.flatnonzero(values.array > 0).tolist()
    assert gathered.array.ravel()[:count].tolist() == values.array[values.array > 0].tolist()


@njit(_nrt=False)
def move_quads(values, slots, offsets, quads, stored, summed, results):
    store_quad_offsets(offsets, slots, ROW_COUNT)
    for row in range(ROW_COUNT):
        quad = values[4 * row], values[4 * row + 1], values[4 * row + 2], values[4 * row + 3]
        store_quads(quads, row, quad)
        scatter_quads(stored, offsets, row, quad)
        scatter_add_quads(summed, offsets, row, quad)
    for row in range(ROW_COUNT):
        loaded = gather_quads(quads, offsets, row) + load_quads(stored, row) + load_quads(summed, row)
        for index, component in enumerate(loaded):
            results[12 * row + index] = component


def to_items(buffer):
    """Return the (slots, components) values of a buffer with several rows for each row of slots."""
    return buffer.array.reshape(ROW_COUNT, -1, LANE_COUNT).swapaxes(1, 2).reshape(ROW_COUNT * LANE_COUNT, -1)


def test_quads_are_gathered_scattered_and_added():
    values = create_random_buffer(4 * ROW_COUNT, 1)
    slots = LaneBuffer(ROW_COUNT, np.int32)
    slots.array[:] = np.random.default_rng(2).integers(0, slots.array.size, slots.array.shape)
    results = LaneBuffer(12 * ROW_COUNT)
    offsets = LaneBuffer(ROW_COUNT, np.int32)
    move_quads(values, slots, offsets, *(create_quad_buffer(ROW_COUNT) for _ in range(3)), results)
    quads = to_items(values)
    indices = slots.array.ravel()
    stored, summed = np.zeros((2, *quads.shape), np.float32)
    stored[indices] = quads
    np.add.at(summed, indices, quads)
    assert np.array_equal(to_items(results), np.hstack([quads[indices], stored, summed]))


@njit(_nrt=False)
def transpose_and_count(values, columns, counts):
    store_columns(columns, 2, (values[0], values[1], values[2], values[3]))
    for row in range(ROW_COUNT):
        counts[row] = count_lower_lanes(values[row] > 0.0)


def test_columns_and_counts_of_lower_lanes():
    values = create_random_buffer(ROW_COUNT, 3)
    columns = np.zeros((LANE_COUNT + 1, 7), np.float32)
    counts = LaneBuffer(ROW_COUNT, np.int32)
    transpose_and_count(values, columns, counts)
    assert np.array_equal(columns, np.pad(values.array[:4].T, ((0, 1), (2, 1))))
    assert np.array_equal(counts.array, np.cumsum(values.array > 0, axis=1) - (values.array > 0))


def test_copy_of_state_shares_only_constant_and_scratch_buffers():
    state_class = namedtuple("State", "constant scratch own")
    own = state_class(3, create_random_buffer(2, 4), IndexBuffer(2))
    state = state_class(LaneBuffer.from_constants([1]), mark_as_scratch(LaneBuffer(1)), own)
    copy = copy_kernel_state(state)
    assert copy.constant is state.constant and copy.scratch is state.scratch
    for buffer, original in zip(copy.own[1:], own[1:], strict=True):
        assert buffer.address != original.address
        assert np.array_equal(buffer.array, original.array)


def test_all_pass_with_one_lane():
    assert " passed" in run_on_cpu("scalar", "-m", "pytest", "-q", __file__, "-k", "not with_one_lane")
