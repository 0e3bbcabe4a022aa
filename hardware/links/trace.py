"""Records every byte on every link in a CSV file."""

import csv
import io
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from messor.core.errors import InputError
from messor.core.outputs import check_output_file

COLUMNS = ("unix_time_s", "link_time_s", "port", "direction", "bytes_hex")

type Direction = Literal["sent", "received"]

_logger = logging.getLogger(__name__)
_active_trace: _Trace | None = None


class _Trace:
    """An unbuffered file, so that a killed process loses no row. Several processes may append to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: OSError | None = None
        self._file = path.open("ab", buffering=0)
        self._lock = threading.Lock()

    def write_row(self, row: Sequence[str]) -> None:
        """Append `row`. A write error only ends the trace, so that robots can still be stopped."""
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(row)
        unwritten = line.getvalue().encode(errors="backslashreplace")
        with self._lock:
            try:
                while unwritten and not (self.error or self._file.closed):
                    unwritten = unwritten[self._file.write(unwritten) :]
            except OSError as error:
                self.error = error
                _logger.warning("The trace %s ends here: %s.", self.path, error.strerror)

    def close(self) -> None:
        """Close the file. Later rows are discarded."""
        with self._lock:
            self._file.close()


def record_bytes(port: str, link_time_s: float, direction: Direction, data: bytes) -> None:
    """Add `data` to the active trace, if there is one."""
    if (trace := _active_trace) and data:
        trace.write_row((f"{time.time():.6f}", f"{link_time_s:.6f}", port, direction, data.hex(" ")))


def get_trace_path() -> Path | None:
    """Return the absolute path of the active trace."""
    return _active_trace.path if _active_trace else None


def create_trace(path: Path) -> None:
    """Write the header of a new trace. Raises InputError if `path` is unwritable or holds other content."""
    try:
        check_output_file(path)
    except InputError as error:
        raise InputError(str(error).replace("--out", "--trace")) from error
    header = ",".join(COLUMNS).encode() + b"\n"
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(header)) not in (b"", header):
                raise InputError(f"--trace {path} is not a trace, and is kept. Choose another file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header)


@contextmanager
def append_to_trace(path: Path) -> Iterator[None]:
    """Record the traffic of all links in `path`. Raises InputError at the end if a write failed."""
    global _active_trace
    trace = _Trace(path.absolute())
    _active_trace = trace
    try:
        yield
    finally:
        _active_trace = None
        trace.close()
    if trace.error:
        raise InputError(f"--trace {path} is incomplete: {trace.error.strerror}.")
