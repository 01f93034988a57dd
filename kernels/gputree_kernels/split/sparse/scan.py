"""Evaluating the thresholds of one sparse column in one node.

One side of every threshold has only stored values, and a gain is symmetric in its two sides. So a
scan runs from either end of the column to the zero bin, and never sums the zeros.

A split's position is a bin within its column: the highest that goes left, or one above that which
the node does not occupy.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.layout import LOW_HALF, Record, count_rows
from gputree_kernels.core.primitives import prefetch, to_int64, to_uint64
from gputree_kernels.core.thread_group import SingleThread, ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.edges import find_first_above
from gputree_kernels.split.histogram.thresholds import BinRanges
from gputree_kernels.split.scan import (
    BestSplit,
    MonotonicConstraint,
    SplitConstraints,
    SplitContext,
    evaluate_candidate,
    get_monotonic_constraint,
    get_node_sums,
    make_best_split,
    pack_tie_break_key,
    sample_threshold,
)
from gputree_kernels.split.sparse.layout import (
    FIRST_STATISTIC,
    NODE_KEY,
    SECOND_STATISTIC,
    SLOT_LENGTH,
    SparseBins,
)
from gputree_kernels.targets import Sums, Target, add_if_selected

MIN_TILE_LENGTH, MAX_TILE_LENGTH = 12, 64
CACHED_SLOT_WORDS, PREFETCH_DISTANCE = 2**16, 80  # Fewer slots need no prefetching.


class ColumnRun(NamedTuple):
    """Sorted entries of one column, which include all of those in the node with `node_key`."""

    entries: Int64Array
    begin: int
    end: int
    slots: Int64Array  # Flat, for the rows of the node's tree.
    node_key: int
    first_bin: int
    zero_bin: int
    missing_bin: int


@device_function
def make_column_run(
    table: SparseBins,
    column: int,
    entries: Int64Array,
    span: tuple[int, int],
    slots: Int64Array,
    node: Record,
) -> ColumnRun:
    first_bin, stop_bin = table.bin_offsets[to_uint64(column)], table.bin_offsets[column + 1]
    return ColumnRun(
        entries,
        to_int64(span[0]),
        to_int64(span[1]),
        slots,
        to_int64(node["key"]),
        to_int64(first_bin),
        to_int64(table.zero_bins[to_uint64(column)]),
        to_int64(stop_bin - 1),
    )


@device_function
def is_in_node(run: ColumnRun, entry: int) -> bool:
    return run.slots[to_uint64((entry & LOW_HALF) * SLOT_LENGTH + NODE_KEY)] == run.node_key  # type: ignore[no-any-return]


@device_function
def _add_entry(target: Target, run: ColumnRun, entry: int, sums: Sums) -> tuple[Sums, int]:
    """Return `sums` plus the entry's sample and 1, or `sums` and 0 if it is in another node."""
    slot, count = (entry & LOW_HALF) * SLOT_LENGTH, to_int64(is_in_node(run, entry))
    first = run.slots[to_uint64(slot + FIRST_STATISTIC)]
    statistics = (first, run.slots[to_uint64(slot + SECOND_STATISTIC)])
    return add_if_selected(target, sums, statistics, count), count


class OccupiedBins(NamedTuple):
    """A node's extreme bins on both sides of a threshold, among its non-missing values."""

    lowest: int
    lower: int  # Below the column's first bin if no value is on the left.
    upper: int  # The missing bin if no value is on the right.
    highest: int
    n_missing: int


@device_function
def add_occupied_bin(
    bins: OccupiedBins, run: ColumnRun, last_left_bin: int, bin_index: int
) -> OccupiedBins:
    if bin_index == run.missing_bin:
        return OccupiedBins(bins.lowest, bins.lower, bins.upper, bins.highest, bins.n_missing + 1)
    lower = max(bins.lower, bin_index) if bin_index <= last_left_bin else bins.lower
    upper = min(bins.upper, bin_index) if bin_index > last_left_bin else bins.upper
    lowest, highest = min(bins.lowest, bin_index), max(bins.highest, bin_index)
    return OccupiedBins(lowest, lower, upper, highest, bins.n_missing)


@device_function
def make_no_occupied_bins(run: ColumnRun) -> OccupiedBins:
    return OccupiedBins(run.missing_bin, to_int64(-1), run.missing_bin, to_int64(-1), to_int64(0))


