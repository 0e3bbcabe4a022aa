"""A pool of Dask workers."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from messor.core.backends.cpu import CpuBackend
from messor.core.errors import InputError
from messor.evolution.study.scheduler import Pool, check_worker
from messor.sim.version import MODEL_VERSION


@contextmanager
def open_dask_pool(address: str) -> Iterator[Pool]:
    """Yield a pool of the workers of the Dask scheduler at `address`.

    Workers may join and leave at any time, and Dask repeats the time slice of one that dies. Raises
    InputError if the scheduler cannot be reached, or a worker has another model version.
    """
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. Install Messor with its extra: pip install ".[cluster]"'
        ) from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: {error}. Give the address that `dask scheduler` prints."
        ) from None
    with client:
        checked_workers: set[str] = set()

        def count_threads() -> int:
            """Return the cluster's number of threads, after checking any workers that have joined."""
            thread_counts = client.nthreads()
            if new_workers := thread_counts.keys() - checked_workers:
                _check_workers(client, sorted(new_workers))
                checked_workers.update(new_workers)
            return sum(thread_counts.values())

        try:
            count_threads()
            yield Pool(client.get_executor(pure=False), count_threads, lambda _: CpuBackend(1))
        except (distributed.KilledWorker, OSError, CancelledError) as error:
            if getattr(error, "errno", None):  # file system errors have an errno, and Dask's have none
                raise
            raise InputError(
                f"The cluster at {address} failed: {error}. Repair it, and repeat the command to resume."
            ) from None


def _check_workers(client: Any, workers: list[str]) -> None:
    """Raise InputError unless each of `workers` has Messor with the current model version."""

    def get_model_version() -> int | None:  # nested, so that a worker without Messor can unpickle it
        try:
            from messor.sim.version import MODEL_VERSION
        except ImportError:
            return None
        return MODEL_VERSION

    # A worker that has just left is omitted from the result.
    for worker, version in client.run(get_model_version, workers=workers, on_error="ignore").items():
        check_worker(f"The worker at {worker}", version, MODEL_VERSION)
