"""Normalization of sample weights to the simplest representation that gives the same tree."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, get_namespace
from gputree_kernels.core.fixed_point import SMALL_WEIGHT, SUM_BITS


class RowWeights(NamedTuple):
    """The user's weights are `unit` times `values`, or `unit` itself where `values` is None."""

    values: Array | None = None
    unit: float = 1.0
    has_integer_weights: bool = True
    rows: Array | None = None  # Indices of the rows with positive weight. None if that is all rows.
    min_weight: float = 1.0  # The minimum positive weight, in multiples of `unit`.
    steps: float = 1.0  # The scale factor of `to_integers`.

    def to_integers(self) -> Array | None:
        """Return the positive weights on one fixed-point scale, or None if they are all equal."""
        if self.values is None:
            return None
        values = self.values if self.rows is None else self.values[self.rows]
        if self.has_integer_weights:
            return values.astype(np.int64)
        integers = (values * self.steps).astype(np.int64)
        return get_namespace(values).maximum(integers, 1)


class WeightStatistics(NamedTuple):
    """Statistics of the positive sample weights."""

    n_rows: int
    min_weight: float
    max_weight: float
    integer_sum: float  # Infinite unless all weights are integers below `SMALL_WEIGHT`.

    @classmethod
    def from_weights(cls, weights: Array) -> WeightStatistics:
        xp = get_namespace(weights)
        if float(weights.min()) == 0:
            weights = weights[weights > 0]
        min_weight, max_weight = float(weights.min()), float(weights.max())
        are_small_integers = max_weight < SMALL_WEIGHT and bool(
            (xp.floor(weights) == weights).all()
        )
        return cls(
            len(weights),
            min_weight,
            max_weight,
            float(weights.sum()) if are_small_integers else math.inf,
        )

    def merge(self, other: WeightStatistics) -> WeightStatistics:
        extremes = min(self.min_weight, other.min_weight), max(self.max_weight, other.max_weight)
        return WeightStatistics(
            self.n_rows + other.n_rows, *extremes, self.integer_sum + other.integer_sum
        )


def simplify_weights(
    weights: Array | None, global_statistics: WeightStatistics | None = None
) -> RowWeights:
    """Return the simplest `RowWeights` that is equivalent to `weights`.

    Pass `global_statistics` if `weights` belongs to a shard. Its weights must then all be positive.
    """
    if weights is None or (global_statistics is None and len(weights) == 0):
        return RowWeights()
    n_rows, min_weight, max_weight, integer_sum = (
        global_statistics or WeightStatistics.from_weights(weights)
    )
    rows = (
        None
        if global_statistics or n_rows == len(weights)
        else get_namespace(weights).flatnonzero(weights)
    )
    if min_weight == max_weight:
        return RowWeights(None, max_weight, True, rows)
    if integer_sum < SMALL_WEIGHT:
        return RowWeights(weights.copy(), 1.0, True, rows, min_weight)
    # Dividing by a power of two is exact, and keeps sums and scales from overflowing.
    unit = math.ldexp(0.5, math.frexp(max_weight)[1])
    steps = 2.0 ** (SUM_BITS - 1 - n_rows.bit_length())
    return RowWeights(weights / unit, unit, False, rows, min_weight / unit, steps)
