"""One arena of the twin: its motors, its time steps and the ground truth of its deliveries."""

import math

import numpy as np
from numpy.typing import NDArray

from messor.core.random import RandomStream, create_rng
from messor.sim.teams.scoring import Deliveries
from messor.sim.teams.task import TeamTask
from messor.sim.twin.bodies import HULL, LEFT, RIGHT, WHEEL_RADIUS, BulletBodies
from messor.sim.twin.perturbations import Perturbations
from messor.sim.twin.pose_sensors import create_pose_sensor_models
from messor.sim.twin.sensors import RaySensors, SensorReadings
from messor.sim.twin.signals import compute_signals

_MAX_STEP_S = 0.01  # at twice this, bodies of 2 cm pass through walls
_MIN_STEPS_PER_RADIUS = 10  # for a robot at top speed to travel the smallest body's radius
_MOTOR_TORQUES = [1e5] * 2  # so high that the tyres slip before a motor stalls
# A wheel stops below this fraction of the dead zone, since a host's commands are rounded.
_DEAD_ZONE_FRACTION = 0.9
# In robot radii.
_MIN_TOKEN_DISPLACEMENT = 1e-4
_REMOVED_TOKEN_SPACING = 1000
# Indices into a PyBullet contact point.
_CONTACT_OTHER_BODY = 2
_CONTACT_NORMAL_FORCE = 9


