"""Gini impurity and squared error, which share a formula: Gini is squared error on one-hot labels.

With the imbalance d = left * total_weight - total * left_weight of each target sum, the gain is
sum(d**2) / (left_weight * right_weight). That is the impurity decrease times total_weight**2.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import compute_node_scale
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused
from gputree_kernels.criteria import BaseCriterion
from gputree_kernels.criteria.classes import find_majority_class
from gputree_kernels.targets import Sums, Target

# Relative rounding error of the products in an imbalance, and of a sum of squared imbalances.
CANCELLATION = 2.0**-48
MARGIN = 1 + 2.0**-28


class _SquaredFields(NamedTuple):
    # 2 for a binary target, which tracks one class: the other class has the opposite imbalance.
    class_multiplier: float = 1.0


class _Squared(_SquaredFields, BaseCriterion):
    def get_gain_scale(self, weight: int) -> float:
        return float(weight)

    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        square_sum = -0.0  # Adding to -0.0, unlike 0.0, is optimized away.
        for k in range(len(total.target_sums)):
            imbalance = target.compute_imbalance(
                left.target_sums[k], left.weight, total.target_sums[k], total.weight
            )
            square_sum += multiply_unfused(imbalance, imbalance)
        return square_sum, multiply_unfused(float(left.weight), float(total.weight - left.weight))

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        """From d0 to d1 with total variation v, |d| is at most (|d0 + d1| + v) / 2."""
        total_weight = float(total.weight)
        min_product = min(
            multiply_unfused(float(before.weight), float(total.weight - before.weight)),
            multiply_unfused(float(after.weight), float(total.weight - after.weight)),
        )
        if min_product == 0.0:
            return math.inf
        weight_sum = float(before.weight + after.weight)
        square_sum = 0.0
        for k in range(len(total.target_sums)):
            first = before.target_sums[k]
            last = after.target_sums[k]
            total_sum = total.target_sums[k]
            endpoint_sum = multiply_unfused(float(first + last), total_weight) - multiply_unfused(
                float(total_sum), weight_sum
            )
            variation = target.bound_imbalance_change(
                last - first, after.weight - before.weight, deviation_sum, total_sum, total.weight
            )
            rounding = multiply_unfused(
                float(abs(first) + abs(last) + abs(total_sum)),
                multiply_unfused(total_weight, CANCELLATION),
            )
            twice_max = abs(endpoint_sum) + variation + rounding
            square_sum += multiply_unfused(twice_max, twice_max)
        return multiply_unfused(square_sum, MARGIN / 4) / min_product


class Gini(_Squared):
    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        return multiply_unfused(self.class_multiplier, gain) / weight / weight

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        product_sum = 0.0
        for k in range(1, len(totals)):
            product_sum += multiply_unfused(float(totals[k]), float(totals[0] - totals[k]))
        return product_sum / totals[0] / totals[0], find_majority_class(totals), product_sum == 0


class SquaredError(_Squared):
    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        steps, scale = node["quantization_steps"], node["target_scale"]
        return gain / weight / weight / steps / steps / scale / scale

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        if node["low"] == node["high"]:
            return 0.0, node["low"], True
        offset = totals[1] / totals[0] / node["quantization_steps"] / node["target_scale"]
        midpoint, scale = compute_node_scale(node)
        scaled_mean = multiply_unfused(node["target_offset"] - midpoint + offset, scale)
        mean_square = totals[2] / totals[0] / node["quantization_steps"]
        variance = max(mean_square - multiply_unfused(scaled_mean, scaled_mean), 0.0)
        variance = variance / scale / scale
        return variance, min(max(node["target_offset"] + offset, node["low"]), node["high"]), False
