"""Spreadsheets, read by calamine."""

from __future__ import annotations

from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from gputree.cli.console import InputError, format_values, print_note
from gputree.cli.io.header import HEADER_SEARCH_ROWS, find_header
from gputree.cli.options import FileOptions
from gputree.cli.parsing.numbers import downcast_to_integers


def read_workbook(path: Path, options: FileOptions) -> tuple[list[str], list[pl.Series]]:
    """Return the column names and the columns of one sheet."""
    try:
        with open(path, "rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        supports_merges = path.suffix.lower() != ".ods"  # calamine cannot read them from ODS.
        sheet = workbook.get_sheet_by_name(
            _select_sheet(workbook, options.sheet), load_merged_cells=supports_merges
        )
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise InputError(f"{str(path)!r} is not a readable workbook: {error}.") from None
    top_rows = [list(map(_format_cell, row)) for row in rows[:HEADER_SEARCH_ROWS]]
    data_start, names = find_header(top_rows, options.has_header)
    if options.has_header:  # An unnamed column may have its first value below `top_rows`.
        names += [""] * (len(rows[0]) - len(names))
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges if supports_merges else []:
        # A merged cell stores its value only in its first row.
        if first_row >= data_start and column < len(names):
            for row in rows[first_row + 1 : last_row + 1]:
                row[column] = rows[first_row][column]
    columns = [_build_column(cells[data_start:]) for cells in zip(*rows, strict=True)]
    return names, columns[: len(names)]


def _select_sheet(workbook: CalamineWorkbook, requested: str | None) -> str:
    names = workbook.sheet_names
    if requested in names:
        return requested
    visible = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible
    ]
    if requested is not None or not visible:
        raise InputError(f"--sheet must name one of the workbook's sheets: {format_values(names)}.")
    if len(visible) > 1:
        print_note(
            f"Read the sheet {visible[0]!r}. --sheet selects another: {format_values(visible[1:])}."
        )
    return visible[0]


def _build_column(cells: tuple[object, ...]) -> pl.Series:
    """Return a typed column if all cells have one type, and otherwise text, as in a CSV file."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        return downcast_to_integers(pl.Series(values, dtype=pl.Float64))
    if types in ({bool}, {date}, {datetime}, {timedelta}):
        return pl.Series(values)
    return pl.Series([_format_cell(cell) or None for cell in cells], dtype=pl.String)


def _format_cell(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
