"""Presorted columns on the CPU.

A parent's sorted column is partitioned in place, and is searched for both children while it is
still in the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.backends.cpu.memory import BufferCache
from gputree_kernels.backends.cpu.pool import parallel_for
from gputree_kernels.backends.cpu.presorted_search import Scratch, make_scratch, search_column
from gputree_kernels.backends.cpu.sorting import choose_sort_thread_count, sort_keys64
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import Count, KernelFunction
from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.frontier import N_NODES, N_TILES, FrontierArrays, write_value
from gputree_kernels.core.intrinsics import (
    KEYS_AT_ONCE,
    can_compress,
    partition_vectors,
    prefer_avx512,
)
from gputree_kernels.core.layout import Record, get_column_index
from gputree_kernels.core.primitives import prefetch, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import SingleThread, ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.presorted import partition_tile
from gputree_kernels.split.scan import (
    SearchResults,
    SortedColumn,
    SplitContext,
    find_first_missing,
    get_search_column,
    pack_tie_break_key,
    update_best_split,
)

PREFETCH_DISTANCE = 256
MANY_TILES_SAMPLES = 2**18


class _PassParams(NamedTuple):
    """A work item is one of `parts_per_tile` parts of a tile.

    It takes its fraction of the features of the tile's node and its sibling, so items of equal
    counts have similar work.
    """

    parts_per_tile: int
    n_samples: int
    n_columns: int
    is_pending: Array  # One element: whether the columns are still those of the parents.


@device_function
def _locate_pair(frontier: FrontierArrays, params: _PassParams, item: int) -> tuple[int, ...]:
    """Return the indices of an item's two nodes, and its index among their items, of how many."""
    nodes, n_nodes = frontier.nodes, frontier.status[N_NODES]
    tile = item // params.parts_per_tile if params.parts_per_tile > 1 else item
    left_index = to_int64(frontier.node_of_tile[to_uint64(tile)]) & ~1
    first_tile, stop_tile = to_int64(nodes[left_index]["first_tile"]), frontier.status[N_TILES]
    if left_index + 2 < n_nodes:
        stop_tile = to_int64(nodes[left_index + 2]["first_tile"])
    part = item - first_tile * params.parts_per_tile
    n_parts = (stop_tile - first_tile) * params.parts_per_tile
    return left_index, min(left_index + 1, n_nodes - 1), part, n_parts


@device_function
def _is_constant(elements: Array, begin: int, end: int) -> bool:
    return elements[to_uint64(begin)] >> 32 == elements[to_uint64(end - 1)] >> 32


@device_function
def _partition_in_place(
    elements: Array,
    begin: int,
    middle: int,
    end: int,
    start: int,
    scratch_start: int,
    new_payloads: Array,
) -> None:
    # A constant column stays constant in every descendant, and its payloads are never read again.
    if _is_constant(elements, start + begin, start + end):
        return
    position = left = start + begin
    right = scratch_start
    prefer_avx512()
    while can_compress() and position + KEYS_AT_ONCE <= start + end:
        prefetch(elements, position + PREFETCH_DISTANCE)
        prefetch(elements, position + PREFETCH_DISTANCE + 8)
        n_left = partition_vectors(elements, position, new_payloads, middle, left, right)
        position, left, right = (
            position + KEYS_AT_ONCE,
            left + n_left,
            right + KEYS_AT_ONCE - n_left,
        )
    partition_tile(
        SingleThread(0), elements, position, start + end, new_payloads, middle, left, right
    )
    for offset in range(end - middle):
        elements[to_uint64(start + middle + offset)] = elements[to_uint64(scratch_start + offset)]


@device_function
def _partition_pair(
    params: _PassParams,
    left: Record,
    right: Record,
    elements: Array,
    column: int,
    worker_id: int,
    new_payloads: Array,
) -> None:
    begin, middle, end = to_int64(left["begin"]), to_int64(left["end"]), to_int64(right["end"])
    scratch_start = (params.n_columns + worker_id) * params.n_samples
    _partition_in_place(
        elements, begin, middle, end, column * params.n_samples, scratch_start, new_payloads
    )


