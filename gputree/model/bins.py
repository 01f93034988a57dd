"""The bins of one `TreeBinner` feature, and their statistics.

A feature has *regular* bins in increasing order, then one bin per special value, then one for
missing values. An *event* is a sample of the positive class. WoE is the weight of evidence, and IV
the information value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array

type Trend = Literal["increasing", "decreasing", "peak", "valley"]

# Whether the means of the bins start by increasing (1) or by decreasing (-1).
FIRST_DIRECTIONS: dict[Trend, int] = {"increasing": 1, "decreasing": -1, "peak": 1, "valley": -1}
MAX_LINEAR_SEARCH_EDGES = 24  # Up to this many, a linear search is faster than a binary one.
# A bin's WoE is estimated only from min_samples_leaf samples, clipped to this range.
MIN_SIZE_RANGE = 5, 30
MAX_COMPONENTS = 3  # Together, they are more precise than float64 for any number of samples.


class BinMapping(NamedTuple):
    """The mapping from a feature's values to its bins: `bins_[i].divisions`.

    A categorical feature uses `category_bins`, and any other feature uses the remaining arrays.
    """

    n_regular: int
    n_special: int
    edges: Array  # A value belongs to the first bin whose edge is at least `float64(value)`.
    special_values: Array
    # Two values share a bin if one is the other rounded to float32. A given edge, rounded to
    # float32, is listed with the regular bin in which it is displayed.
    special_bins: Array
    category_bins: Array  # The bin of each code.

    @property
    def missing_bin(self) -> int:
        return self.n_regular + self.n_special

    @property
    def n_bins(self) -> int:
        return self.missing_bin + 1

    def assign_bins(self, values: Array) -> Array:
        """Return the bin index of each of a feature's encoded `values`."""
        is_missing = values != values
        if len(self.category_bins):
            codes = np.where(is_missing, len(self.category_bins), values).astype(np.intp)
            return np.append(self.category_bins, self.missing_bin).take(codes)
        if len(self.edges) > MAX_LINEAR_SEARCH_EDGES:
            bins: Array = np.searchsorted(self.edges, values)
        else:
            edge_counts = np.zeros(len(values), np.uint8)
            for edge in self.edges:
                edge_counts += values > edge
            bins = edge_counts.astype(np.intp)
        for value, bin_index in zip(self.special_values, self.special_bins, strict=True):
            bins[values == value] = bin_index
        bins[is_missing] = self.missing_bin
        return bins


class BinStatistics(NamedTuple):
    """The training statistics of each bin."""

    n_samples: Array
    weights: Array
    events: Array  # The weight of the events. Empty for a continuous target.
    means: Array  # The event rate or the mean target. An empty bin has that of all samples.
    woe: Array  # 0 for a bin that is too small to estimate.
    iv: Array


class Bins(NamedTuple):
    """The bins of one feature: an element of `TreeBinner.bins_`.

    Attributes
    ----------
    divisions : BinMapping
        The mapping from values to bins. `divisions.edges` are the upper edges of the regular bins.
    statistics : BinStatistics
        The training statistics of each bin.
    direction : {1, -1, 0}
        Whether the means of the regular bins were constrained to increase (1), to decrease (-1),
        or to do neither (0).
    turn : {"peak", "valley"} or None
        Whether they were constrained to increase and then decrease, or the reverse.
    trend : {"increasing", "decreasing", "peak", "valley"} or None
        The constraint that `direction` and `turn` describe.
    """

    divisions: BinMapping
    statistics: BinStatistics
    direction: int
    turn: Trend | None = None

    @classmethod
    def from_trend(
        cls, mapping: BinMapping, statistics: BinStatistics, trend: Trend | None
    ) -> Bins:
        if trend in ("increasing", "decreasing"):
            return cls(mapping, statistics, FIRST_DIRECTIONS[trend])
        return cls(mapping, statistics, 0, trend)

    @property
    def trend(self) -> Trend | None:
        trends: dict[int, Trend | None] = {1: "increasing", -1: "decreasing", 0: self.turn}
        return trends[self.direction]


class GroupSums(NamedTuple):
    """Sums with one element per group of samples."""

    weights: Array
    target_sums: Array  # The weight of the events, or the weighted sum of offset targets.
    non_event_weights: Array


