"""Named columns of a CSV table, without the titles, remarks and totals that people add to it."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from messor.core.angles import Floats
from messor.core.csv_reader import SEPARATORS, Row, Sheet, describe_cell, is_number, parse_numbers, read_sheet
from messor.core.errors import InputError

_MAX_ROWS_ABOVE_HEADER = 100
_SUMMARY_LABEL = re.compile(
    r"((grand|sub) ?)?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|count|sd|st ?d(ev)?):?", re.I
)
_SPREADSHEET_ERROR = re.compile(r"#(#+|N/A|[A-Z/0]+[!?])")
_INTEGER = re.compile(r"[+-]?\d+")


class Columns(NamedTuple):
    """The line number of each data row, and the columns by name."""

    lines: list[int]
    numbers: dict[str, Floats]
    texts: dict[str, list[str]]


def read_columns(
    path: Path,
    max_bytes: int,
    numeric: Sequence[str],
    texts: Sequence[str] = (),
    optional: Sequence[str] = (),
    nullable: Sequence[str] = (),
) -> Columns:
    """Read the `numeric` and `texts` columns of a CSV file.

    The header is the first row with all names that are not `optional`. An empty numeric cell is NaN in a
    `nullable` column, and 0 in another optional one. Raises InputError, which names the line, for a row
    that cannot be read unambiguously.
    """
    sheet = read_sheet(path, max_bytes)
    required_names = [name for name in (*texts, *numeric) if name not in optional]
    header_index, indices = _find_header(sheet, required_names, optional)
    header, *rows = sheet.rows[header_index:]
    numeric_indices = {name: index for name, index in indices.items() if name in numeric}
    text_indices = {name: index for name, index in indices.items() if name not in numeric}
    required_indices = [index for name, index in numeric_indices.items() if name not in optional]

    rows = [row for row in rows if not _is_remark(sheet, row, header)]
    rows = _remove_comments(sheet, rows, required_indices, text_indices.values())
    rows = _remove_summaries(rows)
    if not rows:
        raise InputError(f"{path} has no rows below its header.")
    _check_alignment(sheet, rows, header, max(indices.values()))

    defaults = dict.fromkeys(optional, 0.0) | dict.fromkeys(nullable, math.nan)
    cells = [row.get_cell(index) for index in numeric_indices.values() for row in rows]
    column_names = [name for name in numeric_indices for _ in rows]
    is_parsed = [
        bool(cell.text) or name not in defaults for cell, name in zip(cells, column_names, strict=True)
    ]
    values = np.repeat([defaults.get(name, math.nan) for name in numeric_indices], len(rows))
    values[is_parsed] = parse_numbers(sheet, list(itertools.compress(cells, is_parsed)))
    return Columns(
        [row.line for row in rows],
        dict(zip(numeric_indices, values.reshape(-1, len(rows)), strict=True)),
        {name: _get_texts(sheet, rows, index) for name, index in text_indices.items()},
    )


def _normalize_header(row: Row) -> list[str]:
    return [re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_") for text in row.texts]


def _find_header(
    sheet: Sheet, required_names: Sequence[str], optional_names: Sequence[str]
) -> tuple[int, dict[str, int]]:
    """Return the index of the header among the rows, and the column index of each name that it has."""
    candidates = [_normalize_header(row) for row in sheet.rows[:_MAX_ROWS_ABOVE_HEADER]]
    header = max(candidates, key=lambda names: len({*required_names} & {*names}), default=[])
    if missing_names := [name for name in required_names if name not in header]:
        raise InputError(
            f"{sheet.path} has no column {', '.join(missing_names)}. "
            f"Its header needs: {', '.join(required_names)}."
        )
    indices = {name: header.index(name) for name in (*required_names, *optional_names) if name in header}
    if duplicate_names := [name for name in indices if header.count(name) > 1]:
        raise InputError(f"{sheet.path} has two columns {duplicate_names[0]}. Remove one.")
    return candidates.index(header), indices


def _get_label(row: Row) -> str:
    """Return the text of the first cell that is not empty."""
    return next(filter(None, row.texts))


def _is_remark(sheet: Sheet, row: Row, header: Row) -> bool:
    """Return whether `row` is a single cell of text, or the header of a table that was appended."""
    label = _get_label(row)
    if len(row.texts) - row.texts.count("") > 1:
        is_header_label = label.casefold() == _get_label(header).casefold()
        return is_header_label and _normalize_header(row) == _normalize_header(header)
    for separator in SEPARATORS:
        if (
            not label.startswith("#")
            and sum(is_number(field.strip()) for field in label.split(separator)) > 1
        ):
            raise InputError(
                f"{sheet.path}, line {row.line}: the values {label!r} are in one cell. "
                f"Separate them by {sheet.separator!r}, as in the other rows."
            )
    return not is_number(label)


def _remove_comments(
    sheet: Sheet, rows: list[Row], numeric_indices: Sequence[int], text_indices: Collection[int]
) -> list[Row]:
    """Remove the rows that start with "#", unless it belongs to a name such as "#1" or to an error value."""
    data_rows = []
    marked_rows = []
    for row in rows:
        label = _get_label(row)
        if not label.startswith("#") or _SPREADSHEET_ERROR.fullmatch(label):
            data_rows.append(row)
        elif row.texts.index(label) not in numeric_indices and all(
            is_number(row.get_cell(index).text) for index in numeric_indices
        ):
            marked_rows.append(row)
    if not data_rows:
        return marked_rows
    labels = {_get_label(row).casefold() for row in data_rows} if marked_rows else set()
    for row in marked_rows:
        cell = row.nonempty_cells[0]
        name = cell.text.lstrip("# ")
        is_comment = name.casefold() in labels or (not name and cell.column not in text_indices)
        if not is_comment:
            raise InputError(
                f'{describe_cell(sheet, cell)}: {cell.text!r} could be a name or a comment. Remove the "#", '
                "or delete the row."
            )
    return data_rows


def _remove_summaries(rows: list[Row]) -> list[Row]:
    """Remove rows such as "Total". A label that several rows share, such as a robot "Max", is a name."""
    label_counts = Counter(_get_label(row).casefold() for row in rows)
    summary_labels = {
        label for label, count in label_counts.items() if count == 1 and _SUMMARY_LABEL.fullmatch(label)
    }
    return [row for row in rows if _get_label(row).casefold() not in summary_labels]


def _check_alignment(sheet: Sheet, rows: list[Row], header: Row, last_used_index: int) -> None:
    """Raise InputError for a row whose values may be in the wrong columns, as after a decimal comma."""
    header_width = len(header.texts)
    usual_width = max(last_used_index + 1, min(header_width, *(len(row.texts) for row in rows)))
    for row in rows:
        if len(row.texts) <= usual_width:
            continue
        has_unnamed_number = any(map(is_number, row.texts[header_width:]))
        may_have_decimal_comma = (
            sheet.separator == ","
            and is_number(row.texts[last_used_index + 1])
            and any(
                _INTEGER.fullmatch(integer_part) and fraction.isdigit()
                for integer_part, fraction in itertools.pairwise(row.texts[: last_used_index + 2])
            )
        )
        if has_unnamed_number or may_have_decimal_comma:
            raise InputError(
                f"{sheet.path}, line {row.line}: the row has {len(row.texts)} cells; expected {usual_width}. "
                "If a number contains a comma, write it with a decimal point and no thousands separator. "
                "Otherwise give every column a name, and every row all columns."
            )


def _get_texts(sheet: Sheet, rows: list[Row], index: int) -> list[str]:
    """Return the texts of the column `index`. Raises InputError for an empty cell."""
    cells = [row.get_cell(index) for row in rows]
    for cell in cells:
        if not cell.text:
            raise InputError(f"{describe_cell(sheet, cell)}: the cell is empty. Fill it in.")
    return [cell.text for cell in cells]
