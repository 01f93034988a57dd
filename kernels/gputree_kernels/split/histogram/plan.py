"""Planning which nodes get a stored histogram, and how each one is computed.

batch
    Consecutive nodes of the frontier whose histograms fit in the free buffers.
cached
    A buffer that outlives its batch, for another search of its node or for a subtraction. It is
    free again once neither can happen, which the node's record shows.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Int64Array, StructArray
from gputree_kernels.core.frontier import (
    N_CANDIDATES,
    N_NODES,
    N_PARTS,
    NO_CHILD,
    NO_PARENT,
    FrontierArrays,
)
from gputree_kernels.core.layout import LOW_HALF, NO_FEATURE, Record, count_rows, count_tiles
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup, allocate_range
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.layout import NO_BUFFER

# Indices into `BatchPlan.status`.
(
    FIRST_NODE,
    STOP_NODE,
    HAS_MORE_BATCHES,
    N_CLEARED,
    N_CHUNKS,
    N_SUBTRACTIONS,
    BUILD_PARTS,  # Into how many work items the builder divides a chunk's group of features.
    BUILD_ITEMS,
    BUILD_WORK,
    THREAD_PARTS,  # `N_PARTS` for a search in which each thread of a group takes other features.
    GROUP_SEARCH_ITEMS,
    THREAD_SEARCH_ITEMS,
    DIRECT_SEARCH_ITEMS,  # The same, or 0 if every searched node has a buffer.
    BATCH_SEARCH_WORK,
    BUILD_ROWS,
) = range(PLAN_STATUS_LENGTH := 15)
NO_OWNER = NO_SUBTRACTION = -1
# Columns of a chunk, and of a subtraction.
BUFFER, BEGIN, END, SUBTRACTION = range(4)
PARENT_BUFFER, SIBLING_BUFFER, PARENT_SUM, RENUMBERED_CLASSES = range(4)
# One prefix sum covers these counts of a pair of nodes, each in 16 bits from this bit on.
_NEW, _SUBTRACTED, _CACHEABLE, _PLANNED = range(0, 64, 16)


class PoolBudget(NamedTuple):
    """The limits of the pool of histogram buffers."""

    n_cacheable: int  # The other buffers are reused by each batch.
    min_rows: int  # Smaller nodes are searched directly.
    max_depth: int  # Nodes whose children have this depth are not cached.
    inherits: bool  # Whether a node's histogram is the sum of its two children's.
    is_new_search: bool  # If it is one of roots, the buffers belong to earlier trees.
    bins_per_feature: int
    group_size: int  # Of the search that gives each thread other features.


class BuildShape(NamedTuple):
    """How a device divides the building of histograms."""

    chunk_rows: int
    min_items: int = 1
    max_parts: int = 1


class BatchPlan(NamedTuple):
    status: Int64Array
    owners: Array  # Per buffer: the ID of the node for which it is cached.
    cached: Array  # By node ID: its buffer, if `owners` confirms that.
    buffers: Array  # By node index: the buffer of its histogram during this batch.
    free: Array  # The first `N_CLEARED` are this batch's new buffers.
    chunks: Array
    subtractions: Array
    row_offsets: Array  # For each new buffer, the rows of the new buffers before it.


@device_function
def _list_free_buffers(
    group: ThreadGroup, frontier: FrontierArrays, budget: PoolBudget, plan: BatchPlan, first: int
) -> int:
    """Release the buffers that no node from `first` on can use, and list all free ones."""
    first_node, n_buffers, n_free = frontier.nodes[first], len(plan.owners), to_int64(0)
    is_new_tree = budget.is_new_search and first == 0 and first_node["parent"] == NO_PARENT
    for base in range(0, n_buffers, group.get_size()):
        buffer = base + group.get_rank()
        is_free = buffer < n_buffers
        if is_free and not is_new_tree and plan.owners[to_uint64(buffer)] != NO_OWNER:
            record = frontier.records[to_uint64(plan.owners[to_uint64(buffer)])]
            if record["first_child"] == NO_CHILD:
                is_free = record["feature"] == NO_FEATURE
            else:
                is_free = not budget.inherits or record["first_child"] < first_node["id"]
        offset, n_free = allocate_range(group, n_free, to_int64(is_free))
        if is_free:
            plan.free[to_uint64(offset)], plan.owners[to_uint64(buffer)] = buffer, NO_OWNER
    return n_free


@device_function
def _find_cached_buffer(plan: BatchPlan, node_id: int) -> int:
    buffer = to_int64(plan.cached[to_uint64(node_id)]) if node_id >= 0 else to_int64(NO_BUFFER)
    is_cached = 0 <= buffer < len(plan.owners) and plan.owners[to_uint64(buffer)] == node_id
    return buffer if is_cached else to_int64(NO_BUFFER)


@device_function
def _is_stored(node: Record, budget: PoolBudget) -> bool:
    return node["candidate_stop"] > 0 and count_rows(node) >= budget.min_rows  # type: ignore[no-any-return]


@device_function
def _is_cacheable(node: Record, budget: PoolBudget) -> bool:
    return _is_stored(node, budget) and node["depth"] + 1 < budget.max_depth


@device_function
def _get_count(counts: int, first_bit: int) -> int:
    return counts >> first_bit & 0xFFFF


@device_function
def _pack_sizes(node: Record, shape: BuildShape) -> int:
    """Return the node's number of chunks in the high half, and of samples in the low half."""
    return count_tiles(node, shape.chunk_rows) << 32 | node["end"] - node["begin"]  # type: ignore[no-any-return]


