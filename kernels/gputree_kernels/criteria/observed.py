"""Gains on the non-missing samples only, comparable between features with unequal missingness."""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_int64
from gputree_kernels.criteria import LIMIT_MARGIN, BaseCriterion, Criterion
from gputree_kernels.targets import Sums, Target


class _ObservedFields(NamedTuple):
    inner: Criterion
    # C4.5 requires this fraction of the weight in each child, capped at `max_min_weight`.
    min_child_fraction: float = 0.0
    max_min_weight: float = 0.0


class NonMissingCriterion(_ObservedFields, BaseCriterion):
    """Rescales the gain of `inner` to the decrease in weight * impurity of non-missing samples."""

    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        numerator, denominator = self.inner.compute_gain(target, left, total)
        return numerator, multiply_unfused(denominator, self.inner.get_gain_scale(total.weight))

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        bound = self.inner.compute_gain_upper_bound(target, before, after, deviation_sum, total)
        return bound / self.inner.get_gain_scale(total.weight)

    def get_min_child_weight(self, node: Record, weight: int) -> int:
        min_weight = multiply_unfused(float(weight), self.min_child_fraction)
        if min_weight <= node["min_weight"]:
            return to_int64(node["min_weight"])
        min_weight = min(min_weight, multiply_unfused(self.max_min_weight, node["weight_scale"]))
        return max(
            to_int64(math.ceil(multiply_unfused(min_weight, LIMIT_MARGIN))),
            to_int64(node["min_weight"]),
        )

    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        return self.inner.compute_impurity_decrease(
            node, multiply_unfused(gain, self.inner.get_gain_scale(weight)), weight
        )

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        return self.inner.compute_node_statistics(node, totals)
