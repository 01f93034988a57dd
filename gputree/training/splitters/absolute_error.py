"""Split search for absolute error. It uses presorted columns with or without `max_bins`."""

from __future__ import annotations

import copy
from functools import partial

import numpy as np

from gputree.training.splitters.base import (
    CompositeSplitter,
    Splitter,
)
from gputree.training.splitters.categorical import CategoricalColumns, compute_chance_scales
from gputree.training.splitters.histogram import BinnedSplitter
from gputree.training.splitters.presorted import PresortedSplitter, scatter_columns, sort_columns
from gputree.training.state.dataset import TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree_kernels.backends.base import Level
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.split.absolute_error.costs import (
    FenwickTreeMedian,
    LinkedListMedian,
    PrefixCostAlgorithm,
)
from gputree_kernels.split.absolute_error.ranks import (
    CENTER,
    MEAN_DISTANCE,
    MEDIAN,
    N_NODE_VALUES,
    RankedTargets,
    rank_targets,
)
from gputree_kernels.split.absolute_error.search import (
    Batch,
    Scratch,
    assign_categories_by_median,
    search_absolute_error,
)
from gputree_kernels.split.categorical.chance import ChanceCorrection
from gputree_kernels.split.histogram.branches import CategoryAssignments
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import SplitCandidates, SplitContext

WORK_PER_SAMPLE = 12


