"""Runs kernels as other processors do. Together with this one, they reach every CPU branch of core/simd."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from llvmlite import binding
from numpy._core._multiarray_umath import __cpu_dispatch__

# Numba's cache ignores NUMBA_OPT. Its key has the features, and no real processor reports those below.
_FAST_COMPILATION = {"NUMBA_OPT": "1"}
_BASELINE = _FAST_COMPILATION | {
    "NUMBA_CPU_NAME": "x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
}
CPU_ENVIRONMENTS = {
    "scalar": _BASELINE | {"MESSOR_LANES": "1"},
    "portable vectors": _BASELINE | {"MESSOR_LANES": "4"},
    "other native width": (
        _FAST_COMPILATION
        | {"MESSOR_LANES": "8", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
        if binding.get_host_cpu_features().get("avx512f")
        else {"MESSOR_LANES": "16"}
    ),
}


def run_on_cpu(name, *arguments):
    """Run Python with `arguments` in `CPU_ENVIRONMENTS[name]`, and return its output."""
    environment = os.environ | CPU_ENVIRONMENTS[name] | {"PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
