"""Summarizing a sorted column by ranges of 64-bit sort keys, so that workers can agree on bins."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import compile_for_cpu
from gputree_kernels.split.histogram.edges import find_first_above

# The rows of a summary. `START` identifies a range; `LOW` and `HIGH` are its extremes in the data.
START, LOW, HIGH, WEIGHT, N_ROWS = range(5)


@compile_for_cpu
def summarize_ranges(keys: Array, cumulative: Array | None, ranges: Array, summary: Array) -> int:
    """Divide each of `ranges`, given as (low, high, shift), into parts of 2**shift sort keys.

    Write a column of `summary` for each part that contains any of the sorted `keys`, and return the
    number of these. `cumulative` holds the weight before each key, or is None for unit weights.
    """
    n_parts = begin = 0
    for index in range(len(ranges)):
        low, high, shift = ranges[index, 0], ranges[index, 1], to_uint64(ranges[index, 2])
        begin = find_first_above(keys, begin, len(keys), low - 1)
        while begin < len(keys) and keys[begin] <= high:
            min_key = keys[begin]
            # Unsigned, because the widest range has more keys than int64 can count.
            start = to_int64(
                to_uint64(low) + (to_uint64(min_key) - to_uint64(low) >> shift << shift)
            )
            extent = min((to_uint64(1) << shift) - to_uint64(1), to_uint64(high) - to_uint64(start))
            last = start + to_int64(extent)
            end = find_first_above(keys, begin, len(keys), last)
            summary[START, n_parts], summary[N_ROWS, n_parts] = start, end - begin
            summary[LOW, n_parts], summary[HIGH, n_parts] = min_key, keys[end - 1]
            weight = end - begin if cumulative is None else cumulative[end] - cumulative[begin]
            summary[WEIGHT, n_parts] = weight
            begin, n_parts = end, n_parts + 1
    return n_parts
