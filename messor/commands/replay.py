"""Implements `messor replay` for a controller. recordings.py replays a recorded trial."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from messor.commands.controller_input import load_controller_and_experiment
from messor.core.random import RandomStream, generate_trial_seeds
from messor.reports.renderers import render_median_trial
from messor.reports.scene_export import export_scene


def replay_controller(
    controller_name: str, overrides: Mapping[str, Any], seed: int, output_path: Path
) -> None:
    """Simulate the first trial that `messor evaluate` has for `seed`, and write it to `output_path`."""
    controller, experiment = load_controller_and_experiment(controller_name, overrides)
    team = controller.get_team_genomes(experiment.robot_count)
    scene = render_median_trial(experiment, team, generate_trial_seeds(seed, RandomStream.EVALUATION, 1))
    export_scene(scene, f"{Path(controller_name).name}, seed {seed}", output_path)
    print(f"Wrote {output_path}: a trial with {scene.score}")
