"""Implements `messor rig check`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from messor.commands.console import print_message, prompt_user
from messor.commands.rig import load_task
from messor.commands.rig_session import has_fixed_robots, open_rig_session
from messor.core.angles import wrap_angle
from messor.core.errors import HardwareError, InputError
from messor.core.files import MAX_TOML_BYTES, read_text, write_text
from messor.core.outputs import check_output_file
from messor.hardware.rig.config import Rig
from messor.hardware.rig.planning import sample_spaced_poses
from messor.hardware.rig.session import RigSession
from messor.hardware.selftest import diagnostics
from messor.hardware.selftest.guided_check import check_with_guidance
from messor.hardware.selftest.maneuvers import MarkerMonitor
from messor.hardware.selftest.results import Finding, Status, create_skip
from messor.hardware.selftest.sensor_checks import UsedSensors
from messor.hardware.vision.tracker_thread import TrackerThread

_DEFAULT_ROBOT = "reference"
_CLEARANCE_RADII = 3
_TURN_TOLERANCE_DEG = 5


def check_rig(
    rig_name: str,
    still: bool = False,
    guided: bool = False,
    profile_name: str | None = None,
    overrides: dict[str, Any] | None = None,
) -> None:
    """Run all checks and print them. `profile_name` and `overrides` describe a virtual arena.

    Raises HardwareError if any check fails.
    """
    if still and guided:
        raise InputError("--guided turns the wheels, so it cannot be combined with --still.")
    if has_fixed_robots(rig_name) and (profile_name or overrides):
        raise InputError(f"--robot and --set describe a virtual arena, but {rig_name} names its own robot.")
    task = load_task(profile_name or _DEFAULT_ROBOT, "altruistic", overrides or {})
    with open_rig_session(rig_name, task) as session:
        if guided:
            session.check_manual_access(rig_name)
        if still:
            session.place_bodies(sample_spaced_poses(task, 0, _CLEARANCE_RADII))
        results = run_checks(session, session.config_path, still, guided)
    _report_totals(results)


def _report_totals(results: list[Finding]) -> None:
    """Print how many checks passed or were skipped. Raises HardwareError if any failed."""
    statuses = [result.status for result in results]
    passed_count = statuses.count(Status.PASSED)
    skipped_count = statuses.count(Status.SKIPPED)
    skipped = f" {skipped_count} could not be made: see SKIP above." if skipped_count else ""
    if failed_count := statuses.count(Status.FAILED):
        raise HardwareError(
            f"{failed_count} of {failed_count + passed_count} checks failed. "
            f"Correct those, and check again.{skipped}"
        )
    print(f"{passed_count} checks passed.{skipped}" if skipped else f"All {passed_count} checks passed.")


def run_checks(
    session: RigSession, rig_path: Path | None, still: bool = False, guided: bool = False
) -> list[Finding]:
    """Print and return the check results for `session`, and write new markers to `rig_path` if given."""
    rig = session.rig
    may_identify_markers = rig.camera and not (still or guided)
    if rig_path and may_identify_markers and any(robot.marker is None for robot in rig.robots):
        check_output_file(rig_path)
    reports = diagnostics.check_robots(session)
    results = _print_results(result for report in reports for result in report.findings)
    results += _print_results(diagnostics.check_shared_ports(rig))
    skip_reason = _get_skip_reason(rig, [report.can_drive for report in reports], still, guided)
    if rig.camera:
        unmarked = [robot.model_copy(update={"marker": None, "name": robot.label}) for robot in rig.robots]
        with TrackerThread(session, rig.model_copy(update={"robots": unmarked})) as tracker_thread:
            results += _print_results(diagnostics.check_camera(session, tracker_thread))
            monitor = MarkerMonitor(session, tracker_thread)
            if not (skip_reason or guided):
                if (marker_count := monitor.count_markers()) >= len(rig.robots):
                    return results + _check_motion(monitor, rig, rig_path)
                text = f"{marker_count} of {len(rig.robots)} markers of robots are seen. "
                text += "Stand all robots in the arena, and check their markers' size and lighting."
                results += _print_results([Finding("camera", text, Status.FAILED)])
                skip_reason = "no robot moves while one may be outside the arena."
    if skip_reason is None:
        return results + _run_guided_checks(session)
    for robot, report in zip(rig.robots, reports, strict=True):
        if report.counts is not None and (still or not rig.camera):
            sensors = UsedSensors.from_profile(rig.get_robot_profile(robot))
            results += _print_results(diagnostics.check_sensors_at_rest(robot.label, sensors, report.counts))
    skipped_checks = "the motors, and the sensors' response, direction and range were"
    return results + _print_results([create_skip("robots", skipped_checks, skip_reason)])


def _get_skip_reason(rig: Rig, can_drive: list[bool], still: bool, guided: bool) -> str | None:
    """Return why no robot may move, or None if they may. `can_drive` has a flag for each robot."""
    if still:
        return "--still moves no robot."
    if labels := [robot.label for robot, is_ready in zip(rig.robots, can_drive, strict=True) if not is_ready]:
        return f"no robot moves until the links and batteries of these are repaired: {', '.join(labels)}."
    if not rig.camera and not guided:
        return "without [camera] no robot can move safely. Use --guided to check them by hand."
    return None


def _run_guided_checks(session: RigSession) -> list[Finding]:
    """Prompt the user through the checks of each robot, and print and return the results."""
    results = []
    for robot_index in range(len(session.rig.robots)):
        results += _print_results(check_with_guidance(session, robot_index, _prompt_choice))
    if session.rig.robot.ground:
        reason = "that needs a check with [camera] and without --guided."
        results += _print_results([create_skip("floor", "its whole range was", reason)])
    return results


def _check_motion(monitor: MarkerMonitor, rig: Rig, rig_path: Path | None) -> list[Finding]:
    """Drive the robots, print and return the results, and write newly identified markers to `rig_path`."""
    print_message(
        "Each robot now moves a little on its own. Then all drive to the walls and turn. Ctrl-C stops them."
    )
    results, fits = diagnostics.check_motion(monitor)
    _print_results(results)
    if rig_path and (new_fits := _select_new_fits(rig, fits)):
        _write_markers(rig_path, new_fits)
        print_message(f"Wrote the markers of {len(new_fits)} robots to {rig_path}.")
    return results


def _print_results(results: Iterable[Finding]) -> list[Finding]:
    """Print each result as soon as it is available, and return them all."""
    printed_results = []
    for result in results:
        print(f"{result.status:4} {result.subject}: {result.text}", flush=True)
        printed_results.append(result)
    return printed_results


def _prompt_choice(text: str, choices: Sequence[str]) -> str:
    """Return one of `choices`, or wait for Enter if there are none."""
    while True:
        answer = prompt_user(f"{text} [{'/'.join(choices)}] " if choices else f"{text}, then press Enter. ")
        if not choices or answer.lower() in choices:
            return answer.lower()


def _select_new_fits(rig: Rig, fits: dict[int, diagnostics.MarkerFit]) -> dict[int, diagnostics.MarkerFit]:
    """Return the `fits` that differ from what the rig file says."""
    return {
        index: fit
        for index, fit in fits.items()
        if rig.robots[index].marker != fit.marker
        or abs(wrap_angle(rig.robots[index].marker_turn_deg - fit.turn_deg, 360)) >= _TURN_TOLERANCE_DEG
    }


def _write_markers(path: Path, fits: dict[int, diagnostics.MarkerFit]) -> None:
    """Set the markers of the robots in `fits`. The rest of the file stays as it was typed."""
    check_output_file(path)
    document = tomlkit.parse(read_text(path, "TOML", MAX_TOML_BYTES))

    def find_key(table: Any, name: str) -> str:
        return next((key for key in table if key.strip().lower() == name), name)

    robots: Any = document[find_key(document, "robots")]
    new_markers = {fit.marker for fit in fits.values()}
    for index, entry in enumerate(list(robots)):
        if fit := fits.get(index):
            if isinstance(entry, str):
                robots[index] = tomlkit.inline_table().add("port", str(entry))
            entry = robots[index]
            entry[find_key(entry, "marker")] = fit.marker
            entry[find_key(entry, "marker_turn_deg")] = fit.turn_deg
        elif not isinstance(entry, str) and entry.get(find_key(entry, "marker")) in new_markers:
            del entry[find_key(entry, "marker")]  # the marker was identified on another robot
    write_text(path, tomlkit.dumps(document))
