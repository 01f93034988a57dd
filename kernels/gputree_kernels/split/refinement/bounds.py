"""The kernels that read a pass's histograms: the lower and upper bounds of the gain."""

from __future__ import annotations

from typing import Any, NamedTuple

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import sample_feature
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.scan import (
    FeatureScanContext,
    Histogram,
    ScanContext,
    add_bin,
    make_scan_context,
    scan_run,
)
from gputree_kernels.split.refinement.layout import Histograms, NodeFeatures, Ranges
from gputree_kernels.split.scan import (
    NO_GAIN,
    MonotonicConstraint,
    SplitContext,
    count_missing_sides,
    get_node_sums,
    get_search_column,
    is_better_split,
)
from gputree_kernels.targets import Sums, Target
from gputree_kernels.targets.numeric import MultiOutputRegressionTarget, ScalarNumericTarget

# The sets of sums in a range's scratch. `make_scan_context` uses sets 0 and 2.
LEFT_SUMS, BEFORE_SUMS, N_SUM_SETS = 1, 3, 4
ROUNDING = 2.0**-40  # Above the relative rounding error of a mean.


class MultiOutputDeviationTarget(MultiOutputRegressionTarget):
    """Its `deviation_sum` totals each sample's largest deviation, so it bounds every output."""

    bound_imbalance_change: Any = ScalarNumericTarget.bound_imbalance_change


class RangeScan(NamedTuple):
    """The inputs of a scan of each range. The histograms are those of all processes."""

    nodes: StructArray
    node_features: NodeFeatures
    missing: Array  # A row per node feature: the bin of its missing values.
    ranges: Ranges
    histograms: Histograms
    all_bins: Array
    min_gains: Array
    scratch: Array  # A row per range.


@device_function
def list_candidate_features(
    node_index: int, group: ThreadGroup, nodes: StructArray, context: SplitContext, features: Array
) -> None:
    """Write a node's candidate features to its row, except those that it may not search here."""
    node = nodes[node_index]
    for offset in range(node["candidate_stop"] - node["candidate_start"]):
        index = node["candidate_start"] + offset
        feature = sample_feature(node, index, context.n_features, context.shuffling)
        if get_search_column(context, node_index, feature) >= 0:
            features[node_index, offset] = feature


@device_function
def _view_bins(scan: RangeScan, elements: Array, n_bins: int) -> Histogram:
    histograms = scan.histograms
    return Histogram(elements, histograms.stride, histograms.counts_rows, 0, scan.all_bins, n_bins)


@device_function
def _open_range(
    context: SplitContext, scan: RangeScan, index: int
) -> tuple[Histogram, FeatureScanContext, float]:
    """Return a range's histogram, its node feature's totals and limits, and the lower bound."""
    table, row = scan.node_features, scan.ranges.node_features[index]
    node_index = table.node_indices[row]
    location = ScanContext(
        node_index, table.features[row], table.columns[row], 0, scan.scratch[index], None
    )
    missing = _view_bins(scan, scan.missing[row], 0)
    feature_scan = make_scan_context(context, scan.nodes[node_index], location, missing)
    elements = scan.histograms.elements[scan.ranges.first_bins[index] * scan.histograms.stride :]
    histogram = _view_bins(scan, elements, scan.ranges.n_bins[index])
    return histogram, feature_scan, scan.min_gains[table.gain_indices[row]]


@device_function
def _sum_left(
    target: Target, scan: RangeScan, index: int, n_sums: int, missing_go_left: int
) -> tuple[Sums, int]:
    """Return the left sums and row count at the start of a range."""
    left = target.make_zero_sums(scan.scratch[index], LEFT_SUMS * (1 + n_sums), n_sums)
    left, rows = add_bin(target, _view_bins(scan, scan.ranges.before[index], 0), 0, left)
    if missing_go_left:
        missing = _view_bins(scan, scan.missing[scan.ranges.node_features[index]], 0)
        left, missing_rows = add_bin(target, missing, 0, left)
        rows += missing_rows
    return left, rows


@device_function
def scan_boundaries(
    index: int,
    group: ThreadGroup,
    context: SplitContext,
    scan: RangeScan,
    gains: Array,
    bin_keys: Array,
) -> None:
    """Write the best gain after any bin of a range, and its bin key."""
    histogram, feature_scan, min_gain = _open_range(context, scan, index)
    total, constraints = feature_scan.total, feature_scan.constraints
    best_gain, best_key = NO_GAIN, to_int64(0)
    n_sides = count_missing_sides(context.ignore_missing, feature_scan.missing_rows != 0)
    for missing_go_left in range(n_sides):
        left, rows = _sum_left(context.target, scan, index, len(total.target_sums), missing_go_left)
        gain, key = scan_run(
            context, histogram, 0, histogram.n_bins, left, rows, total, constraints, min_gain, None
        )
        if is_better_split(gain, key | missing_go_left, best_gain, best_key):
            best_gain, best_key = gain, key | missing_go_left
    gains[index], bin_keys[index] = best_gain, best_key


