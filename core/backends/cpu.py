"""The CPU backend: threads take trials from a shared queue, and each SIMD lane runs one trial at a time."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from numba import typeof
from numpy.typing import NDArray

from messor.core.backends.base import Backend
from messor.core.simd.buffers import LaneBuffer
from messor.core.simd.jit import fetch_and_increment, jit_inline
from messor.core.simd.vector import LANE_COUNT
from messor.core.tuples import flatten_tuple

# The maximum number of array elements in a batch, which bounds the memory of one kernel call.
_MAX_BATCH_ELEMENTS = 4_000_000


class TrialBatch(NamedTuple):
    """The genomes and the seed of each trial in a batch."""

    genomes: NDArray[Any]
    genome_indices: NDArray[np.int64]  # (trials, ...) rows of `genomes`
    seeds: NDArray[np.uint64]  # (trials,)

    def select_trials(self, trials: slice) -> TrialBatch:
        """Return the batch of the slice `trials`, with only the genomes that those trials use."""
        old_indices = self.genome_indices[trials]
        used_indices, new_indices = np.unique(old_indices, return_inverse=True)
        genomes = self.genomes[used_indices]
        return TrialBatch(genomes, new_indices.reshape(old_indices.shape), self.seeds[trials])

    def split(self, numbers_per_trial: int, lane_count: int) -> Iterator[TrialBatch]:
        """Yield batches of bounded memory. The size of all but the last is a multiple of `lane_count`."""
        size = max(1, _MAX_BATCH_ELEMENTS // numbers_per_trial // lane_count) * lane_count
        return (self.select_trials(slice(start, start + size)) for start in range(0, len(self.seeds), size))


class TrialQueue(NamedTuple):
    """The work queue that the threads of one kernel call share."""

    trial_count: int
    next_index: NDArray[np.int64]  # (1,) index of the next trial to start
    cancelled: NDArray[np.bool_]  # (1,) when set, all threads return

    @classmethod
    def from_trial_count(cls, trial_count: int) -> TrialQueue:
        """Return a queue of the trial indices from 0 to `trial_count` - 1."""
        return cls(trial_count, np.zeros(1, np.int64), np.zeros(1, np.bool_))


class CpuBackend(Backend):
    """Runs kernels on `thread_count` threads, or on all usable cores."""

    name = "CPU"
    benefits_from_skipping = True

    def __init__(self, thread_count: int | None = None) -> None:
        self.thread_count = thread_count or cpu_count()

    @property
    def lane_count(self) -> int:
        return LANE_COUNT * self.thread_count

    def load_kernel(self, key: Hashable, kernel: Any, create_state: Callable[[], Any]) -> CpuKernel:
        return CpuKernel(kernel, create_state, self.thread_count)

    def map_batches[Batch, Result](
        self, simulate: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[Result]:
        return map(simulate, batches)


class CpuKernel:
    """Calls `kernel(state, queue, batch, results)` on several threads, each with its own state."""

    def __init__(self, kernel: Any, create_state: Callable[[], Any], thread_count: int) -> None:
        self._kernel = kernel
        self._create_state = create_state
        self._thread_count = thread_count
        self._states: list[Any] = []
        self._entry_points: dict[Any, Callable[..., None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes without the entry points, which are addresses in this process."""
        return vars(self) | {"_entry_points": {}}

    def run(self, trial_count: int, batch: Any, results: Any) -> None:
        """Simulate the `trial_count` trials of `batch` into `results`."""
        queue = TrialQueue.from_trial_count(trial_count)
        thread_count = min(self._thread_count, math.ceil(trial_count / LANE_COUNT))
        self._states += [self._create_state() for _ in range(thread_count - len(self._states))]
        states = self._states[:thread_count]
        entry_point = self._get_entry_point(queue, batch, results)
        # The calling thread only waits, so that it receives KeyboardInterrupt immediately.
        with ThreadPoolExecutor(thread_count) as pool:
            try:
                list(pool.map(lambda state: entry_point(state, queue, batch, results), states))
            finally:
                queue.cancelled[0] = True

    def _get_entry_point(self, *arguments: Any) -> Callable[..., None]:
        """Return the compiled kernel for a state and `arguments`.

        Numba's own dispatch would compute their types in each call, which holds the GIL for several ms.
        """
        key = tuple(
            (leaf.dtype, leaf.ndim, leaf.flags.num) if isinstance(leaf, np.ndarray) else type(leaf)
            for leaf in flatten_tuple(arguments)
        )
        if key not in self._entry_points:
            self._entry_points[key] = self._kernel.compile(tuple(map(typeof, (self._states[0], *arguments))))
        return self._entry_points[key]


@jit_inline
def fetch_next_trial(queue: TrialQueue) -> int:
    """Remove the next trial index from `queue` and return it, or return -1 if the queue is empty."""
    trial_index = fetch_and_increment(queue.next_index)
    return trial_index if trial_index < queue.trial_count else -1


@jit_inline
def load_lane(buffer: LaneBuffer, lane: int, values: NDArray[Any]) -> None:
    """Copy `values` into the first rows of one lane of `buffer`."""
    for row in range(len(values)):
        buffer[row, lane] = values[row]


@jit_inline
def save_lane(buffer: LaneBuffer, lane: int, values: NDArray[Any]) -> None:
    """Copy the first rows of one lane of `buffer` into `values`."""
    for row in range(len(values)):
        values[row] = buffer[row, lane]


@jit_inline
def clear_lane(buffer: LaneBuffer, lane: int, row_count: int) -> None:
    """Set the first `row_count` rows of one lane of `buffer` to zero."""
    for row in range(row_count):
        buffer[row, lane] = 0
