"""Presents the twin as a rig, with emulated robots and a rendered camera, in lock-step or in real time."""

import functools
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.core.errors import InputError
from messor.core.random import RandomStream, create_rng
from messor.hardware.clock import Clock
from messor.hardware.deploy import deployment
from messor.hardware.deploy.program import Program, to_nominal_speeds
from messor.hardware.emulation.emulators import DirectLink, Emulator
from messor.hardware.emulation.periodic_thread import call_periodically
from messor.hardware.emulation.radio import ClockedLink
from messor.hardware.fleet.connections import ConnectionManager
from messor.hardware.link import Link
from messor.hardware.rig.config import Rig
from messor.hardware.rig.operator import Operator
from messor.hardware.rig.planning import (
    CORNER_MARKER_COUNT,
    adapt_task_to_rig,
    build_rig_config,
    sample_spaced_poses,
)
from messor.hardware.rig.session import RigSession
from messor.hardware.rig.vision_config import Lens
from messor.hardware.virtual import radios, wiring
from messor.hardware.virtual.config import VirtualConfig
from messor.hardware.virtual.faults import FaultInjector
from messor.hardware.virtual.lockstep import LockStepClock
from messor.hardware.virtual.operator import AutomaticOperator
from messor.hardware.virtual.renderer import Renderer, create_lens
from messor.hardware.virtual.sensor_channels import describe_hardware
from messor.hardware.vision.camera import Camera
from messor.hardware.vision.video_reader import Frame
from messor.sim.robots.profile import Profile
from messor.sim.teams.task import TeamTask
from messor.sim.twin import perturbations
from messor.sim.twin.world import Twin

_LOCK_STEP_FRAME_RATE_HZ = 10
_REAL_TIME_FRAME_RATE_HZ = 30
_MAX_EMULATOR_LEAD_S = 0.05  # that an emulator keeps over the twin, after its link has waited for a reply
_REQUEST_SENSOR_AGE_STEPS = 2  # a request refreshes sensor readings that are at least this old
_HAND_PERIOD_S = 6.0
_HAND_VISIBLE_S = 3.0  # in each period
_HAND_START_OFFSET = 0.3  # outside the home wall, in sides of the arena
# Bodies that are removed from the arena are stored beside it, in columns.
_STORAGE_OFFSET = 0.3  # in sides of the arena
_STORAGE_SPACING_RADII = 2.1
_STORAGE_COLUMN_LENGTH = 8


