"""The correction of a subset split's gain for what its categories would gain by chance.

If the target is independent of k categories in n samples, a branch for each category removes
(k - 1) / (n - 1) of the impurity on average. That is subtracted, as in the adjusted R**2.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.core.arrays import Float64Array, StructArray
from gputree_kernels.core.layout import Record, count_rows
from gputree_kernels.core.primitives import multiply_unfused, to_uint64
from gputree_kernels.jit import device_function
from gputree_kernels.split.scan import NO_GAIN, SplitContext

# Columns with at most this many categories are searched without regularization.
MAX_LOW_CARDINALITY = 8
_MIN_FACTOR = 2.0**-20  # A smaller remainder of the gain may be rounding error.


class ChanceCorrection(NamedTuple):
    records: StructArray  # By node ID.
    scales: Float64Array  # By feature: the factor on the chance gain, or 0 for no correction.
    min_impurity: float  # Entropy's chance gain does not fall with the impurity.


@device_function
def subtract_chance_gain(
    correction: ChanceCorrection,
    context: SplitContext,
    node: Record,
    feature: int,
    n_categories: int,
    gain: float,
) -> float:
    """Return the corrected `gain`, or `NO_GAIN` if it is not positive."""
    scale = correction.scales[to_uint64(feature)]
    if scale == 0 or gain < 0:
        return gain
    impurity = max(correction.records[to_uint64(node["id"])]["impurity"], correction.min_impurity)
    if not 0 < impurity < math.inf:  # The squares of the targets overflowed or underflowed.
        return gain
    weight = context.totals[node["first_sum"]]
    explained = context.criterion.compute_impurity_decrease(node, gain, weight) / impurity
    by_chance = multiply_unfused(scale, (n_categories - 1) / (count_rows(node) - 1))
    if multiply_unfused(explained, 1 - _MIN_FACTOR) <= by_chance:
        return NO_GAIN
    return multiply_unfused(gain, 1 - by_chance / explained)
