"""Copying rows of a CSR matrix into a reusable dense table."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import to_uint64
from gputree_kernels.jit import compile_for_cpu


@compile_for_cpu
def add_rows(starts: Array, columns: Array, values: Array, column_map: Array, table: Array) -> None:
    """Add each value to its row, in the column given by `column_map`. Duplicates are summed."""
    last_column = to_uint64(len(column_map) - 1)
    for row in range(len(starts) - 1):
        dense_row = table[row]
        for index in range(to_uint64(starts[row]), to_uint64(starts[row + 1])):
            dense_row[column_map[min(to_uint64(columns[index]), last_column)]] += values[index]


@compile_for_cpu
def clear_rows(starts: Array, columns: Array, column_map: Array, table: Array) -> None:
    """Reset the elements that `add_rows` wrote to zero."""
    last_column = to_uint64(len(column_map) - 1)
    for row in range(len(starts) - 1):
        dense_row = table[row]
        for index in range(to_uint64(starts[row]), to_uint64(starts[row + 1])):
            dense_row[column_map[min(to_uint64(columns[index]), last_column)]] = 0
