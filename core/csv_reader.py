"""Reads CSV files with any common separator, and parses numbers with either decimal mark."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from messor.core.errors import InputError
from messor.core.files import FORMULA_STARTS, read_text

SEPARATORS = "\t;|,"
# The separator is detected from this many characters at the start of the file.
_SAMPLE_LENGTH = 20_000
# An integer with the thousands separator {0}.
_GROUPED_INTEGER = r"[+-]?[1-9]\d{{0,2}}(?:\{0}\d{{3}})+"
# For each decimal mark, the pattern of the numbers that are valid with it.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"{_GROUPED_INTEGER.format(grouping_mark)}(?:\{mark}\d*)?|[+-]?(?:\d+(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, grouping_mark in (".,", ",.")
}
# The apostrophe that `write_rows` puts before text that resembles a formula.
_FORMULA_ESCAPE = re.compile(rf"^'(?=[{re.escape(''.join(FORMULA_STARTS))}])")
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
# A space or an apostrophe that separates thousands.
_DIGIT_GROUP_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")


class Cell(NamedTuple):
    """The text of a cell, and its position in the file."""

    line: int  # from 1
    column: int  # from 0
    text: str


class Row(NamedTuple):
    """The stripped texts of a row's cells, and its line number."""

    line: int
    texts: list[str]

    def get_cell(self, column: int) -> Cell:
        """Return the cell at the index `column`, which is empty if the row is shorter."""
        return Cell(self.line, column, self.texts[column] if column < len(self.texts) else "")

    @property
    def nonempty_cells(self) -> list[Cell]:
        return [Cell(self.line, column, text) for column, text in enumerate(self.texts) if text]


class Sheet(NamedTuple):
    """A CSV file that is split into rows and cells."""

    path: Path
    separator: str
    rows: list[Row]  # without empty rows


def read_sheet(path: Path, max_bytes: int) -> Sheet:
    """Read the CSV file `path`. Raises InputError if it is unreadable, invalid or larger than `max_bytes`."""
    text = read_text(path, "CSV", max_bytes)
    separator = _detect_separator(text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [
            Row(reader.line_num, [_FORMULA_ESCAPE.sub("", cell.strip()) for cell in cells])
            for cells in reader
        ]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: this is not CSV ({error}).") from None
    return Sheet(path, separator, [row for row in rows if any(row.texts)])


def _detect_separator(text: str) -> str:
    """Return the separator that yields the most numbers. The comma, which numbers can contain, loses ties."""
    sample = text[:_SAMPLE_LENGTH]
    return max(SEPARATORS, key=lambda separator: (_count_numbers(sample, separator), separator in text))


def _count_numbers(text: str, separator: str) -> int:
    """Return the number of numeric cells in the lines of `text` that contain `separator`."""
    cells = (
        cell.strip('" ') for line in text.splitlines() if separator in line for cell in line.split(separator)
    )
    return sum(map(is_number, cells))


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return any(pattern.fullmatch(_normalize_number(text)) for pattern in _NUMBER_PATTERNS.values())


def _normalize_number(text: str) -> str:
    """Return `text` without spaces or apostrophes between thousands, and with an ASCII minus sign."""
    return _DIGIT_GROUP_SPACE.sub("", text).replace("\u2212", "-")


def parse_numbers(sheet: Sheet, cells: Sequence[Cell]) -> list[float]:
    """Return the values of `cells`, which must all use the same decimal mark.

    Raises InputError, which names the cell, for text that is not a finite, unambiguous number.
    """
    if sheet.separator == "," and (values := _parse_plain_numbers(cells)):
        return values
    texts = [_normalize_number(cell.text) for cell in cells]
    thousands_separator = "," if _detect_decimal_mark(sheet, cells, texts) == "." else "."
    values = [float(text.replace(thousands_separator, "").replace(",", ".")) for text in texts]
    for cell, value in zip(cells, values, strict=True):
        if math.isinf(value):
            raise InputError(f"{describe_cell(sheet, cell)}: {cell.text[:40]!r} is too large.")
    return values


def _detect_decimal_mark(sheet: Sheet, cells: Sequence[Cell], texts: Sequence[str]) -> str:
    """Return the decimal mark with which all `texts`, the normalized texts of `cells`, are numbers.

    Raises InputError if there is none, or if both marks are valid and give different values.
    """
    first_mismatches = {
        mark: next((index for index, text in enumerate(texts) if not pattern.fullmatch(text)), None)
        for mark, pattern in _NUMBER_PATTERNS.items()
    }
    valid_marks = [mark for mark, index in first_mismatches.items() if index is None]
    if not valid_marks:
        cell = cells[max(index or 0 for index in first_mismatches.values())]
        reason = f"{cell.text!r} is not a number like the others" if cell.text else "the cell is empty"
        raise InputError(f"{describe_cell(sheet, cell)}: {reason}. Write a plain number, such as 1250.5.")
    if len(valid_marks) > 1:
        ambiguous_marks = "," if sheet.separator == "," else ",."
        for cell, text in zip(cells, texts, strict=True):
            if any(mark in text for mark in ambiguous_marks):
                raise InputError(
                    f"{describe_cell(sheet, cell)}: {cell.text!r} could have a decimal mark "
                    "or a thousands separator. Save the numbers without separators, "
                    "and with other than three decimals."
                )
    return valid_marks[0]


def _parse_plain_numbers(cells: Sequence[Cell]) -> list[float] | None:
    """Return the values of `cells` quickly if all are finite and written as a program would, else None."""
    texts = [cell.text for cell in cells]
    if not _PLAIN_CHARACTERS.fullmatch("".join(texts)):
        return None
    try:
        values = list(map(float, texts))
    except ValueError:
        return None
    return values if all(map(math.isfinite, values)) else None


def describe_cell(sheet: Sheet, cell: Cell) -> str:
    """Return the file, line and column of `cell`, for a message."""
    return f"{sheet.path}, line {cell.line}, column {cell.column + 1}"
