"""Half the Poisson deviance."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.math import LN_2, compute_poisson_deviance
from gputree_kernels.core.primitives import multiply_unfused
from gputree_kernels.criteria import FORBIDDEN
from gputree_kernels.criteria.divergence import DivergenceCriterion, compute_divergence
from gputree_kernels.targets import Sums, Target


class Poisson(DivergenceCriterion):
    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        for k in range(len(total.target_sums)):
            if left.target_sums[k] == 0 or left.target_sums[k] == total.target_sums[k]:
                return FORBIDDEN, 1.0  # A prediction of zero has infinite deviance on new samples.
        return compute_divergence(target, left, total), 1.0

    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        return (
            multiply_unfused(gain, LN_2)
            / weight
            / node["quantization_steps"]
            / node["target_scale"]
        )

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        low, high = node["low"], node["high"]
        if low == high:
            return 0.0, low, True
        mean = min(
            max(totals[1] / totals[0] / node["quantization_steps"] / node["target_scale"], low),
            high,
        )
        deviance = totals[2] / totals[0] / node["quantization_steps"] - compute_poisson_deviance(
            mean, high
        )
        return multiply_unfused(max(deviance, 0.0), high), mean, False
