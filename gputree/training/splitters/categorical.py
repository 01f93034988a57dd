"""Split search on unordered categorical columns, with one histogram bin per category."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gputree.data.table import Table
from gputree.training.splitters.base import is_surrogate_search
from gputree.training.splitters.histogram import BinnedSplitter, ScanPass
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree.training.state.host_rows import HostRows
from gputree.training.state.kernel_params import get_category_counts
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_SPLITTABLE, NODES
from gputree_kernels.core.sorting import get_sort_scratch_length
from gputree_kernels.split.categorical.base import (
    CategoryAssignmentWriter,
    CategoryScratch,
    SurrogateCategoryScanner,
)
from gputree_kernels.split.categorical.chance import MAX_LOW_CARDINALITY, ChanceCorrection
from gputree_kernels.split.categorical.multiway import MultiwayScanner
from gputree_kernels.split.categorical.subsets import MAX_CATEGORIES, SubsetScanner
from gputree_kernels.split.histogram.binning import copy_categories
from gputree_kernels.split.histogram.branches import (
    CODES_PER_ROW,
    CategoryAssignments,
    CategoryTables,
    assign_branches_by_category,
    fill_category_table,
    reserve_category_lists,
)
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import SplitContext

_PADDING = 32  # Keeps threads' scratch on different cache lines.
_ENTROPY_PER_CHI_SQUARE = 1 / (2 * math.log(2))  # In bits times samples.


class CategoricalColumns:
    has_categories = True

    def __init__(self, data: TrainingData, columns: Array) -> None:
        """`columns` maps features to columns of the table of bins: see `get_column_index`."""
        self._max_categories = max(data.config.table.n_categories or ())
        if self._max_categories > MAX_CATEGORIES:
            raise ValueError(
                f"A column has over {MAX_CATEGORIES:,} categories, which is the limit."
            )
        self._columns = data.device.upload(columns)
        self._chance_scales = data.device.upload(compute_chance_scales(data.config))

    def make_pass(
        self, splitter: BinnedSplitter, frontier: Frontier, context: SplitContext
    ) -> ScanPass:
        config, n_threads = splitter.data.config, splitter.get_searcher(frontier, context).n_threads
        length = self._max_categories + 1 + _PADDING

        def get_scratch(name: str, dtype: type, row_length: int = length) -> Array:
            return frontier.get_array(name, n_threads, dtype, (row_length,), is_scratch=True)

        scratch = CategoryScratch(
            get_scratch("occupied_categories", np.int32),
            get_scratch("ranked_categories", np.int32),
            get_scratch("category_keys", np.float64),
            get_scratch("category_branches", np.int32),
            get_scratch("category_axis", np.float64, 4 * config.width + _PADDING),
            get_scratch("category_sorting", np.int64, length + get_sort_scratch_length(length)),
        )
        min_impurity = _ENTROPY_PER_CHI_SQUARE * (config.criterion in ("entropy", "gain_ratio"))
        correction = ChanceCorrection(frontier.arrays.records, self._chance_scales, min_impurity)
        scanner: Any = SubsetScanner(scratch, correction)
        if is_surrogate_search(context):
            scanner = SurrogateCategoryScanner(scratch)
        elif config.is_multiway:
            scanner = MultiwayScanner(scratch, config.min_cases is None)
        return ScanPass(context._replace(columns=self._columns), scanner, True)

    def assign_branches(
        self,
        splitter: BinnedSplitter,
        frontier: Frontier,
        context: SplitContext,
        assignment: BranchAssignment,
    ) -> None:
        list_categories = partial(self._list_categories, splitter, frontier, context, assignment)
        self.assign_listed_branches(splitter, frontier, assignment, list_categories)

    def _list_categories(
        self,
        splitter: BinnedSplitter,
        frontier: Frontier,
        context: SplitContext,
        assignment: BranchAssignment,
        category_assignments: CategoryAssignments,
    ) -> None:
        """Scan each split's feature again, to decode the split into the branch of each category."""
        scan_pass = self.make_pass(splitter, frontier, context._replace(per_feature=False))
        writer = CategoryAssignmentWriter(scan_pass.scanner, category_assignments)
        results = frontier.get_results(0, 1)._replace(left_sums=None)
        splitter.get_searcher(frontier, context).scan(
            frontier, assignment.samples, [scan_pass._replace(scanner=writer)], results, True
        )

    def assign_listed_branches(
        self,
        splitter: BinnedSplitter,
        frontier: Frontier,
        assignment: BranchAssignment,
        list_categories: Callable[[CategoryAssignments], None],
    ) -> None:
        """Assign branches in the nodes that split on a categorical column.

        `list_categories` writes the branch of each category in those nodes.
        """
        assignments = CategoryAssignments(
            frontier.get_array_by_index("list_starts", np.int64),
            frontier.get_array_by_index("list_lengths", np.int32),
            *frontier.listed_categories,
            frontier.get_array_by_index("default_branches", np.int32),
        )
        n_codes = min(
            frontier.capacities[NODES] * (self._max_categories + 1),
            CODES_PER_ROW * frontier.sizes.n_samples,
        )
        tables = CategoryTables(
            frontier.get_array_by_index("table_starts", np.int64),
            frontier.get_array("tables", n_codes, assignment.branches.dtype, is_scratch=True),
        )
        assignment, binned = assignment._replace(columns=self._columns), splitter.binned

        def assign_categories() -> None:
            list_categories(assignments)
            work = frontier.n_nodes.multiply(self._max_categories // 4)
            arguments = (frontier.arrays.nodes, assignments, tables)
            frontier.launcher.run_groups(fill_category_table, frontier.n_nodes, work, *arguments)
            frontier.run_tiles(assign_branches_by_category, assignment, binned, assignments, tables)

        frontier.run_block(reserve_category_lists, self._columns, binned, assignments, tables)
        frontier.launcher.run_if(frontier.get_count(N_SPLITTABLE), assign_categories)


def compute_chance_scales(config: TrainingConfig) -> Array:
    """Return `ChanceCorrection.scales`."""
    scales = (get_category_counts(config) > MAX_LOW_CARDINALITY).astype(np.float64)
    scales *= config.regularizes_subsets and not config.use_random_thresholds
    if not config.n_classes:  # The impurity is the mean over the outputs, and the gain their sum.
        scales *= config.n_outputs
    if scales.any() and config.weights is not None:
        rows = HostRows(config)  # Unequal weights lower the effective number of samples.
        scales *= rows.compute_mean(rows.weights**2)
    return scales


def convert_categories_to_bins(table: Table, device: Device) -> Array:
    n_categories = np.array(table.n_categories)
    bins = device.xp.empty((table.n_rows, table.n_columns), np.min_scalar_type(n_categories.max()))
    start = 0
    for block in table.blocks:
        stop = start + block.shape[1]
        missing_bins = device.upload(n_categories[start:stop])
        for start_row, chunk in device.iter_chunks(block):
            tiling = device.get_block_tiling(chunk)
            out = bins[start_row : start_row + len(chunk), start:stop]
            n_blocks = tiling.count_blocks(len(chunk))
            device.run(copy_categories, n_blocks, out.size, tiling, chunk, missing_bins, out)
        start = stop
    return bins
