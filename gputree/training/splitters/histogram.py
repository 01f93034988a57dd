"""Histogram split search: the candidates are the boundaries between a feature's bins.

A `BinnedSplitter` has one table of bins, whose histograms a `HistogramSearcher` builds in one pass.
Each kind of column in it, numeric or categorical, has its own scanner and branch assignment.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gputree.training.splitters.base import FeatureResults, Splitter, is_surrogate_search
from gputree.training.splitters.histogram_pool import HistogramPool
from gputree.training.state.dataset import HistogramLayout, TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import Count
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_CANDIDATES
from gputree_kernels.core.layout import MAX_SAMPLES
from gputree_kernels.split.histogram.branches import assign_branches_by_bin
from gputree_kernels.split.histogram.layout import BinnedData
from gputree_kernels.split.histogram.plan import (
    BATCH_SEARCH_WORK,
    DIRECT_SEARCH_ITEMS,
    GROUP_SEARCH_ITEMS,
    THREAD_SEARCH_ITEMS,
    BatchPlan,
)
from gputree_kernels.split.histogram.search import Batch, Scratch, search_bins
from gputree_kernels.split.histogram.thresholds import BinRanges, ThresholdScanner
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import SearchResults, SplitCandidates, SplitContext
from gputree_kernels.targets.surrogate import N_SUMS

_CACHE_LINE_WORDS = 16  # Padding against false sharing of the per-thread scratch.
_CATEGORY_SCRATCH_BYTES = 40
SHARED_BUDGET_BYTES = 2**25


class ScanPass(NamedTuple):
    """One launch of a scanner per batch of nodes."""

    context: SplitContext
    scanner: Any
    for_categories: bool
    scanner_index: int = 0  # Passes with the same index overwrite each other's results.


class HistogramSearcher:
    """The histogram pool and scratch for one kind of target, and the launches that scan them."""

    def __init__(self, splitter: BinnedSplitter, frontier: Frontier, for_surrogates: bool) -> None:
        data, binned, bin_offsets = splitter.data, splitter.binned, splitter.bin_offsets
        device, config, layout = data.device, data.config, data.strategy.make_histogram_layout(data)
        if for_surrogates:
            layout = _make_surrogate_layout(data, layout)
        self._device, self._binned, self._layout = device, binned, layout
        has_categories = any(kind.has_categories for kind in splitter.kinds)
        self.max_bins = max_bins = int((bin_offsets[1:] - bin_offsets[:-1]).max())
        self._n_elements = max_bins * layout.stride + _CACHE_LINE_WORDS
        n_bytes = self._n_elements * layout.dtype.itemsize
        n_bytes += has_categories * _CATEGORY_SCRATCH_BYTES * max_bins
        self._n_groups, group_size = device.get_scratch_shape(n_bytes)
        self.n_threads = self._n_groups * group_size
        tuning = device.get_histogram_tuning(
            len(binned.bins), len(bin_offsets) - 1, layout.has_gradient_pairs
        )
        sampled_fraction = 1.0 if for_surrogates else config.max_features / config.table.n_columns
        if sampled_fraction < tuning.min_sampled_fraction:
            tuning = tuning._replace(budget_bytes=0)
        # All processes must divide a level into the same batches.
        if data.communicator.is_distributed:
            tuning = tuning._replace(budget_bytes=SHARED_BUDGET_BYTES, min_rows=0)
        self._tuning, n_scratch = tuning, self.n_threads * self._n_elements
        self._pool = HistogramPool(
            data, binned, bin_offsets, layout, tuning, frontier.sizes.max_nodes, n_scratch
        )
        budget = self._pool.budget._replace(group_size=group_size)
        if has_categories:  # They are scanned twice, so the last depth is cached too.
            budget = budget._replace(max_depth=MAX_SAMPLES)
        # The surrogate target changes at every level, so its histograms cannot be inherited.
        self._budget = budget._replace(inherits=False) if for_surrogates else budget
        self._rescan_budget = self._budget._replace(is_new_search=False)
        if not (tuning.has_thread_groups or data.communicator.is_distributed):
            # One feature is faster to read from the samples than all features are to build.
            self._rescan_budget = self._rescan_budget._replace(min_rows=MAX_SAMPLES + 1)
        self._group_search = device.make_group_search(self._pool.storage, max_bins)
        self._min_group_rows = budget.min_rows
        if self._group_search and not data.communicator.is_distributed:
            self._min_group_rows *= self._group_search.get_min_rows_factor(sampled_fraction)
        self._scratches: dict[bool, Scratch] = {}

    def _get_scratch(self, for_categories: bool) -> Scratch:
        if for_categories not in self._scratches:
            xp, layout, n_threads = self._device.xp, self._layout, self.n_threads
            max_bins, bin_dtype = self.max_bins, np.int32 if for_categories else np.uint16
            bin_lists = xp.empty((n_threads + 1, max_bins + 128), bin_dtype)
            bin_lists[-1, :max_bins] = xp.arange(max_bins)
            has_prefixes = layout.has_gradient_pairs and self._tuning.has_simd
            self._scratches[for_categories] = Scratch(
                self._pool.scratch_offset,
                self._n_elements,
                xp.zeros((n_threads, max_bins // 64 + _CACHE_LINE_WORDS), np.int64),
                bin_lists,
                xp.empty((n_threads, 3 * layout.stride + _CACHE_LINE_WORDS), np.int64),
                xp.empty((n_threads, 4, max_bins + 24), np.int64)
                if has_prefixes and not for_categories
                else None,
            )
        return self._scratches[for_categories]

    def _uses_groups(self, scan_pass: ScanPass) -> bool:
        context = scan_pass.context
        return (
            self._group_search is not None
            and self._group_search.supports_search(context, scan_pass.scanner)
            and not (context.per_feature or context.ignore_missing or context.random_thresholds)
        )

    def scan(
        self,
        frontier: Frontier,
        sample_indices: Array,
        passes: Sequence[ScanPass],
        results: SearchResults,
        is_rescan: bool = False,
    ) -> None:
        """Run each pass on the candidate features of each splittable node."""
        launcher, max_items = frontier.launcher, frontier.n_nodes.limit + frontier.min_search_items

        def scan_batch(plan: BatchPlan) -> None:
            work = Count(plan.status, BATCH_SEARCH_WORK)
            for scan_pass in passes:
                uses_groups = self._uses_groups(scan_pass)
                nodes = (frontier.arrays, sample_indices, plan.status, plan.buffers)
                batch = Batch(*nodes, scan_pass.scanner_index, uses_groups)
                inputs = (batch, scan_pass.context, self._pool.storage, self._binned)
                if uses_groups and self._group_search:
                    n_items = Count(plan.status, GROUP_SEARCH_ITEMS, max_items)
                    if self._group_search.launch(
                        launcher, n_items, scan_pass.scanner, (*inputs, results)
                    ):
                        continue
                position = DIRECT_SEARCH_ITEMS if uses_groups else THREAD_SEARCH_ITEMS
                launcher.run_groups(
                    search_bins,
                    Count(plan.status, position, max_items),
                    work,
                    *inputs,
                    self._get_scratch(scan_pass.for_categories),
                    scan_pass.scanner,
                    results,
                    max_groups=self._n_groups,
                )

        budget = self._rescan_budget if is_rescan else self._budget
        if all(map(self._uses_groups, passes)):
            budget = budget._replace(min_rows=self._min_group_rows)
        target = passes[0].context.target
        self._pool.for_each_batch(frontier, budget, target, sample_indices, scan_batch)


def _make_surrogate_layout(data: TrainingData, primary: HistogramLayout) -> HistogramLayout:
    """Unassigned samples add nothing to the sums but occupy their bins, so bins need a count."""
    dtype = np.dtype(np.int32 if data.has_integer_weights else np.int64)
    return HistogramLayout(dtype, N_SUMS + 1, True, has_gradient_pairs=primary.has_gradient_pairs)


class ColumnKind(Protocol):
    """The columns of a table of bins that one scanner searches."""

    has_categories: bool

    def make_pass(
        self, splitter: BinnedSplitter, frontier: Frontier, context: SplitContext
    ) -> ScanPass: ...

    def assign_branches(
        self,
        splitter: BinnedSplitter,
        frontier: Frontier,
        context: SplitContext,
        assignment: BranchAssignment,
    ) -> None: ...


class NumericColumns:
    has_categories = False

    def __init__(self, data: TrainingData, columns: Array | None, ranges: BinRanges | None) -> None:
        """`columns` maps features to columns of the table of bins: see `get_column_index`."""
        self.columns = None if columns is None else data.device.upload(columns)
        if ranges and data.config.use_random_thresholds:
            self._ranges = BinRanges(*(data.device.upload(part.copy()) for part in ranges))

    def make_pass(
        self, splitter: BinnedSplitter, frontier: Frontier, context: SplitContext
    ) -> ScanPass:
        if context.random_thresholds:
            context = context._replace(random_thresholds=self._ranges)
        context = context if self.columns is None else context._replace(columns=self.columns)
        return ScanPass(context, ThresholdScanner(), False)

    def assign_branches(
        self,
        splitter: BinnedSplitter,
        frontier: Frontier,
        context: SplitContext,
        assignment: BranchAssignment,
    ) -> None:
        columns = context.columns if self.columns is None else self.columns
        frontier.run_tiles(
            assign_branches_by_bin, assignment._replace(columns=columns), splitter.binned
        )


class BinnedSplitter(Splitter):
    """It has no per-sample state, so one instance serves all tasks of all trees."""

    def __init__(
        self,
        data: TrainingData,
        kinds: Sequence[ColumnKind],
        bins: Array,
        bin_offsets: Array,
        by_feature: Array | None = None,
    ) -> None:
        self.data, self.kinds, self.bin_offsets = data, kinds, bin_offsets
        # A feature-major copy of the bins is worth its cost only for several trees.
        if by_feature is None:
            copied = bins if data.config.n_trees > 1 else bins[:, :0]
            by_feature = data.device.xp.ascontiguousarray(copied.T)
        self.binned = BinnedData(
            data.device.arrange_bins(bins), by_feature, data.device.upload(bin_offsets)
        )
        self._searchers: dict[bool, HistogramSearcher] = {}  # Keyed by `for_surrogates`.

    @property
    def is_recordable(self) -> bool:
        return True

    @property
    def groups_tiles(self) -> bool:
        return True

    def get_searcher(self, frontier: Frontier, context: SplitContext) -> HistogramSearcher:
        for_surrogates = is_surrogate_search(context)
        if for_surrogates not in self._searchers:
            self._searchers[for_surrogates] = HistogramSearcher(self, frontier, for_surrogates)
        return self._searchers[for_surrogates]

    def _scan(
        self,
        frontier: Frontier,
        context: SplitContext,
        samples: SamplePartition,
        results: SearchResults,
    ) -> None:
        passes = [
            kind.make_pass(self, frontier, context)._replace(scanner_index=index)
            for index, kind in enumerate(self.kinds)
        ]
        self.get_searcher(frontier, context).scan(frontier, samples.indices, passes, results)

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        results = frontier.get_results(0, len(self.kinds))
        self._scan(frontier, context, samples, results)
        frontier.reduce_results(results, 0, len(self.kinds))

    def search_features(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> SplitCandidates:
        shape = frontier.get_count(N_CANDIDATES).read(), frontier.n_nodes.read()
        results = FeatureResults(frontier.device, context, shape)
        self._scan(frontier, context, samples, results.arrays)
        return results.read()

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        for kind in self.kinds:
            kind.assign_branches(self, frontier, context, assignment)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        return self

    def clone(self, data: TrainingData) -> Self:
        clone = copy.copy(self)
        clone.data, clone._searchers = data, {}
        return clone


def get_adjacent_bin_values(
    ranges: BinRanges, columns: Array, lower_bins: Array, upper_bins: Array
) -> tuple[Array, Array]:
    """Return the maximum of each lower bin and the minimum of each upper bin."""
    offsets = ranges.bin_offsets[columns]
    return ranges.highest[offsets + lower_bins], ranges.lowest[offsets + upper_bins]