@device_function
def partition_columns(
    item: int,
    group: ThreadGroup,
    params: _PassParams,
    frontier: FrontierArrays,
    elements: Array,
    new_payloads: Array,
) -> None:
    left_id, right_id, part, n_parts = _locate_pair(frontier, params, item)
    left, right, n_columns = frontier.nodes[left_id], frontier.nodes[right_id], params.n_columns
    for column in range(n_columns * part // n_parts, n_columns * (part + 1) // n_parts):
        _partition_pair(params, left, right, elements, column, group.worker_id, new_payloads)


@device_function
def partition_and_search_columns(
    item: int,
    group: ThreadGroup,
    params: _PassParams,
    context: SplitContext,
    frontier: FrontierArrays,
    elements: Array,
    new_payloads: Array,
    scratch: Scratch,
    results: SearchResults,
) -> None:
    left_id, right_id, part, n_parts = _locate_pair(frontier, params, item)
    left, right, worker_id = frontier.nodes[left_id], frontier.nodes[right_id], group.worker_id
    count = max(
        left["candidate_stop"] - left["candidate_start"],
        right["candidate_stop"] - right["candidate_start"],
    )
    for offset in range(count * part // n_parts, count * (part + 1) // n_parts):
        if params.is_pending[0] and get_column_index(context.columns, offset) >= 0:
            column = get_column_index(context.columns, offset)
            _partition_pair(params, left, right, elements, column, worker_id, new_payloads)
        first_result = (offset if context.per_feature else worker_id) * frontier.status[N_NODES]
        for node_id in range(left_id, right_id + 1):
            node = frontier.nodes[node_id]
            candidate_index = node["candidate_start"] + offset
            if candidate_index >= node["candidate_stop"]:
                continue
            feature = sample_feature(node, candidate_index, context.n_features, context.shuffling)
            column = get_search_column(context, node_id, feature)
            keys = elements[to_uint64(max(column, 0) * params.n_samples) :]
            begin, end = to_int64(node["begin"]), to_int64(node["end"])
            if column < 0 or _is_constant(keys, begin, end):
                continue
            sorted_column = SortedColumn(
                keys, node_id, feature, column, find_first_missing(keys, begin, end)
            )
            result = first_result + node_id
            gain, key = search_column(
                context, node, sorted_column, results.gains[result], scratch, worker_id
            )
            key |= pack_tie_break_key(candidate_index, 0, 0)
            update_best_split(results.gains, results.tie_break_keys, result, gain, key)


class CpuPresortedColumns:
    is_recordable = True

    def __init__(
        self,
        n_samples: int,
        n_features: int,
        width: int,
        n_threads: int,
        buffer_cache: BufferCache | None,
    ) -> None:
        self._n_threads = choose_sort_thread_count(n_samples, n_features, n_threads)
        # The sorted columns are followed by one scratch column per thread.
        size = (n_features + self._n_threads) * n_samples
        self.elements = buffer_cache.empty(size) if buffer_cache else np.empty(size, np.int64)
        self._rows = self.elements.reshape(-1, n_samples)
        self.keys = self._rows[:n_features]
        self._scratch = make_scratch(self._n_threads, width)
        parts_per_tile = 1 if n_samples > MANY_TILES_SAMPLES else min(self._n_threads, n_features)
        self._params = _PassParams(parts_per_tile, n_samples, n_features, np.zeros(1, np.int64))

    def sort(
        self, samples: Int64Array, has_64_bit_keys: list[bool], spans: list[tuple[int, int]]
    ) -> None:
        def sort_column(feature: int, worker_id: int) -> None:
            keys, scratch = (
                self.keys[feature],
                self._rows[len(self.keys) + worker_id].view(np.uint32),
            )
            for begin, end in spans:
                if has_64_bit_keys[feature]:
                    sort_keys64(keys[begin:end], samples, scratch, begin)
                else:
                    keys[begin:end].sort()

        parallel_for(sort_column, range(len(self.keys)), self._n_threads)

    def partition(self, parents: Frontier, branches: Array) -> None:
        parents.launcher.run(write_value, 1, 0, self._params.is_pending, 0, 1)

    def apply_pending_partition(self, frontier: Frontier) -> None:
        def partition() -> None:
            work = frontier.n_samples.multiply(len(self.keys))
            arguments = (frontier.arrays, self.elements, frontier.new_payloads)
            self._run(frontier, partition_columns, work, *arguments)

        frontier.launcher.run_if(Count(self._params.is_pending, 0), partition)

    def search(
        self, frontier: Frontier, context: SplitContext, per_feature: SearchResults | None = None
    ) -> None:
        if context.shuffling:  # Siblings sample different features, so passes cannot be fused.
            self.apply_pending_partition(frontier)
        results = per_feature or frontier.get_results(self._n_threads, 0)
        arguments = (context, frontier.arrays, self.elements, frontier.new_payloads, self._scratch)
        work = frontier.search_work
        self._run(frontier, partition_and_search_columns, work, *arguments, results)
        if not per_feature:
            frontier.reduce_results(results, self._n_threads)

    def _run(
        self, frontier: Frontier, kernel: KernelFunction, work: Count, *arguments: Any
    ) -> None:
        n_items = frontier.n_tiles.multiply(self._params.parts_per_tile)
        frontier.launcher.run_groups(
            kernel, n_items, work, self._params, *arguments, max_groups=self._n_threads
        )
        frontier.launcher.run(write_value, 1, 0, self._params.is_pending, 0, 0)
