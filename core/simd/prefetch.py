"""Asks a CPU to load memory into its caches before a kernel uses it. That changes no result."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from messor.core.simd.buffers import CACHE_LINE_BYTES
from messor.core.simd.jit import jit_inline

# The arguments of `llvm.prefetch` for a read of data into the second-level cache.
_PREFETCH_OPTIONS = (0, 2, 1)


@intrinsic
def _prefetch_line(_: Any, address_type: Any) -> Any:
    """Start loading the cache line at an integer address, which need not be valid."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arguments = [builder.inttoptr(args[0], cgutils.voidptr_t), *map(cgutils.int32_t, _PREFETCH_OPTIONS)]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), arguments
        )
        return context.get_dummy_value()

    return types.none(types.intp), emit_code


@jit_inline
def prefetch_bytes(address: int, byte_count: int) -> None:
    """Start loading the `byte_count` bytes from `address` on."""
    for offset in range(0, byte_count, CACHE_LINE_BYTES):
        _prefetch_line(address + offset)
