"""Caches compiled numba functions on disk, so that only one process compiles each of them."""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

# After this time, a process compiles for itself: the one that holds the lock may be suspended.
_LOCK_TIMEOUT_S = 600


def enable_disk_cache(dispatcher: Any) -> Any:
    """Enable the disk cache of the numba `dispatcher`, and return `dispatcher`.

    While one process compiles the function, the others wait and then load the result. Without a writable
    cache directory, every process compiles it again.
    """
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        return dispatcher
    if dispatcher.targetoptions.get("_nrt") is False:
        # Numba would first import all its implementations, which only compilation and its runtime need.
        dispatcher._cache.load_overload = dispatcher._cache._load_overload
    load_or_compile = dispatcher.compile
    lock_path = Path(dispatcher.stats.cache_path, f"{dispatcher.py_func.__qualname__}.lock")

    def compile_exclusively(signature: Any) -> Any:
        # Numba's lock comes first, because a thread that compiles a caller already holds it.
        with global_compiler_lock, _pause_garbage_collection(), contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # a timeout, or another user's lock file
                stack.enter_context(FileLock(lock_path).acquire(_LOCK_TIMEOUT_S))
            return load_or_compile(signature)

    dispatcher.compile = compile_exclusively
    return dispatcher


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector inside the block. The compiler's millions of objects keep triggering it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
