"""Absolute error.

It is not a function of sums, so `split.absolute_error` computes the gains and node statistics.
"""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.criteria import BaseCriterion, Stateless


class AbsoluteError(Stateless, BaseCriterion):
    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        return gain / weight / node["quantization_steps"] / node["target_scale"]

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        return 0.0, node["low"], node["low"] == node["high"]
