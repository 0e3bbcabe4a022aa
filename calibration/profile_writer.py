"""Writes fits into a profile's dictionary.

Each robot gets the corrections that make it like the profile. What they cannot remove becomes the spread.
"""

import copy
import math
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from messor.calibration.data.tables import MAX_NAME_LENGTH, Origin, normalize_name
from messor.calibration.fits.infrared import SensorFit
from messor.calibration.fits.motor_estimation import NOISE_PERIOD_S
from messor.calibration.fits.motor_model import MotorParameters
from messor.calibration.fits.motors import MotorFit
from messor.calibration.fits.token_friction import PushFit
from messor.core.angles import Floats
from messor.core.errors import InputError
from messor.sim.robots.profile import FORMAT_VERSION, is_complete_profile
from messor.sim.robots.provenance import mark_keys

# Real bodies have friction even if their profile has none. This is the value of the built-in real robots.
_DEFAULT_BODY_FRICTION = 0.2
_WEAK_GAIN_RATIO = 0.75  # to the median gain, below which a wheel must not slow the whole fleet
_CORRECTED_GAIN_SPREAD = 0.03  # of an infrared sensor after its correction
_MAX_BEARING_SPREAD_DEG = 45
_UNIFORM_BOUND = math.sqrt(3)  # of a uniform distribution, in standard deviations

ConfigDict = dict[str, Any]


