"""Upgrades profile dicts of format version 1, which Messor 0.1.0 wrote, to the current version.

`Profile` applies `migrate_profile` to every dict that it validates, so it covers profile files and the
profiles inside controllers, runs, studies and rigs. A dict without a version is of version 1.
"""

import copy
from typing import Any

FORMAT_VERSION = 2

# The Elisa-3's ground channels, from left to right. Version 1 had them from right to left.
_ELISA3_GROUND_CHANNELS = (8, 9, 10, 11)
_ELISA3_LEFT_CHANNELS = (8, 9)
_ELISA3_MIRRORED_CHANNELS = dict(zip(_ELISA3_GROUND_CHANNELS, reversed(_ELISA3_GROUND_CHANNELS), strict=True))
_THYMIO_GROUND_CHANNELS = (7, 8)
_THYMIO_VERSION_1_COUNTS = {"zero_count": 100, "full_count": 900}
_THYMIO_COUNTS = {"zero_count": 0, "full_count": 1023}
_COUNT_KEYS = ("zero_count", "full_count")
# The virtual arena of 0.1.0 named its robots "robot 1", "robot 2", ..., with markers from 4.
_FIRST_VIRTUAL_MARKER = 4

Config = dict[str, Any]


def needs_migration(config: Config) -> bool:
    """Return whether a profile dict is of version 1, and holds something that a later version changed.

    Other dicts keep their missing version, so that stored runs keep their identity.
    """
    if config.get("version") is None:
        return config.get("driver") in ("elisa3", "thymio")
    return bool(config["version"] == 1)


def migrate_profile(config: Config) -> Config:
    """Return an upgraded copy of a valid profile dict for which `needs_migration` is true."""
    migrated = label_recorded_profile(copy.deepcopy(config))
    if migrated.get("driver") == "elisa3":
        _swap_elisa3_ground_channels(migrated)
    if migrated.get("driver") == "thymio":
        _reset_thymio_ground(migrated)
    return migrated


def label_recorded_profile(config: Config) -> Config:
    """Return a valid profile dict at the current version, with its channels and counts unchanged.

    A recorded trial needs this in place of `migrate_profile`, since its raw samples were read with them.
    """
    if not needs_migration(config):
        return config
    labelled = config | {"version": FORMAT_VERSION}
    if config.get("nominal") and "calibrated_on" not in config and (arena := _infer_calibrated_on(config)):
        labelled["calibrated_on"] = arena
    return labelled


def _infer_calibrated_on(config: Config) -> str | None:
    """Return "virtual" or "real" for a calibration of 0.1.0, or None if the dict does not show which."""
    fleet = config.get("fleet", [])
    for entry in fleet:
        if "marker" in entry and entry["name"] == f"robot {entry['marker'] - _FIRST_VIRTUAL_MARKER + 1}":
            return "virtual"
    # Only `calibrate pushing` could run in a virtual arena without listing its robots.
    return "real" if fleet or "token_friction" not in config else None


def _swap_elisa3_ground_channels(config: Config) -> None:
    """Give each ground sensor the channel of its side, if every one has a channel of the opposite side.

    Counts were measured on a channel, so they move with it to the sensor that now reads it.
    """
    sensors = _find_ground_sensors(config, _ELISA3_GROUND_CHANNELS)
    if not all(_is_on_wrong_side(sensor) for sensor in sensors.values()):
        return
    names_by_channel = {sensor["channel"]: name for name, sensor in sensors.items()}
    old_sensors = copy.deepcopy(sensors)
    previous_readers = {}
    for name, sensor in sensors.items():
        sensor["channel"] = _ELISA3_MIRRORED_CHANNELS[sensor["channel"]]
        if previous_reader := names_by_channel.get(sensor["channel"]):
            previous_readers[name] = previous_reader
            for key in _COUNT_KEYS:
                sensor[key] = old_sensors[previous_reader].get(key)
    for entry in config.get("fleet", []):
        old_counts = {name: entry["sensors"].pop(name) for name in sensors if name in entry["sensors"]}
        for name, previous_reader in previous_readers.items():
            if previous_reader in old_counts:
                entry["sensors"][name] = old_counts[previous_reader]


def _is_on_wrong_side(sensor: Config) -> bool:
    """Return whether an Elisa-3's ground sensor is on the other side of the body than its channel."""
    return bool(sensor["y_cm"] < 0 if sensor["channel"] in _ELISA3_LEFT_CHANNELS else sensor["y_cm"] > 0)


def _reset_thymio_ground(config: Config) -> None:
    """Remove counts in the unit of `prox.ground.delta`, whose scale was unknown when they were measured.

    Each robot's counts are kept under `measured`, for the record.
    """
    for name, sensor in _find_ground_sensors(config, _THYMIO_GROUND_CHANNELS).items():
        if _THYMIO_VERSION_1_COUNTS.items() <= sensor.items():
            sensor.update(_THYMIO_COUNTS)
        for entry in config.get("fleet", []):
            for key, count in entry["sensors"].pop(name, {}).items():
                entry["measured"][f"{name}_delta_{key}"] = float(count)


def _find_ground_sensors(config: Config, channels: tuple[int, ...]) -> dict[str, Config]:
    """Return the settings of the ground sensors that read one of `channels`, by name."""
    return {name: sensor for name, sensor in config["ground"].items() if sensor.get("channel") in channels}
