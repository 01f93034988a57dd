"""Binning on a GPU: a warp takes a few columns, and searches their bin edges in shared memory."""

from __future__ import annotations

from typing import Any, NamedTuple

from gputree_kernels.backends.cuda.arguments import WARP
from gputree_kernels.backends.cuda.intrinsics import get_shared_address, multiply_add
from gputree_kernels.backends.cuda.shared_memory import SharedMemoryGroup
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import to_uint64
from gputree_kernels.core.sort_keys import BlockTiling, get_block_range
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.binning import ROW_THREADS, BinSearchTree, assign_column_bins

TILE_COLUMNS = WARP.group_threads // ROW_THREADS
TILE_ROWS = 1024


class SharedTree(NamedTuple):
    """A column's search tree in shared memory. `count_below` takes it in place of an array."""

    address: int
    dtype: Any


def get_warp_tiling(block: Array) -> BlockTiling:
    return BlockTiling(TILE_ROWS, TILE_COLUMNS, -(-block.shape[1] // TILE_COLUMNS))


@device_function
def assign_bins_in_shared_memory(
    item: int,
    group: SharedMemoryGroup,
    tiling: BlockTiling,
    block: Array,
    search_tree: BinSearchTree,
    bins: Array,
    by_feature: Array | None,
) -> None:
    """Like `assign_bins`, with a copy of the tile's search trees."""
    trees, first_column = search_tree.trees, item % tiling.blocks_per_row * TILE_COLUMNS
    tree_length = trees.shape[1]
    copies = group.get_shared_array(trees, TILE_COLUMNS * tree_length)[0]
    for offset in range(min(TILE_COLUMNS, len(trees) - first_column)):
        tree = trees[to_uint64(first_column + offset)]
        for index in range(group.get_rank(), tree_length, group.get_size()):
            copies[to_uint64(offset * tree_length + index)] = tree[to_uint64(index)]
    group.synchronize()
    row_start, row_stop, _, column_stop = get_block_range(tiling, item, len(block), block.shape[1])
    offset, rank = group.get_rank() // ROW_THREADS, group.get_rank() % ROW_THREADS
    if first_column + offset < column_stop:
        address = multiply_add(offset, tree_length * trees.itemsize, get_shared_address(copies))
        tree, rows = SharedTree(address, trees.dtype), (row_start + rank, row_stop, ROW_THREADS)
        assign_column_bins(block, search_tree, tree, first_column + offset, rows, bins, by_feature)