class VirtualRigSession(RigSession):
    """A virtual arena for `task`. Commands use only the interface of `RigSession`.

    The other attributes are the ground truth, for tests and benchmarks.

    Attributes:
        config: The arena's settings.
        task: The task, as adapted to the rig.
        twin: The physics simulation.
        emulators: The electronics of each robot.
        link_endpoints: What is behind each port: an emulator with any injected link fault, or a radio.
    """

    def __init__(self, task: TeamTask, config: VirtualConfig) -> None:
        self.config = config
        robot_count = task.team.size
        profile = _create_rig_profile(radios.select_firmware(task.robot, config))
        planned_rig, self._lens = _create_rig(task, profile, config)
        self.task, self._true_rig = adapt_task_to_rig(task, planned_rig)
        super().__init__(self._true_rig, Clock() if config.real_time else LockStepClock(self.advance_to))
        self.twin = _create_twin(self.task, config)
        self.emulators = [
            wiring.create_emulator(profile, config.avr, radios.get_address(profile, config, index))
            for index in range(robot_count)
        ]
        self._faults = FaultInjector(config.faults, self.twin.task.robot, robot_count)
        self.link_endpoints: Sequence[Emulator] = (
            radios.create_radios(self.emulators, config)
            if radios.uses_radio(profile, config)
            else self._faults.apply_to_links(self.emulators)
        )
        self._links = [] if config.real_time else self._create_links()
        self._lock = threading.RLock()
        self._twin_time_s = self.clock.now()
        self._sensor_age_steps = 0
        self.place_bodies(sample_spaced_poses(self.task, 0))

    @functools.cached_property
    def renderer(self) -> Renderer:
        """The camera's renderer, which is created on first use because that is slow."""
        return Renderer(self._true_rig, self._lens, self.config.tilt_deg, self.config, self.config.fleet)

    def open_connections(self) -> ConnectionManager:
        if self.config.real_time:
            return super().open_connections()
        links = {link.port: link for link in self._links}
        return ConnectionManager(self.rig, lambda port, _: links[port].open(), self.clock)

    def open_camera(self) -> Camera:
        return _VirtualCamera(self)

    def select_operator(self, manual_operator: Operator) -> Operator:
        return AutomaticOperator(self)

    def restore_flashed_programs(self, connections: ConnectionManager, programs: list[Program]) -> None:
        deployment.flash_team(connections, programs)

    def check_manual_access(self, rig_name: str) -> None:
        raise InputError(f"--guided needs robots that you can hold, but {rig_name} is a virtual arena.")

    def get_flash_notices(self) -> list[str]:
        return ["A virtual arena ends with its command. With --flashed, `trial` and `drive` flash their own."]

    def get_setup_notices(self) -> list[str]:
        return [
            f"The virtual arena has {len(self.rig.robots)} of {self.rig.robot.name}. "
            "--robot and --set team.size=N change that."
        ]

    def capture_frame(self) -> Frame:
        """Render the twin's current state."""
        renderer = self.renderer  # its creation must not age the frame's timestamp
        time_s = self.clock.now()
        with self._lock:
            poses = self.twin.poses
        return Frame(time_s, renderer.render_frame(poses, self.get_hand_position_cm(time_s), time_s))

    def place_bodies(self, poses: NDArray[np.floating]) -> None:
        """Move the bodies to the (body_count, 3) `poses`. Those with NaN are stored outside the arena."""
        poses = poses.copy()
        spacing_cm = _STORAGE_SPACING_RADII * max(self.task.radii_cm)
        for slot, body_index in enumerate(np.flatnonzero(np.isnan(poses[:, 0]))):
            column, row = divmod(slot, _STORAGE_COLUMN_LENGTH)
            x_cm = -_STORAGE_OFFSET * self.task.arena.side_cm - column * spacing_cm
            poses[body_index] = (x_cm, row * spacing_cm, 0)
        with self._lock:
            self.twin.place_bodies(poses)
            self.update_sensors(0)

    def set_patch_shades(self, patch_shades: NDArray[np.floating]) -> None:
        self.twin.patch_shades = patch_shades.astype(float)
        self.renderer.set_patch_shades(self.twin.patch_shades)

    def update_sensors(self, min_age_steps: int) -> None:
        """Write new sensor counts to the emulators, if theirs are at least `min_age_steps` twin steps old."""
        with self._lock:
            if self._sensor_age_steps >= min_age_steps:
                self._sensor_age_steps = 0
                readings = self.twin.read_sensors()
                self._faults.apply_to_signals(readings)
                wiring.write_sensor_counts(self.twin.task.robot, readings, self.emulators)
                self._faults.apply_to_counts(self.emulators)

    def advance_to(self, time_s: float) -> None:
        """Step the twin, with the emulators' wheel commands, up to `time_s` on the session's clock."""
        twin = self.twin
        # In lock-step, requests set the sensors' phase. In real time the hosts' phases are unknown.
        refresh_steps = math.ceil(twin.substeps / 2) if self.config.real_time else twin.substeps
        while self._twin_time_s + twin.step_s <= time_s + 1e-6:
            with self._lock:
                commands = np.array([emulator.wheels for emulator in self.emulators])
                twin.step(self._faults.apply_to_wheels(to_nominal_speeds(twin.task.robot.wheels, commands)))
                self._twin_time_s += twin.step_s
                self._sensor_age_steps += 1
                self.update_sensors(refresh_steps)
            for link in self._links:
                if isinstance(link, ClockedLink):
                    link.advance_radio(self._twin_time_s)
                else:
                    link.advance_emulator(twin.step_s)

    def map_ports_to_endpoints(self) -> dict[str, Emulator]:
        """Return the endpoint behind each virtual port."""
        ports = dict.fromkeys(robot.port for robot in self._true_rig.robots)
        return dict(zip(ports, self.link_endpoints, strict=True))

    def _create_links(self) -> list[ClockedLink | _LockStepLink]:
        """Return the lock-step link to each endpoint. A radio's delays pass on the session's clock."""
        on_send = functools.partial(self.update_sensors, _REQUEST_SENSOR_AGE_STEPS)
        return [
            ClockedLink(port, endpoint, self.clock, on_send)
            if endpoint.has_link_timing
            else _LockStepLink(self, index)
            for index, (port, endpoint) in enumerate(self.map_ports_to_endpoints().items())
        ]

    def get_hand_position_cm(self, time_s: float) -> Floats | None:
        """Return the position of the occluding hand at `time_s`, or None if it is absent.

        It enters over the home wall, pauses and leaves. In every second period it covers the home line.
        """
        period_index, elapsed_s = divmod(time_s, _HAND_PERIOD_S)
        if not self.config.hand or elapsed_s > _HAND_VISIBLE_S:
            return None
        side_cm, depth_cm = self.rig.required_arena.size_cm
        x_fraction, y_fraction = create_rng(0, RandomStream.NOISE, int(period_index)).random(2)
        target_y_cm = self.rig.required_arena.home_cm if period_index % 2 else y_fraction * depth_cm
        # Entering, pausing and leaving each take a third of the time.
        progress = min(1, 3 * min(elapsed_s, _HAND_VISIBLE_S - elapsed_s) / _HAND_VISIBLE_S)
        y_cm = progress * target_y_cm - (1 - progress) * _HAND_START_OFFSET * side_cm
        return np.array([x_fraction * side_cm, y_cm])


