"""The per-robot corrections that make each real robot behave like its profile."""

from pydantic import Field

from messor.core.config import Integer, Name, Settings


class Counts(Settings):
    """One robot's overrides of a sensor's raw counts. Fields that are not set keep the profile's value."""

    zero_count: Integer | None = None
    """The raw reading that corresponds to a signal of 0 on this robot."""
    full_count: Integer | None = None
    """The raw reading that corresponds to a signal of 1 on this robot."""
    white_count: Integer | None = None
    """The lowest raw reading at which a pixel of this robot's camera counts as white."""
    mirrored: bool | None = None
    """Set this to true if the channels of this robot's camera run from right to left."""


class Corrections(Settings):
    """The wheel trims and sensor counts of one real robot."""

    left_trim: float = Field(1.0, ge=0.25, le=2)
    """The left wheel's commanded speed is multiplied by this factor."""
    right_trim: float = Field(1.0, ge=0.25, le=2)
    """The right wheel's commanded speed is multiplied by this factor."""
    sensors: dict[Name, Counts] = Field({})
    """The raw counts of this robot, by the name of a sensor in the profile or "camera"."""

    @property
    def trims(self) -> tuple[float, float]:
        """The left and the right trim."""
        return self.left_trim, self.right_trim


class RobotCalibration(Corrections):
    """The corrections that a calibration measured for one robot."""

    name: str = Field(max_length=200)
    """The robot's name in the rig."""
    marker: Integer | None = None
    """The id of the marker by which a rig identifies the robot. If it is not set, the name is used."""
    measured: dict[str, float] = Field({})
    """The values that were measured before the corrections. They are only a record, and affect nothing."""
