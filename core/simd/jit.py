"""Decorators that compile and cache kernels with numba, and two intrinsics for kernel code."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from messor.core.disk_cache import enable_disk_cache
from messor.core.simd.link_only import LinkOnlyCompiler
from messor.core.simd.vector import LANE_COUNT

# Kernels allocate nothing, so they need no reference counts.
_NUMBA_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# The modules of this layer that are compiled into kernels.
_CORE_DIRECTORY = Path(__file__).parents[1]
_CORE_SOURCES = (
    *_CORE_DIRECTORY.glob("simd/*.py"),
    _CORE_DIRECTORY / "backends/cpu.py",
    _CORE_DIRECTORY / "random.py",
)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` so that it is inlined into its callers. Only kernel code can call it."""
    return njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=LinkOnlyCompiler, **_NUMBA_OPTIONS)(
        function
    )


def jit_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` once without forced inlining, to save compile time. Only kernel code can call it."""
    return njit(no_cpython_wrapper=True, pipeline_class=LinkOnlyCompiler, **_NUMBA_OPTIONS)(function)


def jit_kernel[Function: Callable[..., Any]](sources: Iterable[Path]) -> Callable[[Function], Function]:
    """Return a decorator for a kernel that Python calls. The kernel releases the GIL and is cached on disk.

    Numba invalidates its cache only when the file that defines the function changes. The cache key, which
    is the function's qualified name, therefore gets a digest of `sources`: all files that the kernel calls.
    """
    digest = hashlib.sha256()
    for path in sorted({*sources, *_CORE_SOURCES}):
        digest.update(path.read_bytes())

    def wrap_kernel(function: Function) -> Function:
        function.__qualname__ += f"_{LANE_COUNT}_{digest.hexdigest()[:12]}"
        return enable_disk_cache(njit(nogil=True, **_NUMBA_OPTIONS)(function))

    return wrap_kernel


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of the int64 `word`, which must not be 0."""
    return word(word), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def fetch_and_increment(_: Any, counter: Any) -> Any:
    """Atomically increment the int64 `counter[0]`, and return its previous value."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit_code