def _create_rig_profile(task_profile: Profile) -> Profile:
    """Return the profile that the virtual rig declares for the robots of a task."""
    profile = wiring.assign_default_board(task_profile)
    if profile.calibrated_on == "real":
        # The profile describes the real robots after their corrections, so the virtual ones need none.
        return profile.model_copy(update={"fleet": None, "nominal": None})
    return profile


def _create_rig(task: TeamTask, profile: Profile, config: VirtualConfig) -> tuple[Rig, Lens]:
    """Return the rig that `messor rig plan` would plan for `task`, and the lens of its camera."""
    fields: dict[str, Any] = {
        "robot": profile.to_dict(),
        "robots": _create_robot_entries(profile, task.team.size, config),
        "emulated": True,
        **build_rig_config(task, task.team.size, config.token_markers),
    }
    lens = create_lens(Rig.validate_dict(fields, "The virtual arena"), config.height_px)
    default_rate_hz = _REAL_TIME_FRAME_RATE_HZ if config.real_time else _LOCK_STEP_FRAME_RATE_HZ
    fields["camera"] = {
        "source": "virtual",
        "rate_hz": config.rate_hz or default_rate_hz,
        "lens": lens.to_dict(),
        "width_px": lens.width_px,
        "height_px": lens.height_px,
    }
    return Rig.validate_dict(fields, "The virtual arena"), lens


def _create_robot_entries(profile: Profile, robot_count: int, config: VirtualConfig) -> list[dict[str, Any]]:
    """Return the `robots` of the rig. Unless a fleet supplies them, each gets its profile's ground counts."""
    turns_deg = create_rng(config.fleet, RandomStream.ORDER).integers(-180, 180, robot_count).tolist()
    ground_counts = {
        name: {"zero_count": sensor.zero, "full_count": sensor.full_count}
        for name, sensor in profile.ground.items()
        if sensor.full_count and not profile.fleet
    }
    return [
        {
            **radios.describe_connection(profile, config, index),
            "name": f"robot {index + 1}",
            "marker": CORNER_MARKER_COUNT + index,
            "marker_turn_deg": turn_deg,
            "sensors": ground_counts or None,
        }
        for index, turn_deg in enumerate(turns_deg)
    ]


