"""Kernels that replace the frontier's nodes: with roots, or with the children of its splits.

Each is one work item. Its group strides over the nodes, and allocates with prefix sums.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.allocation import allocate_range_pair
from gputree_kernels.core.arrays import Array, Int64Array, StructArray
from gputree_kernels.core.frontier import (
    CAPACITY,
    FIRST_ROOT,
    IS_FULL,
    LEAF_CLASSES,
    LISTED_CATEGORIES,
    MAX_CATEGORIES_PER_LEVEL,
    MAX_CATEGORIES_PER_SPLIT,
    MAX_COPIED_SUMS,
    MAX_COPIES,
    MIN_SPLITS,
    N_ARRAY_KINDS,
    N_COPIES,
    N_LEAF_CLASSES,
    N_LEVELS,
    N_LISTED_CATEGORIES,
    N_NODES,
    N_RECORDS,
    N_SAMPLES,
    N_SUMS,
    N_TILES,
    NO_CHILD,
    NO_PARENT,
    NODES,
    RECORDS,
    REQUIRED,
    SUMS,
    TILE_LENGTH,
    UNDECIDED,
    FrontierArrays,
)
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LIST_LENGTH,
    LIST_START,
    LOWER_REF,
    N_LEFT,
    NO_FEATURE,
    UPPER_REF,
    Record,
    count_tiles,
)
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.random import derive_key
from gputree_kernels.core.thread_group import ThreadGroup, get_thread_span
from gputree_kernels.jit import device_function


@device_function
def divide_into_tiles(
    group: ThreadGroup, nodes: StructArray, n_nodes: int, length: int, node_of_tile: Array
) -> tuple[int, int]:
    """Write each node's `first_tile` and each tile's node. Return the tile and sample counts."""
    n_tiles = n_samples = to_int64(0)
    for base in range(0, n_nodes, group.get_size()):
        index = base + group.get_rank()
        node, is_node = nodes[to_uint64(min(index, n_nodes - 1))], to_int64(index < n_nodes)
        sizes = count_tiles(node, length) * is_node, (node["end"] - node["begin"]) * is_node
        (first_tile, _), (n_tiles, n_samples) = allocate_range_pair(
            group, (n_tiles, n_samples), sizes
        )
        if is_node:
            node["first_tile"] = first_tile
    group.synchronize()
    begin, end = get_thread_span(group, n_tiles)
    index, count = to_int64(0), n_nodes * to_int64(begin > 0)
    while count > 1:
        half = count >> 1
        index += half * to_int64(nodes[to_uint64(index + half)]["first_tile"] <= begin)
        count -= half
    for tile in range(begin, end):
        if index + 1 < n_nodes and nodes[to_uint64(index + 1)]["first_tile"] == tile:
            index += 1
        node_of_tile[to_uint64(tile)] = index
    return n_tiles, n_samples


@device_function
def write_tile_map(
    item: int, group: ThreadGroup, nodes: StructArray, length: int, node_of_tile: Array
) -> None:
    divide_into_tiles(group, nodes, len(nodes), length, node_of_tile)


@device_function
def resize_frontier(group: ThreadGroup, frontier: FrontierArrays, n_nodes: int) -> None:
    """Make the first `n_nodes` nodes the frontier."""
    status = frontier.status
    group.synchronize()
    n_tiles, n_samples = divide_into_tiles(
        group, frontier.nodes, n_nodes, status[TILE_LENGTH], frontier.node_of_tile
    )
    if group.get_rank() == 0:
        status[N_NODES], status[N_TILES], status[N_SAMPLES] = n_nodes, n_tiles, n_samples


@device_function
def open_level(
    item: int, group: ThreadGroup, frontier: FrontierArrays, n_nodes: int, n_sums: int
) -> None:
    """Make the first `n_nodes` nodes the frontier, and check the capacities for splitting them."""
    resize_frontier(group, frontier, n_nodes)
    if group.get_rank() == 0:
        status = frontier.status
        status[N_SUMS] = n_sums
        status[N_COPIES] = status[MAX_COPIES] if n_sums <= status[MAX_COPIED_SUMS] else 1
        n_splits = max(n_nodes, status[MIN_SPLITS])
        status[REQUIRED + NODES] = 2 * n_splits
        # The next batch's roots are written before any check.
        n_roots = len(frontier.root_weights)
        status[REQUIRED + RECORDS] = status[N_RECORDS] + 2 * n_splits + n_roots
        status[REQUIRED + SUMS] = 2 * max(n_sums, 3 * n_splits)
        status[REQUIRED + LEAF_CLASSES] = status[N_LEAF_CLASSES] + n_sums
        # A surrogate's categories are listed temporarily, after the primary splits'.
        status[REQUIRED + LISTED_CATEGORIES] = status[N_LISTED_CATEGORIES] + 2 * min(
            n_splits * status[MAX_CATEGORIES_PER_SPLIT],
            max(status[MAX_CATEGORIES_PER_LEVEL], status[N_SAMPLES]),
        )
        status[IS_FULL] = 0
        for kind in range(N_ARRAY_KINDS):
            status[IS_FULL] |= to_int64(status[REQUIRED + kind] > status[CAPACITY + kind])


@device_function
def _create_record(records: StructArray, node: Record, node_id: int, parent: int) -> None:
    node["id"], node["parent"] = node_id, parent
    record = records[to_uint64(node_id)]
    record["feature"], record["parent"], record["first_child"] = UNDECIDED, parent, NO_CHILD
    record["list_start"] = record["list_length"] = 0
    record["lower_ref"] = record["upper_ref"] = record["default_branch"] = 0


class Roots(NamedTuple):
    """The trees that grow together. Device arrays, so that a kernel can write them."""

    n_roots: Int64Array  # One element.
    starts: Int64Array  # The offsets of their samples, then the total.
    seeds: Array
    scales: Array  # The roots' `weight_scale` and `target_scale`.


@device_function
def create_roots(
    item: int, group: ThreadGroup, frontier: FrontierArrays, roots: Roots, width: int
) -> None:
    status, n_roots = frontier.status, roots.n_roots[0]
    first_id = status[N_RECORDS]
    for tree in range(group.get_rank(), n_roots, group.get_size()):
        root = frontier.nodes[tree]
        root["tree"], root["begin"], root["end"] = tree, roots.starts[tree], roots.starts[tree + 1]
        root["width"], root["first_sum"] = width, tree * (1 + width)
        root["weight_scale"], root["target_scale"] = roots.scales[0], roots.scales[1]
        root["quantization_steps"], root["key"] = 1.0, derive_key(roots.seeds[tree], 0)
        root["target_offset"] = root["low"] = root["high"] = 0.0
        root["depth"] = root["n_remote_samples"] = root["parent_width"] = 0
        root["is_reversed"] = root["is_rescaled"] = False
        _create_record(frontier.records, root, first_id + tree, NO_PARENT)
    group.synchronize()
    if group.get_rank() == 0:
        status[FIRST_ROOT], status[N_RECORDS] = first_id, first_id + n_roots
    open_level(item, group, frontier, n_roots, n_roots * (1 + width))


@device_function
def _count_child_width(node: Record, totals: Int64Array, drops_absent_classes: bool) -> int:
    width = to_int64(node["width"])
    for k in range(node["width"] * to_int64(drops_absent_classes and node["n_branches"] > 0)):
        width -= to_int64(totals[to_uint64(node["first_sum"] + 1 + k)] == 0)
    return width


@device_function
def create_children(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    partition_results: Array,
    drops_absent_classes: bool,
    children: StructArray,
) -> None:
    """Record the splits, and make their children the frontier. `children` is scratch.

    The children's sample ranges assume an in-place partition. A scatter assigns new ones.
    """
    status, nodes = frontier.status, frontier.nodes
    n_nodes, first_id = status[N_NODES], status[N_RECORDS]
    n_children = n_sums = to_int64(0)
    for base in range(0, n_nodes, group.get_size()):
        index = base + group.get_rank()
        node = nodes[to_uint64(min(index, n_nodes - 1))]
        n_branches = node["n_branches"] * to_int64(index < n_nodes)
        width = _count_child_width(node, frontier.totals, drops_absent_classes)
        (first_child, first_sum), (n_children, n_sums) = allocate_range_pair(
            group, (n_children, n_sums), (n_branches, n_branches * (1 + width))
        )
        if n_branches == 0:
            continue
        record, results = frontier.records[to_uint64(node["id"])], partition_results[index]
        record["first_child"] = first_id + first_child
        record["lower_ref"], record["upper_ref"] = results[LOWER_REF], results[UPPER_REF]
        record["default_branch"] = results[DEFAULT_BRANCH]
        # These two are meaningful only for a categorical split.
        record["list_start"], record["list_length"] = results[LIST_START], results[LIST_LENGTH]
        for branch in range(n_branches):
            children[to_uint64(first_child + branch)] = node
            child = children[to_uint64(first_child + branch)]
            child["key"], child["depth"] = derive_key(node["key"], branch << 3), node["depth"] + 1
            child["width"], child["first_sum"] = width, first_sum + branch * (1 + width)
            child["parent_sum"], child["parent_width"] = node["first_sum"], node["width"]
            child["begin"] = node["begin"] if branch == 0 else node["end"]
            _create_record(frontier.records, child, first_id + first_child + branch, node["id"])
        middle = node["begin"] + results[N_LEFT]
        children[to_uint64(first_child)]["end"] = middle
        children[to_uint64(first_child + 1)]["begin"] = middle
    group.synchronize()
    for index in range(group.get_rank(), n_children, group.get_size()):
        nodes[to_uint64(index)] = children[to_uint64(index)]
    if group.get_rank() == 0:
        status[N_RECORDS] = first_id + n_children
        status[N_LEVELS] += 1
    open_level(item, group, frontier, n_children, n_sums)


class ClassLists(NamedTuple):
    """The class of each element of the totals, and the classes and weights of all leaves."""

    classes: Array
    child_classes: Array  # Scratch.
    parent_totals: Int64Array
    leaf_classes: Array
    leaf_weights: Array


@device_function
def propagate_classes(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    drops_absent_classes: bool,
    lists: ClassLists,
) -> None:
    """Pass each node's classes to its children or, for a leaf, list them with their weights."""
    status, totals, classes = frontier.status, frontier.totals, lists.classes
    n_nodes, n_sums, n_listed = status[N_NODES], status[N_SUMS], status[N_LEAF_CLASSES]
    n_child_sums = to_int64(0)
    for base in range(0, n_nodes, group.get_size()):
        index = base + group.get_rank()
        node, is_node = frontier.nodes[to_uint64(min(index, n_nodes - 1))], index < n_nodes
        first_sum, n_branches = node["first_sum"], node["n_branches"] * to_int64(is_node)
        stop_sum = first_sum + 1 + node["width"]
        is_leaf, n_present = is_node and node["feature"] == NO_FEATURE, to_int64(0)
        for k in range(first_sum + 1, stop_sum if is_leaf else 0):
            n_present += to_int64(totals[to_uint64(k)] > 0)
        child_width = _count_child_width(node, totals, drops_absent_classes)
        (listed, offset), (n_listed, n_child_sums) = allocate_range_pair(
            group, (n_listed, n_child_sums), (n_present, n_branches * (1 + child_width))
        )
        record = frontier.records[to_uint64(node["id"])]
        if is_node:
            record["prediction"] = classes[first_sum + 1 + to_int64(record["prediction"])]
        if is_leaf:
            record["list_start"], record["list_length"] = listed, n_present
            for k in range(first_sum + 1, stop_sum):
                if totals[to_uint64(k)] > 0:
                    lists.leaf_classes[listed] = classes[to_uint64(k)]
                    lists.leaf_weights[listed] = totals[to_uint64(k)] / node["weight_scale"]
                    listed += 1
        for _ in range(n_branches):
            for k in range(first_sum, stop_sum):
                if totals[to_uint64(k)] > 0 or not drops_absent_classes:
                    lists.child_classes[to_uint64(offset)] = classes[to_uint64(k)]
                    offset += 1
    group.synchronize()
    for k in range(group.get_rank(), n_child_sums, group.get_size()):
        classes[to_uint64(k)] = lists.child_classes[to_uint64(k)]
    for k in range(group.get_rank(), n_sums, group.get_size()):
        lists.parent_totals[to_uint64(k)] = totals[to_uint64(k)]
    if group.get_rank() == 0:
        status[N_LEAF_CLASSES] = n_listed
