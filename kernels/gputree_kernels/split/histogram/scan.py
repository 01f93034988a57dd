"""Evaluating the thresholds between the bins of one feature's histogram.

run
    Consecutive bins of `Histogram.bin_list` whose gains share one upper bound.
bin key
    The index in `bin_list` of the last bin on the left, times two, plus the direction bit. It
    orders thresholds as their tie-break keys do.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record, count_rows
from gputree_kernels.core.primitives import from_float_bits, get_float_bits, to_int64, to_uint64
from gputree_kernels.jit import device_function, interface
from gputree_kernels.split.histogram.layout import CountsRows, count_bin_rows
from gputree_kernels.split.scan import (
    NO_GAIN,
    SplitConstraints,
    SplitContext,
    count_missing_sides,
    evaluate_candidate,
    get_monotonic_constraint,
    get_node_sums,
    is_better_split,
    make_best_split,
    pack_tie_break_key,
    satisfies_constraints,
    subtract_from_node_sums,
)
from gputree_kernels.targets import Sums, Target

# Gains are bounded one run at a time, unless there are so few bins that a full scan is cheaper.
RUN_LENGTH, MAX_UNBOUNDED_BINS = 12, 60
VECTOR_LANES = 4
_SIGN_BIT = -(2**63)


class Histogram(NamedTuple):
    """One feature's histogram in one node. `n_bins` is the used length of `bin_list`."""

    elements: Array
    stride: int
    counts_rows: CountsRows
    missing_bin: int
    # The bins to visit, in order. Includes every occupied bin except `missing_bin`.
    bin_list: Array
    n_bins: int


class ScanContext(NamedTuple):
    """One feature of one node, and the thread that scans it."""

    node_id: int
    feature: int
    column: int
    thread: int
    sums: Array  # Scratch for three sets of sums.
    prefixes: Array | None  # Four rows of scratch per thread, if gains are vectorized.


@interface
class Scanner(Protocol):
    """Finds one kind of split in a histogram."""

    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        """Return the best gain, if it reaches `min_gain`, and its key within the feature."""

    def compute_split_info(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        tie_break_key: int,
    ) -> tuple[float, int]:
        """Return a split's information and the number of thresholds, for the gain ratio."""

    def sum_left(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        tie_break_key: int,
    ) -> Sums:
        """Return the sums of the left child of the split with `tie_break_key`."""


@device_function
def add_bin(target: Target, histogram: Histogram, bin_index: int, sums: Sums) -> tuple[Sums, int]:
    """Return `sums` plus bin `bin_index`, and that bin's row count."""
    offset = to_int64(bin_index) * histogram.stride
    updated = target.add_bin(sums, histogram.elements, offset, 1)
    count_offset, weight = offset + histogram.stride - 1, updated.weight - sums.weight
    return updated, count_bin_rows(
        target, histogram.counts_rows, histogram.elements, count_offset, weight
    )


@device_function
def get_bin_sums(
    context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, bin_index: int
) -> tuple[Sums, int]:
    """Return a bin's sums, in the first set of `scan.sums`, and its row count."""
    zero = context.target.make_zero_sums(scan.sums, 0, context.target.count_target_sums(node))
    return add_bin(context.target, histogram, bin_index, zero)


@device_function
def replace_bin_list(histogram: Histogram, bin_list: Array, n_bins: int) -> Histogram:
    return Histogram(
        histogram.elements,
        histogram.stride,
        histogram.counts_rows,
        histogram.missing_bin,
        bin_list,
        n_bins,
    )


@device_function
def _compute_searched_total(
    ignore_missing: bool | None, context: SplitContext, node: Record, missing: Sums, scratch: Array
) -> Sums:
    """Return the node's sums, minus `missing` if missing values are ignored."""
    if ignore_missing is None:
        return get_node_sums(context, node)
    return subtract_from_node_sums(
        context, node, missing, scratch, 2 * (1 + len(missing.target_sums))
    )


class FeatureScanContext(NamedTuple):
    """The sums that a feature's splits divide, and their constraints in rows and weight."""

    total: Sums
    constraints: SplitConstraints
    missing: Sums
    missing_rows: int


