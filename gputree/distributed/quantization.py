"""Finding the bin edges of a partitioned table, which equal those of the table in memory.

A column is summarized as *ranges* of its sort keys, each with its weight. The edge search runs on
those as if each range were two values. If it reads a range of more than one value, another pass
over the partitions subdivides that range. Once it reads only single values, its result is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from gputree.data.table import Table, gather_columns
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.sort_keys import MISSING_KEY64, compute_sort_keys64
from gputree_kernels.split.histogram.edges import find_edges
from gputree_kernels.split.histogram.ranges import (
    HIGH,
    LOW,
    N_ROWS,
    START,
    WEIGHT,
    summarize_ranges,
)

RANGES_PER_PASS = 2**19  # Shared by all columns, in each pass after the first.
INITIAL_SHIFT = 46  # 64 ranges per power of two.
MIN_SUBDIVISION_BITS = 3
COLUMN_BATCH_SIZE = 16

# For each column: ranges as rows of (low, high, shift), or a summary as `summarize_ranges` writes.
type RangeQueries = list[Array]
type RangeSummaries = list[Array]


def find_global_bin_edges(
    n_columns: int, max_bins: int, summarize: Callable[[RangeQueries], RangeSummaries]
) -> list[Array]:
    """Return each column's bin edges as 64-bit sort keys, equal to those of a fit in memory.

    `summarize` answers the queries with one pass over the partitions.
    """
    queries = [np.array([[-MISSING_KEY64, MISSING_KEY64 - 1, INITIAL_SHIFT]])] * n_columns
    resolved_ranges = [np.empty((5, 0), np.int64)] * n_columns
    edges: list[Array] = [np.empty((0, 2), np.int64)] * n_columns
    while any(map(len, queries)):
        for column, new_ranges in enumerate(summarize(queries)):
            if len(queries[column]):
                ranges = np.hstack([resolved_ranges[column], new_ranges])
                ranges = ranges[:, np.argsort(ranges[LOW], kind="stable")]
                edges[column], needs_subdivision = _estimate_edges(ranges, max_bins)
                resolved_ranges[column] = ranges[:, ~needs_subdivision]
                queries[column] = _subdivide_ranges(
                    ranges[:, needs_subdivision], RANGES_PER_PASS // n_columns
                )
    return edges


def _estimate_edges(ranges: Array, max_bins: int) -> tuple[Array, Array]:
    """Return the edges, and the mask of the ranges to subdivide before the edges are exact."""
    is_wide = ranges[LOW] < ranges[HIGH]
    is_endpoint = np.stack([is_wide, np.ones_like(is_wide)], axis=1).ravel()
    range_end_weights = ranges[WEIGHT].cumsum()
    sort_keys = ranges[[LOW, HIGH]].T.ravel()[is_endpoint].reshape(1, -1)
    cumulative_weights = (
        np.stack([range_end_weights - 1, range_end_weights], axis=1)
        .ravel()[is_endpoint]
        .reshape(1, -1)
    )
    edges, n_bins = np.empty((1, max_bins, 2), np.int64), np.empty(1, np.int64)
    is_visited = np.zeros(sort_keys.size, bool)
    CpuDevice(1).run(
        find_edges, 1, 0, sort_keys, cumulative_weights, MISSING_KEY64, edges, n_bins, is_visited
    )
    needs_subdivision = np.zeros(len(is_wide), bool)
    needs_subdivision[np.flatnonzero(is_endpoint)[is_visited] // 2] = True
    column_edges = np.concatenate([edges[0, : n_bins[0]], [[MISSING_KEY64, MISSING_KEY64]]])
    return column_edges, is_wide & (needs_subdivision | (sort_keys.size <= max_bins))


def _subdivide_ranges(ranges: Array, n_ranges: int) -> Array:
    subdivision_bits = max((n_ranges // max(ranges.shape[1], 1)).bit_length(), MIN_SUBDIVISION_BITS)
    span_bits = np.frexp((ranges[HIGH] - ranges[LOW]).astype(np.float64))[1]
    # A range with few samples is subdivided directly into single values.
    shifts = np.maximum(span_bits - subdivision_bits, 0) * (ranges[N_ROWS] > 2 << subdivision_bits)
    return np.stack([ranges[LOW], ranges[HIGH], shifts], axis=1)


def summarize_table(table: Table, weights: Array | None, queries: RangeQueries) -> RangeSummaries:
    """Summarize one partition's numeric columns. `weights` are its samples' integer weights."""
    summary = np.empty((5, table.n_rows), np.int64)
    summaries = [np.empty((5, 0), np.int64)] * len(queries)
    queried_columns = np.flatnonzero(list(map(len, queries)))
    for start in range(0, len(queried_columns), COLUMN_BATCH_SIZE):
        columns = queried_columns[start : start + COLUMN_BATCH_SIZE]
        for column, values in zip(columns, gather_columns(table, columns), strict=True):
            count = summarize_ranges(*_sort_column(values, weights), queries[column], summary)
            summaries[column] = summary[:, :count].copy()
    return summaries


def _sort_column(values: Array, weights: Array | None) -> tuple[Array, Array | None]:
    if weights is None:
        values.sort()
        return compute_sort_keys64(values), None
    sort_keys = compute_sort_keys64(values)
    order = CpuDevice(1).argsort(sort_keys)
    return sort_keys.take(order), np.append(0, weights.take(order).cumsum())


def merge_range_summaries(summaries: Sequence[RangeSummaries]) -> RangeSummaries:
    return [_merge_ranges(np.hstack(ranges)) for ranges in zip(*summaries, strict=True)]


def _merge_ranges(ranges: Array) -> Array:
    ranges = ranges.take(np.argsort(ranges[START], kind="stable"), axis=1)
    group_starts = np.flatnonzero(np.diff(ranges[START], prepend=ranges[START, :1] - 1))
    reducers = {
        START: np.minimum,
        LOW: np.minimum,
        HIGH: np.maximum,
        WEIGHT: np.add,
        N_ROWS: np.add,
    }
    return np.stack(
        [reducer.reduceat(ranges[row], group_starts) for row, reducer in reducers.items()]
    )
