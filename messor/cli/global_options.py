"""Implements the options --verbose and --trace, which may precede or follow the name of any command."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from messor.cli.help_format import FullSummaryGroup
from messor.commands.console import print_message
from messor.core.errors import InputError

_LOG_FORMAT = "%(asctime)s.%(msecs)03d %(levelname)s %(name)s: %(message)s"


class GlobalOptionsGroup(FullSummaryGroup):
    """A command group that moves --verbose and --trace in front of the command's name."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        global_arguments: list[str] = []
        other_arguments: list[str] = []
        remaining = iter(args)
        for argument in remaining:
            if argument == "--":
                other_arguments += [argument, *remaining]
            elif argument == "--verbose" or argument.startswith("--trace="):
                global_arguments.append(argument)
            elif argument == "--trace":
                file_name = next(remaining, None)
                if file_name is None or file_name.startswith("--"):
                    context.fail("Option '--trace' requires a FILE.")
                global_arguments.append(f"--trace={file_name}")
            else:
                other_arguments.append(argument)
        return super().parse_args(context, global_arguments + other_arguments)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Show every record of the logger `messor` on the standard error."""
    logger = logging.getLogger("messor")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_LOG_FORMAT, "%H:%M:%S"))
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)


@contextmanager
def record_trace(path: Path, is_optional: bool) -> Iterator[None]:
    """Write the links' traffic to `path`. With `is_optional`, an unusable `path` is only a warning."""
    from messor.hardware.links.trace import append_to_trace, create_trace

    path = path.expanduser()
    with ExitStack() as stack:
        try:
            create_trace(path)
            stack.enter_context(append_to_trace(path))
        except (InputError, OSError) as error:
            if not is_optional:
                raise
            print_message(f"WARNING: No trace is written. {error}")
        yield
