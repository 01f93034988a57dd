"""Multiway splits with one branch per category. A split's position is its number of branches."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.layout import NO_BRANCH, Record
from gputree_kernels.core.primitives import multiply_unfused, to_int64
from gputree_kernels.jit import device_function
from gputree_kernels.split.categorical.base import (
    BaseCategoricalScanner,
    CategoryScratch,
    list_present_categories,
)
from gputree_kernels.split.histogram.scan import (
    Histogram,
    ScanContext,
    add_bin,
    get_bin_sums,
    make_scan_context,
)
from gputree_kernels.split.scan import (
    NO_GAIN,
    SplitContext,
    count_missing_sides,
    pack_tie_break_key,
)


@device_function
def _assign_branches(
    scratch: CategoryScratch,
    merges_small: bool,
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
) -> tuple[int, int, int]:
    """Fill `scratch.branches`, and return the numbers of categories, groups and branches.

    The groups are the categories, and the missing values unless they are absent or ignored.
    """
    n_categories = list_present_categories(context, node, scan, histogram, scratch)
    occupied, branches = scratch.occupied[scan.thread], scratch.branches[scan.thread]
    missing_rows = make_scan_context(context, node, scan, histogram).missing_rows
    occupied[n_categories], branches[histogram.missing_bin] = histogram.missing_bin, NO_BRANCH
    n_groups = n_categories - 1 + count_missing_sides(context.ignore_missing, missing_rows != 0)
    n_large = merged_rows = merged_weight = 0
    for index in range(n_groups):
        sums, rows = get_bin_sums(context, node, scan, histogram, occupied[index])
        is_large = rows >= context.min_rows and sums.weight >= node["min_weight"]
        branches[occupied[index]] = to_int64(is_large)
        n_large += to_int64(is_large)
        if not is_large:
            merged_rows, merged_weight = merged_rows + rows, merged_weight + sums.weight
    if not merges_small:
        for index in range(n_groups):
            branches[occupied[index]] = index
        return n_categories, n_groups, n_groups if n_large >= 2 else 0
    # Small categories share branch 0, with the first large one if they are still too small.
    n_branches = to_int64(merged_rows >= context.min_rows and merged_weight >= node["min_weight"])
    for index in range(n_groups):
        if branches[occupied[index]]:
            branches[occupied[index]] = n_branches
            n_branches += 1
    return n_categories, n_groups, n_branches


class _MultiwayFields(NamedTuple):
    scratch: CategoryScratch
    # If True, every branch must meet the leaf size limits; otherwise any two must, as in C4.5.
    merges_small_categories: bool


class MultiwayScanner(_MultiwayFields, BaseCategoricalScanner):
    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        """Sum the gains of splitting each branch from the union of the branches before it."""
        _, n_groups, n_branches = _assign_branches(
            self.scratch, self.merges_small_categories, context, node, scan, histogram
        )
        occupied, branches = self.scratch.occupied[scan.thread], self.scratch.branches[scan.thread]
        target = context.target
        criterion = context.criterion
        n_sums = context.target.count_target_sums(node)
        if n_branches < 2:
            return NO_GAIN, to_int64(0)
        sums, gain = target.make_zero_sums(scan.sums, 0, n_sums), 0.0
        for index in range(n_groups):
            if branches[occupied[index]] == 0:
                sums, _ = add_bin(target, histogram, occupied[index], sums)
        for index in range(n_groups):
            if branches[occupied[index]] != 0:
                target.store(sums, scan.sums, 1 + n_sums)
                before = target.load(scan.sums, 1 + n_sums, n_sums)
                sums, _ = add_bin(target, histogram, occupied[index], sums)
                numerator, denominator = criterion.compute_gain(target, before, sums)
                if numerator < 0:
                    return NO_GAIN, to_int64(0)
                rescaling = criterion.get_gain_scale(
                    context.totals[node["first_sum"]]
                ) / criterion.get_gain_scale(sums.weight)
                gain += multiply_unfused(numerator / denominator, rescaling)
        return gain, pack_tie_break_key(0, n_branches, 0)

    def assign(
        self, context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, key: int
    ) -> int:
        return _assign_branches(
            self.scratch, self.merges_small_categories, context, node, scan, histogram
        )[0]
