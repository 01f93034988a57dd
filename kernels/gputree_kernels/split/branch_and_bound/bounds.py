"""Finding the bins that may contain the best threshold."""

from __future__ import annotations

from typing import Any

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_uint64
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.scan import (
    RUN_LENGTH,
    FeatureScanContext,
    Histogram,
    add_bin,
    count_missing_directions,
    get_initial_left_sums,
)
from gputree_kernels.split.scan import SplitContext
from gputree_kernels.targets import Sums

# The rounding error of an impurity decrease is below this times the largest squared target.
ROUNDING = 2.0**-33


@device_function
def _reaches_gain(
    context: SplitContext, weight: Any, target_sum: Any, total: Sums, min_gain: float
) -> bool:
    if weight <= 0 or weight >= total.weight:
        return min_gain <= 0
    numerator, denominator = context.criterion.compute_gain(
        context.target, Sums(weight, (target_sum,)), total
    )
    return numerator >= multiply_unfused(min_gain, denominator)


@device_function
def _may_reach_gain(
    context: SplitContext,
    target_range: Any,
    before: Sums,
    after: Sums,
    square_sum: int,
    total: Sums,
    min_gain: float,
) -> bool:
    """Return whether any vertex of the polygon between `before` and `after` reaches `min_gain`."""
    target: Any = context.target
    first = before.target_sums[0]
    last = after.target_sums[0]
    inner_weight = after.weight - before.weight
    reaches = _reaches_gain(context, before.weight, first, total, min_gain)
    reaches |= _reaches_gain(context, after.weight, last, total, min_gain)
    for weight, target_sum in target.get_upper_corners(
        target_range, inner_weight, last - first, square_sum
    ):
        reaches |= _reaches_gain(
            context, before.weight + weight, first + target_sum, total, min_gain
        )
        reaches |= _reaches_gain(context, after.weight - weight, last - target_sum, total, min_gain)
    return reaches


@device_function
def find_candidate_bins(
    context: SplitContext,
    node: Record,
    histogram: Histogram,
    feature_scan: FeatureScanContext,
    min_gain: float,
    is_candidate: Array,
) -> bool:
    """Set `is_candidate` for the bins that may reach `min_gain`, and return whether any does.

    A run of bins is bounded as a whole first, and bin by bin only if it is not pruned.
    """
    target: Any = context.target
    bin_list, total, has_candidates = histogram.bin_list, feature_scan.total, False
    target_range, constraints = target.get_target_range(node), feature_scan.constraints
    max_abs_target = float(max(abs(target_range[0]), abs(target_range[1])))
    min_gain -= (
        context.criterion.get_gain_scale(total.weight)
        * total.weight
        * max_abs_target
        * max_abs_target
        * ROUNDING
    )
    for missing_go_left in range(count_missing_directions(feature_scan)):
        before, rows_before = get_initial_left_sums(feature_scan, missing_go_left)
        begin = single_bins_end = 0
        while begin < histogram.n_bins:
            end = (
                begin + 1 if begin < single_bins_end else min(begin + RUN_LENGTH, histogram.n_bins)
            )
            after, rows, square_sum = before, rows_before, 0
            for index in range(begin, end):
                bin_index = bin_list[to_uint64(index)]
                after, bin_rows = add_bin(target, histogram, bin_index, after)
                rows += bin_rows
                square_sum += target.get_square_sum(
                    histogram.elements, bin_index * histogram.stride
                )
            is_valid = rows >= constraints.first and rows_before <= constraints.last
            is_valid &= (
                after.weight >= constraints.min_weight and before.weight <= constraints.max_weight
            )
            is_splittable = is_valid and after.weight > before.weight
            if is_splittable and _may_reach_gain(
                context, target_range, before, after, square_sum, total, min_gain
            ):
                if end > begin + 1:
                    single_bins_end = end
                    continue
                is_candidate[bin_list[to_uint64(begin)]] = has_candidates = True
            begin, before, rows_before = end, after, rows
    return has_candidates
