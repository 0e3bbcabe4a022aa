"""A numba pipeline for functions that only other compiled functions call.

Numba optimises every function together with all its callees, and generates machine code for the result. In a
kernel with deep calls, that repeats the same work at every level. This pipeline only links a function's LLVM
code, so that the work is done once, for the kernel.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    """LLVM code that is never loaded into the execution engine."""

    @property
    def codegen(self) -> Any:
        """The code generator, without `set_env`, which needs the address of a loaded variable."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        """Return a null pointer, after linking."""
        self._ensure_finalized()
        return 0

    def _optimize_functions(self, module: Any) -> None:
        """Optimise the functions that `module` defines. Numba would also build a pipeline for each other."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, pass_builder = self._codegen._function_pass_manager()
                passes.run(function, pass_builder)

    def _optimize_final_module(self) -> None:
        """Leave the optimisation across functions to the kernel that links this library."""

    def _finalize_final_module(self) -> None:
        """Mark the library as complete, without generating machine code."""
        self._finalize_dynamic_globals()
        self._finalized = True


class LinkOnlyCompiler(Compiler):
    """The default pipeline, with a `_LinkOnlyLibrary`."""

    def compile_extra(self, function: Any) -> Any:
        """Compile the Python `function`."""
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
