"""Calibrates virtual fleets through their links and camera, and compares the fits with the true values.

python benchmarks/calibration.py [ROBOT:FLEET_SEED]...
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import print_header, print_row, run_messor

from messor.core.angles import Floats, wrap_angle
from messor.sim.robots.profile import load_profile
from messor.sim.twin.perturbations import sample_fleet_perturbations

DEFAULT_FLEETS = ["epuck:101", "thymio:102", "elisa3:103", "reference:104", "alice:105"]


def compute_errors(robot: str, fleet_seed: int, profile_path: Path) -> tuple[Floats, Floats]:
    """Return the relative errors of the fitted wheel gains, and those of the sensor bearings in degrees."""
    nominal = load_profile(robot)
    measurements = [entry.measured for entry in load_profile(str(profile_path)).fleet or ()]
    perturbations = sample_fleet_perturbations(nominal, len(measurements), fleet_seed)
    gains = np.array([[measured["left_gain"], measured["right_gain"]] for measured in measurements])
    bearing_offsets_deg = [
        [measured[f"ir_{name}_bearing_deg"] - sensor.bearing_deg for name, sensor in nominal.infrared.items()]
        for measured in measurements
    ]
    gain_errors = gains / (nominal.wheels.gain * perturbations.wheel_gain) - 1
    bearing_errors_deg = wrap_angle(bearing_offsets_deg - perturbations.bearing_deg, 360)
    return np.abs(gain_errors), np.abs(bearing_errors_deg)


def measure_fleet(robot: str, fleet_seed: int, directory: Path) -> None:
    """Calibrate the motors and sensors of one virtual fleet, and print its row."""
    rig_path = directory / "rig.toml"
    profile_path = directory / "fleet.toml"
    rig_path.write_text(f"virtual.fleet = {fleet_seed}")
    options = ("--rig", rig_path, "--robot", robot, "--out", profile_path)
    cpu_s = sum(run_messor("calibrate", command, *options).cpu_s for command in ("motors", "ir"))
    gain_errors, bearing_errors_deg = compute_errors(robot, fleet_seed, profile_path)
    print_row(
        f"{robot} {fleet_seed}",
        f"{gain_errors.mean():.1%}, {gain_errors.max():.1%}",
        f"{bearing_errors_deg.mean():.1f}, {bearing_errors_deg.max():.1f} degrees",
        f"{cpu_s:.0f} s",
    )


def main() -> None:
    print_header("Fleet of ten", "Wheel gains: mean and worst error", "Sensor bearings: the same", "CPU time")
    for fleet in sys.argv[1:] or DEFAULT_FLEETS:
        robot, fleet_seed = fleet.split(":")
        with tempfile.TemporaryDirectory() as directory:
            measure_fleet(robot, int(fleet_seed), Path(directory))


if __name__ == "__main__":
    main()
