"""`max_leaf_nodes`: which of the known splits best-first growth reaches.

Splits that are found later can only move the known ones back in the priority queue. So a split
that a *replay* of best-first growth over the known splits does not reach is never needed. One that
it reaches may be displaced later, and is then collapsed. The tree therefore does not depend on how
many splits are applied at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.frontier import (
    COLLAPSED,
    FIRST_ROOT,
    N_NODES,
    N_RECORDS,
    N_REPLAYS,
    N_SPLIT,
    NO_CHILD,
    FrontierArrays,
)
from gputree_kernels.core.layout import NO_FEATURE
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup, allocate_range
from gputree_kernels.grow.frontier import resize_frontier
from gputree_kernels.jit import device_function

# A level of deferred growth applies one split per this many that remain, so few are displaced.
SPECULATION = 4
SEQUENTIAL_REPLAY = -1  # Marks the splits of a tree that needs no replays.

KNOWN_SPLIT = np.dtype(
    [
        ("priority", np.float64),
        ("replay", np.int64),  # The last replay that reached it.
        ("n_branches", np.int32),
        ("depth", np.int32),
    ],
    align=True,
)


class LeafLimit(NamedTuple):
    max_leaves: int
    n_roots: Array  # One element.
    splits: StructArray  # By node ID.
    heaps: Array  # A row per tree.
    # If positive, a level applies at most this many splits per tree, and defers the others.
    batch_size: int
    deferred: StructArray  # The nodes whose splits are not yet applied, by node ID.


@device_function
def _has_priority(splits: StructArray, records: StructArray, node_id: int, other_id: int) -> bool:
    """Rank two splits by priority, then by depth, and then from left to right."""
    split, other = splits[to_uint64(node_id)], splits[to_uint64(other_id)]
    if split["priority"] != other["priority"]:
        return split["priority"] > other["priority"]  # type: ignore[no-any-return]
    if split["depth"] != other["depth"]:
        return split["depth"] < other["depth"]  # type: ignore[no-any-return]
    while records[node_id]["parent"] != records[other_id]["parent"]:
        node_id, other_id = records[node_id]["parent"], records[other_id]["parent"]
    return node_id < other_id


@device_function
def _push_heap(heap: Array, size: int, splits: StructArray, records: Array, node_id: int) -> None:
    while size > 0 and _has_priority(splits, records, node_id, heap[to_uint64(size - 1 >> 1)]):
        heap[to_uint64(size)], size = heap[to_uint64(size - 1 >> 1)], size - 1 >> 1
    heap[to_uint64(size)] = node_id


@device_function
def _pop_heap(heap: Array, size: int, splits: StructArray, records: Array) -> None:
    """Remove the root of the heap. `size` is the size after the removal."""
    node_id, index = heap[to_uint64(size)], to_int64(0)
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size:
            right_id, left_id = heap[to_uint64(child + 1)], heap[to_uint64(child)]
            child += to_int64(_has_priority(splits, records, right_id, left_id))
        if _has_priority(splits, records, node_id, heap[to_uint64(child)]):
            break
        heap[to_uint64(index)], index = heap[to_uint64(child)], child
    heap[to_uint64(index)] = node_id


@device_function
def _replay_growth(
    limit: LeafLimit, records: StructArray, tree: int, root: int, replay: int
) -> None:
    """Mark the splits that best-first growth reaches, up to a batch of those not yet applied."""
    heap, splits = limit.heaps[tree], limit.splits
    heap[0] = root
    size, n_leaves, n_unapplied = to_int64(records[root]["feature"] >= 0), to_int64(1), 0
    max_unapplied = to_int64(0)
    while size > 0 and n_leaves + splits[to_uint64(heap[0])]["n_branches"] - 1 <= limit.max_leaves:
        split, record = splits[to_uint64(heap[0])], records[to_uint64(heap[0])]
        split["replay"], n_leaves, size = replay, n_leaves + split["n_branches"] - 1, size - 1
        _pop_heap(heap, size, splits, records)
        if record["first_child"] == NO_CHILD:
            if n_unapplied == 0:
                max_unapplied = min(
                    limit.batch_size, (limit.max_leaves - n_leaves) // SPECULATION + 1
                )
            n_unapplied += 1
            if n_unapplied == max_unapplied:
                break
            continue
        for child in range(record["first_child"], record["first_child"] + split["n_branches"]):
            if records[to_uint64(child)]["feature"] >= 0:
                _push_heap(heap, size, splits, records, to_int64(child))
                size += 1


@device_function
def _select_next_split(limit: LeafLimit, records: StructArray, root: int, n_records: int) -> None:
    """Mark the best split that is not yet applied. One split at a time, none is ever displaced."""
    best_id, has_capacity = to_int64(-1), (n_records - root + 1) >> 1 < limit.max_leaves
    for node_id in range(root, n_records if has_capacity else root):
        record = records[to_uint64(node_id)]
        is_open = (record["feature"] >= 0) & (record["first_child"] == NO_CHILD)
        if is_open and (best_id < 0 or _has_priority(limit.splits, records, node_id, best_id)):
            best_id = node_id
    if best_id >= 0:
        limit.splits[to_uint64(best_id)]["replay"] = SEQUENTIAL_REPLAY


@device_function
def select_best_first(
    item: int, group: ThreadGroup, frontier: FrontierArrays, limit: LeafLimit
) -> None:
    """Leave only the splits to apply now in the frontier."""
    status, nodes, records = frontier.status, frontier.nodes, frontier.records
    n_nodes, first_root, replay = status[N_NODES], status[FIRST_ROOT], abs(status[N_REPLAYS]) + 1
    for index in range(group.get_rank(), n_nodes, group.get_size()):
        node = nodes[to_uint64(index)]
        split = limit.splits[to_uint64(node["id"])]
        split["priority"], split["replay"] = node["gain"], 0
        split["n_branches"], split["depth"] = node["n_branches"], node["depth"]
        if limit.batch_size > 0 and node["n_branches"] > 0:
            limit.deferred[to_uint64(node["id"])] = node
    group.synchronize()
    if limit.batch_size == 1 and limit.n_roots[0] == 1 and group.get_size() == 1:
        replay = to_int64(SEQUENTIAL_REPLAY)
        _select_next_split(limit, records, first_root, status[N_RECORDS])
    for tree in range(group.get_rank(), limit.n_roots[0] * to_int64(replay > 0), group.get_size()):
        _replay_growth(limit, records, tree, first_root + tree, replay)
    group.synchronize()

    n_split = to_int64(0)
    if limit.batch_size > 0:
        n_records = status[N_RECORDS]
        for base in range(first_root, n_records, group.get_size()):
            node_id = min(base + group.get_rank(), n_records - 1)
            is_selected = (
                base + group.get_rank() < n_records
                and limit.splits[to_uint64(node_id)]["replay"] == replay
                and records[to_uint64(node_id)]["first_child"] == NO_CHILD
            )
            index, n_split = allocate_range(group, n_split, to_int64(is_selected))
            if is_selected:
                nodes[to_uint64(index)] = limit.deferred[to_uint64(node_id)]
        resize_frontier(group, frontier, n_split)
    else:
        for index in range(group.get_rank(), n_nodes, group.get_size()):
            node = nodes[to_uint64(index)]
            if limit.splits[to_uint64(node["id"])]["replay"] == replay:
                n_split += 1
            else:
                node["feature"] = records[to_uint64(node["id"])]["feature"] = NO_FEATURE
                node["n_branches"] = 0
        n_split = group.reduce_sum(n_split)
    if group.get_rank() == 0:
        status[N_SPLIT], status[N_REPLAYS] = n_split, replay


@device_function
def reject_displaced_splits(
    item: int, group: ThreadGroup, frontier: FrontierArrays, splits: StructArray
) -> None:
    """After growth, undo the splits that the last replay did not reach."""
    status = frontier.status
    for node_id in range(
        status[FIRST_ROOT] + group.get_rank(), status[N_RECORDS], group.get_size()
    ):
        record = frontier.records[to_uint64(node_id)]
        if record["feature"] >= 0 and splits[to_uint64(node_id)]["replay"] != status[N_REPLAYS]:
            if record["first_child"] == NO_CHILD:
                record["feature"] = NO_FEATURE
            else:
                record["first_child"] = COLLAPSED
