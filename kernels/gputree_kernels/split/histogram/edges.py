"""Dividing a sorted column into bins of nearly equal weight.

`cumulative` holds each column's inclusive cumulative weights, or is None if all weights are 1.
"""

from __future__ import annotations

import math

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

# Quantiles that fall on one frequent value yield a single bin, so the number of quantiles is
# increased until this fraction of the bins is used.
MIN_BIN_FRACTION = 7 / 8
MAX_ATTEMPTS = 12
EVERY_VALUE = 0


@device_function
def find_first_above(sorted_keys: Array, begin: int, end: int, limit: int) -> int:
    """Return the first position in `begin:end` whose key exceeds `limit`, or `end`.

    The search is exponential from `begin`, since the result is usually close to it.
    """
    step = 1
    while begin + step <= end and sorted_keys[to_uint64(begin + step - 1)] <= limit:
        begin, step = begin + step, 2 * step
    end = min(end, begin + step - 1)
    while begin < end:
        middle = (begin + end) >> 1
        if sorted_keys[to_uint64(middle)] <= limit:
            begin = middle + 1
        else:
            end = middle
    return begin


@device_function
def _find_run_start(sorted_keys: Array, begin: int, index: int) -> int:
    """Return the first position from `begin` with the key at `index`, by exponential search."""
    value, step = sorted_keys[to_uint64(index)], 1
    while index - step >= begin and sorted_keys[to_uint64(index - step)] == value:
        index, step = index - step, 2 * step
    return find_first_above(sorted_keys, max(index - step + 1, begin), index, value - 1)


@device_function
def _get_cumulative_weight(cumulative: Array | None, column: int, position: int) -> int:
    """Return the total weight before `position`."""
    if cumulative is None:
        return position
    return cumulative[column, position - 1] if position else 0


@device_function
def _find_weight_position(
    cumulative: Array | None, column: int, begin: int, end: int, weight: int
) -> int:
    """Return the first position at which the cumulative weight is at least `weight`."""
    if cumulative is None:
        return weight - 1
    return find_first_above(cumulative[column], begin, end, weight - 1)


@device_function
def _find_quantile(
    cumulative: Array | None, column: int, begin: int, end: int, n_quantiles: int, n_skipped: int
) -> int:
    """Return the position of the next quantile from `begin` on, after skipping `n_skipped`."""
    if n_quantiles == EVERY_VALUE:
        return min(begin + n_skipped, end - 1)
    total = _get_cumulative_weight(cumulative, column, end)
    scaled_weight = multiply_unfused(
        float(_get_cumulative_weight(cumulative, column, begin)), float(n_quantiles)
    )
    quantile = to_int64(math.floor(scaled_weight / float(total))) + 1 + n_skipped
    quantile_weight = to_int64(
        math.ceil(multiply_unfused(float(quantile), float(total)) / float(n_quantiles))
    )
    quantile_weight = total if quantile >= n_quantiles else min(quantile_weight, total)
    return max(begin, _find_weight_position(cumulative, column, begin, end, quantile_weight))


@device_function
def _find_bin_stop(
    keys: Array,
    cumulative: Array | None,
    column: int,
    begin: int,
    end: int,
    n_quantiles: int,
    is_quantile: Array | None,
) -> int:
    """Return the position after the bin that starts at `begin`."""
    last = _find_quantile(cumulative, column, begin, end, n_quantiles, 0)
    if is_quantile is not None and n_quantiles != EVERY_VALUE:
        is_quantile[to_uint64(last)] = True
    key = keys[to_uint64(last)]
    start, stop = last, find_first_above(keys, last + 1, end, key)
    if last > begin and (stop > last + 1 or keys[to_uint64(last - 1)] == key):
        start = _find_run_start(keys, begin, last)
    weight = _get_cumulative_weight(cumulative, column, stop)
    weight -= _get_cumulative_weight(cumulative, column, start)
    total = _get_cumulative_weight(cumulative, column, end)
    # A value with the weight of two quantiles gets a separate bin.
    is_frequent = multiply_unfused(float(weight), float(n_quantiles)) >= multiply_unfused(
        2.0, float(total)
    )
    return start if start > begin and is_frequent else stop


