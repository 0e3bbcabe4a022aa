"""Runs the command line, in this process for speed or in a subprocess where a test needs one."""

import contextlib
import csv
import io
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from messor.cli import main

COMMAND = [sys.executable, "-m", "messor"]
SMALL_RUN_OPTIONS = [
    "--set=evolution.teams=12",
    "--set=evolution.trials=2",
    "--set=evolution.retest_trials=20",
]
SHORT_RUN_OPTIONS = [*SMALL_RUN_OPTIONS, "--set=trial.duration_s=40"]
WAIT_TIMEOUT_S = 300
# Makes each generation of a team run last long enough to be interrupted, without using the CPU.
SLOW_GENERATION_CODE = """
import time
from messor.evolution.teams.run import TeamRun
TeamRun.step = lambda run, step=TeamRun.step: time.sleep(0.2) or step(run)
"""


class CliResult(NamedTuple):
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str


def run_cli(*arguments):
    """Run `messor` with `arguments` in this process, and return its `CliResult`."""
    out = io.StringIO()
    err = io.StringIO()
    with (
        mock.patch("sys.argv", ["messor", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as exit_request:
            return CliResult(exit_request.code, out.getvalue(), err.getvalue())
    raise AssertionError("main returned without a status")


def run_cli_ok(*arguments):
    """Run a command that must succeed, and return its standard output."""
    result = run_cli(*arguments)
    assert result.status == 0, result.err
    return result.out


def run_cli_error(*arguments):
    """Run a command that must fail with status 2 and no result, and return its standard error."""
    result = run_cli(*arguments)
    assert (result.status, result.out) == (2, "")
    return result.err


def start_cli(*arguments, preload_code=None, **options):
    """Start `messor` in a subprocess with piped output, after `preload_code`. `options` go to `Popen`."""
    command = [sys.executable, "-c", f"{preload_code}\nimport messor.__main__"] if preload_code else COMMAND
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, arguments)], **pipes, **options)


def wait_until(condition, *processes):
    """Block until `condition()` is true. Fail on a timeout, or if one of `processes` exits."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        for process in processes:
            assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def require_data_file(*parts):
    """Return a path below MESSOR_DATA. If it is missing, skip the test, or fail it in CI."""
    path = Path(os.environ.get("MESSOR_DATA", ""), *parts)
    if "MESSOR_DATA" not in os.environ or not path.exists():
        skip_or_fail = pytest.fail if os.environ.get("CI") else pytest.skip
        skip_or_fail(f"MESSOR_DATA does not name a directory with {parts[0]}")
    return path


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(keepends=True)))


def read_files(directory):
    """Return the content of each file in `directory` by name, except the lock file."""
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".lock"}
