"""Samples the errors by which the twin's robots and arena differ from their description."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.core.random import RandomStream, create_rng
from messor.sim.robots.profile import Profile
from messor.sim.teams.task import TeamTask
from messor.sim.twin.floor_print import FloorPrint

# The maximum errors of an uncalibrated fleet.
_MAX_WHEEL_GAIN_ERROR = 0.08
_MAX_EXTRA_LAG_S = 0.08
_MAX_INFRARED_GAIN_ERROR = 0.25
_MAX_INFRARED_OFFSET = 0.04
_MAX_BEARING_ERROR_DEG = 8.0
_MAX_GROUND_WHITE_LOSS = 0.2
_MAX_GROUND_OFFSET = 0.05
_MAX_GRIP_ERROR = 0.1
_MAX_TOKEN_FRICTION_ERROR = 0.1
_MAX_SIDE_FRICTION_RATIO = 1.5
# The substreams of a fleet's seed for its ground sensors and tyres, and for its arena.
_FLOOR_CONTACT_STREAM_INDEX = 1
_ARENA_STREAM_INDEX = 2


class WallLining(NamedTuple):
    """The surface of the outer walls, as factors on the properties of bare walls."""

    reflectance: float = 1.0  # of infrared light
    friction: float = 1.0


BARE_WALLS = WallLining()


class Perturbations(NamedTuple):
    """The errors of each robot in a team, and of their arena. A field is added unless it is a factor."""

    wheel_gain: NDArray[np.float64]  # (robots, 2) factors
    lag_s: NDArray[np.float64]  # (robots, 2)
    infrared_gain: NDArray[np.float64]  # (robots, sensors) factors
    infrared_offset: NDArray[np.float64]  # (robots, sensors)
    bearing_deg: NDArray[np.float64]  # (robots, sensors)
    grip: NDArray[np.float64]  # (robots,) factors on the friction of the tyres
    ground_gain: NDArray[np.float64]  # (robots, sensors) factors
    ground_offset: NDArray[np.float64]  # (robots, sensors)
    delay_s: NDArray[np.float64]  # (robots,)
    infrared_noise: NDArray[np.float64]  # (sensors,) factors
    token_friction: float = 1.0  # a factor on the friction between the tokens and the floor
    side_friction: float = 1.0  # a factor on the friction of bodies against each other and the walls
    floor_print: FloorPrint | None = None
    wall_lining: WallLining = BARE_WALLS


def sample_fleet_perturbations(
    profile: Profile, robot_count: int, seed: int, severity: float = 1.0
) -> Perturbations:
    """Return the errors of the uncalibrated fleet `seed`, scaled by `severity`.

    A robot's errors depend neither on `robot_count` nor on anything that calibration writes into `profile`.
    """
    sensor_count = len(profile.infrared)
    samples = create_rng(seed, RandomStream.PERTURBATIONS).uniform(-1, 1, (robot_count, 4 + 3 * sensor_count))
    gain, lag, infrared, offset, bearing = np.split(
        severity * samples, np.cumsum([2, 2, sensor_count, sensor_count]), 1
    )
    floor_rng = create_rng(seed, RandomStream.PERTURBATIONS, _FLOOR_CONTACT_STREAM_INDEX)
    grip, white_loss, black_offset = np.split(
        severity * floor_rng.uniform(-1, 1, (robot_count, 1 + 2 * len(profile.ground))),
        [1, 1 + len(profile.ground)],
        1,
    )
    ground_offset = _MAX_GROUND_OFFSET * np.abs(black_offset)
    arena_rng = create_rng(seed, RandomStream.PERTURBATIONS, _ARENA_STREAM_INDEX)
    token_error, side_error = severity * arena_rng.uniform(-1, 1, 2)
    return Perturbations(
        wheel_gain=1 + _MAX_WHEEL_GAIN_ERROR * gain,
        lag_s=_MAX_EXTRA_LAG_S * np.abs(lag),
        infrared_gain=1 + _MAX_INFRARED_GAIN_ERROR * infrared,
        infrared_offset=_MAX_INFRARED_OFFSET * np.abs(offset),
        bearing_deg=_MAX_BEARING_ERROR_DEG * bearing,
        grip=1 + _MAX_GRIP_ERROR * grip[:, 0],
        ground_gain=1 - _MAX_GROUND_WHITE_LOSS * np.abs(white_loss) - ground_offset,
        ground_offset=ground_offset,
        delay_s=np.zeros(robot_count),
        infrared_noise=np.ones(sensor_count),
        token_friction=1 + _MAX_TOKEN_FRICTION_ERROR * token_error,
        side_friction=_MAX_SIDE_FRICTION_RATIO**side_error,
        floor_print=FloorPrint.from_rng(arena_rng, severity),
    )


def get_uncalibrated_task(task: TeamTask) -> TeamTask:
    """Return `task` with its robot's profile from before calibration, to which a fleet's errors apply.

    The inputs, contrasts and pose sensors, which calibration does not change, stay those of `task`.
    """
    if not task.robot.nominal:
        return task
    kept_keys = {"inputs", "contrasts", *(key.partition(".")[0] for key in task.robot.pose_sensors)}
    config = task.robot.nominal | task.robot.model_dump(mode="json", include=kept_keys, exclude_none=True)
    return task.model_copy(update={"robot": Profile.validate_dict(config, "robot.nominal")})


def sample_profile_perturbations(profile: Profile, robot_count: int, seed: int) -> Perturbations:
    """Return only the errors that `profile` declares, in its `individuals` and its spreads."""
    rng = create_rng(seed, RandomStream.PERTURBATIONS)
    variations = profile.get_team_variations(robot_count)
    sensors = profile.infrared

    def sample_errors(spreads: list[float]) -> NDArray[np.float64]:
        return rng.uniform(-1, 1, (robot_count, len(spreads))) * spreads

    wheels = profile.wheels
    ground_sensors = profile.ground.values()
    return Perturbations(
        wheel_gain=(1 + sample_errors([wheels.gain_spread] * 2))
        * [(variation.left_gain, variation.right_gain) for variation in variations],
        infrared_gain=(1 + sample_errors([sensor.gain_spread for sensor in sensors.values()]))
        * [[variation.infrared_gain.get(name, 1) for name in sensors] for variation in variations],
        infrared_offset=np.zeros((robot_count, len(sensors))),
        bearing_deg=sample_errors([sensor.bearing_spread_deg for sensor in sensors.values()]),
        grip=1 + sample_errors([wheels.grip_spread or 0])[:, 0],
        lag_s=sample_errors([wheels.lag_s * (wheels.lag_spread or 0)] * 2),
        ground_gain=1 + sample_errors([sensor.gain_spread or 0 for sensor in ground_sensors]),
        ground_offset=sample_errors([sensor.offset_spread or 0 for sensor in ground_sensors]),
        delay_s=np.abs(sample_errors([profile.control_period_s * (wheels.delay_spread or 0)]))[:, 0],
        infrared_noise=1 + sample_errors([sensor.noise_spread or 0 for sensor in sensors.values()])[0],
    )
