"""A regression target whose bins also sum squares, to bound the gain of thresholds inside a bin.

Integer weights need only 31 bits of their element. The sum of squares is packed above them, at a
coarser resolution and rounded up.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.fixed_point import SMALL_WEIGHT, SUM_BITS, quantize_weighted
from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Sums
from gputree_kernels.targets.numeric import RegressionTarget, ScalarNumericTarget

# Squares are quantized this much more coarsely than targets, so that their sum fits in 32 bits.
COARSENING = 2.0 ** (SUM_BITS - 31)


class _SquareSumFields(NamedTuple):
    weights: Array | None
    target_sums: Array
    values: Array
    packed: Array


@device_function
def _to_regression_target(target: _SquareSumFields) -> RegressionTarget:
    return RegressionTarget(target.weights, target.target_sums, target.values)


class SquareSumTarget(_SquareSumFields, ScalarNumericTarget):
    """`RegressionTarget` with the `BoundedTarget` methods that branch and bound needs."""

    def encode(
        self, node: Record, sample_index: int, sample: int, weight: int, totals: Array
    ) -> Any:
        sums = _to_regression_target(self).encode(node, sample_index, sample, weight, totals)
        scaled = multiply_unfused(
            self.values[to_uint64(sample >> 32)] - node["target_offset"], node["target_scale"]
        )
        square = 1 + to_int64(scaled * scaled * weight * (node["quantization_steps"] / COARSENING))
        self.packed[to_uint64(sample_index)] = weight + square * SMALL_WEIGHT
        return sums

    def add_sample(self, sums: Sums, key: int, weight: int) -> Sums:
        return _to_regression_target(self).add_sample(sums, key, weight)

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        return self.packed[to_uint64(sample_index)], self.target_sums[to_uint64(sample_index)]

    def add_bin(self, sums: Sums, elements: Array, offset: int, sign: int) -> Sums:
        weight = elements[to_uint64(offset)] & SMALL_WEIGHT - 1
        target_sum = elements[to_uint64(offset + 1)]
        return Sums(sums.weight + sign * weight, (sums.target_sums[0] + sign * target_sum,))

    def get_square_sum(self, elements: Array, offset: int) -> int:
        return elements[to_uint64(offset)] >> 31

    def get_target_range(self, node: Record) -> Any:
        offset = node["target_offset"]
        scale = node["target_scale"]
        steps = node["quantization_steps"]
        low = multiply_unfused(node["low"] - offset, scale)
        high = multiply_unfused(node["high"] - offset, scale)
        return (
            quantize_weighted(low, 1, steps),
            quantize_weighted(high, 1, steps),
            steps * COARSENING,
        )

    def get_upper_corners(
        self, target_range: Any, weight: int, target_sum: int, square_sum: int
    ) -> Any:
        """Return the two upper vertices of a trapezoid.

        A subset's target sum exceeds its proportional part of `target_sum` by at most
        `sqrt(weight * sum of squared deviations) / 2`. The target range limits the slopes of the
        trapezoid's sides.
        """
        max_increase = float(target_range[1] * weight - target_sum)
        max_decrease = float(target_sum - target_range[0] * weight)
        if max_increase == 0 or max_decrease == 0:
            return (0.0, 0.0), (0.0, 0.0)
        scaled_square_sum = square_sum * target_range[2] * weight * (1 + 2.0**-10)
        excess = min(
            math.sqrt(max(scaled_square_sum - float(target_sum) ** 2, 0.0)) / 2,
            max_increase * max_decrease / (max_increase + max_decrease),
        )
        first_fraction, second_fraction = excess / max_increase, 1 - excess / max_decrease
        return (first_fraction * weight, first_fraction * target_sum + excess), (
            second_fraction * weight,
            second_fraction * target_sum + excess,
        )
