"""Converts termination signals to an event, for loops that run until the user stops them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def catch_interrupts() -> Iterator[threading.Event]:
    """Yield an event that is set by Ctrl-C, Ctrl-Break or SIGTERM.

    Poll it with `is_set`, because the signal handler could deadlock with a call of `wait`.
    """
    interrupted = threading.Event()
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    previous_handlers = {number: signal.signal(number, lambda *_: interrupted.set()) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
