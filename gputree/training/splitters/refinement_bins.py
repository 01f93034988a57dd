"""The bins of `RefinementSplitter`'s passes, and the sort keys that each one covers."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from gputree.data.table import Table
from gputree.training.quantization import SAMPLE_ROWS, SAMPLING_INTERVAL, apply_edges, sample_edges
from gputree.training.state.communicator import Communicator
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array, get_namespace, to_host
from gputree_kernels.core.sort_keys import MISSING_KEY64
from gputree_kernels.split.branch_and_bound.layout import N_BINS
from gputree_kernels.split.refinement.layout import ABOVE_START, BELOW_END

# A range of n rows has about sqrt(n) bins, within these powers of two. Below 2, keys overflow.
SUB_BIN_BITS = (2, 5)


def count_bits(values: Array) -> Array:
    """Return the bit length of each value, or one more if it rounds up to a power of two."""
    return np.frexp(values.astype(np.float64))[1].astype(np.int64)


def bin_at_sampled_quantiles(
    values: Array, communicator: Communicator, device: Device
) -> tuple[Array, Array]:
    """Return the bin of each value, and the maximum key of each column's bins.

    Bin 0 has the missing values. All processes get the same edges, from a sample of bounded size.
    """
    n_rows, n_columns = values.shape
    n_global_rows = communicator.allreduce_sum(n_rows)
    sample_size = int(np.clip(n_global_rows // SAMPLING_INTERVAL, *SAMPLE_ROWS))
    n_local = min(-(-sample_size * n_rows // n_global_rows), n_rows)
    rows = np.sort(np.random.default_rng(0).integers(n_rows, size=n_local))
    parts = communicator.allreduce([to_host(values[device.upload(rows)])], operator.add)
    # Sorted, because the order of the parts differs between the processes.
    sample = np.sort(np.concatenate(parts, dtype=np.float64), axis=0)
    edges, _ = sample_edges(Table((sample,), *sample.shape), np.arange(len(sample)))
    bins = apply_edges(Table((values,), n_rows, n_columns), edges, device)
    bins += 1
    bins *= bins != device.upload(np.array(list(map(len, edges))).astype(np.uint8))
    upper_keys = np.full((n_columns, N_BINS), MISSING_KEY64 - 1)
    upper_keys[:, 0] = -MISSING_KEY64
    for keys, column_edges in zip(upper_keys, edges, strict=True):
        keys[1 : len(column_edges)] = column_edges[:-1, 1]
    return bins, upper_keys


def stack_columns(table: Table, device: Device) -> Array:
    """Return `table` as one row-major float array on `device`, without a copy if it is one."""
    blocks = [device.upload(block) for block in table.blocks]
    dtype, xp = np.result_type(np.float32, *{b.dtype for b in blocks}), get_namespace(blocks[0])
    return xp.ascontiguousarray(xp.concatenate(blocks, axis=1) if blocks[1:] else blocks[0], dtype)


class QuantileBins(NamedTuple):
    """The bins of a first pass. Each has `1 << shifts[range]` bins of the table."""

    upper_keys: Array
    columns: Array
    shifts: Array

    def get_key_limits(self, ranges: Array, offsets: Array) -> tuple[Array, Array]:
        """Return the lowest and the highest possible key of bin `offsets` of `ranges`."""
        columns, shifts = self.columns[ranges], self.shifts[ranges]
        last_bins = np.minimum(offsets + 1 << shifts, N_BINS - 1)
        return self.upper_keys[columns, offsets << shifts] + 1, self.upper_keys[columns, last_bins]


class SubBins(NamedTuple):
    """The bins of a later pass. Each has `1 << shifts[range]` keys."""

    low_keys: Array
    shifts: Array
    first_bins: Array
    extremes: Array

    def get_key_limits(self, ranges: Array, offsets: Array) -> tuple[Array, Array]:
        """Return the minimum and the maximum key in bin `offsets` of `ranges`."""
        shifts, extremes = self.shifts[ranges], self.extremes[self.first_bins[ranges] + offsets]
        starts = self.low_keys[ranges] + (offsets << shifts)  # Any overflow cancels.
        return starts + (1 << shifts) - extremes[:, BELOW_END], starts + extremes[
            :, ABOVE_START
        ] - 1


def divide_ranges(low_keys: Array, high_keys: Array, row_counts: Array) -> tuple[Array, Array]:
    """Return each range's shift for `SubBins`, and its number of bins."""
    spans = (high_keys - low_keys).view(np.uint64)
    shifts = np.maximum(count_bits(spans) - (count_bits(row_counts) // 2).clip(*SUB_BIN_BITS), 0)
    return shifts, (spans >> shifts.astype(np.uint64)).astype(np.int64) + 1
