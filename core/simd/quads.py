"""Quads: four floats that are stored side by side, so that one load or store moves all of them.

Gathering a quad for each lane and transposing the result costs about as much as gathering one float. A buffer
of quads has one for each slot (see `lists`). Within a row they are in the order that is cheapest to
transpose, so only the functions of this module can access them.

Gathers and scatters take a list of offsets from `to_quad_offsets`. They read it one element at a time, which
stalls if it was just stored, so an earlier loop should fill it.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from messor.core.simd.buffers import LaneBuffer
from messor.core.simd.jit import jit_inline
from messor.core.simd.lists import emit_slot_loads
from messor.core.simd.vector import FLOATS, LANE_COUNT, Lanes, build_broadcast, get_lane_count, is_gpu_target

QUAD_SIZE = 4
_QUAD_SIZE_BITS = 2
_ELEMENT_BYTES = 4
# The quads in one vector. Lane 4g + j has quad g of vector j of its row.
_BLOCK_COUNT = LANE_COUNT // QUAD_SIZE
_INT32 = ir.IntType(32)
_QUAD_TYPE = ir.VectorType(FLOATS.element, QUAD_SIZE)
_QUAD_LANES = types.UniTuple(FLOATS, QUAD_SIZE)

type Quad = tuple[Lanes, Lanes, Lanes, Lanes]


def create_quad_buffer(row_count: int) -> LaneBuffer:
    """Return a zeroed buffer with `row_count` quads for each lane."""
    return LaneBuffer(QUAD_SIZE * row_count)


@jit_inline
def to_quad_offsets(slots: Lanes) -> Lanes:
    """Return the offsets of the quads at `slots`: in bytes, or in rows of quads if there is one lane."""
    if get_lane_count() == 1:
        return slots
    vector_index = slots & (QUAD_SIZE - 1)
    block_index = (slots & (LANE_COUNT - 1)) >> _QUAD_SIZE_BITS
    return (slots & -LANE_COUNT | vector_index * _BLOCK_COUNT | block_index) * (QUAD_SIZE * _ELEMENT_BYTES)


@jit_inline
def store_quad_offsets(offsets: LaneBuffer, slots: LaneBuffer, row_count: int) -> None:
    """Fill the first `row_count` rows of `offsets` with those of the quads at `slots`."""
    for row in range(row_count):
        offsets[row] = to_quad_offsets(slots[row])


@intrinsic
def load_quads(_: Any, buffer_type: Any, row_type: Any) -> Any:
    """Return, for the arguments (buffer, row), the four components of the quads at the slots of `row`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _emit_row_pointers(builder, *args)
        vectors = [builder.load(pointer, align=_ELEMENT_BYTES) for pointer in pointers]
        return context.make_tuple(builder, _QUAD_LANES, _emit_transposition(context, builder, vectors))

    return _QUAD_LANES(buffer_type, types.intp), emit_code


@intrinsic
def store_quads(_: Any, buffer_type: Any, row_type: Any, components_type: Any) -> Any:
    """Store, for the arguments (buffer, row, components), four lanes or floats as the quads of `row`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _emit_quad_vectors(context, builder, args[2], components_type)
        for vector, pointer in zip(vectors, _emit_row_pointers(builder, *args[:2]), strict=True):
            builder.store(vector, pointer, align=_ELEMENT_BYTES)
        return context.get_dummy_value()

    return types.none(buffer_type, types.intp, components_type), emit_code


@intrinsic
def gather_quads(_: Any, buffer_type: Any, offsets_type: Any, row_type: Any) -> Any:
    """Return, for the arguments (buffer, offsets, row), the components of the quads at `offsets[row]`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _emit_quad_pointers(context, builder, *args)
        values = [builder.load(pointer, align=_ELEMENT_BYTES) for pointer in pointers]
        vectors = [_emit_concatenation(builder, values[start::QUAD_SIZE]) for start in range(QUAD_SIZE)]
        return context.make_tuple(builder, _QUAD_LANES, _emit_transposition(context, builder, vectors))

    return _QUAD_LANES(buffer_type, offsets_type, types.intp), emit_code


@intrinsic
def scatter_quads(_: Any, buffer_type: Any, offsets_type: Any, row_type: Any, components_type: Any) -> Any:
    """Store, for the arguments (buffer, offsets, row, components), quads at `offsets[row]`, in order."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for pointer, value in _emit_scatter_items(context, builder, args, components_type):
            builder.store(value, pointer, align=_ELEMENT_BYTES)
        return context.get_dummy_value()

    return types.none(buffer_type, offsets_type, types.intp, components_type), emit_code


@intrinsic
def scatter_add_quads(
    _: Any, buffer_type: Any, offsets_type: Any, row_type: Any, components_type: Any
) -> Any:
    """Add to the quads that `scatter_quads` would replace. Several lanes may have the same offset."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for pointer, value in _emit_scatter_items(context, builder, args, components_type):
            total = builder.fadd(builder.load(pointer, align=_ELEMENT_BYTES), value)
            builder.store(total, pointer, align=_ELEMENT_BYTES)
        return context.get_dummy_value()

    return types.none(buffer_type, offsets_type, types.intp, components_type), emit_code


