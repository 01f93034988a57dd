"""Quantization of a sparse table on the host, into the bins that its dense form would have."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gputree.data.table import Table
from gputree.training.quantization import SampleCounts
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.core.sorting import get_sort_scratch_length
from gputree_kernels.split.histogram.thresholds import BinRanges
from gputree_kernels.split.sparse.binning import (
    BinningScratch,
    SparseColumns,
    bin_column,
    write_row_bins,
)
from gputree_kernels.split.sparse.layout import COARSE_BITS, SparseBins

SORT_WORK = 16  # Per stored value.


def bin_sparse_table(
    table: Table,
    sample_counts: SampleCounts,
    max_bins: int | None,
    n_threads: int,
    ranges: BinRanges | None = None,
) -> tuple[SparseBins, BinRanges]:
    """Return the bins of the rows with positive weight, and their ranges unless those are given.

    With `max_bins=None`, each distinct value has a bin.
    """
    matrix: Any = table.blocks[0]
    if matrix.nnz + 2 * table.n_columns > MAX_SAMPLES:
        raise ValueError(
            f"X has {matrix.nnz:,} stored values and {table.n_columns:,} columns. The limit on "
            f"the values plus twice the columns is {MAX_SAMPLES:,}."
        )
    matrix, row_weights, total_weight = _apply_weights(matrix, sample_counts)
    row_starts, by_column = matrix.indptr.astype(np.int32), matrix.tocsc()
    starts, rows = (np.asarray(part, np.int32) for part in (by_column.indptr, by_column.indices))
    columns = SparseColumns(starts, rows, by_column.data, row_weights, total_weight)
    lengths, has_ranges = np.diff(starts), ranges is not None
    max_length = int(lengths.max()) + 1
    max_bins = min(max_bins or max_length, max_length)
    if ranges is None:
        offsets = compute_offsets(np.minimum(lengths + 1, max_bins) + 1).astype(np.int32)
        lowest = np.empty(offsets[-1], matrix.dtype)
        ranges = BinRanges(offsets, lowest, lowest if max_bins == max_length else lowest.copy())
    shapes = [(get_sort_scratch_length(max_length),), (max_length,), (max_length,), (max_bins, 2)]
    scratch = BinningScratch._make(
        np.empty((n_threads, *shape), np.int64) for shape in [*shapes, (8,)]
    )
    entries, zero_bins = np.empty(len(rows), np.int64), np.empty(table.n_columns, np.int32)
    arguments = (columns, has_ranges, ranges, scratch, entries, zero_bins)
    work = SORT_WORK * (len(rows) + table.n_columns)
    CpuDevice(n_threads).run(bin_column, table.n_columns, work, *arguments)
    del matrix, by_column, columns, arguments
    write_row_bins(entries, row_starts[:-1].copy(), rows)  # The row indices are no longer needed.
    offsets = ranges.bin_offsets
    n_coarse_bins = np.diff(-(-offsets >> COARSE_BITS))
    coarse_columns = np.arange(table.n_columns, dtype=np.int32).repeat(n_coarse_bins)
    return SparseBins(entries, starts, rows, row_starts, offsets, zero_bins, coarse_columns), ranges


def _apply_weights(matrix: csr_array, sample_counts: SampleCounts) -> tuple[csr_array, Array, int]:
    """Return `matrix` with its rows of weight 0 emptied, `row_weights` and `total_weight`."""
    n_rows = matrix.shape[0]
    if sample_counts.rows is None and sample_counts.weights is None:
        return matrix, np.empty(0, np.int64), n_rows
    row_weights = np.zeros(n_rows, np.int64)
    rows = slice(None) if sample_counts.rows is None else to_host(sample_counts.rows)
    row_weights[rows] = 1 if sample_counts.weights is None else to_host(sample_counts.weights)
    if sample_counts.rows is not None:
        starts = compute_offsets(np.diff(matrix.indptr) * (row_weights > 0))
        kept = matrix[rows]
        parts = (kept.data, kept.indices, starts.astype(kept.indptr.dtype))
        matrix = csr_array(parts, matrix.shape)
    return matrix, row_weights, int(row_weights.sum())