class AbsoluteErrorSplitter(Splitter):
    """Finds splits by medians. The wrapped splitters find surrogates and assign branches."""

    def __init__(
        self,
        samples: SamplePartition,
        numeric_splitter: PresortedSplitter | None,
        categorical_splitter: BinnedSplitter | None,
        sorted_categories: PresortedSplitter | None,
    ) -> None:
        self._data, self._device = samples.data, samples.data.device
        self._numeric_splitter = numeric_splitter
        self._categorical_splitter = categorical_splitter
        self._sorted_categories = sorted_categories
        self._values = samples.data.targets.reshape(-1, samples.data.config.n_outputs)
        self._sorted_targets = sort_columns([self._values], samples)
        self._chance_scales = self._device.upload(compute_chance_scales(samples.data.config))
        self._has_bounds = samples.data.config.monotonic_cst is not None
        self._needs_fenwick_trees = samples.data.is_weighted or self._has_bounds

    @property
    def _wrapped_splitter(self) -> Splitter:
        return CompositeSplitter(
            [part for part in (self._numeric_splitter, self._categorical_splitter) if part]
        )

    def refine(
        self, frontier: Frontier, samples: SamplePartition, predictions: Array | None
    ) -> Array:
        level = frontier.read_level()
        device, xp, n_outputs = self._device, self._device.xp, self._values.shape[1]
        self._sorted_targets.apply_pending_partition(frontier)
        shape = (n_outputs, samples.count)
        ranks, weights = xp.empty(shape, np.int32), samples.target.weights
        self._ranked = RankedTargets(ranks, xp.empty(shape), weights, self._needs_fenwick_trees)
        self._correction = ChanceCorrection(frontier.arrays.records, self._chance_scales, 0.0)
        node_values = xp.empty((len(level.nodes), n_outputs, N_NODE_VALUES))
        sources = (level.tiling.nodes, samples.indices, self._sorted_targets.keys, self._values)
        n_items, work = n_outputs * len(level.nodes), 4 * n_outputs * level.n_samples
        device.run(rank_targets, n_items, work, *sources, self._ranked, node_values)
        node_values = to_host(node_values)
        records = device.read(frontier.get_records(level))
        records["impurity"] = node_values[:, :, MEAN_DISTANCE].mean(axis=1)
        records["prediction"] = node_values[:, 0, MEDIAN]
        device.write(frontier.get_records(level), records)
        if predictions is not None:
            predictions[:] = node_values[:, :, MEDIAN]
        return node_values[:, 0, CENTER]

    def _make_batch(
        self, level: Level, context: SplitContext, part: PresortedSplitter, batch_size: int
    ) -> Batch:
        xp, has_categories = self._device.xp, part is self._sorted_categories
        shape = (batch_size, part.sorted_columns.keys.shape[1] + 2 * len(level.nodes))
        cost_algorithm: PrefixCostAlgorithm
        if self._needs_fenwick_trees:
            cost_algorithm = FenwickTreeMedian(xp.empty((*shape, 2), np.int64), self._has_bounds)
        else:
            cost_algorithm = LinkedListMedian(xp.empty((*shape, 2), np.int32))
        scratch = Scratch(
            xp.empty(shape, np.int64),
            xp.empty(shape),
            xp.empty((batch_size, 2, shape[1]), np.int64),
            xp.empty((batch_size, 2, shape[1] if self._has_bounds else 1)),
            xp.empty((batch_size, shape[1] if has_categories else 1), np.int32),
        )
        use_random_subsets = has_categories and context.random_thresholds is not None
        if has_categories:
            assert part.columns is not None
            context = context._replace(columns=part.columns, random_thresholds=None)
        inputs = (level.tiling.nodes, part.sorted_columns.keys, self._ranked)
        return Batch(
            context,
            *inputs,
            cost_algorithm,
            scratch,
            0,
            has_categories,
            use_random_subsets,
            self._correction,
        )

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        device, level = self._device, frontier.read_level()
        n_candidates = level.count_candidates()
        batch_size = min(device.column_batch_size, n_candidates)
        results, shape = frontier.get_results(batch_size, 0), (batch_size, len(level.nodes))
        best = [
            array[: shape[0] * shape[1]].reshape(shape)
            for array in (results.gains, results.tie_break_keys)
        ]
        for part in filter(None, (self._numeric_splitter, self._sorted_categories)):
            part.sorted_columns.apply_pending_partition(frontier)
            batch = self._make_batch(level, part.adapt_context(context, samples), part, batch_size)
            work = WORK_PER_SAMPLE * batch_size * level.n_samples * self._values.shape[1]
            for start in range(0, n_candidates, batch_size):
                batch = batch._replace(first_candidate=start)
                device.run(search_absolute_error, shape[0] * shape[1], work, batch, *best)
            frontier.reduce_results(results, batch_size)

    def search_features(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> SplitCandidates:
        return self._wrapped_splitter.search_features(frontier, context, samples)

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        splitter = self._categorical_splitter
        if assignment.is_surrogate or not splitter:
            return self._wrapped_splitter.assign_branches(frontier, context, assignment)
        if self._numeric_splitter:
            self._numeric_splitter.assign_branches(frontier, context, assignment)
        level, (columns,) = frontier.read_level(), splitter.kinds
        assert isinstance(columns, CategoricalColumns)
        list_categories = partial(self._assign_categories, level, context, assignment.samples)
        columns.assign_listed_branches(splitter, frontier, assignment, list_categories)

    def _assign_categories(
        self,
        level: Level,
        context: SplitContext,
        sample_indices: Array,
        category_assignments: CategoryAssignments,
    ) -> None:
        assert self._categorical_splitter and self._sorted_categories
        batch = self._make_batch(level, context, self._sorted_categories, 1)
        arguments = (batch, sample_indices, self._categorical_splitter.binned, category_assignments)
        self._device.run(assign_categories_by_median, len(level.nodes), level.n_samples, *arguments)

    def partition(self, frontier: Frontier, samples: SamplePartition) -> None:
        self._sorted_targets.partition(frontier, samples.branches)
        for part in filter(None, (self._numeric_splitter, self._sorted_categories)):
            part.partition(frontier, samples)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        child = copy.copy(self)
        child._sorted_targets = scatter_columns(self._sorted_targets, plan, 2, self._device)
        child._numeric_splitter = self._numeric_splitter and self._numeric_splitter.scatter(plan)
        child._sorted_categories = self._sorted_categories and self._sorted_categories.scatter(plan)
        return child

    def clone(self, data: TrainingData) -> Splitter:
        clone = copy.copy(self)
        clone._categorical_splitter = (
            self._categorical_splitter and self._categorical_splitter.clone(data)
        )
        clone._needs_fenwick_trees = data.is_weighted or self._has_bounds
        return clone