def _create_twin(task: TeamTask, config: VirtualConfig) -> Twin:
    """Return the physical robots: the nominal profile on the hardware's channels, with hidden deviations."""
    nominal_profile = wiring.assign_default_board(
        radios.select_firmware(perturbations.get_uncalibrated_task(task).robot, config)
    )
    physical_profile = describe_hardware(nominal_profile)
    if task.robot.calibrated_on == "real":
        deviations = perturbations.sample_profile_perturbations(
            physical_profile, task.team.size, config.fleet
        )
    else:
        deviations = perturbations.sample_fleet_perturbations(
            physical_profile, task.team.size, config.fleet, config.flaws
        )
    deviations = deviations._replace(
        wall_lining=perturbations.WallLining(config.wall_reflectance, config.wall_friction)
    )
    return Twin(task.model_copy(update={"robot": physical_profile}), deviations, config.fleet)


class _LockStepLink(DirectLink):
    """A link to one emulator. It carries a serial port's bytes, in no time on the session's clock."""

    def __init__(self, session: VirtualRigSession, robot_index: int) -> None:
        super().__init__(session.link_endpoints[robot_index])
        self.port = session.rig.robots[robot_index].port
        self._session = session
        self._target_time_s = 0.0  # on the emulator's clock
        self.advance_emulator(_MAX_EMULATOR_LEAD_S)

    def open(self) -> Link:
        """Return this link, open again if it was closed."""
        self.is_open = True
        return self

    def advance_emulator(self, duration_s: float) -> None:
        """Run the emulator for `duration_s`, less the time that it has run ahead while the host waited."""
        self._target_time_s = max(self._target_time_s, self.now() - _MAX_EMULATOR_LEAD_S) + duration_s
        if self._target_time_s > self.now():
            self.wait(self._target_time_s - self.now())

    def _send(self, data: bytes) -> None:
        self._session.update_sensors(_REQUEST_SENSOR_AGE_STEPS)
        super()._send(data)


class _VirtualCamera(Camera):
    """Renders a frame of `session` at the rig's frame rate, on the session's clock."""

    def __init__(self, session: VirtualRigSession) -> None:
        self._session = session
        self._frame_time_s = session.clock.now()

    def read(self) -> Frame:
        clock = self._session.clock
        interval_s = 1 / self._session.rig.required_camera.rate_hz
        self._frame_time_s = max(self._frame_time_s + interval_s, clock.now())
        clock.sleep(self._frame_time_s - clock.now())
        return self._session.capture_frame()


@contextmanager
def open_virtual_session(task: TeamTask, config: VirtualConfig) -> Iterator[VirtualRigSession]:
    """Yield a virtual arena for `task`. In real time it runs in the background until the block ends."""
    session = VirtualRigSession(task, config)
    with _serve_in_real_time(session) if config.real_time else nullcontext():
        yield session


@contextmanager
def _serve_in_real_time(session: VirtualRigSession) -> Iterator[None]:
    """Serve each emulator on a pseudo-terminal, which becomes its port, and step the twin on a thread."""
    from messor.hardware.emulation.pty_ports import PtyPort, serve_ports  # Windows has no ptys

    ports = {name: PtyPort(endpoint) for name, endpoint in session.map_ports_to_endpoints().items()}
    robot_configs = [
        robot_config.model_copy(update={"port": ports[robot_config.port].path})
        for robot_config in session.rig.robots
    ]
    session.rig = session.rig.model_copy(update={"robots": robot_configs})

    def advance_twin() -> None:
        session.advance_to(session.clock.now())

    with serve_ports(list(ports.values())), call_periodically(advance_twin, session.twin.step_s):
        yield
