"""Split search on a sparse table, in time and memory that follow its stored values.

`gputree_kernels.split.sparse` defines the terms. An exact search has a bin per distinct value.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from gputree.model.predictor import upload_arrays
from gputree.training.splitters.base import Splitter
from gputree.training.state.dataset import TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.sorting import get_sort_scratch_length
from gputree_kernels.split.histogram.thresholds import BinRanges
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import SplitContext
from gputree_kernels.split.sparse.branches import assign_branches_by_mark, mark_stored_rows
from gputree_kernels.split.sparse.layout import SLOT_LENGTH, SparseBins
from gputree_kernels.split.sparse.search import (
    GATHER_COST,
    SparseSearch,
    search_sparse_columns,
    write_slots,
)

COLUMN_COST = 8  # Of starting a column's scan, in entries.
PARTS_PER_THREAD, MAX_PARTS = 2, 128
# A warp sorts at most this many gathered entries. A CPU thread has room for at least this many.
GROUP_GATHER_LENGTH = 2**15
_PADDING = 16  # Keeps threads' scratch on different cache lines.


class SparseSplitter(Splitter):
    """Its per-sample state is in the frontier, so one instance serves all trees."""

    def __init__(self, data: TrainingData, table: SparseBins, ranges: BinRanges) -> None:
        """`table` and `ranges` are on the host."""
        config, device = data.config, data.device
        self.table = upload_arrays(table, device)
        self._ranges = None
        if config.use_random_thresholds:
            self._ranges = upload_arrays(ranges, device)
        lengths = np.diff(table.column_starts)
        columns = np.flatnonzero(lengths >= min(config.min_samples_leaf, config.table.n_rows))
        costs = compute_offsets(lengths[columns] + COLUMN_COST)
        self._columns, self._column_cost = device.upload(columns.astype(np.int32)), int(costs[-1])
        self._n_groups, self._group_size = device.get_scratch_shape(
            16 * (config.width + _PADDING) + GROUP_GATHER_LENGTH // 4
        )
        self._n_parts = min(PARTS_PER_THREAD * self._n_groups, MAX_PARTS)
        limits = np.arange(self._n_parts + 1) * self._column_cost // self._n_parts
        self._part_starts = device.upload(np.searchsorted(costs, limits))
        # Twice the mean size of the largest node that gathers, as rows differ in length.
        gather_length = 2 * self._column_cost // GATHER_COST * (self._group_size == 1)
        self._gather_length = min(max(gather_length, GROUP_GATHER_LENGTH), len(table.entries) + 2)
        self._row_work = len(table.entries) // config.table.n_rows + 1

    @property
    def is_recordable(self) -> bool:
        return True

    @property
    def groups_tiles(self) -> bool:
        return True

    def _get_row_array(self, frontier: Frontier, name: str, width: int, dtype: type) -> Array:
        shape = ((len(self.table.row_starts) - 1) * width,)
        return frontier.get_array(name, frontier.sizes.n_trees, dtype, shape, 0, is_scratch=True)

    def _get_slots(self, frontier: Frontier) -> Array:
        return self._get_row_array(frontier, "slots", SLOT_LENGTH, np.int64)

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        slots, n_groups = self._get_slots(frontier), self._n_groups
        frontier.run_tiles(write_slots, samples.indices, context.target, slots)
        get_scratch = partial(frontier.get_array, is_scratch=True)
        sort_length = get_sort_scratch_length(self._gather_length * (self._group_size == 1))
        sums_length = 2 * samples.data.config.width + _PADDING
        search = SparseSearch(
            frontier.arrays,
            samples.indices,
            slots,
            self._columns,
            self._part_starts,
            self._column_cost,
            get_scratch("gathered_entries", n_groups, row_shape=(self._gather_length,)),
            get_scratch("entry_sorting", n_groups, row_shape=(sort_length,)),
            get_scratch("sparse_sums", n_groups * self._group_size, row_shape=(sums_length,)),
        )
        results = frontier.get_results(self._n_parts, 0)
        frontier.launcher.run_groups(
            search_sparse_columns,
            frontier.n_nodes.multiply(self._n_parts),
            frontier.n_samples.multiply(2 * self._row_work),
            search,
            context._replace(random_thresholds=self._ranges),
            self.table,
            results,
            max_groups=n_groups,
        )
        frontier.reduce_results(results, self._n_parts)

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        marks = self._get_row_array(frontier, "marks", 1, np.uint8)
        arguments = (frontier.arrays, assignment, self.table, self._get_slots(frontier), marks)
        sizes = frontier.n_nodes, frontier.n_samples
        frontier.launcher.run_groups(mark_stored_rows, *sizes, *arguments)
        frontier.run_tiles(assign_branches_by_mark, assignment, self.table, marks)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        return self
