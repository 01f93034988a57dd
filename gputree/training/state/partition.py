"""The samples of a level, grouped by node, and the two ways to move them to the child nodes.

A binary split partitions the samples in place. A scatter copies them to new arrays instead. It
supports any number of children, and fractional missing values, which go to every child.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputree.training.state.dataset import TrainingData
from gputree.training.state.tiles import build_level, compute_offsets, count_node_tiles
from gputree_kernels.backends.base import Device, Level
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import KernelFunction
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.frontier import SUMS
from gputree_kernels.grow.partition import (
    SampleWeighting,
    accumulate_tile_counts,
    count_left,
    gather_grouped_samples,
    number_present_classes,
    partition_samples,
)
from gputree_kernels.grow.scatter import (
    SCATTER_PARENT,
    SampleFractions,
    ScatterLayout,
    count_branches,
    rank_samples,
    scatter_samples,
)
from gputree_kernels.split.presorted import GroupedTiles


class SamplePartition:
    """Per-sample device arrays, in which each node is a contiguous range.

    An element of `indices` is `row << 32 | label`. Boosting stores a gradient index as the label.
    """

    def __init__(self, data: TrainingData, indices: Array, fractions: Array | None) -> None:
        config, xp = data.config, data.device.xp
        self.data, self.indices, self.count = data, indices, len(indices)
        self.weighting = SampleWeighting(data.weights.values, fractions, data.tree_stride)
        self.branches = xp.empty(self.count, np.int32 if config.has_multiway_splits else np.int8)
        self.target = data.strategy.make_target(data, self.count)

    @classmethod
    def make_root(cls, data: TrainingData) -> SamplePartition:
        indices = data.make_root_samples()
        fractions = data.device.xp.full(len(indices), 1.0) if data.has_sample_fractions else None
        return cls(data, indices, fractions)

    def compute_label_map(self, frontier: Frontier) -> Array | None:
        """Return the table that drops a node's absent classes from its children's labels."""
        if not self.data.config.is_multiclass:
            return None
        label_map = frontier.get_array("label_map", frontier.capacities[SUMS], is_scratch=True)
        frontier.run_nodes(number_present_classes, label_map)
        return label_map

    def get_grouped_tiles(self, frontier: Frontier) -> GroupedTiles:
        return GroupedTiles(
            frontier.get_array("sample_copies", self.count, is_scratch=True),
            frontier.get_array(
                "tile_counts", frontier.max_tiles + 1, fill_value=0, is_scratch=True
            ),
        )

    def partition(self, frontier: Frontier, is_grouped: bool) -> None:
        """Partition the samples of each split node in place, by `branches` or by grouped tiles."""
        copies, counts = grouped = self.get_grouped_tiles(frontier)
        if not is_grouped:
            frontier.run_tiles(count_left, self.indices, self.branches, copies, counts)
        frontier.launcher.run_block(accumulate_tile_counts, frontier.status, counts)
        label_map, results = self.compute_label_map(frontier), frontier.partition_results
        if is_grouped:
            frontier.run_tiles(gather_grouped_samples, grouped, label_map, self.indices, results)
            return
        new_payloads = frontier.new_payloads if self.data.config.uses_presorting else None
        sources = (copies, self.branches, counts, label_map)
        frontier.run_tiles(partition_samples, *sources, self.indices, new_payloads, results)

    def scatter(
        self,
        layout: ScatterLayout,
        count: int,
        label_map: Array | None,
        child_fractions: Array,
        data: TrainingData,
    ) -> SamplePartition:
        """Copy the samples of the children in `layout` to a new partition.

        `child_fractions` is the fraction of an unassigned sample that each child receives.
        """
        device, parent_fractions = data.device, self.weighting.fractions
        child_indices, fractions = device.xp.empty(count, np.int64), None
        if parent_fractions is not None:
            fractions = SampleFractions(
                parent_fractions, device.xp.empty(count), device.upload(child_fractions)
            )
        arguments = (
            layout.tiling,
            layout,
            self.indices,
            label_map,
            fractions,
            child_indices,
        )
        device.run_groups(scatter_samples, len(layout.tiling.node_of_tile), count, *arguments)
        return SamplePartition(data, child_indices, fractions.new if fractions else None)


class BranchCounts:
    """The sample count and weight of each branch of a level's splits."""

    def __init__(
        self, level: Level, samples: SamplePartition, weights: Array | None = None
    ) -> None:
        """`weights` has an integer per sample, to sum instead of the sample weights."""
        weights = samples.target.weights if weights is None else weights
        self.samples, self.nodes = samples, level.nodes
        device, n_branches = samples.data.device, level.nodes["n_branches"]
        max_branches = int(n_branches.max())
        tile_length = max(device.get_tile_length(max_branches), max_branches)
        tiled = build_level(level.nodes, level.n_samples, 0, tile_length, device)
        self._tiling, self._work = tiled.tiling, level.n_samples

        # A split has one row of per-tile counters for its unassigned samples, then one per branch.
        n_rows = (n_branches + 1) * (n_branches > 0)
        row_starts = compute_offsets(count_node_tiles(tiled).repeat(n_rows))
        first_rows = compute_offsets(n_rows)[:-1]
        self._element_offsets = device.upload(row_starts[first_rows])
        self._prefix_sums = device.xp.zeros((2, 1 + row_starts[-1]), np.int64)
        self._run_tiles(count_branches, weights, self._prefix_sums)
        sums = []
        for elements in self._prefix_sums:
            elements[:] = elements.cumsum()
            sums.append(np.diff(to_host(elements.take(device.upload(row_starts)))))
        is_branch = np.ones(n_rows.sum(), bool)
        is_branch[first_rows[n_rows > 0]] = False
        self.counts, self.weights = sums[0][is_branch], sums[1][is_branch]
        # Per split: the samples without a branch.
        self.n_unassigned, self.unassigned_weights = sums[0][~is_branch], sums[1][~is_branch]

    def _run_tiles(self, kernel: KernelFunction, *arguments: Array | None) -> None:
        leading = (self._tiling, self._element_offsets, self.samples.branches)
        n_tiles = len(self._tiling.node_of_tile)
        self.samples.data.device.run(kernel, n_tiles, self._work, *leading, *arguments)

    def compute_routes(self) -> Array:
        """Return `branch << 32 | rank within the branch` for each sample."""
        routes = self.samples.data.device.xp.empty(self.samples.count, np.int64)
        self._run_tiles(rank_samples, self._prefix_sums[0], self._prefix_sums[1], routes)
        return routes