@device_function
def make_scan_context(
    context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram
) -> FeatureScanContext:
    """Use the first set of `scan.sums` for the missing values, and the third for the total."""
    missing, missing_rows = get_bin_sums(context, node, scan, histogram, histogram.missing_bin)
    total = _compute_searched_total(context.ignore_missing, context, node, missing, scan.sums)
    n_rows = count_rows(node) - missing_rows * to_int64(context.ignore_missing is not None)
    # If rows are not counted, either all weights are 1 or `min_rows` is 1.
    if histogram.counts_rows is None:
        n_rows = context.target.decode_row_count(total.weight)
    min_weight = context.criterion.get_min_child_weight(node, total.weight)
    constraints = SplitConstraints(
        context.min_rows,
        n_rows - context.min_rows,
        min_weight,
        total.weight - min_weight,
        get_monotonic_constraint(context.monotonic, scan.node_id, scan.feature),
    )
    return FeatureScanContext(total, constraints, missing, missing_rows)


@device_function
def get_initial_left_sums(
    feature_scan: FeatureScanContext, missing_go_left: int
) -> tuple[Sums, int]:
    """Return the left sums and row count before the first bin, for a target with one sum."""
    weight, target_sum = feature_scan.missing.weight, feature_scan.missing.target_sums[0]
    sums = Sums(weight * missing_go_left, (target_sum * missing_go_left,))
    return sums, feature_scan.missing_rows * missing_go_left


@device_function
def count_missing_directions(feature_scan: FeatureScanContext) -> int:
    """Return `count_missing_sides` for a search that never ignores missing values."""
    return count_missing_sides(None, feature_scan.missing_rows != 0)


@device_function
def sum_run(
    target: Target, histogram: Histogram, begin: int, end: int, sums: Sums, mean: float
) -> tuple[Sums, int, int]:
    """Return `sums` plus `bin_list[begin:end]`, and those bins' row count and deviation sum."""
    rows = deviation_sum = 0
    for index in range(begin, end):
        updated, bin_rows = add_bin(target, histogram, histogram.bin_list[to_uint64(index)], sums)
        deviation_sum += target.compute_deviation(sums, updated, mean)
        sums, rows = updated, rows + bin_rows
    return sums, rows, deviation_sum


@device_function
def scan_run(
    context: SplitContext,
    histogram: Histogram,
    begin: int,
    end: int,
    left: Sums,
    rows: int,
    total: Sums,
    constraints: SplitConstraints,
    min_gain: float,
    only_index: int | None,
) -> tuple[float, int]:
    """Return the best gain in `bin_list[begin:end]`, if it reaches `min_gain`, and its bin key."""
    target, best = context.target, make_best_split(min_gain)
    for index in range(begin, end):
        left, bin_rows = add_bin(target, histogram, histogram.bin_list[to_uint64(index)], left)
        rows += bin_rows
        if bin_rows != 0 and (only_index is None or index == only_index):
            best = evaluate_candidate(context, constraints, rows, left, total, index, best)
    return best.gain, best.key


@device_function
def _write_prefix_sums(
    target: Target, histogram: Histogram, weights: Array, target_sums: Array, counts: Array
) -> int:
    """Write the sums up to each occupied bin, and return how many there are."""
    stride = target.get_bin_stride(histogram.stride, histogram.counts_rows is not None)
    weight = target_sum = rows = n_occupied = to_int64(0)
    for index in range(histogram.n_bins):
        offset = to_int64(histogram.bin_list[to_uint64(index)]) * stride
        bin_weight = histogram.elements[to_uint64(offset)]
        weight, target_sum = (
            weight + bin_weight,
            target_sum + histogram.elements[to_uint64(offset + 1)],
        )
        weights[to_uint64(n_occupied)], target_sums[to_uint64(n_occupied)] = weight, target_sum
        if histogram.counts_rows is not None:
            rows += histogram.elements[to_uint64(offset + 2)]
            counts[to_uint64(n_occupied)] = rows
        n_occupied += to_int64(bin_weight != 0)
    return n_occupied


