"""Compares what a robot's sensors read on its tour with what its profile claims."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import linear_sum_assignment

from messor.core.angles import Floats, wrap_angle
from messor.hardware.fleet.open_loop import create_test_program
from messor.hardware.rig.config import Rig
from messor.hardware.selftest.results import Finding, Status, create_finding, create_skip
from messor.hardware.selftest.sensor_directions import (
    Match,
    Turn,
    find_best_match,
    predict_ground,
    predict_infrared,
    predict_pixel,
)
from messor.sim.robots.components import Camera, Ground, Infrared, SensorMount
from messor.sim.robots.profile import Profile

PIXEL_COUNT = 6
MAX_IDLE_LEVEL = 0.3  # of an infrared sensor's range of counts, with nothing near
MIN_RESPONSE = 0.03  # of a sensor's range of counts
_MIN_CORRELATION = 0.5
_MIN_GROUND_CORRELATION = 0.7
_MIN_PREDICTED_LEVEL = 0.1
_IDLE_PREDICTED_LEVEL = 0.03
_MAX_ERROR_DEG = 30.0
# In degrees squared. Two sensors that are 20 degrees apart must cross by 8 degrees to count as exchanged.
_REASSIGNMENT_COST = 160.0
_MIN_SEPARATION_DEG = 10.0
_MIN_WHITE_SAMPLES = 3


class UsedSensors(NamedTuple):
    """The sensors of a profile that are read from the robot for the network's inputs."""

    infrared: dict[str, Infrared]
    ground: dict[str, Ground]
    camera: Camera | None

    @classmethod
    def from_profile(cls, profile: Profile) -> UsedSensors:
        """Return the sensors of `profile` that feed the network and that the tracker does not supply."""
        program = create_test_program(profile)
        names = program.signals.keys() - program.tracker_inputs
        uses_camera = bool(names - {*profile.infrared, *profile.ground, *profile.contrasts})
        return cls(
            {name: sensor for name, sensor in profile.infrared.items() if name in names},
            {name: sensor for name, sensor in profile.ground.items() if name in names},
            profile.camera if uses_camera else None,
        )


def get_channel(sensor: SensorMount | Camera) -> int:
    """Return the channel of one of the `UsedSensors`."""
    return cast("int", sensor.channel)


def compute_levels(sensor: SensorMount, counts: Floats) -> Floats:
    """Return the sensor's readings in (..., channels) `counts`, with 0 at zero_count and 1 at full_count."""
    return (counts[..., get_channel(sensor)] - sensor.zero) / (cast("int", sensor.full_count) - sensor.zero)


def get_pixel_counts(camera: Camera, counts: Floats) -> Floats:
    """Return the (..., 6) pixels in (..., channels) `counts`, from left to right according to `camera`."""
    pixels = counts[..., get_channel(camera) :][..., :PIXEL_COUNT]
    return pixels[..., ::-1] if camera.mirrored else pixels


def describe_dead_sensor(group: str, name: str, sensor: SensorMount) -> str:
    """Return the finding's text for a sensor of `group` that does not respond."""
    return (
        f"the {group} sensor {name} is dead: channel {sensor.channel} does not respond. "
        f"Check its connector and {group}.{name}.channel."
    )


def describe_mirrored_camera(camera: Camera) -> str:
    """Return the finding's text for a camera whose pixels run in the other direction."""
    value = "false" if camera.mirrored else "true"
    return f"the camera is mirrored. Set sensors.camera.mirrored = {value} for this robot in the rig file."


