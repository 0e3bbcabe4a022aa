"""Implements `messor demo`: calibrate, evolve, flash, film and compare. Repeating the command resumes it."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from messor.calibration.data.datasets import CalibrationKind
from messor.commands.calibrate import CalibrateCommand
from messor.commands.compare import REPORT_NAME, write_comparison
from messor.commands.console import print_message
from messor.commands.evolve import evolve_experiment
from messor.commands.rig import load_task
from messor.commands.trial import record_series
from messor.core.backends.base import create_backend
from messor.core.errors import InputError
from messor.core.files import read_toml
from messor.core.outputs import OutputDirectory
from messor.evolution.checkpoint import check_no_foreign_files, load_run
from messor.evolution.experiment_loader import load_experiment
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.virtual.config import VIRTUAL_RIG_NAME
from messor.reports.figures import to_inline_svg
from messor.reports.figures.runs import render_curves
from messor.reports.html import TEMPLATES
from messor.reports.player_data import create_player_data
from messor.reports.scene import create_scene_from_recording

# Virtual Elisa-3s need only a C compiler, while virtual Thymios also need the Aseba VM.
_PRESET_NAME = "elisa3_foraging"
_PROFILE_NAME = "elisa3_pusher"
_OVERRIDES: dict[str, Any] = {"evolution.generations": 60}
_COMPONENTS: tuple[CalibrationKind, ...] = ("motors", "ir")
_TRIAL_COUNT = 2
_SIMULATION_COUNT = 200


def run_demo(output_directory: Path, seed: int, thread_count: int | None) -> None:
    """Run all four stages, or only an evolution if PyBullet or a C compiler is missing."""
    if find_spec("pybullet") and shutil.which("cc"):
        _run_all_stages(output_directory, seed, thread_count)
        return
    experiment = load_experiment(_PRESET_NAME, _OVERRIDES)
    evolve_experiment(experiment, output_directory, seed, create_backend(thread_count))
    print_message(
        'That was the simulated part. The rest needs a C++ compiler and the extra: pip install ".[twin]"'
    )


def _run_all_stages(output_directory: Path, seed: int, thread_count: int | None) -> None:
    """Calibrate, evolve, film and compare in the virtual arena, and write one report of all four."""
    outputs = OutputDirectory(output_directory, "demo")
    outputs.check_writable([REPORT_NAME])
    profile_path = output_directory / "fleet.toml"
    run_directory = output_directory / "run"
    series_directory = output_directory / "trials"
    comparison_directory = output_directory / "comparison"
    if not profile_path.exists():
        # The profile is written first, so without it the later stages' directories are not a demo's.
        stage_directories = (run_directory, series_directory, comparison_directory)
        check_no_foreign_files(output_directory, [path.name for path in stage_directories], profile_path.name)

    print_message("1. Calibrating ten virtual Elisa-3s, through their ports and the camera.")
    figure_paths = _calibrate_fleet(profile_path)

    print_message("2. Evolving a team on the calibrated simulator.")
    experiment = load_experiment(_PRESET_NAME, {"robot": str(profile_path)} | _OVERRIDES)
    evolve_experiment(experiment, run_directory, seed, create_backend(thread_count))

    print_message("3. Flashing it, and filming trials.")
    record_series(
        [str(run_directory)],
        VIRTUAL_RIG_NAME,
        series_directory,
        overrides={},
        is_flashed=True,
        seed=seed,
        trial_count=_TRIAL_COUNT,
    )

    print_message("4. Comparing them with the simulator.")
    comparison, template_context = write_comparison(
        [series_directory], comparison_directory, None, _SIMULATION_COUNT, seed, thread_count
    )

    run = load_run(run_directory)
    first_trial = RecordedTrial(Path(comparison.tables["trials"][0]["trial"]))
    template_context |= {
        "calibration_svgs": [to_inline_svg(path.read_text("utf-8")) for path in figure_paths],
        "result": f"The best team has a {run.finish()}",
        "curves_svg": render_curves(run),
        "player": create_player_data(create_scene_from_recording(first_trial.recording)),
    }
    report_path = outputs.write_text(
        REPORT_NAME, TEMPLATES.get_template("demo.html").render(template_context)
    )
    print(comparison.tables["settings"][0]["verdict"])
    print(f"The whole loop: {report_path}")


def _calibrate_fleet(profile_path: Path) -> list[Path]:
    """Calibrate the virtual robots into `profile_path`, if necessary, and return the figures' paths."""
    task = load_task(_PROFILE_NAME, _PRESET_NAME, _OVERRIDES)
    has_profile = profile_path.exists()
    if has_profile:
        profile_dict = read_toml(profile_path)
        if (profile_dict.get("calibrated_on"), profile_dict.get("name")) != ("virtual", task.robot.name):
            raise InputError(
                f"{profile_path} does not describe the demo's robots, and is kept. Choose another --out."
            )
    # Each constructor checks its outputs, so all are constructed before the first robot drives.
    commands = [CalibrateCommand(component, profile_path) for component in _COMPONENTS]
    for command in commands:
        if not (has_profile and command.figure_path.exists()):
            command.run_on_rig(VIRTUAL_RIG_NAME, task)
    return [command.figure_path for command in commands]
