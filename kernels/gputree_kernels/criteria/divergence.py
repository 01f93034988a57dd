"""The divergence between how a split divides each target sum and how it divides the weight.

Information gain and the decrease in Poisson deviance both equal this sum, in bits.
"""

from __future__ import annotations

import math

from gputree_kernels.core.math import LN_2, log2_ratio
from gputree_kernels.core.primitives import multiply_unfused
from gputree_kernels.criteria import BaseCriterion, Stateless
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Sums, Target

ROUNDING = 2.0**-40


@device_function
def _compute_log_ratio_term(
    child_sum: int, child_weight: int, total_sum: int, total_weight: int, imbalance: float
) -> float:
    """Return `child_sum * log2((child_sum / child_weight) / (total_sum / total_weight))`."""
    if child_sum == 0:
        return 0.0
    observed = multiply_unfused(float(child_sum), float(total_weight))
    expected = multiply_unfused(float(total_sum), float(child_weight))
    return multiply_unfused(float(child_sum), log2_ratio(observed, expected, imbalance))


@device_function
def compute_divergence(target: Target, left: Sums, total: Sums) -> float:
    """Return the divergence, in bits, summed over the target sums and both children."""
    right_weight, gain = total.weight - left.weight, 0.0
    for k in range(len(total.target_sums)):
        left_sum, total_sum = left.target_sums[k], total.target_sums[k]
        imbalance = target.compute_imbalance(left_sum, left.weight, total_sum, total.weight)
        left_term = _compute_log_ratio_term(
            left_sum, left.weight, total_sum, total.weight, imbalance
        )
        right_term = _compute_log_ratio_term(
            total_sum - left_sum, right_weight, total_sum, total.weight, -imbalance
        )
        gain += left_term + right_term
    return max(gain, 0.0)


@device_function
def _compute_min_variance(first: int, last: int, total: int) -> float:
    """Return the minimum of p * (1 - p) for p between `first / total` and `last / total`."""
    products = (
        multiply_unfused(float(first), float(total - first)),
        multiply_unfused(float(last), float(total - last)),
    )
    return min(products[0], products[1]) / float(total) / float(total)


class DivergenceCriterion(Stateless, BaseCriterion):
    """Base of the criteria whose gain is `compute_divergence`."""

    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        return compute_divergence(target, left, total), 1.0

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        """Bound the divergence by a quadratic.

        Let p and q be the left child's fractions of a target sum and of the weight. In nats, the
        divergence is at most (p - q)**2 / (q(1 - q)), and at most (p - q)**2 over twice the minimum
        of x(1 - x) between p and q.
        """
        weight_variance = _compute_min_variance(before.weight, after.weight, total.weight)
        if not weight_variance > 0:
            return math.inf
        min_fraction, max_fraction = before.weight / total.weight, after.weight / total.weight
        nats = 0.0
        for k in range(len(total.target_sums)):
            first = before.target_sums[k]
            last = after.target_sums[k]
            total_sum = total.target_sums[k]
            if total_sum > 0:
                difference = (
                    max(last / total_sum - min_fraction, max_fraction - first / total_sum)
                    + ROUNDING
                )
                min_variance = min(_compute_min_variance(first, last, total_sum), weight_variance)
                ratio = difference / max(weight_variance, min_variance + min_variance) + ROUNDING
                nats += multiply_unfused(multiply_unfused(float(total_sum), difference), ratio)
        return multiply_unfused(nats, (1 + 2.0**-28) / LN_2)