class ProfileWriter:
    """A complete or partial profile to which fits are added. The robot name "" stands for all robots.

    Args:
        config_dict: The content of the profile's file. It is modified.
        markers: The marker of each robot of a rig, by name and in the rig's order.
        origin: Whether the fits are of real or of virtual robots.
    """

    def __init__(self, config_dict: ConfigDict, markers: Mapping[str, int | None], origin: Origin) -> None:
        self.config_dict = config_dict
        self._markers = markers
        if is_complete_profile(config_dict):
            nominal = {key: value for key, value in config_dict.items() if key != "provenance"}
            config_dict.setdefault("nominal", copy.deepcopy(nominal))
            config_dict["version"] = FORMAT_VERSION
            config_dict.setdefault("fleet", [])
            config_dict["body"].setdefault("friction", _DEFAULT_BODY_FRICTION)
        config_dict["calibrated_on"] = origin
        for name in markers:
            self.ensure_entry(name)

    def find_entry(self, name: str) -> ConfigDict | None:
        """Return the entry of the robot `name`. Markers decide where both have one, and names otherwise."""
        marker = self._markers.get(name)
        entries: list[ConfigDict] = self.config_dict.get("fleet", [])
        for entry in entries:
            if marker is not None and entry.get("marker") == marker:
                return entry
        for entry in entries:
            has_name = normalize_name(entry["name"]) == normalize_name(name[-MAX_NAME_LENGTH:])
            if has_name and None in (marker, entry.get("marker")):
                return entry
        return None

    def ensure_entry(self, name: str) -> ConfigDict:
        """Return the entry of the robot `name`, and add one if it has none."""
        if (entry := self.find_entry(name)) is None:
            entry = {"name": name[-MAX_NAME_LENGTH:]}
            self.config_dict.setdefault("fleet", []).append(entry)
        if (marker := self._markers.get(name)) is not None:
            entry["marker"] = marker
        return entry

    def get_motors(self, name: str, base_cm: float) -> MotorParameters:
        """Return the present model of a robot's wheels: its own measurements, or else the profile's."""
        measured = (self.find_entry(name) or {}).get("measured", {})
        if all(key in measured for key in MotorParameters._fields):
            return MotorParameters._make(measured[key] for key in MotorParameters._fields)
        if not is_complete_profile(self.config_dict):
            return MotorParameters(1, 1, base_cm)
        gain, lag_s, dead_zone = (
            self.config_dict["wheels"][key] for key in ("gain", "lag_s", "dead_zone_cm_s")
        )
        return MotorParameters(
            gain, gain, base_cm, lag_s, lag_s, self.config_dict["command_delay_s"], dead_zone, dead_zone
        )

    def add_motors(self, fits: Mapping[str, MotorFit], exchange_s: float = math.inf) -> list[str]:
        """Slow all wheels to the slowest, so that no command leaves a robot's range, and return any faults.

        A fitted delay includes the camera's, so it may exceed the nominal one only by `exchange_s`.
        """
        measurements = {
            name: fit.motors._asdict() | {"gain_doubt": fit.gain_standard_error, "noise": fit.noise}
            for name, fit in fits.items()
        }
        entries = self._store_measurements(measurements, "left_gain")
        gains = _get_measured(entries, "left_gain", "right_gain")
        is_weak = gains.min(axis=1) < _WEAK_GAIN_RATIO * np.median(gains)
        faults = []
        for entry in compress(entries, is_weak):
            faults.append(f"{entry.get('name', 'The robot')} has a weak wheel, and gets no trims.")
            entry |= {"left_trim": 1.0, "right_trim": 1.0}
        if not is_weak.all():
            entries = list(compress(entries, ~is_weak))
            gains = gains[~is_weak]
        has_trims = "" not in fits
        gain = gains.min() if has_trims else gains.mean()
        gain_spread = _UNIFORM_BOUND * _get_measured(entries, "gain_doubt").mean()
        if not has_trims:
            gain_spread += np.ptp(gains) / 2 / gain
        nominal = self.config_dict.get("nominal", {})
        period_ratio = NOISE_PERIOD_S / nominal.get("control_period_s", NOISE_PERIOD_S)
        dead_zones = _get_measured(entries, "left_dead_zone_cm_s", "right_dead_zone_cm_s") * gains / gain
        wheels = _round_values(
            gain=gain,
            gain_spread=gain_spread,
            base_cm=_get_measured(entries, "base_cm").mean(),
            lag_s=_get_measured(entries, "left_lag_s", "right_lag_s").mean(),
            noise=min(1, _get_measured(entries, "noise").mean() * math.sqrt(period_ratio)),
            dead_zone_cm_s=max(dead_zones.max(), nominal.get("wheels", {}).get("dead_zone_cm_s", 0)),
        )
        if self.config_dict.get("wheels", {}).get("lag_spread"):
            lags_s = _get_measured(entries, "left_lag_s", "right_lag_s")
            wheels |= _round_values(
                lag_spread=np.ptp(lags_s) / (lags_s.max() + lags_s.min()) if lags_s.any() else 0
            )
        self._set_measured("wheels.", wheels)
        self._set_delay(_get_measured(entries, "delay_s"), nominal.get("command_delay_s", 0) + exchange_s)
        if not is_weak.all():
            for entry, (left_gain, right_gain) in zip(entries, gains, strict=True):
                entry |= _round_values(left_trim=gain / left_gain, right_trim=gain / right_gain)
        return faults

    def add_infrared(self, name: str, fit: SensorFit) -> None:
        """Write the curves of the sensor `name`, and each measured robot's counts for it."""
        model = fit.model
        mounting = model.mounting
        if not mounting.sensor:
            self._remove_infrared(name)  # the earlier values refer to another range of counts
        quantities = ("gain", "offset") if mounting.is_distance_only else ("gain", "offset", "bearing_deg")
        keys = [f"ir_{name}_{quantity}" for quantity in quantities]
        measurements = {
            robot: dict(zip(keys, values, strict=False))
            for robot, values in zip(model.robots, model.robot_parameters, strict=True)
        }
        entries = self._store_measurements(measurements, keys[0])
        gains, offsets = _get_measured(entries, *keys[:2]).T
        # A robot's own counts remove its offset.
        offset = np.clip(offsets.mean(), 0, 1) if "" in measurements else 0
        values: ConfigDict = _round_values(range_cm=model.shape.range_cm, gain=gains.mean(), offset=offset)
        sensor = self.config_dict.setdefault("infrared", {}).setdefault(name, {})
        if model.shape.response:
            values["response"] = np.round(model.shape.response, 4).tolist()
        else:
            values |= _round_values(steepness=model.shape.steepness)
            sensor.pop("response", None)
        if not mounting.is_distance_only:
            values |= _summarize_lobe(fit, [entry["measured"].get(keys[2]) for entry in entries])
            sensor.pop("noise_spread", None)
        if len(entries) > 1:
            sensor["gain_spread"] = _CORRECTED_GAIN_SPREAD
        sensor.setdefault("full_count", round(mounting.full_count))
        self._set_measured(f"infrared.{name}.", values)
        for entry, gain, offset in zip(entries, gains, offsets, strict=True):
            zero_count = max(0, round(mounting.zero_count + offset * mounting.span))
            full_count = zero_count + round(mounting.span * gain / gains.mean())
            entry.setdefault("sensors", {})[name] = {"zero_count": zero_count, "full_count": full_count}

    def add_counts(self, robot: str, sensor: str, counts: ConfigDict) -> None:
        """Write one robot's counts for a ground sensor or its camera."""
        self.ensure_entry(robot).setdefault("sensors", {}).setdefault(sensor, {}).update(counts)

    def narrow_ground_spreads(self, name: str, relative_errors: list[float]) -> None:
        """Replace the spreads of the ground sensor `name` by what the robots' own counts leave.

        `relative_errors` has each robot's held-out RMS error, as a fraction of its range of counts.
        """
        sensor = self.config_dict["ground"][name]
        variance = np.mean(np.square(relative_errors)) - (sensor.get("noise", 0) / _UNIFORM_BOUND) ** 2
        offset_spread = min(1, _UNIFORM_BOUND * math.sqrt(max(variance, 0)))
        self._set_measured(f"ground.{name}.", _round_values(gain_spread=0, offset_spread=offset_spread))

    def add_pushing(self, fit: PushFit) -> None:
        """Write the frictions of the tokens, and the droop of the wheels."""
        self._set_measured("wheels.", {"droop": fit.droop})
        self._set_measured("token_friction.", fit.frictions)

    def _set_delay(self, delays_s: Floats, max_delay_s: float) -> None:
        """Write the mean of the robots' `delays_s`, or their range if the profile draws a delay."""
        delay_s = min(delays_s.mean(), max_delay_s)
        if self.config_dict.get("wheels", {}).get("delay_spread"):
            period_s = self.config_dict["control_period_s"]
            range_s = min(np.ptp(delays_s), period_s, 2 * delay_s)
            self._set_measured("wheels.", _round_values(delay_spread=range_s / period_s))
            delay_s -= range_s / 2
        self._set_measured("", _round_values(command_delay_s=delay_s))

    def _set_measured(self, prefix: str, values: ConfigDict) -> None:
        """Set the dotted keys `prefix` + key to `values`, and mark them as measured."""
        section = self.config_dict
        for name in prefix.split(".")[:-1]:
            section = section.setdefault(name, {})
        section.update(values)
        if is_complete_profile(self.config_dict):
            mark_keys(self.config_dict, [prefix + key for key in values], "measured")

    def _remove_infrared(self, name: str) -> None:
        """Remove the sensor `name`, and every robot's counts and measurements of it."""
        self.config_dict.get("infrared", {}).pop(name, None)
        for entry in self.config_dict.get("fleet", ()):
            entry.get("sensors", {}).pop(name, None)
            for quantity in ("gain", "offset", "bearing_deg"):
                entry.get("measured", {}).pop(f"ir_{name}_{quantity}", None)

    def _store_measurements(
        self, measurements: Mapping[str, Mapping[str, Any]], key: str
    ) -> list[ConfigDict]:
        """Store `measurements` by robot, and return the entries of all robots that have measured `key`."""
        self.config_dict.pop("individuals", None)
        if "" in measurements:
            if any(key in entry.get("measured", ()) for entry in self.config_dict.get("fleet", ())):
                raise InputError(
                    "The profile has this measured robot by robot. Name the robot, or use another --out."
                )
            return [{"measured": _round_values(**measurements[""])}]
        for name, values in measurements.items():
            self.ensure_entry(name).setdefault("measured", {}).update(_round_values(**values))
        return [entry for entry in self.config_dict["fleet"] if key in entry.get("measured", ())]