@intrinsic
def store_columns(_: Any, array_type: Any, column_type: Any, components_type: Any) -> Any:
    """Store, for the arguments (array, column, components), each lane's quad in its row from `column` on.

    `array` is a C-contiguous float32 array with two dimensions, and has a row for each lane of a CPU.
    """

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(array_type)(context, builder, args[0])
        column_count = builder.extract_value(array.shape, 1)
        pointer = builder.gep(array.data, [args[1]])
        stride = cgutils.intp_t(1) if _has_one_lane(context) else column_count
        for value in _emit_lane_quads(context, builder, args[2], components_type):
            builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=_ELEMENT_BYTES)
            pointer = builder.gep(pointer, [stride])
        return context.get_dummy_value()

    return types.none(array_type, types.intp, components_type), emit_code


def _has_one_lane(context: Any) -> bool:
    """Return whether a quad is simply four consecutive rows."""
    return is_gpu_target(context) or LANE_COUNT == 1


def _emit_row_pointers(builder: Any, buffer: Any, row: Any) -> list[Any]:
    """Emit the addresses of the four vectors that hold the quads of `row`."""
    start = builder.gep(buffer, [builder.mul(row, row.type(QUAD_SIZE))])
    return [builder.gep(start, [_INT32(index)]) for index in range(QUAD_SIZE)]


def _emit_quad_pointers(context: Any, builder: Any, buffer: Any, offsets: Any, row: Any) -> Iterator[Any]:
    """Emit the address of each lane's quad at `offsets[row]`, or of the four components of a single lane.

    An offset is loaded when its address is requested, so that a scatter needs few registers.
    """
    for offset in emit_slot_loads(context, builder, offsets, row):
        if _has_one_lane(context):
            yield from _emit_row_pointers(builder, buffer, offset)
        else:
            address = builder.gep(builder.bitcast(buffer, cgutils.voidptr_t), [offset])
            yield builder.bitcast(address, _QUAD_TYPE.as_pointer())


def _emit_quad_vectors(context: Any, builder: Any, components: Any, components_type: Any) -> list[Any]:
    """Emit the four vectors that hold the quads of the tuple `components`, as a row in memory does."""
    vectors = [
        build_broadcast(context, builder, builder.extract_value(components, index), item_type, FLOATS)
        for index, item_type in enumerate(components_type)
    ]
    return _emit_transposition(context, builder, vectors)


def _emit_lane_quads(context: Any, builder: Any, components: Any, components_type: Any) -> list[Any]:
    """Emit the quad of each lane of the tuple `components`, or the four components of a single lane."""
    vectors = _emit_quad_vectors(context, builder, components, components_type)
    if _has_one_lane(context):
        return vectors
    blocks = [list(range(start, start + QUAD_SIZE)) for start in range(0, LANE_COUNT, QUAD_SIZE)]
    return [_emit_shuffle(builder, vector, vector, block) for block in blocks for vector in vectors]


def _emit_scatter_items(
    context: Any, builder: Any, args: Any, components_type: Any
) -> Iterator[tuple[Any, Any]]:
    """Emit the address and the value of each store of a scatter with the arguments `args`."""
    values = _emit_lane_quads(context, builder, args[3], components_type)
    return zip(_emit_quad_pointers(context, builder, *args[:3]), values, strict=True)


def _emit_shuffle(builder: Any, a: Any, b: Any, indices: list[int]) -> Any:
    """Emit the vector of the elements at `indices` in the concatenation of `a` and `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(indices))(indices))


def _emit_concatenation(builder: Any, vectors: list[Any]) -> Any:
    """Emit the concatenation of `vectors`, whose number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    middle = len(vectors) // 2
    low = _emit_concatenation(builder, vectors[:middle])
    high = _emit_concatenation(builder, vectors[middle:])
    return _emit_shuffle(builder, low, high, list(range(2 * low.type.count)))


def _emit_transposition(context: Any, builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the transposition of each 4 by 4 block that the same four lanes of the four `vectors` form."""
    if _has_one_lane(context):
        return vectors

    def emit_unpacking(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
        # In `pattern`, 0 to 3 select from a block of `a`, and 4 to 7 from the same block of `b`.
        offsets = [index // QUAD_SIZE * LANE_COUNT + index % QUAD_SIZE for index in pattern]
        starts = range(0, LANE_COUNT, QUAD_SIZE)
        return _emit_shuffle(builder, a, b, [start + offset for start in starts for offset in offsets])

    return [
        emit_unpacking(
            emit_unpacking(vectors[0], vectors[1], half), emit_unpacking(vectors[2], vectors[3], half), pair
        )
        for half in ((0, 4, 1, 5), (2, 6, 3, 7))
        for pair in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]
