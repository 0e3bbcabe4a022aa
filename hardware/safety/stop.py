"""Stops the robots on a set of ports, whatever started them, and confirms that they stay still."""

import itertools
import logging
import re
import struct
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, NamedTuple, Self

from serial.tools import list_ports

from messor.core.errors import HardwareError, InputError
from messor.hardware.drivers import get_driver_class, list_drivers, open_robot
from messor.hardware.drivers.discovery import PROBE_BAUD, get_url_kind, list_addresses
from messor.hardware.link import Link, LinkError, LinkTimeoutError, RobotTypeError, open_link
from messor.hardware.links.port_names import identify_device, is_base_station
from messor.hardware.links.shared import AddressRequiredError, TransportPool
from messor.hardware.links.usb_ports import explain_busy_port, list_colliding_devices
from messor.hardware.robot import Robot
from messor.hardware.safety.stop_request import StopRequest
from messor.hardware.safety.stop_targets import StopPlan, StopTarget

_ACKNOWLEDGEMENT_TIMEOUT_S = 0.1
_RELEASE_TIMEOUT_S = 2.0  # for a run that has acknowledged the request to close its ports
_OBSERVATION_S = 0.6  # exceeds the control period of any program that could start the wheels again
_POLL_INTERVAL_S = 0.05
_ATTEMPT_COUNT = 4
_RETRY_INTERVAL_S = 0.3
# A Thymio cannot recover from bytes that are not Aseba messages, so that driver is tried first.
# To stop an e-puck without that delay, its stop command is sent as the payload of an unused Aseba event.
_EPUCK_STOP = bytes(24) + b"X\rS\r"
_PROBE_PREAMBLE = struct.pack("<3H", len(_EPUCK_STOP), 0, 0x7F00) + _EPUCK_STOP

_logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    """One port on which a target may be."""

    target: StopTarget
    port: str
    device: str
    kind: str | None  # the driver, if it is known
    address: int | None  # on a shared port

    @classmethod
    def from_target(cls, target: StopTarget, port: str, rig_kind: str | None, is_shared: bool) -> Self:
        """Return the job for `port`. If `rig_kind` is unusable, the URL or an address may show the driver.

        `is_shared` says that the rig has other robots on that port. A numeric id is then the robot's address.
        """
        kind = rig_kind if rig_kind and _load_drivers([rig_kind]) else None
        if is_base_station(port) or not kind:
            kind = get_url_kind(port) or ("thymio" if "node" in (target.options or {}) else None)
        if not kind:
            return cls(target, port, identify_device(port), None, None)
        robot_class = get_driver_class(kind)
        address = robot_class.get_address(_select_valid_options(kind, target))
        has_addresses = robot_class.requires_address or (
            is_shared and robot_class.transport_class is not None
        )
        if address is None and has_addresses and (target.id or "").isdecimal():
            address = int(target.id or "")
        return cls(target, port, identify_device(port), kind, address)

    @property
    def variant(self) -> str:
        """A key that distinguishes the robots on one device."""
        if self.address is not None:
            return str(self.address)
        return "" if self.target.id else repr(self.target.options)


class _PortResult(NamedTuple):
    """The outcome of stopping the robots of one job."""

    robot_ids: frozenset[str] = frozenset()  # the ids and addresses of those that are confirmed to be still
    error: str | None = None  # why a robot is not confirmed


