"""Weighted means and quantiles, overall or by group, independent of the order of rows.

Kernels add to one of several *copies* of a result, a row each, and a later kernel reduces and
resets them. A maximum of non-negative floats is kept as their bits, which sort alike.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gputree_kernels.boosting.losses import get_row_range
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.fixed_point import get_exponent_bound, power_of_two, quantize_weighted
from gputree_kernels.core.primitives import (
    atomic_add,
    from_float_bits,
    multiply_unfused,
    to_int64,
    to_uint64,
)
from gputree_kernels.core.sort_keys import to_sort_key64
from gputree_kernels.core.thread_group import ThreadGroup, get_thread_span
from gputree_kernels.jit import device_function
from gputree_kernels.targets import get_sample_weight

SMALLEST_SCALED = 1e-250  # Leaves headroom for the powers of two that multiply a unit.
_MIN_KEY = -(2**63)


class ScaleRule(NamedTuple):
    """How many steps of fixed point the total weight leaves to a value."""

    steps: float
    has_integer_weights: bool


class FixedPointScale(NamedTuple):
    """A value is stored as weight * value * unit * steps. See `fixed_point.quantize_weighted`."""

    unit: float
    steps: float


@device_function
def choose_scale(max_abs: float, rule: ScaleRule) -> FixedPointScale:
    """Return a scale on which a weighted sum of values up to `max_abs` does not overflow."""
    unit = power_of_two(-get_exponent_bound(max(max_abs, SMALLEST_SCALED)))
    if rule.has_integer_weights:
        return FixedPointScale(unit, rule.steps)
    return FixedPointScale(multiply_unfused(unit, rule.steps), 1.0)


@device_function
def to_fixed_point(value: float, weight: int, scale: FixedPointScale) -> int:
    return quantize_weighted(multiply_unfused(value, scale.unit), weight, scale.steps)


@device_function
def get_maximum(maxima: Int64Array, column: int) -> float:
    bits = to_int64(0)
    for copy in range(len(maxima)):
        bits = max(bits, maxima[to_uint64(copy), column])
    return from_float_bits(bits)


@device_function
def take_sum(copies: Int64Array, element: int) -> int:
    """Return the sum of the copies of an element, and reset them."""
    total = to_int64(0)
    for copy in range(len(copies)):
        total += copies[to_uint64(copy), to_uint64(element)]
        copies[to_uint64(copy), to_uint64(element)] = 0
    return total


@device_function
def clear_copies(copy: int, group: ThreadGroup, copies: Int64Array) -> None:
    for element in range(copies.shape[1]):
        copies[copy, element] = 0


class WeightedValues(NamedTuple):
    values: Float64Array
    weights: Array | None  # Integers. None means that all are 1.
    maxima: Int64Array  # Column 0 has an upper bound of the absolute values.
    rule: ScaleRule


@device_function
def sum_values(item: int, group: ThreadGroup, rows: WeightedValues, sums: Int64Array) -> None:
    """Add the weights and the weighted values to the first two elements of `sums`."""
    begin, end, step = get_row_range(item, group, len(rows.values))
    scale, weight_sum, total = choose_scale(get_maximum(rows.maxima, 0), rows.rule), 0, 0
    for row in range(begin, end, step):
        weight = get_sample_weight(rows.weights, row << 1)
        weight_sum += weight
        total += to_fixed_point(rows.values[to_uint64(row)], weight, scale)
    weight_sum, total = group.reduce_sum(weight_sum), group.reduce_sum(total)
    if group.get_rank() == 0:
        atomic_add(sums[group.worker_id % len(sums)], 0, weight_sum)
        atomic_add(sums[group.worker_id % len(sums)], 1, total)


@device_function
def sum_by_group(
    item: int, group: ThreadGroup, rows: WeightedValues, groups: Array, sums: Int64Array
) -> None:
    """Like `sum_values`, with two elements per group index."""
    begin, end, step = get_row_range(item, group, len(rows.values))
    scale = choose_scale(get_maximum(rows.maxima, 0), rows.rule)
    elements = sums[group.worker_id % len(sums)]
    for row in range(begin, end, step):
        weight, offset = get_sample_weight(rows.weights, row << 1), 2 * groups[to_uint64(row)]
        atomic_add(elements, offset, weight)
        atomic_add(elements, offset + 1, to_fixed_point(rows.values[to_uint64(row)], weight, scale))


@device_function
def write_means(
    index: int,
    group: ThreadGroup,
    maxima: Int64Array,
    rule: ScaleRule,
    sums: Int64Array,
    means: Float64Array,
) -> None:
    weight, total = take_sum(sums, 2 * index), take_sum(sums, 2 * index + 1)
    scale = choose_scale(get_maximum(maxima, 0), rule)
    means[index] = total / max(weight, 1) / scale.unit / scale.steps


class Selection(NamedTuple):
    """A radix selection on 64-bit sort keys, from the most significant digit."""

    key_prefixes: Int64Array  # Per group: the lowest key that has the digits selected so far.
    remaining_weights: Int64Array  # Per group: how much weight from that key on is needed.
    digit_weights: Int64Array  # Copies of a histogram of the next digit for each group.
    quantile: float
    quantiles: Float64Array  # The result.


@device_function
def build_digit_histograms(
    item: int,
    group: ThreadGroup,
    values: Float64Array,
    weights: Array | None,
    groups: Array,
    selection: Selection,
    shift: int,
    bits: int,
) -> None:
    """Sum weights by the digit of `bits` bits from bit `shift` on."""
    begin, end, step = get_row_range(item, group, len(values))
    elements = selection.digit_weights[group.worker_id % len(selection.digit_weights)]
    for row in range(begin, end, step):
        group_index = to_int64(groups[to_uint64(row)])
        prefix = _MIN_KEY if shift + bits == 64 else selection.key_prefixes[to_uint64(group_index)]
        offset = to_uint64(to_sort_key64(values[to_uint64(row)])) - to_uint64(prefix)
        digit = to_int64(offset >> to_uint64(shift))
        if digit >> bits == 0:
            atomic_add(elements, group_index << bits | digit, get_sample_weight(weights, row << 1))


@device_function
def select_digit(
    index: int, group: ThreadGroup, selection: Selection, shift: int, bits: int
) -> None:
    """Append to a group's prefix the digit at which the weight reaches what remains."""
    copies, (begin, end) = selection.digit_weights, get_thread_span(group, 1 << bits)
    span_weight = to_int64(0)
    for element in range((index << bits) + begin, (index << bits) + end):
        weight = take_sum(copies, element)
        copies[0, to_uint64(element)], span_weight = weight, span_weight + weight
    cumulative, total = to_int64(group.exclusive_scan(span_weight)), group.reduce_sum(span_weight)
    prefix, remaining = selection.key_prefixes[index], selection.remaining_weights[index]
    if shift + bits == 64:
        remaining = to_int64(math.ceil(multiply_unfused(float(total), selection.quantile)))
        prefix, remaining = to_int64(_MIN_KEY), min(max(remaining, 1), total)
    digit = weight_below = to_int64(0)
    for element in range((index << bits) + begin, (index << bits) + end):
        weight, copies[0, to_uint64(element)] = copies[0, to_uint64(element)], 0
        cumulative += weight
        if cumulative < remaining:
            digit, weight_below = digit + 1, weight_below + weight
    digit, weight_below = group.reduce_sum(digit), group.reduce_sum(weight_below)
    if group.get_rank() == 0:
        key = prefix + (digit << shift)
        selection.key_prefixes[index] = key
        selection.remaining_weights[index] = remaining - weight_below
        value = from_float_bits(_MIN_KEY - key if key < 0 else key)
        selection.quantiles[index] = value if total else 0.0
