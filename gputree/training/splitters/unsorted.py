"""Exact split search on the CPU that presorts nothing, and reads only the sampled features.

A node sorts them itself, which is cheaper than partitioning all presorted columns if it samples a
small fraction. A random threshold needs no order at all.
"""

from __future__ import annotations

import numpy as np

from gputree.training.splitters.base import Splitter
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import ColumnSelection, TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.cpu.column_searches import RandomSearch, SortingSearch
from gputree_kernels.backends.cpu.presorted_search import make_scratch
from gputree_kernels.backends.cpu.unsorted import (
    MAX_PREFETCHED_BYTES,
    FeatureValues,
    assign_branches_by_value,
    search_unsorted,
)
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import N_SEARCH_ITEMS
from gputree_kernels.core.sort_keys import has_32_bit_keys
from gputree_kernels.core.sorting import get_sort_scratch_length
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import SplitContext

# Gathering and sorting a value costs about as much as partitioning this many.
SORT_COST = 7
# A transposed copy pays if the trees' roots sample at least one feature in this many.
TRANSPOSE_COST = 8
_PADDING = 16  # Keeps threads' scratch on different cache lines.


def supports_unsorted_search(config: TrainingConfig, device: Device) -> bool:
    samples_few_features = config.max_features * SORT_COST <= config.table.n_columns
    return (
        device.name == "cpu"
        and config.uses_presorting
        and not config.communicator.is_distributed
        and config.missing == "learn"
        and not config.has_multiway_splits
        and config.criterion not in ("absolute_error", "gain_ratio")
        and (config.use_random_thresholds or samples_few_features)
    )


def _make_feature_values(blocks: list[Array], config: TrainingConfig) -> FeatureValues:
    """Read a float array in place, and add its other memory order if that pays."""
    dtype = np.float32 if all(has_32_bit_keys(block.dtype) for block in blocks) else np.float64
    values = blocks[0].astype(dtype, copy=False)
    if blocks[1:]:
        values = np.concatenate([block.T for block in blocks], dtype=dtype).T
    transposes = config.n_trees * config.max_features * TRANSPOSE_COST >= values.shape[1]
    is_narrow = values[0].nbytes <= MAX_PREFETCHED_BYTES
    has_rows = not values.flags.f_contiguous or (transposes and is_narrow)
    has_columns = values.flags.f_contiguous or transposes
    by_row = np.ascontiguousarray(values if has_rows else values[:0])
    return FeatureValues(by_row, np.ascontiguousarray(values.T if has_columns else values.T[:0]))


class UnsortedSplitter(Splitter):
    """It has no per-sample state, so one instance serves all tasks of all trees."""

    def __init__(self, data: TrainingData, selection: ColumnSelection) -> None:
        blocks = list(map(data.device.upload, selection.table.blocks))
        self._table, self._config = _make_feature_values(blocks, data.config), data.config
        self._columns = selection.columns

    @property
    def is_recordable(self) -> bool:
        return True

    def _make_column_search(self, frontier: Frontier) -> RandomSearch | SortingSearch:
        config, dtype = self._config, self._table.by_row.dtype
        n_threads, n_rows = frontier.device.get_scratch_shape(0)[0], config.table.n_rows

        def get_scratch(name: str, length: int, dtype: np.dtype | type = np.int64) -> Array:
            shape = (length + _PADDING,)
            return frontier.get_array((name, length), n_threads, dtype, shape, is_scratch=True)

        if config.use_random_thresholds:
            return RandomSearch(
                get_scratch("values", n_rows, dtype), get_scratch("sums", config.width)
            )
        n_samples = frontier.sizes.n_trees * n_rows
        return SortingSearch(
            get_scratch("keys", n_samples),
            get_scratch("values", n_samples * (dtype == np.float64), dtype),
            get_scratch("sorting", get_sort_scratch_length(n_rows)),
            make_scratch(n_threads, config.width),
        )

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        columns = context.columns if self._columns is None else self._columns
        results = frontier.get_results(0, 1)
        frontier.launcher.run_groups(
            search_unsorted,
            frontier.get_count(N_SEARCH_ITEMS),
            frontier.search_work.multiply(1 if self._config.use_random_thresholds else SORT_COST),
            frontier.arrays,
            samples.indices,
            context._replace(columns=columns, random_thresholds=None),
            self._table,
            self._make_column_search(frontier),
            results,
        )
        frontier.reduce_results(results, 0, 1)

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        columns = context.columns if self._columns is None else self._columns
        sizes = frontier.n_nodes, frontier.n_samples.multiply(2)
        arguments = (frontier.arrays, assignment._replace(columns=columns), self._table)
        frontier.launcher.run_groups(assign_branches_by_value, *sizes, *arguments)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        return self