@device_function
def _write_chunks(
    chunks: Array, start: int, node: Record, length: int, task: tuple[int, int]
) -> None:
    for index in range(count_tiles(node, length)):
        chunk, begin = chunks[to_uint64(start + index)], node["begin"] + index * length
        chunk[BUFFER], chunk[SUBTRACTION] = task
        chunk[BEGIN], chunk[END] = begin, min(begin + length, to_int64(node["end"]))


@device_function
def _sum_search_work(
    group: ThreadGroup,
    nodes: StructArray,
    budget: PoolBudget,
    plan: BatchPlan,
    first: int,
    stop: int,
) -> tuple[int, int]:
    """Return the work of searching the planned nodes, and how many of them have no buffer."""
    work = n_direct = to_int64(0)
    for index in range(first + group.get_rank(), stop, group.get_size()):
        node, is_direct = nodes[to_uint64(index)], plan.buffers[to_uint64(index)] == NO_BUFFER
        count = node["candidate_stop"] - node["candidate_start"]
        direct_work = 3 * to_int64(node["end"] - node["begin"])
        work += count * (32 + (direct_work if is_direct else 2 * budget.bins_per_feature))
        n_direct += to_int64(count > 0 and is_direct)
    return group.reduce_sum(work), group.reduce_sum(n_direct)


@device_function
def _write_subtraction(row: Array, node: Record, parent_buffer: int, buffer: int) -> None:
    row[PARENT_BUFFER], row[SIBLING_BUFFER] = parent_buffer, buffer
    row[PARENT_SUM] = node["parent_sum"]
    row[RENUMBERED_CLASSES] = node["parent_width"] if node["parent_width"] != node["width"] else 0