class SensorCheck:
    """The analysis of one robot's `turns`, of which there is at least one."""

    def __init__(self, rig: Rig, label: str, sensors: UsedSensors, turns: Sequence[Turn]) -> None:
        self._label = label
        self._sensors = sensors
        self._has_home_wall = rig.required_arena.home_wall_index is not None
        self._samples = samples = Turn(*(np.concatenate(arrays) for arrays in zip(*turns, strict=True)))
        self._infrared: dict[str, Match] = {}  # of the sensors that respond
        self._unstimulated: list[str] = []
        for name, sensor in sensors.infrared.items():
            predictions = predict_infrared(rig, sensor, samples)
            levels = compute_levels(sensor, samples.counts)
            match = find_best_match(levels.clip(0, 1), predictions)
            if match.correlation >= _MIN_CORRELATION and np.ptp(levels) >= MIN_RESPONSE:
                self._infrared[name] = match
            elif np.ptp(predictions[:, 0]) < _MIN_PREDICTED_LEVEL:
                self._unstimulated.append(name)
        self._ground: dict[str, Match] = {}
        for name, mount in sensors.ground.items():
            matches = [
                find_best_match(compute_levels(mount, turn.counts), predict_ground(mount, turn))
                for turn in turns
            ]
            match = max(matches, key=lambda match: match.correlation)
            if match.correlation >= _MIN_GROUND_CORRELATION:
                self._ground[name] = match
        self._pixels: list[Match] = []
        self._white_sample_count = 0
        if camera := sensors.camera:
            self._pixel_bearings_deg = camera.half_angle_deg * np.linspace(1, -1, PIXEL_COUNT)
            pixel_counts = get_pixel_counts(camera, samples.counts).T
            for bearing_deg, counts in zip(self._pixel_bearings_deg, pixel_counts, strict=True):
                predictions = predict_pixel(rig, bearing_deg, samples)
                self._pixels.append(find_best_match(counts, predictions))
                self._white_sample_count = int(predictions.sum(axis=0).min())

    def compute_front_score(self) -> float | None:
        """Return a score from -1 to 1 that is negative if the assumed front is the robot's back.

        Mirroring a sensor keeps the cosine of its direction, so it does not affect the score.
        Returns None if no infrared sensor that points forward or backward responds.
        """
        bearings_rad = np.radians([self._sensors.infrared[name].bearing_deg for name in self._infrared])
        rotations_rad = np.radians([match.rotation_deg for match in self._infrared.values()])
        weight = float((np.cos(bearings_rad) ** 2).sum())
        if weight < 0.25:
            return None
        return float(np.cos(bearings_rad) @ np.cos(bearings_rad + rotations_rad)) / weight

    def check_infrared(self) -> Iterator[Finding]:
        """Yield the findings on the response, the idle level and the direction of each infrared sensor."""
        sensors = self._sensors.infrared
        for name, sensor in sensors.items():
            if name in self._unstimulated:
                yield create_skip(self._label, f"the infrared sensor {name} was", "no wall came near enough.")
            elif name not in self._infrared:
                text = describe_dead_sensor("infrared", name, sensor)
                if not self._infrared:
                    text += " No sensor responds, so the walls may not reflect infrared."
                yield Finding(self._label, text, Status.FAILED)
            elif (is_idle := self._infrared[name].prediction < _IDLE_PREDICTED_LEVEL).any():
                idle_counts = np.median(self._samples.counts[is_idle], axis=0)
                if (level := compute_levels(sensor, idle_counts)) > MAX_IDLE_LEVEL:
                    text = (
                        f"the infrared sensor {name} reads {level:.0%} with nothing near. "
                        f"Set sensors.{name}.zero_count = {idle_counts[get_channel(sensor)]:.0f} for it."
                    )
                    yield Finding(self._label, text, Status.FAILED)
        expected_deg = {name: sensor.bearing_deg for name, sensor in sensors.items()}
        yield from self._check_directions("infrared", sensors, expected_deg, self._infrared)

    def check_ground_directions(self) -> Iterator[Finding]:
        """Yield the findings on whether each ground sensor is at the position that the profile gives it."""
        sensors = self._sensors.ground
        if names := [name for name in sensors if name not in self._ground]:
            skipped_checks = f"the positions of the ground sensors {', '.join(names)} were"
            yield create_skip(
                self._label, skipped_checks, "their readings did not follow the floor while it turned."
            )
        expected_deg = {
            name: math.degrees(math.atan2(mount.y_cm, mount.x_cm)) for name, mount in sensors.items()
        }
        yield from self._check_directions("ground", sensors, expected_deg, self._ground)

    def check_camera(self) -> Iterator[Finding]:
        """Yield the findings on the response, the pixel order and the threshold of the robot's camera."""
        if not (camera := self._sensors.camera):
            return
        if self._white_sample_count < _MIN_WHITE_SAMPLES:
            reason = (
                "the home wall was hidden." if self._has_home_wall else "the arena has no white home wall."
            )
            yield create_skip(self._label, "its camera was", reason)
            return
        if min(match.correlation for match in self._pixels) < _MIN_CORRELATION:
            text = (
                "the camera is dead, or some of its pixels are: they do not see the white home wall. "
                "Check its connector, camera.channel and the lighting."
            )
            yield Finding(self._label, text, Status.FAILED)
            return
        rotations_deg = np.array([match.rotation_deg for match in self._pixels])
        bearings_deg = self._pixel_bearings_deg + wrap_angle(rotations_deg - rotations_deg[0], 360)
        if bearings_deg @ self._pixel_bearings_deg < 0:
            yield Finding(self._label, describe_mirrored_camera(camera), Status.FAILED)
        else:
            yield Finding(self._label, "the camera's pixels run from left to right", Status.PASSED)
        counts = get_pixel_counts(camera, self._samples.counts).T
        is_white = np.array([match.prediction for match in self._pixels]) > 0
        white_count = float(np.median(counts[is_white]))
        dark_count = float(np.median(counts[~is_white]))
        yield create_finding(
            self._label,
            f"the camera reads {white_count:.0f} on the home wall and {dark_count:.0f} elsewhere",
            dark_count < (camera.white_count or 0) <= white_count,
            f"Set sensors.camera.white_count = {(white_count + dark_count) / 2:.0f} for this robot.",
        )

    def _check_directions(
        self,
        group: str,
        sensors: dict[str, Infrared] | dict[str, Ground],
        expected_deg: dict[str, float],
        matches: dict[str, Match],
    ) -> Iterator[Finding]:
        """Yield whether each channel in `matches` belongs to the sensor that the profile puts on it."""
        if not matches:
            return
        names = list(matches)
        all_names = list(sensors)
        measured_deg = np.array([expected_deg[name] + matches[name].rotation_deg for name in names])
        errors_deg = np.abs(wrap_angle(measured_deg[:, None] - list(expected_deg.values()), 360))
        is_claimed = np.array(names)[:, None] == np.array(all_names)
        costs = errors_deg.clip(0, 2 * _MAX_ERROR_DEG) ** 2 + np.where(is_claimed, 0, _REASSIGNMENT_COST)
        true_names = {}  # by the name under which the profile reads the channel
        faults = []
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            name = names[row]
            if errors_deg[row, column] > _MAX_ERROR_DEG:
                faults.append(
                    f"channel {sensors[name].channel} is a sensor at "
                    f"{wrap_angle(measured_deg[row], 360):.0f} degrees, "
                    f"but {name} is at {expected_deg[name]:.0f}. "
                    f"Correct {group}.{name}.channel or its position."
                )
            elif not is_claimed[row, column]:
                true_names[name] = all_names[column]
        if true_names:
            faults.append(describe_exchanged_sensors(group, sensors, true_names))
        for text in faults:
            yield Finding(self._label, text, Status.FAILED)
        if not faults:
            text = f"the {group} sensors {', '.join(names)} respond in their directions"
            for name, other_name in itertools.combinations(names, 2):
                if abs(wrap_angle(expected_deg[name] - expected_deg[other_name], 360)) < _MIN_SEPARATION_DEG:
                    text += f". Only --guided can tell {name} from {other_name}"
            yield Finding(self._label, text, Status.PASSED)


def describe_exchanged_sensors(
    group: str, sensors: dict[str, Infrared] | dict[str, Ground], true_names: dict[str, str]
) -> str:
    """Return the finding's text, given the true sensor on the channel of each miswired one."""
    is_mirrored = all(
        sensors[name].y_cm * sensors[true_name].y_cm < 0 for name, true_name in true_names.items()
    )
    settings = ", ".join(
        f"{group}.{true_name}.channel = {sensors[name].channel}" for name, true_name in true_names.items()
    )
    return (
        f"the {group} sensors are {'mirrored' if is_mirrored else 'exchanged'}. If all robots have this "
        f"fault, set {settings} in the profile. Otherwise exchange this robot's connectors."
    )