@device_function
def _compute_mean_shift(context: SplitContext, node: Record, total: Sums) -> float:
    """Bound the distance of any mean in `total`, which may omit missing values, from the node's."""
    node_sums, shift = get_node_sums(context, node), 0.0
    for k in range(len(total.target_sums)):
        mean = total.target_sums[k] / total.weight
        node_mean = node_sums.target_sums[k] / node_sums.weight
        rounding = multiply_unfused(abs(mean) + abs(node_mean), ROUNDING)
        shift = max(shift, abs(mean - node_mean) + rounding)
    return shift


@device_function
def _get_deviation_sum(
    deviation_offset: int | None, histogram: Histogram, bin_index: int, shift_term: float
) -> float:
    if deviation_offset is None:
        return 0.0
    offset = bin_index * histogram.stride + deviation_offset
    return float(histogram.elements[to_uint64(offset)]) + shift_term


@device_function
def _may_be_monotonic(
    monotonic: MonotonicConstraint | None,
    target: Target,
    before: Sums,
    after: Sums,
    deviation_sum: Any,
    total: Sums,
) -> bool:
    """Return whether a threshold between `before` and `after` may satisfy the constraint.

    Its *excess* is how far the upper child's target sum is above its part of the total. That must
    not be negative, nor move either child's mean out of bounds.
    """
    if monotonic is None:
        return True
    first, last, total_sum = before.target_sums[0], after.target_sums[0], total.target_sums[0]
    weight, mean = float(total.weight), total_sum / total.weight
    imbalance = target.compute_imbalance(first, before.weight, total_sum, total.weight)
    imbalance += target.compute_imbalance(last, after.weight, total_sum, total.weight)
    variation = target.bound_imbalance_change(
        last - first, after.weight - before.weight, deviation_sum, total_sum, total.weight
    )
    excess = (-imbalance if monotonic.direction > 0 else imbalance) / (weight + weight)
    radius = variation / (weight + weight)
    radius += multiply_unfused(abs(float(total_sum)) + abs(excess) + radius, ROUNDING)
    max_left, max_right = float(after.weight), float(total.weight - before.weight)
    max_excess = min(
        multiply_unfused(mean - monotonic.low, max_left if monotonic.direction > 0 else max_right),
        multiply_unfused(monotonic.high - mean, max_right if monotonic.direction > 0 else max_left),
    )
    return monotonic.direction == 0 or (excess + radius >= 0 and excess - radius <= max_excess)


@device_function
def mark_candidate_bins(
    index: int, group: ThreadGroup, context: SplitContext, scan: RangeScan, is_candidate: Array
) -> None:
    """Mark a range's bins in which a valid threshold may reach the lower bound."""
    histogram, feature_scan, min_gain = _open_range(context, scan, index)
    target, total, limits = context.target, feature_scan.total, feature_scan.constraints
    if total.weight == 0:
        return
    node = scan.nodes[scan.node_features.node_indices[scan.ranges.node_features[index]]]
    mean_shift = _compute_mean_shift(context, node, total) if feature_scan.missing_rows else 0.0
    scratch, n_sums = scan.scratch[index], len(total.target_sums)
    n_sides = count_missing_sides(context.ignore_missing, feature_scan.missing_rows != 0)
    for missing_go_left in range(n_sides):
        after, rows = _sum_left(target, scan, index, n_sums, missing_go_left)
        for bin_index in range(histogram.n_bins):
            target.store(after, scratch, BEFORE_SUMS * (1 + n_sums))
            before = target.load(scratch, BEFORE_SUMS * (1 + n_sums), n_sums)
            after, bin_rows = add_bin(target, histogram, bin_index, after)
            rows += bin_rows
            if bin_rows < 2 or after.weight == before.weight:
                continue
            if rows <= limits.first or rows - bin_rows >= limits.last:
                continue
            if after.weight < limits.min_weight or before.weight > limits.max_weight:
                continue
            shift_term = multiply_unfused(mean_shift, float(after.weight - before.weight))
            deviation_sum: Any = _get_deviation_sum(
                scan.histograms.deviation_offset, histogram, bin_index, shift_term
            )
            bound = context.criterion.compute_gain_upper_bound(
                target, before, after, deviation_sum, total
            )
            if not bound < min_gain and _may_be_monotonic(
                limits.monotonic, target, before, after, deviation_sum, total
            ):
                is_candidate[to_uint64(scan.ranges.first_bins[index] + bin_index)] = True