@device_function
def plan_batch(
    item: int,
    group: ThreadGroup,
    frontier: FrontierArrays,
    budget: PoolBudget,
    shape: BuildShape,
    plan: BatchPlan,
) -> None:
    """Plan the next pairs of nodes, until no buffers are free. A thread takes a pair."""
    status, nodes, n_nodes = plan.status, frontier.nodes, frontier.status[N_NODES]
    stop = status[STOP_NODE] * status[HAS_MORE_BATCHES]
    if group.get_rank() == 0:
        status[FIRST_NODE] = stop
    n_free = _list_free_buffers(group, frontier, budget, plan, stop)
    group.synchronize()
    n_cached = len(plan.owners) - n_free
    n_cleared = n_subtractions = to_int64(0)
    listed = to_int64(0)  # The sum of `_pack_sizes`.
    while stop < n_nodes:
        is_pair = stop + 2 * group.get_rank() < n_nodes
        left = min(stop + 2 * group.get_rank(), n_nodes - 1)
        has_sibling = left + 1 < n_nodes
        right = left + to_int64(has_sibling)
        is_left_smaller = count_rows(nodes[to_uint64(left)]) < count_rows(nodes[to_uint64(right)])
        small = nodes[to_uint64(left if is_left_smaller else right)]
        large = nodes[to_uint64(right if is_left_smaller else left)]
        subtracts = (
            _find_cached_buffer(plan, large["parent"]) != NO_BUFFER
            and _is_stored(large, budget)
            and not (small["is_rescaled"] or large["is_rescaled"])
        )
        needs_buffer = (
            has_sibling and (subtracts or _is_stored(small, budget)),
            not subtracts and _is_stored(large, budget),
        )
        is_new = (
            needs_buffer[0] and _find_cached_buffer(plan, small["id"]) == NO_BUFFER,
            needs_buffer[1] and _find_cached_buffer(plan, large["id"]) == NO_BUFFER,
        )
        counts = to_int64(subtracts) << _SUBTRACTED | 1 + right - left << _PLANNED
        sizes = to_int64(0)
        for side in range(2):
            if is_new[side]:
                node = large if side else small
                counts += 1 << _NEW | to_int64(_is_cacheable(node, budget)) << _CACHEABLE
                sizes += _pack_sizes(node, shape)
        before, total = allocate_range(group, to_int64(0), counts * to_int64(is_pair))
        free_index = n_cleared + _get_count(before, _NEW)
        # The planned pairs are a prefix, so `before` holds for them.
        is_planned = is_pair and free_index + _get_count(counts, _NEW) <= n_free
        is_full = n_cleared + _get_count(total, _NEW) > n_free
        if is_full:
            total = group.reduce_sum(counts * to_int64(is_planned))
        offsets, listed = allocate_range(group, listed, sizes * to_int64(is_planned))
        cache_index = n_cached + _get_count(before, _CACHEABLE)
        subtraction = n_subtractions + _get_count(before, _SUBTRACTED)
        subtraction = subtraction if subtracts else to_int64(NO_SUBTRACTION)
        n_cleared, stop = n_cleared + _get_count(total, _NEW), stop + _get_count(total, _PLANNED)
        n_subtractions += _get_count(total, _SUBTRACTED)
        n_cached += _get_count(total, _CACHEABLE)
        for side in range(1 - to_int64(has_sibling), 2 * to_int64(is_planned)):
            index = to_uint64(left + to_int64(has_sibling and is_left_smaller == (side == 1)))
            node = nodes[index]
            buffer = _find_cached_buffer(plan, node["id"])
            if is_new[1] if side else is_new[0]:
                buffer = to_int64(plan.free[to_uint64(free_index)])
                plan.row_offsets[to_uint64(free_index)] = offsets & LOW_HALF
                free_index += 1
                _write_chunks(
                    plan.chunks, offsets >> 32, node, shape.chunk_rows, (buffer, subtraction)
                )
                offsets += _pack_sizes(node, shape)
                if _is_cacheable(node, budget) and cache_index < budget.n_cacheable:
                    plan.owners[to_uint64(buffer)], cache_index = node["id"], cache_index + 1
            parent_buffer = _find_cached_buffer(plan, node["parent"])
            if side == 0 and subtracts:
                _write_subtraction(
                    plan.subtractions[to_uint64(subtraction)], node, parent_buffer, buffer
                )
            elif side == 1 and parent_buffer != NO_BUFFER:
                plan.owners[to_uint64(parent_buffer)] = node["id"] if subtracts else NO_OWNER
                buffer = parent_buffer if subtracts else buffer
            plan.buffers[index] = plan.cached[to_uint64(node["id"])] = buffer
        if is_full:
            break
    group.synchronize()
    first = status[FIRST_NODE]
    search_work, n_direct = _sum_search_work(group, nodes, budget, plan, first, stop)
    n_listed, n_rows = listed >> 32, listed & LOW_HALF
    if group.get_rank() == 0:
        status[STOP_NODE], status[HAS_MORE_BATCHES] = stop, stop < n_nodes
        status[N_CLEARED], status[N_SUBTRACTIONS] = n_cleared, n_subtractions
        status[N_CHUNKS], status[BUILD_ROWS] = n_listed, n_rows
        status[BUILD_PARTS] = min((shape.min_items - 1) // max(n_listed, 1) + 1, shape.max_parts)
        status[BUILD_ITEMS] = n_listed * status[BUILD_PARTS]
        status[BUILD_WORK] = n_rows + n_cleared * budget.bins_per_feature
        n_parts = frontier.status[N_PARTS]
        thread_parts = min(n_parts, (frontier.status[N_CANDIDATES] - 1) // budget.group_size + 1)
        status[THREAD_PARTS], status[BATCH_SEARCH_WORK] = thread_parts, search_work
        status[GROUP_SEARCH_ITEMS] = (stop - first) * n_parts
        status[THREAD_SEARCH_ITEMS] = (stop - first) * thread_parts
        status[DIRECT_SEARCH_ITEMS] = status[THREAD_SEARCH_ITEMS] * to_int64(n_direct > 0)
