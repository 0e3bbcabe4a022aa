"""Numba decorators for the modules of the disc search."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from messor.core.disk_cache import enable_disk_cache

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}
jit_compiled = functools.partial(njit, nogil=True, **_OPTIONS)
jit_inlined = functools.partial(njit, forceinline=True, _nrt=False, **_OPTIONS)


def compile_with_cache[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as `jit_compiled` does, and cache it on disk until any disc module changes.

    Numba checks only the function's own file, so a checksum of the others goes into the cached name.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("disc*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    compiled: Function = enable_disk_cache(jit_compiled(function))
    return compiled
