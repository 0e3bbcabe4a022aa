"""Dense lists, which pack the items of all lanes into consecutive elements of a `LaneBuffer`.

Work on a dense list is proportional to the total number of items, however they are spread over the lanes. An
item refers to the data of its own lane by a slot: the flat index `row * lane_count + lane` of an element.

A list of `count` items fills `count_rows(count)` rows. The rest of its last row holds stale values, so a list
of slots is safe to gather from throughout. These functions take buffers of 32-bit elements only.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from messor.core.simd.buffers import LaneBuffer
from messor.core.simd.jit import jit_inline
from messor.core.simd.vector import (
    INTS,
    LANE_COUNT,
    MASK,
    Lanes,
    build_broadcast,
    get_lane_count,
    get_lane_indices,
    is_gpu_target,
)

_ELEMENT_BYTES = 4
_AVX2_LANE_COUNT = 8
_TABLE_NAME = "compression_permutations"
_INT32 = ir.IntType(32)


def create_list_buffer(capacity: int, dtype: DTypeLike = np.float32) -> LaneBuffer:
    """Return a buffer for `capacity` items of each lane, and for the excess that `append_lanes` writes."""
    return LaneBuffer(capacity + 1, dtype)


@jit_inline
def count_rows(item_count: int) -> int:
    """Return the number of rows that a list of `item_count` items fills."""
    return (item_count + get_lane_count() - 1) // get_lane_count()


@jit_inline
def to_slots(rows: Lanes) -> Lanes:
    """Return the slot of each lane's element in its row of `rows`, which may be one integer."""
    return rows * get_lane_count() + get_lane_indices()


@jit_inline
def to_lanes(slots: Lanes) -> Lanes:
    """Return the lane of each of `slots`, which may be one integer."""
    return slots & (get_lane_count() - 1)


@jit_inline
def mask_items(row: int, item_count: int) -> Lanes:
    """Return a mask of the lanes of `row` that hold an item of a list of `item_count` items."""
    return to_slots(row) < item_count


@intrinsic
def flatten(_: Any, buffer_type: Any) -> Any:
    """Return a pointer to the elements of a `LaneBuffer`, which slots and list positions index."""
    pointer_type = types.CPointer(buffer_type.lanes_type.scalar)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(pointer_type))

    return pointer_type(buffer_type), emit_code


def emit_slot_loads(context: Any, builder: Any, slots: Any, row: Any) -> Iterator[Any]:
    """Emit a scalar load of each lane of `slots[row]` on demand, and yield the value as a 64-bit integer."""
    elements = builder.bitcast(builder.gep(slots, [row]), _INT32.as_pointer())
    lanes = range(1 if is_gpu_target(context) else LANE_COUNT)
    pointers = (builder.gep(elements, [_INT32(lane)]) for lane in lanes)
    return (builder.zext(builder.load(pointer), cgutils.intp_t) for pointer in pointers)


@intrinsic
def gather_elements(_: Any, buffer_type: Any, slots_type: Any, row_type: Any) -> Any:
    """Return, for the arguments (buffer, slots, row), the elements of `buffer` at `slots[row]`."""
    lanes_type = buffer_type.lanes_type

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        elements = builder.bitcast(args[0], lanes_type.element.as_pointer())
        slots = emit_slot_loads(context, builder, *args[1:])
        values = [builder.load(builder.gep(elements, [slot])) for slot in slots]
        if is_gpu_target(context):
            return values[0]
        vector = context.get_value_type(lanes_type)(None)
        for lane, value in enumerate(values):
            vector = builder.insert_element(vector, value, _INT32(lane))
        return vector

    return lanes_type(buffer_type, slots_type, types.intp), emit_code


@intrinsic
def append_lanes(_: Any, buffer_type: Any, count_type: Any, mask_type: Any, value_type: Any) -> Any:
    """Store, for the arguments (buffer, count, mask, value), the lanes of `mask` from element `count` on.

    It writes a whole vector, whose excess is zeros or copies of lanes of `value`. The caller adds
    `count_lanes(mask)` to its count.
    """
    lanes_type = buffer_type.lanes_type

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        buffer, count, mask, value = args
        value = build_broadcast(context, builder, value, value_type, lanes_type)
        if not is_gpu_target(context) and LANE_COUNT > 1:
            _, _, features = context.codegen().magic_tuple()
            is_avx2 = LANE_COUNT == _AVX2_LANE_COUNT and "+avx2" in features.split(",")
            emit = _emit_table_lookup if is_avx2 else _emit_compression
            value = emit(builder, mask, value)
        pointer = builder.gep(builder.bitcast(buffer, lanes_type.element.as_pointer()), [count])
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=_ELEMENT_BYTES)
        return context.get_dummy_value()

    return types.none(buffer_type, types.intp, MASK, value_type), emit_code


@intrinsic
def count_lower_lanes(_: Any, mask_type: Any) -> Any:
    """Return in each lane the number of lower lanes of a mask, which is its offset in `append_lanes`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(INTS)
        if is_gpu_target(context):
            return vector_type(0)
        mask_bits = builder.zext(builder.bitcast(args[0], ir.IntType(LANE_COUNT)), _INT32)
        lower_bits = builder.and_(
            build_broadcast(context, builder, mask_bits, types.int32, INTS),
            vector_type([2**lane - 1 for lane in range(LANE_COUNT)]),
        )
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector_type, [vector_type]), f"llvm.ctpop.v{LANE_COUNT}i32"
        )
        return builder.call(function, [lower_bits])

    return INTS(MASK), emit_code


def _emit_compression(builder: Any, mask: Any, value: Any) -> Any:
    """Emit LLVM's intrinsic that moves the lanes of `mask` to the front, and zeroes the others."""
    # Without AVX-512, LLVM aborts on a vector of floats.
    integer_type = ir.VectorType(INTS.element, LANE_COUNT)
    name = f"llvm.experimental.vector.compress.v{LANE_COUNT}i32"
    signature = ir.FunctionType(integer_type, [integer_type, mask.type, integer_type])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    compressed = builder.call(function, [builder.bitcast(value, integer_type), mask, integer_type(None)])
    return builder.bitcast(compressed, value.type)


def _emit_table_lookup(builder: Any, mask: Any, value: Any) -> Any:
    """Emit a permutation that moves the lanes of `mask` to the front, from a table of all masks.

    AVX2 has no instruction that compresses lanes, and LLVM would move them one at a time.
    """
    permutation_type = ir.VectorType(INTS.element, LANE_COUNT)
    table = builder.module.globals.get(_TABLE_NAME)
    if table is None:
        is_set = np.arange(2**LANE_COUNT)[:, None] >> np.arange(LANE_COUNT) & 1
        permutations = [permutation_type(lanes) for lanes in np.argsort(-is_set, stable=True).tolist()]
        table = ir.GlobalVariable(
            builder.module, ir.ArrayType(permutation_type, len(permutations)), _TABLE_NAME
        )
        table.linkage = "linkonce_odr"
        table.global_constant = True
        table.initializer = table.value_type(permutations)
    mask_bits = builder.zext(builder.bitcast(mask, ir.IntType(LANE_COUNT)), cgutils.intp_t)
    permutation = builder.load(builder.gep(table, [_INT32(0), mask_bits]))
    signature = ir.FunctionType(permutation_type, [permutation_type, permutation_type])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.permd")
    return builder.bitcast(
        builder.call(function, [builder.bitcast(value, permutation_type), permutation]), value.type
    )
