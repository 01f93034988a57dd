"""The threshold between two adjacent values of a feature."""

from __future__ import annotations

import math
import sys

from gputree_kernels.core.arrays import Array, Float64Array
from gputree_kernels.core.fixed_point import ROUNDING_OFFSET, get_exponent_bound, power_of_two
from gputree_kernels.core.primitives import multiply_unfused
from gputree_kernels.jit import compile_for_cpu, device_function

SHORT_DIGITS = 14
# Powers of ten up to this are exact in float64, so one operation with them rounds as parsing does.
MAX_EXACT_POWER = 1e22
_MAX_FLOAT = sys.float_info.max
_MIN_SHORT_INTEGER = 10.0 ** (SHORT_DIGITS - 1) - 0.01
_MAX_SHORT_INTEGER = 10.0**SHORT_DIGITS - 0.1


@device_function
def compute_midpoint(lower: float, upper: float) -> float:
    """Return a finite t with `lower <= t < upper`, if there is one."""
    midpoint = multiply_unfused(lower + upper, 0.5)
    if lower == -math.inf:
        below_upper = upper - abs(upper) - 1 if upper < math.inf else 0.0
        midpoint = max(min(below_upper, 0.0), -_MAX_FLOAT)
    elif not abs(midpoint) < math.inf:
        midpoint = multiply_unfused(lower, 0.5) + multiply_unfused(upper, 0.5)
    return midpoint if midpoint < upper else lower


@device_function
def _round_to_short(value: float, magnitude: float) -> float:
    """Round at the last of the `SHORT_DIGITS` leading digits of `magnitude`.

    Return NaN if that needs a power of ten that is not exact.
    """
    scale = 1.0
    if magnitude < _MAX_SHORT_INTEGER:
        while multiply_unfused(magnitude, scale) < _MIN_SHORT_INTEGER and scale <= MAX_EXACT_POWER:
            scale = multiply_unfused(scale, 10.0)
        rounded = (multiply_unfused(value, scale) + ROUNDING_OFFSET - ROUNDING_OFFSET) / scale
    else:
        while magnitude / scale >= _MAX_SHORT_INTEGER and scale <= MAX_EXACT_POWER:
            scale = multiply_unfused(scale, 10.0)
        rounded = multiply_unfused(value / scale + ROUNDING_OFFSET - ROUNDING_OFFSET, scale)
    return rounded if scale <= MAX_EXACT_POWER else math.nan


@device_function
def compute_threshold(lower: float, upper: float, rounded: float) -> float:
    """Return the midpoint, or a decimal of up to `SHORT_DIGITS` digits within its rounding error.

    `rounded` is that decimal, or NaN to compute it here, for magnitudes from 1e-9 to 1e36.
    """
    midpoint, magnitude = compute_midpoint(lower, upper), max(abs(lower), abs(upper))
    if rounded != rounded:
        rounded = _round_to_short(midpoint, magnitude)
    spacing = multiply_unfused(power_of_two(get_exponent_bound(magnitude) - 1), 2.0**-52)
    is_short = abs(rounded - midpoint) <= multiply_unfused(spacing, 1.5)
    return (rounded if is_short and lower <= rounded < upper else midpoint) + 0.0


@compile_for_cpu
def write_thresholds(lower: Array, upper: Array, thresholds: Float64Array) -> int:
    """Replace each `rounded` in `thresholds`. Return how many have a magnitude that needs one."""
    n_extreme = 0
    for index in range(len(thresholds)):
        magnitude = max(abs(lower[index]), abs(upper[index]))
        n_extreme += not 1e-9 <= magnitude < 1e36
        thresholds[index] = compute_threshold(lower[index], upper[index], thresholds[index])
    return n_extreme
