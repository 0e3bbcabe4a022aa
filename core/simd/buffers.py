"""Buffers that the host allocates and a kernel indexes as raw pointers, without bounds checks."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)
from numpy.typing import ArrayLike, DTypeLike

from messor.core.simd.vector import FLOATS, INTS, LANE_COUNT, LanesType, build_broadcast, is_gpu_target
from messor.core.tuples import flatten_tuple

CACHE_LINE_BYTES = 64
_ELEMENT_BYTES = 4
_ROW_ALIGNMENT_BYTES = min(_ELEMENT_BYTES * LANE_COUNT, CACHE_LINE_BYTES)


class LaneBuffer:
    """A zeroed (row_count, LANE_COUNT) array of float32 or int32.

    In a kernel, `buffer[row]` is a vector and `buffer[row, lane]` is a scalar. A `dtype` of int16 is stored
    as int32 on a CPU, and in 16 bits on a GPU, where less memory traffic makes the kernel faster.
    """

    is_constant = False
    is_scratch = False  # see `mark_as_scratch`

    def __init__(self, row_count: int, dtype: DTypeLike = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        element_count = row_count * LANE_COUNT
        # Padding on both sides aligns the rows, and prevents false sharing of a cache line between threads.
        storage = np.zeros(element_count + CACHE_LINE_BYTES, f"{self.dtype.kind}{_ELEMENT_BYTES}")
        start = -storage.ctypes.data % CACHE_LINE_BYTES // storage.itemsize
        self.array = storage[start : start + element_count].reshape(row_count, LANE_COUNT)
        self.address = storage.ctypes.data + start * storage.itemsize

    @classmethod
    def from_constants(cls, values: ArrayLike, dtype: DTypeLike = np.float32) -> LaneBuffer:
        """Return a buffer with each of the flattened `values` in all lanes of a row. Kernels only read it."""
        column = np.reshape(values, (-1, 1))
        buffer = cls(len(column), dtype)
        buffer.array[:] = column
        buffer.is_constant = True
        return buffer

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the first lane only, and allocate anew on loading, since a copy has another address.

        The copy may be on a CPU with another lane count. Lanes differ only while a kernel runs.
        """
        return _restore_buffer, (LaneBuffer, self.dtype, self.array[:, :1], self.is_constant)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[index] = value


class IndexBuffer:
    """A zeroed (length,) array of numbers, by default integers, that all lanes share.

    Unlike a NumPy array in a kernel, it has no wraparound check for negative indices.
    """

    is_constant = False
    is_scratch = False

    def __init__(self, length: int, dtype: DTypeLike = np.int32) -> None:
        self.array = np.zeros(length, dtype)
        self.address = self.array.ctypes.data
        self.dtype = self.array.dtype

    @classmethod
    def from_constants(cls, values: ArrayLike, dtype: DTypeLike = np.int32) -> IndexBuffer:
        """Return a buffer of the flattened `values`, which kernels only read."""
        buffer = cls(np.size(values), dtype)
        buffer.array[:] = np.ravel(values)
        buffer.is_constant = True
        return buffer

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_buffer, (IndexBuffer, self.dtype, self.array, self.is_constant)

    def __getitem__(self, index: int) -> int:
        return self.array[index]

    def __setitem__(self, index: int, value: int) -> None:
        self.array[index] = value


def mark_as_scratch[Buffers](buffers: Buffers) -> Buffers:
    """Declare that a buffer, or each in a nested tuple, carries no data from one step to the next.

    Kernel states that take turns on one thread may share such a buffer. Returns `buffers`.
    """
    for leaf in flatten_tuple(buffers):
        if isinstance(leaf, LaneBuffer | IndexBuffer):
            leaf.is_scratch = True
    return buffers


def copy_kernel_state(state: Any) -> Any:
    """Return a copy of the nested named tuple `state` that shares its constant and scratch buffers."""
    if isinstance(state, tuple):
        return type(state)(*map(copy_kernel_state, state))
    if isinstance(state, LaneBuffer | IndexBuffer) and not (state.is_constant or state.is_scratch):
        return _restore_buffer(type(state), state.dtype, state.array, is_constant=False)
    return state


def _restore_buffer(buffer_class: Any, dtype: DTypeLike, values: Any, is_constant: bool) -> Any:
    """Return a new instance of `buffer_class` that holds `values`."""
    buffer = buffer_class(len(values), dtype)
    buffer.array[:] = values
    buffer.is_constant = is_constant
    return buffer


class _IndexBufferType(types.CPointer):
    """The numba type of an `IndexBuffer`."""

    def __init__(self, element_type: Any) -> None:
        super().__init__(element_type)
        self.name = f"IndexBuffer({element_type})"


class LaneBufferType(types.Type):
    """The numba type of a `LaneBuffer` whose elements take `gpu_bit_count` bits on a GPU."""

    def __init__(self, lanes_type: LanesType, gpu_bit_count: int) -> None:
        super().__init__(f"LaneBuffer({lanes_type}, {gpu_bit_count})")
        self.lanes_type = lanes_type
        self.gpu_element_type = ir.IntType(gpu_bit_count) if lanes_type == INTS else lanes_type.element


