"""Exact split search: every boundary between distinct values of a sorted column is a candidate.

The columns are sorted once, and stable partitions preserve their order within each node.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from gputree.data.table import Table
from gputree.training.splitters.base import FeatureResults, Splitter
from gputree.training.state.dataset import ColumnSelection
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import KernelFunction
from gputree_kernels.backends.presorted import PresortedColumns
from gputree_kernels.core.arrays import Array, get_namespace, is_on_gpu, to_host
from gputree_kernels.core.sort_keys import has_32_bit_keys, write_column_keys
from gputree_kernels.grow.scatter import count_copies, scatter_copies
from gputree_kernels.split.gain_ratio import (
    N_THRESHOLDS,
    ROUNDING,
    compute_column_split_info,
    count_thresholds,
)
from gputree_kernels.split.presorted import BranchAssignment, assign_branches_by_position
from gputree_kernels.split.scan import (
    RowValues,
    SplitCandidates,
    SplitContext,
)


def sort_columns(
    blocks: Sequence[Array], samples: SamplePartition, nodes: Array | None = None
) -> PresortedColumns:
    device, width = samples.data.device, samples.data.config.width
    n_columns = sum(block.shape[1] for block in blocks)
    sorted_columns = device.make_presorted_columns(samples.count, n_columns, width, is_copy=False)
    is_64_bit: list[bool] = []
    sample_ranges = [(0, samples.count)]
    if nodes is not None:
        sample_ranges = nodes[nodes["candidate_stop"] > 0][["begin", "end"]].tolist()
    for block in blocks:
        keys = sorted_columns.keys[len(is_64_bit) :][: block.shape[1]]
        is_32_bit = has_32_bit_keys(block.dtype)
        values = device.upload(block)
        tiling = device.get_block_tiling(values)
        n_blocks = tiling.count_blocks(samples.count)
        arguments = (tiling, values, samples.indices, is_32_bit, keys)
        device.run(write_column_keys, n_blocks, keys.size, *arguments)
        is_64_bit += [not is_32_bit] * block.shape[1]
    sorted_columns.sort(samples.indices, is_64_bit, sample_ranges)
    return sorted_columns


def scatter_columns(
    sorted_columns: PresortedColumns, plan: ScatterPlan, width: int, device: Device
) -> PresortedColumns:
    layout, n_sorted_columns = plan.layout, len(sorted_columns.keys)
    n_items = n_sorted_columns * len(layout.tiling.node_of_tile)
    work = 3 * n_sorted_columns * plan.count
    if layout.n_elements == len(plan.starts) - 1:  # No parent has two tiles.
        cursors = device.upload(
            np.add.outer(np.arange(n_sorted_columns) * plan.count, plan.starts[:-1])
        )
    else:
        cursors = device.xp.zeros(1 + n_sorted_columns * layout.n_elements, np.int64)
        device.run(count_copies, n_items, work, layout, sorted_columns.keys, cursors)
        cursors = cursors.cumsum()
    copies = device.make_presorted_columns(plan.count, n_sorted_columns, width, is_copy=True)
    device.run(
        scatter_copies, n_items, work, layout, sorted_columns.keys, cursors.ravel(), copies.elements
    )
    return copies


class PresortedSplitter(Splitter):
    def __init__(
        self, selection: ColumnSelection, samples: SamplePartition, nodes: Array | None = None
    ) -> None:
        """`samples` belongs to one root, unless `nodes` divides it into ranges."""
        config, device, blocks = samples.data.config, samples.data.device, selection.table.blocks
        self._device = device
        self._width = config.width
        self.columns = selection.upload_columns(device)
        self.sorted_columns = sort_columns(blocks, samples, nodes)
        self._values: Array | None = None
        if config.use_random_thresholds:
            by_column = [device.upload(block).T.astype(np.float64, order="C") for block in blocks]
            self._values = device.xp.concatenate(by_column)

    def adapt_context(self, context: SplitContext, samples: SamplePartition) -> SplitContext:
        """Return `context` with this splitter's column indices and feature values."""
        if context.random_thresholds:
            assert self._values is not None
            context = context._replace(random_thresholds=RowValues(samples.indices, self._values))
        return context if self.columns is None else context._replace(columns=self.columns)

    @property
    def is_recordable(self) -> bool:
        return self.sorted_columns.is_recordable

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        self.sorted_columns.search(frontier, self.adapt_context(context, samples))

    def search_features(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> SplitCandidates:
        device, context = self._device, self.adapt_context(context, samples)
        level = frontier.read_level()
        n_candidates = level.count_candidates()
        results = FeatureResults(device, context, (n_candidates, len(level.nodes)))
        split_info = results.arrays.split_info

        def write_split_info(kernel: KernelFunction, *arguments: Array) -> None:
            leading = context, level.tiling.nodes, self.sorted_columns.keys
            n_items, work = n_candidates * len(level.nodes), n_candidates * level.n_samples
            device.run_groups(kernel, n_items, work, *leading, *arguments, split_info)

        if split_info is not None and samples.data.config.min_cases is not None:
            # C4.5 rejects a split whose gain is below log2(threshold count), which prunes nearly
            # all.
            self.sorted_columns.apply_pending_partition(frontier)
            write_split_info(count_thresholds)
            bits = np.log2(np.maximum(to_host(split_info)[:, :, N_THRESHOLDS], 1)) * (1 - ROUNDING)
            min_gains = bits * level.nodes["weight_scale"] / samples.data.weights.unit
            device.write(results.arrays.gains, min_gains.ravel())
        self.sorted_columns.search(frontier, context, results.arrays)
        if split_info is not None:
            keys = results.arrays.tie_break_keys.reshape(n_candidates, -1)
            write_split_info(compute_column_split_info, keys)
        return results.read()

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        columns = context.columns if self.columns is None else self.columns
        assignment = assignment._replace(columns=columns)
        frontier.run_tiles(assign_branches_by_position, assignment, self.sorted_columns.keys)

    def partition(self, frontier: Frontier, samples: SamplePartition) -> None:
        self.sorted_columns.partition(frontier, samples.branches)

    def scatter(self, plan: ScatterPlan) -> PresortedSplitter:
        child = copy.copy(self)
        child.sorted_columns = scatter_columns(self.sorted_columns, plan, self._width, self._device)
        return child


def get_adjacent_row_values(
    table: Table, features: Array, lower_rows: Array, upper_rows: Array
) -> tuple[Array, Array]:
    """Return the float64 values of `features` in `lower_rows` and in `upper_rows`."""
    rows = np.array([lower_rows, upper_rows])
    if len(table.blocks) == 1 and not is_on_gpu(table.blocks[0]):
        lower, upper = table.blocks[0][rows, features].astype(np.float64)
        return lower, upper
    values = np.empty(rows.shape)
    starts = np.cumsum([0, *(block.shape[1] for block in table.blocks)])
    order = np.argsort(features)
    bounds = np.searchsorted(features, starts, sorter=order)
    for block_index in np.flatnonzero(np.diff(bounds)):
        block = table.blocks[block_index]
        splits = order[bounds[block_index] : bounds[block_index + 1]]
        xp = get_namespace(block)
        columns = xp.asarray(features[splits] - starts[block_index])
        values[:, splits] = to_host(block[xp.asarray(rows[:, splits]), columns])
    return values[0], values[1]
