"""Fits the counts of one robot's camera and ground sensors to readings at known poses."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from messor.calibration.data.motor_logs import POSE_COLUMNS
from messor.calibration.data.tables import Origin, read_table, write_table
from messor.calibration.fits import acceptance
from messor.calibration.fits.acceptance import Assessment, FitRejectedError
from messor.core.angles import Floats
from messor.core.polygons import transform_points
from messor.sim.robots.components import CAMERA_PIXEL_COUNT, Camera, Ground
from messor.sim.robots.profile import Profile

_MIN_PIXEL_SAMPLE_COUNT = 30
_MIN_PIXEL_CONTRAST = 8
_MIN_PIXEL_AGREEMENT = 0.8
_PIXEL_NOISE = 0.5  # wrong pixels per reading, at the edges of the home wall
_CAMERA_BLOCK_SIZE = 20  # consecutive readings, which are held out together
_CAMERA_FOLD_COUNT = 4  # one of this many blocks is held out
_MIN_SHADE_RANGE = 0.5
_MIN_GROUND_SPAN = 32
_MAX_COUNT = 16_000
# These are relative to a ground sensor's range of counts.
_GROUND_TOLERANCE = 0.15  # a printed gradient is not quite linear in infrared
_MIN_GROUND_OUTLIER = 0.3
_MIN_GROUND_NOISE = 0.01
_MAX_GROUND_NOISE = 0.05


class LightLog(NamedTuple):
    """The readings of one robot."""

    poses: Floats  # (readings, 3)
    counts: dict[str, Floats]  # (readings,) by the names of `get_light_channels`
    lines: list[int]

    def get_labels(self) -> np.ndarray:
        """Return the line of each reading, for messages."""
        return np.array([f"line {line}" for line in self.lines])


class CountsFit(NamedTuple):
    """An entry for a robot's `sensors`, and its held-out error."""

    counts: dict[str, Any]
    assessment: Assessment
    unit: str


def get_light_channels(profile: Profile) -> dict[str, int]:
    """Return the channel of each ground sensor and camera pixel that the robot reports, by column name."""
    channels = {
        f"ground_{name}": sensor.channel
        for name, sensor in profile.ground.items()
        if isinstance(sensor.channel, int)
    }
    if profile.camera and isinstance(profile.camera.channel, int):
        channels |= {f"pixel_{index}": profile.camera.channel + index for index in range(CAMERA_PIXEL_COUNT)}
    return channels


def read_light_log(path: Path, profile: Profile) -> tuple[LightLog, Origin]:
    """Read the file that `write_light_log` wrote for a robot of `profile`."""
    names = list(get_light_channels(profile))
    table, origin = read_table(path, (*POSE_COLUMNS, *names), optional=names)
    poses = np.column_stack([table.numbers.pop(name) for name in POSE_COLUMNS])
    return LightLog(poses, table.numbers, table.lines), origin


def write_light_log(path: Path, log: LightLog, origin: Origin) -> None:
    """Write `log` as a CSV file."""
    write_table(path, dict(zip(POSE_COLUMNS, log.poses.T, strict=True)) | log.counts, origin)


def fit_light_sensors(
    robot: str, log: LightLog, profile: Profile, floor_size_cm: tuple[float, float], faults: list[str]
) -> dict[str, CountsFit]:
    """Return the accepted fits of a robot's camera and ground sensors, and name the rest in `faults`.

    `profile` has the robot's present counts, which the fits replace.
    """
    side_cm, depth_cm = floor_size_cm
    fits = {}
    for name in (*profile.ground, "camera"):
        subject = f"the sensor {name} of {robot}"
        try:
            if (counts := log.counts.get(f"ground_{name}")) is not None:
                fits[name] = _fit_ground(subject, profile.ground[name], counts, log, depth_cm, faults)
            elif name == "camera" and profile.camera and f"pixel_{CAMERA_PIXEL_COUNT - 1}" in log.counts:
                fits[name] = _fit_camera(subject, profile.camera, log, side_cm)
        except FitRejectedError as error:
            faults.append(str(error))
    return fits