def stop_robots(
    plan: StopPlan, ports: list[list[str]], requests: Mapping[str, StopRequest]
) -> list[tuple[str, str]]:
    """Stop the robot on every port at once, and return (label, reason) for each unconfirmed target.

    `ports` has the expanded port names of each target. `requests` has the request that was sent to each
    device. A robot is stopped even if its id is not the expected one, or if it only shares the port's name.
    """
    ports = [
        [*names, *(other for port in names for other in list_colliding_devices(port))] for names in ports
    ]
    port_counts = Counter(target.port for target in plan.targets if "*" not in target.port)
    jobs = [
        [_Job.from_target(target, port, plan.kind, port_counts[target.port] > 1) for port in names]
        for target, names in zip(plan.targets, ports, strict=True)
    ]
    jobs_by_device: dict[str, dict[str, _Job]] = {}
    for job in itertools.chain.from_iterable(jobs):
        jobs_by_device.setdefault(job.device, {}).setdefault(job.variant, job)
    results: dict[tuple[str, str], _PortResult] = {}

    def stop_device(device: str) -> None:
        device_jobs = list(jobs_by_device[device].values())
        request = requests.get(device) or StopRequest(device_jobs[0].port)
        stopper = _DeviceStopper(plan.profile_name, request)
        addressed_jobs = [job for job in device_jobs if job.address is not None]
        for job, result in zip(addressed_jobs, stopper.stop_concurrently(addressed_jobs), strict=True):
            results[device, job.variant] = result
        for job in device_jobs:  # each of these needs the port for itself
            if job.address is None:
                results[device, job.variant] = stopper.stop_job(job)

    with ThreadPoolExecutor(max(1, len(jobs_by_device))) as pool:
        list(pool.map(stop_device, jobs_by_device))
    stopped_ids = {robot_id for result in results.values() for robot_id in result.robot_ids}
    failures = []
    for target, target_jobs in zip(plan.targets, jobs, strict=True):
        errors = [error for job in target_jobs if (error := results[job.device, job.variant].error)]
        if target.id and _normalize_id(target.id) in stopped_ids:
            continue
        if errors or not target_jobs:
            failures.append((target.label, errors[0] if errors else f"no port matches {target.port}."))
        elif target.id:
            failures.append((target.label, f"no port of the rig has the id {target.id}."))
    return failures


class _DeviceStopper:
    """Stops the robots on one device, after any live run has had time to act on `request`."""

    def __init__(self, profile_name: str, request: StopRequest) -> None:
        self._profile_name = profile_name
        self._is_run_ending = request.wait_for_acknowledgement(_ACKNOWLEDGEMENT_TIMEOUT_S)
        self._opener = _Opener(time.monotonic() + _RELEASE_TIMEOUT_S if self._is_run_ending else 0.0)
        self._pool = TransportPool(self._opener)

    def stop_concurrently(self, jobs: list[_Job]) -> list[_PortResult]:
        """Return the result of each of `jobs`, which all have addresses."""
        with ThreadPoolExecutor(max(1, len(jobs))) as executor:
            return list(executor.map(self.stop_job, jobs))

    def stop_job(self, job: _Job) -> _PortResult:
        """Stop the robot of `job`, or all robots behind its port if it needs an address and has none."""
        for _ in range(_ATTEMPT_COUNT):
            try:
                with explain_busy_port(job.kind):
                    return self._attempt_stop(job)
            except Exception as error:  # a fault of one driver or port must not hide the other results
                _logger.info("%s: not stopped: %s", job.port, error)
                reason = str(error)
                # Another process, such as a supervisor, may have taken the reply.
                if not (isinstance(error, LinkError) and (self._is_run_ending or self._opener.is_shared)):
                    break
                time.sleep(_RETRY_INTERVAL_S)
        return _PortResult(error=reason)

    def _attempt_stop(self, job: _Job) -> _PortResult:
        """Make one attempt of `stop_job`."""
        try:
            robot = self._connect_robot(job)
        except AddressRequiredError as error:
            addresses = list_addresses(job.port, get_driver_class(error.kind), self._opener)
            results = self.stop_concurrently(
                [job._replace(kind=error.kind, address=address) for address in addresses]
            )
            errors = " ".join(result.error for result in results if result.error)
            return _PortResult(frozenset().union(*(result.robot_ids for result in results)), errors or None)
        with robot:
            robot.stop()
            _verify_stationary(robot, self._opener.is_shared)
        return _PortResult(frozenset(map(_normalize_id, (robot.identity.id, job.address))))

    def _connect_robot(self, job: _Job) -> Robot:
        """Connect with the job's driver or, if that is unknown, with the first driver that gets an answer."""

        def connect_as(kind: str, baud: int | None) -> Robot:
            options = _select_valid_options(kind, job.target)
            if job.address is not None:
                options |= get_driver_class(kind).to_options(job.address)
            return open_robot(job.port, kind, baud, options, self._opener, stop_first=True, pool=self._pool)

        if job.kind:
            kinds_to_try = [job.kind]
            baud = job.target.baud
        else:
            baud = job.target.baud or PROBE_BAUD
            # Sent before the drivers are loaded, which is slow. The handshake reports any fault of the port.
            with suppress(LinkError), closing(self._opener(job.port, baud)) as link:
                link.write(_PROBE_PREAMBLE)
                link.drain(_POLL_INTERVAL_S)
            kinds_to_try = _identify_usb_kinds(job.port) or _rank_kinds(self._profile_name)
        for kind in kinds_to_try:
            try:
                return connect_as(kind, baud)
            except RobotTypeError as error:
                return connect_as(error.kind, job.target.baud)
            except LinkTimeoutError:
                if len(kinds_to_try) == 1:
                    raise
        raise LinkTimeoutError(f"{job.port} does not answer as any kind of robot.")


