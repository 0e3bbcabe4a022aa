"""The two ways to map trials to a GPU's threads and memory, and the assignment of buffers to that memory."""

from enum import Enum, auto
from typing import Any, NamedTuple

from numpy.typing import NDArray

from messor.core.simd.buffers import IndexBuffer, LaneBuffer
from messor.core.tuples import flatten_tuple

type Buffer = LaneBuffer | IndexBuffer

# A buffer of at most this many elements stays local in every layout, so that it can be kept in registers.
_MAX_REGISTER_ELEMENTS = 2
_WORKSPACE_ALIGNMENT_BYTES = 16


class Layout(NamedTuple):
    """The launch configuration that a kernel is compiled for. Each thread simulates one trial at a time."""

    threads_per_block: int
    max_registers: int  # of one thread
    shared_bytes: int  # of one thread
    local_bytes: int  # of one thread; the driver reserves it for every thread that the device can hold


# Full warps give the most trials per second, once there are enough trials to hide the memory's latency.
THROUGHPUT_LAYOUT = Layout(threads_per_block=32, max_registers=64, shared_bytes=0, local_bytes=65_536)
# A trial that has a warp to itself never waits for another trial's branches, and its state stays on the chip.
LATENCY_LAYOUT = Layout(threads_per_block=1, max_registers=128, shared_bytes=24_576, local_bytes=0)


class Memory(Enum):
    """Where a buffer of the kernel state is on the device."""

    CONSTANT = auto()
    LOCAL = auto()
    SHARED = auto()
    WORKSPACE = auto()  # the thread's slice of a zeroed array in global memory


class MemoryPlan(NamedTuple):
    """The memory of each buffer of a kernel state."""

    memories: dict[Buffer, Memory]
    workspace_offsets: dict[Buffer, int]  # bytes from the start of the thread's slice
    workspace_bytes: int  # of one thread


def get_lane_values(buffer: Buffer) -> NDArray[Any]:
    """Return the values that one lane of `buffer` holds, in the dtype that a GPU stores."""
    values = buffer.array[:, 0] if isinstance(buffer, LaneBuffer) else buffer.array
    return values.astype(buffer.dtype)


def plan_memory(state: Any, layout: Layout) -> MemoryPlan:
    """Assign each buffer of `state` to a memory. The largest, which do not fit, go to the workspace."""
    buffers = {
        leaf: get_lane_values(leaf)
        for leaf in flatten_tuple(state)
        if isinstance(leaf, LaneBuffer | IndexBuffer)
    }
    free_bytes = {Memory.SHARED: layout.shared_bytes, Memory.LOCAL: layout.local_bytes}
    memories = {}
    workspace_offsets = {}
    workspace_bytes = 0
    for buffer, values in sorted(buffers.items(), key=lambda item: item[1].nbytes):
        if buffer.is_constant:
            memories[buffer] = Memory.CONSTANT
        elif len(values) <= _MAX_REGISTER_ELEMENTS:
            memories[buffer] = Memory.LOCAL
        elif memory := next((memory for memory, size in free_bytes.items() if values.nbytes <= size), None):
            memories[buffer] = memory
            free_bytes[memory] -= values.nbytes
        else:
            memories[buffer] = Memory.WORKSPACE
            workspace_offsets[buffer] = workspace_bytes
            workspace_bytes += values.nbytes + -values.nbytes % _WORKSPACE_ALIGNMENT_BYTES
    return MemoryPlan(memories, workspace_offsets, workspace_bytes)
