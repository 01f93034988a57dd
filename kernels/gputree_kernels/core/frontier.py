"""The device-resident state of tree growth: the frontier's nodes, its status and the records.

frontier
    The nodes that are processed together: a level, or the children of the latest splits.
node index
    A node's position in the frontier.
node ID
    Its creation index. Siblings have consecutive IDs, and a parent precedes its children.
record
    What the fitted tree needs of a node. Records are append-only, and indexed by node ID.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, Float64Array, Int64Array, StructArray
from gputree_kernels.core.layout import Tiling, get_tile_range
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

# Indices into the status array, from which launches read their item counts and conditions.
(
    N_NODES,
    N_TILES,
    N_SAMPLES,
    N_SUMS,  # The used length of the totals.
    N_COPIES,  # How many copies of the totals the tiles add to.
    N_SPLITTABLE,  # The nodes that the next search covers.
    N_CANDIDATES,  # The most features that any of them searches.
    N_PARTS,  # Into how many work items a search may divide a node's features.
    N_SEARCH_ITEMS,  # The nodes times `N_PARTS`.
    SEARCH_WORK,
    N_SPLIT,
    N_LEVELS,
    N_RECORDS,
    FIRST_ROOT,  # The ID of the first root of the trees that are growing.
    N_LEAF_CLASSES,  # The used lengths of the lists of leaf classes and of categories.
    N_LISTED_CATEGORIES,
    N_REPLAYS,  # Of best-first growth.
    IS_FULL,  # Whether the next level might exceed a capacity.
    # These are constant.
    TILE_LENGTH,
    MAX_COPIES,
    MAX_COPIED_SUMS,  # A level with more sums than this has one copy of them.
    MIN_SEARCH_ITEMS,
    MAX_SEARCH_PARTS,
    MIN_SPLITS,  # The most splits per level, if the frontier's nodes do not bound them.
    MAX_CATEGORIES_PER_SPLIT,
    MAX_CATEGORIES_PER_LEVEL,
    REQUIRED,  # The first of one length per kind of array, which the next level may need.
) = range(27)
NODES, RECORDS, SUMS, LEAF_CLASSES, LISTED_CATEGORIES = range(N_ARRAY_KINDS := 5)
CAPACITY = REQUIRED + N_ARRAY_KINDS  # The first of the allocated lengths.
STATUS_LENGTH = CAPACITY + N_ARRAY_KINDS

NO_PARENT = -1
UNDECIDED = -3  # The feature of a node that is not yet known to be a leaf or a split.
NO_CHILD, COLLAPSED = 0, -1  # Values of `first_child`. A collapsed split has descendants.

RECORD = np.dtype(
    [
        ("weight", np.float64),
        ("impurity", np.float64),
        ("prediction", np.float64),
        # A leaf's range in the list of leaf classes, or a split's in the list of categories.
        ("list_start", np.int64),
        ("list_length", np.int32),
        ("n_rows", np.int32),
        ("feature", np.int32),
        ("lower_ref", np.int32),  # The splitter's references to the values around the threshold.
        ("upper_ref", np.int32),
        ("default_branch", np.int32),  # `NO_BRANCH` if training chose none.
        ("parent", np.int32),
        ("first_child", np.int32),
    ],
    align=True,
)


class FrontierArrays(NamedTuple):
    """Each array is longer than its used part, whose length is in `status`."""

    status: Int64Array
    nodes: StructArray
    node_of_tile: Array
    totals: Int64Array  # Per node: its fixed-point weight, then its `width` target sums.
    records: StructArray
    root_weights: Float64Array


@device_function
def get_summed_range(
    frontier: FrontierArrays, tile: int, group: ThreadGroup
) -> tuple[int, int, int, int]:
    """Return the node index, the samples and the copy of the sums for a tile that adds to these.

    The CPU's additions are not atomic. So if there is one copy, a node's first tile sums it all.
    """
    tiling = Tiling(frontier.nodes, frontier.node_of_tile, frontier.status[TILE_LENGTH])
    node_index, begin, end = get_tile_range(tiling, tile)
    node, n_copies = frontier.nodes[to_uint64(node_index)], frontier.status[N_COPIES]
    if n_copies > 1:
        return node_index, begin, end, group.worker_id % n_copies
    if group.get_size() == 1:
        end = to_int64(node["end"]) if tile == node["first_tile"] else begin
    return node_index, begin, end, to_int64(0)


@device_function
def write_value(item: int, group: ThreadGroup, array: Array, index: int, value: int) -> None:
    array[index] = value
