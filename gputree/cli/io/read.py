"""Reading a file of any supported format into an `InputTable`."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from gputree.cli.console import InputError, print_note
from gputree.cli.io.header import normalize_column_name
from gputree.cli.io.ml_formats import is_libsvm_file, list_dense_columns, read_arff, read_libsvm
from gputree.cli.options import FileOptions
from gputree.cli.parsing.numbers import parse_numbers
from gputree.data.text_normalization import normalize_text

if TYPE_CHECKING:
    from gputree.data.adapters.sparse import SparseFrame

MAX_DENSE_LIBSVM_VALUES = 2**22
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
LIBSVM_SUFFIXES = (".libsvm", ".svm", ".svmlight")
_POLARS_PATTERN = re.compile(r"\^.*\$")
_TOTAL_PATTERN = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|合计|总计|合計|итого):?")


class InputTable(NamedTuple):
    """A file's columns, before their text is parsed."""

    frame: pl.DataFrame
    separator: str | None = None  # Only for delimited text.
    is_libsvm: bool = False
    sparse_features: SparseFrame | None = None  # A LibSVM file's columns that `frame` omits.

    def make_dense(self) -> InputTable:
        if self.sparse_features is None:
            return self
        frame = self.frame.hstack(list_dense_columns(self.sparse_features))
        return self._replace(frame=frame, sparse_features=None)


def read_file(
    path: Path,
    options: FileOptions,
    text_columns: Sequence[str] | None = None,
    keeps_sparse: bool = False,
) -> InputTable:
    """Read `path` in the format that its extension implies.

    If `text_columns` is None, all text is returned verbatim. Otherwise the columns that it does not
    list may be converted to floats. With `keeps_sparse`, a large LibSVM file has `sparse_features`.
    """
    if path.suffix.lower() in PARQUET_SUFFIXES:
        table = InputTable(_read_parquet(path))
    elif path.suffix.lower() in WORKBOOK_SUFFIXES:
        from gputree.cli.io.workbook import read_workbook

        table = InputTable(_assemble_frame(*read_workbook(path, options)))
    elif path.suffix.lower() == ".arff":
        table = InputTable(read_arff(path, options.encoding))
    elif path.suffix.lower() in LIBSVM_SUFFIXES or is_libsvm_file(path):
        labels, features = read_libsvm(path)
        table = InputTable(labels.to_frame(), is_libsvm=True, sparse_features=features)
        if not keeps_sparse or math.prod(features.shape) <= MAX_DENSE_LIBSVM_VALUES:
            table = table.make_dense()
    else:
        from gputree.cli.io.delimited import read_delimited

        is_all_text = (
            text_columns is None or bool(options.missing_values) or options.decimal_mark == ","
        )
        text_keys = set(map(normalize_column_name, text_columns or ()))
        names, columns, separator = read_delimited(
            path,
            options,
            lambda name: is_all_text or not name or normalize_column_name(name) in text_keys,
        )
        table = InputTable(_assemble_frame(names, columns), separator)
    _check_column_names(table.frame.columns)
    if table.frame.is_empty():
        raise InputError(f"{str(path)!r} has no rows of data.")
    return table


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        with open(path, "rb") as file:  # Polars would interpret a path as a glob or a URL.
            table = pl.read_parquet(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{str(path)!r} is not a readable Parquet file: {error}") from None
    return table


def _check_column_names(names: list[str]) -> None:
    for name in filter(_POLARS_PATTERN.fullmatch, names):
        raise InputError(
            f"Rename the column {name!r}: Polars interprets it as a regular expression."
        )


def _assemble_frame(names: list[str], columns: list[pl.Series]) -> pl.DataFrame:
    """Build a data frame without empty rows, unnamed empty columns or a final row of totals."""
    _check_column_names(names)
    columns_by_name = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True), 1):
        if name or _is_non_empty(column).any():
            columns_by_name[name or make_unique_name(f"column {position}", names)] = column
    frame = pl.DataFrame(columns_by_name)
    is_non_empty = _is_non_empty(frame.to_series(0))
    for column in frame.get_columns()[1:]:
        if is_non_empty.all():
            break
        is_non_empty |= _is_non_empty(column)
    if frame.width == 1:  # An empty line is then a missing value, except at the end.
        is_non_empty = is_non_empty.cum_sum(reverse=True) > 0
    frame = frame if is_non_empty.all() else frame.filter(is_non_empty)
    if frame.height > 2 and _has_totals_row(frame):
        print_note("Dropped the last row, which holds totals.")
        return frame.head(-1)
    return frame


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    while name in existing_names:
        name += "_"
    return name


def _is_non_empty(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_not_null()
    return (column.str.strip_chars() != "").fill_null(False)


def _has_totals_row(table: pl.DataFrame) -> bool:
    """Return whether the last row has a label such as "Total", and holds some column's sum."""
    if not any(
        isinstance(cell, str) and _TOTAL_PATTERN.fullmatch(normalize_text(cell))
        for cell in table.row(-1)
    ):
        return False
    for column in table.select(pl.selectors.string() | pl.selectors.numeric()):
        text = column.cast(pl.String).str.strip_chars()
        for numbers in (parse_numbers(text, mark).cast(pl.Float64) for mark in (".", ",")):
            if numbers[-1] and math.isclose(numbers[-1], numbers.head(-1).sum(), rel_tol=1e-4):
                return True
    return False
