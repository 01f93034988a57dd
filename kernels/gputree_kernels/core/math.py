"""Logarithms and an exponential that are bit-identical on every device.

The devices' own math libraries round differently. LLVM can vectorize these versions.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import (
    ROUNDING_OFFSET,
    get_exponent_bound,
    power_of_two,
    round_to_int,
)
from gputree_kernels.core.primitives import get_float_bits, multiply_unfused
from gputree_kernels.jit import compile_for_cpu, device_function

TABLE_LENGTH = 2**16
TABLE_STEPS = 2.0**42  # The largest x * log2(x) in the table then takes 62 bits.

SQRT_HALF = math.sqrt(0.5)
TWICE_LOG2_E = 2.8853900817779268
LN_2 = 0.6931471805599453
# Of `exp`: products of two results, and of a result and a row count, stay finite.
MAX_EXPONENT = 300.0
LOG2_E = 1.4426950408889634
# ln 2 in two parts. The first has so few bits that its multiples are exact.
LN_2_HIGH, LN_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10


@device_function
def log2_ratio(numerator: float, denominator: float, difference: float) -> float:
    """Return log2 of a ratio of positive numbers. Their `difference` keeps it accurate near 1."""
    exponent = get_exponent_bound(multiply_unfused(numerator / denominator, SQRT_HALF))
    if exponent != 0:
        denominator = multiply_unfused(denominator, power_of_two(exponent))
        difference = numerator - denominator
    # ln(a / b) = 2 atanh(s), and here abs(s) < 0.172.
    s = difference / (numerator + denominator)
    square = multiply_unfused(s, s)
    fourth = multiply_unfused(square, square)
    # Two interleaved halves of the series shorten the chain of dependent operations.
    even = 1 / 17 + multiply_unfused(fourth, 1 / 21)
    odd = 1 / 15 + multiply_unfused(fourth, 1 / 19)
    even, odd = 1 / 13 + multiply_unfused(fourth, even), 1 / 11 + multiply_unfused(fourth, odd)
    even, odd = 1 / 9 + multiply_unfused(fourth, even), 1 / 7 + multiply_unfused(fourth, odd)
    even, odd = 1 / 5 + multiply_unfused(fourth, even), 1 / 3 + multiply_unfused(fourth, odd)
    series = 1.0 + (multiply_unfused(fourth, even) + multiply_unfused(square, odd))
    return float(exponent) + multiply_unfused(multiply_unfused(s, TWICE_LOG2_E), series)


@device_function
def compute_information(part: int, total: int) -> float:
    """Return part * log2(total / part)."""
    if part <= 0:
        return 0.0
    return multiply_unfused(float(part), log2_ratio(float(total), float(part), float(total - part)))


@device_function
def compute_poisson_deviance(value: float, maximum: float) -> float:
    """Return x ln x - x + 1 for x = value / maximum. It decreases from 1 at 0 to 0 at 1."""
    ratio = value / maximum
    if not ratio > 2.0**-100:
        return 1.0
    return multiply_unfused(multiply_unfused(ratio, LN_2), log2_ratio(ratio, 1.0, ratio - 1.0)) + (
        1.0 - ratio
    )


@compile_for_cpu
def _fill_table(table: Array) -> None:
    for x in range(2, len(table)):
        if table[x] == 0:
            log_prime = round_to_int(log2_ratio(float(x), 1.0, x - 1.0) * TABLE_STEPS)
            power = x
            while power < len(table):
                for multiple in range(power, len(table), power):
                    table[multiple] += log_prime
                power *= x
    for x in range(len(table)):
        table[x] *= x


@functools.cache
def get_x_log2_x_table() -> Array:
    """Return a table of x * log2(x) in fixed point.

    Only the logarithms of primes are rounded, and the rest are their sums. So log(ab) is exactly
    log(a) + log(b), and mathematically equal gains are equal in floating point.
    """
    table = np.zeros(TABLE_LENGTH, np.int64)
    _fill_table(table)
    return table


@device_function
def exp(value: float) -> float:
    """Return e**value, with `value` clipped to [-MAX_EXPONENT, MAX_EXPONENT]."""
    value = min(max(value, -MAX_EXPONENT), MAX_EXPONENT)
    shifted = multiply_unfused(value, LOG2_E) + ROUNDING_OFFSET
    exponent = shifted - ROUNDING_OFFSET
    x = value - multiply_unfused(exponent, LN_2_HIGH) - multiply_unfused(exponent, LN_2_LOW)
    square = multiply_unfused(x, x)
    # The Taylor series for abs(x) < 0.35, as two interleaved halves.
    even, odd = (
        1 / 3628800 + multiply_unfused(square, 1 / 479001600),
        1 / 362880 + multiply_unfused(square, 1 / 39916800),
    )
    even, odd = 1 / 40320 + multiply_unfused(square, even), 1 / 5040 + multiply_unfused(square, odd)
    even, odd = 1 / 720 + multiply_unfused(square, even), 1 / 120 + multiply_unfused(square, odd)
    even, odd = 1 / 24 + multiply_unfused(square, even), 1 / 6 + multiply_unfused(square, odd)
    series = 1.0 + (
        x
        + multiply_unfused(
            square, 0.5 + (multiply_unfused(square, even) + multiply_unfused(x, odd))
        )
    )
    return multiply_unfused(series, np.int64(get_float_bits(shifted) + 1023 << 52).view(np.float64))
