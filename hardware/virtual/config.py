"""Defines the table [virtual] of a rig file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from messor.core.config import CaseInsensitive, Integer, Name, Settings, normalize_keys
from messor.core.errors import InputError
from messor.core.files import read_toml
from messor.hardware.virtual.conditions import ImageConditions

VIRTUAL_RIG_NAME = "virtual"

RobotNumbers = list[Annotated[Integer, Field(ge=1)]]


class Faults(Settings):
    """Wiring faults to inject. Each lists the robots that have it, numbered from 1."""

    swapped_motors: RobotNumbers = Field([])
    reversed_left_motor: RobotNumbers = Field([])
    reversed_right_motor: RobotNumbers = Field([])
    mirrored_infrared: RobotNumbers = Field([])
    mirrored_ground: RobotNumbers = Field([])
    mirrored_camera: RobotNumbers = Field([])
    dead_sensors: dict[Name, RobotNumbers] = Field({})
    """By the sensor's name in the profile, or "camera". A dead sensor reads 0."""
    clipped_floor: RobotNumbers = Field([])
    """The ground sensors are so sensitive that the bright end of the floor saturates them."""
    slow_link: RobotNumbers = Field([])
    """Every reply is late."""


class VirtualConfig(ImageConditions):
    """The settings of a virtual arena: its robots' deviations, its camera, its clock and its faults."""

    fleet: Integer = Field(0, ge=0)
    """The seed of the robots' hidden deviations from their profile."""
    flaws: float = Field(1.0, ge=0, le=3)
    """A factor on the size of those deviations."""
    wall_reflectance: float = Field(1.0, ge=0, le=1)
    """A factor on the infrared echo of the outer walls."""
    wall_friction: float = Field(1.0, ge=0, le=10)
    """A factor on the friction of bodies against the outer walls."""
    avr: bool = False
    """Run our firmware's AVR build under simavr, and not its core on the host."""
    real_time: bool = False
    link: Annotated[Literal["cable", "radio"], CaseInsensitive] = "cable"
    """With "radio", Thymios share one dongle, Elisa-3s one base station, and other boards use BLE."""
    packet_loss: float = Field(0.05, ge=0, le=0.5)
    """The share of a radio's packets that is lost in each direction."""
    height_px: Integer = Field(1080, ge=240, le=4320)
    rate_hz: float | None = Field(None, ge=2, le=100)
    """Frames per second. Unset: 10 in lock-step, and 30 in real time."""
    tilt_deg: float = Field(15.0, ge=0, le=18)
    hand: bool = False
    """A hand reaches into the picture now and then."""
    token_markers: bool = False
    """Tokens carry markers, and not colours."""
    faults: Faults = Faults.model_validate({})

    @classmethod
    def from_rig_name(cls, rig_name: str) -> Self | None:
        """Return the virtual arena that `--rig` names, or None if it names the file of a real rig.

        Raises InputError if the file is unreadable, or its table [virtual] is invalid or not the only one.
        """
        if rig_name.strip().lower() == VIRTUAL_RIG_NAME:
            return cls.model_validate({})
        tables = normalize_keys(read_toml(Path(rig_name)), rig_name)
        if VIRTUAL_RIG_NAME not in tables:
            return None
        if len(tables) > 1:
            raise InputError(
                f"{rig_name}: a virtual arena takes its robots from the controller, or from --robot. "
                f"Keep only the table [{VIRTUAL_RIG_NAME}]."
            )
        return cls.validate_dict(tables[VIRTUAL_RIG_NAME], f"{rig_name}: {VIRTUAL_RIG_NAME}")