class ScatterPlan(NamedTuple):
    """How to copy samples to a range of children."""

    layout: ScatterLayout
    starts: Array  # `layout.starts`, on the host.
    child_fractions: Array  # Per child: its fraction of the parent's unassigned samples.

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.starts[-1])


class ScatterPlanner:
    """Makes a `ScatterPlan` for any range of a level's children."""

    def __init__(self, level: Level, samples: SamplePartition) -> None:
        branch_counts = BranchCounts(level, samples)
        self._device, self._routes = samples.data.device, branch_counts.compute_routes()
        self._parents = level.nodes[level.nodes["n_branches"] > 0]
        n_branches = self._parents["n_branches"]
        self._first_children = compute_offsets(n_branches)
        self._n_copies = branch_counts.n_unassigned
        self._starts = compute_offsets(branch_counts.counts + self._n_copies.repeat(n_branches))
        non_missing_weights = np.add.reduceat(branch_counts.weights, self._first_children[:-1])
        self._child_fractions = branch_counts.weights / non_missing_weights.repeat(n_branches)

    @property
    def n_samples(self) -> int:
        return int(self._starts[-1])

    def iter_child_ranges(self, capacity: int, keeps_pairs: bool) -> Iterator[slice]:
        """Yield ranges of children with at most `capacity` samples each.

        A range is larger only if it is one child, or one sibling pair when `keeps_pairs` is set.
        """
        stops = np.arange(1, len(self._starts))
        if keeps_pairs:
            is_pair = self._parents["n_branches"] == 2
            stops = np.delete(stops, self._first_children[:-1][is_pair])
        sample_offsets, start, stop_index = self._starts[stops], 0, 0
        while stop_index < len(stops):
            n_fitting = np.searchsorted(
                sample_offsets, self._starts[start] + capacity, side="right"
            )
            stop_index = max(int(n_fitting), stop_index + 1)
            yield slice(start, start := int(stops[stop_index - 1]))

    def make_plan(self, children: slice) -> ScatterPlan:
        device, first_children = self._device, self._first_children
        low, high = np.searchsorted(first_children, [children.start + 1, children.stop])
        parents = self._parents[low - 1 : high].copy()
        child_offsets = first_children[low - 1 : high + 1].clip(children.start, children.stop)
        scatter_parents = np.zeros(len(parents), SCATTER_PARENT)
        scatter_parents["first_branch"] = child_offsets[:-1] - first_children[low - 1 : high]
        scatter_parents["n_children"] = np.diff(child_offsets)
        scatter_parents["first_child"] = child_offsets[:-1] - child_offsets[0]
        scatter_parents["n_copies"] = self._n_copies[low - 1 : high]
        starts = self._starts[children.start : children.stop + 1] - self._starts[children.start]
        return plan_scatter(
            parents, scatter_parents, starts, self._routes, self._child_fractions[children], device
        )


def plan_scatter(
    parents: Array,
    scatter_parents: Array,
    starts: Array,
    routes: Array,
    child_fractions: Array,
    device: Device,
) -> ScatterPlan:
    tile_length = device.get_scatter_tile_length(int(scatter_parents["n_children"].max()))
    tiled = build_level(
        parents, int((parents["end"] - parents["begin"]).sum()), 0, tile_length, device
    )
    element_offsets = compute_offsets(scatter_parents["n_children"] * count_node_tiles(tiled))
    scatter_parents["first_element"] = element_offsets[:-1]
    tables = device.upload(scatter_parents), device.upload(starts), routes
    return ScatterPlan(
        ScatterLayout(tiled.tiling, *tables, int(element_offsets[-1])), starts, child_fractions
    )
