"""One search of `RefinementSplitter`: see `gputree_kernels.split.refinement` for its terms.

Every decision follows from allreduced integers, so all processes make the same passes. A pass has a
bounded number of bins. If more are candidates, they are refined in parts, depth first.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gputree.training.splitters.base import is_surrogate_search
from gputree.training.splitters.refinement_bins import (
    QuantileBins,
    SubBins,
    count_bits,
    divide_ranges,
)
from gputree.training.state.partition import SamplePartition
from gputree.training.state.tiles import compute_offsets
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import NO_FEATURE
from gputree_kernels.split.branch_and_bound.layout import N_BINS
from gputree_kernels.split.refinement import bounds
from gputree_kernels.split.refinement import samples as kernels
from gputree_kernels.split.refinement.layout import (
    NO_RANGE,
    Histograms,
    NodeFeatures,
    Ranges,
    SampleLists,
)
from gputree_kernels.split.scan import NO_GAIN, SplitContext
from gputree_kernels.targets.surrogate import N_SUMS

MAX_PASS_ELEMENTS = 2**21
# A later pass lists at most as many samples as the table has rows, or this many.
MIN_LISTED_SAMPLES = 2**22
# A first pass has about one bin per 2**ROWS_PER_BIN_BITS rows of a node, and at least 4 bins.
ROWS_PER_BIN_BITS, MAX_SHIFT = 3, 6
SCAN_WORK = 8  # Per bin.


class QuantileTable(NamedTuple):
    """The numeric columns. Only `upper_keys` is on the host."""

    values: Array
    bins: Array
    upper_keys: Array


class Boundaries(NamedTuple):
    """Splits that send the sort keys up to `keys` to one side."""

    node_features: Array
    gains: Array
    keys: Array
    direction_bits: Array


class _Candidates(NamedTuple):
    """The bins of a pass that must be refined."""

    bin_indices: Array
    node_features: Array
    low_keys: Array
    shifts: Array
    n_bins: Array
    before: Array
    row_counts: Array
    local_row_counts: Array


class RefinementSearch:
    def __init__(
        self,
        frontier: Frontier,
        context: SplitContext,
        samples: SamplePartition,
        table: QuantileTable,
    ) -> None:
        self._device, self._communicator = frontier.device, samples.data.communicator
        self._context, self._samples, self._table = context, samples, table
        self._level = level = frontier.read_level()
        self._n_global_rows = samples.data.config.n_global_rows
        self._all_bins = self._device.xp.arange(N_BINS)
        self._choose_layout(frontier)
        self.shape = (len(level.nodes), level.count_candidates())
        features = self._device.xp.full(self.shape, NO_FEATURE)
        arguments = (level.tiling.nodes, context, features)
        self._device.run(bounds.list_candidate_features, len(features), features.size, *arguments)
        features = to_host(features)
        node_indices, self.candidate_offsets = np.divmod(
            np.flatnonzero(features >= 0), self.shape[1]
        )
        features = features[node_indices, self.candidate_offsets]
        assert context.columns is not None
        gain_indices = np.arange(len(features)) if context.per_feature else node_indices
        self.node_features = NodeFeatures(
            node_indices, features, to_host(context.columns)[features], gain_indices
        )
        self._min_gains = (
            np.full(len(features), NO_GAIN) if context.per_feature else level.nodes["gain"].copy()
        )
        self.has_missing = np.zeros(len(features), bool)
        self._boundaries: list[Boundaries] = []

    def _choose_layout(self, frontier: Frontier) -> None:
        """Bins always have the row count, unless it equals the weight."""
        data, context, xp = self._samples.data, self._context, self._device.xp
        config, target = data.config, self._samples.target
        layout = data.strategy.make_histogram_layout(data)
        self._dtype, n_elements = layout.dtype, layout.stride - bool(layout.counts_rows)
        counts_rows, self._deviations = target.weights is not None, xp.empty(0, np.int64)
        has_deviations = not config.n_classes
        if is_surrogate_search(context):
            n_elements, counts_rows, has_deviations = N_SUMS, True, False
        if has_deviations:
            count = self._samples.count
            self._deviations = frontier.get_array("deviations", count, is_scratch=True)
            target_sums = target.target_sums.reshape(count, config.n_outputs)  # type: ignore[attr-defined]
            arguments = (target.weights, target_sums, context.totals, self._deviations)
            frontier.run_tiles(kernels.write_deviations, *arguments)
            if config.n_outputs > 1:
                bounded: Any = bounds.MultiOutputDeviationTarget(*target)  # type: ignore[misc]
                self._context = context._replace(target=bounded)
        self._stride = stride = n_elements + has_deviations + counts_rows
        self._layout = (stride, counts_rows or None, n_elements if has_deviations else None)
        n_weights = config.n_classes[0] if config.n_classes else 1
        self._count_elements = slice(-1, None) if counts_rows else slice(n_weights)

    def find_boundaries(self) -> Boundaries:
        """Return the best split of each node feature that may be the best of its node."""
        nodes, node_indices = self._level.nodes, self.node_features.node_indices
        row_counts = nodes["end"] - nodes["begin"] + nodes["n_remote_samples"]
        shifts = (N_BINS.bit_length() + ROWS_PER_BIN_BITS - 1 - count_bits(row_counts)).clip(
            0, MAX_SHIFT
        )
        n_bins = (N_BINS - 2 >> shifts[node_indices]) + 2
        for batch in _iter_parts(n_bins * self._stride / MAX_PASS_ELEMENTS):
            self._search_batch(batch, shifts, n_bins[batch])
        if not self._boundaries:
            return Boundaries(*np.empty((4, 0), np.int64))
        found = Boundaries(*map(np.concatenate, zip(*self._boundaries, strict=True)))
        order = np.lexsort((found.keys, -found.gains, found.node_features))
        best = order[np.diff(found.node_features[order], prepend=-1) > 0]
        return Boundaries(*(column[best] for column in found))

    def _search_batch(self, batch: slice, shifts: Array, n_bins: Array) -> None:
        """Make the first pass of some node features, whose ranges have all their samples."""
        device, nodes = self._device, self._level.nodes
        table = NodeFeatures(*(column[batch] for column in self.node_features))
        self._batch, self._batch_features = batch, _upload(device, table)
        starts = compute_offsets((nodes["end"] - nodes["begin"])[table.node_indices])
        bin_offsets = compute_offsets(n_bins)
        listed_bins = device.xp.empty(starts[-1], np.uint8)
        lists = SampleLists(
            table.node_indices, table.columns, starts, bin_offsets, listed_bins, None
        )
        lists = _upload(device, lists)
        tile_offsets = np.append(nodes["first_tile"], len(self._level.tiling.node_of_tile))
        first_tile, stop_tile = tile_offsets[table.node_indices[[0, -1]] + [0, 1]].tolist()
        first_lists = np.searchsorted(table.node_indices, np.arange(len(nodes) + 1))
        device.run_groups(
            kernels.list_node_samples,
            stop_tile - first_tile,
            len(listed_bins),
            *(self._level.tiling, first_tile, self._samples.indices, self._table.bins),
            *(device.upload(first_lists), device.upload(shifts), lists),
        )
        local = self._sum_samples(lists, int(bin_offsets[-1]))
        elements = self._communicator.allreduce_sum(local)
        missing = elements.take(bin_offsets[:-1], axis=0)
        self._missing, self.has_missing[batch] = device.upload(missing), self._count_rows(missing)
        indices = np.arange(len(n_bins))
        ranges = Ranges(indices, bin_offsets[:-1] + 1, n_bins - 1, np.zeros_like(missing))
        bins = QuantileBins(self._table.upper_keys, table.columns, shifts[table.node_indices])
        candidates = self._scan_ranges(ranges, bins, elements, local)
        self._refine(candidates, lists, indices, len(elements))

    def _refine(
        self, candidates: _Candidates, sources: SampleLists, source_features: Array, n_bins: int
    ) -> None:
        """Make the later passes below a pass with `n_bins` bins and the lists `sources`."""
        costs = candidates.n_bins * self._stride / MAX_PASS_ELEMENTS
        costs += candidates.row_counts / max(self._n_global_rows, MIN_LISTED_SAMPLES)
        for part in _iter_parts(costs):
            selected = _Candidates(*(column[part] for column in candidates))
            lists, features = self._select_samples(selected, sources, source_features, n_bins)
            remaining = self._subdivide(selected, lists)
            self._refine(remaining, lists, features, int(selected.n_bins.sum()))

    def _select_samples(
        self, selected: _Candidates, sources: SampleLists, source_features: Array, n_bins: int
    ) -> tuple[SampleLists, Array]:
        """Return lists whose `bins` are indices into `selected`, and their node features."""
        device, xp = self._device, self._device.xp
        first_ranges = np.flatnonzero(np.diff(selected.node_features, prepend=-1))
        features = selected.node_features[first_ranges]
        starts = compute_offsets(np.add.reduceat(selected.local_row_counts, first_ranges))
        rows = self._batch.start + features
        lists = SampleLists(
            self.node_features.node_indices[rows],
            self.node_features.columns[rows],
            starts,
            np.zeros_like(features),
            xp.empty(starts[-1], np.int32),
            xp.empty(starts[-1], np.int32),
        )
        lists, range_of_bin = _upload(device, lists), np.full(n_bins, NO_RANGE, np.int32)
        range_of_bin[selected.bin_indices] = np.arange(len(selected.bin_indices))
        source_indices = device.upload(np.searchsorted(source_features, features))
        device.run_groups(
            kernels.select_samples,
            len(features),
            len(sources.bins),
            *(self._level.tiling.nodes, sources, source_indices, device.upload(range_of_bin)),
            *(lists.starts, lists.bins, lists.positions),
        )
        return lists, features

    def _subdivide(self, selected: _Candidates, lists: SampleLists) -> _Candidates:
        device, bin_offsets = self._device, compute_offsets(selected.n_bins)
        first_bins, n_bins = bin_offsets[:-1], int(bin_offsets[-1])
        extremes = device.xp.zeros(2 * n_bins, np.int64)
        device.run_groups(
            kernels.assign_sub_bins,
            len(lists.columns),
            SCAN_WORK * len(lists.bins),
            *(self._samples.indices, self._table.values, lists),
            *map(device.upload, (first_bins, selected.low_keys, selected.shifts)),
            extremes,
        )
        local = self._sum_samples(lists, n_bins)
        elements, extremes = self._communicator.allreduce(
            (local, to_host(extremes).reshape(-1, 2)),
            lambda first, second: (first[0] + second[0], np.maximum(first[1], second[1])),
        )
        ranges = Ranges(selected.node_features, first_bins, selected.n_bins, selected.before)
        bins = SubBins(selected.low_keys, selected.shifts, first_bins, extremes)
        return self._scan_ranges(ranges, bins, elements, local)

    def _sum_samples(self, lists: SampleLists, n_bins: int) -> Array:
        """Return this process's histograms on the host, with a row per bin."""
        elements = self._device.xp.zeros(n_bins * self._stride, self._dtype)
        self._device.run_groups(
            kernels.sum_listed_samples,
            len(lists.columns),
            len(lists.bins),
            *(self._level.tiling.nodes, self._samples.indices, lists, self._context.target),
            *(self._deviations, Histograms(elements, *self._layout)),
        )
        return to_host(elements).reshape(n_bins, self._stride)

    def _count_rows(self, elements: Array) -> Array:
        return elements[:, self._count_elements].sum(axis=1, dtype=np.int64)

    def _scan_ranges(
        self, ranges: Ranges, bins: QuantileBins | SubBins, elements: Array, local: Array
    ) -> _Candidates:
        """Record the best boundaries, and return the bins that may contain a better one."""
        device, xp, n_ranges = self._device, self._device.xp, len(ranges.n_bins)
        scan = bounds.RangeScan(
            *(self._level.tiling.nodes, self._batch_features, self._missing),
            _upload(device, ranges),
            Histograms(device.upload(elements.ravel()), *self._layout),
            *(self._all_bins, device.upload(self._min_gains)),
            xp.empty((n_ranges, bounds.N_SUM_SETS * (1 + self._stride)), np.int64),
        )
        sizes = n_ranges, SCAN_WORK * elements.size
        gains, bin_keys = xp.empty(n_ranges), xp.empty(n_ranges, np.int64)
        device.run(bounds.scan_boundaries, *sizes, self._context, scan, gains, bin_keys)
        self._record_boundaries(ranges, bins, to_host(gains), to_host(bin_keys))
        scan = scan._replace(min_gains=device.upload(self._min_gains))
        is_candidate = xp.zeros(len(elements), bool)
        device.run(bounds.mark_candidate_bins, *sizes, self._context, scan, is_candidate)
        return self._list_candidates(ranges, bins, to_host(is_candidate), elements, local)

    def _record_boundaries(
        self, ranges: Ranges, bins: QuantileBins | SubBins, gains: Array, bin_keys: Array
    ) -> None:
        node_features = self._batch.start + ranges.node_features
        gain_indices = self.node_features.gain_indices[node_features]
        np.maximum.at(self._min_gains, gain_indices, gains)
        best = np.flatnonzero((gains >= 0) & (gains == self._min_gains[gain_indices]))
        _, keys = bins.get_key_limits(best, bin_keys[best] >> 1)
        self._boundaries.append(
            Boundaries(node_features[best], gains[best], keys, bin_keys[best] & 1)
        )

    def _list_candidates(
        self,
        ranges: Ranges,
        bins: QuantileBins | SubBins,
        is_candidate: Array,
        elements: Array,
        local: Array,
    ) -> _Candidates:
        indices = np.flatnonzero(is_candidate)
        parents = np.searchsorted(ranges.first_bins, indices, side="right") - 1
        low_keys, high_keys = bins.get_key_limits(parents, indices - ranges.first_bins[parents])
        kept = np.flatnonzero(low_keys < high_keys)
        indices, parents, low_keys, high_keys = (
            column[kept] for column in (indices, parents, low_keys, high_keys)
        )
        # The prefix sums may overflow, but their differences within a range are exact.
        prefixes = elements.cumsum(axis=0, dtype=elements.dtype) - elements
        before = ranges.before.take(parents, axis=0) + prefixes.take(indices, axis=0)
        before -= prefixes.take(ranges.first_bins[parents], axis=0)
        row_counts, local_row_counts = (
            self._count_rows(histograms.take(indices, axis=0)) for histograms in (elements, local)
        )
        return _Candidates(
            *(indices, ranges.node_features[parents], low_keys),
            *divide_ranges(low_keys, high_keys, row_counts),
            *(before, row_counts, local_row_counts),
        )


def _iter_parts(costs: Array) -> Iterator[slice]:
    """Yield consecutive slices, each with a total cost below 1 plus the cost of its first item."""
    starts = np.flatnonzero(np.diff(costs.cumsum().astype(np.int64), prepend=-1))
    return (slice(*limits) for limits in pairwise([*starts.tolist(), len(costs)]))


def _upload(device: Device, table: Any) -> Any:
    return table._make(None if column is None else device.upload(column) for column in table)
