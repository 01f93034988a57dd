"""Quantization of numeric columns into bins, which take one byte per value up to 255 bins.

A bin's edges are its minimum and maximum sort key. Missing values have a bin of their own.
`find_bin_edges` uses exact weighted quantiles, which depend only on the column's values and
weights. `sample_edges` uses a sample of rows, for branch and bound, whose splits do not depend on
the bins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gputree.data.table import Table
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array, is_on_gpu, to_host
from gputree_kernels.core.layout import MISSING_KEY
from gputree_kernels.core.sort_keys import (
    MISSING_KEY64,
    decode_sort_keys,
    floor_to_sort_keys,
    has_32_bit_keys,
)
from gputree_kernels.split.branch_and_bound.layout import BIN, MIXED, N_BINS
from gputree_kernels.split.histogram.binning import (
    make_bin_search_tree,
    write_sort_keys,
)
from gputree_kernels.split.histogram.edges import find_edges
from gputree_kernels.split.histogram.thresholds import BinRanges

# Maps a block index to (start row, chunk of rows on the device) pairs.
type ReadBlock = Callable[[int], Iterable[tuple[int, Array]]]

# The sort's memory budget per value of the table. It is freed before the bins are allocated.
SORT_BYTES_PER_VALUE = 2.05
MIN_SORT_BYTES = 2**21

# One row in `SAMPLING_INTERVAL`, within these limits.
SAMPLE_ROWS, SAMPLING_INTERVAL = (2048, 16384), 64
_STEPS = np.arange(N_BINS - 2)
# The gain is most sensitive to single rows near a column's extremes, so bins there are narrower.
_WIDTHS = np.minimum(np.minimum(np.arange(N_BINS - 1), np.arange(N_BINS - 1)[::-1]), 30) + 0.5
_QUANTILES = _WIDTHS.cumsum()[:-1] / _WIDTHS.sum()


class SampleCounts(NamedTuple):
    """The rows with positive weight (None if all), and their integer weights (None if equal)."""

    rows: Array | None
    weights: Array | None


class _ColumnRange(NamedTuple):
    """Consecutive columns of one block."""

    block: int
    first_feature: int
    columns: slice


def find_bin_edges(
    table: Table,
    read_block: ReadBlock,
    sample_counts: SampleCounts,
    max_bins: int,
    budget_bytes: int,
    device: Device,
) -> list[Array]:
    """Return the edges of each column's bins. The last bin is for missing values.

    Columns are sorted in groups that fit in `budget_bytes`.
    """
    edges: dict[int, Array] = {}
    for key_dtype, missing_key in (
        (np.dtype(np.int32), MISSING_KEY),
        (np.dtype(np.int64), MISSING_KEY64),
    ):
        bytes_per_row = key_dtype.itemsize * (1 + (sample_counts.rows is not None))
        bytes_per_row += 8 * (sample_counts.weights is not None)
        capacity = min(max_bins, table.n_rows)
        bytes_per_column = table.n_rows * bytes_per_row + 2 * capacity * key_dtype.itemsize
        buffer = None
        for group in _iter_column_groups(
            table, key_dtype, max(1, budget_bytes // bytes_per_column)
        ):
            features = [
                column_range.first_feature + offset
                for column_range in group
                for offset in range(column_range.columns.stop - column_range.columns.start)
            ]
            if buffer is None:
                buffer = device.xp.empty((len(features), table.n_rows), key_dtype)
            keys = buffer[: len(features)]
            _write_group(group, read_block, keys, device)
            edges.update(
                zip(
                    features,
                    _compute_edges(keys, sample_counts, missing_key, capacity, device),
                    strict=True,
                )
            )
    return [edges[feature] for feature in range(table.n_columns)]


def _iter_column_groups(
    table: Table, key_dtype: np.dtype, size: int
) -> Iterator[list[_ColumnRange]]:
    group: list[_ColumnRange] = []
    n_free, first_feature = size, 0
    for block_index, block in enumerate(table.blocks):
        start = 0
        while start < block.shape[1] and has_32_bit_keys(block.dtype) == (key_dtype == np.int32):
            stop = min(start + n_free, block.shape[1])
            group.append(_ColumnRange(block_index, first_feature + start, slice(start, stop)))
            start, n_free = stop, n_free - (stop - start)
            if n_free == 0:
                yield group
                group, n_free = [], size
        first_feature += block.shape[1]
    if group:
        yield group


def _write_group(
    group: list[_ColumnRange], read_block: ReadBlock, keys: Array, device: Device
) -> None:
    start = 0
    for column_range in group:
        stop = start + column_range.columns.stop - column_range.columns.start
        for start_row, chunk in read_block(column_range.block):
            values = chunk[:, column_range.columns]
            tiling = device.get_group_tiling(values)
            out = keys[start:stop, start_row : start_row + len(values)]
            device.run_groups(
                write_sort_keys, tiling.count_blocks(len(values)), out.size, tiling, values, out
            )
        start = stop


def _compute_edges(
    keys: Array, sample_counts: SampleCounts, missing_key: int, capacity: int, device: Device
) -> list[Array]:
    xp, weights = device.xp, sample_counts.weights
    if sample_counts.rows is not None:
        keys = keys.take(sample_counts.rows, axis=1)
    cumulative_weights = None if weights is None else xp.empty(keys.shape, np.int64)

    def sort(column: int) -> None:
        if weights is None or cumulative_weights is None:
            keys[column].sort()
        else:
            order = device.argsort(keys[column])
            keys[column] = keys[column].take(order)
            weights.take(order).cumsum(out=cumulative_weights[column])

    device.for_each_column(sort, keys.shape)
    edges, n_bins = xp.empty((len(keys), capacity, 2), keys.dtype), xp.empty(len(keys), np.int64)
    work = len(keys) * capacity * 16
    device.run_groups(
        find_edges, len(keys), work, keys, cumulative_weights, missing_key, edges, n_bins, None
    )
    missing_edges = np.full((1, 2), missing_key, keys.dtype)
    edges_and_counts = zip(to_host(edges), to_host(n_bins).tolist(), strict=True)
    return [
        np.concatenate([column_edges[:count], missing_edges])
        for column_edges, count in edges_and_counts
    ]


class _BlockReader:
    """Reads blocks in chunks, and caches the chunks for later passes if they fit on the device."""

    def __init__(self, table: Table, device: Device) -> None:
        self._blocks, self._device = table.blocks, device
        self._cached_chunks: dict[int, list[tuple[int, Array]]] = {}
        self.budget = max(
            int(SORT_BYTES_PER_VALUE * table.n_rows * table.n_columns), MIN_SORT_BYTES
        )
        self._caches_chunks = is_on_gpu(table.blocks[0])
        if self.budget > MIN_SORT_BYTES:
            free = device.get_free_memory()
            self.budget = min(self.budget, free // 3)
            self._caches_chunks |= sum(block.nbytes for block in table.blocks) < free // 3

    def __call__(self, block_index: int) -> Iterable[tuple[int, Array]]:
        if block_index in self._cached_chunks:
            yield from self._cached_chunks[block_index]
            return
        chunks = []
        for chunk in self._device.iter_chunks(self._blocks[block_index]):
            yield chunk
            if self._caches_chunks:
                chunks.append(chunk)
        if self._caches_chunks:
            self._cached_chunks[block_index] = chunks


def bin_table(
    table: Table, sample_counts: SampleCounts, max_bins: int, device: Device
) -> tuple[Array, BinRanges]:
    """Return the (n_rows, n_features) bin indices on the device, and the bin ranges on the host."""
    read_block = _BlockReader(table, device)
    edges = find_bin_edges(table, read_block, sample_counts, max_bins, read_block.budget, device)
    return apply_edges(table, edges, device, read_block), get_bin_ranges(edges)


def apply_edges(
    table: Table,
    edges: list[Array],
    device: Device,
    read_block: ReadBlock | None = None,
    by_feature: Array | None = None,
) -> Array:
    """Return the (n_rows, n_features) bin indices, and write their transpose to `by_feature`."""
    lengths = list(map(len, edges))
    bin_type = np.uint8 if max(lengths) <= 256 else np.uint16
    bins, start = device.xp.empty((table.n_rows, table.n_columns), bin_type), 0
    for block_index, block in enumerate(table.blocks):
        stop = start + block.shape[1]
        search_tree = make_bin_search_tree(
            np.concatenate(edges[start:stop])[:, 1], np.array(lengths[start:stop])
        )
        search_tree = search_tree._replace(
            trees=device.upload(search_tree.trees),
            special_bins=device.upload(search_tree.special_bins),
        )
        for start_row, chunk in (
            read_block(block_index) if read_block else device.iter_chunks(block)
        ):
            out = bins[start_row : start_row + len(chunk), start:stop]
            transposed_out = (
                None
                if by_feature is None
                else by_feature[start:stop, start_row : start_row + len(chunk)]
            )
            device.assign_bins(chunk, search_tree, out, transposed_out)
        start = stop
    return bins


def get_bin_ranges(edges: list[Array]) -> BinRanges:
    runs = (np.concatenate(list(run)) for _, run in groupby(edges, attrgetter("dtype")))
    values = np.concatenate([np.empty((0, 2)), *map(decode_sort_keys, runs)])
    return BinRanges(np.cumsum([0, *map(len, edges)]), *values.T)


def sample_edges(table: Table, rows: Array | None = None) -> tuple[list[Array], Array]:
    """Return each column's edges for `apply_edges`, and a `BIN` record for each of its bins."""
    if rows is None:
        size = np.clip(table.n_rows // SAMPLING_INTERVAL, *SAMPLE_ROWS)
        rows = np.sort(np.random.default_rng(0).integers(table.n_rows, size=size))
    edges: list[Array] = []
    bin_info = np.zeros((table.n_columns, N_BINS), BIN)
    bin_info["constant_row"] = MIXED
    for block in table.blocks:
        dtype = np.float32 if has_32_bit_keys(block.dtype) else np.float64
        for values in block[rows].T.astype(dtype, order="C"):
            upper_keys = _compute_sample_edges(values, rows, bin_info[len(edges)])
            edges.append(np.column_stack([upper_keys, upper_keys]))
    return edges, bin_info


def _compute_sample_edges(values: Array, rows: Array, bin_info: Array) -> Array:
    """Return each bin's maximum sort key. The last two are those of infinity and missing values."""
    sorted_values, has_32_bits = np.sort(values).astype(np.float64), values.dtype == np.float32
    n_non_missing = max(int(np.searchsorted(sorted_values, np.nan)), 1)
    n_extra = max(n_non_missing - len(_STEPS), 0)
    positions = np.minimum(_STEPS + (_QUANTILES * n_extra).astype(np.intp), n_non_missing - 1)
    keys = floor_to_sort_keys(np.append(sorted_values[positions], [np.inf, np.nan]), has_32_bits)
    keys, final_keys = keys[:-2], keys[-2:]
    # A value that spans two quantiles gets a bin that can contain no other value.
    repeats = np.append(keys[1:] == keys[:-1], False) & np.isfinite(sorted_values[positions])
    is_frequent = repeats & ~np.append(False, repeats[:-1])
    upper_keys = np.unique(np.concatenate([keys - is_frequent, final_keys]))
    if is_frequent.any():
        constant_rows = rows[values.argsort()[positions[is_frequent]]]
        bin_info["constant_row"][np.searchsorted(upper_keys, keys[is_frequent])] = constant_rows
    inner_edges = decode_sort_keys(upper_keys[:-2])
    limits = np.concatenate(
        [sorted_values[:1], inner_edges, sorted_values[n_non_missing - 1 : n_non_missing]]
    )
    bin_info["low"][: len(inner_edges) + 1] = limits[:-1]
    bin_info["high"][: len(inner_edges) + 1] = limits[1:]
    return upper_keys
