"""Reports the progress of long work: at the terminal for a command, and to a logger for the Python API."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from messor.commands import progress
from messor.commands.console import print_event, print_message
from messor.hardware.fleet.messages import Event


class ConsoleReporter:
    """Writes to the standard error."""

    def show_message(self, text: str) -> None:
        """Show one line of text."""
        print_message(text)

    def show_event(self, event: Event) -> None:
        """Show what happened to a robot during a run."""
        print_event(event)

    def show_progress(
        self, label: str, total: float, show_count: bool = True
    ) -> AbstractContextManager[Callable[..., None]]:
        """Return a context that yields the function `update_progress(completed, description="")`."""
        return progress.show_progress(label, total, show_count=show_count)


class LogReporter:
    """Has the methods of `ConsoleReporter`, but writes to `logger` and shows no progress bar."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger

    def show_message(self, text: str) -> None:
        """Log one line of text."""
        self._logger.info("%s", text)

    def show_event(self, event: Event) -> None:
        """Log what happened to a robot during a run, as a warning if it is urgent."""
        level = logging.WARNING if event.urgent else logging.INFO
        self._logger.log(level, "%.1f s: %s %s", event.time_s, event.robot, event.text)

    def show_progress(
        self, label: str, total: float, show_count: bool = True
    ) -> AbstractContextManager[Callable[..., None]]:
        """Return a context that yields a function without any effect."""
        return nullcontext(lambda *_: None)


type Reporter = ConsoleReporter | LogReporter
