"""Conversion of floats to fixed point, so that sums do not depend on the order of their terms."""

from __future__ import annotations

import numpy as np

from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import get_float_bits, multiply_unfused, to_int64
from gputree_kernels.jit import device_function

# A node's sums use at most this many bits, so that three of them can be added without overflow.
SUM_BITS = 61
# Below this total, integer weights are not scaled, and the product of two sums fits in int64.
SMALL_WEIGHT = 2**31
# Adding this to a float leaves the nearest integer in the low bits of the sum.
ROUNDING_OFFSET = 1.5 * 2.0**52


@device_function
def round_to_int(value: float) -> int:
    """Round half to even. The two halves are converted by additions, which AVX2 has for vectors."""
    high = multiply_unfused(value, 2.0**-32) + ROUNDING_OFFSET
    low = value - multiply_unfused(high - ROUNDING_OFFSET, 2.0**32) + ROUNDING_OFFSET
    return (get_float_bits(high) << 32) + get_float_bits(low) - get_float_bits(ROUNDING_OFFSET)


@device_function
def power_of_two(exponent: int) -> float:
    return np.int64((max(-1022, min(1023, exponent)) + 1023) << 52).view(np.float64)


@device_function
def get_exponent_bound(value: float) -> int:
    """Return an e with abs(value) < 2**e: the smallest one, unless `value` is subnormal."""
    return (get_float_bits(value) >> 52 & 2047) - 1022


@device_function
def scale_by_power_of_two(value: float, exponent: int) -> float:
    """Return `math.ldexp(value, exponent)`, for a `value` whose magnitude is near 1."""
    half = exponent >> 1
    return multiply_unfused(
        multiply_unfused(value, power_of_two(half)), power_of_two(exponent - half)
    )


@device_function
def split_float(value: float) -> tuple[float, int]:
    """Return `math.frexp(value)`, except that the exponent of 0 is negative."""
    shift = 64 * to_int64(abs(value) < 2.0**-1000)
    exponent = get_exponent_bound(multiply_unfused(value, power_of_two(shift))) - shift
    return scale_by_power_of_two(value, -exponent), exponent


@device_function
def compute_scale(value: float) -> float:
    """Return a power of two that scales `value` into [-1, 1]."""
    # Two factors, because the result may be subnormal.
    return multiply_unfused(power_of_two(2 - get_exponent_bound(value)), 0.25)


@device_function
def compute_node_scale(node: Record) -> tuple[float, float]:
    """Return the midpoint of a node's targets, and a scale that maps deviations into [-1, 1]."""
    low, high = multiply_unfused(node["low"], 0.5), multiply_unfused(node["high"], 0.5)
    return low + high, compute_scale(high - low)


@device_function
def quantize_weighted(scaled_target: float, weight: int, steps: float) -> int:
    """Return `scaled_target * weight * steps` as an integer.

    An integer weight multiplies the rounded target, so that weight 3 equals three repeated samples.
    Non-integer weights are already scaled to fill 64 bits, and have `steps == 1`.
    """
    if steps > 1.0:
        return weight * round_to_int(multiply_unfused(scaled_target, steps))
    return round_to_int(multiply_unfused(scaled_target, float(weight)))
