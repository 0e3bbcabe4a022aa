"""Reads only the ports and the driver from a rig file, so that no other fault prevents a stop.

It imports only the standard library, because a live run is asked to end before anything slow is loaded.
"""

import codecs
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from messor.core.errors import InputError

_BUILT_IN_PROFILES = Path(__file__).parents[2] / "sim" / "robots"
_VIRTUAL_RIG_NAME = "virtual"
_VIRTUAL_RIG_NOTICE = "A virtual arena ends with the command that started it, so nothing is running."
_MAX_FILE_BYTES = 1_000_000
_MAX_STATEMENT_LINES = 2000
_MAX_INVALID_LINES = 500
_ROBOT_KEY = re.compile(r"^[^#]*\b(robots|port)\b[\"']?\s*[=\]]", re.IGNORECASE)
_PORT_VALUE = re.compile(r"""["']((?:/|com[0-9]|\\\\|[a-z0-9]+://)[^"'\s]*)""", re.IGNORECASE)


class StopTarget(NamedTuple):
    """A robot to stop."""

    port: str
    label: str
    id: str | None = None
    baud: int | None = None
    options: Mapping[str, Any] | None = None


class StopPlan(NamedTuple):
    """What is known about the robots to stop."""

    targets: list[StopTarget]
    kind: str | None = None  # the driver, unless the profile is unreadable
    profile_name: str = ""  # as written in the rig file
    errors: tuple[str, ...] = ()  # why `targets` may be incomplete
    notice: str = ""  # why the rig has no robots to stop


def load_stop_plan(rig_name: str | Path) -> StopPlan:
    """Return the robots of the rig that `--rig` names. A fault of the file is returned in `errors`."""
    if str(rig_name).strip().lower() == _VIRTUAL_RIG_NAME:
        return StopPlan([], notice=_VIRTUAL_RIG_NOTICE)
    try:
        return _read_stop_plan(Path(rig_name))
    except InputError as error:
        return StopPlan([], errors=(str(error),))


def _read_stop_plan(path: Path) -> StopPlan:
    """Return the robots of the rig file `path`. Raises InputError only if the file is unreadable."""
    table, invalid_lines = _read_valid_statements(path)
    entries = table.get("robots", [])
    entries = entries if isinstance(entries, list) else [entries]
    targets = [_parse_target(entry) for entry in entries]
    errors = [f"robot {number} has no port" for number, target in enumerate(targets, 1) if not target]
    if damaged := [number for number, line in invalid_lines.items() if _ROBOT_KEY.match(line)]:
        errors.append(f"line {damaged[0]} is not valid TOML")
        uncommented = (line.partition("#")[0] for line in invalid_lines.values())
        targets += [StopTarget(port, port) for line in uncommented for port in _PORT_VALUE.findall(line)]
    if not (targets or errors):
        if _VIRTUAL_RIG_NAME in table:
            return StopPlan([], notice=_VIRTUAL_RIG_NOTICE)
        errors.append("it lists no robots")
    robot = table.get("robot")
    profile = robot if isinstance(robot, dict) else {"base": robot}
    profile_name = str(profile.get("base") or "")
    kind = profile.get("driver") or _read_driver_name(profile_name, path.parent)
    return StopPlan(
        [target for target in targets if target],
        kind if isinstance(kind, str) else None,
        profile_name,
        tuple(f"{path}: {error}" for error in errors),
    )


def _parse_target(entry: Any) -> StopTarget | None:
    """Return the robot that an entry of `robots` describes. Invalid optional values are ignored."""
    fields = entry if isinstance(entry, dict) else {"port": entry}
    port = fields.get("port")
    if not (isinstance(port, str) and port.strip()):
        return None
    robot_id = str(fields["id"]) if "id" in fields else None
    label = fields.get("name") or (f"id {robot_id}" if robot_id else port)
    baud = fields.get("baud")
    options = fields.get("options")
    return StopTarget(
        port.strip(),
        str(label),
        robot_id,
        int(baud) if isinstance(baud, int | float) and 0 < baud < 2**31 else None,
        options if isinstance(options, dict) else None,
    )


def _read_driver_name(profile_name: str, directory: Path) -> Any:
    """Return the `driver` of a built-in profile or a profile file, or None if it is unreadable."""
    built_in = {path.stem: path for path in _BUILT_IN_PROFILES.glob("*.toml")}
    with suppress(InputError, RuntimeError):  # the latter for an unknown ~user
        path = built_in.get(profile_name.strip().lower()) or directory / Path(profile_name).expanduser()
        return _read_valid_statements(path)[0].get("driver")
    return None


def _read_valid_statements(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """Return a TOML file's table with lower-case keys, and the lines that were skipped, by line number."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if (table := _parse_toml(text)) is not None:
        return _normalize_keys(table), {}
    lines = text.splitlines()
    valid_lines: list[str] = []
    invalid_lines: dict[int, str] = {}
    start = 0
    while start < len(lines):
        statement = _find_statement(lines[start : start + _MAX_STATEMENT_LINES])
        if statement and _parse_toml("\n".join(valid_lines + statement)) is not None:
            valid_lines += statement
        else:
            statement = statement or [lines[start]]
            invalid_lines |= dict(enumerate(statement, start + 1))
        start += len(statement)
        if len(invalid_lines) > _MAX_INVALID_LINES:
            raise InputError(f"{path} is not a TOML file.")
    return _normalize_keys(_parse_toml("\n".join(valid_lines))), invalid_lines


def _find_statement(lines: list[str]) -> list[str] | None:
    """Return the shortest prefix of `lines` that is valid TOML."""
    for line_count in range(1, len(lines) + 1):
        text = "\n".join(lines[:line_count])
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            if error.pos < len(text):  # more lines cannot repair it
                break
        else:
            return lines[:line_count]
    return None


def _parse_toml(text: str) -> dict[str, Any] | None:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return None


def _normalize_keys(value: Any) -> Any:
    """Return `value` with lower-case keys. Unlike `core.config.normalize_keys`, it accepts duplicates."""
    if isinstance(value, dict):
        return {key.strip().lower(): _normalize_keys(item) for key, item in value.items()}
    return [_normalize_keys(item) for item in value] if isinstance(value, list) else value