@device_function
def find_occupied_bins(
    group: ThreadGroup, run: ColumnRun, node: Record, last_left_bin: int
) -> OccupiedBins:
    """Return this thread's part of the occupied bins."""
    bins, n_stored = make_no_occupied_bins(run), to_int64(0)
    for position in range(run.begin + group.get_rank(), run.end, group.get_size()):
        entry = run.entries[to_uint64(position)]
        if is_in_node(run, entry):
            bins, n_stored = add_occupied_bin(bins, run, last_left_bin, entry >> 32), n_stored + 1
    if group.reduce_sum(n_stored) < count_rows(node):
        bins = add_occupied_bin(bins, run, last_left_bin, run.zero_bin)
    return bins


@device_function
def _sample_last_left_bin(
    ranges: BinRanges | None, run: ColumnRun, node: Record, feature: int
) -> int | None:
    """Return the last bin on the left of a random threshold."""
    if ranges is None:
        return None
    bins = find_occupied_bins(SingleThread(0), run, node, run.first_bin)
    low, high = bins.lowest, bins.highest
    if low < high:
        extremes = np.float64(ranges.lowest[low]), np.float64(ranges.highest[high])
        threshold = sample_threshold(node, feature, extremes[0], extremes[1])
        while high - low > 1:
            middle = low + high >> 1
            low, high = (middle, high) if ranges.highest[middle] <= threshold else (low, middle)
    return low


@device_function
def _orient_constraint(
    monotonic: MonotonicConstraint | None, step: int
) -> MonotonicConstraint | None:
    if monotonic is None:
        return None
    return MonotonicConstraint(monotonic.direction * step, monotonic.low, monotonic.high)


@device_function
def _is_allowed(only_bin: int | None, lower_bin: int, upper_bin: int) -> bool:
    if only_bin is None:
        return True
    return lower_bin <= only_bin < upper_bin


class _SideScan(NamedTuple):
    """A scan from one end of a column's non-missing entries to its zero bin."""

    start: int
    length: int
    step: int
    total: Sums
    constraints: SplitConstraints
    direction_bit: int
    only_bin: int | None  # The only last left bin that is allowed.


@device_function
def _sum_entries(
    target: Target, run: ColumnRun, span: tuple[int, int, int], sums: Sums, mean: float
) -> tuple[Sums, int, int]:
    """Return `sums` plus `span[1]` entries from `span[0]`, their rows and their deviation sum."""
    (position, length, step), rows, deviation_sum = span, to_int64(0), to_int64(0)
    for _ in range(length):
        updated, count = _add_entry(target, run, run.entries[to_uint64(position)], sums)
        deviation_sum += target.compute_deviation(sums, updated, mean)
        sums, rows, position = updated, rows + count, position + step
    return sums, rows, deviation_sum


@device_function
def _scan_entries(
    context: SplitContext,
    run: ColumnRun,
    side: _SideScan,
    span: tuple[int, int],
    scanned: tuple[Sums, int],
    best: BestSplit,
) -> BestSplit:
    """Evaluate the threshold after each entry in the range `span` of the scan.

    `scanned` is the sums and rows before them. Entry -1 stands for the missing values.
    """
    sums, rows = scanned
    for index in range(span[0], span[1]):
        position, bin_index = side.start + index * side.step, run.missing_bin
        if index >= 0:
            entry = run.entries[to_uint64(position)]
            sums, count = _add_entry(context.target, run, entry, sums)
            bin_index, rows = entry >> 32, rows + count
        next_bin = run.zero_bin
        if index + 1 < side.length:
            next_bin = run.entries[to_uint64(position + side.step)] >> 32
        lower_bin, upper_bin = min(bin_index, next_bin), max(bin_index, next_bin)
        is_candidate = lower_bin < upper_bin and rows >= side.constraints.first
        if is_candidate and _is_allowed(side.only_bin, lower_bin, upper_bin):
            rank = pack_tie_break_key(0, lower_bin - run.first_bin, side.direction_bit)
            best = evaluate_candidate(context, side.constraints, rows, sums, side.total, rank, best)
    return best


