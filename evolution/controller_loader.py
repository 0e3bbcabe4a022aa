"""Loads a controller from a built-in name, a file or a run's directory."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from messor.controllers.controller_file import Controller
from messor.core.errors import InputError

BUILT_IN_CONTROLLER_DIRECTORY = Path(__file__).parent / "presets" / "controllers"


def load_controller(name: str | Path, base_directory: Path = Path()) -> Controller:
    """Load a controller.

    Args:
        name: A built-in name, a controller file or a run's directory. A suffix such as `:2` selects one of
            its genomes, numbered from 1. Names joined by `+`, as in `leader+follower`, give a team of
            all their genomes.
        base_directory: The directory from which a relative path is resolved.

    Raises:
        InputError: If the controller cannot be read, or has no genome with that number.
    """
    # `Path` would drop the leading ./ that distinguishes a file from a built-in controller.
    location = os.path.expanduser(name)  # noqa: PTH111
    first_name, _, second_name = location.partition("+")
    if first_name and second_name and not (base_directory / re.sub(r":\d+$", "", location)).exists():
        return _join_controllers(location, base_directory)
    match = re.fullmatch(r"(.+):(\d{1,9})", location)
    if not match or (base_directory / location).exists():
        return _load_all_genomes(location, base_directory)
    controller = _load_all_genomes(match[1], base_directory)
    genome_number = int(match[2])
    if not 1 <= genome_number <= len(controller.genomes):
        raise InputError(f"{name}: it has {len(controller.genomes)} genomes, so use a number from 1 to that.")
    return replace(controller, genomes=controller.genomes[genome_number - 1 : genome_number])


def _join_controllers(location: str, base_directory: Path) -> Controller:
    """Return the first of the controllers that `location` joins by "+", with the genomes of all of them."""
    first, *others = (load_controller(name.strip(), base_directory) for name in location.split("+"))
    for other in others:
        if other.network != first.network:
            raise InputError(
                f"{location} joins a {first.network.description} and a {other.network.description}. "
                "A team needs one kind of network."
            )
    return replace(first, genomes=np.concatenate([part.genomes for part in (first, *others)]))


def _load_all_genomes(location: str, base_directory: Path) -> Controller:
    """Load the controller at `location`, which is a built-in name or a path without a genome number."""
    built_in_paths = {path.stem: path for path in BUILT_IN_CONTROLLER_DIRECTORY.glob("*.json")}
    built_in_path = built_in_paths.get(location.strip().lower())
    if built_in_path and (base_directory / location).exists():
        raise InputError(
            f"{location} is both a built-in controller and a path. "
            f"Write ./{location} for yours, or rename it."
        )
    path = built_in_path or base_directory / location
    if path.is_dir():
        from messor.evolution.checkpoint import load_run  # imports numba

        return load_run(path).controller()
    return Controller.load(path)
