"""Checks the help of every command."""

import re
import subprocess
import sys

import pytest
import typer
from support.cli import run_cli_ok

from messor.cli import app


def iter_commands(command, path=()):
    """Yield the path and the object of `command` and of every command below it."""
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, (*path, name))


COMMANDS = dict(iter_commands(typer.main.get_command(app)))


def join_lines(text):
    return " ".join(text.split())


def test_walk_reaches_nested_commands():
    assert {("evolve",), ("rig", "serve"), ("calibrate", "camera"), ("firmware", "build")} <= COMMANDS.keys()


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_has_whole_summaries_and_describes_every_parameter(path):
    command = COMMANDS[path]
    help_text = join_lines(run_cli_ok(*path, "--help"))
    assert join_lines(command.help) in help_text
    for name, subcommand in getattr(command, "commands", {}).items():
        first_sentence = re.match(r".*?\.(?= |$)", join_lines(subcommand.help))[0]
        assert f"{name} {first_sentence}" in help_text
    for parameter in command.params:
        assert parameter.help, parameter.name
        if not getattr(parameter, "is_flag", False):
            assert len(parameter.metavar) > 1, parameter.name
            assert parameter.metavar in help_text
    assert not re.search(r"[a-z,]\.\.\.|[<>{}]", help_text)


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "messor", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "pydantic", "matplotlib", "cv2"}
