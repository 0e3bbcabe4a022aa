"""Identifies the calibration that a robot profile, and so a controller or a trial, uses."""

import hashlib
import json

from messor.sim.robots.profile import Profile

_DIGEST_LENGTH = 8


def describe_calibration(profile: Profile) -> str | None:
    """Return an identifier such as "real-3fa94c1e", or None if `profile` is not calibrated.

    The digest covers the wheels and each robot's measurements, so it changes with every new calibration.
    """
    if profile.nominal is None and not profile.fleet:
        return None
    config = profile.to_dict()
    measurements = {key: config.get(key) for key in ("fleet", "wheels", "infrared", "token_friction")}
    digest = hashlib.sha256(json.dumps(measurements, sort_keys=True).encode()).hexdigest()
    return f"{profile.calibrated_on or 'unknown'}-{digest[:_DIGEST_LENGTH]}"
