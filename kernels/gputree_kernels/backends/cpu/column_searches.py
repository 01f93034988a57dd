"""The two searches of an unsorted column: sort its values, or sample one random threshold."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree_kernels.backends.cpu.presorted_search import Scratch, search_column
from gputree_kernels.backends.cpu.unsorted import NodeColumn
from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.core.intrinsics import prefer_avx512
from gputree_kernels.core.layout import (
    LOW_HALF,
    MISSING_KEY,
    Record,
    get_sample_index,
    make_payload,
)
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.sort_keys import to_sort_key32
from gputree_kernels.core.sorting import sort_indices, sort_keys
from gputree_kernels.jit import device_function
from gputree_kernels.split.scan import (
    NO_GAIN,
    SortedColumn,
    SplitConstraints,
    SplitContext,
    evaluate_candidate,
    find_first_missing,
    get_monotonic_constraint,
    get_node_sums,
    make_best_split,
    sample_threshold,
)
from gputree_kernels.targets import Sums, Target, add_if_selected


@device_function
def _rank_close_values(keys: Int64Array, node: Record, values: Array, samples: Int64Array) -> None:
    """Complete a sort by float32 keys, if it left float64 `values`, by sample index, unordered."""
    begin, end, is_exact = to_int64(node["begin"]), to_int64(node["end"]), True
    for position in range(begin + 1, end):
        key, previous = keys[to_uint64(position)], keys[to_uint64(position - 1)]
        if key >> 32 == previous >> 32 and key >> 32 != MISSING_KEY:
            is_exact &= values[get_sample_index(key)] == values[get_sample_index(previous)]
    if is_exact:
        return
    end, run_begin, rank = find_first_missing(keys, begin, end), begin, to_int64(0)
    while run_begin < end:
        run_end, sort_key = run_begin, keys[to_uint64(run_begin)] >> 32
        while run_end < end and keys[to_uint64(run_end)] >> 32 == sort_key:
            keys[to_uint64(run_end)] = (keys[to_uint64(run_end)] & LOW_HALF) >> 1
            run_end += 1
        sort_indices(keys, run_begin, run_end, values)
        previous_value = math.nan
        for position in range(run_begin, run_end):
            index = keys[to_uint64(position)]
            rank += to_int64(values[to_uint64(index)] != previous_value)
            previous_value = values[to_uint64(index)]
            keys[to_uint64(position)] = rank << 32 | make_payload(index, samples[to_uint64(index)])
        run_begin = run_end


class SortingSearch(NamedTuple):
    """Each array has a row per thread. The first two are indexed by sample."""

    keys: Int64Array
    wide_values: Array  # Only for float64.
    sorting: Int64Array
    scratch: Scratch

    def search_values(
        self, context: SplitContext, node: Record, column: NodeColumn, min_gain: float
    ) -> tuple[float, int, int]:
        keys, wide_values = self.keys[column.thread], self.wide_values[column.thread]
        begin, end, samples = to_int64(node["begin"]), to_int64(node["end"]), column.samples
        prefer_avx512()
        is_wide = column.values.itemsize > 4
        first_key, differences = to_sort_key32(column.values[samples[begin] >> 32]), to_int64(0)
        for position in range(begin, end):
            sample = samples[to_uint64(position)]
            value = column.values[to_uint64(sample >> 32)]
            sort_key = to_sort_key32(value)
            keys[to_uint64(position)] = sort_key << 32 | make_payload(position, sample)
            differences |= sort_key ^ first_key
            if is_wide:
                wide_values[to_uint64(position)] = value
        if differences:
            sort_keys(keys, begin, end, 32, self.sorting[column.thread])
        if is_wide:
            _rank_close_values(keys, node, wide_values, samples)
        if keys[to_uint64(begin)] >> 32 == keys[to_uint64(end - 1)] >> 32:
            return NO_GAIN, to_int64(0), to_int64(0)
        stop = find_first_missing(keys, begin, end)
        ordered = SortedColumn(keys, column.node_index, column.feature, 0, stop)
        gain, key = search_column(context, node, ordered, min_gain, self.scratch, column.thread)
        return gain, to_int64(get_sample_index(keys[to_uint64(max(key >> 1, 1) - 1)])), key & 1


@device_function
def _sum_left(
    target: Target, node: Record, samples: Array, values: Array, rule: tuple[float, int], zero: Sums
) -> tuple[Sums, int]:
    """`rule` is the largest value that goes left, and 1 if missing values do."""
    sums, rows, (limit, missing_go_left) = zero, to_int64(0), rule
    for index in range(len(samples)):
        value = values[to_uint64(index)]
        is_left = to_int64(value <= limit) | to_int64(value != value) & missing_go_left
        statistics = target.get_sample_statistics(node["begin"] + index, samples[to_uint64(index)])
        sums, rows = add_if_selected(target, sums, statistics, is_left), rows + is_left
    return sums, rows


@device_function
def _find_largest_left(values: Array, count: int, limit: float) -> int:
    largest, largest_index = -math.inf, to_int64(0)
    for index in range(count):
        value = np.float64(values[to_uint64(index)])
        if to_int64(value <= limit) + to_int64(value >= largest) == 2:  # One rare branch, not two.
            largest, largest_index = value, index
    return largest_index


class RandomSearch(NamedTuple):
    """One pass finds the range of the values, and a second sums those below the threshold."""

    values: Array  # A row per thread, as has `sums`.
    sums: Int64Array

    def search_values(
        self, context: SplitContext, node: Record, column: NodeColumn, min_gain: float
    ) -> tuple[float, int, int]:
        samples, values = column.samples[node["begin"] : node["end"]], self.values[column.thread]
        low, high, n_missing = math.inf, -math.inf, to_int64(0)
        for index in range(len(samples)):
            stored = column.values[to_uint64(samples[to_uint64(index)] >> 32)]
            values[to_uint64(index)], value = stored, np.float64(stored)
            low, high = value if value < low else low, value if value > high else high
            n_missing += to_int64(value != value)
        limit = max(sample_threshold(node, column.feature, low, high), low)
        if limit >= high:  # Only in a constant feature does the maximum go left.
            limit = np.nextafter(high, low)
        target, total, best = (
            context.target,
            get_node_sums(context, node),
            make_best_split(min_gain),
        )
        min_weight = context.criterion.get_min_child_weight(node, total.weight)
        constraints = SplitConstraints(
            context.min_rows,
            len(samples) - context.min_rows,
            min_weight,
            total.weight - min_weight,
            get_monotonic_constraint(context.monotonic, column.node_index, column.feature),
        )
        for missing_go_left in range(to_int64(low < high) + to_int64(0 < n_missing < len(samples))):
            zero = target.make_zero_sums(self.sums[column.thread], 0, len(total.target_sums))
            left, rows = _sum_left(target, node, samples, values, (limit, missing_go_left), zero)
            best = evaluate_candidate(
                context, constraints, rows, left, total, missing_go_left, best
            )
        count = len(samples) if best.gain > min_gain else 0
        return best.gain, node["begin"] + _find_largest_left(values, count, limit), best.key >> 1