@device_function
def _predict_bin_stop(
    keys: Array,
    cumulative: Array | None,
    column: int,
    begin: int,
    end: int,
    n_quantiles: int,
    n_skipped: int,
) -> int:
    """Return the position after the value at the quantile that `_find_quantile` finds."""
    last = _find_quantile(cumulative, column, begin, end, n_quantiles, n_skipped)
    return find_first_above(keys, last + 1, end, keys[to_uint64(last)])


@device_function
def _place_edges(
    group: ThreadGroup,
    keys: Array,
    cumulative: Array | None,
    column: int,
    end: int,
    n_quantiles: int,
    edges: Array,
    is_quantile: Array | None,
) -> int:
    """End a bin at each quantile. Return the number of bins, or `len(edges) + 1` on overflow.

    Each bin starts where the previous one stops. So that a group can place several at a time, each
    thread predicts that every earlier bin takes one quantile. The bins up to the first wrong
    prediction are valid.
    """
    rank, size = group.get_rank(), group.get_size()
    first = n_bins = to_int64(0)
    while first < end:
        if n_bins == len(edges):
            return n_bins + 1
        begin, stop, n_valid = first, end, to_int64(1)
        if rank > 0:
            begin = _predict_bin_stop(keys, cumulative, column, first, end, n_quantiles, rank - 1)
        if begin < end:
            stop = _find_bin_stop(keys, cumulative, column, begin, end, n_quantiles, is_quantile)
        if size > 1:
            predicted = _predict_bin_stop(keys, cumulative, column, first, end, n_quantiles, rank)
            n_valid = rank + 1 if stop != predicted or stop == end else size
            n_valid = min(-group.reduce_max(-n_valid), len(edges) - n_bins)
        if rank < n_valid:
            edges[n_bins + rank, 0] = keys[to_uint64(begin)]
            edges[n_bins + rank, 1] = keys[to_uint64(stop - 1)]
        first, n_bins = group.reduce_max(stop * to_int64(rank < n_valid)), n_bins + n_valid
    return n_bins


@device_function
def find_edges(
    column: int,
    group: ThreadGroup,
    sorted_keys: Array,
    cumulative: Array | None,
    missing_key: int,
    edges: Array,
    n_bins: Array,
    is_quantile: Array | None,
) -> None:
    """Write the minimum and maximum sort key of each bin of `column`, and the number of bins.

    `is_quantile` marks the position of every quantile that any attempt evaluated.
    """
    keys, column_edges = sorted_keys[column], edges[column]
    end, max_bins = find_first_above(keys, 0, len(keys), missing_key - 1), len(column_edges)
    lower, upper, n_quantiles = to_int64(1), to_int64(0), to_int64(EVERY_VALUE)
    for attempt in range(MAX_ATTEMPTS + 1):
        group.synchronize()  # Orders the stores of consecutive attempts.
        count = _place_edges(
            group, keys, cumulative, column, end, n_quantiles, column_edges, is_quantile
        )
        is_last = attempt == MAX_ATTEMPTS or (attempt > 0 and upper == n_quantiles + 1)
        if count <= max_bins and (
            attempt == 0 or is_last or count >= multiply_unfused(max_bins, MIN_BIN_FRACTION)
        ):
            n_bins[column] = count
            return
        if attempt == 0:
            n_quantiles = max_bins
            continue
        if count <= max_bins:
            lower = n_quantiles
        else:
            upper = n_quantiles
        if attempt == MAX_ATTEMPTS - 1:
            n_quantiles = lower
        elif upper:
            n_quantiles = (lower + upper) >> 1
        else:
            n_quantiles = min(lower * max_bins * max_bins // (count * count) + 1, 2**28)
