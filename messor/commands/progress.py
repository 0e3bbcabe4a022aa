"""Shows progress bars on the standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TimeRemainingColumn

_LOG_INTERVAL_S = 10.0


@contextmanager
def show_progress(
    label: str, total: float, completed: float = 0, description: str = "", show_count: bool = True
) -> Iterator[Callable[..., None]]:
    """Show a progress bar, and yield the function `update_progress(completed, description="")`.

    A terminal shows a live bar, and a log file gets a line every few seconds. `show_count` adds
    "completed/total" after `label`.
    """
    console = Console(stderr=True)
    columns: list[str | ProgressColumn] = [label]
    if show_count:
        columns.append(MofNCompleteColumn())
    columns += [BarColumn(), "{task.description}", TimeRemainingColumn(), "left"]
    with Progress(*columns, console=console, refresh_per_second=2, speed_estimate_period=600) as progress:
        task_id = progress.add_task(description, total=total, completed=int(completed))
        last_log_time_s = time.monotonic()

        def update_progress(completed: float, description: str = "") -> None:
            nonlocal last_log_time_s
            progress.update(
                task_id, total=max(total, completed), completed=completed, description=description
            )
            if not console.is_interactive and time.monotonic() > last_log_time_s + _LOG_INTERVAL_S:
                last_log_time_s = time.monotonic()
                console.print(progress.get_renderable())

        yield update_progress
