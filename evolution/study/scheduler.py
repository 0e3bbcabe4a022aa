"""Schedules a study's runs in time slices on a pool of workers, which need no access to its directory."""

import itertools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from joblib import cpu_count

from messor.core.backends.base import Backend
from messor.core.backends.cpu import CpuBackend
from messor.core.backends.cuda.backend import STREAM_COUNT
from messor.core.errors import InputError
from messor.evolution.batching import step_runs
from messor.evolution.registry import restore_run, start_run, validate_experiment
from messor.evolution.run import Run, RunComponents
from messor.evolution.study.design import Condition
from messor.evolution.study.store import Store
from messor.sim.teams.score_config import ScorerSource, register_source
from messor.sim.version import MODEL_VERSION

# A kill loses at most one time slice of each active run. Slices lengthen so that saving keeps up.
_MIN_SLICE_S = 5.0
_SLICE_S_PER_RUN = 0.25
_MAX_GPU_GROUP_SIZE = 32

type StateDict = dict[str, Any]
# A condition and a run's number.
type RunId = tuple[Condition, int]
# The completed generations of each run that has advanced or been saved, by its condition's name and number.
type Progress = dict[tuple[str, int], int]


class Pool(NamedTuple):
    """The workers of a study."""

    executor: Executor
    get_worker_count: Callable[[], int]  # it may change while the study runs
    # Returns a worker's backend, given how many workers would be idle for each busy one.
    create_backend: Callable[[int], Backend]
    # How many runs a worker may advance together.
    max_group_size: int = 1
    # Ends the current time slices, if the workers are in this process.
    stop_event: threading.Event | None = None


class RunSpec(NamedTuple):
    """What a worker needs to continue a run."""

    experiment_config: dict[str, Any]
    seed: int
    state: StateDict | None
    scorer_source: ScorerSource | None = None  # so that the worker needs no access to the file


@contextmanager
def open_local_pool(thread_count: int | None, gpu: Backend | None = None) -> Iterator[Pool]:
    """Yield a pool of threads that simulate on their cores, or that share `gpu`."""
    worker_count = STREAM_COUNT if gpu else thread_count or cpu_count()
    stop_event = threading.Event()
    with ThreadPoolExecutor(worker_count) as executor:
        try:
            yield Pool(
                executor,
                lambda: worker_count,
                lambda core_count: gpu or CpuBackend(core_count),
                _MAX_GPU_GROUP_SIZE if gpu else 1,
                stop_event,
            )
        finally:
            stop_event.set()


def check_worker(name: str, model_version: int | None, expected_version: int) -> None:
    """Raise InputError unless the worker `name` simulates the expected model version."""
    if model_version != expected_version:
        problem = "has no Messor" if model_version is None else f"simulates model version {model_version}"
        raise InputError(
            f"{name} {problem}, and the study needs version {expected_version}. "
            "Install the same Messor everywhere."
        )


def run_time_slice(
    model_version: int,
    specs: list[RunSpec],
    duration_s: float,
    backend: Backend,
    should_continue: Callable[[list[int]], bool] | None = None,
) -> list[StateDict]:
    """Advance a group of runs together for about `duration_s`, and return their states.

    `should_continue` receives the runs' generation counts after each step, and can end the slice early.
    """
    check_worker("A worker", MODEL_VERSION, model_version)  # it may have joined since the pool last checked
    deadline = time.monotonic() + duration_s
    runs = [_load_run(spec, backend) for spec in specs]
    while active_runs := [run for run in runs if not _is_complete(run)]:
        step_runs(active_runs)
        is_cancelled = should_continue is not None and not should_continue([run.generations for run in runs])
        if is_cancelled or time.monotonic() > deadline:
            break
    for run in filter(_is_complete, runs):
        run.finish()
    return [run.to_state_dict() for run in runs]


def run_study(store: Store, pool: Pool, on_progress: Callable[[Progress], None]) -> None:
    """Finish every pending run of `store`. A run keeps its worker until it is done."""
    _Scheduler(store, pool).run(on_progress)


