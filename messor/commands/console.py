"""Writes messages and prompts to the standard error, so that the standard output holds only results."""

import sys
from typing import TYPE_CHECKING

from messor.core.errors import InputError

if TYPE_CHECKING:
    from messor.hardware.fleet.messages import Event


def prompt_user(question: str) -> str:
    """Return the line that the user types, stripped. Raises InputError if the standard input has ended."""
    print(question, end="", file=sys.stderr, flush=True)
    try:
        return input().strip()
    except EOFError:
        raise InputError("This needs someone at the terminal. Repeat the command there.") from None


def print_message(text: str) -> None:
    """Print `text` to the standard error at once."""
    print(text, file=sys.stderr, flush=True)


def print_event(event: Event) -> None:
    """Print what happened to a robot during a run, with the time since the start."""
    prefix = "WARNING: " if event.urgent else ""
    print_message(f"{event.time_s:6.1f} s  {prefix}{event.robot} {event.text}")


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 frame" or "1,200 frames"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
