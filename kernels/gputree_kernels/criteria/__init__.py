"""Split criteria, one per module. Split searches use them only through `Criterion`.

A *gain* ranks the splits of one node. It is in the node's fixed point, and
`compute_impurity_decrease` converts it to the units of the impurity.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64
from gputree_kernels.jit import interface
from gputree_kernels.targets import Sums, Target

FORBIDDEN = -2.0
# Tolerance for a limit that holds with equality, although both sides of the comparison are rounded.
LIMIT_MARGIN = 1 - 2.0**-40


@interface
class Criterion(Protocol):
    """The operations that kernels need from a split criterion."""

    def compute_gain(self, target: Target, left: Sums, total: Sums) -> tuple[float, float]:
        """Return a split's gain as numerator and denominator, so that a scan can defer dividing.

        The gain depends only on the integer sums, is symmetric in left and right, and is negative
        only for a forbidden split.
        """

    def compute_gain_upper_bound(
        self, target: Target, before: Sums, after: Sums, deviation_sum: int, total: Sums
    ) -> float:
        """Bound the gain, with rounding error, of left sums between `before` and `after`."""

    def compute_impurity_decrease(self, node: Record, gain: float, weight: int) -> float:
        """Return the node's impurity minus the weighted mean impurity of its children."""

    def compute_node_statistics(self, node: Record, totals: Array) -> tuple[float, float, bool]:
        """Return a node's impurity, its prediction (a mean or a label), and whether it is pure."""

    def get_gain_scale(self, weight: int) -> float:
        """Return the ratio of the gain to the decrease in `weight * impurity`."""

    def get_min_child_weight(self, node: Record, weight: int) -> int:
        """Return the minimum weight of each child, where both together have `weight`."""

    def is_reversed(self, left: Sums, total: Sums) -> int:
        """Return 1 if the gain is that of sending low values right, and 0 otherwise."""

    def compute_smoothing_factor(self, weight: int, n_categories: int) -> float:
        """Return the factor, at most 1, on the gain of the best subset of `n_categories`."""

    def bound_subset_gain(self, square_sum: float, total: Sums) -> float:
        """Bound the gain of any subset of categories. `square_sum` totals their sum**2 / weight."""


@interface
class LanewiseCriterion(Protocol):
    """The criterion of a target with gradient pairs."""

    def compute_gain_lanewise(self, left_weight: int, left_sum: int, total: Sums) -> float:
        """Return the quotient of `compute_gain`, in a form that a CPU's loop can vectorize."""


class BaseCriterion:
    """Default implementations of `Criterion` methods."""

    def get_gain_scale(self, weight: int) -> float:
        return 1.0

    def get_min_child_weight(self, node: Record, weight: int) -> int:
        return to_int64(node["min_weight"])

    def is_reversed(self, left: Sums, total: Sums) -> int:
        return 0

    def compute_smoothing_factor(self, weight: int, n_categories: int) -> float:
        return 1.0

    def bound_subset_gain(self, square_sum: float, total: Sums) -> float:
        return math.inf


class Stateless(NamedTuple):
    """The fields of a criterion that has no parameters."""

    unused: int = 0  # Numba cannot call methods on an empty tuple.
