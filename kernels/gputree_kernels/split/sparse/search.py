"""Searching a node's features in a sparse table, by column or by row.

A large node scans whole columns, and skips the entries of other nodes. A small one gathers the
entries of its rows, and sorts them into columns.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Int32Array, Int64Array
from gputree_kernels.core.frontier import N_NODES, FrontierArrays
from gputree_kernels.core.layout import Record, Tiling, count_rows, get_tile_range
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.random import find_candidate_index, sample_feature
from gputree_kernels.core.sorting import sort_keys_in_group
from gputree_kernels.core.thread_group import ThreadGroup, allocate_range
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.search import write_left_sums
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SearchResults,
    SplitContext,
    get_search_column,
    is_better_split,
    pack_tie_break_key,
    reduce_best_split,
)
from gputree_kernels.split.sparse.layout import (
    FIRST_STATISTIC,
    NODE_KEY,
    SECOND_STATISTIC,
    SLOT_LENGTH,
    SparseBins,
    find_bin_column,
)
from gputree_kernels.split.sparse.scan import ColumnRun, make_column_run, scan_column, sum_left
from gputree_kernels.targets import Target

# In the time of skipping one entry of a column: gathering and sorting an entry; and sampling a
# feature, whose column is then not in the cache.
GATHER_COST, SAMPLING_COST = 16, 40
BY_ROW, BY_CANDIDATE, BY_COLUMN = range(3)


class SparseSearch(NamedTuple):
    frontier: FrontierArrays
    samples: Int64Array
    slots: Int64Array  # A row per tree.
    columns: Int32Array  # Those with enough entries for a split.
    part_starts: Array  # Ranges of `columns` with equal numbers of entries.
    column_cost: int  # Of scanning all of `columns`.
    # Scratch: a row per thread group for gathering and for sorting, and a row per thread.
    gathered: Int64Array
    sorting: Int64Array
    sums: Int64Array


@device_function
def write_slots(
    tile: int, group: ThreadGroup, tiling: Tiling, samples: Int64Array, target: Target, slots: Array
) -> None:
    """Write the slots of a tile's rows, before their node's first search."""
    node_index, begin, end = get_tile_range(tiling, tile)
    node = tiling.nodes[node_index]
    if node["candidate_stop"] == 0 or node["candidate_start"] > 0:
        return
    tree_slots, node_key = slots[node["tree"]], to_int64(node["key"])
    for position in range(begin + group.get_rank(), end, group.get_size()):
        sample = samples[to_uint64(position)]
        slot, statistics = (
            (sample >> 32) * SLOT_LENGTH,
            target.get_sample_statistics(position, sample),
        )
        tree_slots[to_uint64(slot + NODE_KEY)] = node_key
        tree_slots[to_uint64(slot + FIRST_STATISTIC)] = statistics[0]
        tree_slots[to_uint64(slot + SECOND_STATISTIC)] = statistics[1]


@device_function
def _choose_order(search: SparseSearch, table: SparseBins, node: Record) -> int:
    """Return the cheapest way to find the entries of the node's candidate features."""
    n_entries, n_columns = len(table.entries), len(table.zero_bins)
    n_gathered = count_rows(node) * n_entries // (len(table.row_starts) - 1) + 1
    n_candidates = to_int64(node["candidate_stop"] - node["candidate_start"])
    candidate_cost = n_candidates * (n_entries // n_columns + SAMPLING_COST)
    is_small = 2 * n_gathered <= search.gathered.shape[1]
    if is_small and n_gathered * GATHER_COST < min(candidate_cost, search.column_cost):
        return BY_ROW
    return BY_CANDIDATE if candidate_cost < search.column_cost else BY_COLUMN


@device_function
def _gather_entries(
    group: ThreadGroup, search: SparseSearch, table: SparseBins, node: Record
) -> int:
    """Sort the entries of the node's rows into scratch. Return their count, or -1 if too many."""
    gathered, count = search.gathered[group.worker_id], to_int64(0)
    for base in range(node["begin"], node["end"], group.get_size()):
        position = base + group.get_rank()
        row = search.samples[to_uint64(min(position, node["end"] - 1))] >> 32
        start = to_int64(table.row_starts[to_uint64(row)])
        length = (table.row_starts[to_uint64(row + 1)] - start) * to_int64(position < node["end"])
        offset, count = allocate_range(group, count, length)
        for index in range(length if count <= len(gathered) else 0):
            bin_index = to_int64(table.row_bins[to_uint64(start + index)])
            gathered[to_uint64(offset + index)] = bin_index << 32 | row
    if count > len(gathered):
        return to_int64(-1)
    sort_keys_in_group(group, gathered, count, search.sorting[group.worker_id])
    return count


@device_function
def _find_gathered_column(
    table: SparseBins, entries: Int64Array, begin: int, count: int
) -> tuple[int, int]:
    """Return the column of the entry at `begin`, and its end, or `begin` if it starts earlier."""
    column, end = find_bin_column(table, entries[to_uint64(begin)] >> 32), begin
    if begin == 0 or entries[to_uint64(begin - 1)] >> 32 < table.bin_offsets[to_uint64(column)]:
        stop_bin = table.bin_offsets[to_uint64(column + 1)]
        while end < count and entries[to_uint64(end)] >> 32 < stop_bin:
            end += 1
    return column, end


@device_function
def _get_candidate_index(context: SplitContext, node: Record, node_index: int, feature: int) -> int:
    """Return -1 unless the node searches `feature` now."""
    index = find_candidate_index(node, feature, context.n_features, context.shuffling)
    is_candidate = node["candidate_start"] <= index < node["candidate_stop"]
    return index if is_candidate and get_search_column(context, node_index, feature) >= 0 else -1


@device_function
def _compute_left_pair(
    left_sums: Array | None,
    context: SplitContext,
    node: Record,
    run: ColumnRun,
    sums: Array,
    key: int,
) -> tuple[int, int]:
    if left_sums is None:
        return to_int64(0), to_int64(0)
    return sum_left(context, node, run, sums, key)


@device_function
def search_sparse_columns(
    item: int,
    group: ThreadGroup,
    search: SparseSearch,
    context: SplitContext,
    table: SparseBins,
    results: SearchResults,
) -> None:
    """Find the best split in one part of a node's features. Each thread takes whole features."""
    n_nodes, n_parts = search.frontier.status[N_NODES], len(search.part_starts) - 1
    part = item // n_nodes
    node_index = item - part * n_nodes
    node = search.frontier.nodes[to_uint64(node_index)]
    if node["candidate_stop"] == 0:
        return
    order, entries = _choose_order(search, table, node), table.entries
    start, stop = to_int64(search.part_starts[part]), to_int64(search.part_starts[part + 1])
    first, count = (
        to_int64(node["candidate_start"]),
        node["candidate_stop"] - node["candidate_start"],
    )
    if order == BY_CANDIDATE:
        start, stop = first + count * part // n_parts, first + count * (part + 1) // n_parts
    elif order == BY_ROW:
        if part != node_index % n_parts:
            return
        start, stop = to_int64(0), _gather_entries(group, search, table, node)
        if stop < 0:
            order, stop = BY_COLUMN, to_int64(len(search.columns))
        else:
            entries = search.gathered[group.worker_id]
    slots = search.slots[node["tree"]]
    sums = search.sums[group.worker_id * group.get_size() + group.get_rank()]
    best_gain, best_key, best_left = NO_GAIN, to_int64(NO_TIE_BREAK_KEY), (to_int64(0), to_int64(0))
    index = start + group.get_rank()
    while index < stop:
        next_index = index + group.get_size()
        if order == BY_ROW:
            feature, end = _find_gathered_column(table, entries, index, stop)
            span = (index, end)
            next_index = max(end, next_index) if group.get_size() == 1 else next_index
        else:
            if order == BY_COLUMN:
                feature = to_int64(search.columns[to_uint64(index)])
            else:
                feature = sample_feature(node, index, context.n_features, context.shuffling)
            begin = to_int64(table.column_starts[to_uint64(feature)])
            span = (begin, to_int64(table.column_starts[to_uint64(feature + 1)]))
        index = next_index
        if span[1] - span[0] < context.min_rows:
            continue
        # A short column is faster to scan than to look up, and rarely has the best split.
        is_long = span[1] - span[0] > SAMPLING_COST and count < context.n_features
        if is_long and _get_candidate_index(context, node, node_index, feature) < 0:
            continue
        run = make_column_run(table, feature, entries, span, slots, node)
        gain, key = scan_column(context, node, node_index, feature, run, sums, best_gain)
        if gain >= 0 and gain >= best_gain:
            candidate_index = _get_candidate_index(context, node, node_index, feature)
            full_key = pack_tie_break_key(candidate_index, 0, 0) | key
            if candidate_index >= 0 and is_better_split(gain, full_key, best_gain, best_key):
                best_gain, best_key = gain, full_key
                best_left = _compute_left_pair(results.left_sums, context, node, run, sums, key)
    group_gain, group_key = reduce_best_split(group, best_gain, best_key)
    if best_gain >= 0 and best_key == group_key:
        write_left_sums(results.left_sums, item, best_left)
        results.gains[item], results.tie_break_keys[item] = group_gain, group_key
