"""Routing the in-bag, out-of-bag and validation rows to the leaves of the latest boosted trees."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gputree.data.table import Table
from gputree.training.ensemble.gradient_strategy import get_boosted_nodes
from gputree.training.splitters.factory import SplitterSetup, find_merged_columns
from gputree.training.state.partition import SamplePartition
from gputree.training.tree.finalize import compute_split_thresholds
from gputree.training.tree.grower import TreeGrower
from gputree_kernels.backends.launcher import Count
from gputree_kernels.boosting.leaves import (
    BinnedRows,
    GrownTrees,
    LeafVisitor,
    SparseBinnedRows,
    SparseValueRows,
    ValueRows,
    visit_partitioned_samples,
    visit_routed_rows,
)
from gputree_kernels.boosting.losses import ROWS_PER_ITEM
from gputree_kernels.boosting.nodes import BinEdges, finish_splits
from gputree_kernels.boosting.rounds import N_ROOTS
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.frontier import FIRST_ROOT, N_RECORDS
from gputree_kernels.split.histogram.thresholds import BinRanges
from gputree_kernels.split.sparse.layout import SparseBins

TRAVERSAL_WORK = 16  # Per row.


class LeafRouter:
    def __init__(self, grower: TreeGrower, setup: SplitterSetup, round_status: Array) -> None:
        self._frontier, self._config, self._setup = grower.frontier, grower.data.config, setup
        self._n_roots = Count(round_status, N_ROOTS, grower.frontier.sizes.n_trees)
        self._edges: BinEdges | None = None
        if setup.binned_features and not self._config.uses_presorting:
            ranges = setup.binned_features.ranges
            upload = self._frontier.device.upload
            device_ranges = BinRanges(*(upload(np.ascontiguousarray(part)) for part in ranges))
            self._edges = BinEdges(device_ranges, upload(find_merged_columns(ranges)))

    def set_validation_table(self, table: Table, positive_rows: Array | None) -> None:
        rows = (
            self._frontier.device.xp.arange(table.n_rows)
            if positive_rows is None
            else positive_rows
        )
        self._validation_rows, self._validation_samples = self._upload_values(table), rows * 2**32

    def _upload_values(self, table: Table) -> ValueRows | SparseValueRows:
        device = self._frontier.device
        if (matrix := table.sparse_matrix) is not None:
            parts = (matrix.indptr, matrix.indices, matrix.data)
            return SparseValueRows._make(map(device.upload, parts))
        values, start = device.xp.empty((table.n_rows, table.n_columns)), 0
        for block in table.blocks:
            values[:, start : start + block.shape[1]] = device.upload(block)
            start += block.shape[1]
        return ValueRows(values)

    @cached_property
    def _training_rows(self) -> Any:
        if self._edges and self._setup.binned_features:
            binned = self._setup.binned_features.binned
            return (
                SparseBinnedRows(binned) if isinstance(binned, SparseBins) else BinnedRows(binned)
            )
        return self._upload_values(self._config.table)

    def launch_thresholds(self) -> None:
        """Complete the splits of the trees that have just grown."""
        frontier, boosted = self._frontier, get_boosted_nodes(self._frontier)
        frontier.run_block(finish_splits, boosted, self._edges)
        if self._edges is None:  # An exact split refers to rows of the table, which the host reads.
            device = frontier.device
            grown = slice(*(frontier.get_count(k).read() for k in (FIRST_ROOT, N_RECORDS)))
            records, nodes = (
                device.read(frontier.arrays.records[grown]),
                device.read(boosted[grown]),
            )
            splits = records[records["first_child"] > 0]
            references = (splits[name] for name in ("feature", "lower_ref", "upper_ref"))
            nodes["threshold"][records["first_child"] > 0] = compute_split_thresholds(
                self._config, self._setup.get_adjacent_values, *references
            )
            device.write(boosted[grown], nodes)

    def _get_trees(self) -> GrownTrees:
        frontier = self._frontier
        nodes = (frontier.arrays.records, get_boosted_nodes(frontier))
        return GrownTrees(frontier.status, self._n_roots.array, *nodes, *frontier.listed_categories)

    def visit_in_bag_rows(self, samples: SamplePartition, visitor: LeafVisitor) -> None:
        n_rows = self._setup.samples.count
        shape = (-(-n_rows // ROWS_PER_ITEM), ROWS_PER_ITEM, 1)
        if self._frontier.device.name == "cpu":
            shape = (1, n_rows, self._frontier.max_copies)
        sizes = self._n_roots.multiply(shape[0] * shape[2]), self._n_roots.multiply(n_rows)
        arguments = (self._get_trees(), samples.indices, shape, visitor)
        self._frontier.launcher.run_groups(visit_partitioned_samples, *sizes, *arguments)

    def visit_out_of_bag_rows(self, weights: Array, visitor: LeafVisitor) -> None:
        self._traverse(self._training_rows, self._setup.samples.indices, weights, visitor)

    def visit_validation_rows(self, visitor: LeafVisitor) -> None:
        self._traverse(self._validation_rows, self._validation_samples, None, visitor)

    def _traverse(
        self, table: Any, samples: Array, weights: Array | None, visitor: LeafVisitor
    ) -> None:
        n_items = self._n_roots.multiply(-(-len(samples) // ROWS_PER_ITEM))
        work = self._n_roots.multiply(TRAVERSAL_WORK * len(samples))
        arguments = (self._get_trees(), table, samples, weights, visitor)
        self._frontier.launcher.run_groups(visit_routed_rows, n_items, work, *arguments)
