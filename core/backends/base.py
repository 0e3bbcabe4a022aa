"""The interface between a simulator and the processor that runs its kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Protocol

# The limit on the total number of array elements in the trace of one trial.
MAX_TRACE_NUMBERS = 100_000_000


class KernelRunner(Protocol):
    """A kernel that is ready to run one task."""

    def run(self, trial_count: int, batch: Any, results: Any, /) -> None:
        """Simulate the `trial_count` trials of `batch`, and fill the zeroed arrays of `results`."""


class Backend(ABC):
    """Runs kernels on the CPU or on a GPU. Every backend gives the same bits for the same seeds."""

    # What messages call the processor.
    name: str
    # Whether a trial that skips steps frees its lane. A GPU thread would only wait for its warp.
    benefits_from_skipping: bool

    @property
    @abstractmethod
    def lane_count(self) -> int:
        """A batch whose size is a multiple of this leaves no lane idle at its start."""

    @abstractmethod
    def load_kernel(self, key: Hashable, kernel: Any, create_state: Callable[[], Any]) -> KernelRunner:
        """Return a runner for `kernel(create_state(), queue, batch, results)`.

        Calls with an equal `key` describe the same task, and may share a runner.
        """

    @abstractmethod
    def map_batches[Batch, Result](
        self, simulate: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[Result]:
        """Yield `simulate(batch)` for each batch, in order, with bounded memory."""


def create_backend(thread_count: int | None = None, use_gpu: bool = False) -> Backend:
    """Return the CUDA backend, or the CPU backend with `thread_count` threads (by default, all cores)."""
    # Both import numba, which the users of this module's types do not need.
    if use_gpu:
        from messor.core.backends.cuda.backend import CudaBackend

        return CudaBackend()
    from messor.core.backends.cpu import CpuBackend

    return CpuBackend(thread_count)
