"""Exact split search on histograms, while their gain bounds prune nearly all values.

It finds the same splits as `PresortedSplitter`, and falls back to it once that is cheaper.
"""

from __future__ import annotations

import copy

import numpy as np

from gputree.training.quantization import apply_edges, sample_edges
from gputree.training.splitters.base import Splitter
from gputree.training.splitters.histogram import BinnedSplitter, NumericColumns
from gputree.training.splitters.presorted import PresortedSplitter
from gputree.training.state.dataset import ColumnSelection, TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import to_host
from gputree_kernels.core.frontier import N_PARTS
from gputree_kernels.split.branch_and_bound.branches import assign_branches_by_value
from gputree_kernels.split.branch_and_bound.columns import locate_columns
from gputree_kernels.split.branch_and_bound.layout import SampledBins, Workspace, make_workspace
from gputree_kernels.split.branch_and_bound.refiner import BinRefiner
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import NO_GAIN, NO_TIE_BREAK_KEY, SplitContext

MIN_ROWS, MIN_VALUES = 50_000, 2_000_000
# The nodes of the last level searched must have this many rows on average.
MIN_NODE_ROWS = 300
# The work budget of refinement per value of the table, in steps of a pass over one column.
INITIAL_WORK_BUDGET, WORK_BUDGET_PER_LEVEL = 0.7, 1.3
# The workspace holds one candidate sample per this many values.
VALUES_PER_CANDIDATE = 8


def supports_branch_and_bound(data: TrainingData) -> bool:
    config = data.config
    # Non-integer weights round each sample's weighted target, which may then be out of range.
    if config.n_classes:
        has_bounds = config.n_classes == (2,) and config.criterion in ("gini", "entropy")
    else:
        has_bounds = (
            config.criterion == "squared_error"
            and config.n_outputs == 1
            and data.has_integer_weights
        )
    # Gain bounds ignore monotonic constraints, and prune little below a forbidden split.
    has_default_options = (
        config.has_default_splits and not config.shuffling and config.monotonic_cst is None
    )
    n_rows = config.table.n_rows
    max_leaves = min(
        1 << min(config.max_depth or 31, 31),
        n_rows // config.min_samples_leaf,
        config.max_leaf_nodes or n_rows,
    )
    min_rows = max(MIN_ROWS, MIN_VALUES // config.table.n_columns, MIN_NODE_ROWS * max_leaves // 2)
    is_single_cpu_tree = data.device.name == "cpu" and config.n_trees == 1
    return is_single_cpu_tree and has_bounds and has_default_options and n_rows >= min_rows


class BranchAndBoundSplitter(BinnedSplitter):
    def __init__(self, data: TrainingData, selection: ColumnSelection) -> None:
        table = selection.table._replace(blocks=tuple(map(to_host, selection.table.blocks)))
        self._selection = selection._replace(table=table)
        edges, bin_info = sample_edges(table)
        by_feature = np.empty((table.n_columns, table.n_rows), np.uint8)
        bins = apply_edges(table, edges, data.device, by_feature=by_feature)
        bin_offsets = compute_offsets(np.array(list(map(len, edges))))
        self._numeric = NumericColumns(data, selection.columns, None)
        super().__init__(data, [self._numeric], bins, bin_offsets, by_feature)
        self._bins = SampledBins(self.binned, locate_columns(table.blocks), bin_info)
        self._workspace: Workspace | None = None
        self._presorted: PresortedSplitter | None = None

    @property
    def is_recordable(self) -> bool:
        return False

    @property
    def groups_tiles(self) -> bool:
        return self._presorted is None

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        if self._presorted is None:
            if self._search_bins(frontier, context, samples):
                return
            # Free memory for the presorted columns.
            del self._bins, self.binned, self._workspace, self._searchers
            nodes = frontier.read_level().nodes
            self._presorted = PresortedSplitter(self._selection, samples, nodes)
        self._presorted.search(frontier, context, samples)

    def _search_bins(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> bool:
        """Search unless that exceeds the work budget, and return whether it did not."""
        searcher, n_columns = self.get_searcher(frontier, context), len(self._bins.columns)
        n_values, workspace = samples.count * n_columns, self._workspace
        if workspace is None:
            layout = self.data.strategy.make_histogram_layout(self.data)
            max_candidate_samples = min(
                samples.count, n_values // (VALUES_PER_CANDIDATE * searcher.n_threads)
            )
            workspace = self._workspace = make_workspace(
                searcher.n_threads, max_candidate_samples, layout.stride, layout.dtype
            )
            workspace.work_budget[0] = INITIAL_WORK_BUDGET * n_values
        n_nodes, n_parts = frontier.n_nodes.read(), frontier.get_count(N_PARTS).read()
        level_values = frontier.n_samples.read() * n_columns
        workspace.work_budget[0] += int(WORK_BUDGET_PER_LEVEL * level_values)
        self._upper_rows = np.empty((n_nodes, n_columns), np.int32)
        results = frontier.get_results(0, 1)
        gains = results.gains[: n_parts * n_nodes].reshape(n_parts, n_nodes)
        first_pass = self._numeric.make_pass(self, frontier, context)
        refiner = BinRefiner(self._bins, samples.indices, workspace, self._upper_rows, gains)
        passes = [first_pass, first_pass._replace(scanner=refiner)]
        searcher.scan(frontier, samples.indices, passes, results)
        if workspace.is_over_budget[0]:
            gains[:], results.tie_break_keys[: gains.size] = NO_GAIN, NO_TIE_BREAK_KEY
            return False
        frontier.reduce_results(results, 0, 1)
        return True

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        if self._presorted:
            return self._presorted.assign_branches(frontier, context, assignment)
        assignment = assignment._replace(columns=self._numeric.columns)
        frontier.run_tiles(assign_branches_by_value, assignment, self._bins, self._upper_rows)

    def partition(self, frontier: Frontier, samples: SamplePartition) -> None:
        if self._presorted:
            self._presorted.partition(frontier, samples)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        return copy.copy(self)  # Each fold falls back to presorting independently.
