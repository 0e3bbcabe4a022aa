"""The components of a robot's profile: its body, wheels and sensors.

In a robot's frame, x points forward and y to the left. Bearings are anticlockwise from x.
"""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from messor.core.config import CaseInsensitive, Integer, Name, Settings
from messor.core.polygons import make_disc_polygon
from messor.sim.robots.body_shapes import MAX_POLYGON_VERTICES, Circle, Shape, build_shape
from messor.sim.robots.infrared_curve import MAX_RESPONSE_POINTS, compute_response

CAMERA_PIXEL_COUNT = 6
CONTRAST_SHIFT = 4
TRACKER = "tracker"
# A narrower range would need a gain beyond 16 bits.
_MIN_COUNT_SPAN = 32
_DEFAULT_HEIGHT_PER_RADIUS = 1.6
_TOKEN_HEIGHT_FRACTION = 0.6
_CHASSIS_TOLERANCE_CM = 1e-3
_EXAMPLE_POLYGON = [[1.0, -1.0], [1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0]]

Count = Annotated[Integer, Field(ge=0, le=16_000)]
Vertex = Annotated[list[Annotated[float, Field(ge=-200, le=200)]], Field(min_length=2, max_length=2)]


class Pusher(Settings):
    """A plate around a robot, below its infrared sensors. The body's shape is the outline of this plate."""

    height_cm: float = Field(ge=0.1, le=200)
    """The height of the plate's top above the floor, which is also the height of the tokens."""
    chassis_radius_cm: float = Field(ge=0.1, le=100)
    """The radius_cm of the robot without the plate, which is what other robots' sensors detect."""
    chassis_polygon_cm: list[Vertex] | None = Field(
        None, min_length=3, max_length=MAX_POLYGON_VERTICES, examples=[_EXAMPLE_POLYGON]
    )
    """The polygon_cm of the robot without the plate. If it is not set, that robot is round."""


