"""The state that the threads of a fleet's run share."""

import logging
import math
import threading
from collections import deque

from messor.hardware.clock import Clock
from messor.hardware.fleet.messages import Event, FleetRunConfig, Sample
from messor.hardware.safety.stop_request import StopWatcher
from messor.hardware.safety.supervisor import Supervisor

STOP_REQUEST_REASON = "`messor stop`"
ERROR_REASON = "an error"
_START_DELAY_S = 0.05  # lets every worker wake before the first period

_logger = logging.getLogger(__name__)


class RunState:
    """The schedule and the termination state of a run.

    Times are in seconds on the rig's clock, and are infinite until they are set.
    """

    def __init__(
        self, config: FleetRunConfig, clock: Clock, watcher: StopWatcher, supervisor: Supervisor
    ) -> None:
        self.config = config
        self.clock = clock
        self.watcher = watcher
        self.supervisor = supervisor
        self.reports = deque[Event | Sample]()  # for the caller's thread
        self.started = threading.Event()
        self.ending = threading.Event()
        self.abandoned = threading.Event()  # no more attempts are made to stop unreachable robots
        self.start_time_s = math.inf
        self.planned_end_time_s = math.inf
        self.end_time_s = math.inf
        self.abort_reason: str | None = None
        self._lock = threading.Lock()

    @property
    def elapsed_s(self) -> float:
        return max(0.0, self.clock.now() - self.start_time_s)

    @property
    def duration_s(self) -> float:
        """The length of the finished run."""
        if not self.started.is_set():
            return 0.0
        return max(0.0, min(self.end_time_s, self.planned_end_time_s) - self.start_time_s)

    def start(self) -> None:
        """Fix the schedule, and release the workers."""
        self.start_time_s = self.clock.now() + _START_DELAY_S
        self.planned_end_time_s = self.start_time_s + self.config.steps * self.config.period_s
        self.config.on_start(self.start_time_s)
        _logger.info("starting %d periods of %g s", self.config.steps, self.config.period_s)
        self.started.set()

    def poll_ending(self) -> bool:
        """Return whether the run is ending, after checking for a stop request and a stall of the host.

        The workers call it too, because a callback may block the caller's thread.
        """
        if self.watcher.is_requested():
            self.request_end(STOP_REQUEST_REASON)
        elif failure := self.supervisor.get_failure():
            self.request_end(failure)
        return self.ending.is_set()

    def request_end(self, abort_reason: str | None) -> None:
        """End the run, unless it is ending already. `abort_reason` is None at the planned end."""
        with self._lock:
            if self.ending.is_set():
                return
            self.end_time_s = self.clock.now()
            self.abort_reason = abort_reason
            self.ending.set()
        _logger.info("ending because of %s", abort_reason or "the planned end")
