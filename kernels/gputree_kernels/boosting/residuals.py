"""Residuals, for the losses whose parameters and leaf values are quantiles of them."""

from __future__ import annotations

from gputree_kernels.boosting.losses import DELTA, RESIDUAL_FACTOR, get_row_range
from gputree_kernels.boosting.reductions import SMALLEST_SCALED, get_maximum
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.primitives import (
    atomic_max,
    get_float_bits,
    multiply_unfused,
    to_int64,
    to_uint64,
)
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

# The residual term of a pinball or Huber gradient is at most this fraction of its constant part.
MAX_RESIDUAL_TERM = 2.0**-16


@device_function
def write_residuals(
    item: int,
    group: ThreadGroup,
    targets: Float64Array,
    raw_predictions: Float64Array,
    is_absolute: bool,
    residuals: Float64Array,
    maxima: Int64Array,
) -> None:
    begin, end, step = get_row_range(item, group, len(targets))
    max_bits = to_int64(0)
    for row in range(begin, end, step):
        residual = targets[to_uint64(row)] - raw_predictions[to_uint64(row)]
        residuals[to_uint64(row)] = abs(residual) if is_absolute else residual
        max_bits = max(max_bits, get_float_bits(abs(residual)))
    max_bits = group.reduce_max(max_bits)
    if group.get_rank() == 0:
        atomic_max(maxima[group.worker_id % len(maxima)], 0, max_bits)


@device_function
def write_loss_parameters(
    item: int, group: ThreadGroup, slopes: Array, maxima: Int64Array, parameters: Float64Array
) -> None:
    """The gradient's constant part is the first of two `slopes` that is not 0."""
    slope = slopes[0] if slopes[0] != 0 else slopes[1]
    max_residual = max(get_maximum(maxima, 0), SMALLEST_SCALED)
    parameters[DELTA] = slope
    parameters[RESIDUAL_FACTOR] = multiply_unfused(MAX_RESIDUAL_TERM, slope) / max_residual


@device_function
def clip_deviations(
    item: int,
    group: ThreadGroup,
    residuals: Float64Array,
    groups: Array,
    medians: Float64Array,
    parameters: Float64Array,
) -> None:
    """Replace each residual with its deviation from its group's median, clipped to `DELTA`."""
    begin, end, step = get_row_range(item, group, len(residuals))
    delta = parameters[DELTA]
    for row in range(begin, end, step):
        deviation = residuals[to_uint64(row)] - medians[to_uint64(groups[to_uint64(row)])]
        residuals[to_uint64(row)] = min(max(deviation, -delta), delta)


@device_function
def add_values(index: int, group: ThreadGroup, addends: Array, values: Array) -> None:
    values[index] += addends[index]
