"""Splitting a numeric feature at a threshold between two of its bins."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import device_function
from gputree_kernels.split.gain_ratio import compute_binary_split_info
from gputree_kernels.split.histogram.layout import pack_position, unpack_position
from gputree_kernels.split.histogram.scan import (
    Histogram,
    ScanContext,
    add_bin,
    find_best_threshold,
    get_bin_sums,
    make_scan_context,
)
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SplitContext,
    pack_tie_break_key,
    sample_threshold,
    satisfies_size_limits,
    unpack_tie_break_key,
)
from gputree_kernels.targets import Sums


class BinRanges(NamedTuple):
    """The minimum and maximum value of every bin, concatenated over the features."""

    bin_offsets: Array
    lowest: Array
    highest: Array


@device_function
def _find_occupied_bin(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    index: int,
    step: int,
) -> int:
    """Step from `index` to an occupied bin of `bin_list`, or else to -1 or `n_bins`."""
    while 0 <= index < histogram.n_bins:
        bin_index = histogram.bin_list[to_uint64(index)]
        _, bin_rows = get_bin_sums(context, node, scan, histogram, bin_index)
        if bin_rows != 0:
            break
        index += step
    return index


@device_function
def _sample_threshold_index(
    ranges: BinRanges | None,
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
) -> int | None:
    """Return the index in `bin_list` of the last occupied bin left of a random threshold."""
    if ranges is None:
        return None
    first = _find_occupied_bin(context, node, scan, histogram, 0, 1)
    last = _find_occupied_bin(context, node, scan, histogram, histogram.n_bins - 1, -1)
    if first >= last:
        return first
    bin_list, first_bin = histogram.bin_list, ranges.bin_offsets[scan.column]
    low = ranges.lowest[first_bin + bin_list[first]]
    high = ranges.highest[first_bin + bin_list[last]]
    threshold, index = sample_threshold(node, scan.feature, low, high), first
    while index + 1 < last and ranges.highest[first_bin + bin_list[index + 1]] <= threshold:
        index += 1
    return _find_occupied_bin(context, node, scan, histogram, index, -1)


@device_function
def encode_threshold(
    context: SplitContext,
    node: Record,
    scan: ScanContext,
    histogram: Histogram,
    bin_key: int,
    has_missing: bool,
) -> int:
    """Convert a bin key from `find_best_threshold` to a tie-break key within the feature."""
    bin_list = histogram.bin_list
    next_index = _find_occupied_bin(context, node, scan, histogram, (bin_key >> 1) + 1, 1)
    upper_bin = (
        to_int64(bin_list[to_uint64(next_index)])
        if next_index < histogram.n_bins
        else histogram.missing_bin
    )
    position = pack_position(to_int64(bin_list[to_uint64(bin_key >> 1)]), upper_bin, has_missing)
    return pack_tie_break_key(0, position, bin_key & 1)


class ThresholdScanner(NamedTuple):
    """The `Scanner` for numeric features."""

    unused: int = 0

    def scan(
        self,
        context: SplitContext,
        node: Record,
        scan: ScanContext,
        histogram: Histogram,
        min_gain: float,
    ) -> tuple[float, int]:
        only_index = _sample_threshold_index(
            context.random_thresholds, context, node, scan, histogram
        )
        gain, bin_key, has_missing = find_best_threshold(
            context, node, scan, histogram, min_gain, only_index
        )
        if gain < 0:
            return NO_GAIN, to_int64(NO_TIE_BREAK_KEY)
        return gain, encode_threshold(context, node, scan, histogram, bin_key, has_missing)

    def compute_split_info(
        self, context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, key: int
    ) -> tuple[float, int]:
        _, position, missing_go_left = unpack_tie_break_key(key)
        feature_scan = make_scan_context(context, node, scan, histogram)
        total = feature_scan.total
        constraints = feature_scan.constraints
        missing = feature_scan.missing
        sums = context.target.make_zero_sums(scan.sums, 0, len(total.target_sums))
        lower_bin, left_weight, rows, n_thresholds = unpack_position(position)[0], 0, 0, 0
        for index in range(histogram.n_bins):
            bin_index = histogram.bin_list[to_uint64(index)]
            sums, bin_rows = add_bin(context.target, histogram, bin_index, sums)
            rows += bin_rows
            n_thresholds += to_int64(
                bin_rows != 0 and satisfies_size_limits(constraints, rows, sums.weight)
            )
            left_weight = sums.weight if bin_index == lower_bin else left_weight
        total_weight = context.totals[node["first_sum"]]
        return compute_binary_split_info(
            context, left_weight, missing.weight, total_weight, missing_go_left
        ), n_thresholds

    def sum_left(
        self, context: SplitContext, node: Record, scan: ScanContext, histogram: Histogram, key: int
    ) -> Sums:
        _, position, missing_go_left = unpack_tie_break_key(key)
        target, lower_bin = context.target, unpack_position(position)[0]
        sums = target.make_zero_sums(scan.sums, 0, target.count_target_sums(node))
        if missing_go_left:
            sums, _ = add_bin(target, histogram, histogram.missing_bin, sums)
        for index in range(histogram.n_bins):
            if histogram.bin_list[to_uint64(index)] > lower_bin:
                break
            sums, _ = add_bin(target, histogram, histogram.bin_list[to_uint64(index)], sums)
        return sums
