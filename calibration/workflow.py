"""Fits a data set and adds the result to a profile. Nothing here prints or writes a file."""

from pathlib import Path
from typing import Any, NamedTuple

from messor.calibration.data.datasets import Dataset, MotorData, PushData, SensorData
from messor.calibration.fits.acceptance import FitRejectedError, compute_rms
from messor.calibration.fits.infrared import InfraredFit, fit_infrared
from messor.calibration.fits.light_sensors import fit_light_sensors
from messor.calibration.fits.motors import MotorFit, fit_motors
from messor.calibration.fits.token_friction import PushFit, fit_pushing
from messor.calibration.profile_file import select_base_config
from messor.calibration.profile_writer import ProfileWriter
from messor.core.errors import InputError
from messor.sim.robots.corrections import RobotCalibration
from messor.sim.robots.profile import Profile, is_complete_profile


class Calibration[Fit](NamedTuple):
    """The result of one calibration."""

    table: dict[str, Any]  # the calibrated profile, for `save_profile`
    fit: Fit
    report: dict[str, Any]  # what --json prints; "faults" names the robots, sensors and rows left out
    notes: list[str]  # on which profile the fit was added to


def calibrate_motors(data: MotorData, output_path: Path | None = None) -> Calibration[dict[str, MotorFit]]:
    """Fit each robot's wheels, and add them to the calibration at `output_path` or to the data's profile.

    Raises InputError if no robot's fit is accepted.
    """
    writer, profile, notes = _create_writer(data, output_path)
    if not (base_cm := data.base_cm or (profile.wheels.base_cm if profile else None)):
        raise InputError("Give --wheel-base-cm, the distance between the wheels, or --robot.")
    fits = {}
    faults = []
    for name, logs in data.logs.items():
        try:
            fits[name] = fit_motors(logs, data.checks, base_cm, writer.get_motors(name, base_cm))
            faults += fits[name].faults
        except InputError as error:
            faults.append(str(error))
    if not fits:
        raise FitRejectedError("\n".join(faults))
    faults += writer.add_motors(fits, data.exchange_s)
    report = {
        "check_rms_cm_before": compute_rms([fit.check_rms_cm_before for fit in fits.values()]),
        "check_rms_cm": compute_rms([fit.check_rms_cm for fit in fits.values()]),
        "robots": [{"robot": name} | fit.motors._asdict() for name, fit in fits.items()],
        "faults": faults,
    }
    return _build_result(writer, fits, report, notes)


def calibrate_sensors(data: SensorData, output_path: Path | None = None) -> Calibration[InfraredFit]:
    """Fit the infrared sensors, and any cameras and ground sensors, as `calibrate_motors` fits the wheels."""
    writer, profile, notes = _create_writer(data, output_path)
    entries = {
        robot: RobotCalibration.validate_dict(entry, robot)
        for robot in {*data.markers, *data.samples.robot.tolist()}
        if (entry := writer.find_entry(robot))
    }
    fit = fit_infrared(data.samples, data.checks, profile, entries)
    # A healthy rig yields a few outliers, as when a robot brushes a token. In a user's table they are faults.
    faults = [*fit.faults] if data.markers else [*fit.faults, *fit.outliers]
    for name, sensor_fit in fit.sensors.items():
        writer.add_infrared(name, sensor_fit)
    for robot in data.markers:
        if not any(robot in sensor_fit.model.robots for sensor_fit in fit.sensors.values()):
            faults.append(f"No infrared sensor of {robot} was fitted. Was it seen, and clear of others?")
    counts_rows = _add_light_sensors(writer, data, profile, entries, faults) if profile else []
    report = {
        "check_rms_before": fit.check_rms_before,
        "check_rms": fit.check_rms,
        "sensors": {name: writer.config_dict["infrared"][name] for name in fit.sensors},
        "labels": {name: sensor_fit.label for name, sensor_fit in fit.sensors.items()},
        "counts": counts_rows,
        "outliers": fit.outliers,
        "faults": faults,
    }
    return _build_result(writer, fit, report, notes)


def calibrate_pushing(data: PushData, output_path: Path | None = None) -> Calibration[PushFit]:
    """Fit the friction of each kind of token, as `calibrate_motors` fits the wheels."""
    writer, _, notes = _create_writer(data, output_path)
    profile = Profile.validate_dict(writer.config_dict, "The calibrated profile")
    fit = fit_pushing(data.pushes, data.task.model_copy(update={"robot": profile}))
    writer.add_pushing(fit)
    return _build_result(writer, fit, fit._asdict(), notes)


def _add_light_sensors(
    writer: ProfileWriter,
    data: SensorData,
    profile: Profile,
    entries: dict[str, RobotCalibration],
    faults: list[str],
) -> list[dict[str, Any]]:
    """Fit each robot's camera and ground sensors, add them to `writer`, and return a report row for each."""
    rows = []
    ground_errors: dict[str, list[float]] = {name: [] for name in profile.ground}
    for robot, log in data.light_logs.items():
        robot_profile = profile.with_counts(entries[robot], robot)
        for name, fit in fit_light_sensors(robot, log, robot_profile, data.floor_size_cm, faults).items():
            writer.add_counts(robot, name, fit.counts)
            errors = {"check_rms_before": fit.assessment.rms_before, "check_rms": fit.assessment.rms_after}
            rows.append({"robot": robot, "sensor": name, **fit.counts, **errors, "unit": fit.unit})
            if name in ground_errors:
                span = fit.counts["full_count"] - fit.counts["zero_count"]
                ground_errors[name].append(fit.assessment.rms_after / span)
    for name, relative_errors in ground_errors.items():
        # A robot whose fit was rejected keeps its errors, so the spreads must still cover them.
        if relative_errors and len(relative_errors) == len(data.light_logs):
            writer.narrow_ground_spreads(name, relative_errors)
    return rows


def _create_writer(
    data: Dataset, output_path: Path | None
) -> tuple[ProfileWriter, Profile | None, list[str]]:
    """Return the writer for `data`, its current profile if that is complete, and notes on its choice."""
    notes: list[str] = []
    config_dict = select_base_config(data.profile, output_path, data.origin, notes)
    profile = (
        Profile.validate_dict(config_dict, "The robot's profile")
        if is_complete_profile(config_dict)
        else None
    )
    return ProfileWriter(config_dict, data.markers, data.origin), profile, notes


def _build_result[Fit](
    writer: ProfileWriter, fit: Fit, report: dict[str, Any], notes: list[str]
) -> Calibration[Fit]:
    """Return the result. Raises InputError if the fit has made the profile invalid."""
    if is_complete_profile(writer.config_dict):
        profile = Profile.validate_dict(writer.config_dict, "The calibrated profile")
        for entry in profile.fleet or ():
            profile.with_counts(entry, f"The calibrated counts of {entry.name}")
    return Calibration(
        writer.config_dict, fit, report | {"calibrated_on": writer.config_dict["calibrated_on"]}, notes
    )
