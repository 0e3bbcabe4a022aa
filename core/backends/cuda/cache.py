"""The disk cache of GPU machine code (cubins), each of which takes seconds to compile for one task."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numba import config, typeof
from numba.misc.appdirs import user_cache_dir

from messor.core.backends.cuda.layout import Layout, get_lane_values
from messor.core.errors import InputError
from messor.core.files import lock_directory, replace_atomically
from messor.core.simd.buffers import IndexBuffer, LaneBuffer
from messor.core.tuples import flatten_tuple

ENTRY_NAME = "trials"
# The modules of this package that determine a cubin.
_COMPILER_SOURCES = [Path(__file__).with_name(name) for name in ("compiler.py", "layout.py")]


def get_cubin(kernel: Any, state: Any, arguments: Any, capability: tuple[int, int], layout: Layout) -> bytes:
    """Return the cubin of `kernel(state, *arguments)` from the cache, or compile and cache it.

    `capability` is the device's compute capability.
    """
    path = _get_cache_path(kernel, state, arguments, (capability, layout))
    if path.exists():
        return path.read_bytes()

    from messor.core.backends.cuda.compiler import compile_kernel  # numba-cuda is slow to import

    library = compile_kernel(kernel, state, arguments, capability, layout)
    cubin = bytes(library.get_cubin(capability).code)
    # The cache directory may be read-only, or locked by another process.
    with (
        contextlib.suppress(OSError, InputError),
        lock_directory(path.parent),
        replace_atomically(path) as temporary_path,
    ):
        temporary_path.write_bytes(cubin)
    return cubin


def _get_cache_path(kernel: Any, state: Any, arguments: Any, options: Any) -> Path:
    """Return the path of a cubin, whose name is a digest of everything that is compiled into it."""
    source_digest = kernel.py_func.__qualname__.rpartition("_")[2]  # appended by `jit_kernel`
    state_arrays = [
        get_lane_values(leaf) if isinstance(leaf, LaneBuffer | IndexBuffer) else np.asarray(leaf)
        for leaf in flatten_tuple(state)
    ]
    key = (
        source_digest,
        [path.read_bytes() for path in _COMPILER_SOURCES],
        options,
        [(array.dtype, array.shape, array.tobytes()) for array in state_arrays],
        [str(typeof(leaf)) for leaf in flatten_tuple(arguments)],
    )
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return Path(config.CACHE_DIR or user_cache_dir("numba")) / "messor" / f"{name}.cubin"