class _Opener:
    """Opens a port exclusively or, if another process still holds it at `deadline`, shares it."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self.is_shared = False

    def __call__(self, port: str, baud: int) -> Link:
        self.is_shared = False
        while True:
            try:
                return open_link(port, baud)
            except LinkError:
                if time.monotonic() < self._deadline:
                    time.sleep(_POLL_INTERVAL_S)
                    continue
                if "://" in port:
                    raise
            link = open_link(port, baud, exclusive=False)
            self.is_shared = True
            return link


def _identify_usb_kinds(port: str) -> list[str]:
    """Return the kinds that the port's USB identity proves."""
    device = identify_device(port)
    entries = [entry for entry in list_ports.comports() if identify_device(entry.device) == device]
    drivers = _load_drivers(list(list_drivers()))
    return [kind for kind in drivers if any(map(drivers[kind].recognises, entries))]


def _rank_kinds(profile_name: str) -> list[str]:
    """Return the kinds on serial ports: first the Thymio, and then any that `profile_name` contains."""
    drivers = _load_drivers(list(list_drivers()))
    letters = re.sub(r"[^a-z0-9]", "", profile_name.lower())
    kinds = [kind for kind, robot_class in drivers.items() if not robot_class.requires_address]
    return sorted(kinds, key=lambda kind: (kind != "thymio", kind not in letters))


def _load_drivers(names: list[str]) -> dict[str, type[Robot]]:
    """Return the drivers of `names` that can be loaded."""
    drivers = {}
    for name in names:
        with suppress(InputError):
            drivers[name] = get_driver_class(name)
    return drivers


def _select_valid_options(kind: str, target: StopTarget) -> dict[str, Any]:
    """Return those of the target's driver options that the driver `kind` accepts."""
    options = {}
    for key, value in (target.options or {}).items():
        with suppress(InputError):
            get_driver_class(kind).Options.validate_dict({key: value}, target.label)
            options[key] = value
    return options


def _verify_stationary(robot: Robot, is_shared: bool) -> None:
    """Raise HardwareError unless the robot reports still wheels throughout the observation."""
    port = robot.link.label
    deadline = time.monotonic() + _OBSERVATION_S
    while True:
        is_last_check = time.monotonic() >= deadline
        is_moving = robot.is_moving()
        if is_moving:
            robot.stop()
            raise HardwareError(f"{port} moves again after a stop. End the program that drives it.")
        if is_moving is None and is_shared:
            raise HardwareError(f"another program holds {port}, and the driver cannot report motion.")
        if is_last_check:
            return
        time.sleep(_POLL_INTERVAL_S)


def _normalize_id(robot_id: object) -> str:
    """Return a number or a UUID without punctuation, in lower case."""
    return re.sub(r"[^a-z0-9]", "", str(robot_id).lower())
