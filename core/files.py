"""Reads text, TOML and JSON files with size limits, and writes text, JSON and CSV files atomically."""

import csv
import itertools
import json
import os
import re
import stat
import tomllib
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from messor.core.config import format_unknown_name
from messor.core.errors import InputError

MAX_TOML_BYTES = 1_000_000
MAX_JSON_BYTES = 200_000_000
# A spreadsheet evaluates text with one of these prefixes as a formula, unless an apostrophe precedes it.
FORMULA_STARTS = ("=", "+", "-", "@")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)


def resolve_preset_path(
    name_or_path: str | Path, preset_directory: Path, noun: str, base_directory: Path = Path()
) -> Path:
    """Return the TOML file of that name in `preset_directory`, or else that path from `base_directory`.

    Raises InputError if neither exists. The message calls the preset a `noun`, such as "robot".
    """
    preset_paths = {path.stem: path for path in sorted(preset_directory.glob("*.toml"))}
    path = preset_paths.get(
        str(name_or_path).strip().lower(), base_directory / Path(name_or_path).expanduser()
    )
    if not path.is_file():
        raise InputError(
            f"{format_unknown_name(noun, str(name_or_path), preset_paths)} There is no file at {path} either."
        )
    return path


@contextmanager
def lock_directory(directory: Path, wait: bool = False) -> Iterator[None]:
    """Create `directory`, and hold an exclusive lock on it, which is also released if the process dies.

    If another process holds the lock, this blocks if `wait` is true, and otherwise raises InputError.
    """
    from filelock import FileLock, Timeout  # slow to import, and most commands lock nothing

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=wait)
    except Timeout:
        raise InputError(
            f"Another process is writing to {directory}. Wait, or choose another directory."
        ) from None
    with lock:
        yield


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename the file written there to `path` in one step.

    The temporary name depends only on `path`, so a retry removes a file that a killed process left behind.
    An OSError from the block names `path` instead of the temporary file.
    """
    target_path = path.expanduser().resolve()
    if target_path.exists() and not target_path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another --out.")
    target_path.parent.mkdir(parents=True, exist_ok=True)
    # Video and figure writers choose the format by the suffix.
    name_digest = zlib.crc32(os.fsencode(target_path.name))
    temporary_path = target_path.with_name(f".messor-{name_digest:08x}.part{path.suffix}")
    try:
        if target_path.is_file():  # a private file stays private
            temporary_path.touch()
            temporary_path.chmod(target_path.stat().st_mode | stat.S_IWUSR)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        if error.filename is None or ".messor-" in str(error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _open_atomically(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 text file that atomically replaces `path` when the block succeeds."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="\n") as file,
    ):
        yield file


def write_text(path: Path, text: str) -> None:
    """Atomically replace `path` with `text`, in UTF-8 with LF line endings."""
    with _open_atomically(path) as file:
        file.write(text)


def write_json(path: Path, format_name: str, version: int, content: dict[str, Any]) -> None:
    """Atomically write `content` as JSON, after the keys "format" and "version"."""
    write_text(path, json.dumps({"format": format_name, "version": version, **content}, indent=1) + "\n")


def write_csv(path: Path, rows: list[dict[str, Any]], columns: Iterable[str] = ()) -> None:
    """Atomically write the dicts `rows` as CSV. `columns` come first, then the rows' other keys."""
    names = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    write_rows(path, names, (map(row.get, names) for row in rows), digits=6)


def write_rows(path: Path, columns: Iterable[str], rows: Iterable[Iterable[Any]], digits: int = 9) -> None:
    """Atomically write a CSV file with the header `columns`, streaming `rows` in constant memory.

    Floats get `digits` significant digits.
    """
    with _open_atomically(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(
            [_format_cell(value, digits) for value in row] for row in itertools.chain([columns], rows)
        )


def _format_cell(value: Any, digits: int) -> Any:
    """Return `value` for a CSV cell, with a float rounded to `digits` and formula-like text escaped."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    has_formula_prefix = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if has_formula_prefix and not _NEGATIVE_NUMBER.fullmatch(value) else value


def read_json(path: Path, format_name: str, max_version: int) -> dict[str, Any]:
    """Return the content of a file from `write_json`, without the keys "format" and "version".

    Raises InputError unless it is valid JSON of `format_name`, with a version from 1 to `max_version`.
    """
    content = _parse_file(path, json.loads, "JSON", MAX_JSON_BYTES)
    if not isinstance(content, dict) or content.pop("format", None) != format_name:
        raise InputError(f'{path} is not a {format_name} file: it lacks "format": "{format_name}".')
    version = content.pop("version", None)
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged: its version is {version!r}, not a whole number from 1.")
    if version > max_version:
        raise InputError(
            f"{path} has format version {version}; this Messor reads {max_version}. Upgrade Messor."
        )
    return content


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a TOML file. Raises InputError if it is unreadable, too large or invalid."""
    return _parse_file(path, tomllib.loads, "TOML", MAX_TOML_BYTES)


def read_text(path: Path, language: str, max_bytes: int) -> str:
    """Return the text of the UTF-8 file `path`, without a byte order mark.

    Raises InputError if it is unreadable or larger than `max_bytes`. `language`, such as "CSV", is for that
    message.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 10**6} MB for {language}.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path} is not UTF-8 text. Is it the right file? If so, save it as UTF-8 (Excel\'s "CSV UTF-8").'
        ) from error


def _parse_file(path: Path, parse: Callable[[str], Any], language: str, max_bytes: int) -> Any:
    """Return the result of `parse` for the text of `path`. Raises InputError for a syntax error."""
    text = read_text(path, language, max_bytes)
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {language}: {error}.") from error