class Twin:
    """Simulates one arena, with robots that have `perturbations`. Call `place_bodies` before anything else.

    Attributes:
        substeps: The number of physics steps in a control period.
        step_s: The duration of a physics step.
        steps: The number of physics steps since `place_bodies`.
        deliveries: The deliveries and pushes since `place_bodies`, as a batch of one trial.
        patch_shades: The (patches,) shades of the floor's patches, at first those of `seed`. It may be set.
    """

    def __init__(self, task: TeamTask, perturbations: Perturbations, seed: int) -> None:
        profile = task.robot
        self.task = task
        self.perturbations = perturbations
        self._rng = create_rng(seed, RandomStream.NOISE)
        self.patch_shades = task.arena.geometry.sample_patch_shades([seed])[0]
        max_step_s = min(_MAX_STEP_S, min(task.radii_cm) / _MIN_STEPS_PER_RADIUS / profile.top_speed_cm_s)
        self.substeps = math.ceil(profile.control_period_s / max_step_s - 1e-9)
        self.step_s = profile.control_period_s / self.substeps
        self._bodies = BulletBodies(task, self.step_s, perturbations)
        self._sensors = RaySensors(task, self._bodies, perturbations, self._rng)
        time_constants_s = np.maximum(profile.wheels.lag_s + perturbations.lag_s, 1e-9)
        self._smoothing_factors = -np.expm1(-self.step_s / time_constants_s)
        delays_s = profile.command_delay_s + perturbations.delay_s
        self._delay_steps = np.rint(delays_s / self.step_s).astype(int)
        self._poses: NDArray[np.float64] | None = None

    @property
    def poses(self) -> NDArray[np.float64]:
        """The (bodies, 3) current poses, as x and y in cm and the heading in radians."""
        # Most steps need only the tokens' poses, and reading a pose from PyBullet is slow.
        if (poses := self._poses) is None:
            poses = np.vstack([self._bodies.get_poses(self._bodies.robots), self._token_poses])
            self._poses = poses
        return poses

    def place_bodies(self, poses: NDArray[np.floating]) -> None:
        """Put every body at rest at its pose in (bodies, 3) `poses`, and reset the deliveries."""
        for body, pose in zip(self._bodies.bodies, poses.astype(float), strict=True):
            self._bodies.set_pose(body, pose)
        robot_count = self.task.team.size
        token_count = len(self._bodies.tokens)
        self.steps = 0
        self._pose_sensors = create_pose_sensor_models(self.task, self._bodies, self._rng)
        self._poses = None
        self._token_poses = self._bodies.get_poses(self._bodies.tokens)
        self._speeds = np.zeros((robot_count, 2))
        self._speed_noise = np.ones((robot_count, 2))
        self._command_history = np.zeros((self._delay_steps.max() + 1, robot_count, 2))  # a ring buffer
        self._is_deliverable = self._token_poses[:, 1] >= self.task.arena.home_cm
        self.deliveries = Deliveries(
            np.zeros((1, token_count), np.int32),
            np.zeros((1, token_count, robot_count), np.int32),
            np.zeros((1, token_count, robot_count), np.float32),
        )

    def read_sensors(self) -> SensorReadings:
        """Return the readings of all robots' infrared sensors, cameras and ground sensors."""
        return self._sensors.read(self.poses, self.patch_shades)

    def read_signals(
        self, signal_bits: NDArray[np.bool_], count_scales: NDArray[np.float64] | None = None
    ) -> NDArray[np.int32]:
        """Return all (robots, signals) signals, from 0 to 255 in the order of `Profile.signals`.

        Call it once per control period, since a sensor may have memory.

        Args:
            signal_bits: (robots,) whether each robot's output `signal` was on in the previous period.
            count_scales: The robots' calibrated counts, from `simulator.compute_count_scales`.
        """
        profile = self.task.robot
        raw_readings = self.read_sensors()
        zero_levels, spans = (0, 1) if count_scales is None else count_scales
        levels = (np.hstack([raw_readings.infrared, raw_readings.ground]) - zero_levels) / spans
        readings = dict(zip([*profile.infrared, *profile.ground], levels.T, strict=True))
        for model in self._pose_sensors:
            readings |= model.read(self.poses, signal_bits)
        return compute_signals(profile, readings, raw_readings.white)

    def step(self, nominal_cm_s: NDArray[np.float64]) -> None:
        """Advance the simulation by `step_s`, with (robots, 2) commanded wheel speeds."""
        self._update_speeds(nominal_cm_s)
        bodies = self._bodies
        engine = bodies.engine
        angular_velocities = self._speeds / (bodies.unit_cm * WHEEL_RADIUS)
        for robot, velocities in zip(bodies.robots, angular_velocities.tolist(), strict=True):
            engine.setJointMotorControlArray(
                robot,
                (LEFT, RIGHT),
                engine.VELOCITY_CONTROL,
                targetVelocities=velocities,
                forces=_MOTOR_TORQUES,
            )
        engine.stepSimulation()
        self.steps += 1
        previous_poses = self._token_poses
        self._poses = None
        self._token_poses = bodies.get_poses(bodies.tokens)
        self._record_deliveries((self._token_poses - previous_poses)[:, :2])

    def _update_speeds(self, nominal_cm_s: NDArray[np.float64]) -> None:
        """Apply the dead zone, command delay, gains, noise and lag to the commanded wheel speeds."""
        wheels = self.task.robot.wheels
        if self.steps % self.substeps == 0:
            # Normal noise with the variance of the profile's uniform noise.
            self._speed_noise = 1 + self._rng.normal(0, wheels.noise / 3**0.5, self._speeds.shape)
        is_turning = np.abs(nominal_cm_s) >= _DEAD_ZONE_FRACTION * wheels.dead_zone_cm_s
        history = self._command_history
        history[self.steps % len(history)] = np.where(is_turning, nominal_cm_s, 0)
        command = history[(self.steps - self._delay_steps) % len(history), np.arange(len(nominal_cm_s))]
        target_speeds = command * wheels.gain * self.perturbations.wheel_gain * self._speed_noise
        self._speeds += self._smoothing_factors * (target_speeds - self._speeds)

    def _record_deliveries(self, displacements_cm: NDArray[np.float64]) -> None:
        """Credit the robots that push a token, and record the tokens that reach home.

        `displacements_cm` has shape (tokens, 2), and covers the last physics step.
        """
        bodies = self._bodies
        control_step = math.ceil(self.steps / self.substeps)
        has_moved = np.abs(displacements_cm).sum(axis=1) > _MIN_TOKEN_DISPLACEMENT * bodies.unit_cm
        for token_index in np.flatnonzero(self._is_deliverable & has_moved):
            token = bodies.tokens[token_index]
            for robot_index in self._find_pushing_robots(token):
                # Home is at y = 0, so progress is a decrease in y.
                self.deliveries.haul_cm[0, token_index, robot_index] -= displacements_cm[token_index, 1]
                self.deliveries.last_push[0, token_index, robot_index] = control_step
            if self._token_poses[token_index, 1] < self.task.arena.home_cm:
                self._is_deliverable[token_index] = False
                self.deliveries.delivered[0, token_index] = control_step
                if self.task.trial.delivered_tokens == "vanish":
                    removed_y_cm = -_REMOVED_TOKEN_SPACING * bodies.unit_cm * (token_index + 1)
                    bodies.set_pose(token, np.array([0.0, removed_y_cm, 0.0]))

    def _find_pushing_robots(self, token: int) -> list[int]:
        """Return the indices of the robots that exert a force on the body `token`."""
        contacts = self._bodies.engine.getContactPoints(bodyA=token, linkIndexA=HULL)
        pushers = {contact[_CONTACT_OTHER_BODY] for contact in contacts if contact[_CONTACT_NORMAL_FORCE] > 0}
        return [index for index, robot in enumerate(self._bodies.robots) if robot in pushers]
