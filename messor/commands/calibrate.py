"""Implements the prompts, reports and output files of `messor calibrate motors`, `ir` and `pushing`."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from messor.calibration import workflow
from messor.calibration.collection.acquisition import Acquisition
from messor.calibration.collection.procedures import CollectionProcedures
from messor.calibration.data.datasets import (
    CalibrationKind,
    Dataset,
    MotorData,
    PushData,
    SensorData,
    load_dataset,
    save_dataset,
)
from messor.calibration.fits.acceptance import compute_rms
from messor.calibration.profile_file import read_existing_config, save_profile
from messor.commands.console import print_message, prompt_user
from messor.commands.rig_session import open_rig_session
from messor.commands.trial_setup import open_trial_setup
from messor.core.outputs import OutputDirectory, check_output_directory, check_output_file, write_with_backup
from messor.hardware.rig.session import RigSession
from messor.reports.figures import fits, save_figure, use_plot_style
from messor.sim.robots.profile import is_complete_profile
from messor.sim.teams.task import TeamTask

_MAX_TYPED_DISTANCE_CM = 1000
_MOTOR_LINE = (
    "{robot}: gains {left_gain:.3f} and {right_gain:.3f}, lags {left_lag_s:.2f} and {right_lag_s:.2f} s, "
    "base {base_cm:.2f} cm, delay {delay_s:.2f} s"
)
_SENSOR_PHRASES = {
    "bearing_deg": "bearing {:.1f} degrees",
    "range_cm": "range {:.1f} cm",
    "gain": "gain {:.2f}",
    "noise": "noise {:.3f}",
}


class CalibrateCommand:
    """Calibrates one `component`. The constructor raises InputError unless its outputs can be written."""

    def __init__(self, component: CalibrationKind, output_path: Path, as_json: bool = False) -> None:
        self._component = component
        self._output_path = output_path
        self._as_json = as_json
        self.figure_path = output_path.with_name(f"{output_path.stem}_{component}.svg")
        self._sidecars = OutputDirectory(output_path.parent, f"calibrate-{output_path.name}")
        check_output_file(output_path)
        profile_dict = read_existing_config(output_path)
        if "calibrated_on" not in profile_dict and profile_dict.keys() & {"nominal", "wheels", "infrared"}:
            # Messor 0.1.0 wrote the figures without a manifest.
            self._sidecars.adopt_unrecorded(
                f"{output_path.stem}_{name}.svg" for name in ("motors", "ir", "pushing")
            )
        self._sidecars.check_writable([self.figure_path.name])

    def run_on_rig(self, rig_name: str, task: TeamTask, is_typed: bool = False) -> None:
        """Drive the robots of a rig, save their measurements, and fit those."""
        data_directory = self._output_path.with_name(f"{self._output_path.stem}_data")
        check_output_directory(data_directory)
        with open_rig_session(rig_name, task) as session:
            directory = save_dataset(self._collect_dataset(session, task, is_typed), data_directory)
            print_message(
                f"Saved the measurements. To repeat the fit without driving, give --data {directory}"
            )
        # Fitting what was saved guarantees that a repetition gives the same result.
        self.run_on_dataset(load_dataset(directory, self._component))

    def run_on_dataset(self, dataset: Dataset) -> None:
        """Fit `dataset`, write the profile and the figure, and print the report."""
        match dataset:
            case MotorData():
                motors = workflow.calibrate_motors(dataset, self._output_path)
                self._write_and_print(motors, _describe_motors, lambda: fits.plot_motors(motors.fit))
            case SensorData():
                sensors = workflow.calibrate_sensors(dataset, self._output_path)
                self._write_and_print(sensors, _describe_sensors, lambda: fits.plot_infrared(sensors.fit))
            case PushData(pushes=pushes):
                pushing = workflow.calibrate_pushing(dataset, self._output_path)
                self._write_and_print(
                    pushing, _describe_pushing, lambda: fits.plot_pushing(pushes, pushing.fit)
                )

    def _collect_dataset(self, session: RigSession, task: TeamTask, is_typed: bool) -> Dataset:
        """Drive the robots and return their measurements. With `is_typed`, the user types the distances."""
        acquisition = Acquisition(session, self._component, self._output_path)
        if self._component == "ir" and (is_typed or not session.rig.camera):
            return acquisition.measure_infrared_at(iter(_prompt_distance, None))
        with _open_procedures(session) as procedures:
            if self._component == "motors":
                return acquisition.measure_motors(procedures)
            if self._component == "ir":
                return acquisition.measure_sensors(procedures)
            return acquisition.measure_pushing(procedures, task)

    def _write_and_print(
        self,
        result: workflow.Calibration[Any],
        describe: Callable[[dict[str, Any]], Iterator[str]],
        plot: Callable[[], Figure],
    ) -> None:
        """Save the profile and the figure of `plot()`, and print the lines that `describe` yields."""
        for text in result.notes:
            print_message(text)
        if backup_path := save_profile(result.table, self._output_path):
            print_message(f"The earlier {self._output_path.name} is now {backup_path}.")
        figure_path = self.figure_path
        if figure_path.is_file():
            write_with_backup(figure_path, lambda path: shutil.copyfile(figure_path, path))
        with use_plot_style():
            self._sidecars.write(figure_path.name, lambda path: save_figure(plot(), path))
        for warning in result.report["faults"]:
            print_message(f"WARNING: {warning}")
        if self._as_json:
            print(json.dumps(result.report))
            return
        advice = "Name it as the robot of your rig and your experiments."
        if not is_complete_profile(result.table):
            advice = "With --robot it would be a whole profile."
        elif result.report["calibrated_on"] == "virtual":
            advice = "It describes virtual robots, so real ones will refuse it."
        print(*describe(result.report), f"Wrote {self._output_path} and {figure_path}. {advice}", sep="\n")


def _describe_change(rms_before: float | None, rms_after: float, unit: str) -> str:
    text = f"off by {rms_after:.2f} {unit} RMS"
    return text if rms_before is None else f"{text}, from {rms_before:.2f}"


def _describe_motors(report: dict[str, Any]) -> Iterator[str]:
    for row in report["robots"]:
        yield _MOTOR_LINE.format(**row).removeprefix(": ")
    change = _describe_change(report["check_rms_cm_before"], report["check_rms_cm"], "cm")
    yield f"Held-out paths are {change}."


def _describe_sensors(report: dict[str, Any]) -> Iterator[str]:
    for name, sensor in report["sensors"].items():
        label = report["labels"][name]
        phrases = [phrase.format(sensor[key]) for key, phrase in _SENSOR_PHRASES.items() if key in sensor]
        heading = name if label.lower() == name else f"{name} ({label})"
        yield f"{heading}: {', '.join(phrases)}"
    change = _describe_change(report["check_rms_before"], report["check_rms"], "counts")
    yield f"Held-out readings are {change}."
    if unreported := [message for message in report["outliers"] if message not in report["faults"]]:
        yield f"Outliers were ignored in {len(unreported)} of the robots' sensors. --json lists them."
    for name in dict.fromkeys(row["sensor"] for row in report["counts"]):
        rows = [row for row in report["counts"] if row["sensor"] == name]
        errors_before = [row["check_rms_before"] for row in rows]
        rms_before = None if None in errors_before else compute_rms(errors_before)
        change = _describe_change(
            rms_before, compute_rms([row["check_rms"] for row in rows]), rows[0]["unit"]
        )
        yield f"{name}: counts for {len(rows)} of the robots. Held-out readings are {change}."


def _describe_pushing(report: dict[str, Any]) -> Iterator[str]:
    for name, friction in report["frictions"].items():
        yield f"A {name} token has a friction of {friction:g} full pushes."
    yield (
        f"Held-out speeds are off by {report['check_rms']:.0%} of the free speed, "
        f"from {report['check_rms_before']:.0%}."
    )


@contextmanager
def _open_procedures(session: RigSession) -> Iterator[CollectionProcedures]:
    """Track the rig, and yield the collection procedures, which have the operator place the robots."""
    session.rig.check_markers()
    robot_count = len(session.rig.robots)
    for notice in session.get_setup_notices():
        print_message(notice)
    is_robot = np.arange(len(session.rig.body_markers)) < robot_count
    with open_trial_setup(session, session.rig, print_message) as setup:

        def place_bodies(poses: NDArray[np.float64], instruction: str) -> None:
            setup.request_placement(
                poses, instruction, lambda: setup.tracker_thread.get_visibility_error(is_robot)
            )

        yield CollectionProcedures(session, setup.tracker_thread, place_bodies)


def _prompt_distance() -> float | None:
    """Return the gap in cm that the user types, or None for an empty line."""
    while text := prompt_user(
        "Stand each robot facing a wall squarely. Type its gap in cm, or Enter to finish: "
    ):
        with suppress(ValueError):
            distance_cm = float(text.lower().removesuffix("cm").replace(",", "."))
            if 0 <= distance_cm <= _MAX_TYPED_DISTANCE_CM:
                return distance_cm
        print_message(f"{text!r} is not a distance, such as 2.5.")
    return None
