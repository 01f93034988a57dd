"""Boosting's second-order gain: G**2 / (H + l2) summed over the children, minus the node's term.

With `l2` added to each child's weight, squared error ranks splits as that gain does. The two differ
by `node["penalty"]`, which does not depend on the split.

With `l1`, each G is soft-thresholded first. The children's G then no longer sum to the node's, so
the gain has a correction term.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_float_lanewise, to_int64
from gputree_kernels.criteria import BaseCriterion
from gputree_kernels.criteria.squared import MARGIN, SquaredError
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Sums, Target


@device_function
def _add_weight(sums: Sums, weight: int) -> Sums:
    return Sums(sums.weight + weight, sums.target_sums)


@device_function
def _soft_threshold(value: float, l1: float) -> float:
    return value - min(max(value, -l1), l1)


class _NewtonFields(NamedTuple):
    # One element each, in the weights' fixed point, which a kernel chooses in every round.
    l2: Int64Array
    category_smoothing: Float64Array  # Per category.
    l1: Float64Array  # In the gradients' fixed point.
    has_l1: bool | None  # None compiles its code away, which would keep a scan from vectorizing.
    inner: SquaredError = SquaredError()


@device_function
def _compute_l1_gain(
    penalties: _NewtonFields, left_weight: int, left_sum: int, total: Sums
) -> tuple[float, float]:
    l1, l2, total_sum = penalties.l1[0], penalties.l2[0], total.target_sums[0]
    weight, right_weight = float(left_weight + l2), float(total.weight - left_weight + l2)
    left = _soft_threshold(float(left_sum), l1)
    right = _soft_threshold(float(total_sum - left_sum), l1)
    parent = _soft_threshold(float(total_sum), l1)
    imbalance = multiply_unfused(left, right_weight) - multiply_unfused(right, weight)
    correction = multiply_unfused(left + right - parent, left + right + parent)
    denominator = multiply_unfused(weight, right_weight)
    numerator = multiply_unfused(imbalance, imbalance) + multiply_unfused(correction, denominator)
    return numerator if numerator > 0 else 0.0, denominator


@device_function
def _bound_l1_correction(penalties: _NewtonFields, total: Sums) -> float:
    """Bound the increase of any gain by `l1`, with rounding error."""
    if penalties.has_l1 is None:
        return 0.0
    total_sum = float(total.target_sums[0])
    parent = _soft_threshold(total_sum, penalties.l1[0])
    square = multiply_unfused(multiply_unfused(total_sum, total_sum), MARGIN)
    return square - multiply_unfused(parent, parent)


class NewtonCriterion(_NewtonFields, BaseCriterion):
    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        if self.has_l1 is not None:
            return _compute_l1_gain(self, left.weight, left.target_sums[0], total)
        return self.inner.compute_gain(
            target, _add_weight(left, self.l2[0]), _add_weight(total, 2 * self.l2[0])
        )

    def compute_gain_lanewise(self, left_weight: int, left_sum: int, total: Sums) -> float:
        if self.has_l1 is not None:
            numerator, denominator = _compute_l1_gain(self, left_weight, left_sum, total)
            return numerator / denominator
        right_weight = to_float_lanewise(total.weight - left_weight + self.l2[0])
        right_sum = to_float_lanewise(total.target_sums[0] - left_sum)
        weight = to_float_lanewise(left_weight + self.l2[0])
        imbalance = multiply_unfused(to_float_lanewise(left_sum), right_weight) - multiply_unfused(
            right_sum, weight
        )
        return multiply_unfused(imbalance, imbalance) / multiply_unfused(weight, right_weight)

    def bound_subset_gain(self, square_sum: float, total: Sums) -> float:
        """No binary split gains more than a branch for each category, without `l2`."""
        weight, target_sum = float(total.weight + 2 * self.l2[0]), float(total.target_sums[0])
        bound = multiply_unfused(multiply_unfused(square_sum, MARGIN), weight)
        return bound - multiply_unfused(target_sum, target_sum) + _bound_l1_correction(self, total)

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        regularized = _add_weight(total, 2 * self.l2[0])
        if self.l2[0]:  # `deviation_sum` was measured about the mean without `l2`.
            shift = multiply_unfused(
                abs(total.target_sums[0] / total.weight), 2 * self.l2[0] / regularized.weight
            )
            weight = float(after.weight - before.weight)
            deviation_sum += to_int64(multiply_unfused(weight, multiply_unfused(shift, 1.001))) + 1
        before, after = _add_weight(before, self.l2[0]), _add_weight(after, self.l2[0])
        bound = self.inner.compute_gain_upper_bound(
            target, before, after, deviation_sum, regularized
        )
        return bound + _bound_l1_correction(self, total)

    def compute_smoothing_factor(self, weight: int, n_categories: int) -> float:
        """Shrink the gain: many categories with small hessians give a good subset by chance."""
        return weight / (
            weight + multiply_unfused(self.category_smoothing[0], float(max(n_categories - 2, 0)))
        )

    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        net_gain = gain / (weight + 2 * self.l2[0]) - node["penalty"]
        # No node is known to be pure, so splits with zero gain could repeat indefinitely.
        if net_gain < 0 or (net_gain == 0 and (node["depth"] > 0 or self.has_l1 is not None)):
            return -1.0
        return net_gain / weight / node["target_scale"] / node["target_scale"]

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        gradient_sum = _soft_threshold(float(totals[1]), self.l1[0])
        leaf_value = gradient_sum / (totals[0] + self.l2[0])
        node["penalty"] = multiply_unfused(
            multiply_unfused(leaf_value, gradient_sum),
            self.l2[0] / (totals[0] + 2 * self.l2[0]),
        )
        return 0.0, leaf_value / node["target_scale"], False
