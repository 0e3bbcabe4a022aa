"""Runs and times `messor` commands, and prints Markdown tables, for the other benchmarks."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MESSOR_COMMAND = [sys.executable, "-m", "messor"]
REPETITION_COUNT = 3  # of a timing, whose median is reported


class Cost(NamedTuple):
    """The resources that one command used, from the start of Python to its exit."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    robot_steps: int  # as the command printed them, or 0


def run_messor(*arguments: object, cache_directory: Path | None = None) -> Cost:
    """Run `messor` with `arguments` and return its cost. Exits with the command's output if it fails.

    `cache_directory` replaces Numba's cache, so that an empty one forces compilation.
    """
    command = [Path(sys.executable).with_name("messor"), *map(str, arguments)]
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(cache_directory)} if cache_directory else {})
    start_s = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start_s
        log.seek(0)
        output = log.read()
    if status:
        raise SystemExit(output)
    match = re.search(r"([\d,]+) robot-steps", output)
    robot_steps = int(match[1].replace(",", "")) if match else 0
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, robot_steps)


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