class _Scheduler:
    """Keeps every worker of a pool busy with a group of runs, and saves the states that they return."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        self._worker_count = pool.get_worker_count()
        self._queued_groups = deque(
            _group_runs(store.get_pending_runs(), self._worker_count, pool.max_group_size)
        )
        self._active_groups: dict[Future[list[StateDict]], list[RunId]] = {}
        self._unsaved_states: deque[tuple[RunId, StateDict]] = deque()
        self._progress: Progress = {}

    def run(self, on_progress: Callable[[Progress], None]) -> None:
        """Schedule time slices until all runs are done, and call `on_progress` about once a second."""
        try:
            self._submit_queued_groups()
            while self._active_groups:
                completed_futures = wait(self._active_groups, timeout=1, return_when=FIRST_COMPLETED).done
                self._worker_count = self._pool.get_worker_count()
                for future in completed_futures:
                    self._submit_incomplete_runs(self._collect_states(future))
                self._submit_queued_groups()  # before saving, so that no worker waits for the disk
                self._save_states()
                on_progress({key: self._progress.pop(key) for key in list(self._progress)})
        except BaseException:
            self._stop_and_save()
            raise

    def _submit_queued_groups(self) -> None:
        """Submit queued groups, from their stored states, until every worker has one."""
        store = self._store
        while self._queued_groups and len(self._active_groups) < max(self._worker_count, 1):
            self._submit_group(
                [
                    (
                        run_id,
                        store.load(*run_id).to_state_dict() if store.get_generation_count(*run_id) else None,
                    )
                    for run_id in self._queued_groups.popleft()
                ]
            )

    def _submit_incomplete_runs(self, group: list[tuple[RunId, StateDict]]) -> None:
        """Submit another time slice for the runs of `group` that have generations left."""
        incomplete_runs: list[tuple[RunId, StateDict | None]] = [
            ((condition, run_number), state)
            for (condition, run_number), state in group
            if state["origin"]["generation"] < condition.experiment.evolution.generations
        ]
        if incomplete_runs:
            self._submit_group(incomplete_runs)

    def _submit_group(self, group: list[tuple[RunId, StateDict | None]]) -> None:
        """Submit one time slice for `group`. A run without a state starts from its first generation."""
        pool = self._pool
        run_ids = [run_id for run_id, _ in group]
        specs = [
            RunSpec(
                condition.experiment.to_dict(),
                self._store.study.derive_seed(condition, run_number),
                state,
                condition.experiment.scorer_source,
            )
            for (condition, run_number), state in group
        ]
        group_count = len(self._queued_groups) + len(self._active_groups) + 1
        future = pool.executor.submit(
            run_time_slice,
            MODEL_VERSION,
            specs,
            max(_MIN_SLICE_S, _SLICE_S_PER_RUN * self._worker_count * len(group)),
            pool.create_backend(max(1, self._worker_count // group_count)),
            partial(self._report_step, run_ids, pool.stop_event) if pool.stop_event else None,
        )
        self._active_groups[future] = run_ids

    def _report_step(self, run_ids: list[RunId], stop_event: threading.Event, generations: list[int]) -> bool:
        """Record the progress within a slice, on the worker's thread, and return whether to continue."""
        for (condition, run_number), generation in zip(run_ids, generations, strict=True):
            self._progress[condition.name, run_number] = generation
        return not stop_event.is_set()

    def _collect_states(self, future: Future[list[StateDict]]) -> list[tuple[RunId, StateDict]]:
        """Return the states from a completed time slice, and queue them for saving."""
        group = list(zip(self._active_groups.pop(future), future.result(), strict=True))
        self._unsaved_states += group
        return group

    def _save_states(self) -> None:
        """Save the queued states. Each stays in the queue until it is written."""
        while self._unsaved_states:
            (condition, run_number), state = self._unsaved_states[0]
            self._store.save(condition, run_number, state)
            self._unsaved_states.popleft()
            self._progress.setdefault(
                (condition.name, run_number), self._store.get_generation_count(condition, run_number)
            )

    def _stop_and_save(self) -> None:
        """End the slices of workers in this process, and save every state that has been returned."""
        if self._pool.stop_event:
            self._pool.stop_event.set()
            for future in list(self._active_groups):
                if not future.exception():
                    self._collect_states(future)
        self._save_states()


def _group_runs(run_ids: list[RunId], worker_count: int, max_group_size: int) -> Iterator[list[RunId]]:
    """Yield groups of runs that share a simulator, small enough that every worker gets one."""
    group_size = min(math.ceil(len(run_ids) / max(worker_count, 1)), max_group_size)
    if group_size <= 1:  # in the study's order, which keeps an unfinished study balanced
        yield from ([run_id] for run_id in run_ids)
        return
    run_ids_by_simulator: dict[Hashable, list[RunId]] = defaultdict(list)
    for condition, run_number in run_ids:
        run_ids_by_simulator[condition.experiment.simulation_key].append((condition, run_number))
    for similar_run_ids in run_ids_by_simulator.values():
        yield from map(list, itertools.batched(similar_run_ids, group_size, strict=False))


def _load_run(spec: RunSpec, backend: Backend) -> Run[Any]:
    """Start or restore the run that `spec` describes."""
    if spec.scorer_source:
        register_source(spec.scorer_source)
    experiment = validate_experiment(spec.experiment_config, "the study")
    components = RunComponents(backend)
    if spec.state is None:
        return start_run(experiment, spec.seed, components)
    run = restore_run(spec.state, "the study", components)
    run.experiment = experiment  # its length and its scorer's hash may have changed
    return run


def _is_complete(run: Run[Any]) -> bool:
    """Return whether `run` has all its generations, although it may still need `finish`."""
    return bool(run.generations >= run.experiment.evolution.generations)
