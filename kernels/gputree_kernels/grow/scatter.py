"""Out-of-place partition of samples and sorted columns among any number of children.

The steps are count, prefix sum and scatter. A sample without a branch is copied to every child,
after the samples that are assigned to it. Counts are ordered by node, branch and tile, after one
leading element, so that one flat prefix sum gives each tile's offset in each branch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.layout import (
    LOW_HALF,
    NO_BRANCH,
    Record,
    Tiling,
    count_tiles,
    get_sample_index,
    get_tile_range,
)
from gputree_kernels.core.primitives import multiply_unfused, prefetch, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.grow.partition import remap_label
from gputree_kernels.jit import device_function
from gputree_kernels.targets import get_sample_weight

PREFETCH_DISTANCE = 24  # In keys. A large node's routes do not fit in the cache.

# Per parent: which of its children to create.
SCATTER_PARENT = np.dtype(
    [
        ("first_element", np.int64),
        ("first_route", np.int64),  # Nonzero only if several subsets are taken of one parent.
        ("first_branch", np.int32),
        ("n_children", np.int32),
        ("first_child", np.int32),
        ("n_copies", np.int32),
    ]
)


class ScatterLayout(NamedTuple):
    tiling: Tiling  # Of the parents.
    parents: Array
    starts: Array  # The start of each child, then the end of the last.
    routes: Array  # Per sample: branch << 32 | its index among that branch's samples.
    n_elements: int  # The number of counts per sorted column.


@device_function
def _get_count_range(
    tiling: Tiling, node: Record, tile: int, first_element: int
) -> tuple[int, int]:
    """Return the index of a tile's first count, and the stride between branches."""
    return first_element + tile - node["first_tile"], count_tiles(node, tiling.length)


@device_function
def count_branches(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    first_elements: Array,
    branches: Array,
    weights: Array | None,
    elements: Array,
) -> None:
    """Sum the counts and weights of the samples without a branch, then those of each branch."""
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    if node["n_branches"]:
        tile_element, stride = _get_count_range(tiling, node, tile, 1 + first_elements[node_id])
        for position in range(begin, end):
            element = to_uint64(tile_element + (1 + branches[to_uint64(position)]) * stride)
            elements[0, element] += 1
            elements[1, element] += get_sample_weight(weights, position << 1)


@device_function
def rank_samples(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    first_elements: Array,
    branches: Array,
    prefix: Int64Array,
    cursors: Array,
    routes: Array,
) -> None:
    node_id, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_id]
    if node["n_branches"]:
        tile_element, stride = _get_count_range(tiling, node, tile, first_elements[node_id])
        for row in range(1 + node["n_branches"]):
            origin = prefix[first_elements[node_id] + row * stride]
            cursors[tile_element + row * stride] = prefix[tile_element + row * stride] - origin
        for position in range(begin, end):
            branch = to_int64(branches[to_uint64(position)])
            element = to_uint64(tile_element + (1 + branch) * stride)
            routes[to_uint64(position)] = branch << 32 | cursors[element]
            cursors[element] += 1


@device_function
def _get_child_range(parent: Record, route: int) -> tuple[int, int]:
    """Return the range of the parent's children that receive a sample."""
    if route >> 32 == NO_BRANCH:
        return to_int64(0), to_int64(parent["n_children"])
    child = (route >> 32) - parent["first_branch"]
    return max(child, 0), min(child + 1, to_int64(parent["n_children"]))


@device_function
def _get_new_index(layout: ScatterLayout, parent: Record, child: int, route: int) -> int:
    is_copy = to_int64(route < 0)
    start = layout.starts[to_uint64(parent["first_child"] + child + is_copy)]
    return start - is_copy * parent["n_copies"] + (route & LOW_HALF)


class SampleFractions(NamedTuple):
    old: Array
    new: Array
    child_fractions: Array


@device_function
def _write_child_fraction(
    fractions: SampleFractions | None, old_index: int, new_index: int, child: int, route: int
) -> None:
    if fractions is not None:
        child_fraction = fractions.child_fractions[to_uint64(child)] if route < 0 else 1.0
        # The minimum is far below the resolution of fixed point, but keeps the fraction positive.
        fractions.new[to_uint64(new_index)] = max(
            multiply_unfused(fractions.old[to_uint64(old_index)], child_fraction), 2.0**-200
        )


