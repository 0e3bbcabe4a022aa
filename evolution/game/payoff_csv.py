"""Reads and writes a payoff matrix as a CSV file whose rows and columns are labelled with strategies."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from messor.core.csv_reader import Cell, Row, is_number, parse_numbers, read_sheet
from messor.core.errors import InputError
from messor.core.files import write_csv
from messor.evolution.game.experiment import MAX_PAYOFF, MAX_STRATEGIES

_MAX_BYTES = 1_000_000


def write_payoffs(path: Path, names: list[str], payoffs: NDArray[np.float64]) -> None:
    """Write (strategies, strategies) `payoffs` to `path`, with `names` on its rows and columns."""
    rows = zip(names, payoffs.tolist(), strict=True)
    write_csv(path, [{"": name, **dict(zip(names, row, strict=True))} for name, row in rows])


def read_payoffs(path: Path) -> tuple[list[str], NDArray[np.float64]]:
    """Return the strategies' names in row order, and their (strategies, strategies) payoffs.

    Each entry is the payoff of the row's strategy against the column's. Titles, notes and columns of remarks
    are ignored. Raises InputError for a file that is incomplete or ambiguous.
    """
    sheet = read_sheet(path, _MAX_BYTES)
    header, payoff_rows = _split_header(sheet.rows, path)
    labels = [row.nonempty_cells[0] for row in payoff_rows]
    _check_no_blank_strategy(sheet.rows, header, path)
    remark_columns = {
        heading.column
        for heading in header.nonempty_cells
        if _normalize_name(heading) not in map(_normalize_name, labels)
        and not any(is_number(row.get_cell(heading.column).text) for row in payoff_rows)
    }
    columns = _find_columns(
        [heading for heading in header.nonempty_cells if heading.column not in remark_columns], labels, path
    )
    for row in payoff_rows:
        for cell in row.nonempty_cells[1:]:
            if cell.column not in {*columns, *remark_columns}:
                raise InputError(f"{path}, line {row.line}: {cell.text!r} stands under no strategy's name.")
    cells = [row.get_cell(column) for row in payoff_rows for column in columns]
    payoffs = np.reshape(parse_numbers(sheet, cells), (len(payoff_rows), -1))
    if np.abs(payoffs).max() > MAX_PAYOFF:
        raise InputError(
            f"{path}: a payoff is beyond the limit of {MAX_PAYOFF:g} either way. Scale them down."
        )
    return [label.text for label in labels], payoffs


def _check_no_blank_strategy(rows: list[Row], header: Row, path: Path) -> None:
    """Raise InputError for a row that names a column and has no payoffs, which would pass for a note."""
    column_names = {_normalize_name(cell) for cell in header.nonempty_cells if cell.column > 0}
    for row in rows:
        if (
            row.line > header.line
            and len(row.nonempty_cells) == 1
            and _normalize_name(row.nonempty_cells[0]) in column_names
        ):
            raise InputError(
                f"{path}, line {row.line}: the strategy {row.nonempty_cells[0].text!r} has no payoffs. "
                "Fill in its row and column, or remove both."
            )


def _normalize_name(cell: Cell) -> str:
    """Return the text of `cell` without differences in case and whitespace."""
    return " ".join(cell.text.casefold().split())


def _split_header(rows: list[Row], path: Path) -> tuple[Row, list[Row]]:
    """Return the header row and the payoff rows below it.

    The header is the row that names the most rows below it. A row with one cell is a title or a note.
    """
    rows = [row for row in rows if len(row.nonempty_cells) > 1]
    labels_below: set[str] = set()
    scores = []
    for row in reversed(rows):
        # Payoffs can repeat by chance, but a row of them has a number where a header has its corner.
        is_payoff_row = (
            is_number(row.nonempty_cells[0].text)
            and row.nonempty_cells[0].column == rows[-1].nonempty_cells[0].column
        )
        scores.append(
            0 if is_payoff_row else len({_normalize_name(cell) for cell in row.nonempty_cells} & labels_below)
        )
        labels_below.add(_normalize_name(row.nonempty_cells[0]))
    if not any(scores):
        raise InputError(
            f"{path} has no header that names its rows. Put the strategies' names above the columns, and the "
            "same names at the start of the rows."
        )
    header_index = int(np.argmax(scores[::-1]))
    if not 2 <= (row_count := len(rows) - header_index - 1) <= MAX_STRATEGIES:
        raise InputError(f"{path} has {row_count} rows of payoffs. Use 2 to {MAX_STRATEGIES} strategies.")
    return rows[header_index], rows[header_index + 1 :]


def _find_columns(headings: list[Cell], labels: list[Cell], path: Path) -> list[int]:
    """Return the column index of each row label's strategy. Raises InputError unless the names match."""
    keys = [_normalize_name(label) for label in labels]
    # R's write.table leaves out the corner.
    is_corner_omitted = (
        len(headings) == len(labels)
        and headings[0].column == labels[0].column
        and _normalize_name(headings[0]) in keys
    )
    shift = 1 if is_corner_omitted else 0
    headings = [heading for heading in headings if heading.column + shift > labels[0].column]
    for cells, other_cells, noun, other_noun in (
        (labels, headings, "row", "column"),
        (headings, labels, "column", "row"),
    ):
        names = [_normalize_name(cell) for cell in cells]
        for cell in cells:
            if names.count(_normalize_name(cell)) > 1:
                raise InputError(f"{path}: two {noun}s are called {cell.text!r}. Rename or remove one.")
            if _normalize_name(cell) not in map(_normalize_name, other_cells):
                raise InputError(
                    f"{path}, line {cell.line}: the {noun} {cell.text!r} "
                    f"has no {other_noun} of that name. "
                    f"The {other_noun}s are: {', '.join(other.text for other in other_cells)}. "
                    "Make the names agree."
                )
    columns_by_name = {_normalize_name(heading): heading.column + shift for heading in headings}
    return [columns_by_name[key] for key in keys]
