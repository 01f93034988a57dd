"""A surrogate split's gain: the weight that it sends to the same child as the primary split."""

from __future__ import annotations

from gputree_kernels.criteria import BaseCriterion, Stateless
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Sums, Target


@device_function
def _compute_agreement(low: Sums, high_complement: Sums, total: Sums, low_branch: int) -> int:
    """Return the agreeing weight if low values go to `low_branch`.

    `low` sums the low values, and `total - high_complement` the high values.
    """
    return (
        low.target_sums[low_branch]
        + total.target_sums[1 - low_branch]
        - high_complement.target_sums[1 - low_branch]
    )


class Agreement(Stateless, BaseCriterion):
    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        return self.compute_gain_upper_bound(target, left, left, 0, total), 1.0

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        return float(
            max(
                _compute_agreement(after, before, total, 0),
                _compute_agreement(after, before, total, 1),
            )
        )

    def is_reversed(self, left: Sums, total: Sums) -> int:
        reversed_agreement = _compute_agreement(left, left, total, 1)
        return 1 if reversed_agreement > _compute_agreement(left, left, total, 0) else 0