class Body(Settings):
    """The shape and surface of a robot's body."""

    radius_cm: float = Field(ge=0.1, le=100)
    """The radius of the body, measured from the middle of the axle."""
    flat_front_cm: float | None = Field(None, gt=0)
    """The distance from the middle of the axle to a flat front face. If it is not set, the body is round."""
    polygon_cm: list[Vertex] | None = Field(
        None, min_length=3, max_length=MAX_POLYGON_VERTICES, examples=[_EXAMPLE_POLYGON]
    )
    """The [x, y] vertices of a convex polygon, instead of flat_front_cm. The body is the part of the
    polygon that lies within radius_cm of the middle of the axle. It requires friction to be set."""
    height_cm: float | None = Field(None, ge=0.1, le=200, examples=[2.0])
    """The height of the body, which the twin and the tracker use. If it is not set, it is 1.6 times the
    radius."""
    friction: float | None = Field(None, ge=0, le=3, examples=[0.2])
    """The coefficient of Coulomb friction between bodies and against walls. If it is set, bodies are
    simulated as rigid, and can jam and turn each other."""
    pusher: Pusher | None = Field(None, examples=[{"height_cm": 0.5, "chassis_radius_cm": 1.0}])
    """This makes polygon_cm the outline of a low plate, which walls, tokens and other robots touch."""

    @property
    def chassis(self) -> Body:
        """The body without its pusher, which sensors detect and which carries the marker."""
        if self.pusher is None:
            return self
        shape = {"radius_cm": self.pusher.chassis_radius_cm, "polygon_cm": self.pusher.chassis_polygon_cm}
        return self.model_copy(update=shape | {"pusher": None})

    @property
    def top_cm(self) -> float:
        """The height of the body, or its default."""
        return self.height_cm or _DEFAULT_HEIGHT_PER_RADIUS * self.radius_cm

    @property
    def token_top_cm(self) -> float:
        """The height of suitable tokens: that of the pusher, or between the low sensors and the camera."""
        if self.pusher:
            return self.pusher.height_cm
        return round(_TOKEN_HEIGHT_FRACTION * self.top_cm, 2)

    @property
    def shape(self) -> Shape | None:
        """The geometry that `polygon_cm` describes, or None without it."""
        if self.polygon_cm is None:
            return None
        return build_shape(tuple((x, y) for x, y in self.polygon_cm), self.radius_cm)

    @property
    def outline_cm(self) -> NDArray[np.float64]:
        """The closed (33, 2) outline, anticlockwise, as x and y from the middle of the axle."""
        return self.shape.outline if self.shape else make_disc_polygon(self.radius_cm, self.flat_front_cm)

    @property
    def min_radius_cm(self) -> float:
        """The minimum distance from the middle of the axle to the outline."""
        if self.shape:
            return min(edge.offset for edge in self.shape.edges)
        return self.flat_front_cm or self.radius_cm

    @property
    def top_circle(self) -> Circle:
        """The circle that a marker plate may cover without widening the robot. It ignores a flat front."""
        chassis = self.chassis
        return chassis.shape.inscribed if chassis.shape else Circle(0.0, chassis.radius_cm)

    @property
    def enclosing_circle(self) -> Circle:
        """A circle around the body, which random start poses keep clear."""
        return self.shape.enclosing if self.shape else Circle(0.0, self.radius_cm)

    @property
    def reflecting_circle(self) -> Circle:
        """The disc that other robots' infrared sensors detect in the kernel."""
        chassis = self.chassis
        return chassis.shape.equivalent if chassis.shape else Circle(0.0, chassis.radius_cm)

    @model_validator(mode="after")
    def _check_polygon(self) -> Self:
        """Reject an invalid `polygon_cm`, and settings that conflict with it."""
        if self.shape and self.flat_front_cm:
            raise ValueError(
                "polygon_cm and flat_front_cm are both set. Make the front an edge of the polygon."
            )
        if self.shape and self.friction is None:
            raise ValueError(
                "polygon_cm needs the impulse solver, which friction selects. Add friction = 0.2."
            )
        return self

    @model_validator(mode="after")
    def _check_pusher(self) -> Self:
        """Reject a pusher that does not surround the chassis, or is not lower than it."""
        if self.pusher is None:
            return self
        if self.shape is None:
            raise ValueError("pusher is set without polygon_cm. Give the plate's outline as polygon_cm.")
        if self.pusher.height_cm >= self.top_cm:
            raise ValueError(
                f"pusher.height_cm is {self.pusher.height_cm}. It should be below height_cm ({self.top_cm})."
            )
        x, y = self.chassis.outline_cm.T
        excesses_cm = [x * edge.normal_x + y * edge.normal_y - edge.offset for edge in self.shape.edges]
        if (excess_cm := np.max([np.hypot(x, y) - self.radius_cm, *excesses_cm])) > _CHASSIS_TOLERANCE_CM:
            raise ValueError(
                f"the chassis extends {excess_cm:.2g} cm beyond the pusher. Enlarge radius_cm or polygon_cm."
            )
        return self

    @model_validator(mode="after")
    def _check_flat_front(self) -> Self:
        """Reject a `flat_front_cm` that misses the disc, or cuts off more than half of its radius."""
        if self.flat_front_cm and not self.radius_cm / 2 <= self.flat_front_cm <= self.radius_cm:
            raise ValueError(
                f"flat_front_cm is {self.flat_front_cm}. It should lie between half of radius_cm and "
                f"radius_cm ({self.radius_cm})."
            )
        return self


