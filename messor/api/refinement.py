"""Refines a controller and its profile with filmed trials, without printing."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from messor.api.validation import (
    ControllerLike,
    as_controller,
    as_path,
    as_seed,
    as_thread_count,
    validate_integer,
)
from messor.calibration.refinement.result import Refinement
from messor.cli.options import MAX_FILMED_TRIAL_COUNT
from messor.commands.refine import RefineOptions, run_refinement
from messor.commands.reporter import LogReporter
from messor.core.backends.base import create_backend
from messor.core.config import flatten_dict, normalize_keys


def refine(
    controller: ControllerLike,
    rig: str | Path,
    out: str | Path,
    trials: int = 20,
    rounds: int = 3,
    changes: Mapping[str, Any] | None = None,
    flashed: bool = False,
    seed: int = 0,
    threads: int | None = None,
    gpu: bool = False,
) -> Refinement:
    """Alternate between evolution, filmed trials and refitting the profile, as `messor refine` does.

    A repeated call resumes. At a real rig, it prompts at the terminal before and after each trial. Progress
    goes to the logger `messor.api.refinement`.

    Args:
        controller: A `Controller`, a built-in name, a file or a run's directory.
        rig: A rig file, or "virtual".
        out: The directory for the rounds, the best controller, the profile and the report.
        trials: The number of valid trials in all rounds together.
        rounds: The number of rounds.
        changes: Overrides of the controller's experiment by dotted key, such as `task.score`. The key
            `evolution.generations` is the length of one round.
        flashed: Whether the robots run stored weights, which are flashed if necessary.
        seed: Determines the evolution and the trials' starts.
        threads: The cores to simulate on. By default, all of them.
        gpu: Whether to evolve on an NVIDIA GPU.

    Raises:
        InputError: The rig cannot run the controller, `out` holds other results, or a trial was cut short.
    """
    options = RefineOptions(
        rig_name=str(as_path(rig)),
        trial_count=validate_integer("trials", trials, 1, MAX_FILMED_TRIAL_COUNT),
        round_count=validate_integer("rounds", rounds, 1, MAX_FILMED_TRIAL_COUNT),
        overrides=flatten_dict(normalize_keys(dict(changes or {}), "changes")),
        is_flashed=flashed,
        seed=as_seed(seed),
    )
    backend = create_backend(as_thread_count(threads), gpu)
    reporter = LogReporter(logging.getLogger(__name__))
    return run_refinement(*as_controller(controller), as_path(out), options, backend, reporter)
