"""The file that calibrations are written to: which profile a fit is added to, and how it is saved."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from messor.calibration.data.tables import Origin
from messor.core.errors import InputError
from messor.core.files import read_toml, write_text
from messor.core.outputs import write_with_backup
from messor.sim.robots.corrections import RobotCalibration
from messor.sim.robots.profile import Profile, is_complete_profile

_PARTIAL_HEADER = "# Part of a profile. Copy these tables into one.\n"
_PARTIAL_TYPES = {
    "wheels": dict,
    "infrared": dict,
    "fleet": list,
    "command_delay_s": float,
    "calibrated_on": str,
}


def read_existing_config(path: Path) -> dict[str, Any]:
    """Return the content of the TOML file `path`, or {} if it is missing or of another kind."""
    with suppress(InputError):
        return read_toml(path)
    return {}


def select_base_config(
    profile: Profile | None, output_path: Path | None, origin: Origin, notes: list[str]
) -> dict[str, Any]:
    """Return the profile that measurements from `origin` are added to, and explain the choice in `notes`.

    That is the calibration at `output_path` if it has the same origin and the same nominal profile, and
    otherwise `profile`. Raises InputError if virtual measurements would displace real ones.
    """
    if profile and profile.nominal and _get_origin(profile, "The robot's profile") != origin:
        notes.append(
            f"The profile was calibrated on {profile.calibrated_on} robots, so its nominal values are used."
        )
        profile = _get_nominal(profile)
    config_dict = read_existing_config(output_path) if output_path else {}
    previous = Profile.validate_dict(config_dict, output_path) if "nominal" in config_dict else None
    if not previous and not (config_dict and _is_partial_profile(config_dict, output_path)):
        return profile.to_file_dict() if profile else {}

    # Only tables from files give a partial profile, and Messor 0.1.0 did not write their origin.
    previous_origin = (
        _get_origin(previous, output_path) if previous else config_dict.get("calibrated_on", "real")
    )
    if (previous_origin, origin) == ("real", "virtual"):
        raise InputError(
            f"{output_path} is a calibration of real robots, and these are virtual. Choose another --out."
        )
    if previous_origin != origin:
        notes.append(f"{output_path} is a calibration of virtual robots, so this one starts afresh.")
        profile = profile or (previous and _get_nominal(previous))
    elif profile and not (previous and _get_nominal(previous) == _get_nominal(profile)):
        notes.append(f"{output_path} is a calibration of another profile, so this one starts afresh.")
    else:
        notes.append(f"Adding to the calibration in {output_path}.")
        return previous.to_file_dict() if previous else config_dict
    return profile.to_file_dict() if profile else {}


def save_profile(config_dict: dict[str, Any], path: Path) -> Path | None:
    """Write a calibrated profile to `path`, and return the path of the backup of any earlier file."""
    text = (
        tomlkit.dumps(config_dict)
        if is_complete_profile(config_dict)
        else _PARTIAL_HEADER + tomlkit.dumps(config_dict)
    )
    return write_with_backup(path, lambda temporary_path: write_text(temporary_path, text))


def _get_origin(profile: Profile, source: object) -> str:
    """Return where a calibrated `profile` was measured. Raises InputError if it does not say."""
    if not profile.calibrated_on:
        raise InputError(
            f'{source} does not say which robots it was calibrated on. Add calibrated_on = "real" or '
            '"virtual" as its first line, or start from a profile that is not calibrated, with another --out.'
        )
    return profile.calibrated_on


def _get_nominal(profile: Profile) -> Profile:
    """Return `profile` as it was before its first calibration."""
    return (
        Profile.validate_dict(profile.nominal, "The profile's table nominal") if profile.nominal else profile
    )


def _is_partial_profile(config_dict: dict[str, Any], source: object) -> bool:
    """Return whether `config_dict` holds only what a calibration without a profile writes."""
    if not all(isinstance(value, _PARTIAL_TYPES.get(key, ())) for key, value in config_dict.items()):
        return False
    for entry in config_dict.get("fleet", ()):
        RobotCalibration.validate_dict(entry, source)
    return True