@device_function
def _scan_side(
    context: SplitContext,
    run: ColumnRun,
    side: _SideScan,
    scanned: tuple[Sums, int],
    scratch: Array,
    best: BestSplit,
) -> BestSplit:
    """Scan the tiles whose upper bounds reach `best`. `scanned` is of the missing values."""
    target, total, (sums, rows) = context.target, side.total, scanned
    n_sums, mean = len(total.target_sums), total.target_sums[0] / total.weight
    # No threshold within the first tile leaves enough rows, unless the missing values do.
    end = min(max(side.constraints.first - 1 - rows, 0), side.length)
    first = -to_int64(rows > 0 and side.step < 0)
    begin = to_int64(0)
    while True:
        target.store(sums, scratch, 1 + n_sums)
        before, rows_before = target.load(scratch, 1 + n_sums, n_sums), rows
        span = (side.start + begin * side.step, end - begin, side.step)
        for index in range(end - begin if len(run.slots) > CACHED_SLOT_WORDS else 0):
            ahead = min(span[0] + index * side.step + PREFETCH_DISTANCE, len(run.entries) - 1)
            prefetch(run.slots, (run.entries[to_uint64(ahead)] & LOW_HALF) * SLOT_LENGTH + 1)
        sums, count, deviation_sum = _sum_entries(target, run, span, sums, mean)
        rows += count
        if rows >= side.constraints.first:
            bound = context.criterion.compute_gain_upper_bound(
                target, before, sums, deviation_sum, total
            )
            if first < 0 or bound >= best.cutoff:
                scanned = (before, rows_before)
                best = _scan_entries(context, run, side, (begin + first, end), scanned, best)
        if end == side.length:
            return best
        # A bound is tight only for a tile that is short relative to the rows before it.
        length = min(MIN_TILE_LENGTH + (rows >> 3), MAX_TILE_LENGTH)
        begin, end, first = end, min(end + length, side.length), to_int64(0)


@device_function
def scan_column(
    context: SplitContext,
    node: Record,
    node_index: int,
    feature: int,
    run: ColumnRun,
    scratch: Array,
    min_gain: float,
) -> tuple[float, int]:
    """Return the best gain, if it reaches `min_gain`, and its tie-break key within the feature."""
    target, total, best = context.target, get_node_sums(context, node), make_best_split(min_gain)
    only_bin = _sample_last_left_bin(context.random_thresholds, run, node, feature)
    monotonic = get_monotonic_constraint(context.monotonic, node_index, feature)
    min_weight = context.criterion.get_min_child_weight(node, total.weight)
    stop, n_missing = run.end, to_int64(0)
    while stop > run.begin and run.entries[to_uint64(stop - 1)] >> 32 == run.missing_bin:
        stop -= 1
        n_missing += to_int64(is_in_node(run, run.entries[to_uint64(stop)]))
    n_negative = (
        find_first_above(run.entries, run.begin, stop, (run.zero_bin << 32) - 1) - run.begin
    )
    first_positive = find_first_above(
        run.entries, run.begin + n_negative, stop, run.zero_bin << 32 | LOW_HALF
    )
    for variant in range(4 if n_missing else 1 + to_int64(n_negative > 0)):
        is_from_bottom, missing_go_left = variant & 1, variant >> 1
        span = (stop - 1, stop - first_positive, to_int64(-1))
        if is_from_bottom:
            span = (run.begin, n_negative, to_int64(1))
        zero = target.make_zero_sums(scratch, 0, len(total.target_sums))
        scans_missing = n_missing > 0 and is_from_bottom == missing_go_left
        missing_span = (stop, (run.end - stop) * to_int64(scans_missing), to_int64(1))
        sums, rows, _ = _sum_entries(target, run, missing_span, zero, 0.0)
        # Missing values alone are on the right, as a dense search has them.
        min_left_rows = max(context.min_rows, (n_missing + 1) * missing_go_left)
        constraints = SplitConstraints(
            min_left_rows if is_from_bottom else context.min_rows,
            count_rows(node) - (context.min_rows if is_from_bottom else min_left_rows),
            min_weight,
            total.weight - min_weight,
            _orient_constraint(monotonic, span[2]),
        )
        side = _SideScan(span[0], span[1], span[2], total, constraints, missing_go_left, only_bin)
        best = _scan_side(context, run, side, (sums, rows), scratch, best)
    return best.gain, best.key >> 1


@device_function
def sum_left(
    context: SplitContext, node: Record, run: ColumnRun, scratch: Array, key: int
) -> tuple[int, int]:
    """Return the left weight and first target sum of the split with `key` within the feature."""
    target, total = context.target, get_node_sums(context, node)
    last_left_bin, missing_go_left = run.first_bin + (key >> 1), key & 1
    sums = target.make_zero_sums(scratch, 0, len(total.target_sums))
    zeros_go_left = run.zero_bin <= last_left_bin
    for position in range(run.begin, run.end):
        entry = run.entries[to_uint64(position)]
        is_missing = entry >> 32 == run.missing_bin
        goes_left = missing_go_left == 1 if is_missing else entry >> 32 <= last_left_bin
        if goes_left != zeros_go_left:
            sums, _ = _add_entry(target, run, entry, sums)
    if zeros_go_left:
        return total.weight - sums.weight, total.target_sums[0] - sums.target_sums[0]
    return sums.weight, sums.target_sums[0]