def _fit_camera(subject: str, camera: Camera, log: LightLog, side_cm: float) -> CountsFit:
    """Fit the threshold and the orientation. The medians ignore robots that hide the wall."""
    pixels = np.column_stack([log.counts[f"pixel_{index}"] for index in range(CAMERA_PIXEL_COUNT)])
    x, y, heading = log.poses.T[..., None]
    rays = heading + np.radians(camera.half_angle_deg) * np.linspace(1, -1, CAMERA_PIXEL_COUNT)
    wall_x = x - y / np.tan(np.where(np.sin(rays) < 0, rays, np.nan))
    is_home = (wall_x > 0) & (wall_x < side_cm)

    def count_errors(white_count: float, mirrored: bool) -> Floats:
        """Return the number of misclassified pixels in each reading."""
        is_white = (pixels[:, ::-1] if mirrored else pixels) >= white_count
        return np.count_nonzero(is_white != is_home, axis=1).astype(float)

    def fit_rows(mask: np.ndarray) -> tuple[int, bool]:
        """Return the white threshold, and whether the image is mirrored, for the readings in `mask`."""
        white_pixels = pixels[mask][is_home[mask]]
        dark_pixels = pixels[mask][~is_home[mask]]
        if min(white_pixels.size, dark_pixels.size) < _MIN_PIXEL_SAMPLE_COUNT:
            raise _build_rejection(subject, "it did not face the home wall and the others often enough")
        white = np.median(white_pixels)
        dark = np.median(dark_pixels)
        if white < dark + _MIN_PIXEL_CONTRAST:
            raise _build_rejection(subject, f"it reads {white:.0f} on the home wall and {dark:.0f} elsewhere")
        threshold = round((white + dark) / 2)
        return threshold, bool(
            count_errors(threshold, True)[mask].sum() < count_errors(threshold, False)[mask].sum()
        )

    is_held_out = np.arange(len(pixels)) // _CAMERA_BLOCK_SIZE % _CAMERA_FOLD_COUNT == 1
    errors_before = None
    if camera.white_count is not None:
        errors_before = count_errors(camera.white_count, bool(camera.mirrored))[is_held_out]
    assessment = acceptance.accept_fit(
        subject,
        errors_after=count_errors(*fit_rows(~is_held_out))[is_held_out],
        errors_before=errors_before,
        labels=log.get_labels()[is_held_out],
        noise_rms=_PIXEL_NOISE,
        # The RMS error if all pixels are wrong in the tolerated fraction of the readings.
        tolerance=CAMERA_PIXEL_COUNT * math.sqrt(1 - _MIN_PIXEL_AGREEMENT),
        unit="pixels",
        advice="Check that the home wall is white and the others are dark.",
    )
    white_count, mirrored = fit_rows(np.ones(len(pixels), bool))
    return CountsFit({"white_count": white_count, "mirrored": mirrored}, assessment, "pixels")


def _fit_ground(
    subject: str, sensor: Ground, counts: Floats, log: LightLog, depth_cm: float, faults: list[str]
) -> CountsFit:
    """Fit the counts at the far wall and at home, between which the floor's shade is linear."""
    shades = 1 - transform_points(np.array([(sensor.x_cm, sensor.y_cm)]), log.poses)[:, 0, 1] / depth_cm
    if np.ptp(shades) < _MIN_SHADE_RANGE:
        raise _build_rejection(subject, "it was not read at both ends of the floor")
    line = least_squares(
        lambda line: np.polyval(line, shades) - counts, np.polyfit(shades, counts, 1), loss="soft_l1"
    ).x
    span = float(line[0])
    if span < _MIN_GROUND_SPAN:
        raise _build_rejection(subject, f"it reads only {span:.0f} counts more at home than at the far wall")
    advice = (
        "Check that the floor is shaded evenly from home to the far wall, and does not saturate the sensor."
    )
    errors = counts - np.polyval(line, shades)
    is_outlier = acceptance.find_outliers(errors, _MIN_GROUND_OUTLIER * span)
    labels = log.get_labels()
    acceptance.check_outlier_count(subject, labels[is_outlier].tolist(), len(counts), advice)
    is_held_out = acceptance.select_held_out(shades) & ~is_outlier

    def fit_rows(mask: np.ndarray) -> tuple[int, int]:
        """Return the zero count and the full count for the readings in `mask`."""
        slope, intercept = np.polyfit(shades[mask], counts[mask], 1)
        zero_count = int(np.clip(round(intercept), 0, _MAX_COUNT - _MIN_GROUND_SPAN))
        return zero_count, int(np.clip(round(intercept + slope), zero_count + _MIN_GROUND_SPAN, _MAX_COUNT))

    def compute_errors(zero_count: int, full_count: int) -> Floats:
        return (counts - zero_count - (full_count - zero_count) * shades)[is_held_out]

    zero_count, full_count = fit_rows(~is_outlier)
    noise_rms = acceptance.compute_rms(np.diff(errors[~is_outlier])) / math.sqrt(2)
    assessment = acceptance.accept_fit(
        subject,
        errors_after=compute_errors(*fit_rows(~is_outlier & ~is_held_out)),
        errors_before=compute_errors(sensor.zero, sensor.full_count) if sensor.full_count else None,
        labels=labels[is_held_out],
        noise_rms=float(np.clip(noise_rms, _MIN_GROUND_NOISE * span, _MAX_GROUND_NOISE * span)),
        tolerance=_GROUND_TOLERANCE * span,
        unit="counts",
        advice=advice,
        is_unchanged=(zero_count, full_count) == (sensor.zero, sensor.full_count),
    )
    if is_outlier.any():
        faults.append(
            f"Outliers of {subject} were ignored: {acceptance.format_labels(labels[is_outlier].tolist())}."
        )
    return CountsFit({"zero_count": zero_count, "full_count": full_count}, assessment, "counts")


def _build_rejection(subject: str, reason: str) -> FitRejectedError:
    return FitRejectedError(f"The fit of {subject} is rejected: {reason}.")
