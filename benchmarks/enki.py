"""Builds and runs the Enki baseline. It needs g++ and Debian's libenki-dev."""

import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from messor.controllers.controller_file import to_hex

_SOURCE_PATH = Path(__file__).with_name("enki_foraging.cpp")


def build_baseline(output_directory: Path) -> Path:
    """Compile the baseline into `output_directory`, and return the executable's path."""
    executable = output_directory / _SOURCE_PATH.stem
    if subprocess.run(["g++", "-O3", "-march=native", _SOURCE_PATH, "-lenki", "-o", executable]).returncode:
        raise SystemExit("Cannot build the Enki baseline. On Debian: apt-get install g++ libenki-dev")
    return executable


def run_baseline(executable: Path, genomes: NDArray[np.uint8]) -> tuple[int, float]:
    """Run one trial for each of `genomes` (teams, genes), and return the robot-steps and the CPU seconds."""
    output = subprocess.check_output([executable], input="\n".join(to_hex(genomes)), text=True)
    robot_steps, cpu_s = output.split()
    return int(robot_steps), float(cpu_s)
