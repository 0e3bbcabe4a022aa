"""What all tables of measurements share: their origin, and the identity of the names in them."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from messor.core.csv_columns import Columns, read_columns
from messor.core.errors import InputError
from messor.core.files import write_rows

MAX_TABLE_BYTES = 50_000_000
MAX_NAME_LENGTH = 200
_ORIGIN_COLUMN = "calibrated_on"
_MAX_MAGNITUDE = 1e12  # squares of larger values would ruin a fit

type Origin = Literal["real", "virtual"]


def read_table(
    path: Path,
    numeric: Sequence[str],
    texts: Sequence[str] = (),
    optional: Sequence[str] = (),
    nullable: Sequence[str] = (),
    max_bytes: int = MAX_TABLE_BYTES,
) -> tuple[Columns, Origin]:
    """Return the columns of a CSV file, as `read_columns` does, and whether real robots were measured."""
    table = read_columns(
        path, max_bytes, numeric, (*texts, _ORIGIN_COLUMN), (*optional, _ORIGIN_COLUMN), nullable
    )
    for name, column in table.numbers.items():
        check_rows(path, table, name, np.abs(column) > _MAX_MAGNITUDE, "That is too large for a measurement.")
    for name, cells in table.texts.items():
        for line, text in zip(table.lines, cells, strict=True):
            if len(text) > MAX_NAME_LENGTH:
                raise InputError(f"{path}, line {line}: {name} has over {MAX_NAME_LENGTH} characters.")
    return table, get_common_origin(map(str.lower, table.texts.get(_ORIGIN_COLUMN, ["real"])), path)


def write_table(path: Path, columns: Mapping[str, NDArray[Any]], origin: Origin) -> None:
    """Write `columns` and their `origin` to a CSV file. NaN becomes an empty cell."""
    cells = [
        (np.where(np.isnan(column), None, column) if column.dtype.kind == "f" else column).tolist()  # type: ignore[call-overload]
        for column in columns.values()
    ]
    write_rows(path, [*columns, _ORIGIN_COLUMN], ([*row, origin] for row in zip(*cells, strict=True)), 12)


def check_rows(path: Path, table: Columns, name: str, is_invalid: NDArray[np.bool_], advice: str) -> None:
    """Raise InputError for the first row in which the numeric column `name` is invalid."""
    if is_invalid.any():
        index = int(np.argmax(is_invalid))
        raise InputError(
            f"{path}, line {table.lines[index]}: {name} is {table.numbers[name][index]:g}. {advice}"
        )


def get_common_origin(origins: Iterable[str], source: object) -> Origin:
    """Return the one value among `origins`. Raises InputError, which names `source`, if they differ."""
    match sorted(set(origins)):
        case ["real"]:
            return "real"
        case ["virtual"]:
            return "virtual"
        case values:
            raise InputError(
                f"{source}: {_ORIGIN_COLUMN} is {' and '.join(map(repr, values[:5]))}. All measurements of "
                "one fit must be 'real', or all 'virtual'."
            )


def normalize_name(name: str) -> str:
    """Return the form in which names that differ only in letter case, width or spacing are equal."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def merge_spellings(names: Sequence[str]) -> NDArray[np.str_]:
    """Return `names`, with each replaced by the first one that equals it under `normalize_name`."""
    first_spellings: dict[str, str] = {}
    spellings = {
        name: first_spellings.setdefault(normalize_name(name), name) for name in dict.fromkeys(names)
    }
    return np.array([spellings[name] for name in names])
