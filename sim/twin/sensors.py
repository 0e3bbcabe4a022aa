"""Simulates the twin's sensors by casting rays against its bodies."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.core.polygons import transform_points
from messor.sim.robots.components import CAMERA_PIXEL_COUNT, Body
from messor.sim.teams.arena_geometry import compute_capsule_distances, compute_half_plane_distances
from messor.sim.teams.task import TeamTask
from messor.sim.twin.bodies import NO_BODY, BulletBodies
from messor.sim.twin.floor_print import compute_grayness
from messor.sim.twin.perturbations import Perturbations

_RAYS_PER_SENSOR = 9
_MAX_FAN_HALF_ANGLE_DEG = 70.0
_MAX_RELATIVE_ORIGIN_RADIUS = 0.98
_COLLISION_MARGIN_RADII = 0.02  # exceeds the margin that PyBullet adds around a shape


class SensorReadings(NamedTuple):
    """The readings of all robots, with sensors in the profile's order.

    0 and 1 correspond to the profile's zero and full counts. An infrared reading may exceed 1.
    """

    infrared: NDArray[np.float64]  # (robots, sensors)
    white: NDArray[np.bool_]  # (robots, 6 or 0) pixels from left to right
    ground: NDArray[np.float64]  # (robots, sensors)


class RaySensors:
    """The sensors of a team.

    An infrared sensor is a weighted fan of rays, which reproduces the profile's curve at a perpendicular
    wall. A camera pixel is a single ray.
    """

    def __init__(
        self, task: TeamTask, bodies: BulletBodies, perturbations: Perturbations, rng: np.random.Generator
    ) -> None:
        profile = task.robot
        self._bodies = bodies
        self._rng = rng
        self._geometry = task.arena.geometry
        self._infrared_sensors = list(profile.infrared.values())
        self._infrared_ray_count = len(self._infrared_sensors) * _RAYS_PER_SENSOR
        self._gain = self._collect_values("gain") * perturbations.infrared_gain
        self._offset = self._collect_values("offset") + perturbations.infrared_offset
        self._noise = self._collect_values("noise") * perturbations.infrared_noise
        self._noise_floor = self._collect_values("noise_floor") * perturbations.infrared_noise
        half_angles = np.radians(self._collect_values("half_angle_deg"))[:, None]
        fan_angles = (
            np.minimum(half_angles, np.radians(_MAX_FAN_HALF_ANGLE_DEG))
            * (2 * np.arange(_RAYS_PER_SENSOR) + 1 - _RAYS_PER_SENSOR)
            / _RAYS_PER_SENSOR
        )
        weights = (np.cos(fan_angles) - np.cos(half_angles)) * np.cos(fan_angles)
        self._ray_weights = weights / weights.sum(axis=1, keepdims=True)
        self._create_rays(task, fan_angles, perturbations.bearing_deg)
        ground_sensors = profile.ground.values()
        self._ground_positions = np.reshape(
            [(sensor.x_cm, sensor.y_cm) for sensor in ground_sensors], (-1, 2)
        )
        self._ground_noise = np.array([sensor.noise for sensor in ground_sensors])
        self._gray_errors = np.array([sensor.gray_error for sensor in ground_sensors])
        self._gray_noise = np.array([sensor.gray_noise or 0 for sensor in ground_sensors])
        self._perturbations = perturbations
        self._side_cm = max(task.arena.size_cm)

    def read(self, poses: NDArray[np.float64], patch_shades: NDArray[np.float64]) -> SensorReadings:
        """Return noisy readings for the (bodies, 3) `poses` and the (patches,) `patch_shades`."""
        robot_count = self._rays.shape[1]
        robot_poses = poses[:robot_count]
        hit_bodies, hit_fractions = self._cast_rays(transform_points(self._rays, robot_poses), poses)
        fractions = hit_fractions[:, : self._infrared_ray_count].reshape(
            robot_count, len(self._infrared_sensors), _RAYS_PER_SENSOR
        )
        responses = np.empty_like(fractions)
        for index, sensor in enumerate(self._infrared_sensors):
            responses[:, index] = sensor.compute_response(fractions[:, index] * sensor.range_cm)
        if (reflectance := self._perturbations.wall_lining.reflectance) != 1:
            is_wall = (hit_bodies[:, : self._infrared_ray_count, None] == self._bodies.walls).any(axis=2)
            responses[is_wall.reshape(responses.shape)] *= reflectance
        signal = self._gain * (self._ray_weights * responses).sum(axis=2)
        noise = (self._noise * signal + self._noise_floor) * sample_noise(self._rng, signal.shape)
        infrared = self._offset + signal + noise
        return SensorReadings(
            infrared.clip(0),
            hit_bodies[:, self._infrared_ray_count :] == self._bodies.home_wall,
            self._read_ground(robot_poses, patch_shades),
        )

    def _read_ground(
        self, robot_poses: NDArray[np.float64], patch_shades: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the (robots, sensors) readings of the ground sensors."""
        errors = self._perturbations
        positions_cm = transform_points(self._ground_positions, robot_poses)
        shades = self._geometry.compute_shades(positions_cm, patch_shades)
        if errors.floor_print:
            shades = errors.floor_print.apply_to_shades(shades, positions_cm / self._side_cm)
        grayness = compute_grayness(shades)
        levels = (shades + grayness * self._gray_errors) * errors.ground_gain + errors.ground_offset
        noise = (self._ground_noise + grayness * self._gray_noise) * sample_noise(self._rng, shades.shape)
        return np.asarray(levels + noise).clip(0, 1)

    def _collect_values(self, field_name: str) -> NDArray[np.float64]:
        """Return one setting of all infrared sensors as a (sensors,) array."""
        return np.array([getattr(sensor, field_name) for sensor in self._infrared_sensors], float)

    def _create_rays(
        self, task: TeamTask, fan_angles: NDArray[np.float64], bearing_errors_deg: NDArray[np.float64]
    ) -> None:
        """Compute each robot's rays in its own frame: the infrared fans, then the camera's pixels."""
        robot_count = task.team.size
        # Each ray ends at the sensor's range, measured along the sensor's axis.
        lengths = (self._collect_values("range_cm")[:, None] / np.cos(fan_angles)).ravel()
        axis_bearings = np.radians(self._collect_values("bearing_deg") + bearing_errors_deg)
        bearings = (axis_bearings[..., None] + fan_angles).reshape(robot_count, -1)
        positions = np.column_stack([self._collect_values("x_cm"), self._collect_values("y_cm")])
        origins = positions.repeat(_RAYS_PER_SENSOR, axis=0)
        sees_tokens = self._collect_values("sees_tokens").astype(bool).repeat(_RAYS_PER_SENSOR)
        if camera := task.robot.camera:
            pixel_bearings = np.radians(camera.half_angle_deg) * np.linspace(1, -1, CAMERA_PIXEL_COUNT)
            bearings = np.hstack([bearings, np.tile(pixel_bearings, (robot_count, 1))])
            lengths = np.append(lengths, [np.hypot(*task.arena.size_cm)] * CAMERA_PIXEL_COUNT)
            origins = np.vstack([origins, np.zeros((CAMERA_PIXEL_COUNT, 2))])
            sees_tokens = np.append(sees_tokens, [False] * CAMERA_PIXEL_COUNT)
        # A ray that starts inside its own robot does not hit that robot.
        origins *= np.minimum(1, _compute_inside_scale(task.robot.body.chassis, origins))[:, None]
        ends = origins + lengths[:, None] * np.stack([np.cos(bearings), np.sin(bearings)], axis=-1)
        self._rays = np.stack([np.broadcast_to(origins, ends.shape), ends])  # (2, robots, rays, 2)
        self._sees_tokens = np.broadcast_to(sees_tokens, bearings.shape)
        self._lengths = lengths
        # Rays pass above a pusher, and above the tokens unless they are low.
        chassis_radius_cm = task.robot.body.chassis.radius_cm
        radii = np.array([chassis_radius_cm] * robot_count + task.radii_cm[robot_count:])
        radii += _COLLISION_MARGIN_RADII * task.robot.body.radius_cm
        is_other_body = ~np.eye(robot_count, len(radii), dtype=bool)[:, None]
        is_visible = is_other_body & (sees_tokens[:, None] | (np.arange(len(radii)) < robot_count))
        # (robots, rays, bodies): a body whose centre is farther than this from a ray cannot be hit.
        self._max_distances = np.where(is_visible, radii, 0.0)

    def _cast_rays(self, rays: NDArray[np.float64], poses: NDArray[np.float64]) -> tuple[NDArray[Any], ...]:
        """Return the (robots, rays) ids of the bodies that `rays` hit, and the fractions of their lengths.

        Only rays that pass near a body or an obstacle, or end outside the arena are sent to PyBullet.
        """
        origins, ends = (rays @ (1, 1j))[..., None]
        lengths = self._lengths[:, None]
        # (robots, rays, bodies) centres, with the real axis along each ray.
        centres = (poses[:, :2] @ (1, 1j) - origins) * ((ends - origins).conj() / lengths)
        overshoots = centres.real - centres.real.clip(0, lengths)
        is_near_body = (overshoots**2 + centres.imag**2 < self._max_distances**2).any(axis=2)
        can_hit = is_near_body | (compute_half_plane_distances(self._geometry.walls, rays[1]) < 0).any(axis=2)
        if len(capsules := self._geometry.capsules):
            can_hit |= (compute_capsule_distances(capsules, rays.mean(axis=0)) < lengths / 2).any(axis=2)
        hit_bodies = np.full(can_hit.shape, NO_BODY)
        hit_fractions = np.ones(can_hit.shape)
        hit_bodies[can_hit], hit_fractions[can_hit] = self._bodies.cast_rays(
            rays[0][can_hit], rays[1][can_hit], self._sees_tokens[can_hit]
        )
        return hit_bodies, hit_fractions


def sample_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return normal noise with the variance of the uniform noise from -1 to 1 that a profile scales."""
    return rng.normal(0, 3**-0.5, shape)


def _compute_inside_scale(body: Body, points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the factor that scales each of (points, 2) `points` to just inside the outline of `body`."""
    relative_radii = np.maximum(
        np.hypot(*points.T) / body.radius_cm, points[:, 0] / (body.flat_front_cm or np.inf)
    )
    for edge in body.shape.edges if body.shape else ():
        relative_radii = np.maximum(relative_radii, points @ (edge.normal_x, edge.normal_y) / edge.offset)
    return _MAX_RELATIVE_ORIGIN_RADIUS / np.maximum(relative_radii, 1e-9)
