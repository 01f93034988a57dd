"""Binary splits that send a subset of a node's categories left and the rest right."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.layout import NO_BRANCH, Record
from gputree_kernels.core.primitives import get_float_bits, multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import sample_fraction
from gputree_kernels.core.sorting import sorts_after
from gputree_kernels.jit import device_function
from gputree_kernels.split.categorical.base import (
    BaseCategoricalScanner,
    CategoryScratch,
    list_present_categories,
)
from gputree_kernels.split.categorical.chance import ChanceCorrection, subtract_chance_gain
from gputree_kernels.split.categorical.orderings import (
    PRINCIPAL_AXIS,
    RANDOM_ORDER,
    rank_categories,
    write_category_keys,
)
from gputree_kernels.split.histogram.layout import count_bin_rows
from gputree_kernels.split.histogram.scan import (
    Histogram,
    ScanContext,
    find_best_threshold,
    get_bin_sums,
    make_scan_context,
    replace_bin_list,
)
from gputree_kernels.split.scan import (
    NO_GAIN,
    SplitContext,
    count_missing_sides,
    evaluate_candidate,
    get_node_sums,
    make_best_split,
    pack_tie_break_key,
    unpack_tie_break_key,
)

# A position packs an ordering and the last category on the left, or `EXHAUSTIVE` and a bit mask of
# the categories on the left.
INDEX_BITS, EXHAUSTIVE = 28, 14
MAX_CATEGORIES = 2**INDEX_BITS - 1
MAX_EXHAUSTIVE = 12


@device_function
def _search_all_subsets(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    scratch: CategoryScratch,
    n_categories: int,
) -> tuple[float, int]:
    """Evaluate every subset in Gray-code order, which moves one category per step.

    The missing values stay on the right, or the last category if there are none to assign.
    """
    target, occupied = context.target, scratch.occupied[scan.thread]
    feature_scan = make_scan_context(context, node, scan, histogram)
    total, constraints = feature_scan.total, feature_scan.constraints
    has_missing = feature_scan.missing_rows != 0
    n_movable = n_categories - 2 + count_missing_sides(context.ignore_missing, has_missing)
    left, rows, subset = target.make_zero_sums(scan.sums, 0, len(total.target_sums)), to_int64(0), 0
    best = make_best_split(NO_GAIN)
    for step in range(1, 1 << max(n_movable, 0)):
        bit = step & -step
        subset ^= bit
        sign = 1 if subset & bit else -1
        offset = to_int64(occupied[(get_float_bits(bit) >> 52) - 1023]) * histogram.stride
        updated = target.add_bin(left, histogram.elements, offset, sign)
        weight, left = abs(updated.weight - left.weight), updated
        count_offset = offset + histogram.stride - 1
        rows += sign * count_bin_rows(
            target, histogram.counts_rows, histogram.elements, count_offset, weight
        )
        best = evaluate_candidate(context, constraints, rows, left, total, subset, best)
    return best.gain, pack_tie_break_key(0, EXHAUSTIVE << INDEX_BITS, 0) | best.key


@device_function
def _bound_subset_gain(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    scratch: CategoryScratch,
    n_categories: int,
) -> float:
    """Bound the gain without sorting. For a criterion that has no bound, the loop compiles away."""
    square_sum = 0.0
    for index in range(n_categories + 1):
        category = (
            scratch.occupied[scan.thread, index] if index < n_categories else histogram.missing_bin
        )
        offset = to_uint64(category * histogram.stride)
        target_sum = float(histogram.elements[offset + to_uint64(1)])
        square_sum += multiply_unfused(target_sum, target_sum) / max(histogram.elements[offset], 1)
    return context.criterion.bound_subset_gain(square_sum, get_node_sums(context, node))


@device_function
def _sample_threshold_index(
    is_random: bool | None, node: Record, scan: ScanContext, n_categories: int
) -> int | None:
    if is_random is None:
        return None
    return to_int64(
        multiply_unfused(sample_fraction(node, scan.feature, 0), float(n_categories - 1))
    )


class _SubsetFields(NamedTuple):
    scratch: CategoryScratch
    correction: ChanceCorrection


class SubsetScanner(_SubsetFields, BaseCategoricalScanner):
    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        scratch, n_sums = self.scratch, context.target.count_target_sums(node)
        n_categories = list_present_categories(context, node, scan, histogram, scratch)
        smoothing = context.criterion.compute_smoothing_factor(
            context.totals[node["first_sum"]], n_categories
        )
        bound = _bound_subset_gain(context, node, scan, histogram, scratch, n_categories)
        if multiply_unfused(bound, smoothing) < min_gain:
            return NO_GAIN, to_int64(0)
        first, last, best_gain, best_key = 0, 0, NO_GAIN, to_int64(0)
        if context.random_thresholds is not None:
            first, last = RANDOM_ORDER, RANDOM_ORDER
        elif n_sums > 1 and n_categories <= MAX_EXHAUSTIVE:
            last = -1
            best_gain, best_key = _search_all_subsets(
                context, node, scan, histogram, scratch, n_categories
            )
        elif n_sums > 1:
            first, last = (0 if n_sums <= PRINCIPAL_AXIS else PRINCIPAL_AXIS), PRINCIPAL_AXIS
        only_index = _sample_threshold_index(context.random_thresholds, node, scan, n_categories)
        ranked = replace_bin_list(histogram, scratch.ranked[scan.thread], n_categories)
        for ordering in range(first, last + 1):
            if n_sums <= ordering < PRINCIPAL_AXIS:
                continue
            write_category_keys(context, node, scan, histogram, scratch, n_categories, ordering)
            rank_categories(scratch, scan.thread, n_categories)
            gain, bin_key, _ = find_best_threshold(
                context, node, scan, ranked, max(min_gain, best_gain), only_index
            )
            if gain > best_gain:
                position = ordering << INDEX_BITS | ranked.bin_list[bin_key >> 1]
                best_gain, best_key = gain, pack_tie_break_key(0, position, bin_key & 1)
        best_gain = subtract_chance_gain(
            self.correction, context, node, scan.feature, n_categories, best_gain
        )
        return multiply_unfused(best_gain, smoothing) if best_gain > 0 else best_gain, best_key

    def assign(
        self, context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, key: int
    ) -> int:
        scratch, branches = self.scratch, self.scratch.branches[scan.thread]
        n_categories = list_present_categories(context, node, scan, histogram, scratch)
        _, position, missing_go_left = unpack_tie_break_key(key)
        ordering, selection = position >> INDEX_BITS, position & MAX_CATEGORIES
        if ordering == EXHAUSTIVE:
            for index in range(n_categories):
                branches[scratch.occupied[scan.thread, index]] = 1 - (selection >> index & 1)
        else:
            write_category_keys(context, node, scan, histogram, scratch, n_categories, ordering)
            for index in range(n_categories):
                category = to_int64(scratch.occupied[scan.thread, index])
                branches[category] = sorts_after(scratch.keys[scan.thread], category, selection)
        has_missing = get_bin_sums(context, node, scan, histogram, histogram.missing_bin)[1] != 0
        learns_missing = count_missing_sides(context.ignore_missing, has_missing) == 2
        branches[histogram.missing_bin] = 1 - missing_go_left if learns_missing else NO_BRANCH
        return n_categories
