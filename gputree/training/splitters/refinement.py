"""Exact split search without sorting, in which processes exchange only sums and extremes.

It finds the same splits as `PresortedSplitter`, on either device.
"""

from __future__ import annotations

import threading

import numpy as np

from gputree.training.splitters.base import Splitter
from gputree.training.splitters.refinement_bins import bin_at_sampled_quantiles, stack_columns
from gputree.training.splitters.refinement_search import QuantileTable, RefinementSearch
from gputree.training.state.dataset import ColumnSelection, TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.layout import (
    DEFAULT_BRANCH,
    LOWER_REF,
    NO_BRANCH,
    UPPER_IS_MISSING,
    UPPER_REF,
)
from gputree_kernels.core.sort_keys import MISSING_KEY64, decode_sort_keys
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.refinement.samples import assign_branches_by_key
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SearchResults,
    SplitCandidates,
    SplitContext,
    pack_tie_break_key,
)


class AdjacentValues:
    """The `AdjacentValueGetter` of splits whose rows may be in other processes.

    Both references of a split are its index here.
    """

    def __init__(self) -> None:
        self._keys, self._count, self._lock = np.empty((0, 2), np.int64), 0, threading.Lock()

    def append(self, key_pairs: Array) -> Array:
        """Store the sort keys on both sides of some thresholds, and return their references."""
        with self._lock:
            start, self._count = self._count, self._count + len(key_pairs)
            if self._count > len(self._keys):
                self._keys = np.resize(self._keys, (2 * self._count, 2))
            self._keys[start : self._count] = key_pairs
            return np.arange(start, self._count)

    def __call__(self, features: Array, lower_refs: Array, _: Array) -> tuple[Array, Array]:
        lower, upper = decode_sort_keys(self._keys[lower_refs]).T
        return lower, upper


class RefinementSplitter(Splitter):
    """It has no per-sample state. A split's position is 1 if its node has missing values.

    It supports neither random thresholds, the gain ratio nor absolute error.
    """

    def __init__(self, data: TrainingData, selection: ColumnSelection) -> None:
        values = stack_columns(selection.table, data.device)
        self._communicator, self.adjacent_values = data.communicator, AdjacentValues()
        self._table = QuantileTable(
            values, *bin_at_sampled_quantiles(values, data.communicator, data.device)
        )
        self._columns = (
            np.arange(values.shape[1]) if selection.columns is None else selection.columns
        )
        self._device_columns = data.device.upload(self._columns)

    def _get_boundaries(self, frontier: Frontier) -> Array:
        """By node and column: the highest sort key on the low side of the best split."""
        return frontier.get_array_by_index("boundaries", np.int64, self._table.values.shape[1:])

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        gains, keys, _ = self.search_features(frontier, context, samples)
        results = SearchResults(*(frontier.device.upload(part.ravel()) for part in (gains, keys)))
        frontier.reduce_results(results, len(gains))

    def search_features(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> SplitCandidates:
        """Unless `context.per_feature` is set, only each node's best split is certain."""
        context, upload = context._replace(columns=self._device_columns), frontier.device.upload
        search = RefinementSearch(frontier, context, samples, self._table)
        best, table = search.find_boundaries(), search.node_features
        node_indices = table.node_indices[best.node_features]
        location = upload(node_indices), upload(table.columns[best.node_features])
        self._get_boundaries(frontier)[location] = upload(best.keys)
        gains, keys = (np.full(search.shape[::-1], fill) for fill in (NO_GAIN, NO_TIE_BREAK_KEY))
        offsets = search.candidate_offsets[best.node_features]
        gains[offsets, node_indices] = best.gains
        keys[offsets, node_indices] = pack_tie_break_key(
            frontier.read_level().nodes["candidate_start"][node_indices] + offsets,
            search.has_missing[best.node_features].astype(np.int64),  # type: ignore[arg-type]
            best.direction_bits,  # type: ignore[arg-type]
        )
        return SplitCandidates(gains, keys)

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        device, level = frontier.device, frontier.read_level()
        features = level.nodes["feature"]
        indices = np.flatnonzero((features >= 0) & (self._columns[np.maximum(features, 0)] >= 0))
        if len(indices) == 0:
            return
        tile_keys = device.xp.zeros((len(level.tiling.node_of_tile), 2), np.int64)
        arguments = (self._table.values, self._get_boundaries(frontier), tile_keys)
        assignment = assignment._replace(columns=self._device_columns)
        frontier.run_tiles(assign_branches_by_key, assignment, *arguments)
        local_keys = np.maximum.reduceat(to_host(tile_keys), level.nodes["first_tile"])[indices]
        key_pairs = self._communicator.allreduce_max(local_keys) * [1, -1]
        references, nodes = self.adjacent_values.append(key_pairs), level.nodes[indices]
        results = {
            LOWER_REF: references,
            UPPER_REF: np.where(key_pairs[:, 1] == MISSING_KEY64, UPPER_IS_MISSING, references),
            DEFAULT_BRANCH: np.where(nodes["position"], nodes["default_branch"], NO_BRANCH),
        }
        for column, values in results.items():
            assignment.partition_results[device.upload(indices), column] = device.upload(values)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        return self