class BinningTarget(NamedTuple):
    """The targets and weights, split into components whose sums are exact in any order."""

    n_rows: int
    is_binary: bool
    target_offset: float
    smoothing_weight: float  # Half a sample's weight; see `_compute_woe`.
    target_components: list[Array]
    # The non-event weights or, for a continuous target, the weights; None if unweighted. Summing
    # each class separately keeps a pure bin exactly pure.
    weight_components: list[Array] | None
    unit_variance: float = math.nan  # See `compute_unit_variance`. Only trend selection needs it.

    @classmethod
    def from_targets(cls, targets: Array, weights: Array | None, is_binary: bool) -> BinningTarget:
        """Requires `weights > 0` and `abs(targets) <= 1`."""
        target_offset = float(np.clip(0, targets.min(), targets.max()))
        factors = 1.0 if weights is None else weights
        weighted_targets = (targets - target_offset) * factors
        weight_components = (
            None
            if weights is None
            else list(_split_exact_components(weights - weighted_targets * is_binary))
        )
        smoothing_weight = min(1.0, np.min(factors)) / 2
        # With weights, a bin may hold only the smallest terms, so every component is needed.
        target_components = list(
            islice(
                _split_exact_components(weighted_targets),
                MAX_COMPONENTS if weights is None else None,
            )
        )
        return cls(
            len(targets),
            is_binary,
            target_offset,
            smoothing_weight,
            target_components,
            weight_components,
        )

    def take(self, rows: Array) -> BinningTarget:
        target_components = [component.take(rows) for component in self.target_components]
        weight_components = self.weight_components and [
            component.take(rows) for component in self.weight_components
        ]
        return self._replace(
            n_rows=len(rows),
            target_components=target_components,
            weight_components=weight_components,
        )

    def sum_segments(self, starts: Array) -> GroupSums:
        if len(starts) == self.n_rows:
            return self._sum_components(np.ones(self.n_rows), lambda component: component)
        sample_counts = np.diff(starts, append=self.n_rows)
        return self._sum_components(
            sample_counts, lambda component: np.add.reduceat(component, starts)
        )

    def _sum_components(
        self, sample_counts: Array, sum_groups: Callable[[Array], Array]
    ) -> GroupSums:
        target_sums = reduce(np.add, map(sum_groups, self.target_components))
        if self.weight_components is None:
            return GroupSums(
                np.asarray(sample_counts, np.float64), target_sums, sample_counts - target_sums
            )
        weight_sums = reduce(np.add, map(sum_groups, self.weight_components))
        return GroupSums(weight_sums + target_sums * self.is_binary, target_sums, weight_sums)

    def compute_bin_statistics(
        self, mapping: BinMapping, values: Array, trend: Trend | None
    ) -> BinStatistics:
        bins, n_bins = mapping.assign_bins(values), mapping.n_bins
        sample_counts = np.bincount(bins, minlength=n_bins)
        weights, target_sums, non_event_weights = self._sum_components(
            sample_counts, partial(np.bincount, bins, minlength=n_bins)
        )
        overall_mean = math.fsum(target_sums) / math.fsum(weights)
        means = np.divide(
            target_sums, weights, out=np.full(n_bins, overall_mean), where=weights > 0
        )
        if not self.is_binary:
            iv = weights / weights.sum() * np.abs(means - overall_mean)
            return BinStatistics(
                sample_counts,
                weights,
                np.empty(0),
                means + self.target_offset,
                means - overall_mean,
                iv,
            )
        woe = _compute_woe(non_event_weights, target_sums, self.smoothing_weight)
        if trend:
            for segment in _iter_increasing_segments(means[: mapping.n_regular], trend):
                _clamp_pure_bin_woe(woe, means, segment)
        iv = (
            non_event_weights / non_event_weights.sum() - target_sums / target_sums.sum()
        ) * woe + 0.0
        return BinStatistics(sample_counts, weights, target_sums, means, woe, iv)


def _split_exact_components(values: Array) -> Iterator[Array]:
    """Yield arrays that add up to `values`, each on a grid so coarse that no sum of it rounds."""
    while True:
        exponent = math.frexp(np.abs(values).max())[1] + len(values).bit_length() - 53
        yield (component := np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent))
        if not (values := values - component).any():
            return


def compute_unit_variance(
    targets: Array, weights: Array | None, has_frequency_weights: bool
) -> float:
    """Return the variance of a group's mean target, times the group's weight.

    Frequency weights count as rows. Other weights count by Kish's effective sample size.
    """

    def sum_exactly(values: Array) -> float:
        components = islice(_split_exact_components(values), MAX_COMPONENTS)
        return float(sum(component.sum() for component in components))

    scale = 1.0 if weights is None else float(weights.max())
    fractions = np.ones(len(targets)) if weights is None else weights / scale
    total = sum_exactly(fractions)
    deviations = targets - sum_exactly(fractions * targets) / total
    variance = sum_exactly(fractions * deviations**2) / total
    if weights is None or has_frequency_weights:
        return variance
    return variance * scale * sum_exactly(fractions**2) / total


def _compute_woe(non_event_weights: Array, events: Array, smoothing_weight: float) -> Array:
    """Return ln(fraction of all non-events / fraction of all events) for each bin.

    A bin that lacks a class gets `smoothing_weight` of it, and weight of the other class in their
    overall proportion. Adding the same weight to both would make a few non-events look risky when
    events are rare.
    """
    smoothing = smoothing_weight * (
        (non_event_weights == 0) / non_event_weights.sum() + (events == 0) / events.sum()
    )
    return np.log(
        (non_event_weights / non_event_weights.sum() + smoothing)
        / (events / events.sum() + smoothing)
    )


def _iter_increasing_segments(rates: Array, trend: Trend) -> Iterator[Array]:
    """Yield the bin indices on each side of the turning point, in order of increasing rate."""
    direction, indices = FIRST_DIRECTIONS[trend], np.arange(len(rates))
    turning_bin = (direction * rates).argmax() if trend in ("peak", "valley") else indices[-1]
    yield indices[: turning_bin + 1][::direction]
    yield indices[turning_bin:][::-direction]


def _clamp_pure_bin_woe(woe: Array, rates: Array, segment: Array) -> None:
    """Keep `woe` monotonic: smoothing must not move a small pure bin past its large neighbor."""
    if rates[segment[0]] == 0:
        woe[segment[0]] = woe[segment].max()
    if rates[segment[-1]] == 1:
        woe[segment[-1]] = woe[segment].min()
