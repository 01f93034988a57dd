"""The input and the scratch memory of the branch-and-bound search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array
from gputree_kernels.split.histogram.layout import BinnedData

N_BINS = 256
MAX_SUB_BINS_PER_BIN = 32  # The limit for one candidate bin.
MAX_SUB_BINS = N_BINS * MAX_SUB_BINS_PER_BIN
ROW_BATCH_SIZE = 2048
# A bin's `constant_row` is a row that holds the bin's only value, or one of these markers.
MIXED, PRUNED = -1, -2

# `low` and `high` come from the sampled rows, and only guide the division into sub-bins.
BIN = np.dtype([("low", np.float64), ("high", np.float64), ("constant_row", np.int64)])
# A value's sub-bin is first + (value - low) * scale, at most first + max_sub_bin.
SUB_BIN_MAPPING = np.dtype(
    [(name, np.float64) for name in ("first", "low", "scale", "max_sub_bin")]
)


class SampledBins(NamedTuple):
    """A table binned at the quantiles of a random subset of its rows."""

    binned: BinnedData
    columns: Array  # A `COLUMN` record per column of the table.
    bin_info: Array  # `BIN` records, of shape (n_columns, N_BINS).


class Workspace(NamedTuple):
    """The work budget and scratch arrays of `BinRefiner`."""

    # Threads may overwrite each other's updates, which affects only the run time.
    work_budget: Array
    is_over_budget: Array
    all_bins: Array
    # The remaining arrays have one row per worker.
    is_candidate: Array  # False between uses.
    sub_bin_mappings: Array
    sub_bin_elements: Array
    constant_rows: Array  # By sub-bin.
    candidates: Array  # Candidate samples, as sub-bin << 32 | sample index.
    values: Array
    order: Array
    keys: Array


def make_workspace(
    n_workers: int, n_candidates: int, stride: int, element_dtype: np.dtype
) -> Workspace:
    """Allocate room for `n_candidates` candidate samples per worker."""
    candidate_shape = (n_workers, n_candidates + ROW_BATCH_SIZE)
    return Workspace(
        np.zeros(1, np.int64),
        np.zeros(1, bool),
        np.arange(MAX_SUB_BINS, dtype=np.uint16),
        np.zeros((n_workers, MAX_SUB_BINS), np.uint8),
        np.empty((n_workers, N_BINS), SUB_BIN_MAPPING),
        np.empty((n_workers, MAX_SUB_BINS * stride), element_dtype),
        np.empty((n_workers, MAX_SUB_BINS), np.int32),
        np.empty(candidate_shape, np.int64),
        np.empty(candidate_shape),
        np.empty(candidate_shape, np.int32),
        np.empty(candidate_shape, np.int64),
    )
