"""Runs a team at a fixed rate, and stops it whatever ends the run.

Each robot has a thread, so a slow one delays no other. Callbacks run on the caller's thread,
so one that blocks or fails cannot keep a robot from being stopped.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from messor.core.errors import HardwareError
from messor.hardware.fleet.connections import ConnectionManager
from messor.hardware.fleet.messages import Event, FleetRunConfig, LinkStatistics, Sample
from messor.hardware.fleet.state import ERROR_REASON, STOP_REQUEST_REASON, RunState
from messor.hardware.fleet.worker import LinkState, RobotWorker
from messor.hardware.link import LinkError
from messor.hardware.safety.signals import defer_signals
from messor.hardware.safety.stop_request import StopWatcher
from messor.hardware.safety.supervisor import Supervisor

_POLL_INTERVAL_S = 0.01
_SECOND_SIGNAL_DELAY_S = 2.0  # a second signal is ignored for this long, so that every robot gets one stop


class FleetRunResult(NamedTuple):
    """The duration of a run, the reason if it ended early, and the statistics of each robot's link."""

    seconds: float
    cut_short_by: str | None
    link_statistics: list[LinkStatistics]

    def check_stopped(self) -> None:
        """Raise LinkError if a robot has not confirmed its stop."""
        if labels := [link.robot for link in self.link_statistics if link.may_be_moving]:
            raise LinkError(f"These robots MAY STILL BE DRIVING: {', '.join(labels)}.")

    def check_ending(self, activity: str) -> None:
        """Raise HardwareError unless the run was complete and in control. Messages call it `activity`."""
        self.check_stopped()
        if self.cut_short_by:
            raise HardwareError(
                f"The {activity} was cut short by {self.cut_short_by} after {self.seconds:.1f} s."
            )
        errors = [
            f"  {link.robot}: {link.control_error}" for link in self.link_statistics if link.control_error
        ]
        if errors:
            headline = f"The {activity} lost control of these robots. Check their links and batteries:"
            raise HardwareError("\n".join([headline, *errors]))


def run_fleet(
    connections: ConnectionManager,
    config: FleetRunConfig,
    on_event: Callable[[Event], None],
    on_sample: Callable[[Sample], None] = lambda _: None,
    stop_timeout_s: float = 60.0,
) -> FleetRunResult:
    """Run `config` on the robots of `connections`, and stop them.

    Raises LinkError, with no wheel started, unless every robot answers. At the end, it tries for
    `stop_timeout_s` to reach any robot that may still be moving.
    """
    with StopWatcher(robot.port for robot in connections.rig.robots) as watcher:
        state = RunState(config, connections.clock, watcher, Supervisor())
        run = _FleetRun(connections, state, on_event, on_sample)
        with defer_signals(state.request_end) as signals, state.supervisor:
            with run.defer_errors():
                run.run_until_ending()
            run.wait_until_stopped(signals, stop_timeout_s)
        if state.abort_reason == STOP_REQUEST_REASON:
            watcher.clear_request()
    for error in (*run.errors, *(worker.failure for worker in run.workers if worker.failure)):
        raise error
    return FleetRunResult(state.duration_s, state.abort_reason, [worker.statistics for worker in run.workers])


class _FleetRun:
    """The part of a run that executes on the caller's thread."""

    def __init__(
        self,
        connections: ConnectionManager,
        state: RunState,
        on_event: Callable[[Event], None],
        on_sample: Callable[[Sample], None],
    ) -> None:
        self._state = state
        self._on_event = on_event
        self._on_sample = on_sample
        self.workers = [
            RobotWorker(connections, index, state) for index in range(len(connections.rig.robots))
        ]
        self.errors: list[BaseException] = []

    @contextmanager
    def defer_errors(self) -> Iterator[None]:
        """End the run on an error, and keep the error until the robots have been stopped."""
        try:
            yield
        except BaseException as error:
            self.errors.append(error)
            self._state.request_end(ERROR_REASON)

    def run_until_ending(self) -> None:
        """Start the workers, and block until the run is ending."""
        state = self._state
        for worker in self.workers:
            state.clock.start_thread(worker.run)
        while not state.poll_ending():
            if not state.started.is_set():
                self._start_if_ready()
            if state.clock.now() >= state.planned_end_time_s:
                state.request_end(None)
            elif reason := state.config.get_abort_reason():
                state.request_end(reason)
            state.clock.sleep(_POLL_INTERVAL_S)
            self._dispatch_reports()

    def wait_until_stopped(self, signals: list[int], timeout_s: float) -> None:
        """Block until every robot is stopped, `timeout_s` has passed, or a second signal has arrived."""
        state = self._state
        while any(worker.is_busy for worker in self.workers):
            waited_s = state.clock.now() - state.end_time_s
            if waited_s > timeout_s or (len(signals) > 1 and waited_s > _SECOND_SIGNAL_DELAY_S):
                break
            state.clock.sleep(_POLL_INTERVAL_S)
            self._dispatch_reports()
        state.abandoned.set()
        for worker in self.workers:
            if worker.statistics.may_be_moving:
                worker.emit_event(
                    "NOT STOPPED. Pick it up or switch it off, or try `messor stop`.", urgent=True
                )
        while state.reports:
            self._dispatch_reports()

    def _start_if_ready(self) -> None:
        """Start once every robot has been tried. Raises LinkError if any is missing."""
        link_states = [worker.link_state for worker in self.workers]
        if LinkState.CONNECTING in link_states or LinkState.CLOSED in link_states:
            return
        if LinkState.LOST in link_states:
            lines = [
                f"  {worker.statistics.robot}: {worker.link_error}"
                for worker, link_state in zip(self.workers, link_states, strict=True)
                if link_state is LinkState.LOST
            ]
            headline = f"{len(lines)} of {len(self.workers)} robots do not answer, so none was started:"
            raise LinkError("\n".join([headline, *lines]))
        if any(worker.has_external_link for worker in self.workers):
            self._state.supervisor.start_heartbeat()
        self._state.start()

    def _dispatch_reports(self) -> None:
        """Pass the workers' queued events and samples to the callbacks."""
        with self.defer_errors():
            while self._state.reports:
                report = self._state.reports.popleft()
                if isinstance(report, Event):
                    self._on_event(report)
                else:
                    self._on_sample(report)
