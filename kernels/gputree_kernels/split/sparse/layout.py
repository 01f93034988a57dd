"""The memory layout of a binned sparse table, and lookups in its rows."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Int32Array, Int64Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import device_function

COARSE_BITS = 4
# The columns of a slot.
NODE_KEY, FIRST_STATISTIC, SECOND_STATISTIC = range(SLOT_LENGTH := 3)


class SparseBins(NamedTuple):
    """The bins of the stored values, by column and by row."""

    entries: Int64Array
    column_starts: Int32Array
    row_bins: Int32Array  # Increasing within each row.
    row_starts: Int32Array
    bin_offsets: Int32Array  # Each column's first bin, then the total. Its last is the missing bin.
    zero_bins: Int32Array
    coarse_columns: Int32Array  # The column of each bin that is a multiple of 2**COARSE_BITS.


@device_function
def find_bin_column(table: SparseBins, bin_index: int) -> int:
    column = to_int64(table.coarse_columns[to_uint64(bin_index >> COARSE_BITS)])
    while table.bin_offsets[to_uint64(column + 1)] <= bin_index:
        column += 1
    return column


@device_function
def find_row_element(row_starts: Array, indices: Array, row: int, low: int, high: int) -> int:
    """Return the position of the row's element with an index in `low:high`, or -1."""
    position = to_int64(row_starts[to_uint64(row)])
    count = row_starts[to_uint64(row + 1)] - position
    if count == 0:
        return to_int64(-1)
    while count > 1:
        half = count >> 1
        position += half * to_int64(indices[to_uint64(position + half)] < high)
        count -= half
    return position if low <= indices[to_uint64(position)] < high else to_int64(-1)


@device_function
def get_row_bin(table: SparseBins, row: int, column: int) -> int:
    low, high = table.bin_offsets[to_uint64(column)], table.bin_offsets[to_uint64(column + 1)]
    position = find_row_element(table.row_starts, table.row_bins, row, low, high)
    if position < 0:
        return to_int64(table.zero_bins[to_uint64(column)])
    return to_int64(table.row_bins[to_uint64(position)])
