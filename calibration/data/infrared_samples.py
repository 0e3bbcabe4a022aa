"""Readings of infrared sensors in front of walls and tokens, and their CSV format."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from messor.calibration.data.tables import (
    Origin,
    check_rows,
    merge_spellings,
    normalize_name,
    read_table,
    write_table,
)
from messor.core.angles import Floats
from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.sim.robots.profile import Profile

MAX_SENSOR_COUNT = 32
MAX_ROBOT_COUNT = 200
_MAX_DISTANCE_CM = 1000
_MAX_STEM_LENGTH = 29  # with a prefix and a checksum, a name stays within a profile's 40 characters
_NUMERIC_COLUMNS = ("distance_cm", "bearing_deg", "diameter_cm", "turn_deg_s", "reading")


class Samples(NamedTuple):
    """Infrared readings and their geometry. Each field has one element per reading."""

    robot: NDArray[np.str_]
    sensor: NDArray[np.str_]
    distance_cm: Floats  # from the circle of the body's radius_cm to the obstacle
    bearing_deg: Floats  # of its nearest point, anticlockwise from straight ahead; NaN for the sensor's axis
    diameter_cm: Floats  # of a token, or 0 for a wall
    turn_deg_s: Floats  # the rate of that bearing, from which the age of a reading is fitted
    reading: Floats
    line: NDArray[np.int_]  # in its file, or 0

    def select_rows(self, indices: NDArray[Any]) -> Samples:
        """Return the readings that a mask or an array of indices selects."""
        return Samples._make(field[indices] for field in self)

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        """Return the readings of all `batches`."""
        return cls._make(map(np.concatenate, zip(*batches, strict=True)))

    def get_labels(self) -> list[str]:
        """Return the line and value of each reading, for messages."""
        rows = zip(self.line.tolist(), self.reading.tolist(), strict=True)
        return [f"line {line} (reading {reading:g})" for line, reading in rows]


def read_samples(path: Path) -> tuple[Samples, Origin]:
    """Read a table of infrared readings."""
    optional = ("robot", "bearing_deg", "diameter_cm", "turn_deg_s")
    table, origin = read_table(path, _NUMERIC_COLUMNS, ("sensor", "robot"), optional, ["bearing_deg"])
    row_count = len(table.lines)
    columns = dict.fromkeys(_NUMERIC_COLUMNS, np.zeros(row_count))
    columns |= {"bearing_deg": np.full(row_count, np.nan)} | table.numbers
    for name in ("distance_cm", "diameter_cm"):
        is_invalid = (columns[name] < 0) | (columns[name] > _MAX_DISTANCE_CM)
        check_rows(path, table, name, is_invalid, f"Give 0 to {_MAX_DISTANCE_CM}.")
    is_missing = np.isnan(columns["bearing_deg"])
    if is_missing.any() and not is_missing.all():
        line = table.lines[np.argmax(is_missing)]
        raise InputError(f"{path}, line {line}: bearing_deg is empty. Fill it in.")
    robots = merge_spellings(table.texts.get("robot", [""] * row_count))
    sensors = merge_spellings(table.texts["sensor"])
    return Samples(robots, sensors, line=np.array(table.lines), **columns), origin


def write_samples(path: Path, samples: Samples, origin: Origin) -> None:
    """Write `samples` in the format of `read_samples`."""
    write_table(
        path, {name: getattr(samples, name) for name in ("robot", "sensor", *_NUMERIC_COLUMNS)}, origin
    )


def resolve_sensor_names(samples: Samples, profile: Profile | None) -> tuple[Samples, dict[str, str]]:
    """Return `samples` with each sensor's name in a profile, and the table's label for each such name.

    With a `profile`, a label is the name or the channel of one of its sensors.
    """
    labels, label_indices = np.unique(samples.sensor, return_inverse=True)
    if len(labels) > MAX_SENSOR_COUNT or len(np.unique(samples.robot)) > MAX_ROBOT_COUNT:
        raise InputError(
            f"The samples name over {MAX_SENSOR_COUNT} sensors or {MAX_ROBOT_COUNT} robots. "
            "Check those columns."
        )
    names = [_find_sensor(label, profile) if profile else _derive_name(label) for label in labels.tolist()]
    labels_by_name: dict[str, str] = {}
    for name, label in zip(names, labels.tolist(), strict=True):
        other_label = labels_by_name.setdefault(name, label)
        if not profile and _normalize_label(other_label) != _normalize_label(label):
            raise InputError(
                f"The sensors {other_label!r} and {label!r} would both be named {name!r}. Rename one, or "
                "use one spelling if they are the same sensor."
            )
    return samples._replace(sensor=np.array(names)[label_indices]), labels_by_name


def _normalize_label(label: str) -> str:
    """Return `label` without letter case, and without the ".0" that a spreadsheet adds to a channel."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", normalize_name(label).replace("\u2212", "-"))


def _derive_name(label: str) -> str:
    """Return a valid sensor name for `label`. It ends in a checksum if characters had to be dropped."""
    text = _normalize_label(label)
    spelled_out = re.sub(r"(?<![a-z0-9])-(?=\d)|-$", " minus ", text).replace("+", " plus ")
    stem = re.sub(r"[^a-z0-9]+", "_", spelled_out).strip("_")
    is_lossless = re.fullmatch(r"[a-z0-9 _-]+", spelled_out) and len(stem) <= _MAX_STEM_LENGTH
    if not is_lossless:
        stem = f"{stem[:_MAX_STEM_LENGTH]}_{zlib.crc32(text.encode()):08x}"
    return stem if stem[:1].isalpha() else f"ir{stem}"


def _find_sensor(label: str, profile: Profile) -> str:
    """Return the name of the infrared sensor of `profile` that `label` stands for."""
    text = _normalize_label(label)
    names_by_channel = {str(sensor.channel): name for name, sensor in profile.infrared.items()}
    for name in (
        text,
        names_by_channel.get(text),
        re.sub(r"(?<=\w)[ -](?=\w)", "_", text),
        _derive_name(label),
    ):
        if name in profile.infrared:
            return name
    raise InputError(f"The samples have an {format_unknown_name('sensor', label, profile.infrared)}")
