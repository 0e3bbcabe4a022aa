"""Connects the twin's sensors and wheels to emulated electronics, as a profile describes."""

from collections.abc import Sequence

import numpy as np

from messor.core.config import apply_overrides
from messor.core.errors import InputError
from messor.hardware.drivers import get_driver_class
from messor.hardware.emulation import emulators
from messor.hardware.emulation.base_station import StockElisa3
from messor.hardware.emulation.epuck import EPuck
from messor.hardware.emulation.thymio import EmulatedThymio
from messor.hardware.virtual.sensor_channels import assign_hardware_channels
from messor.sim.robots.components import CAMERA_PIXEL_COUNT, TRACKER, Ground
from messor.sim.robots.profile import Profile
from messor.sim.twin.sensors import SensorReadings

# The counts of a white and of a black pixel, as multiples of the camera's white_count.
_WHITE_PIXEL_LEVEL = 1.6
_BLACK_PIXEL_LEVEL = 0.3
_MAX_COUNTS = {
    "reference": 1023,
    "elisa3": 1023,
    "elisa3radio": 1023,
    "epuck": 4095,
    "thymio": 5120,
}  # by driver
_MAX_GROUND_COUNT = 1023
# The electronics that a robot gets if it exists only in simulation.
_REFERENCE_INFRARED_COUNT = 5
_ELISA3_GROUND_COUNT = 4
_DEFAULT_MAX_COMMAND = 500
_DEFAULT_FULL_COUNT = 765
_DEFAULT_WHITE_COUNT = 400


def assign_default_board(profile: Profile) -> Profile:
    """Return `profile` with a driver and channels: its own, or those of a board that runs our firmware.

    Raises InputError if it names no driver, and neither board has enough inputs.
    """
    if profile.driver:
        return profile
    needs_elisa3 = profile.ground or len(profile.infrared) > _REFERENCE_INFRARED_COUNT
    board = get_driver_class("elisa3" if needs_elisa3 else "reference")
    if (
        len(profile.infrared) > board.infrared
        or len(profile.ground) > _ELISA3_GROUND_COUNT
        or (profile.camera and board.kind == "elisa3")
    ):
        raise InputError(
            f"{profile.name} names no driver, and neither of our boards can carry its sensors. "
            "Give the profile a driver and channels."
        )
    overrides: dict[str, object] = {
        "driver": board.kind,
        "wheels.command_per_cm_s": _DEFAULT_MAX_COMMAND / profile.wheels.max_speed_cm_s,
        "wheels.command_offset": 0,
    }
    for group, first_channel in (("infrared", 0), ("ground", board.infrared)):
        for channel, (name, sensor) in enumerate(getattr(profile, group).items(), first_channel):
            if sensor.channel != TRACKER:
                overrides[f"{group}.{name}"] = {
                    "channel": channel,
                    "zero_count": 0,
                    "full_count": _DEFAULT_FULL_COUNT,
                }
    if profile.camera and profile.camera.channel != TRACKER:
        overrides["camera"] = {"channel": board.infrared, "white_count": _DEFAULT_WHITE_COUNT}
    return assign_hardware_channels(
        Profile.validate_dict(apply_overrides(profile.to_dict(), overrides), profile.name)
    )


def create_emulator(profile: Profile, use_avr: bool, address: int | None = None) -> emulators.Emulator:
    """Return an emulator of the profile's electronics, with `address` on a shared radio.

    With `use_avr`, our firmware runs under simavr.
    """
    kind = get_driver_class(profile.driver or "").kind
    if address is not None:
        return EmulatedThymio(address) if kind == "thymio" else StockElisa3(address)
    if kind in ("reference", "elisa3"):
        return emulators.create_avr_emulator(kind) if use_avr else emulators.create_host_core_emulator(kind)
    if kind not in ("thymio", "epuck"):
        raise InputError(f"The virtual arena cannot emulate the driver {kind}.")
    return emulators.create_thymio_emulator() if kind == "thymio" else EPuck()


def write_sensor_counts(
    profile: Profile, readings: SensorReadings, team: Sequence[emulators.Emulator]
) -> None:
    """Convert `readings` to the raw counts of each emulator. `profile` describes the true wiring."""
    counts = np.zeros((len(team), len(team[0].channels)))
    mounts = [*profile.infrared.values(), *profile.ground.values()]
    for mount, levels in zip(mounts, np.hstack([readings.infrared, readings.ground]).T, strict=True):
        if isinstance(mount.channel, int) and mount.channel < counts.shape[1] and mount.full_count:
            counts[:, mount.channel] = mount.zero + levels * (mount.full_count - mount.zero)
            if isinstance(mount, Ground):
                counts[:, mount.channel] = counts[:, mount.channel].clip(0, _MAX_GROUND_COUNT)
    if (camera := profile.camera) and isinstance(camera.channel, int) and camera.white_count:
        pixels = np.where(readings.white, _WHITE_PIXEL_LEVEL, _BLACK_PIXEL_LEVEL) * camera.white_count
        counts[:, camera.channel : camera.channel + CAMERA_PIXEL_COUNT] = (
            pixels[:, ::-1] if camera.mirrored else pixels
        )
    for emulator, robot_counts in zip(team, np.rint(counts.clip(0, _MAX_COUNTS[team[0].kind])), strict=True):
        emulator.channels[:] = robot_counts