@device_function
def _scan_prefix_sums(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    prefixes: Array,
    min_gain: float,
) -> tuple[float, int, bool]:
    """`find_best_threshold` for gradient pairs on the CPU, which evaluates several bins at once."""
    feature_scan, target = make_scan_context(context, node, scan, histogram), context.target
    total, constraints = feature_scan.total, feature_scan.constraints
    weights, target_sums, counts, gain_bits = prefixes[0], prefixes[1], prefixes[2], prefixes[3]
    n_occupied = _write_prefix_sums(target, histogram, weights, target_sums, counts)
    n_padded = n_occupied + VECTOR_LANES - 1 & -VECTOR_LANES  # Avoids a scalar remainder loop.
    for lane in range(VECTOR_LANES):
        weights[to_uint64(n_occupied + lane)] = total.weight
    min_weight = max(constraints.min_weight, 1)
    best_gain, best_key = NO_GAIN, to_int64(0)
    for missing_go_left in range(count_missing_directions(feature_scan)):
        initial, initial_rows = get_initial_left_sums(feature_scan, missing_go_left)
        max_bits = to_int64(-1)  # The bits of non-negative floats order as the floats do.
        for index in range(n_padded):
            weight = weights[to_uint64(index)] + initial.weight
            target_sum = target_sums[to_uint64(index)] + initial.target_sums[0]
            rows = count_bin_rows(target, histogram.counts_rows, counts, index, weight)
            rows += initial_rows if histogram.counts_rows is not None else 0
            # The sign bit is set if any limit is violated.
            violations = rows - constraints.first | constraints.last - rows
            violations |= weight - min_weight | total.weight - min_weight - weight
            if constraints.monotonic is not None:
                left = Sums(weight, (target_sum,))
                violations |= -to_int64(not satisfies_constraints(constraints, rows, left, total))
            gain = context.criterion.compute_gain_lanewise(weight, target_sum, total)  # type: ignore[attr-defined]
            bits = get_float_bits(gain) | violations & _SIGN_BIT
            gain_bits[to_uint64(index)], max_bits = bits, max(max_bits, bits)
        if max_bits < 0 or from_float_bits(max_bits) < max(min_gain, best_gain):
            continue
        rank = index = to_int64(0)
        while gain_bits[to_uint64(rank)] != max_bits:
            rank += 1
        while rank >= 0:
            offset = histogram.bin_list[to_uint64(index)] * histogram.stride
            rank, index = rank - to_int64(histogram.elements[to_uint64(offset)] != 0), index + 1
        bin_key = pack_tie_break_key(0, index - 1, missing_go_left)
        if is_better_split(from_float_bits(max_bits), bin_key, best_gain, best_key):
            best_gain, best_key = from_float_bits(max_bits), bin_key
    return best_gain, best_key, feature_scan.missing_rows != 0


@device_function
def _scan_with(
    prefixes: Array | None,
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    min_gain: float,
    only_index: int | None,
) -> tuple[float, int, bool]:
    """Numba compiles only the branch that a None argument selects."""
    if prefixes is None:
        return _scan_runs(context, node, scan, histogram, min_gain, only_index)
    return _scan_prefix_sums(context, node, scan, histogram, prefixes[scan.thread], min_gain)


@device_function
def find_best_threshold(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    min_gain: float,
    only_index: int | None,
) -> tuple[float, int, bool]:
    """Return the best gain if it reaches `min_gain`, its bin key, and whether values are missing.

    Unless `only_index` is None, it is the only index in `bin_list` that is evaluated.
    """
    return _scan_with(scan.prefixes, context, node, scan, histogram, min_gain, only_index)


@device_function
def _scan_runs(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    min_gain: float,
    only_index: int | None,
) -> tuple[float, int, bool]:
    """`find_best_threshold` one bin at a time, which skips runs by their upper bounds."""
    target, n_bins, scratch = context.target, histogram.n_bins, scan.sums
    total, constraints, left, rows = make_scan_context(context, node, scan, histogram)
    n_sums, has_missing = len(total.target_sums), rows != 0
    run_length = RUN_LENGTH if n_bins > MAX_UNBOUNDED_BINS else max(n_bins, RUN_LENGTH + 1)
    best_gain, best_key = NO_GAIN, 0
    n_sides = count_missing_sides(context.ignore_missing, has_missing)
    for missing_go_left in range(n_sides - 1, -1, -1):
        if has_missing and not missing_go_left:
            left, rows = target.make_zero_sums(scratch, 0, n_sums), to_int64(0)
        for begin in range(0, n_bins, run_length):
            end, before, rows_before = min(begin + run_length, n_bins), left, rows
            if run_length == RUN_LENGTH:
                target.store(left, scratch, 1 + n_sums)
                before = target.load(scratch, 1 + n_sums, n_sums)
                mean = total.target_sums[0] / total.weight
                left, bin_rows, deviation_sum = sum_run(target, histogram, begin, end, left, mean)
                rows += bin_rows
                if bin_rows == 0:
                    continue
                run_bound = context.criterion.compute_gain_upper_bound(
                    target, before, left, deviation_sum, total
                )
                if run_bound < min_gain:
                    continue
            gain, bin_key = scan_run(
                context,
                histogram,
                begin,
                end,
                before,
                rows_before,
                total,
                constraints,
                min_gain,
                only_index,
            )
            bin_key |= missing_go_left
            if is_better_split(gain, bin_key, best_gain, best_key):
                best_gain, best_key, min_gain = gain, bin_key, max(min_gain, gain)
    return NO_GAIN if best_gain < min_gain else best_gain, best_key, has_missing
