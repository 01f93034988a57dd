"""Partitioning with one work item per tile of each sorted column: count, prefix sum, scatter.

Looking up a key's new payload is the costly, random access. So the count stores it in the key.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.layout import (
    LOW_HALF,
    N_LEFT,
    NO_FEATURE,
    Tiling,
    get_sample_index,
    get_tile_range,
)
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup, compute_destination
from gputree_kernels.grow.partition import compute_tile_destinations, write_count
from gputree_kernels.jit import device_function


class ColumnOffsets(NamedTuple):
    """A batch of columns from `first_feature`, and the offsets of column 0 before and after."""

    first_feature: int
    n_samples: int
    source: int
    destination: int


@device_function
def _get_item_range(tiling: Tiling, item: int) -> tuple[int, int, int, int, int]:
    """Return an item's feature, tile, node ID and range, which is empty unless the node splits."""
    feature = to_int64(to_uint64(item) // to_uint64(len(tiling.node_of_tile)))
    tile = item - feature * len(tiling.node_of_tile)
    node_id, begin, end = get_tile_range(tiling, tile)
    is_split = tiling.nodes[to_uint64(node_id)]["feature"] != NO_FEATURE
    return feature, tile, node_id, begin, end if is_split else begin


@device_function
def renumber_tile_keys(
    item: int,
    group: ThreadGroup,
    tiling: Tiling,
    sorted_columns: Int64Array,
    new_payloads: Array,
    partition_results: Array,
    counts: Array,
) -> None:
    """Give each key its new payload, and count the keys that go left."""
    feature, _, node_id, begin, end = _get_item_range(tiling, item)
    keys, count = sorted_columns[to_uint64(feature)], 0
    middle = tiling.nodes[to_uint64(node_id)]["begin"] + partition_results[node_id, N_LEFT]
    for position in range(begin + group.get_rank(), end, group.get_size()):
        key = keys[to_uint64(position)]
        payload = to_int64(new_payloads[get_sample_index(key)])
        keys[to_uint64(position)] = key & ~LOW_HALF | payload
        count += to_int64(payload < middle << 1)
    write_count(group, counts, item, count)


@device_function
def scatter_tiles(
    item: int,
    group: ThreadGroup,
    tiling: Tiling,
    column_offsets: ColumnOffsets,
    elements: Array,
    offsets: Array,
) -> None:
    feature, tile, node_id, begin, end = _get_item_range(tiling, item)
    feature += column_offsets.first_feature
    feature_offsets = offsets[to_uint64(feature * len(tiling.node_of_tile)) :]
    node = tiling.nodes[to_uint64(node_id)]
    left, right, middle = compute_tile_destinations(tiling, node, tile, begin, feature_offsets)
    source = elements[to_uint64(column_offsets.source + feature * column_offsets.n_samples) :]
    destination = column_offsets.destination + feature * column_offsets.n_samples
    left, right = destination + left, destination + right
    for start in range(begin, end, group.get_size()):
        position = start + group.get_rank()
        # Only a tile's last step has excess threads, and they follow all the others.
        key = source[to_uint64(min(position, end - 1))]
        is_left = to_int64(key & LOW_HALF < middle << 1)
        destination, left, right = compute_destination(group, is_left, left, right)
        if position < end:
            elements[to_uint64(destination)] = key
