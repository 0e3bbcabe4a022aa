"""Defers the signals that would end or suspend the process until the robots have been stopped."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# SIGTSTP is Ctrl-Z, and SIGBREAK is Windows's Ctrl-Break.
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGBREAK")
# CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT and CTRL_SHUTDOWN_EVENT.
_CONSOLE_EVENTS = {2: "a closed console", 5: "a logoff", 6: "a shutdown"}
_CONSOLE_TIMEOUT_S = 4.5  # Windows ends the process 5 s after such an event


@contextmanager
def defer_signals(end_run: Callable[[str], None]) -> Iterator[list[int]]:
    """Call `end_run(reason)` on a signal, and yield the list of the signals received so far.

    The first one is raised again after the block, so that it has its usual effect.
    """
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        received.append(number)
        # `end_run` takes locks that the interrupted thread may hold.
        threading.Thread(target=end_run, args=(signal.Signals(number).name,)).start()

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _SIGNAL_NAMES if is_main_thread and hasattr(signal, name)]
    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        with _defer_console_close(end_run):
            yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _defer_console_close(end_run: Callable[[str], None]) -> Iterator[None]:
    """On Windows, block the console's close event, since the process ends when its handler returns."""
    if sys.platform == "win32":
        finished = threading.Event()

        @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
        def handle_event(event: int) -> bool:
            if event in _CONSOLE_EVENTS:
                end_run(_CONSOLE_EVENTS[event])
                finished.wait(_CONSOLE_TIMEOUT_S)
            return False  # the next handler also runs, and turns Ctrl-C and Ctrl-Break into signals

        ctypes.windll.kernel32.SetConsoleCtrlHandler(handle_event, True)
        try:
            yield
        finally:
            finished.set()
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handle_event, False)
    else:
        yield
