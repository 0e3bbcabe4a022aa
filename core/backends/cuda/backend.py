"""The backend that runs kernels on an NVIDIA GPU."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from messor.core.backends.base import Backend
from messor.core.backends.cpu import CpuKernel, TrialQueue
from messor.core.backends.cuda.cache import get_cubin
from messor.core.backends.cuda.device import Device, Launch
from messor.core.backends.cuda.layout import LATENCY_LAYOUT, THROUGHPUT_LAYOUT, Layout, plan_memory
from messor.core.errors import InputError
from messor.core.tuples import flatten_tuple

# While some batches are being prepared or copied, the others keep the device busy.
STREAM_COUNT = 32
_WARP_SIZE = 32
_VERIFIED_TRIAL_COUNT = 32
# The shared memory of an H100's multiprocessor holds half this many trials of LATENCY_LAYOUT at once.
_MAX_LATENCY_TRIALS_PER_MULTIPROCESSOR = 16
# A launch that would need more gets fewer threads, each of which simulates several trials in turn.
_MAX_WORKSPACE_BYTES = 2**28


class CudaBackend(Backend):
    """The first visible GPU. One instance serves any number of simulators and threads.

    Raises InputError if there is no working device.
    """

    benefits_from_skipping = False

    def __init__(self) -> None:
        self._device = Device()
        self.name = self._device.name
        self._executor = ThreadPoolExecutor(STREAM_COUNT)
        self._selector = LayoutSelector(self._device.multiprocessor_count)
        self._kernels: dict[Hashable, CudaKernel] = {}

    @property
    def lane_count(self) -> int:
        return _WARP_SIZE

    def load_kernel(self, key: Hashable, kernel: Any, create_state: Callable[[], Any]) -> CudaKernel:
        return self._kernels.setdefault(key, CudaKernel(self._device, self._selector, kernel, create_state))

    def map_batches[Batch, Result](
        self, simulate: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Iterator[Result]:
        return self._executor.map(simulate, batches, buffersize=2 * STREAM_COUNT)


class LayoutSelector:
    """Selects the layout of each batch by the number of trials that are on the device at the time."""

    def __init__(self, multiprocessor_count: int) -> None:
        self._max_latency_trial_count = _MAX_LATENCY_TRIALS_PER_MULTIPROCESSOR * multiprocessor_count
        self._active_trial_count = 0
        self._lock = threading.Lock()

    @contextmanager
    def select_layout(self, trial_count: int) -> Iterator[Layout]:
        """Yield the layout for a batch of `trial_count` trials, which count as active inside the block."""
        with self._lock:
            self._active_trial_count += trial_count
            is_device_full = self._active_trial_count > self._max_latency_trial_count
        try:
            yield THROUGHPUT_LAYOUT if is_device_full else LATENCY_LAYOUT
        finally:
            with self._lock:
                self._active_trial_count -= trial_count


class CudaKernel:
    """One kernel for one task, which is compiled for each layout when that is first selected."""

    def __init__(
        self, device: Device, selector: LayoutSelector, kernel: Any, create_state: Callable[[], Any]
    ) -> None:
        self._selector = selector
        self._functions = {
            layout: CudaFunction(device, layout, kernel, create_state)
            for layout in (LATENCY_LAYOUT, THROUGHPUT_LAYOUT)
        }

    def run(self, trial_count: int, batch: Any, results: Any) -> None:
        """Simulate `batch` into `results`. Raises InputError if the device disagrees with the CPU."""
        with self._selector.select_layout(trial_count) as layout:
            self._functions[layout].run(trial_count, batch, results)


class CudaFunction:
    """One kernel for one task and layout. The CPU verifies its trials until enough have had an event."""

    def __init__(self, device: Device, layout: Layout, kernel: Any, create_state: Callable[[], Any]) -> None:
        self._device = device
        self._layout = layout
        self._kernel = kernel
        self._create_state = create_state
        self._cpu_kernel = CpuKernel(kernel, create_state, thread_count=1)
        self._verified_count = 0
        self._function: Any = None
        self._workspace_bytes = 0  # of one thread
        self._lock = threading.Lock()

    def run(self, trial_count: int, batch: Any, results: Any) -> None:
        """Simulate `batch` into `results`. Raises InputError if the device disagrees with the CPU."""
        queue = TrialQueue.from_trial_count(trial_count)
        with self._lock:
            if self._function is None:
                state = self._create_state()
                arguments = (queue, batch, results)
                cubin = get_cubin(self._kernel, state, arguments, self._device.capability, self._layout)
                self._workspace_bytes = plan_memory(state, self._layout).workspace_bytes
                self._function = self._device.load(cubin)
        self._device.run(
            self._function, self._plan_launch(trial_count), flatten_tuple((queue, batch)), results
        )
        with self._lock:
            if self._verified_count < _VERIFIED_TRIAL_COUNT:
                self._verify_on_cpu(min(trial_count, _VERIFIED_TRIAL_COUNT), batch, results)

    def _plan_launch(self, trial_count: int) -> Launch:
        """Return a launch with one thread for each of `trial_count` trials, if their workspace fits."""
        threads_per_block = self._layout.threads_per_block
        block_bytes = threads_per_block * self._workspace_bytes
        block_count = math.ceil(trial_count / threads_per_block)
        if block_bytes:
            block_count = min(block_count, math.ceil(_MAX_WORKSPACE_BYTES / block_bytes))
        return Launch(block_count, threads_per_block, block_count * block_bytes)

    def _verify_on_cpu(self, trial_count: int, batch: Any, results: Any) -> None:
        """Repeat the first `trial_count` trials on the CPU. Raises InputError if `results` differs."""
        expected = type(results)(*(np.zeros_like(array[:trial_count]) for array in results))
        self._cpu_kernel.run(trial_count, batch, expected)
        for expected_array, actual_array in zip(expected, results, strict=True):
            if not np.array_equal(expected_array, actual_array[:trial_count]):
                raise InputError(
                    f"The GPU ({self._device.name}) and the CPU gave different results on {trial_count} "
                    "trials, so it is not used. Leave out --gpu, "
                    "and report this with the output of nvidia-smi."
                )
        self._verified_count += int(expected.has_events.sum())
