"""Advances an emulation in real time on a background thread."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def call_periodically(function: Callable[[], None], interval_s: float) -> Iterator[None]:
    """Call `function` on a thread after each pause of `interval_s`, and join the thread after the block."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_s):
            function()

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
