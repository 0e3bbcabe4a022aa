"""Checks that every robot of a rig gets the corrections that a controller relies on."""

from messor.core.errors import InputError
from messor.hardware.rig.config import Rig, RobotConfig
from messor.sim.robots.components import TRACKER
from messor.sim.robots.corrections import Corrections
from messor.sim.robots.profile import Profile


def check_calibration(evolved_profile: Profile, rig: Rig, source: object) -> None:
    """Raise InputError if deploying the controller `source` on `rig` would omit or misapply corrections.

    The controller was evolved on `evolved_profile`. The corrections come from the rig's profile and from
    the rig file, so a newer calibration of the same robots applies to an older controller too.
    """
    if rig.robot.calibrated_on == "virtual" and not rig.emulated:
        raise InputError(
            "The rig's profile was calibrated on virtual robots, so its corrections do not fit real ones. "
            "Name a built-in robot in the rig file, and run `messor calibrate` on that rig."
        )
    # A virtual arena models real robots as they are after their corrections.
    if not (rig.emulated and evolved_profile.calibrated_on == "real"):
        _check_wheel_corrections(evolved_profile, rig, source)
        _check_sensor_corrections(evolved_profile, rig, source)
    _check_ground_counts(rig, source)


def _check_wheel_corrections(evolved_profile: Profile, rig: Rig, source: object) -> None:
    """Raise InputError if either profile has wheel calibrations and a robot of `rig` has no trims."""
    fleet = [*(evolved_profile.fleet or ()), *(rig.robot.fleet or ())]
    if not any("left_gain" in entry.measured or entry.trims != (1, 1) for entry in fleet):
        return
    if labels := [robot_config.label for robot_config in rig.robots if not _has_trims(rig, robot_config)]:
        raise InputError(
            f"{source} needs calibrated wheels, and these robots have no trims: {', '.join(labels)}. "
            f"{_get_advice(rig, 'motors')} To run a robot uncorrected, give it left_trim = 1 and "
            "right_trim = 1 in the rig file."
        )


def _check_sensor_corrections(evolved_profile: Profile, rig: Rig, source: object) -> None:
    """Raise InputError if a robot of `rig` lacks a sensor count that all calibrated robots have."""
    fleet = [*(evolved_profile.fleet or ()), *(rig.robot.fleet or ())]
    calibrated_keys = [_list_count_keys(entry) for entry in fleet if entry.sensors]
    if not calibrated_keys:
        return
    required_keys = set.intersection(*calibrated_keys)
    descriptions = []
    for robot_config in rig.robots:
        keys = _list_count_keys(rig.get_corrections(robot_config))
        if missing_keys := sorted(required_keys - keys):
            descriptions.append(f"{robot_config.label} ({missing_keys[0]})")
        elif not keys:
            descriptions.append(robot_config.label)
    if descriptions:
        raise InputError(
            f"{source} needs calibrated sensors, and these robots lack counts: {', '.join(descriptions)}. "
            f"{_get_advice(rig, 'ir')} Or give their `sensors` in the rig file."
        )


def _list_count_keys(corrections: Corrections) -> set[str]:
    """Return the dotted keys of the counts that `corrections` sets, such as sensors.front.zero_count."""
    return {
        f"sensors.{name}.{key}"
        for name, counts in corrections.sensors.items()
        for key in counts.to_dict()
        if key.endswith("_count")
    }


def _check_ground_counts(rig: Rig, source: object) -> None:
    """Raise InputError if a ground sensor of a contrast input is uncalibrated on any robot.

    The mismatch between two uncalibrated sensors exceeds the difference that the contrast measures.
    """
    profile = rig.robot
    sensor_names = [
        sensor_name
        for contrast_name, contrast in profile.contrasts.items()
        for sensor_name in (contrast.plus, contrast.minus)
        if contrast_name in profile.inputs
        and sensor_name in profile.ground
        and profile.ground[sensor_name].channel != TRACKER
    ]
    if labels := [
        robot_config.label for robot_config in rig.robots if not _has_counts(rig, robot_config, sensor_names)
    ]:
        raise InputError(
            f"{source} finds home by the contrast of the ground sensors "
            f"{', '.join(sorted(set(sensor_names)))}, "
            f"which are not calibrated on: {', '.join(labels)}. {_get_advice(rig, 'ir')} "
            "Or give each robot's sensors.NAME.zero_count and full_count in the rig file."
        )


def _has_trims(rig: Rig, robot_config: RobotConfig) -> bool:
    """Return whether the rig file or the profile's fleet gives the robot wheel trims."""
    if robot_config.left_trim is not None or robot_config.right_trim is not None:
        return True
    entry = rig.find_calibration(robot_config)
    return entry is not None and ("left_gain" in entry.measured or entry.trims != (1, 1))


def _has_counts(rig: Rig, robot_config: RobotConfig, sensor_names: list[str]) -> bool:
    """Return whether the robot has a zero_count and a full_count for all of `sensor_names`."""
    counts = rig.get_corrections(robot_config).sensors
    return all(
        name in counts and counts[name].zero_count is not None and counts[name].full_count is not None
        for name in sensor_names
    )


def _get_advice(rig: Rig, calibrate_command: str) -> str:
    """Return the sentence of an error message that explains how to supply the missing calibration."""
    if not rig.robot.fleet:
        return f"Name the profile that `messor calibrate {calibrate_command}` writes as the rig file's robot."
    return (
        "Give each robot the marker or name that it has in the profile's fleet, or measure it with "
        f"`messor calibrate {calibrate_command}`."
    )
