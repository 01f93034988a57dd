"""Converting blocks of a table to sort keys, for finding bin edges, and then to bins."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, allocate_aligned
from gputree_kernels.core.primitives import count_below, to_int64, to_uint64
from gputree_kernels.core.sort_keys import (
    BlockTiling,
    decode_sort_keys,
    get_block_range,
    to_sort_key_like,
)
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

FAN_OUT = 16
# A thread group covers this many rows of a few columns at a time. So it accesses few sectors,
# whether a matrix is row-major or column-major.
ROW_THREADS = 8


class BinSearchTree(NamedTuple):
    """For each column, a `FAN_OUT`-ary search tree over the maximum values of its bins."""

    trees: Array
    level_offsets: tuple[int, ...]
    special_bins: Array  # Per column: the bin of missing values, and the bin of zero.


def make_bin_search_tree(max_keys: Array, n_bins: Array) -> BinSearchTree:
    """Build the trees from `max_keys`, the sort key of each bin's maximum, column by column.

    `n_bins` counts each column's bins, including the last one, which is for missing values.
    """
    level = np.full((len(n_bins), n_bins.max()), np.inf, f"f{max_keys.itemsize}")
    level[np.arange(level.shape[1]) < n_bins[:, np.newaxis]] = decode_sort_keys(max_keys)
    level[np.isnan(level)] = np.inf
    levels: list[Array] = []
    while not levels or level.shape[1] > 1:
        padding = np.full((len(level), -level.shape[1] % FAN_OUT), np.inf, level.dtype)
        levels.insert(0, np.hstack([level, padding]))
        level = levels[0][:, FAN_OUT - 1 :: FAN_OUT]
    offsets = np.cumsum([0, *(level.shape[1] for level in levels)]).tolist()
    trees = np.concatenate(
        levels, axis=1, out=allocate_aligned((len(level), offsets[-1]), level.dtype)
    )
    zero_bins = np.add.reduceat(max_keys < 0, n_bins.cumsum() - n_bins, dtype=np.int64)
    return BinSearchTree(trees, tuple(offsets[:-1]), np.column_stack([n_bins - 1, zero_bins]))


@device_function
def get_special_bins(search_tree: BinSearchTree, column: int) -> tuple[int, int]:
    return search_tree.special_bins[column, 0], search_tree.special_bins[column, 1]


@device_function
def find_bin(
    search_tree: BinSearchTree, tree: Array, special_bins: tuple[int, int], value: float
) -> int:
    """Return the first bin whose maximum is at least `value`. `tree` is the column's tree."""
    cast_value, bin_index = tree.dtype.type(value), 0
    for level in range(len(search_tree.level_offsets)):
        bin_index *= FAN_OUT
        bin_index += count_below(tree, search_tree.level_offsets[level] + bin_index, cast_value)
    # A thread that flushes subnormal numbers cannot distinguish zero from an edge just below it.
    bin_index = special_bins[1] if cast_value == 0 else bin_index
    return bin_index if cast_value == cast_value else special_bins[0]


@device_function
def _copy_bin(by_feature: Array | None, column: int, row: int, bin_index: int) -> None:
    if by_feature is not None:
        by_feature[to_uint64(column), to_uint64(row)] = bin_index


@device_function
def _locate_thread(group: ThreadGroup) -> tuple[int, int, int, int]:
    """Return the thread's row offset, row step, column offset and column step within a tile."""
    rank, size = group.get_rank(), group.get_size()
    return (
        rank % ROW_THREADS,
        min(size, ROW_THREADS),
        rank // ROW_THREADS,
        max(size // ROW_THREADS, 1),
    )


@device_function
def assign_column_bins(
    block: Array,
    search_tree: BinSearchTree,
    tree: Any,
    column: int,
    rows: tuple[int, int, int],
    bins: Array,
    by_feature: Array | None,
) -> None:
    """`tree` is the column's search tree, and `rows` has a start, a stop and a step."""
    special_bins = get_special_bins(search_tree, column)
    for row in range(rows[0], rows[1], rows[2]):
        value = block[to_uint64(row), to_uint64(column)]
        bin_index = find_bin(search_tree, tree, special_bins, value)
        bins[to_uint64(row), to_uint64(column)] = bin_index
        _copy_bin(by_feature, column, row, bin_index)


@device_function
def assign_bins(
    item: int,
    group: ThreadGroup,
    tiling: BlockTiling,
    block: Array,
    search_tree: BinSearchTree,
    bins: Array,
    by_feature: Array | None,
) -> None:
    """Write one tile's bins to `bins`, and to its transpose `by_feature` unless that is None."""
    row_start, row_stop, column_start, column_stop = get_block_range(
        tiling, item, len(block), block.shape[1]
    )
    row_offset, row_step, column_offset, column_step = _locate_thread(group)
    for column in range(column_start + column_offset, column_stop, column_step):
        tree, rows = search_tree.trees[column], (row_start + row_offset, row_stop, row_step)
        assign_column_bins(block, search_tree, tree, column, rows, bins, by_feature)


@device_function
def write_sort_keys(
    item: int, group: ThreadGroup, tiling: BlockTiling, block: Array, sort_keys: Array
) -> None:
    """Write the sort keys of one tile of `block`, transposed."""
    row_start, row_stop, column_start, column_stop = get_block_range(
        tiling, item, len(block), block.shape[1]
    )
    row_offset, row_step, column_offset, column_step = _locate_thread(group)
    for column in range(column_start + column_offset, column_stop, column_step):
        for row in range(row_start + row_offset, row_stop, row_step):
            value = block[to_uint64(row), to_uint64(column)]
            sort_keys[to_uint64(column), to_uint64(row)] = to_sort_key_like(sort_keys, value)


@device_function
def copy_categories(
    item: int,
    group: ThreadGroup,
    tiling: BlockTiling,
    block: Array,
    n_categories: Array,
    bins: Array,
) -> None:
    """Write one tile's category codes as bins. Missing values get bin `n_categories[column]`."""
    row_start, row_stop, column_start, column_stop = get_block_range(
        tiling, item, len(block), block.shape[1]
    )
    for column in range(column_start, column_stop):
        for row in range(row_start, row_stop):
            value = block[to_uint64(row), to_uint64(column)]
            bins[to_uint64(row), to_uint64(column)] = (
                to_int64(value) if value == value else n_categories[column]
            )
