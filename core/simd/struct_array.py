"""An array of named tuples in native memory, which a kernel receives as one pointer.

Numba converts a tuple argument field by field in every call. For a kernel state that takes longer than a
control step, so a kernel that runs one step per call receives its states already converted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import typeof, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model, typeof_impl, unbox

from messor.core.simd.buffers import _unbox_buffer


class StructArray:
    """Memory for `items`, which have one numba type. A kernel must copy them in with `store_struct`.

    The copies hold raw pointers to the items' buffers, so this object keeps the items alive.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self.item_type = typeof(items[0])
        context = cpu_target.target_context
        item_size = context.get_abi_sizeof(context.get_data_type(self.item_type))
        self.storage = np.zeros((len(items), -(-item_size // 8)), np.int64)
        self.address = self.storage.ctypes.data


class _StructArrayType(types.CPointer):
    """The numba type of a `StructArray`."""

    def __init__(self, item_type: Any) -> None:
        super().__init__(item_type)
        self.name = f"StructArray({item_type})"


register_model(_StructArrayType)(models.PointerModel)


@typeof_impl.register(StructArray)
def _get_struct_array_type(array: StructArray, _: Any) -> _StructArrayType:
    return _StructArrayType(array.item_type)


unbox(_StructArrayType)(_unbox_buffer)


@intrinsic
def store_struct(_: Any, array_type: Any, index_type: Any, item_type: Any) -> Any:
    """For the arguments (array, index, item), copy `item` into `array[index]`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.pack_value(builder, item_type, args[2], builder.gep(args[0], [args[1]]))
        return context.get_dummy_value()

    return types.none(array_type, types.intp, item_type), emit_code


@intrinsic
def load_struct(_: Any, array_type: Any, index_type: Any) -> Any:
    """For the arguments (array, index), return `array[index]`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.unpack_value(builder, array_type.dtype, builder.gep(args[0], [args[1]]))

    return array_type.dtype(array_type, types.intp), emit_code
