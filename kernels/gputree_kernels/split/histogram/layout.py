"""The memory layout of binned data, histograms and split positions."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import prefetch, to_int64, to_uint64
from gputree_kernels.core.thread_group import Counters
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Target

NO_BUFFER = -1
BIN_MASK = 2**16 - 1
SPARSEST_COLUMN_READ = 256
# A feature with a multiple of `ROUND_BINS` bins is padded by `GAP_BINS`. Otherwise the frequent
# bins of all such features, such as those of zeros or missing values, would map to one cache set.
ROUND_BINS, GAP_BINS = 64, 4


# True if a bin's last element is its row count. Otherwise None, which removes that code at compile
# time.
type CountsRows = bool | None


class BinnedData(NamedTuple):
    """The bin index of every value of a table."""

    bins: Array  # Shape (n_rows, n_features).
    by_feature: Array  # The transpose of `bins`, or an empty array.
    bin_offsets: Array  # Each feature's offset among all features' bins, then the total.


class HistogramStorage(NamedTuple):
    """The buffers, followed by each thread's scratch elements, which are zero between uses."""

    elements: Array
    # Each feature's offset in a buffer, in bins, then the total.
    feature_offsets: Array
    buffer_length: int
    stride: int  # Elements per bin in a buffer.
    counts_rows: CountsRows


@device_function
def get_missing_bin(binned: BinnedData, feature: int) -> int:
    return to_int64(binned.bin_offsets[feature + 1] - binned.bin_offsets[feature] - 1)


@device_function
def get_column_bins(
    binned: BinnedData, node: Record, column: int, max_sparsity: int = SPARSEST_COLUMN_READ
) -> tuple[Array]:
    """Return a view of a column's bins, indexed by row.

    A node with under one row in `max_sparsity` reads the row-major array, where it touches fewer
    cache lines. The view is in a tuple because a device function cannot return a bare view.
    """
    is_dense = (node["end"] - node["begin"]) * max_sparsity > len(binned.bins)
    if is_dense and len(binned.by_feature):
        return (binned.by_feature[column, ::1],)
    return (binned.bins[::1, column],)


@device_function
def prefetch_bin(column_bins: Array, samples: Array, position: int) -> None:
    """Prefetch a sample's bin. `position` may be past its node; a stale sample is harmless."""
    prefetch(column_bins, samples[to_uint64(min(position, len(samples) - 1))] >> 32)


@device_function
def prefetch_row(binned: BinnedData, samples: Array, position: int, feature: int) -> None:
    prefetch_bin(binned.bins[:, to_uint64(feature)], samples, position)


@device_function
def accumulate_sample(
    target: Target,
    counters: Counters,
    offset: int,
    stride: int,
    statistics: tuple[int, int],
    counts_rows: CountsRows,
) -> None:
    """Add a sample to the bin at element `offset`, and to its row count if there is one."""
    target.accumulate(counters, offset, statistics)
    if counts_rows is not None:
        counters.add(offset + stride - 1, 1)


@device_function
def count_bin_rows(
    target: Target, counts_rows: CountsRows, elements: Array, count_offset: int, weight: int
) -> int:
    """Return a bin's row count, or a proxy derived from `weight` if rows are not counted."""
    if counts_rows is None:
        return target.decode_row_count(weight)
    return to_int64(elements[to_uint64(count_offset)])


@device_function
def pack_position(lower_bin: int, upper_bin: int, has_missing: bool) -> int:
    """Pack the occupied bins adjacent to a threshold. The position increases with the threshold."""
    return upper_bin << 17 | lower_bin << 1 | to_int64(has_missing)


@device_function
def unpack_position(position: int) -> tuple[int, int, int]:
    """Return the lower bin, the upper bin, and 1 if the node has missing values."""
    return position >> 1 & BIN_MASK, position >> 17, position & 1
