"""Sorting and binning the columns of a CSC matrix on the CPU, into the bins of its dense form."""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Int32Array, Int64Array
from gputree_kernels.core.layout import LOW_HALF
from gputree_kernels.core.primitives import from_float_bits, to_int64, to_uint64
from gputree_kernels.core.sort_keys import MISSING_KEY64, to_sort_key32, to_sort_key64
from gputree_kernels.core.sorting import sort_indices, sort_keys
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import compile_for_cpu, device_function
from gputree_kernels.split.histogram.edges import find_edges
from gputree_kernels.split.histogram.thresholds import BinRanges


class SparseColumns(NamedTuple):
    """A CSC matrix without duplicates or stored zeros, and the integer weights of its rows."""

    starts: Int32Array
    rows: Int32Array
    values: Array
    row_weights: Int64Array  # Empty if all are 1.
    total_weight: int


class BinningScratch(NamedTuple):
    """Each array has a row per thread."""

    sorting: Int64Array
    keys: Int64Array  # A column's distinct values, with zero.
    cumulative_weights: Int64Array
    edges: Int64Array
    n_bins: Int64Array


@device_function
def _sort_column(values: Array, order: Int64Array, scratch: Int64Array) -> None:
    """Write the indices of `values` to `order`, by increasing value."""
    for index in range(len(order)):
        order[to_uint64(index)] = to_sort_key32(values[to_uint64(index)]) << 32 | index
    sort_keys(order, 0, len(order), 32, scratch)
    begin = 0
    while begin < len(order):
        end, key, is_sorted = begin, order[to_uint64(begin)] >> 32, True
        first_value = values[to_uint64(order[to_uint64(begin)] & LOW_HALF)]
        while end < len(order) and order[to_uint64(end)] >> 32 == key:
            order[to_uint64(end)] &= LOW_HALF
            is_sorted &= values[to_uint64(order[to_uint64(end)])] == first_value
            end += 1
        if not (is_sorted or math.isnan(first_value)):  # They differ only beyond float32.
            sort_indices(order, begin, end, values)
        begin = end


@device_function
def _get_row_weight(columns: SparseColumns, position: int) -> int:
    if len(columns.row_weights) == 0:
        return to_int64(1)
    return to_int64(columns.row_weights[to_uint64(columns.rows[to_uint64(position)])])


@device_function
def _list_distinct_values(
    columns: SparseColumns, start: int, order: Int64Array, keys: Int64Array, cumulative: Int64Array
) -> int:
    """List the sort keys and cumulative weights of the non-missing values. Return their count."""
    zero_weight, n_keys, weight = columns.total_weight, to_int64(0), to_int64(0)
    for position in range(start, start + len(order)):
        zero_weight -= _get_row_weight(columns, position)
    for index in range(len(order) + 1):
        position = start + order[to_uint64(index)] if index < len(order) else -1
        key = MISSING_KEY64 if position < 0 else to_sort_key64(columns.values[to_uint64(position)])
        if key > 0 and zero_weight > 0:
            weight, zero_weight = weight + zero_weight, 0
            keys[to_uint64(n_keys)], cumulative[to_uint64(n_keys)] = 0, weight
            n_keys += 1
        if key == MISSING_KEY64:
            break
        n_keys += to_int64(n_keys == 0 or keys[to_uint64(n_keys - 1)] != key)
        weight += _get_row_weight(columns, position)
        keys[to_uint64(n_keys - 1)], cumulative[to_uint64(n_keys - 1)] = key, weight
    return n_keys


@device_function
def _decode_sort_key(key: int) -> float:
    return from_float_bits(key) if key >= 0 else -from_float_bits(-key)


@device_function
def _write_ranges(
    column: int,
    group: ThreadGroup,
    columns: SparseColumns,
    order: Int64Array,
    ranges: BinRanges,
    scratch: BinningScratch,
) -> None:
    """Write a column's bin ranges. The bins that it does not need are NaN, as its last is."""
    thread, first = group.worker_id, to_int64(ranges.bin_offsets[column])
    max_bins = ranges.bin_offsets[column + 1] - first - 1
    keys, cumulative = scratch.keys[thread], scratch.cumulative_weights[thread]
    n_bins = _list_distinct_values(columns, columns.starts[column], order, keys, cumulative)
    is_merged, row = n_bins > max_bins, slice(thread, thread + 1)
    if is_merged:
        lists = scratch.keys[row, :n_bins], scratch.cumulative_weights[row, :n_bins]
        edges, counts = scratch.edges[row, :max_bins], scratch.n_bins[thread]
        find_edges(0, group, lists[0], lists[1], MISSING_KEY64, edges, counts, None)
        n_bins = counts[0]
    for index in range(max_bins + 1):
        low = high = math.nan
        if index < n_bins:
            low = _decode_sort_key(scratch.edges[thread, index, 0] if is_merged else keys[index])
            high = _decode_sort_key(scratch.edges[thread, index, 1]) if is_merged else low
        ranges.lowest[to_uint64(first + index)] = low
        ranges.highest[to_uint64(first + index)] = high


@device_function
def bin_column(
    column: int,
    group: ThreadGroup,
    columns: SparseColumns,
    has_ranges: bool,
    ranges: BinRanges,
    scratch: BinningScratch,
    entries: Int64Array,
    zero_bins: Int32Array,
) -> None:
    """Write a column's sorted entries and its zero bin, and its ranges unless `has_ranges`."""
    start, stop = columns.starts[column], columns.starts[column + 1]
    order, values = entries[start:stop], columns.values[start:stop]
    if start < stop:
        _sort_column(values, order, scratch.sorting[group.worker_id])
    if not has_ranges:
        _write_ranges(column, group, columns, order, ranges, scratch)
    bin_index, missing_bin = (
        to_int64(ranges.bin_offsets[column]),
        ranges.bin_offsets[column + 1] - 1,
    )
    zero_bin = bin_index
    while zero_bin + 1 < missing_bin and ranges.highest[to_uint64(zero_bin)] < 0:
        zero_bin += 1
    zero_bins[column] = zero_bin
    for position in range(len(order)):
        index = to_uint64(order[to_uint64(position)])
        while ranges.highest[to_uint64(bin_index)] < values[index]:
            bin_index += 1
        entry_bin = to_int64(missing_bin) if math.isnan(values[index]) else bin_index
        order[to_uint64(position)] = entry_bin << 32 | columns.rows[to_uint64(start) + index]


@compile_for_cpu
def write_row_bins(entries: Int64Array, cursors: Int32Array, row_bins: Int32Array) -> None:
    """Transpose the entries. `cursors` starts at each row's offset."""
    for entry in entries:
        row = to_uint64(entry & LOW_HALF)
        row_bins[to_uint64(cursors[row])] = entry >> 32
        cursors[row] += 1
