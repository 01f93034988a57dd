"""`--offset`: the column that boosting adds to its raw predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from gputree.cli.console import InputError
from gputree.cli.io.header import find_columns
from gputree.cli.io.read import InputTable
from gputree.cli.options import FileOptions
from gputree.cli.parsing.columns import ColumnReader
from gputree_kernels.core.arrays import Array


def make_offset_arguments(offsets: Array | None, rows: slice = slice(None)) -> dict[str, Array]:
    """Return the keyword arguments that pass the `offsets` of `rows`, if there are any."""
    return {} if offsets is None else {"offset": offsets[rows]}


def read_offset_column(reader: ColumnReader, name: str, is_used: Array | bool = True) -> Array:
    """Return the offsets of the rows that `is_used` selects."""
    column = reader.read_numeric(name)
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise InputError(f"The offset column, {name!r}, holds {column.dtype} values, not numbers.")
    offsets = column.cast(pl.Float64).to_numpy()
    if len(invalid_rows := np.flatnonzero(~np.isfinite(offsets) & is_used)):
        raise InputError(
            f"The offset column, {name!r}, is missing or infinite in row {invalid_rows[0] + 1:,} "
            "of the data."
        )
    return offsets if is_used is True else offsets[is_used]


def check_offset_support(is_boosting: bool, n_classes: int) -> None:
    if not is_boosting:
        raise InputError("--offset needs a boosting model.")
    if n_classes > 2:
        raise InputError("--offset is one column, so it needs regression or two classes.")


def read_model_offsets(
    model: Any, table: InputTable, options: FileOptions, name: str | None
) -> Array | None:
    """Return the column `name`, or else the offset column that the model was fitted with."""
    training_file, purpose = model.schema_.training_file, "for --offset"
    if name is None:
        name, purpose = (
            training_file and training_file.offset,
            "for the offset (or pass --no-offset)",
        )
    if name is None:
        return None
    check_offset_support(hasattr(model, "baseline_"), len(getattr(model, "classes_", ())))
    (name,) = find_columns([name], table.frame.columns, purpose)
    return read_offset_column(ColumnReader(table, options, training_file), name)