def _summarize_lobe(fit: SensorFit, bearings_deg: list[float | None]) -> dict[str, float]:
    """Return a sensor's keys that need readings at several bearings. None is a robot without them."""
    axes = np.exp(1j * np.radians([bearing for bearing in bearings_deg if bearing is not None]))
    mean_axis = axes.mean() / abs(axes.mean())
    noise, noise_floor = fit.noise
    values = _round_values(
        bearing_deg=np.angle(mean_axis, deg=True),
        half_angle_deg=fit.model.shape.half_angle_deg,
        noise=noise,
        noise_floor=noise_floor,
    )
    if not fit.model.mounting.sensor:
        position = fit.model.shape.radius_cm * mean_axis
        values |= _round_values(x_cm=position.real, y_cm=position.imag)
    if len(axes) > 1:
        spread_deg = _UNIFORM_BOUND * np.angle(axes / mean_axis, deg=True).std(ddof=1)
        values |= _round_values(bearing_spread_deg=min(spread_deg, _MAX_BEARING_SPREAD_DEG))
    return values


def _get_measured(entries: list[ConfigDict], *keys: str) -> Floats:
    """Return the (entries, keys) measured values."""
    return np.array([[entry["measured"][key] for key in keys] for entry in entries])


def _round_values(**values: ArrayLike) -> dict[str, float]:
    return {key: round(float(np.asarray(value)), 4) for key, value in values.items()}
