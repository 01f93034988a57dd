"""Entropy. The gain is the information gain in bits times the node's weight."""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.math import TABLE_LENGTH, TABLE_STEPS, compute_information, log2_ratio
from gputree_kernels.core.primitives import multiply_unfused, to_uint64
from gputree_kernels.criteria import BaseCriterion
from gputree_kernels.criteria.classes import find_majority_class
from gputree_kernels.criteria.divergence import DivergenceCriterion, compute_divergence
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Sums, Target

# The rounding error of a gain or its bound is below this fraction of the node's weight.
ROUNDING = 2.0**-34


@device_function
def _x_log2_x(table: Array, x: int) -> float:
    if x < TABLE_LENGTH:
        return multiply_unfused(float(table[to_uint64(x)]), 1 / TABLE_STEPS)
    return multiply_unfused(float(x), log2_ratio(float(x), 1.0, float(x - 1)))


@device_function
def _compute_node_entropy(totals: Array) -> tuple[float, float, bool]:
    bits = 0.0
    for k in range(1, len(totals)):
        bits += compute_information(totals[k], totals[0])
    return bits / totals[0], find_majority_class(totals), bits == 0


class _EntropyFields(NamedTuple):
    table: Array


class Entropy(_EntropyFields, BaseCriterion):
    """One output. Nodes whose weight is below `TABLE_LENGTH` read x * log2(x) from `table`."""

    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        left_sums = target.expand_classes(left).target_sums
        totals = target.expand_classes(total).target_sums
        right_weight = total.weight - left.weight
        if total.weight < TABLE_LENGTH:
            table = self.table
            steps = table[to_uint64(total.weight)]
            steps -= table[to_uint64(left.weight)] + table[to_uint64(right_weight)]
            for k in range(len(totals)):
                steps += table[to_uint64(left_sums[k])] + table[to_uint64(totals[k] - left_sums[k])]
                steps -= table[to_uint64(totals[k])]
            return multiply_unfused(float(max(steps, 0)), 1 / TABLE_STEPS), 1.0
        return compute_divergence(
            target, target.expand_classes(left), target.expand_classes(total)
        ), 1.0

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        """Bound the gain by a sum of convex terms.

        With h(x, t) = x log x + (t - x) log(t - x), the gain is the sum of h over the classes,
        minus h of the weights, plus a constant. Replacing the weights' term by its tangent leaves
        one convex term per class, which has its maximum at an end of the tile.
        """
        table = self.table
        left = (before.weight + after.weight) >> 1
        right = total.weight - left
        if left == 0 or right == 0:
            return math.inf
        left_term, right_term = _x_log2_x(table, left), _x_log2_x(table, right)
        slope = left_term / float(left) - right_term / float(right)
        gain = _x_log2_x(table, total.weight) - left_term - right_term
        gain += multiply_unfused(slope, float(left - before.weight))
        sums_before = target.expand_classes(before).target_sums
        sums_after = target.expand_classes(after).target_sums
        totals = target.expand_classes(total).target_sums
        for k in range(len(totals)):
            first, last, total_sum = sums_before[k], sums_after[k], totals[k]
            first_term = _x_log2_x(table, first) + _x_log2_x(table, total_sum - first)
            last_term = _x_log2_x(table, last) + _x_log2_x(table, total_sum - last)
            last_term -= multiply_unfused(slope, float(last - first))
            gain += max(first_term, last_term) - _x_log2_x(table, total_sum)
        return gain + multiply_unfused(float(total.weight), ROUNDING)

    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        return gain / weight

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        return _compute_node_entropy(totals)


class MultiOutputEntropy(DivergenceCriterion):
    """Several outputs. The gain is the sum of the outputs' gains."""

    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        return gain / weight

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        return _compute_node_entropy(totals)
