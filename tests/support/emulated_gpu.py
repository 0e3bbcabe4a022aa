"""A stand-in for a CUDA device, which runs the GPU's LLVM code on the CPU, one thread after another.

It covers the scalar branches of the intrinsics, 16-bit storage and the memory layouts. It does not cover
NVIDIA's compiler, the driver calls, or the PTX assembly of the pair kernel, which it replaces.
"""

import ctypes
import re

import numpy as np
from llvmlite import binding

from messor.core.backends.cuda.cache import ENTRY_NAME
from messor.core.backends.cuda.device import pack_array

# What the CUDA toolkit and the hardware would provide.
RUNTIME = """
@thread_index = global i32 0
@block_index = global i32 0
declare float @llvm.fabs.f32(float)
declare float @llvm.sqrt.f32(float)
define i32 @read_tid() { %index = load i32, ptr @thread_index  ret i32 %index }
define i32 @read_ctaid() { %index = load i32, ptr @block_index  ret i32 %index }
define float @divide(float %a, float %b) { %quotient = fdiv float %a, %b  ret float %quotient }
define float @take_root(float %a) { %root = call float @llvm.sqrt.f32(float %a)  ret float %root }
"""
SUBSTITUTIONS = {
    r"llvm\.nvvm\.read\.ptx\.sreg\.(tid|ctaid)\.x": r"read_\1",
    r'asm\s+"[^"]*rcp\.approx[^"]*", "=f,f,f"': "@divide",
    r'asm\s+"[^"]*rsqrt\.approx[^"]*", "=f,f"': "@take_root",
    r"\b__nv_": "",  # leaves the names of the C library
    r"\blinkonce_odr\b": "weak_odr",  # keeps a function that no module has called yet
    r"(?m)^target .*$": "",
}
DECLARATIONS = "\ndeclare float @divide(float, float)\ndeclare float @take_root(float)\n"


def link_modules(modules):
    """Link `modules` as a balanced tree, because each link takes time in proportion to its destination."""
    if len(modules) == 1:
        return modules[0]
    middle = len(modules) // 2
    module = link_modules(modules[:middle])
    module.link_in(link_modules(modules[middle:]))
    return module


class EmulatedDevice:
    """Has the interface of `Device`, but loads a numba-cuda code library instead of a cubin."""

    name = "emulated"
    capability = (9, 0)
    multiprocessor_count = 132

    def load(self, library):
        modules = [binding.parse_assembly(RUNTIME)]
        for text in library.llvm_strs:
            for pattern, replacement in SUBSTITUTIONS.items():
                text = re.sub(pattern, replacement, text)
            modules.append(binding.parse_assembly(text + DECLARATIONS))
        module = link_modules(modules)
        machine = binding.Target.from_default_triple().create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=0, jit=True
        )
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine

    def run(self, engine, launch, inputs, outputs):
        workspace = np.zeros(launch.workspace_bytes, np.uint8)
        parameters = []
        for value in (*inputs, *outputs, workspace):
            parameters += pack_array(value, value.ctypes.data) if isinstance(value, np.ndarray) else [value]
        function_type = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(parameters))
        run_thread = function_type(engine.get_function_address(ENTRY_NAME))
        # The last thread has the highest addresses, and takes every trial from the queue.
        indices = {"block_index": launch.block_count - 1, "thread_index": launch.threads_per_block - 1}
        for name, index in indices.items():
            ctypes.c_int32.from_address(engine.get_global_value_address(name)).value = index
        run_thread(*parameters)
