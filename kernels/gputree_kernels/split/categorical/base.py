"""The interface and scratch memory of the categorical scanners, and the surrogate scanner."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import NO_BRANCH, Record
from gputree_kernels.core.math import compute_information
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.histogram.branches import CategoryAssignments
from gputree_kernels.split.histogram.scan import Histogram, ScanContext, add_bin, get_bin_sums
from gputree_kernels.split.scan import NO_GAIN, NO_TIE_BREAK_KEY, SplitContext, pack_tie_break_key
from gputree_kernels.targets import Sums


class CategoryScratch(NamedTuple):
    """Each array has one row per thread."""

    occupied: Array  # The node's categories, ascending.
    ranked: Array
    keys: Array  # The ordering's key, by category.
    branches: Array  # By category, and last for missing values.
    # Four vectors over the target sums: the axis, its next iterate, the node's mean, and a
    # category's deviation from that mean.
    axis: Array
    sorting: Array  # A packed key per category, followed by scratch for sorting them.


@interface
class CategoricalScanner(Protocol):
    """A `Scanner` that can also decode a split into the branch of each category."""

    def assign(
        self, context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, key: int
    ) -> int:
        """Fill `scratch.occupied` and `scratch.branches` for the split with tie-break key `key`.

        Return the number of categories in `scratch.occupied`.
        """


@device_function
def list_present_categories(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    scratch: CategoryScratch,
) -> int:
    """Write the node's categories to `scratch.occupied`, and return their count."""
    n_categories = 0
    for index in range(histogram.n_bins):
        category = histogram.bin_list[to_uint64(index)]
        scratch.occupied[scan.thread, to_uint64(n_categories)] = category
        n_categories += to_int64(
            get_bin_sums(context, node, scan, histogram, category)[0].weight != 0
        )
    return n_categories


class ScannerFields(NamedTuple):
    scratch: CategoryScratch


class BaseCategoricalScanner:
    """Implements the rest of `Scanner` in terms of `assign`."""

    def compute_split_info(
        self: Any,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        key: int,
    ) -> tuple[float, int]:
        n_categories = self.assign(context, node, scan, histogram, key)
        occupied, branches = self.scratch.occupied[scan.thread], self.scratch.branches[scan.thread]
        occupied[n_categories] = histogram.missing_bin
        # Only branches 0 and 1 can hold more than one category.
        total_weight, weight0, weight1, bits = context.totals[node["first_sum"]], 0, 0, 0.0
        for index in range(n_categories + 1):
            weight = get_bin_sums(context, node, scan, histogram, occupied[index])[0].weight
            branch = branches[occupied[index]]
            weight0, weight1 = weight0 + weight * (branch == 0), weight1 + weight * (branch == 1)
            bits += 0.0 if 0 <= branch <= 1 else compute_information(weight, total_weight)
        bits += compute_information(weight0, total_weight) + compute_information(
            weight1, total_weight
        )
        return bits, to_int64(0)

    def sum_left(
        self: Any,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        key: int,
    ) -> Sums:
        n_categories = self.assign(context, node, scan, histogram, key)
        occupied, branches = self.scratch.occupied[scan.thread], self.scratch.branches[scan.thread]
        occupied[n_categories] = histogram.missing_bin
        sums = context.target.make_zero_sums(scan.sums, 0, context.target.count_target_sums(node))
        for index in range(n_categories + 1):
            if branches[occupied[index]] == 0:
                sums, _ = add_bin(context.target, histogram, occupied[index], sums)
        return sums


class CategoryAssignmentWriter(NamedTuple):
    """Replaces a scanner in the second pass, and writes each node's split to `assignments`."""

    scanner: Any
    assignments: CategoryAssignments

    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        key = pack_tie_break_key(0, node["position"], to_int64(node["default_branch"] == 0))
        n_categories = self.scanner.assign(context, node, scan, histogram, key)
        scratch, assignments = self.scanner.scratch, self.assignments
        occupied, branches = scratch.occupied[scan.thread], scratch.branches[scan.thread]
        for index in range(n_categories):
            offset = assignments.starts[scan.node_id] + index
            assignments.codes[offset] = occupied[index]
            assignments.branches[offset] = branches[occupied[index]]
        assignments.counts[scan.node_id] = n_categories
        assignments.default_branches[scan.node_id] = branches[histogram.missing_bin]
        return NO_GAIN, to_int64(NO_TIE_BREAK_KEY)


class SurrogateCategoryScanner(ScannerFields, BaseCategoricalScanner):
    """Assigns each category to the branch that the primary split gave most of its weight."""

    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        occupied, branches = self.scratch.occupied[scan.thread], self.scratch.branches[scan.thread]
        agreement = n_left = n_right = 0
        for index in range(self.assign(context, node, scan, histogram, 0)):
            sums, _ = get_bin_sums(context, node, scan, histogram, occupied[index])
            branch = branches[occupied[index]]
            agreement += max(sums.target_sums[0], sums.target_sums[1])
            n_left, n_right = (n_left + sums.weight * (1 - branch), n_right + sums.weight * branch)
        is_valid = min(n_left, n_right) >= node["min_weight"]
        return float(agreement) if is_valid else NO_GAIN, to_int64(0)

    def assign(
        self, context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, key: int
    ) -> int:
        n_categories = list_present_categories(context, node, scan, histogram, self.scratch)
        occupied, branches = self.scratch.occupied[scan.thread], self.scratch.branches[scan.thread]
        missing, _ = get_bin_sums(context, node, scan, histogram, histogram.missing_bin)
        offset = node["first_sum"]
        left_excess = context.totals[offset + 1] - context.totals[offset + 2]
        left_excess -= missing.target_sums[0] - missing.target_sums[1]
        for index in range(n_categories):
            sums, _ = get_bin_sums(context, node, scan, histogram, occupied[index])
            left, right = sums.target_sums
            branches[occupied[index]] = right > left or (right == left and left_excess <= 0)
        branches[histogram.missing_bin] = NO_BRANCH
        return n_categories