_BUFFER_TYPES_BY_DTYPE: dict[np.dtype[Any], LaneBufferType] = {
    np.dtype(np.float32): LaneBufferType(FLOATS, 32),
    np.dtype(np.int32): LaneBufferType(INTS, 32),
    np.dtype(np.int16): LaneBufferType(INTS, 16),
}


@register_model(LaneBufferType)
class _LaneBufferModel(models.PrimitiveModel):
    """Represents a `LaneBuffer` as a pointer to LLVM vectors on a CPU."""

    def __init__(self, manager: Any, buffer_type: LaneBufferType) -> None:
        row_type = ir.VectorType(buffer_type.lanes_type.element, LANE_COUNT)
        super().__init__(manager, buffer_type, row_type.as_pointer())


register_model(_IndexBufferType)(models.PointerModel)


@typeof_impl.register(LaneBuffer)
def _get_lane_buffer_type(buffer: LaneBuffer, _: Any) -> LaneBufferType:
    return _BUFFER_TYPES_BY_DTYPE[buffer.dtype]


@typeof_impl.register(IndexBuffer)
def _get_index_buffer_type(buffer: IndexBuffer, _: Any) -> _IndexBufferType:
    return _IndexBufferType(from_dtype(buffer.dtype))


@unbox(LaneBufferType)
@unbox(_IndexBufferType)
def _unbox_buffer(buffer_type: Any, buffer: Any, unboxer: Any) -> Any:
    """Emit code that converts the Python object `buffer` to the pointer in its attribute `address`."""
    address = unboxer.pyapi.object_getattr_string(buffer, "address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(unboxer.builder.bitcast(pointer, unboxer.context.get_value_type(buffer_type)))


@type_callable(operator.getitem)
def _make_getitem_typer(_: Any) -> Any:
    def infer_type(buffer: Any, index: Any) -> Any:
        if not isinstance(buffer, LaneBufferType):
            return None
        return buffer.lanes_type.scalar if isinstance(index, types.BaseTuple) else buffer.lanes_type

    return infer_type


@type_callable(operator.setitem)
def _make_setitem_typer(_: Any) -> Any:
    def infer_type(buffer: Any, index: Any, value: Any) -> Any:
        if not isinstance(buffer, LaneBufferType):
            return None
        return types.none if value == buffer.lanes_type or isinstance(value, types.Number) else None

    return infer_type


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the address of `buffer[row]` or `buffer[row, lane]`, where `args` starts with buffer and index."""
    buffer, index = args[:2]
    buffer_type, index_type = signature.args[:2]
    if not isinstance(index_type, types.BaseTuple):
        return builder.gep(buffer, [context.cast(builder, index, index_type, types.intp)], inbounds=True)
    row, lane = (
        context.cast(builder, builder.extract_value(index, axis), index_type[axis], types.intp)
        for axis in (0, 1)
    )
    row_pointer = builder.gep(buffer, [row], inbounds=True)
    if is_gpu_target(context):
        return row_pointer
    elements = builder.bitcast(row_pointer, buffer_type.lanes_type.element.as_pointer())
    return builder.gep(elements, [lane], inbounds=True)


def _emit_unrolling_barrier(context: Any, builder: Any) -> None:
    """Emit an empty assembly statement on a CPU, which stops LLVM from unrolling the enclosing loop.

    The loops over bodies and sensors are too short to gain from unrolling.
    """
    if not is_gpu_target(context):
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@intrinsic
def disable_unrolling(_: Any) -> Any:
    """Prevent the enclosing loop from being unrolled. Storing a row of a `LaneBuffer` also does so."""
    return types.none(), lambda context, builder, signature, args: _emit_unrolling_barrier(context, builder)


def _get_alignment(pointer: Any) -> int | None:
    """Return the alignment in bytes of a pointer to a vector, or None for the default of a scalar."""
    return _ROW_ALIGNMENT_BYTES if isinstance(pointer.type.pointee, ir.VectorType) else None


@lower_builtin(operator.getitem, LaneBufferType, types.Integer)
@lower_builtin(operator.getitem, LaneBufferType, types.BaseTuple)
def _lower_getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a load of a row or an element, sign-extended if it is stored in 16 bits."""
    pointer = _emit_address(context, builder, signature, args)
    value = builder.load(pointer, align=_get_alignment(pointer))
    return builder.sext(value, context.get_value_type(signature.return_type))


def _emit_store(context: Any, builder: Any, signature: Any, args: Any, value: Any) -> None:
    """Emit a store of `value` to a row or an element, truncated if it is stored in 16 bits."""
    pointer = _emit_address(context, builder, signature, args)
    builder.store(builder.trunc(value, pointer.type.pointee), pointer, align=_get_alignment(pointer))


@lower_builtin(operator.setitem, LaneBufferType, types.Integer, types.Any)
def _lower_set_row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = build_broadcast(context, builder, args[2], signature.args[2], signature.args[0].lanes_type)
    _emit_store(context, builder, signature, args, value)
    _emit_unrolling_barrier(context, builder)
    return context.get_dummy_value()


@lower_builtin(operator.setitem, LaneBufferType, types.BaseTuple, types.Number)
def _lower_set_element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].lanes_type.scalar)
    _emit_store(context, builder, signature, args, value)
    return context.get_dummy_value()
