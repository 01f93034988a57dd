"""The kernels' own float conversions equal Python's."""

import math

import numpy as np
from numba import njit

from gputree.training.tree.finalize import compute_thresholds
from gputree_kernels.core.fixed_point import round_to_int, scale_by_power_of_two, split_float
from gputree_kernels.core.primitives import to_float_lanewise

RNG = np.random.default_rng(0)


def test_lanewise_conversions_are_correctly_rounded():
    convert = njit(lambda value: (to_float_lanewise(value), round_to_int(value / 8)))
    integers = RNG.integers(-(2**63), 2**63, 2000) >> RNG.integers(0, 63, 2000)
    for value in integers.tolist():
        assert convert(value) == (float(value), round(value / 8))


def test_split_float_matches_frexp_and_scaling_inverts_it():
    values = RNG.normal(size=500) * 2.0 ** RNG.integers(-1065, 1020, 500)
    for value in values.tolist():
        mantissa, exponent = split_float(value)
        assert (mantissa, exponent) == math.frexp(value)
        assert scale_by_power_of_two(mantissa, exponent) == value


def test_threshold_between_decimals_is_their_decimal_midpoint():
    digits, exponents = RNG.integers(1, 10**5, 3000), RNG.integers(-60, 60, 3000)
    lower, expected, upper = (
        np.array([float(f"{10 * n + step}e{e}") for n, e in zip(digits, exponents, strict=True)])
        for step in (0, 5, 10)
    )
    np.testing.assert_array_equal(compute_thresholds(lower, upper), expected)
