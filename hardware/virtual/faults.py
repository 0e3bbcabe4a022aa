"""Applies the wiring faults of `[virtual.faults]` between the twin and the emulated electronics."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from messor.core.angles import Floats, wrap_angle
from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.hardware.emulation.emulators import Emulator
from messor.hardware.virtual.config import Faults
from messor.hardware.virtual.sensor_channels import get_direction_deg
from messor.sim.robots.components import CAMERA_PIXEL_COUNT, Ground, Infrared
from messor.sim.robots.profile import Profile
from messor.sim.twin.sensors import SensorReadings

CLIPPED_FLOOR_GAIN = 1.6
SLOW_LINK_PERIODS = 1.15  # the delay of each reply, in control periods


class FaultInjector:
    """The `faults` of a team of `robot_count` robots. `profile` describes their true wiring."""

    def __init__(self, faults: Faults, profile: Profile, robot_count: int) -> None:
        self._faults = faults
        self._profile = profile
        self._robot_count = robot_count
        self._channels = self._get_channels()
        self._validate_faults()

    def apply_to_wheels(self, speeds: Floats) -> Floats:
        """Return the (robots, 2) speeds of the left and right wheels for those at the motor outputs."""
        speeds = speeds.copy()
        for number in self._faults.swapped_motors:
            speeds[number - 1] = speeds[number - 1, ::-1]
        for side, numbers in enumerate((self._faults.reversed_left_motor, self._faults.reversed_right_motor)):
            for number in numbers:
                speeds[number - 1, side] *= -1
        return speeds

    def apply_to_signals(self, readings: SensorReadings) -> None:
        """Change the physical signals in place, before they are converted to counts."""
        for number in self._faults.mirrored_infrared:
            readings.infrared[number - 1] = readings.infrared[
                number - 1, _find_mirror_indices([*self._profile.infrared.values()])
            ]
        for number in self._faults.mirrored_ground:
            readings.ground[number - 1] = readings.ground[
                number - 1, _find_mirror_indices([*self._profile.ground.values()])
            ]
        for number in self._faults.mirrored_camera:
            readings.white[number - 1] = readings.white[number - 1, ::-1]
        for number in self._faults.clipped_floor:
            readings.ground[number - 1] *= CLIPPED_FLOOR_GAIN

    def apply_to_counts(self, emulators: Sequence[Emulator]) -> None:
        """Set the counts of dead sensors to 0."""
        for name, numbers in self._faults.dead_sensors.items():
            for number in numbers:
                emulators[number - 1].channels[self._channels[name]] = 0

    def apply_to_links(self, emulators: Sequence[Emulator]) -> list[Emulator]:
        """Return the emulators as the host sees them through their links."""
        delay_s = SLOW_LINK_PERIODS * self._profile.control_period_s
        return [
            _DelayedEmulator(emulator, delay_s) if number in self._faults.slow_link else emulator
            for number, emulator in enumerate(emulators, 1)
        ]

    def _get_channels(self) -> dict[str, slice]:
        """Return the channels of each sensor that the robot itself reads, by name."""
        profile = self._profile
        channels = {
            name: slice(sensor.channel, sensor.channel + 1)
            for name, sensor in (*profile.infrared.items(), *profile.ground.items())
            if isinstance(sensor.channel, int)
        }
        if profile.camera and isinstance(profile.camera.channel, int):
            channels["camera"] = slice(profile.camera.channel, profile.camera.channel + CAMERA_PIXEL_COUNT)
        return channels

    def _validate_faults(self) -> None:
        """Raise InputError for a fault that would have no effect."""
        profile = self._profile
        numbers_by_key = self._faults.to_dict()
        for name, numbers in numbers_by_key.pop("dead_sensors").items():
            if name not in self._channels:
                raise InputError(
                    f"virtual.faults.dead_sensors: {format_unknown_name('sensor', name, self._channels)}"
                )
            numbers_by_key[f"dead_sensors.{name}"] = numbers
        required_sensors = {
            "mirrored_infrared": profile.infrared,
            "mirrored_ground": profile.ground,
            "clipped_floor": profile.ground,
            "mirrored_camera": profile.camera,
        }
        for key, numbers in numbers_by_key.items():
            if max(numbers, default=0) > self._robot_count or len(set(numbers)) < len(numbers):
                raise InputError(
                    f"virtual.faults.{key} is {numbers}. "
                    f"Use each number from 1 to {self._robot_count} at most once."
                )
            if numbers and not required_sensors.get(key, True):
                raise InputError(f"virtual.faults.{key} is {numbers}, but {profile.name} has no such sensor.")


class _DelayedEmulator(Emulator):
    """An emulator whose output arrives `delay_s` late."""

    def __init__(self, emulator: Emulator, delay_s: float) -> None:
        self._delay_s = delay_s
        self.kind = emulator.kind
        self._emulator = emulator
        self._time_s = 0.0
        self._packets = deque[tuple[float, bytes]]()

    @property
    def wheels(self) -> tuple[int, int]:
        return self._emulator.wheels

    def exchange(self, data: bytes, seconds: float) -> bytes:
        self._time_s += seconds
        if output := self._emulator.exchange(data, seconds):
            self._packets.append((self._time_s + self._delay_s, output))
        received = b""
        while self._packets and self._packets[0][0] <= self._time_s:
            received += self._packets.popleft()[1]
        return received

    def reset(self) -> None:
        self._emulator.reset()


def _find_mirror_indices(sensors: Sequence[Infrared | Ground]) -> list[int]:
    """Return the index of each sensor's counterpart on the other side. A central sensor is its own."""
    directions_deg = np.array([get_direction_deg(sensor) for sensor in sensors])
    errors_deg = np.abs(wrap_angle(directions_deg[:, None] + directions_deg, 360))
    return [index if row[index] == row.min() else int(row.argmin()) for index, row in enumerate(errors_deg)]