class Wheels(Settings):
    """The differential drive."""

    base_cm: float = Field(ge=0.1, le=200)
    """The distance between the two wheels."""
    max_speed_cm_s: float = Field(ge=0.01, le=1000)
    """The nominal speed of a wheel when the network's output is 1."""
    dead_zone_cm_s: float = Field(0.0, ge=0)
    """A wheel stands still when its commanded speed is below this value."""
    gain: float = Field(1.0, gt=0, le=2)
    """The ratio of the true speed to the nominal speed."""
    gain_spread: float = Field(0.0, ge=0, le=1)
    """Each wheel's gain has a random error of up to this fraction, which is drawn once for each trial."""
    noise: float = Field(0.0, ge=0, le=1)
    """Each wheel's speed has a random error of up to this fraction, which is drawn in each control period."""
    lag_s: float = Field(0.0, ge=0, le=10)
    """The time constant with which a wheel approaches a new speed."""
    lag_spread: float | None = Field(None, ge=0, le=1, examples=[0.5])
    """Each wheel's lag_s has a random error of up to this fraction, which is drawn once for each trial."""
    delay_spread: float | None = Field(None, ge=0, le=1, examples=[0.5])
    """Each robot's commands arrive later than command_delay_s by up to this fraction of the control period,
    which is drawn once for each trial."""
    grip_spread: float | None = Field(None, ge=0, le=0.9, examples=[0.1])
    """The friction of each robot's tyres has a random error of up to this fraction, which is drawn once for
    each trial. It applies only if body.friction is set."""
    droop: float | None = Field(None, ge=0, le=1, examples=[1.0])
    """The fraction of its speed that a wheel loses when it pushes with full force. It applies only if
    body.friction is set. If it is not set, no speed is lost."""
    command_per_cm_s: float | None = Field(None, gt=0, le=10_000, examples=[30.0])
    """The number of the driver's speed units that make 1 cm/s. Only a real robot needs it."""
    command_offset: Count | None = Field(None, examples=[0])
    """This is added to the magnitude of every nonzero command, to overcome the motor's friction."""

    @model_validator(mode="after")
    def _check_dead_zone(self) -> Self:
        """Reject a dead zone that covers all speeds."""
        if self.dead_zone_cm_s >= self.max_speed_cm_s:
            raise ValueError(
                f"dead_zone_cm_s is {self.dead_zone_cm_s}, so the wheels would never turn. It should be "
                f"below max_speed_cm_s ({self.max_speed_cm_s})."
            )
        return self


class ChannelConfig(Settings):
    """The source of a sensor's raw readings on a real robot."""

    channel: (
        Annotated[Integer, Field(ge=0, le=250)] | Annotated[Literal["tracker"], CaseInsensitive] | None
    ) = Field(None, examples=[0])
    """On a real robot, the index of this sensor in the driver's readings, or "tracker" if the overhead
    camera supplies its value."""


class SensorMount(ChannelConfig):
    """The position and the range of raw counts of a sensor."""

    zero_count: Count | None = Field(None, examples=[0])
    """The raw reading that corresponds to a signal of 0."""
    full_count: Count | None = Field(None, examples=[1023])
    """The raw reading that corresponds to a signal of 1."""
    x_cm: float = Field(ge=-100, le=100)
    """The sensor's distance ahead of the middle of the axle."""
    y_cm: float = Field(ge=-100, le=100)
    """The sensor's distance to the left of the middle of the axle."""

    @property
    def zero(self) -> int:
        """`zero_count`, or 0 if it is not set."""
        return self.zero_count or 0

    @model_validator(mode="after")
    def _check_count_span(self) -> Self:
        """Reject a range of counts that is too narrow to scale."""
        if self.full_count is not None and self.full_count - self.zero < _MIN_COUNT_SPAN:
            raise ValueError(
                f"full_count is {self.full_count}. It should exceed zero_count by {_MIN_COUNT_SPAN} or more."
            )
        return self


