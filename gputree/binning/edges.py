"""The bin edges of an ordered column: the thresholds of the best of several trees.

Besides the tree on the rows, trees are grown on *prebins*: runs of sorted rows that stay together.

- A greedy split can leave a bin slightly too small to split again, where a steep tail needs two
  bins. Prebins of the minimum bin size avoid that.
- Isotonic regression merges prebins until their means follow a trend. Every tree on the merged
  prebins then follows it, without the bounds that a constrained tree puts on its later splits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gputree.binning.trends import find_isotonic_blocks, find_turning_prebin, select_trend
from gputree.data.table import Table
from gputree.model.bins import BinningTarget, GroupSums, Trend
from gputree.model.pruning.collapse import merge_close_leaves
from gputree.model.tree import Tree
from gputree.training.state.config import TrainingConfig
from gputree.training.tree.finalize import compute_thresholds
from gputree.training.tree.fit import grow_tree
from gputree_kernels.backends.cpu.sorting import argsort_keys
from gputree_kernels.core.arrays import Array
from gputree_kernels.criteria import LIMIT_MARGIN

type Constraint = Trend | Literal["auto", "adaptive"] | None  # One column's `monotonic`.

MAX_QUANTILES = 200  # A minimum bin size that allows more bins rarely prevents a split.
TREND_QUANTILES = 20  # On more prebins, noise would too often look like a peak or a valley.
GAIN_TOLERANCE = 1e-9  # Gains within this relative tolerance are tied.


class EdgeCandidate(NamedTuple):
    edges: Array
    trend: Trend | None
    gain: float


def grow_bin_tree(config: TrainingConfig, n_threads: int) -> Tree:
    """Grow a tree, and prune the splits that have no gain."""
    return merge_close_leaves(grow_tree(config, "cpu", n_threads)[0], math.ulp(0))


def choose_edges(
    config: TrainingConfig, target: BinningTarget, constraint: Constraint, n_threads: int
) -> EdgeCandidate:
    """Return the best edges for the one column of `config`, which has no missing values."""
    column = _SortedColumn(config, target)
    trends: list[Trend | None]
    if constraint == "auto":
        trends = ["increasing", "decreasing"]
    else:
        trends = [column.select_trend() if constraint == "adaptive" else constraint]
    candidates = list(_iter_candidates(config, column, trends, n_threads))
    min_gain = max(candidate.gain for candidate in candidates) * (1 - GAIN_TOLERANCE)
    return next(candidate for candidate in candidates if candidate.gain >= min_gain)


class _SortedColumn:
    """A column and its target, sorted by value. A prebinning is the first row of each prebin."""

    def __init__(self, config: TrainingConfig, target: BinningTarget) -> None:
        values = config.table.blocks[0][:, 0]
        order = _argsort(values)
        self.values, self.target = values.take(order), target.take(order)
        self.value_starts = np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))
        self.min_fraction = config.min_weight_fraction_leaf * LIMIT_MARGIN
        # The weight before each distinct value. Without weights, that is its first row index.
        self._cumulative_weights = np.append(self.value_starts, len(values)).astype(np.float64)
        if config.weights is not None:
            weights = self.target.sum_segments(self.value_starts).weights
            self._cumulative_weights[1:] = weights.cumsum()

    @cached_property
    def prebin_starts(self) -> Array:
        """Prebins of the minimum bin size, or of a `MAX_QUANTILES`th of the weight if larger."""
        return self._find_prebin_starts(1 / MAX_QUANTILES)

    def _find_prebin_starts(self, min_fraction: float) -> Array:
        weights = self._cumulative_weights
        min_weight = max(self.min_fraction, min_fraction) * weights[-1]
        low, high, starts = 0, len(weights) - 1, [0]
        while low < high:  # From both ends, as the tails matter most.
            low = int(weights.searchsorted(weights[low] + min_weight))
            high = int(weights.searchsorted(weights[high] - min_weight, "right")) - 1
            starts += [low, high]
        indices = np.unique([start for start in starts if 0 <= start < len(weights) - 1])
        return self.value_starts[indices]

    def select_trend(self) -> Trend | None:
        sums = self.target.sum_segments(self._find_prebin_starts(LIMIT_MARGIN / TREND_QUANTILES))
        return select_trend(sums, self.target.unit_variance / sums.weights.sum())

    def find_turning_row(self, trend: Trend) -> int:
        """Return the middle row of the prebin in which a peak or valley changes direction."""
        index = find_turning_prebin(self.target.sum_segments(self.prebin_starts), trend)
        bounds = np.append(self.prebin_starts, len(self.values))[index : index + 2]
        return int(self.value_starts[self.value_starts.searchsorted(bounds).sum() // 2])


def _iter_candidates(
    config: TrainingConfig, column: _SortedColumn, trends: list[Trend | None], n_threads: int
) -> Iterator[EdgeCandidate]:
    prebinnings = [column.prebin_starts] if 1 / MAX_QUANTILES < column.min_fraction < 1 / 3 else []
    if trends == [None]:
        yield _extract_edges(grow_bin_tree(config, n_threads), None)
    else:
        prebinnings.insert(0, column.value_starts)
    turning_row = column.find_turning_row(trends[0]) if trends[0] in ("peak", "valley") else 0
    for starts in prebinnings:
        sums, turning_index = column.target.sum_segments(starts), starts.searchsorted(turning_row)
        for trend in trends:
            block_starts = (
                starts[find_isotonic_blocks(sums, trend, int(turning_index))] if trend else starts
            )
            block_config = _make_prebinned_config(config, column.target.sum_segments(block_starts))
            candidate = _extract_edges(grow_bin_tree(block_config, n_threads), trend)
            upper_rows = block_starts[np.ceil(candidate.edges).astype(np.intp)]
            adjacent_values = column.values[np.stack([upper_rows - 1, upper_rows])]
            yield candidate._replace(edges=compute_thresholds(*adjacent_values.astype(np.float64)))


def _argsort(values: Array) -> Array:
    if values.dtype != np.float32:
        return values.argsort()
    bits = values.view(np.int32)
    return argsort_keys(bits ^ (bits >> 31 & 0x7FFFFFFF))  # Twice as fast.


def _extract_edges(tree: Tree, trend: Trend | None) -> EdgeCandidate:
    return EdgeCandidate(
        np.sort(tree.threshold[~tree.is_leaf]),
        trend,
        float(tree.compute_impurity_decreases().sum()),
    )


def _make_prebinned_config(config: TrainingConfig, sums: GroupSums) -> TrainingConfig:
    """Return a config with one weighted row per prebin and class. The feature is its index."""
    prebin_indices = np.arange(len(sums.weights), dtype=np.float64)
    targets: Array
    if config.n_classes:
        targets = np.arange(2, dtype=np.int32).repeat(len(prebin_indices))
        prebin_indices = np.tile(prebin_indices, 2)
        weights = np.append(sums.non_event_weights, sums.target_sums)
    else:
        targets, weights = sums.target_sums / sums.weights, sums.weights
    table = Table((prebin_indices[:, None],), len(prebin_indices), 1)
    return config._replace(table=table, targets=targets, weights=weights)
