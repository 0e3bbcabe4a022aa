"""The geometry of infrared cones, and the culling circles outside which a robot can ignore a body.

This module runs on the host, when the kernel's state is created.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from messor.sim.robots.body_shapes import Circle
from messor.sim.robots.components import Infrared
from messor.sim.teams.task import TeamTask

# A weaker echo is less than half a count, and may be culled.
_MIN_ECHO = 0.49 / 255
_DISTANCE_SAMPLE_COUNT = 101
_ANGLE_SAMPLE_COUNT = 61
_OFFSET_SAMPLE_COUNT = 201


def round_portably(value: float) -> float:
    """Round `value` to 9 decimals, which removes the differences between maths libraries."""
    return round(value, 9)


def to_unit_vector(bearing_deg: float) -> tuple[float, float]:
    """Return the cosine and sine of `bearing_deg`, identically on all platforms."""
    bearing = math.radians(bearing_deg)
    return round_portably(math.cos(bearing)), round_portably(math.sin(bearing))


def compute_lobe_scale(sensor: Infrared) -> float:
    """Return the k for which the lobe 1 - k * (1 - cos(angle)) is 0 at the sensor's half angle."""
    return 1 / (1 - to_unit_vector(sensor.half_angle_deg)[0])


@lru_cache(256)
def _compute_detection_boundary(sensor: Infrared, gain: float, radius: float) -> NDArray[np.float64]:
    """Return (points, 2) in the robot's frame that enclose the centre of any detectable disc of `radius`."""
    distances = np.linspace(0, sensor.range_cm, _DISTANCE_SAMPLE_COUNT)
    on_axis_echoes = gain * sensor.compute_response(distances) * radius / (radius + distances)
    points = [(0.0, 0.0)]
    max_angle = sensor.half_angle_deg + sensor.bearing_spread_deg
    for angle in np.linspace(-1, 1, _ANGLE_SAMPLE_COUNT) * max_angle:
        off_axis_angle = max(abs(angle) - sensor.bearing_spread_deg, 0)
        lobe = 1 - (1 - to_unit_vector(off_axis_angle)[0]) * compute_lobe_scale(sensor)
        max_distance = radius + distances[np.argmax(on_axis_echoes * lobe < _MIN_ECHO)]
        points.append(tuple(max_distance * np.array(to_unit_vector(sensor.bearing_deg + angle))))
    return np.array(points) + np.array([sensor.x_cm, sensor.y_cm])


def compute_culling_circles(
    task: TeamTask, contact_range_cm: float, for_tokens: bool
) -> tuple[float, list[float]]:
    """Return the smallest concentric circles outside which a robot can ignore each token, or each robot.

    The result is the centre's offset in front of the robot in cm, and one squared radius per body. A circle
    contains the body's centre whenever a sensor can detect the body, or its rim is within `contact_range_cm`
    of the robot's centre.
    """
    robot_count = task.team.size
    radii = task.radii_cm[robot_count:] if for_tokens else task.radii_cm[:robot_count]
    max_range = max((sensor.range_cm for sensor in task.robot.infrared.values()), default=0)
    offsets = np.linspace(-1, 1, _OFFSET_SAMPLE_COUNT) * max_range
    # For each body radius, the squared culling radius at each candidate offset.
    bounds_by_radius = {radius: np.square(abs(offsets) + contact_range_cm + radius) for radius in radii}
    variations = task.robot.get_team_variations(robot_count)
    for name, sensor in task.robot.infrared.items():
        if for_tokens and not sensor.sees_tokens:
            continue
        max_robot_gain = max(variation.infrared_gain.get(name, 1.0) for variation in variations)
        max_noise = sensor.noise * (1 + (sensor.noise_spread or 0))
        max_gain = sensor.gain * max_robot_gain * (1 + sensor.gain_spread) * (1 + max_noise)
        for radius, bounds in bounds_by_radius.items():
            reflector = Circle(0.0, radius) if for_tokens else task.robot.body.reflecting_circle
            x, y = _compute_detection_boundary(sensor, max_gain, reflector.radius_cm).T
            dx = x - offsets[:, None]
            sensor_bounds = (dx * dx + y * y).max(axis=1)
            if reflector.x_cm:  # the broad phase tests the axle, which may be on the reflector's far side
                sensor_bounds = np.square(np.sqrt(sensor_bounds) + abs(reflector.x_cm))
            np.maximum(bounds, sensor_bounds, out=bounds)
    body_bounds = np.reshape([bounds_by_radius[radius] for radius in radii], (-1, len(offsets)))
    best_index = np.argmin(body_bounds.sum(axis=0))
    return offsets[best_index], body_bounds[:, best_index].tolist()