@device_function
def scatter_samples(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    layout: ScatterLayout,
    samples: Int64Array,
    new_labels: Array | None,
    fractions: SampleFractions | None,
    destination: Array,
) -> None:
    node_id, begin, end = get_tile_range(tiling, tile)
    node, parent = tiling.nodes[node_id], layout.parents[node_id]
    routes = layout.routes[parent["first_route"] :]
    for position in range(begin + group.get_rank(), end, group.get_size()):
        route = routes[to_uint64(position)]
        sample = remap_label(new_labels, node, samples[to_uint64(position)])
        child_start, child_stop = _get_child_range(parent, route)
        for child in range(child_start, child_stop):
            new_index = _get_new_index(layout, parent, child, route)
            destination[to_uint64(new_index)] = sample
            _write_child_fraction(
                fractions, position, new_index, parent["first_child"] + child, route
            )


@device_function
def _get_item_range(layout: ScatterLayout, item: int) -> tuple[int, int, int, int, int, int]:
    """Return an item's column, node ID, sample range, first count index and count stride."""
    tiling = layout.tiling
    column = to_int64(to_uint64(item) // to_uint64(len(tiling.node_of_tile)))
    tile = item - column * len(tiling.node_of_tile)
    node_id, begin, end = get_tile_range(tiling, tile)
    first_element = column * layout.n_elements + layout.parents[node_id]["first_element"]
    tile_element, stride = _get_count_range(tiling, tiling.nodes[node_id], tile, first_element)
    return column, node_id, begin, end, tile_element, stride


@device_function
def count_copies(
    item: int,
    group: ThreadGroup,
    layout: ScatterLayout,
    sorted_columns: Int64Array,
    elements: Array,
) -> None:
    column, node_id, begin, end, first_element, stride = _get_item_range(layout, item)
    parent, keys = layout.parents[node_id], sorted_columns[column]
    routes = layout.routes[parent["first_route"] :]
    for position in range(begin, end):
        child_start, child_stop = _get_child_range(
            parent, routes[get_sample_index(keys[to_uint64(position)])]
        )
        for child in range(child_start, child_stop):
            elements[to_uint64(1 + first_element + child * stride)] += 1


@device_function
def _replace_payload(key: int, sample_index: int) -> int:
    return key & ~(LOW_HALF - 1) | sample_index << 1


@device_function
def scatter_copies(
    item: int,
    group: ThreadGroup,
    layout: ScatterLayout,
    sorted_columns: Int64Array,
    cursors: Array,
    destination: Array,
) -> None:
    column, node_id, begin, end, first_element, stride = _get_item_range(layout, item)
    parent, keys = layout.parents[node_id], sorted_columns[column]
    routes = layout.routes[parent["first_route"] :]
    if parent["n_children"] > 2:
        for position in range(begin, end):
            key = keys[to_uint64(position)]
            route = routes[get_sample_index(key)]
            child_start, child_stop = _get_child_range(parent, route)
            for child in range(child_start, child_stop):
                element = to_uint64(first_element + child * stride)
                destination[cursors[element]] = _replace_payload(
                    key, _get_new_index(layout, parent, child, route)
                )
                cursors[element] += 1
        return
    # One pass per child avoids branching: other children's keys are written to `discard_index`.
    discard_index = len(sorted_columns) * layout.starts[len(layout.starts) - 1]
    discard_index += group.worker_id * 16 % (len(destination) - discard_index)
    for child in range(parent["n_children"]):
        cursor, branch = cursors[first_element + child * stride], parent["first_branch"] + child
        assigned_start = _get_new_index(layout, parent, child, to_int64(0))
        copies_offset = (
            _get_new_index(layout, parent, child, to_int64(NO_BRANCH) << 32) - assigned_start
        )
        for position in range(begin, end):
            prefetched_key = keys[to_uint64(min(position + PREFETCH_DISTANCE, end - 1))]
            prefetch(layout.routes, to_int64(get_sample_index(prefetched_key)))
            key = keys[to_uint64(position)]
            route = routes[get_sample_index(key)]
            is_in_child = to_int64(route >> 32 == branch) | to_int64(route < 0)
            new_index = assigned_start + (copies_offset & route >> 63) + (route & LOW_HALF)
            destination[to_uint64(discard_index ^ (discard_index ^ cursor) & -is_in_child)] = (
                _replace_payload(key, new_index)
            )
            cursor += is_in_child
