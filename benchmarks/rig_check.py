"""Measures which injected faults `rig check` names in the virtual arena, and its false alarms.

python benchmarks/rig_check.py healthy --first-seed 500
python benchmarks/rig_check.py faulty --first-seed 400
"""

import argparse
import contextlib
import io
import itertools
import re
import time

import numpy as np

from messor.commands.rig import load_task
from messor.commands.rig_check import run_checks
from messor.core.angles import wrap_angle
from messor.hardware.rig.planning import sample_spaced_poses
from messor.hardware.selftest.results import Finding, Status
from messor.hardware.virtual.config import VirtualConfig
from messor.hardware.virtual.session import VirtualRigSession

ARENA_SIDES_CM = {"thymio": 110, "elisa3": 50, "epuck": 75, "reference": 75}
SMALL_TEAM = {"team.size": 4, "tokens.small": 2, "tokens.large": 1}
# The pattern that each of a robot's failures must match, by the key of [virtual.faults].
COMMON_FAULTS = {
    "swapped_motors": "the motors are swapped\\.",
    "reversed_left_motor": "^the left motor is reversed\\.",
    "reversed_right_motor": "^the right motor is reversed\\.",
    "mirrored_infrared": "infrared sensors are mirrored",
    "dead_sensors": "sensor left is dead",
    "slow_link": "link is too slow.*",
}
GROUND_FAULTS = {"mirrored_ground": "ground sensors are mirrored", "clipped_floor": "floor is clipped"}
CAMERA_FAULTS = {"mirrored_camera": "camera is mirrored"}


def run_fleet(
    robot: str, seed: int, faults: dict[str, object], arguments: argparse.Namespace
) -> list[Finding]:
    """Check one fleet, print a summary and each finding that did not pass, and return all findings."""
    overrides = {} if arguments.full_size else SMALL_TEAM | {"arena.side_cm": ARENA_SIDES_CM[robot]}
    options = {"fleet": seed, "height_px": 900 if arguments.full_size else 540, "faults": faults}
    session = VirtualRigSession(
        load_task(robot, "altruistic", overrides), VirtualConfig.validate_dict(options, "The benchmark")
    )
    poses = sample_spaced_poses(session.task, seed)
    robot_count = len(session.rig.robots)
    if arguments.row:
        radius_cm = session.rig.robot.body.radius_cm
        heading = np.random.default_rng(seed).choice([-1, 1]) * np.pi / 2
        poses[:robot_count] = [
            ((1.1 + 2.1 * index) * radius_cm, 1.05 * radius_cm, heading) for index in range(robot_count)
        ]
    session.place_bodies(poses)
    start_s = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        findings = run_checks(session, None)
    true_turns_deg = {robot_config.label: robot_config.marker_turn_deg for robot_config in session.rig.robots}
    turn_errors_deg = [
        abs(wrap_angle(float(match[1]) - true_turns_deg[finding.subject], 360))
        for finding in findings
        if (match := re.search(r"turned by (-?\d+)", finding.text))
    ]
    token_shifts_cm = np.linalg.norm((session.twin.poses - poses)[robot_count:, :2], axis=1)
    print(
        f"{robot}, fleet {seed}: {session.clock.now():.0f} s of rig time, "
        f"{time.process_time() - start_s:.0f} CPU s, "
        f"marker turns within {max(turn_errors_deg, default=np.nan):.0f} degrees, "
        f"tokens moved by up to {token_shifts_cm.max():.1f} cm",
        flush=True,
    )
    for finding in findings:
        if finding.status != Status.PASSED:
            print(f"    {finding.status} {finding.subject}: {finding.text[:110]}", flush=True)
    return findings


def measure_false_alarms(arguments: argparse.Namespace) -> None:
    """Print how many healthy fleets fail."""
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.fleets)
    failed_count = sum(
        any(finding.status == Status.FAILED for finding in run_fleet(robot, seed, {}, arguments))
        for seed, robot in zip(seeds, itertools.cycle(arguments.robots))
    )
    print(f"{failed_count} of {arguments.fleets} healthy fleets had a failure.")


def measure_detection(arguments: argparse.Namespace) -> None:
    """Give each robot one fault, and print how many are named with no other failure on that robot."""
    seeds = itertools.count(arguments.first_seed)
    results = []
    for robot in arguments.robots:
        patterns = COMMON_FAULTS | (GROUND_FAULTS if robot in ("thymio", "elisa3") else CAMERA_FAULTS)
        for keys in itertools.batched(patterns, SMALL_TEAM["team.size"], strict=False):
            faults: dict[str, object] = {
                key: {"left": [number]} if key == "dead_sensors" else [number]
                for number, key in enumerate(keys, 1)
            }
            findings = run_fleet(robot, next(seeds), faults, arguments)
            for number, key in enumerate(keys, 1):
                failures = [
                    finding.text
                    for finding in findings
                    if finding.status == Status.FAILED and finding.subject == f"robot {number}"
                ]
                results.append(bool(failures) and all(re.search(patterns[key], text) for text in failures))
                print(f"  {key}: {'named' if results[-1] else 'MISSED'}")
    print(f"{sum(results)} of {len(results)} faults were named.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fleet_kind", choices=["healthy", "faulty"])
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--fleets", type=int, default=10, help="The number of healthy fleets.")
    parser.add_argument("--robots", nargs="+", choices=ARENA_SIDES_CM, default=list(ARENA_SIDES_CM))
    parser.add_argument(
        "--full-size", action="store_true", help="Ten robots and ten tokens in the whole arena."
    )
    parser.add_argument("--row", action="store_true", help="Start side by side against the home wall.")
    arguments = parser.parse_args()
    if arguments.fleet_kind == "healthy":
        measure_false_alarms(arguments)
    else:
        measure_detection(arguments)


if __name__ == "__main__":
    main()
