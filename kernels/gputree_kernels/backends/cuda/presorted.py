"""Presorted columns on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree_kernels.backends.cuda.arguments import QUAD, SINGLE_THREAD
from gputree_kernels.backends.cuda.tile_partition import (
    ColumnOffsets,
    renumber_tile_keys,
    scatter_tiles,
)
from gputree_kernels.backends.cuda.tile_search import (
    Batch,
    TileResults,
    probe_tiles,
    scan_tiles,
    select_best_splits,
    sum_tiles,
)
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.layout import NODE, Tiling
from gputree_kernels.core.sort_keys import write_ranked_keys
from gputree_kernels.grow.frontier import write_tile_map
from gputree_kernels.split.scan import SearchResults, SplitContext
from gputree_kernels.targets import VectorTarget

# Columns are partitioned in this many batches, each into the rows that the previous one vacated.
PARTITION_BATCHES = 7
PARTITION_TILE_LENGTH = 512  # Amortizes a warp's setup.
# A search batches as many candidates as fit in this many elements of sums, and at least one.
SEARCH_ELEMENTS = 2**23
# Seven rows of workspace with spare capacity; and the temporary arrays of one column's sort.
SEARCH_BYTES, SORT_BYTES_PER_SAMPLE = 70 * SEARCH_ELEMENTS, 40


def _count_scratch_columns(n_features: int) -> int:
    return -(-n_features // PARTITION_BATCHES)


def estimate_presorted_bytes(n_samples: int, n_features: int) -> int:
    column_bytes = 8 * n_samples * (n_features + _count_scratch_columns(n_features))
    return column_bytes + max(
        min(SEARCH_BYTES, 2 * column_bytes), SORT_BYTES_PER_SAMPLE * n_samples
    )


class CudaPresortedColumns:
    is_recordable = False  # The host sizes the scratch of each level.

    def __init__(self, device: Any, n_samples: int, n_features: int) -> None:
        self._device, self._n_features = device, n_features
        # The scratch rows follow the sorted columns at one level, and precede them at the next.
        self._rows = device.xp.empty(
            (n_features + _count_scratch_columns(n_features), n_samples), np.int64
        )
        self._first_row = 0
        self._scratch = device.xp.empty(0, np.int64)
        self._pending_partition: tuple[Tiling, Array, Array] | None = None

    @property
    def keys(self) -> Array:
        return self._rows[self._first_row : self._first_row + self._n_features]

    @property
    def elements(self) -> Array:
        return self._rows.ravel()

    def _get_workspace(self, length: int, n_rows: int) -> Array:
        """Return scratch rows. The allocation is reused until a level needs a larger one."""
        if length * n_rows > len(self._scratch):
            self._scratch = self._scratch[:0].copy()
            self._scratch = self._device.xp.empty(length * n_rows * 5 // 4, np.int64)
        return self._scratch[: length * n_rows].reshape(n_rows, length)

    def sort(
        self, samples: Int64Array, has_64_bit_keys: list[bool], spans: list[tuple[int, int]]
    ) -> None:
        assert spans == [(0, len(samples))], f"CUDA sorts only entire columns; got {spans=}."
        for column, is_64_bit in zip(self.keys, has_64_bit_keys, strict=True):
            if is_64_bit:
                self._sort_keys64(column, samples)
            else:
                column.sort()  # One column at a time: only then is it a radix sort.

    def _sort_keys64(self, column: Array, samples: Int64Array) -> None:
        order = column.argsort()
        sort_keys = column[order]
        column[0] = 0
        column[1:] = sort_keys[1:] != sort_keys[:-1]
        ranks = column.cumsum()
        self._device.run(write_ranked_keys, len(order), 0, order, sort_keys, ranks, samples, column)

    def partition(self, parents: Frontier, branches: Array) -> None:
        device, level = self._device, parents.read_level()
        nodes = device.allocate((len(level.nodes),), NODE)  # The children overwrite the level's.
        device.write(nodes, level.tiling.nodes)
        n_tiles = -((level.nodes["begin"] - level.nodes["end"]) // PARTITION_TILE_LENGTH)
        node_of_tile = device.xp.empty(int(np.maximum(n_tiles, 1).sum()), np.int32)
        tiling = Tiling(nodes, node_of_tile, PARTITION_TILE_LENGTH)
        self._pending_partition = tiling, parents.new_payloads, parents.partition_results

    def _partition(self, tiling: Tiling, new_payloads: Array, partition_results: Array) -> None:
        self._device.run_block(write_tile_map, tiling.nodes, tiling.length, tiling.node_of_tile)
        n_tiles, n_samples = len(tiling.node_of_tile), self._rows.shape[1]
        n_features, n_scratch = self._n_features, len(self._rows) - self._n_features
        run_groups = self._device.run_groups
        counts, offsets = self._get_workspace(n_features * n_tiles + 1, 2)
        counts[0] = 0
        arguments = (tiling, self.keys, new_payloads, partition_results, counts)
        run_groups(renumber_tile_keys, n_features * n_tiles, 0, *arguments)
        counts.cumsum(out=offsets)
        source, self._first_row = self._first_row, n_scratch - self._first_row
        batch_starts = range(0, n_features, n_scratch)
        for batch_start in batch_starts if source else reversed(batch_starts):
            column_offsets = ColumnOffsets(
                batch_start, n_samples, source * n_samples, self._first_row * n_samples
            )
            n_items = min(n_scratch, n_features - batch_start) * n_tiles
            run_groups(scatter_tiles, n_items, 0, tiling, column_offsets, self.elements, offsets)

    def apply_pending_partition(self, frontier: Frontier) -> None:
        if self._pending_partition:
            self._partition(*self._pending_partition)
            self._pending_partition = None

    def search(
        self, frontier: Frontier, context: SplitContext, per_feature: SearchResults | None = None
    ) -> None:
        self.apply_pending_partition(frontier)
        level = frontier.read_level()
        xp, nodes = self._device.xp, level.nodes
        n_tiles = np.diff(nodes["first_tile"], append=len(level.tiling.node_of_tile))
        widths = 1 + context.target.count_target_sums(nodes)
        element_offsets = np.zeros(len(nodes) + 1, np.int64)
        np.cumsum(n_tiles * widths * (nodes["candidate_stop"] > 0), out=element_offsets[1:])
        n_elements = int(element_offsets[-1])
        n_candidates = level.count_candidates()
        batch_size = max(1, SEARCH_ELEMENTS // max(n_elements, 2 * len(level.tiling.node_of_tile)))
        batch_starts = range(0, n_candidates, batch_size)
        results = per_feature or frontier.get_results(len(batch_starts), 0)
        batch = Batch(level.tiling, context, self.keys, 0, xp.asarray(element_offsets))
        for batch_index, batch_start in enumerate(batch_starts):
            size = min(batch_size, n_candidates - batch_start)
            batch = batch._replace(first_candidate=batch_start)
            rows = slice((batch_start if per_feature else batch_index) * len(nodes), None)
            best = results.gains[rows], results.tie_break_keys[rows]
            self._search_batch(batch, size, size * n_elements, *best)
        if not per_feature:
            frontier.reduce_results(results, len(batch_starts))

    def _search_batch(
        self,
        batch: Batch,
        n_candidates: int,
        n_elements: int,
        best_gains: Float64Array,
        tie_break_keys: Int64Array,
    ) -> None:
        run = self._device.run
        n_items = n_candidates * len(batch.tiling.node_of_tile)
        # Elements that no tile writes are uninitialized, but cancel in every difference.
        elements = self._get_workspace(max(1 + n_elements, n_items), 7)
        tile_results, prefix = (
            TileResults(elements[3], elements[4].view(np.float64), elements[5]),
            elements[6],
        )
        config = SINGLE_THREAD if isinstance(batch.search.target, VectorTarget) else QUAD
        arguments = (batch, elements[0], tile_results.deviation_sums)
        self._device.launch(sum_tiles, config, n_items, arguments)
        elements[0].cumsum(out=prefix)
        run(probe_tiles, n_items, 0, batch, prefix, elements, best_gains)
        run(scan_tiles, n_items, 0, batch, prefix, elements, tile_results, best_gains)
        run(
            select_best_splits,
            n_items,
            0,
            batch.tiling,
            batch.search.per_feature,
            tile_results,
            best_gains,
            tie_break_keys,
        )
