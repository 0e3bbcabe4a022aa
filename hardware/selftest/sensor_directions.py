"""Estimates where each sensor channel points, from a robot's turns on the spot.

A sensor's readings are correlated with those predicted for every rotation of it about the axle.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from messor.core.angles import Floats, wrap_angle
from messor.hardware.rig.config import Rig
from messor.hardware.selftest.obstacles import cast_to_capsules, cast_to_discs, cast_to_walls, to_unit_vectors
from messor.hardware.selftest.sensor_tour import Tour
from messor.sim.robots.components import Ground, Infrared, SensorMount

_STEP_DEG = 2
_ROTATIONS_RAD = np.radians(np.arange(0, 360, _STEP_DEG))
_MIN_SAMPLE_COUNT = 16


class Turn(NamedTuple):
    """The samples of one robot's turn on the spot."""

    counts: Floats  # (samples, channels)
    poses: Floats  # (samples, 3)
    body_centres_cm: Floats  # (samples, bodies, 2) of the other robots and then the tokens; NaN if hidden


class Match(NamedTuple):
    """The rotation of a sensor that explains its readings best."""

    rotation_deg: float
    correlation: float
    prediction: Floats  # (samples,) for that rotation


def extract_turns(tour: Tour, robot_index: int) -> list[Turn]:
    """Return the turns of a robot during which the camera saw it."""
    recording = tour.recording
    robot_log = recording.robots[robot_index]
    poses = np.stack(
        [recording.interpolate_poses(body, robot_log.time_s) for body in range(recording.poses.shape[1])], 1
    )
    turns = []
    for start_s, end_s in tour.turns_s[robot_index]:
        is_used = (
            (robot_log.time_s >= start_s)
            & (robot_log.time_s <= end_s)
            & np.isfinite(poses[:, robot_index, 0])
        )
        if is_used.sum() >= _MIN_SAMPLE_COUNT:
            others = np.delete(poses[is_used], robot_index, axis=1)
            turns.append(Turn(robot_log.channels[is_used], poses[is_used, robot_index], others[..., :2]))
    return turns


def find_best_match(readings: Floats, predictions: Floats) -> Match:
    """Return the best of (samples, rotations) `predictions` for (samples,) `readings`."""
    centred = predictions - predictions.mean(axis=0)
    deviations = readings - readings.mean()
    norms = np.linalg.norm(centred, axis=0) * np.linalg.norm(deviations)
    correlations = deviations @ centred / np.maximum(norms, 1e-9)
    best = int(correlations.argmax())
    return Match(wrap_angle(float(best * _STEP_DEG), 360), float(correlations[best]), predictions[:, best])


def predict_infrared(rig: Rig, sensor: Infrared, turn: Turn) -> Floats:
    """Return the (samples, rotations) readings from 0 to 1 that the walls and bodies would cause."""
    origins_cm = _compute_positions(sensor, turn)
    directions = to_unit_vectors(turn.poses[:, 2:] + _ROTATIONS_RAD + np.radians(sensor.bearing_deg))
    distances_cm = np.minimum(
        cast_to_walls(origins_cm, directions, rig.required_arena.geometry.walls).min(axis=-1),
        _cast_to_bodies(rig, turn, origins_cm, directions, sensor.sees_tokens),
    )
    half_width = int(sensor.half_angle_deg / 2 / _STEP_DEG)
    lobe = np.bartlett(2 * half_width + 1)
    responses = sensor.compute_response(distances_cm.clip(0, sensor.range_cm))
    return np.clip(convolve1d(responses, lobe / lobe.sum(), axis=1, mode="wrap"), 0, 1)


def predict_ground(sensor: Ground, turn: Turn) -> Floats:
    """Return (samples, rotations) values that rise with the floor's brightness."""
    return -_compute_positions(sensor, turn)[..., 1]


def predict_pixel(rig: Rig, bearing_deg: float, turn: Turn) -> Floats:
    """Return (samples, rotations) values: 1 where a pixel sees the home wall, and 0 elsewhere."""
    origins_cm = turn.poses[:, None, :2]
    directions = to_unit_vectors(turn.poses[:, 2:] + _ROTATIONS_RAD + np.radians(bearing_deg))
    walls_cm = cast_to_walls(origins_cm, directions, rig.required_arena.geometry.walls)
    nearest_cm = np.minimum(walls_cm.min(axis=-1), _cast_to_bodies(rig, turn, origins_cm, directions, False))
    is_home_wall = np.arange(walls_cm.shape[-1]) == rig.required_arena.home_wall_index
    return np.where(walls_cm.min(axis=-1, where=is_home_wall, initial=np.inf) == nearest_cm, 1.0, 0.0)


def _compute_positions(sensor: SensorMount, turn: Turn) -> Floats:
    """Return the (samples, rotations, 2) positions of `sensor` in the arena."""
    angles_rad = turn.poses[:, 2:] + _ROTATIONS_RAD + np.arctan2(sensor.y_cm, sensor.x_cm)
    return turn.poses[:, None, :2] + np.hypot(sensor.x_cm, sensor.y_cm) * to_unit_vectors(angles_rad)


def _cast_to_bodies(
    rig: Rig, turn: Turn, origins_cm: Floats, directions: Floats, sees_tokens: bool
) -> Floats:
    """Return the distances along rays to the nearest obstacle, other robot or, if `sees_tokens`, token."""
    radii_cm = [rig.robot.body.top_circle.radius_cm] * (len(rig.robots) - 1)
    if sees_tokens:
        radii_cm += [rig.tokens[name].diameter_cm / 2 for name in rig.token_names]
    centres_cm = turn.body_centres_cm[:, None, : len(radii_cm)]
    return np.minimum(
        cast_to_discs(origins_cm, directions, centres_cm, np.array(radii_cm)),
        cast_to_capsules(origins_cm, directions, rig.required_arena.geometry.capsules),
    )