class Infrared(SensorMount):
    """An infrared proximity sensor."""

    bearing_deg: float = Field(ge=-360, le=360)
    """The direction of the sensor's axis, anticlockwise from straight ahead."""
    bearing_spread_deg: float = Field(0.0, ge=0, le=45)
    """The direction has a random error of up to this angle, which is drawn once for each trial."""
    half_angle_deg: float = Field(ge=5, le=120)
    """The angle from the axis at which the sensitivity falls to zero."""
    range_cm: float = Field(ge=0.1, le=1000)
    """The distance at which the signal falls to zero."""
    steepness: float = Field(0.0, ge=0, le=1)
    """The shape of the signal's decline with distance, from quadratic (0) to quartic (1)."""
    response: list[Annotated[float, Field(ge=0, le=1)]] | None = Field(
        None, min_length=1, max_length=MAX_RESPONSE_POINTS, examples=[[1.0, 0.8, 0.5, 0.1]]
    )
    """A measured distance curve, instead of steepness. It lists the signal, relative to gain, at evenly
    spaced distances. The first value is at 0 cm, and the signal is 0 one step after the last, at range_cm."""
    gain: float = Field(1.0, ge=0, le=100)
    """The signal from a perpendicular wall that touches the sensor. Readings saturate at 1."""
    gain_spread: float = Field(0.0, ge=0, le=1)
    """The gain has a random error of up to this fraction, which is drawn once for each trial."""
    offset: float = Field(0.0, ge=0, le=1)
    """The reading when nothing is in range."""
    noise: float = Field(0.0, ge=0, le=1)
    """The signal has a random error of up to this fraction, which is drawn for each reading."""
    noise_floor: float = Field(0.0, ge=0, le=1)
    """Each reading has an additional random error of up to this value, whatever the signal is."""
    noise_spread: float | None = Field(None, ge=0, le=1, examples=[0.5])
    """Both noise and noise_floor have a random error of up to this fraction, which is drawn once for each
    trial and is the same for all robots."""
    sees_tokens: bool = True
    """Set this to false for a sensor that is mounted higher than the tokens."""

    def __hash__(self) -> int:
        """Hash the settings as JSON, since the default fails on the list in `response`."""
        return hash(self.model_dump_json())

    def compute_response(self, distance_cm: ArrayLike) -> NDArray[np.float64]:
        """Return the signal, relative to `gain`, from a perpendicular wall at each `distance_cm`."""
        return compute_response(distance_cm, self.range_cm, self.steepness, self.response)

    @model_validator(mode="after")
    def _check_response(self) -> Self:
        """Reject a `response` that rises, since the strongest echo must come from the nearest surface."""
        if self.response and self.response != sorted(self.response, reverse=True):
            raise ValueError(f"response is {self.response}. No value may exceed the one before it.")
        return self


class Camera(ChannelConfig):
    """A forward line camera with six pixels."""

    half_angle_deg: float = Field(ge=1, le=45)
    """The bearing of the outermost of the six evenly spaced pixels."""
    white_count: Count | None = Field(None, examples=[128])
    """The lowest raw reading at which a pixel counts as white. The six pixels are read from consecutive
    channels that start at `channel`, from left to right."""
    mirrored: bool | None = Field(None, examples=[True])
    """Set this to true if the channels run from right to left."""


class Ground(SensorMount):
    """A sensor of the floor's brightness."""

    noise: float = Field(0.0, ge=0, le=1)
    """Each reading has a random error of up to this value."""
    gray_level: float | None = Field(None, ge=0, le=1, examples=[0.5])
    """The reading on a shade of 0.5. It is linear from there to 0 on black and to 1 on white."""
    gray_noise: float | None = Field(None, ge=0, le=1, examples=[0.0])
    """This adds to noise on a shade of 0.5, and falls linearly to 0 on black and on white."""
    gain_spread: float | None = Field(None, ge=0, le=1, examples=[0.0])
    """The gain has a random error of up to this fraction, which is drawn once for each trial."""
    offset_spread: float | None = Field(None, ge=0, le=1, examples=[0.0])
    """The readings have a random offset of up to this value, which is drawn once for each trial."""

    @property
    def gray_error(self) -> float:
        """The reading on a shade of 0.5, less 0.5."""
        return 0.0 if self.gray_level is None else self.gray_level - 0.5

    @property
    def is_ideal(self) -> bool:
        """Whether a reading is the shade plus `noise`."""
        return not (self.gray_error or self.gray_noise or self.gain_spread or self.offset_spread)


class Contrast(Settings):
    """The amplified difference between two sensors."""

    plus: Name
    """The name of the sensor whose signal raises the contrast."""
    minus: Name
    """The name of the sensor whose signal lowers the contrast."""
    gain: float = Field(1.0, gt=0, le=128)
    """The factor on the difference. The network's input is 128 plus the amplified difference, on a scale
    of 0 to 255."""

    @property
    def integer_gain(self) -> int:
        """`gain` as a fixed-point number with CONTRAST_SHIFT fractional bits."""
        return round(self.gain * 2**CONTRAST_SHIFT)
